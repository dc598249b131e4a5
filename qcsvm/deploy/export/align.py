"""The `align` step. Few runtimes have the operator DFT, so its transforms are matrix products."""

from dataclasses import replace

import numpy as np

from qcsvm.core.arrays import Array, Indices
from qcsvm.deploy.export.flow import Flow
from qcsvm.deploy.export.graph import Tensor, joined
from qcsvm.features.align import Alignment

# Two matches that differ by less than this share of the better one may swap places in float32.
_CLOSE = 2e-6

Complex = tuple[Tensor, Tensor]


def align(step: Alignment, flow: Flow) -> Flow:
    (height, width, _), (downs, rights) = flow.shape, step.candidates
    matches = _matches(step, flow.tensor.reduce("Mean", 1), downs, rights).reshape(0, -1)
    is_best = matches.is_among_highest(1)
    down, right = (
        (is_best * shifts.ravel()).reduce("Sum", 1).reshape(0, 1, 1, 1)
        for shifts in np.meshgrid(downs, rights, indexing="ij")
    )
    rows = (down + np.arange(height)[:, None]).at_least(0).at_most(height - 1)
    columns = (right + np.arange(width)[None]).at_least(0).at_most(width - 1)
    moved = rows.equals(np.arange(height)) @ flow.tensor @ columns.equals(np.arange(width)[:, None])
    best = matches.reduce("Max", 1)
    is_close = (matches > best - best.op("Abs") * _CLOSE).reduce("Sum", 1) > 1
    return replace(flow, tensor=moved, close_calls=(*flow.close_calls, is_close))


def _matches(step: Alignment, gray: Tensor, downs: Indices, rights: Indices) -> Tensor:
    """The circular cross-correlation of the edges with the reference's, at these shifts."""
    height, width = step.reference.shape
    ys, xs, kept = np.arange(height), np.arange(width), np.arange(width // 2 + 1)
    below, beside = gray.take((ys + 1).clip(0, ys[-1]), 2), gray.take((xs + 1).clip(0, xs[-1]), 3)
    edges = joined([below - gray, beside - gray], 1)
    across = _waves(-xs, kept, width)
    real, imaginary = _after(_waves(-ys, ys, height), (edges @ across.real, edges @ across.imag))
    template = step.template / (height * width)
    product = (
        (real * template.real - imaginary * template.imag).reduce("Sum", 1),
        (real * template.imag + imaginary * template.real).reduce("Sum", 1),
    )
    real, imaginary = _after(_waves(downs, ys, height), product)
    # The spectrum of real numbers is symmetric, so most kept columns stand for two.
    back = _waves(kept, rights, width) * np.where(2 * kept % width, 2, 1)[:, None]
    return real @ back.real - imaginary @ back.imag


def _waves(rows: Indices, columns: Indices, length: int) -> Array:
    return np.exp(2j * np.pi * np.outer(rows, columns) / length)


def _after(matrix: Array, values: Complex) -> Complex:
    real, imaginary = values
    return (
        real.after(matrix.real) - imaginary.after(matrix.imag),
        real.after(matrix.imag) + imaginary.after(matrix.real),
    )
