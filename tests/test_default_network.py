"""The default pipeline with the real network, on synthetic joints."""

from collections import Counter
from pathlib import Path

import pytest
from helpers import command, rows_of
from huggingface_hub import snapshot_download

from qcsvm.features.backbones import files
from qcsvm.model.file import read_model


@pytest.fixture(autouse=True)
def real_network(monkeypatch):
    monkeypatch.setattr("huggingface_hub.snapshot_download", snapshot_download)
    try:
        files.locate(files.DEFAULT_NETWORK)
    except files.NoNetworkError:
        pytest.skip(f"{files.DEFAULT_NETWORK} is not on this machine, and cannot be fetched")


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
