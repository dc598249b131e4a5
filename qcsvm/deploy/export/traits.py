"""A photo's traits as ONNX expressions, step for step as the guard computes them."""

from dataclasses import dataclass

import numpy as np

from qcsvm.deploy.export.flow import Flow
from qcsvm.deploy.export.graph import Tensor, joined
from qcsvm.model.guard.traits import (
    BANDS,
    COARSE,
    DIRECTIONS,
    FINE,
    LEAST_CONTRAST,
    LEAST_ENERGY,
    LEAST_LEVEL,
    MEDIUM,
    SHORTEST_SIDE,
    SLOPES,
    WINDOWS,
    row_step,
    window_weights,
)


@dataclass(frozen=True)
class TraitTensors:
    """The fields of `Traits`."""

    sharpness: Tensor
    detail: Tensor
    detail_shares: Tensor
    texture: Tensor
    shape: Tensor


def traits_of(flow: Flow, brightness: Tensor, contrast: Tensor) -> TraitTensors:
    pyramid = [gray := _gray(flow), half := _halved(gray), _halved(half)]
    energies = joined(
        [
            _window_means(_squared_differences(pyramid[halvings], order, *direction))
            for halvings, order in BANDS
            for direction in DIRECTIONS
        ],
        1,
    ).reshape(0, len(BANDS), len(DIRECTIONS), WINDOWS * WINDOWS)
    by_direction = energies.reduce("Mean", 3)
    amounts = _log_amplitude(by_direction)
    local = _log_amplitude(energies.reduce("Mean", 2)).reshape(0, 0, WINDOWS, WINDOWS)
    shares = local - _log_amplitude(by_direction.reduce("Mean", 2))
    fine, levels = local.take([FINE], 1), _window_means(pyramid[-1])[:, :, ::2, ::2]
    return TraitTensors(
        sharpness=_side_by_side(amounts.take([FINE, MEDIUM], 1) - amounts.take([SLOPES], 1)),
        detail=_side_by_side(fine, _in_fours(fine)),
        detail_shares=_side_by_side(
            shares.take([FINE, MEDIUM], 1), _in_fours(shares.take([FINE, COARSE], 1))
        ),
        texture=_side_by_side(amounts - amounts.reduce("Mean", 1, 2)),
        shape=_side_by_side(
            amounts,
            (brightness.at_least(0) + LEAST_LEVEL).op("Log"),
            (contrast + LEAST_CONTRAST).op("Log"),
            (levels.at_least(0) + LEAST_LEVEL).op("Log"),
        ),
    )


def _log_amplitude(energies: Tensor) -> Tensor:
    return (energies + LEAST_ENERGY).op("Log") * 0.5


def _in_fours(windows: Tensor) -> Tensor:
    pairs = windows[:, :, 1:] + windows[:, :, :-1]
    return (pairs[:, :, :, 1:] + pairs[:, :, :, :-1]) * 0.25


def _side_by_side(*parts: Tensor) -> Tensor:
    return joined([part.reshape(0, -1) for part in parts], 1)


def _gray(flow: Flow) -> Flow:
    """A side that is too short is lengthened with its last pixel."""
    gray, sides = flow.tensor.reduce("Mean", 1), []
    for axis, side in enumerate(flow.shape[:2], 2):
        if side < SHORTEST_SIDE:
            gray = gray.take(np.arange(SHORTEST_SIDE).clip(max=side - 1), axis)
        sides.append(max(side, SHORTEST_SIDE))
    return Flow(gray, (sides[0], sides[1], 1))


def _halved(gray: Flow) -> Flow:
    rows = gray.tensor[:, :, :-1:2] + gray.tensor[:, :, 1::2]
    means = (rows[:, :, :, :-1:2] + rows[:, :, :, 1::2]) * 0.25
    return Flow(means, (gray.shape[0] // 2, gray.shape[1] // 2, 1))


def _squared_differences(gray: Flow, order: int, down: int, across: int) -> Flow:
    height, width, _ = gray.shape
    step = row_step(height, width)

    def moved(down: int, across: int) -> Tensor:
        rows = slice(1 + down, height - 1 + down, step)
        return gray.tensor[:, :, rows, 1 + across : width - 1 + across]

    differences = moved(down, across) - moved(0, 0) * order
    if order == 2:
        differences += moved(-down, -across)
    return Flow(differences.square(), (len(range(1, height - 1, step)), width - 2, 1))


def _window_means(plane: Flow) -> Tensor:
    height, width, _ = plane.shape
    return (plane.tensor @ window_weights(width).T).after(window_weights(height))
