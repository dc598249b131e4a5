"""The paper's protocol keeps its folds, scores and verdicts, on synthetic joints.

fixtures/paper-results.json holds what release 1.0.0 gave. fixtures/paper-losses-and-solvers.json
holds what release 2.0.0 gave for each loss by each solver. Neither is ever edited.
"""

import json
from pathlib import Path

import numpy as np
import pytest
from sklearn.pipeline import make_pipeline
from support.common import ROOT, joint_arrays, rows_of, save, summary_of, train

from qcsvm.data.joints import defects_in_turn, draw
from qcsvm.estimators import FisherSelector, NormScaler, SVMClassifier

GRID = [{"svm": {"loss": ["hinge", "cubic_hinge"], "C": [1, 100], "sigma": [0.1, 1]}}]
VALIDATION = {"preprocessing": "all_data", "folds": 5}
# Two fits that are each certified to 1e-6 may differ by about its root.
SCORE_TOLERANCE = 2e-3
TRAINING_ROWS, HELD_OUT_ROWS = 760, 40


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    folder = tmp_path_factory.mktemp("paper") / "parts"
    for number, defect in enumerate(defects_in_turn(100)):
        pixels = draw((4, number), defect)
        for suffix, exposure in [("", 1), ("-darker", 0.8)][: 1 + (number % 25 == 7)]:
            name = f"{defect or 'good'}/{number:03}{suffix}.png"
            save(folder / name, (exposure * pixels).astype(np.uint8))
    # The paper draws its folds photo by photo, so the darker copies stay apart.
    return {"path": folder, "group_near_copies": False}


def test_the_papers_protocol_keeps_its_results(data, tmp_path):
    run = train(tmp_path, data, GRID, validation=VALIDATION)
    rows, summary = rows_of(run / "predictions.csv"), summary_of(run)
    old = json.loads((ROOT / "tests/fixtures/paper-results.json").read_bytes())
    assert (summary["chosen"], summary["threshold"]) == (old["chosen"], old["threshold"])
    assert [Path(row["path"]).name for row in rows] == old["names"]
    assert [row["fold"] for row in rows] == old["folds"]
    assert [float(row["score"]) for row in rows] == pytest.approx(
        old["scores"], abs=SCORE_TOLERANCE
    )
    # That release gave the guard no say out of fold.
    changed = [row for row, x in zip(rows, old["verdicts"], strict=True) if row["verdict"] != x]
    assert len(changed) <= 0.05 * len(rows)
    assert all(row["verdict"] == "review" and row["reason"] for row in changed)


@pytest.fixture(params=["hinge", "squared_hinge", "cubic_hinge"])
def loss(request):
    return request.param


@pytest.fixture(params=["fast", "interior_point"])
def solver(request, loss):
    if request.param == "interior_point" and loss != "cubic_hinge":
        pytest.importorskip("cvxopt")
    return request.param


@pytest.fixture
def frozen(loss, solver):
    path = ROOT / "tests/fixtures/paper-losses-and-solvers.json"
    return json.loads(path.read_bytes())[f"{loss} {solver}"]


@pytest.mark.slow
def test_each_loss_keeps_its_table_and_scores_by_each_solver(data, loss, solver, frozen, tmp_path):
    grid = [{"svm": {"loss": loss, "solver": solver, "C": [1, 100], "sigma": [0.1, 1]}}]
    run = train(tmp_path, data, grid, validation=VALIDATION)
    cells, chosen = rows_of(run / "grid.csv"), summary_of(run)["chosen"]
    errors = [[float(cell[key]) for key in ("C", "sigma", "error_percent")] for cell in cells]
    assert np.array(errors) == pytest.approx(np.array(frozen["errors"]))
    assert all(cell["converged"] == "true" for cell in cells)
    assert [chosen["C"], chosen["sigma"]] == frozen["chosen"]
    scores = [float(row["score"]) for row in rows_of(run / "predictions.csv")]
    assert scores == pytest.approx(frozen["scores"], abs=SCORE_TOLERANCE)


@pytest.fixture(scope="module")
def many_joints():
    """Scaled and ranked pixels, of enough joints for the solvers to use working sets."""
    pixels, signs = joint_arrays(TRAINING_ROWS + HELD_OUT_ROWS, seed=5)
    pixels, signs = pixels.reshape(len(pixels), -1), signs[:TRAINING_ROWS]
    steps = make_pipeline(NormScaler(), FisherSelector()).fit(pixels[:TRAINING_ROWS], signs)
    return steps.transform(pixels), signs


@pytest.mark.slow
def test_the_papers_best_setting_keeps_its_scores(many_joints, loss, solver, frozen):
    features, signs = many_joints
    svm = SVMClassifier(loss=loss, solver=solver, C=100, sigma=0.5)
    scores = svm.fit(features[:TRAINING_ROWS], signs).decision_function(features[TRAINING_ROWS:])
    assert svm.converged_
    assert scores == pytest.approx(frozen["large_fit_scores"], abs=SCORE_TOLERANCE)
