"""The guard's measures of a photo as ONNX expressions, step for step as the guard computes them."""

from dataclasses import replace

import numpy as np

from qcsvm.export.graph import Flow, Tensor, joined
from qcsvm.vision.guard.appearance import (
    LONG_STEP,
    NOISE_GAIN,
    ROUGHNESS_ROW_STEP,
    SHORT_STEP,
    block_side,
    cell_members,
    sampled_lines,
)
from qcsvm.vision.guard.reference import Mahalanobis, Reference, Shortfall
from qcsvm.vision.guard.traits import (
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


def shrunk(flow: Flow) -> Flow:
    height, width, channels = flow.shape
    if (side := block_side(width, height)) == 1:
        return flow
    down, across = height // side, width // side
    bands = flow.tensor[:, :, : down * side, : across * side].reshape(0, channels * down, side, -1)
    sums = bands.reduce("Sum", 2).reshape(0, 0, across, side).reduce("Sum", 3)
    sums = sums.reshape(0, channels, down, across)
    # Off the exact halves, which a runtime that multiplies by 1 / count would round either way.
    means = flow.by_depth(((sums + 0.25) / side**2).rounded(), sums / side**2)
    return replace(flow, tensor=means, picture=(down, across, channels))


def thumbnails(flow: Flow, grid: tuple[int, int]) -> Tensor:
    down, across = cell_members(flow.shape[0], grid[0]), cell_members(flow.shape[1], grid[1])
    sums, counts = (flow.tensor @ across.T).after(down), np.outer(down.sum(1), across.sum(1))
    means = flow.by_depth(sums + 0.25, sums) / counts
    return means.rounded().at_least(0).at_most(255).reshape(0, -1)


def roughness(flow: Flow) -> Tensor:
    rows = flow.tensor[:, :, ::ROUGHNESS_ROW_STEP]
    return _mean(_steps(rows, 1).op("Abs") if flow.shape[1] > 1 else rows * 0)


def focus_of(flow: Flow) -> tuple[Tensor, Tensor]:
    """The grain, and the steepness across and down."""
    height, width, channels = flow.shape
    rows = flow.tensor.take(sampled_lines(height), 2)
    columns = flow.tensor.take(sampled_lines(width), 3).transpose(0, 1, 3, 2)
    grains, steepness = [], []
    for own, length in (rows, width), (columns, height):
        lines = (
            own
            if length > LONG_STEP
            else own.take(np.arange(LONG_STEP + 1).clip(max=length - 1), 3)
        )
        noise, gray = lines.take([channels // 2], 1), lines.reduce("Mean", 1)
        for _ in range(4):
            noise = _steps(noise, 1)
        short, long = (
            _mean(_steps(gray, x).square().square()) + 1 for x in (SHORT_STEP, LONG_STEP)
        )
        grains.append(_mean(noise.square()) / NOISE_GAIN)
        steepness.append((short / long).op("Log") / 4)
    return grains[0].at_most(grains[1]), joined(steepness, 1)


def _steps(planes: Tensor, length: int) -> Tensor:
    return planes[:, :, :, length:] - planes[:, :, :, :-length]


def _mean(planes: Tensor) -> Tensor:
    return planes.reshape(0, -1).reduce("Mean", 1)


def departures(reference: Reference, flow: Flow, brightness: Tensor, contrast: Tensor) -> Tensor:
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
    sharpness = _side_by_side(amounts.take([FINE, MEDIUM], 1) - amounts.take([SLOPES], 1))
    uneven = shares.take([FINE, MEDIUM], 1), _in_fours(shares.take([FINE, COARSE], 1))
    shape = _side_by_side(
        amounts,
        (brightness.at_least(0) + LEAST_LEVEL).op("Log"),
        (contrast + LEAST_CONTRAST).op("Log"),
        (levels.at_least(0) + LEAST_LEVEL).op("Log"),
    )
    return _side_by_side(
        shortfall(reference.sharpness, sharpness),
        shortfall(reference.detail, _side_by_side(fine, _in_fours(fine))),
        shortfall(reference.detail_shares, _side_by_side(*uneven)),
        _mahalanobis(reference.texture, _side_by_side(amounts - amounts.reduce("Mean", 1, 2))),
        _mahalanobis(reference.shape, shape),
    )


def shortfall(usual: Shortfall, values: Tensor) -> Tensor:
    return ((values - usual.mean) / -usual.spread).reduce("Max", 1)


def _mahalanobis(usual: Mahalanobis, values: Tensor) -> Tensor:
    return ((values - usual.mean) @ usual.whitening.T).square().reduce("Mean", 1).op("Sqrt")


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
