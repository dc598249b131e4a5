"""Scoring the places of a photo, as ONNX expressions."""

from dataclasses import replace

import numpy as np

from qcsvm.core.arrays import Array
from qcsvm.deploy.export.flow import Flow, Grid
from qcsvm.deploy.export.graph import Tensor, joined
from qcsvm.model.kinds import PLACES
from qcsvm.model.places import BLUR, Blend, PlaceScorer


def scored_places(scorer: PlaceScorer, flow: Flow) -> Flow:
    grid = flow.grid
    assert grid is not None
    novelty = 1 - _cosines(grid, scorer.bank.tokens).reduce("Max", 1)
    local, pooled = novelty * 0, flow.tensor[:, :1] * 0
    if (svm := scorer.svm) and len(svm.weights):
        kernels = ((_cosines(grid, svm.vectors) - 1) * svm.sigma**-2).op("Exp")
        local = kernels @ svm.weights[:, None]
    if whole := scorer.pooled:
        departures = flow.tensor - whole.centre
        pooled = departures @ whole.signed[:, None] + departures.op("Abs") @ whole.absolute[:, None]
    highest = (_mean_of_highest(grid, values, scorer.top) for values in (novelty, local))
    score = _blended(scorer.blend, next(highest), next(highest), pooled)
    scores = _spread(grid, _blended(scorer.blend, novelty, local, pooled)).reshape(1, *grid.shape)
    for axis, length in enumerate(grid.shape, 1):
        before, after = (np.clip(np.arange(length) + step, 0, length - 1) for step in (-1, 1))
        scores = (
            scores.take(before, axis) * BLUR[0]
            + scores * BLUR[1]
            + scores.take(after, axis) * BLUR[2]
        )
    return replace(flow, tensor=score, map=scores - scores.reduce("Max", 1, 2) + score)


def described_defect(flow: Flow) -> Flow:
    """What the kind of a defect is told from: the mean tokens of the most suspect places."""
    grid, means = flow.grid, []
    assert grid is not None and flow.map is not None
    for count in PLACES:
        is_suspect = _are_highest(grid, flow.map.reshape(1, -1), count).take(grid.cells, 1)
        means.append(is_suspect @ grid.tokens / is_suspect.reduce("Sum", 1))
    return Flow(joined(means, 1))


def _cosines(grid: Grid, tokens: Array) -> Tensor:
    return grid.tokens @ grid.tokens.graph.constant(tokens.T).cast()


def _spread(grid: Grid, values: Tensor) -> Tensor:
    """From a column of values to a row of all cells; those with no token get the lowest."""
    row = values.reshape(1, -1)
    return grid.has_token.choose(row.take(grid.numbers, 1), row.reduce("Min", 1))


def _are_highest(grid: Grid, row: Tensor, count: int) -> Tensor:
    """Of the cells with a token, which may be fewer than the count."""
    lowered = grid.has_token.choose(row, row.reduce("Min", 1) - 1)
    return lowered.is_among_highest(min(count, grid.shape[0] * grid.shape[1])) * grid.has_token


def _mean_of_highest(grid: Grid, values: Tensor, count: int) -> Tensor:
    row = _spread(grid, values)
    is_high = _are_highest(grid, row, count)
    return (row * is_high).reduce("Sum", 1) / is_high.reduce("Sum", 1)


def _blended(blend: Blend, novelty: Tensor, local: Tensor, pooled: Tensor) -> Tensor:
    first, second, third = blend.weights
    scores = novelty * first + local * second + (pooled * third + blend.bias)
    return scores.at_least(novelty * blend.alarm[0] + blend.alarm[1]) if blend.alarm else scores
