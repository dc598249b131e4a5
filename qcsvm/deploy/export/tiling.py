"""Choosing the patches that the network is run on, tie for tie as features/tiling.py does."""

import numpy as np

from qcsvm.deploy.export.flow import Flow
from qcsvm.deploy.export.graph import Tensor, joined
from qcsvm.features.tiling import BLOCK


def are_run(flow: Flow, patch: int, foreground: float) -> Tensor:
    """1 or 0 for each position in the flattened grid."""
    rows, columns = flow.shape[0] // patch, flow.shape[1] // patch
    contrast = _contrasts(flow, patch)
    standing_out = contrast + contrast.op("MaxPool", kernel_shape=[3, 3], pads=[1] * 4)
    is_foreground = contrast.reshape(-1) * 0
    if count := round(foreground * rows * columns):
        is_foreground = standing_out.reshape(1, -1).is_among_highest(count).reshape(-1)
    # A block that the edge cuts short repeats its last row or column, which loses every tie.
    cells = np.arange(rows * columns).reshape(rows, columns)
    padded = np.pad(cells, [(0, -rows % BLOCK), (0, -columns % BLOCK)], "edge")
    blocks = padded.reshape(len(padded) // BLOCK, BLOCK, -1, BLOCK).swapaxes(1, 2)
    members = is_foreground.choose(-1, contrast.reshape(-1)).take(blocks.reshape(-1, BLOCK**2), 0)
    first_mentions = np.unique(blocks, return_index=True)[1]
    return members.is_among_highest(1).reshape(-1).take(first_mentions, 0).at_least(is_foreground)


def _contrasts(flow: Flow, patch: int) -> Tensor:
    (height, width, channels), levels = flow.shape, flow.tensor
    sides = levels[:, :, :1], levels[:, :, -1:], levels[:, :, :, :1], levels[:, :, :, -1:]
    rim = joined([side.reshape(channels, -1) for side in sides], 1)
    levels -= rim.highest(height + width).reduce("Min", 1).reshape(1, channels, 1, 1)
    levels += levels[:, :, 1:].op("Pad", np.array([0, 0, 0, 0, 0, 0, 1, 0], np.int64))
    levels += levels[:, :, :, 1:].op("Pad", np.array([0, 0, 0, 0, 0, 0, 0, 1], np.int64))
    largest = levels.op("Abs").reduce("Max", 1)
    return largest.op("MaxPool", kernel_shape=[patch] * 2, strides=[patch] * 2)
