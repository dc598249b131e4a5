"""The measures by which the guard notices an unusual photo, written as ONNX expressions.

Each function repeats, step for step, the arithmetic of its namesake in `qcsvm.vision.guard`.
"""

from dataclasses import replace

import numpy as np

from qcsvm.core.arrays import Vector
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
    """Shrink large pictures by averaging square blocks of pixels."""
    height, width, channels = flow.shape
    if (side := block_side(width, height)) == 1:
        return flow
    down, across = height // side, width // side
    bands = flow.tensor[:, :, : down * side, : across * side].reshape(0, channels * down, side, -1)
    sums = bands.reduce("Sum", 2).reshape(0, 0, across, side).reduce("Sum", 3)
    sums = sums.reshape(0, channels, down, across)
    # Adding 0.25 moves a mean off an exact half, which a runtime that multiplies by 1 / count
    # could round either way.
    means = flow.by_depth(((sums + 0.25) / side**2).rounded(), sums / side**2)
    return replace(flow, tensor=means, picture=(down, across, channels))


def thumbnails(flow: Flow, grid: tuple[int, int]) -> Tensor:
    """Average each picture over a grid of (rows, columns) cells, and flatten it to a vector."""
    down, across = cell_members(flow.shape[0], grid[0]), cell_members(flow.shape[1], grid[1])
    sums, counts = (flow.tensor @ across.T).after(down), np.outer(down.sum(1), across.sum(1))
    means = flow.by_depth(sums + 0.25, sums) / counts
    return means.rounded().at_least(0).at_most(255).reshape(0, -1)


def roughness(flow: Flow) -> Tensor:
    """Return each picture's mean absolute difference between horizontal neighbours."""
    rows = flow.tensor[:, :, ::ROUGHNESS_ROW_STEP]
    return _mean(_steps(rows, 1).op("Abs") if flow.shape[1] > 1 else rows * 0)


def focus_of(flow: Flow) -> tuple[Tensor, Tensor, Tensor]:
    """Measure how well each picture is in focus.

    Return the variance of its pixel noise, of the shape (count, 1), and then the steepness and the
    height of its edges across and down, each of the shape (count, 2).
    """
    height, width, channels = flow.shape
    rows = flow.tensor.take(sampled_lines(height), 2)
    columns = flow.tensor.take(sampled_lines(width), 3).transpose(0, 1, 3, 2)
    grains, steepness, heights = [], [], []
    for sampled, length in (rows, width), (columns, height):
        lines = sampled
        if length <= LONG_STEP:
            lines = sampled.take(np.arange(LONG_STEP + 1).clip(max=length - 1), 3)
        noise, gray = lines.take([channels // 2], 1), lines.reduce("Mean", 1)
        for _ in range(4):
            noise = _steps(noise, 1)
        short, long = (
            _mean(_steps(gray, x).square().square()) + 1 for x in (SHORT_STEP, LONG_STEP)
        )
        grains.append(_mean(noise.square()) / NOISE_GAIN)
        steepness.append((short / long).op("Log") / 4)
        heights.append(long.op("Log") / 4)
    return grains[0].at_most(grains[1]), joined(steepness, 1), joined(heights, 1)


def excess_over(most: Vector | None, values: Tensor) -> Tensor:
    """Return how far each value lies above the highest of its column in training, or else 0."""
    return values * 0 if most is None else (values - most).at_least(0)


def _steps(planes: Tensor, length: int) -> Tensor:
    """Return the differences between pixels that lie `length` apart in the same row."""
    return planes[:, :, :, length:] - planes[:, :, :, :-length]


def _mean(planes: Tensor) -> Tensor:
    return planes.reshape(0, -1).reduce("Mean", 1)


def departures(reference: Reference, flow: Flow, brightness: Tensor, contrast: Tensor) -> Tensor:
    """Measure how far each picture departs from the good training photos, in five ways.

    The columns are the loss of sharpness, the loss of local detail, uneven detail, unusual texture,
    and an unusual overall appearance. Each is in standard deviations of the good photos.
    """
    gray = _gray(flow)
    half = _halved(gray)
    pyramid = [gray, half, _halved(half)]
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
    of_marks = excess_over(reference.most_slopes, _side_by_side(amounts.take([SLOPES], 1)))
    sharpness += _side_by_side(of_marks, of_marks)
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
    """Return the most standard deviations by which any value in a row lies below its usual mean."""
    return ((values - usual.mean) / -usual.spread).reduce("Max", 1)


def _mahalanobis(usual: Mahalanobis, values: Tensor) -> Tensor:
    """Return each row's Mahalanobis distance from the usual mean, as a root mean square."""
    return ((values - usual.mean) @ usual.whitening.T).square().reduce("Mean", 1).op("Sqrt")


def _log_amplitude(energies: Tensor) -> Tensor:
    return (energies + LEAST_ENERGY).op("Log") * 0.5


def _in_fours(windows: Tensor) -> Tensor:
    """Return the mean of each block of 2×2 neighbouring windows."""
    pairs = windows[:, :, 1:] + windows[:, :, :-1]
    return (pairs[:, :, :, 1:] + pairs[:, :, :, :-1]) * 0.25


def _side_by_side(*parts: Tensor) -> Tensor:
    """Flatten each tensor to a row for each picture, and concatenate those rows."""
    return joined([part.reshape(0, -1) for part in parts], 1)


def _gray(flow: Flow) -> Flow:
    """Convert pictures to gray, and pad any side that is too short by repeating its last pixel."""
    gray, sides = flow.tensor.reduce("Mean", 1), []
    for axis, side in enumerate(flow.shape[:2], 2):
        if side < SHORTEST_SIDE:
            gray = gray.take(np.arange(SHORTEST_SIDE).clip(max=side - 1), axis)
        sides.append(max(side, SHORTEST_SIDE))
    return Flow(gray, (sides[0], sides[1], 1))


def _halved(gray: Flow) -> Flow:
    """Halve the width and height of gray pictures by averaging blocks of 2×2 pixels."""
    rows = gray.tensor[:, :, :-1:2] + gray.tensor[:, :, 1::2]
    means = (rows[:, :, :, :-1:2] + rows[:, :, :, 1::2]) * 0.25
    return Flow(means, (gray.shape[0] // 2, gray.shape[1] // 2, 1))


def _squared_differences(gray: Flow, order: int, down: int, across: int) -> Flow:
    """Return the squared first or second differences of gray pictures in one direction."""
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
    """Average each picture within each of a square grid of windows."""
    height, width, _ = plane.shape
    return (plane.tensor @ window_weights(width).T).after(window_weights(height))
