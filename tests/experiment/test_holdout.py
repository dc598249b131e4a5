"""A split that stays, and a run folder that never mixes two runs."""

import shutil
from pathlib import Path

import numpy as np
import pytest
from support.common import command, refusal, rows_of, save, spot, summary_of, train, write_config

STAYS = {"holdout": 0.3, "split_file": "split.csv"}


def add_parts(folder, numbers, shots=(0, 1)):
    for number in numbers:
        for shot in shots:
            name = f"{['good', 'bad'][number % 2]}/part{number}-{shot}.png"
            save(folder / "parts" / name, spot((number, shot), number % 2))


def sides(folder, pattern=r"part\d+"):
    run = train(folder, {"path": "parts", "part_pattern": pattern}, validation=STAYS)
    files = {"train": "predictions.csv", "test": "holdout.csv"}
    return {row["image_sha256"]: x for x, name in files.items() for row in rows_of(run / name)}


def test_adding_removing_and_renaming_move_no_part(tmp_path):
    add_parts(tmp_path, range(40))
    first = sides(tmp_path)
    assert 10 <= list(first.values()).count("test") <= 40
    add_parts(tmp_path, range(40, 70))
    add_parts(tmp_path, range(20), shots=[2])
    for number, path in enumerate(sorted((tmp_path / "parts").rglob("*.png"))):
        if number % 5 == 0:
            path.unlink()
        else:
            path.rename(path.with_name(path.name.replace("part", "piece1")))
    second = sides(tmp_path, r"piece\d+")
    kept = first.keys() & second.keys()
    assert len(kept) > 55 and all(first[each] == second[each] for each in kept)
    held = rows_of(tmp_path / "run/holdout.csv")
    trained = rows_of(tmp_path / "run/predictions.csv")
    assert not {row["part"] for row in held} & {row["part"] for row in trained}


def test_without_its_file_the_split_follows_the_content(tmp_path):
    add_parts(tmp_path, range(40))
    first = sides(tmp_path)
    (tmp_path / "split.csv").unlink()
    add_parts(tmp_path, range(40, 80))
    assert first.items() <= sides(tmp_path).items()


def test_a_split_file_that_a_spreadsheet_saved_holds_and_a_damaged_one_is_refused(tmp_path):
    add_parts(tmp_path, range(60))
    first, file = sides(tmp_path), tmp_path / "split.csv"
    swapped = file.read_text().replace(",test,", ";TRAIN;").replace(",train,", ";Holdout;")
    file.write_text(swapped.replace(",", ";"), encoding="utf-8-sig", newline="\r\n")
    assert all(first[each] != side for each, side in sides(tmp_path).items())
    file.write_text("sha256,split,part\n1.2E+63,test,\n")
    assert "line 2" in refusal(tmp_path, "parts", validation=STAYS)


def test_a_tables_group_in_both_files_is_not_trained_on(tmp_path):
    values = np.random.default_rng(0).normal(size=40)
    lines = [f"{x},{n // 2},{'ab'[x > 0]}" for n, x in enumerate(values.tolist())]
    for name, own in (("train", lines[:31]), ("test", lines[31:])):
        (tmp_path / f"{name}.csv").write_text("\n".join(["x,group,label", *own]))
    summary = summary_of(train(tmp_path, {"path": "train.csv", "test": "test.csv"}, ["ridge"]))
    assert summary["data"]["training"] == 30
    assert [finding["check"] for finding in summary["audit"]] == ["leak"]


def test_an_earlier_run_is_kept_whole(spots, tmp_path):
    run = train(tmp_path, spots)
    before = {file.name: file.read_bytes() for file in run.iterdir() if file.is_file()}
    command("run", run / "config.yaml", "--out", run)
    assert not (run / "earlier").exists()
    result = command("run", run / "config.yaml", "--out", run, "--set", "learners.svm.C=1")
    (kept,) = (run / "earlier").iterdir()
    assert str(kept) in result.stderr and {file.name for file in kept.iterdir()} == before.keys()
    assert (kept / "model.qcsvm").read_bytes() == before["model.qcsvm"]


@pytest.mark.parametrize("locked", ["grid.csv", "model.qcsvm", "summary.json"])
def test_a_locked_file_leaves_the_folder_as_it_was(
    locked, spot_model, spots, tmp_path, monkeypatch
):
    run, move = shutil.copytree(spot_model.parent, tmp_path / "run"), Path.replace
    before = {file: file.read_bytes() for file in run.iterdir() if file.is_file()}

    def replace(source, target):
        if run / locked in (source, target):
            raise PermissionError(13, "The file is open in another program")
        return move(source, target)

    monkeypatch.setattr(Path, "replace", replace)
    assert locked in refusal(tmp_path, spots, [{"svm": {"C": 1, "sigma": 1}}])
    assert {file: file.read_bytes() for file in run.iterdir() if file.is_file()} == before


def test_an_empty_target_is_pointed_out(spots, tmp_path):
    config = write_config(tmp_path, spots, decision={"max_escape_rate": None})
    assert "is empty" not in command("audit", config).stderr
    config.write_text(config.read_text().replace(" null", ""))
    assert "max_escape_rate is empty" in command("audit", config).stderr
