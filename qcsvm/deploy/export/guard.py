"""The guard as an ONNX expression."""

import numpy as np

from qcsvm.data.photos import reduced
from qcsvm.deploy.export.flow import Flow
from qcsvm.deploy.export.graph import Tensor, joined
from qcsvm.deploy.export.pictures import resize
from qcsvm.deploy.export.predictors import distances
from qcsvm.deploy.export.traits import TraitTensors, traits_of
from qcsvm.model.guard.guard import ROUGHNESS_ROW_STEP, DetailGuard, Envelope, Guard, cell_members
from qcsvm.model.guard.reference import Mahalanobis, Reference, Shortfall

# The share by which float32 narrows each limit, so that rounding lets no photo through.
_SLACK = 1e-4


def is_unlike(guard: Guard, size: tuple[int, int] | None, flow: Flow, would_pass: Tensor) -> Tensor:
    """`would_pass` and the result have the shape (count, 1)."""
    if size:
        height, width, _ = reduced(np.zeros(flow.shape, np.uint8)).shape
        flow = resize(resize(flow, (width, height)), size)
    small = _thumbnails(flow, guard.grid)
    appearance = [small.reduce("Mean", 1), small.deviation(1), _roughness(flow)]
    squares = distances(small, guard.exemplars) / guard.exemplars.rows.width
    slack = _SLACK * (small.graph.real == np.float32)

    def is_outside(envelope: Envelope, nearest: Tensor) -> Tensor:
        measures = joined([nearest.reduce("Min", 1).op("Sqrt"), *appearance], 1)
        low, high = (
            x + slack * sign * np.abs(x) for x, sign in ((envelope.low, 1), (envelope.high, -1))
        )
        return 1 - ((measures >= low) * (measures <= high)).reduce("Min", 1)

    as_good, is_odd = would_pass * (guard.good is not None), is_outside(guard.overall, squares)
    if guard.good is not None:
        to_good = squares.take(np.flatnonzero(guard.classes == 0), 1)
        is_odd = as_good.choose(is_outside(guard.good, to_good), is_odd)
    if isinstance(guard, DetailGuard):
        found = departures(guard.reference, traits_of(flow, *appearance[:2]))
        limits = as_good.choose(guard.good_limits, guard.overall_limits) * (1 - slack)
        is_odd = is_odd.at_least(1 - (found <= limits).reduce("Min", 1))
    return is_odd


def departures(reference: Reference, traits: TraitTensors) -> Tensor:
    return joined(
        [
            _shortfall(reference.sharpness, traits.sharpness),
            _shortfall(reference.detail, traits.detail),
            _shortfall(reference.detail_shares, traits.detail_shares),
            _mahalanobis(reference.texture, traits.texture),
            _mahalanobis(reference.shape, traits.shape),
        ],
        1,
    )


def _shortfall(usual: Shortfall, values: Tensor) -> Tensor:
    return ((values - usual.mean) / -usual.spread).reduce("Max", 1)


def _mahalanobis(usual: Mahalanobis, values: Tensor) -> Tensor:
    return ((values - usual.mean) @ usual.whitening.T).square().reduce("Mean", 1).op("Sqrt")


def _thumbnails(flow: Flow, grid: tuple[int, int]) -> Tensor:
    down, across = cell_members(flow.shape[0], grid[0]), cell_members(flow.shape[1], grid[1])
    sums, counts = (flow.tensor @ across.T).after(down), np.outer(down.sum(1), across.sum(1))
    # Off the exact halves, which a runtime that multiplies by 1 / count would round either way.
    means = flow.by_depth(sums + 0.25, sums) / counts
    return means.rounded().at_least(0).at_most(255).reshape(0, -1)


def _roughness(flow: Flow) -> Tensor:
    rows = flow.tensor[:, :, ::ROUGHNESS_ROW_STEP]
    steps = (rows[:, :, :, 1:] - rows[:, :, :, :-1]).op("Abs") if flow.shape[1] > 1 else rows * 0
    return steps.reshape(0, -1).reduce("Mean", 1)
