"""The paper's protocol keeps its folds, scores and verdicts, on synthetic joints.

fixtures/paper-results.json holds what release 1.0.0 gave. It is never edited.
"""

import json
from pathlib import Path

import numpy as np
import pytest
from support.common import ROOT, rows_of, save, summary_of, train

from qcsvm.data.joints import defects_in_turn, draw

GRID = [{"svm": {"loss": ["hinge", "cubic_hinge"], "C": [1, 100], "sigma": [0.1, 1]}}]


def test_the_papers_protocol_keeps_its_results(tmp_path):
    for number, defect in enumerate(defects_in_turn(100)):
        pixels = draw((4, number), defect)
        for suffix, exposure in [("", 1), ("-darker", 0.8)][: 1 + (number % 25 == 7)]:
            name = f"parts/{defect or 'good'}/{number:03}{suffix}.png"
            save(tmp_path / name, (exposure * pixels).astype(np.uint8))
    # The paper draws its folds photo by photo, so the darker copies stay apart.
    data = {"path": "parts", "group_near_copies": False}
    run = train(tmp_path, data, GRID, validation={"preprocessing": "all_data", "folds": 5})
    rows, summary = rows_of(run / "predictions.csv"), summary_of(run)
    old = json.loads((ROOT / "tests/fixtures/paper-results.json").read_bytes())
    assert (summary["chosen"], summary["threshold"]) == (old["chosen"], old["threshold"])
    assert [Path(row["path"]).name for row in rows] == old["names"]
    assert [row["fold"] for row in rows] == old["folds"]
    # Two fits that are each certified to 1e-6 may differ by about its root.
    assert [float(row["score"]) for row in rows] == pytest.approx(old["scores"], abs=2e-3)
    # That release gave the guard no say out of fold.
    changed = [row for row, x in zip(rows, old["verdicts"], strict=True) if row["verdict"] != x]
    assert len(changed) <= 0.05 * len(rows)
    assert all(row["verdict"] == "review" and row["reason"] for row in changed)
