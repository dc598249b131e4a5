"""The default pipeline with the real network, on synthetic parts."""

from collections import Counter
from pathlib import Path

import pytest
from support.boards import photos, write_boards
from support.common import command, rows_of, train

import qcsvm
from qcsvm.model.file import read_model

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("real_network")]


def test_good_photos_alone_give_a_model_that_stops_defects(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    command("synth", "all", "--count", 80)
    command("synth", "today", "--count", 40, "--seed", 1)
    Path("photos").mkdir()
    Path("all/good").rename("photos/good")
    command("init", "photos")
    command("run", "experiment.yaml", "--out", "run")
    assert read_model(Path("run/model.qcsvm")).model.has_maps
    rows = rows_of(command("predict", "run/model.qcsvm", "today"))
    passed = Counter(Path(row["path"]).parent.name for row in rows if row["verdict"] == "good")
    assert len(rows) == 40 and passed["good"] >= 15 and passed["defective"] <= 5


def test_regions_do_not_multiply_the_good_parts_stopped(tmp_path):
    data = {"path": write_boards(tmp_path / "boards", 40, shift=10, turn=8), "colour": True}
    regions = {f"third-{n}": [75 + 30 * n, 70, 30, 60] for n in range(3)}
    keys = {"features": [{"tokens": {"size": 168}}], "views": {"all": {"regions": regions}}}
    run = train(tmp_path, data, ["nearest_good"], locate={}, **keys)
    inspector = qcsvm.load(run / "model.qcsvm")
    verdicts = Counter(inspector.inspect(pixels).verdict for pixels in photos(5, 150, 10, 8))
    # The targets are 2% and 6%, which limits for each region would make 6% and 17%.
    assert verdicts["defective"] <= 6 and verdicts["good"] >= 132
