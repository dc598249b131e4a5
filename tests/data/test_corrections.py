"""`data.corrections`: relabelling, adding and dropping photos by their content."""

import hashlib
import os
import shutil

import pytest
from support.common import (
    photo_of,
    refusal,
    rows_of,
    save,
    spot,
    summary_of,
    train,
    write_config,
    write_spots,
)

from qcsvm.experiment.config.reading import read_config


@pytest.fixture
def data(tmp_path):
    return write_spots(tmp_path / "photos", count=20)


def sheet(path, *lines, header="path,label"):
    path.write_text("\n".join([header, *lines]) + "\n", encoding="utf-8")
    return path


def labels_with(folder, corrections="c.csv", **keys):
    config = write_config(folder, {"path": "photos", "corrections": corrections, **keys})
    dataset = read_config(config).load_dataset(1)
    names = (os.path.normpath(f"photos/{name}") for name in dataset.names)
    return dict(zip(names, dataset.labels, strict=True))


def findings_of(run):
    return {finding["check"]: finding for finding in summary_of(run)["audit"]}


def test_a_typed_file_relabels_adds_and_drops(data, tmp_path):
    save(tmp_path / "line/7.png", spot(99, True))
    (data / "good/3.png").write_bytes(b"a broken file")
    lines = "photos/good/0.png,dent", "bad\\1.png,Good", "good/3.png,unusable", "good/4.png,"
    sheet(tmp_path / "c.csv", *lines, "line/7.png,'=crack,defective", header="path,label,means")
    labels = labels_with(tmp_path)
    assert len(labels) == 40 and "photos/good/3.png" not in labels
    assert [labels[f"photos/{x}.png"] for x in ("good/0", "bad/1", "good/4")] == [
        "dent",
        *["good"] * 2,
    ]
    assert labels["line/7.png"] == "=crack"


def test_good_is_understood_whatever_the_data_calls_it(data, tmp_path):
    (data / "good").rename(data / "normal")
    (data / "bad/1.png").rename(data / "bad/\u00fc.png")
    sheet(tmp_path / "c.csv", "bad/0.png,good", "bad/u\u0308.png,abnormal")
    labels = labels_with(tmp_path, good="normal")
    assert (labels["photos/bad/0.png"], labels["photos/bad/\u00fc.png"]) == ("normal", "abnormal")


def test_a_later_file_overrides_an_earlier_one(data, tmp_path):
    sheet(tmp_path / "1.csv", "good/0.png,dent", "good/1.png,dent")
    sheet(tmp_path / "2.csv", "good/0.png;scratch", header="Path;Label")
    labels = labels_with(tmp_path, ["1.csv", "2.csv"])
    assert (labels["photos/good/0.png"], labels["photos/good/1.png"]) == ("scratch", "dent")


@pytest.mark.parametrize("has_hashes", [True, False])
def test_a_rename_loses_nothing(data, tmp_path, has_hashes):
    photos = data / "good/0.png", save(tmp_path / "line/7.png", spot(99, True))
    hashes = [hashlib.sha256(x.read_bytes()).hexdigest() * has_hashes for x in photos]
    lines = (f"{photo},dent,{sha256}" for photo, sha256 in zip(photos, hashes, strict=True))
    sheet(tmp_path / "c.csv", *lines, header="path,label,image_sha256")
    if not has_hashes:
        labels_with(tmp_path)
    for photo in photos:
        photo.rename(photo.with_name("renamed.png"))
    labels = labels_with(tmp_path)
    assert labels["photos/good/renamed.png"] == labels["line/renamed.png"] == "dent"


def test_an_overwritten_photo_does_not_inherit_the_label(data, tmp_path):
    latest = save(tmp_path / "line/latest.png", spot(99, True))
    line = f"line/latest.png,dent,{hashlib.sha256(latest.read_bytes()).hexdigest()}"
    sheet(tmp_path / "c.csv", line, header="path,label,image_sha256")
    save(latest, spot(100, False))
    assert "overwritten" in refusal(tmp_path, {"path": data, "corrections": "c.csv"})
    assert len(labels_with(tmp_path, skip_unreadable=True)) == 40


@pytest.mark.parametrize(
    ("lines", "words"),
    [
        (["good/nothing.png,dent"], "There is no photo good/nothing.png"),
        (["good/0.png,dent", "good/0.png,good"], "line 3). Delete one"),
        (["bad/0.png,no problem"], "line 2: the label 'no problem' is new"),
        (["bad/0.png,unuseable"], "is new"),
        (["bad/0.png,faultless"], "is new"),
        (["bad/0.png,not sure,no"], "'means' is 'no'"),
        (["bad/0.png,good,defective"], "in an earlier row it means good"),
        (["good/0.png,bad,good"], "in an earlier row it means defective"),
        (["bad/0.png,burr,good", "bad/1.png,Burr,defective"], "line 3: the label 'Burr'"),
        ([",dent"], "line 2: the path is empty"),
    ],
)
def test_a_slip_is_named(data, tmp_path, lines, words):
    sheet(tmp_path / "c.csv", *lines, header="path,label,means")
    assert words in refusal(tmp_path, {"path": data, "corrections": "c.csv"})


def test_a_new_word_means_what_one_of_its_rows_says(data, tmp_path):
    lines = "good/0.png,no label,Defective", "bad/0.png,no problem,good", "good/1.png,n/a,defective"
    sheet(tmp_path / "1.csv", *lines, "bad/1.png,blurred,unusable", header="path,label,means")
    sheet(tmp_path / "2.csv", "good/2.png,no label")
    labels = labels_with(tmp_path, ["1.csv", "2.csv"])
    found = [
        labels.get(f"photos/{x}.png") for x in ("good/0", "bad/0", "good/1", "bad/1", "good/2")
    ]
    assert found == ["no label", "good", "defective", None, "no label"]


def test_a_missing_file_and_a_table_are_refused(data, tmp_path):
    assert "do not exist" in refusal(tmp_path, {"path": data, "corrections": "c.csv"}, status=2)
    table = sheet(tmp_path / "table.csv", "1,a", "2,b", header="x,label")
    assert "is for photos" in refusal(tmp_path, {"path": table, "corrections": "c.csv"}, status=2)


@pytest.mark.parametrize("split_file", [None, "split.csv"])
def test_corrections_move_nothing_into_the_holdout_and_are_counted(data, tmp_path, split_file):
    validation = {"holdout": 0.3, "split_file": split_file}
    first = shutil.copytree(train(tmp_path, data, validation=validation), tmp_path / "first")
    held, trained = (
        [x["path"] for x in rows_of(first / f"{y}.csv")] for y in ("holdout", "predictions")
    )
    added = [save(tmp_path / f"line/{n}.png", spot((9, n), n % 2)) for n in range(12)]
    lines = [f"{path},dent" for path in (held[0], *trained[-5:], *added)]
    lines += [f"{path},unusable" for path in (held[1], trained[0], trained[5])]
    sheet(tmp_path / "c.csv", *lines)
    second = train(tmp_path, {"path": data, "corrections": "c.csv"}, validation=validation)
    assert [row["path"] for row in rows_of(second / "holdout.csv")] == [held[0], *held[2:]]
    assert set(added) < {photo_of(second, row) for row in rows_of(second / "predictions.csv")}
    findings = findings_of(second)
    assert (
        "relabelled 6 photos, added 12 to train on, and dropped 3"
        in findings["corrections"]["message"]
    )
    counted = "In the holdout, the corrections changed 1 label and dropped 1 photo."
    assert counted in findings["holdout_corrected"]["message"]
    assert counted in (second / "report.html").read_text(encoding="utf-8")


def test_new_photos_that_were_reviewed_stay_out_of_the_holdout(data, tmp_path):
    validation = {"holdout": 0.5, "split_file": "split.csv"}
    before = len(rows_of(train(tmp_path, data, validation=validation) / "holdout.csv"))
    new = [save(data / f"good/new{n}.png", spot((9, n), False)) for n in range(12)]
    sheet(tmp_path / "c.csv", *(f"{path},good" for path in new))
    run = train(tmp_path, {"path": data, "corrections": "c.csv"}, validation=validation)
    assert len(rows_of(run / "holdout.csv")) == before
