"""Preparing a transformer's weights for products in eight bits.

A few of DINOv2's channels are up to 18 deviations from 0, and would set the step of rounding for
all. So the states are rotated, which spreads those over every channel. The rotation keeps lengths
and means, so layer norms are unchanged, and it folds into the weights at no cost.
"""

import numpy as np

from qcsvm.core.arrays import Array
from qcsvm.core.threads import one_blas_thread
from qcsvm.vision.backbones.transformer import Block, Dense, Transformer

# Without VNNI, x86 adds the products of two neighbouring inputs in 16 bits, and clips the sum.
# 255 × 128 fits, so with pairs of weights within this sum, every processor's product is exact.
LARGEST_PAIR = 128


def for_int8(network: Transformer) -> Transformer:
    """The same network in rotated axes, with a scale for each output of its blocks' layers."""
    width = network.width
    with one_blas_thread:
        turn = _rotation(width)
        turn_heads = np.kron(np.eye(network.heads), _rotation(width // network.heads))
        return network.changed(
            embed=Dense.of(network.embed.weights @ turn, network.embed.bias @ turn),
            leading=(network.leading @ turn).astype(np.float32),
            positions=(network.positions @ turn).astype(np.float32),
            blocks=tuple(_block(block, turn, turn_heads) for block in network.blocks),
            rotation=turn.astype(np.float32),
        )


def _rotation(size: int) -> Array:
    """An orthogonal matrix that is its own inverse, and leaves a constant vector as it is."""
    steps = np.arange(size)
    cosines = np.cos(np.pi / size * np.outer(steps, steps + 0.5))
    cosines /= np.linalg.norm(cosines, axis=1, keepdims=True)
    signs = np.r_[1, np.random.default_rng(0).choice([-1, 1], size - 1)]
    return cosines.T * signs @ cosines


def _block(block: Block, turn: Array, turn_heads: Array) -> Block:
    attend, bias = turn @ block.attend.weights, block.attend.bias.astype(np.float64)
    values = slice(2 * len(turn), None)
    attend[:, values], bias[values] = attend[:, values] @ turn_heads, bias[values] @ turn_heads
    return Block(
        attend=quantised(attend, bias),
        mix=quantised(turn_heads @ block.mix.weights @ turn, block.mix.bias @ turn),
        expand=quantised(turn @ block.expand.weights, block.expand.bias),
        contract=quantised(block.contract.weights @ turn, block.contract.bias @ turn),
    )


def quantised(weights: Array, bias: Array) -> Dense:
    # Rounding moves a pair's sum by less than 1.
    pairs = np.abs(weights[:-1:2] + weights[1::2]).max(axis=0) / (LARGEST_PAIR - 0.5)
    scales = np.maximum(pairs, np.abs(weights).max(axis=0) / 127).clip(1e-20)
    return Dense(
        weights=np.rint(weights / scales).astype(np.int8),
        scales=scales[None].astype(np.float32),
        bias=bias.astype(np.float32),
    )
