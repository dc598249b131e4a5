"""The verdicts of an exported graph against the model's own, on every combination of inputs."""

from functools import cache
from itertools import product

import numpy as np
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st
from support.common import ROOT
from support.exports import session_of

from qcsvm.core.labels import Targets
from qcsvm.core.verdicts import Objection, Reason, ReasonCode
from qcsvm.export.graph import Graph
from qcsvm.export.verdicts import (
    ABSENT,
    BranchTensors,
    ObjectionFlags,
    outcome_of_view,
    verdict_names,
)
from qcsvm.model.branch import BranchResult
from qcsvm.model.decision import Decision, Sigmoid
from qcsvm.model.file import read_model

INSPECTION = Targets(task="inspection", classes=("good", "defective"), good=("good",))
TARGETS = [
    INSPECTION,
    Targets(task="classification", classes=("left", "right")),
    Targets(task="classification", classes=("good", "error", "review")),
    Targets(task="regression"),
]
REASONS = Reason(), Reason(ReasonCode.BLURRED, "blurred")


@cache
def any_model():
    return read_model(ROOT / "tests/fixtures/v3/linear.qcsvm").model


def exported(model, outputs, flags, takes_most_regions):
    """Run the graph on outputs and flags, each of the shape (regions, photos, columns)."""
    graph, branches, inputs = Graph(np.float64), [], {}

    def given_as_input(values):
        name = f"input_{len(inputs)}"
        inputs[name] = np.ascontiguousarray(values, np.float64)
        return graph.input(name, np.float64, values.shape)

    for region_outputs, region_flags in zip(outputs, flags, strict=True):
        if_passing, if_failing = map(given_as_input, np.hsplit(region_flags, 2))
        objection = ObjectionFlags(if_passing, if_failing, takes_most_regions)
        branches.append(BranchTensors(given_as_input(region_outputs), objection))
    outcome = outcome_of_view(model, branches, margin=0)
    graph.output("verdict", outcome.verdict.reshape(-1), np.int64, ["photos"])
    graph.output("probability", outcome.probability.reshape(-1), np.float64, ["photos"])
    return session_of(graph.serialised({})).run(None, inputs)


@settings(max_examples=25, deadline=None)
@example(INSPECTION, 3, [0.5, 2.0], 0.0, True)
@example(INSPECTION, 2, [0.0, 0.0], 0.0, True)
@given(
    targets=st.sampled_from(TARGETS),
    region_count=st.integers(1, 2),
    limits=st.lists(st.floats(-5, 5), min_size=2, max_size=2).map(sorted),
    band=st.sampled_from([0.0, 0.25]),
    takes_most_regions=st.booleans(),
)
@pytest.mark.slow
def test_the_graph_decides_as_the_model(targets, region_count, limits, band, takes_most_regions):
    decision = Decision(pass_below=limits[0], fail_from=limits[1]).with_band(band)
    branch = any_model().branches[0]
    branches = [branch.model_copy(update={"region": f"r{n}"}) for n in range(region_count)]
    changes = {
        "branches": tuple(branches),
        "targets": targets,
        "decision": decision,
        "review_unlike": True,
        "probability": Sigmoid(slope=1, intercept=0, defect_share=0.5),
    }
    model = any_model().model_copy(update=changes)
    # These lie on either side of each limit, with nothing between them and it.
    edges = [decision.pass_below, decision.fail_from]
    rows = [[score] for score in (*edges, *np.nextafter(edges, -np.inf), np.nan, -np.inf)]
    if targets.width == 3:
        rows = [[2, 0, 0], [0, 3, 0], [0, 0, 1], [1, 1, 0], [0.25, 0, 0], [0, np.inf, 0]]
    cases_of_region = list(product(rows, product((0, 1), repeat=2)))
    cases = list(product(cases_of_region, repeat=region_count))
    outputs = np.array([[row for row, _ in case] for case in cases], float).swapaxes(0, 1)
    flags = np.array([[pair for _, pair in case] for case in cases]).swapaxes(0, 1)

    objections = [
        [Objection(REASONS[a], REASONS[b], takes_most_regions) for a, b in region]
        for region in flags
    ]
    details = model.combine("", [BranchResult(region) for region in outputs], objections)
    expected = [detail.inspection for detail in details]
    codes, probabilities = exported(model, outputs, flags, takes_most_regions)

    names = verdict_names(model)
    assert [names[code] for code in codes] == [inspection.verdict for inspection in expected]
    is_scored = np.isfinite(outputs).all(axis=(0, 2))
    assert [inspection.score is not None for inspection in expected] == is_scored.tolist()
    wanted = np.array([ABSENT if x.probability is None else x.probability for x in expected])
    np.testing.assert_allclose(probabilities[is_scored], wanted[is_scored], atol=1e-6)
