import hashlib
import json
import os

import numpy as np
import pytest
from helpers import command, joint_arrays, rows_of, save, spot, start, wait_until, write_spots

import qcsvm
from qcsvm.inspection.inspector import inspect_photos
from qcsvm.line.drift import DriftMonitor
from qcsvm.line.logbook import open_logbook
from qcsvm.line.watch import Watcher
from qcsvm.model.file import read_model

QUICK = "--settle", 0, "--interval", 0, "--patience", 0


def entries(log):
    return [json.loads(line) for line in log.read_bytes().splitlines()]


def test_one_photo_has_one_score_everywhere(joint_model, fresh_joints, tmp_path):
    log, inspector = tmp_path / "log", qcsvm.load(joint_model)
    printed = rows_of(command("watch", joint_model, fresh_joints, "--log", log, "--once", *QUICK))
    lines = command("predict", joint_model, fresh_joints, "--format", "jsonl").stdout.splitlines()
    predicted = {row["path"]: row["score"] for row in map(json.loads, lines)}
    assert len(printed) == 120 and {row["path"]: row["score"] for row in entries(log)} == predicted
    for entry in entries(log):
        assert inspector.inspect(entry["path"]).score == entry["score"]
        with open(entry["path"], "rb") as file:
            assert entry["image_sha256"] == hashlib.sha256(file.read()).hexdigest()
        assert (entry["model_sha256"], entry["threshold"]) == (inspector.sha256, 0) and entry[
            "time"
        ]


@pytest.mark.parametrize("suffix", ["png", "jpg", "bmp", "tif"])
@pytest.mark.parametrize("is_preallocated", [False, True])
def test_a_half_written_file_is_waited_for(suffix, is_preallocated, spot_model, tmp_path):
    photo = save(tmp_path / f"in/a.{suffix}", spot(1, True))
    whole = photo.read_bytes()
    with open_logbook(tmp_path / "log") as logbook:
        watcher = Watcher(read_model(spot_model), photo.parent, logbook, None, 0, 1000)
        for length in (0, len(whole) // 2, len(whole) - 70):
            photo.write_bytes(whole[:length].ljust(len(whole) * is_preallocated, b"\0"))
            os.utime(photo, (length, length))
            assert not list(watcher.poll())
        photo.write_bytes(whole)
        (entry,) = watcher.poll()
        assert entry["score"] == qcsvm.load(spot_model).inspect(photo).score
        assert not list(watcher.poll())


def test_a_reused_name_is_a_new_photo_but_a_touched_file_is_not(spot_model, tmp_path):
    photo = save(tmp_path / "in/a.png", spot(1, False))
    words = "watch", spot_model, photo.parent, "--log", tmp_path / "log", "--once", *QUICK
    command(*words)
    os.utime(photo, (1, 1))
    command(*words)
    save(photo, spot(1, True))
    command(*words)
    photo.write_bytes(b"never finished")
    command(*words, status=1)
    assert [entry["verdict"] for entry in entries(tmp_path / "log")] == [
        "good",
        "defective",
        "error",
    ]


def test_after_a_kill_no_photo_is_lost_or_logged_twice(spot_model, tmp_path):
    log, folder = tmp_path / "log", write_spots(tmp_path / "in", count=1000, seed=1)
    words = "watch", spot_model, folder, "--log", log, *QUICK
    process = start(*words)
    wait_until(lambda: log.exists() and log.stat().st_size)
    assert "Another watch" in command(*words, status=1).stderr
    process.kill()
    process.wait()
    kept = log.read_bytes()[:-40]
    log.write_bytes(kept)
    command(*words, "--once")
    assert log.read_bytes().startswith(kept[: kept.rindex(b"\n")])
    assert sorted(entry["path"] for entry in entries(log)) == sorted(
        map(str, folder.rglob("*.png"))
    )


def test_a_share_that_is_gone_for_a_while(spot_model, tmp_path):
    share = save(tmp_path / "share/a.png", spot(1, False)).parent
    with open_logbook(tmp_path / "log") as logbook:
        watcher = Watcher(read_model(spot_model), share, logbook, None, 0, 0)
        assert len(list(watcher.poll())) == 1
        save(share.rename(tmp_path / "away") / "b.png", spot(2, False))
        assert not list(watcher.poll())
        (tmp_path / "away").rename(share)
        assert [entry["name"] for entry in watcher.poll()] == ["b.png"]


def test_another_file_is_never_taken_for_the_log(spot_model, spots, tmp_path):
    (tmp_path / "notes").write_text("mine")
    command("watch", spot_model, spots, "--log", tmp_path / "notes", "--once", status=2)
    assert (tmp_path / "notes").read_text() == "mine"


def test_drift_is_noticed_soon_and_not_without_cause(joint_model):
    stored, monitor = read_model(joint_model), DriftMonitor()

    def alarms(photos):
        return [monitor.observe(*detail.likeness) for detail in inspect_photos(stored, photos)]

    pixels = list(joint_arrays(540, seed=4)[0])
    assert not any(alarms(pixels[:500]))
    assert "darker" in " ".join(
        filter(None, alarms([np.uint8(0.9 * each) for each in pixels[500:]]))
    )


def test_a_file_that_stays_half_written_is_never_good(spot_model, tmp_path):
    photo = save(tmp_path / "in/a.bmp", spot(1, False))
    photo.write_bytes(photo.read_bytes()[:-70] + bytes(70))
    words = "--log", tmp_path / "log", "--once", "--settle", 0, "--patience", 0.01
    (row,) = rows_of(command("watch", spot_model, photo.parent, *words))
    assert row["verdict"] == "review" and "half-written" in row["reason"]


def test_a_log_of_another_model_is_mentioned(spot_model, joint_model, spots, tmp_path):
    words = spots, "--log", tmp_path / "log", "--once", *QUICK
    assert "another model" not in command("watch", spot_model, *words).stderr
    assert "another model" in command("watch", joint_model, *words).stderr
