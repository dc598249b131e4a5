"""Preparing a transformer's weights for matrix products in 8-bit integers.

A few of DINOv2's channels lie up to 18 standard deviations from 0, and would force a coarse
rounding step on all. So the hidden states are rotated, which spreads those outliers over every
channel. The rotation keeps lengths and means, so layer norms are unchanged, and it folds into the
weights at no cost.
"""

import numpy as np

from qcsvm.core.arrays import Array
from qcsvm.core.threads import one_blas_thread
from qcsvm.vision.backbones.transformer import Block, Dense, Transformer

# Without VNNI, x86 adds the products of two neighbouring inputs in 16 bits, and clips the sum.
# 255 × 128 fits. So if no two neighbouring weights add up to more than this, the product is exact
# on every processor.
LARGEST_PAIR = 128


def for_int8(network: Transformer) -> Transformer:
    """Return the network with rotated hidden states, and its blocks' weights rounded to int8."""
    width = network.width
    with one_blas_thread:
        rotation = _rotation(width)
        head_rotation = np.kron(np.eye(network.heads), _rotation(width // network.heads))
        return network.changed(
            embed=Dense.of(network.embed.weights @ rotation, network.embed.bias @ rotation),
            leading=(network.leading @ rotation).astype(np.float32),
            positions=(network.positions @ rotation).astype(np.float32),
            blocks=tuple(_block(block, rotation, head_rotation) for block in network.blocks),
            rotation=rotation.astype(np.float32),
        )


def _rotation(size: int) -> Array:
    """Return an orthogonal matrix that is its own inverse, and leaves constant vectors alone."""
    steps = np.arange(size)
    cosines = np.cos(np.pi / size * np.outer(steps, steps + 0.5))
    cosines /= np.linalg.norm(cosines, axis=1, keepdims=True)
    signs = np.r_[1, np.random.default_rng(0).choice([-1, 1], size - 1)]
    return cosines.T * signs @ cosines


def _block(block: Block, rotation: Array, head_rotation: Array) -> Block:
    """Fold the rotations of the states and the heads into a block's weights, and round them."""
    attend, bias = rotation @ block.attend.weights, block.attend.bias.astype(np.float64)
    values = slice(2 * len(rotation), None)
    attend[:, values], bias[values] = (
        attend[:, values] @ head_rotation,
        bias[values] @ head_rotation,
    )
    return Block(
        attend=quantised(attend, bias),
        mix=quantised(head_rotation @ block.mix.weights @ rotation, block.mix.bias @ rotation),
        expand=quantised(rotation @ block.expand.weights, block.expand.bias),
        contract=quantised(block.contract.weights @ rotation, block.contract.bias @ rotation),
    )


def quantised(weights: Array, bias: Array) -> Dense:
    """Round (inputs, outputs) weights to an int8 layer, with one scale for each output."""
    # Rounding moves a pair's sum by less than 1.
    pairs = np.abs(weights[:-1:2] + weights[1::2]).max(axis=0) / (LARGEST_PAIR - 0.5)
    scales = np.maximum(pairs, np.abs(weights).max(axis=0) / 127).clip(1e-20)
    return Dense(
        weights=np.rint(weights / scales).astype(np.int8),
        scales=scales[None].astype(np.float32),
        bias=bias.astype(np.float32),
    )
