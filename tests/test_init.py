import numpy as np
import pytest
from helpers import command, rows_of, save, spot, summary_of, write_spots, write_table

from qcsvm.config.config import read_config
from qcsvm.data.layouts.words import good_labels


@pytest.fixture(autouse=True)
def without_extras(monkeypatch):
    monkeypatch.setattr("qcsvm.proposal.proposal.find_spec", lambda _: None)


def init(data, *words):
    path = data.parent / "configs/experiment.yaml"
    command("init", data, "-o", path, *words)
    return path


@pytest.mark.parametrize(
    ("labels", "good"),
    [
        ("ok_front def_front", "ok_front"),
        ("Good not_good", "Good"),
        ("OK NOK", "OK"),
        ("MT_Free MT_Crack", "MT_Free"),
        ("no_defect defect", "no_defect"),
        ("i.O. n.i.O.", "i.O."),
        ("free_wire soldered", ""),
        ("good ok bad", ""),
        ("0 1", ""),
    ],
)
def test_the_good_label_is_guessed_only_where_it_is_plain(labels, good):
    assert good_labels(labels.split()) == tuple(good.split())


def test_where_unsure_it_asks(tmp_path):
    parts = write_spots(tmp_path / "parts", [("no", False), ("1.10", True)])
    message = command("init", parts, "-o", tmp_path / "c.yaml", status=2).stderr
    assert "--good" in message and "1.10, no" in message
    assert read_config(init(parts, "--good", "no")).data.good == ("no",)


def test_init_then_run_compares_pipelines_with_a_holdout(tmp_path):
    for number in range(70):
        is_bad = number % 7 == 0
        size = 120 + number % 3, 20
        save(
            tmp_path / "a: b" / ("scratch" if is_bad else "OK") / f"{number}.png",
            spot(number, is_bad, size),
        )
    config = init(tmp_path / "a: b")
    assert read_config(config).data.group_near_copies
    command("run", config, "--out", tmp_path / "run")
    grid = rows_of(tmp_path / "run/grid.csv")
    assert len({cell["features"] for cell in grid}) >= 3 and grid[0]["class_weight"] == "balanced"
    assert summary_of(tmp_path / "run")["holdout"]["accuracy"] == 1


@pytest.mark.parametrize(
    ("photo", "mask"),
    [("{}/Imgs/{}.jpg", "{}/Imgs/{}.png"), ("test/{}/{}.png", "ground_truth/{}/{}_mask.png")],
)
def test_masks_are_left_out(photo, mask, tmp_path):
    for number in range(12):
        label = ["Free", "Crack"][number % 2]
        save(tmp_path / "parts" / photo.format(label, number), spot(number, number % 2))
        save(
            tmp_path / "parts" / mask.format(label, number), np.uint8(255) * (spot(number, 1) > 170)
        )
    assert "Found 12 photos" in init(tmp_path / "parts").read_text(encoding="utf-8")


def test_an_edited_config_is_not_overwritten(tmp_path):
    config = init(write_spots(tmp_path / "parts"))
    config.write_text("mine")
    command("init", tmp_path / "parts", "-o", config, status=2)
    assert config.read_text() == "mine"


@pytest.mark.parametrize("task", ["regression", "classification", "inspection"])
def test_tables(task, tmp_path):
    values = np.random.default_rng(0).normal(size=(50, 3))
    first = values[:, 0]
    labels = {
        "regression": first,
        "classification": first > 0,
        "inspection": np.where(first > 0, "ok", "nok"),
    }
    command(
        "run", init(write_table(tmp_path / "t.csv", values, labels[task])), "-o", tmp_path / "run"
    )
    assert summary_of(tmp_path / "run")["data"]["task"] == task


def test_notes_and_serial_numbers_are_no_features(tmp_path):
    lines = [f"{n},SN-{n},{n % 2 + n / 100},{['ok', 'bad'][n % 2]}" for n in range(40)]
    (tmp_path / "t.csv").write_text("\n".join(["Part ID,Batch,width,result", *lines]))
    command("init", tmp_path / "t.csv", "-o", tmp_path / "c.yaml")
    assert read_config(tmp_path / "c.yaml").data.ignore == ("Part ID", "Batch")
