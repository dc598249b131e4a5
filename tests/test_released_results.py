"""Configs of release 1.0.0 keep their folds, scores and verdicts.

fixtures/results-1.0.0.json holds what `results_of` gave under that release. It is never edited.
"""

import json
from pathlib import Path

import numpy as np
import pytest
from helpers import ROOT, rows_of, save, summary_of, train, write_table

from qcsvm.data.joints import defects_in_turn, draw

GRID = [{"svm": {"loss": ["hinge", "cubic_hinge"], "C": [1, 100], "sigma": [0.1, 1]}}]
SVM = [{"svm": {"C": 100}}]
CENTRE = {"crop": {"left": 10, "top": 5, "width": 180, "height": 40}}
HOLDOUT = {"holdout": 0.25, "folds": 4, "seed": 3}
CONFIGS = {
    "paper": ({"path": "parts"}, GRID, {"validation": {"preprocessing": "all_data", "folds": 5}}),
    "escape_rate": (
        {"path": "parts"},
        GRID,
        {"validation": HOLDOUT, "decision": {"max_escape_rate": 0.2, "review_band": 0.02}},
    ),
    "groups": (
        {"path": "list.csv", "group_near_copies": True, "group_pattern": r"/(0[01])\d"},
        SVM,
        {"validation": HOLDOUT | {"metric": "balanced_error"}},
    ),
    "steps": (
        {"path": "parts", "flips": "horizontal"},
        SVM,
        {"features": [CENTRE, {"resize": {"width": 90, "height": 20}}, "lighting", "norm_scale"]},
    ),
    "kinds": ({"path": "parts", "task": "classification"}, SVM, {"validation": HOLDOUT}),
    "table": ({"path": "table.csv"}, ["ridge", "knn"], {"validation": HOLDOUT}),
}


def write_data(folder):
    """Synthetic joints, of which some have a darker copy, and a synthetic table."""
    lines = ["path,label,group"]
    for number, defect in enumerate(defects_in_turn(100)):
        label, pixels = defect or "good", draw((4, number), defect)
        for suffix, exposure in [("", 1), ("-darker", 0.8)][: 1 + (number % 25 == 7)]:
            name = f"parts/{label}/{number:03}{suffix}.png"
            save(folder / name, (exposure * pixels).astype(np.uint8))
            lines.append(f"{name},{label},{number // 3 if number > 40 else ''}")
    (folder / "list.csv").write_text("\n".join(lines))
    values = np.random.default_rng(0).normal(size=(80, 3)).round(3)
    write_table(folder / "table.csv", values, values.sum(axis=1) > 0.3)
    return folder


def results_of(name, folder):
    data, learners, sections = CONFIGS[name]
    run = train(folder / name, data | {"path": folder / data["path"]}, learners, **sections)
    files = [run / name for name in ("predictions.csv", "holdout.csv") if (run / name).exists()]
    rows = [row for file in files for row in rows_of(file)]
    summary = summary_of(run)
    results = {
        "chosen": summary["chosen"],
        "threshold": summary["threshold"],
        "names": [Path(row["path"]).name for row in rows],
        "folds": [row.get("fold", "holdout") for row in rows],
        "scores": [round(float(row["score"]), 6) for row in rows],
        "verdicts": [row["verdict"] for row in rows],
    }
    return results, [row.get("reason", "") for row in rows]


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    return write_data(tmp_path_factory.mktemp("released"))


@pytest.mark.parametrize("name", CONFIGS)
def test_a_released_config_keeps_its_results(name, data):
    old = json.loads((ROOT / "tests/fixtures/results-1.0.0.json").read_bytes())[name]
    new, reasons = results_of(name, data)
    for key in ("chosen", "names", "folds"):
        assert new[key] == old[key]
    # Two fits that are each certified to 1e-6 may differ by about its root.
    for key in ("scores", "threshold"):
        assert new[key] == pytest.approx(old[key], abs=2e-3)
    # The one correction: the guard now has its say out of fold too. It is stricter with photos
    # that would pass, and no longer takes a plain defect for an unusable photo.
    pairs = enumerate(zip(old["verdicts"], new["verdicts"], strict=True))
    changed = [row for row, (before, after) in pairs if before != after]
    for row in changed:
        is_plain_defect = (old["verdicts"][row], new["verdicts"][row]) == ("review", "defective")
        assert is_plain_defect or (new["verdicts"][row] == "review" and "unlike" in reasons[row])
    assert len(changed) <= 0.05 * len(reasons)
