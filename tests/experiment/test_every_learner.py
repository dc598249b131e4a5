"""Checks over the table of learners, which a new one gets as soon as it is listed."""

import json

import numpy as np
import onnxruntime
import pytest
from click.testing import CliRunner
from support.common import photo_of, rows_of, spot, train, write_spots
from support.tiny_network import plate, write_plates

import qcsvm
from qcsvm.cli import cli
from qcsvm.experiment.config.registry import LEARNERS
from qcsvm.model.file import model_bytes, read_model

# One value for each axis, so that a run is one setting.
ONE_SETTING = {"C": 10, "sigma": 0.3, "lambda": 0.01}


@pytest.fixture(scope="module", params=LEARNERS)
def trained(request, tmp_path_factory, tiny_network):
    """The learner's name, a small run of it, and some new photos."""
    name, folder = request.param, tmp_path_factory.mktemp(request.param)
    learner = LEARNERS[name]
    keys = {key: axis[0] for key, axis in learner.default_axes.items()}
    if learner.takes_tokens:
        write_plates(folder / "photos", good=12, bad=6)
        features = [{"tokens": {"model": str(tiny_network), "size": 70, "arithmetic": "float32"}}]
        photos = [plate((5, 0)), plate((5, 1), (20, 30, 0)), plate((5, 2), (70, 10, 0))]
    else:
        write_spots(folder / "photos")
        features = ["norm_scale"]
        keys |= {key: value for key, value in ONE_SETTING.items() if key in learner.defaults()}
        photos = [spot(seed, share) for seed, share in enumerate((0, 0.1, 0.9, 1))]
    data = {"path": "photos"}
    if "inspection" not in learner.tasks:
        for old, new in ("good", "0"), ("bad", "1"):
            (folder / "photos" / old).rename(folder / "photos" / new)
        data["task"] = "regression"
    # Without the guard, which would keep the defects' scores out of the run's table.
    run = train(folder, data, [{name: keys}], features=features, decision={"review_unlike": False})
    return name, run, photos


@pytest.mark.slow
def test_a_saved_model_gives_the_scores_that_it_gave_in_the_run(trained):
    name, run, _ = trained
    stored, inspector = read_model(run / "model.qcsvm"), qcsvm.load(run / "model.qcsvm")
    assert model_bytes(stored.model, stored.about) == (run / "model.qcsvm").read_bytes()
    in_the_run = [row for row in rows_of(run / "predictions.csv") if row.get("trained_score")]
    assert in_the_run or "inspection" not in LEARNERS[name].tasks
    for row in in_the_run:
        score = inspector.inspect(photo_of(run, row)).score
        assert score == pytest.approx(float(row["trained_score"]), abs=1e-6)


def test_its_export_agrees_with_it_or_is_refused_by_name(trained):
    name, run, photos = trained
    model, path = run / "model.qcsvm", run.parent / "model.onnx"
    result = CliRunner().invoke(
        cli, ["export", str(model), "-o", str(path)], catch_exceptions=False
    )
    if result.exit_code:
        assert name in result.stderr and not path.exists()
        return
    options, inspector = onnxruntime.SessionOptions(), qcsvm.load(model)
    options.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession(path, options)
    found = [session.run(["score", "verdict_code"], {"pixels": x[None]}) for x in photos]
    own = [inspector.inspect(x) for x in photos]
    scores, codes = np.array(found)[:, :, 0].T
    assert scores == pytest.approx([each.score for each in own], rel=1e-3, abs=1e-3)
    verdicts = json.loads(session.get_modelmeta().custom_metadata_map["verdicts"])
    assert [verdicts[int(code)] for code in codes] == [each.verdict for each in own]
