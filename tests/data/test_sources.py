"""Folders, manifests and tables, as users have them."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support.common import command, refusal, rows_of, save, spot, train, write_spots

from qcsvm import QcsvmError
from qcsvm.core.arrays import dense
from qcsvm.core.files import csv_line
from qcsvm.core.labels import Targets, warn_of_near_misses
from qcsvm.data.loading import load_dataset
from qcsvm.data.parts import stratified_split
from qcsvm.data.source import DataSource


def load(path, **options):
    return load_dataset(DataSource(path=path, **options), 1, 10**10)


def defective(dataset):
    return int(dataset.targets.class_numbers(dataset.labels).sum())


@pytest.mark.parametrize(
    ("good", "folders", "bad"),
    [
        ("good", ["good", "bad"], 1),
        ("ok_front", ["train/ok_front", "test/ok_front", "train/def_front", "test/def_front"], 2),
        ("good", ["Good", "crack", "Größe, falsch", "划痕"], 3),
        ("Free", ["Free/Imgs", "Blowhole/Imgs"], 1),
        ("good", ["monday/good", "monday/bad", "tuesday/good"], 1),
    ],
)
def test_layouts(good, folders, bad, tmp_path):
    write_spots(tmp_path, [(name, False) for name in folders], count=2)
    dataset = load(tmp_path, good=good)
    assert (len(dataset.labels), defective(dataset)) == (2 * len(folders), 2 * bad)


def test_clutter_is_skipped_and_links_are_followed_once(tmp_path):
    parts = write_spots(tmp_path / "parts", count=2)
    for name in (".DS_Store", "Thumbs.db", "._0.png", "notes.txt"):
        (parts / "good" / name).write_bytes(b"not a photo")
    save(tmp_path / "elsewhere/ä, 部.JPG", spot(9, False))
    (parts / "good/more").symlink_to(tmp_path / "elsewhere")
    (parts / "good/loop").symlink_to(parts)
    (parts / "bad/self").symlink_to(parts / "bad/self")
    assert load(parts).labels == ["bad"] * 2 + ["good"] * 3
    assert len(load(parts, include="*.png").labels) == 4


def test_a_good_label_that_matches_nothing_lists_the_labels(tmp_path, spots):
    assert "bad, good" in refusal(tmp_path, {"path": spots, "good": ["ok"]}, status=2)


@pytest.mark.parametrize(("good", "bad"), [("a", "z"), ("z", "a"), ("no", "010")])
def test_defective_is_positive_whatever_the_names(good, bad, tmp_path):
    write_spots(tmp_path / "parts", [(good, False), (bad, True)])
    run = train(tmp_path, {"path": "parts", "good": [good]})
    assert all(
        (float(x["score"]) > 0) == (x["label"] == bad) for x in rows_of(run / "predictions.csv")
    )


MANIFEST = "path,label\nä/0.png,good\nä/1.png,good\nb/0.png,crack\n"


@pytest.mark.parametrize(
    "content",
    [
        MANIFEST.encode("utf-8-sig"),
        MANIFEST.replace(",", ";").replace("\n", "\r\n").encode("cp1252"),
        MANIFEST.replace(",", "\t").encode("utf-16"),
        ("Parts of May,\n,\n" + MANIFEST.replace("\n", "\n\n") + ",\n").encode(),
        MANIFEST.replace("path,label", " Path , LABEL")
        .replace("0.png,good", "0.png , Good ")
        .encode(),
        MANIFEST.replace("/", "\\").encode(),
        "label,note,path\ncrack,,b/0.png\ngood,x,ä/1.png\ngood,,ä/0.png".encode(),
    ],
)
def test_a_manifest_as_a_spreadsheet_saves_it(content, tmp_path):
    write_spots(tmp_path, [("ä", False), ("b", True)], count=2)
    (tmp_path / "clean.csv").write_bytes(MANIFEST.encode())
    (tmp_path / "saved.csv").write_bytes(content)
    assert load(tmp_path / "saved.csv").fingerprint == load(tmp_path / "clean.csv").fingerprint


@pytest.mark.parametrize("row", ["b/1.png,", "b/1.png", "b/1.png, n/a"])
def test_a_row_with_no_label_is_refused(row, tmp_path):
    (tmp_path / "list.csv").write_bytes(f"{MANIFEST}{row}\n".encode())
    with pytest.raises(QcsvmError, match=r"no label in line 5 \(b/1.png\)"):
        load(tmp_path / "list.csv")


def test_text_stays_text_in_a_spreadsheet_and_scores_stay_numbers(
    spot_model, tmp_path, monkeypatch
):
    assert csv_line(["=1+1", "@x", "-x", "-1", -0.5]) == "'=1+1,'@x,'-x,-1,-0.5"
    monkeypatch.chdir(tmp_path)
    (row,) = rows_of(
        command("predict", spot_model, save(tmp_path / "=a,b.png", spot(7, False)).name)
    )
    assert row["path"] == "'=a,b.png" and float(row["score"]) < 0


@pytest.mark.parametrize(
    "text",
    [
        "a,b,label\n1.5,0,x\n-2,3,y\n",
        "Measurements\n\na;b;Label\r\n1,5;0;x\r\n-2;3;y\r\n",
        "class\ta\tb\nx\t1.5\t0\ny\t-2\t3e0\n",
        ",a,b,y\n0,1.5,0,x\n1,-2,3,y\n",
        "1.5,0,x\n-2,3,y\n",
    ],
)
def test_a_table_as_a_spreadsheet_saves_it(text, tmp_path):
    (tmp_path / "table.csv").write_bytes(text.encode("utf-8-sig"))
    dataset = load(tmp_path / "table.csv")
    assert (dataset.rows.values.tolist(), dataset.labels) == ([[1.5, 0], [-2, 3]], ["x", "y"])


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("a,label\n1,x\n2,y\n,y\n", "line 4: the column 'a' has no value"),
        ("a,label\n1,x\n2,y\nten,y\n", "line 4.*'ten'"),
        ("a;label\n1,234;x\n2;y\n", "thousands"),
        ("1 1:2\n-1 1:x\n", "line 2"),
    ],
)
def test_a_doubtful_table_is_refused_with_the_cause(text, cause, tmp_path):
    (tmp_path / "table.csv").write_text(text)
    with pytest.raises(QcsvmError, match=cause):
        load(tmp_path / "table.csv")


@pytest.mark.parametrize("labels", [("-1", "+1"), ("0", "1"), ("1", "2"), ("no", "yes")])
def test_libsvm_files_with_any_labels_and_unused_columns(labels, tmp_path):
    low, high = labels
    (tmp_path / "train").write_text(f"{high} 1:1 3:2\n{low} 3:-1 # a note\n")
    (tmp_path / "test").write_text(f"{low} 1:4\n{high} 2:1 9:5\n")
    dataset = load(tmp_path / "train", test=tmp_path / "test")
    assert dataset.targets.encode(dataset.labels).ravel().tolist() == [1, -1, -1, 1]
    assert dense(dataset.rows.values)[:, 1:].tolist() == [
        [1, 0, 2],
        [0, 0, -1],
        [4, 0, 0],
        [0, 1, 0],
    ]


@given(seed=st.integers(0, 1000), count=st.integers(20, 200), folds=st.integers(2, 10))
def test_folds_are_stratified_and_keep_groups_whole(seed, count, folds):
    rng = np.random.default_rng(seed)
    kinds, groups = rng.integers(0, 4, count), rng.integers(0, count // 2, count)
    classes = (kinds > 0).astype(int)
    alone = stratified_split(classes, kinds, np.arange(count), [1] * folds, seed)
    for number in (0, 1):
        assert np.ptp(np.bincount(alone[classes == number], minlength=folds)) <= 1
    grouped = stratified_split(classes, kinds, groups, [1] * folds, seed)
    assert all(len(set(grouped[groups == group])) == 1 for group in groups)


@pytest.mark.parametrize(
    ("good", "label", "is_slip"),
    [
        ("good", "good.", True),
        ("good", "goood", True),
        ("OK", "o.k.", True),
        ("ok", "ok after rework", True),
        ("ok", "nok", False),
        ("good", "not good", False),
        ("1", "-1", False),
    ],
)
def test_a_slip_in_the_good_label_is_named(good, label, is_slip, caplog):
    warn_of_near_misses([good], [good] * 9 + [label, "bad"])
    assert (repr(label) in caplog.text) == is_slip


def test_wide_letters_are_the_same_label():
    wide = "".join(chr(ord(letter) + 0xFEE0) for letter in "good")
    targets = Targets.of("inspection", ["good", wide, "bad"], ["good"])
    assert targets.class_numbers([wide, "bad"]).tolist() == [0, 1]


def test_a_row_of_units_is_named_with_its_column(tmp_path):
    (tmp_path / "t.csv").write_text("length,mass,label\nmm,g,kind\n1,2,a\n3,4,b\n5,6,a\n")
    assert "line 2: the column 'length' holds 'mm'" in refusal(tmp_path, "t.csv")
