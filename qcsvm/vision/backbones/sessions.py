"""Running a vision transformer in ONNX Runtime, in float32 or in int8.

All models that hold the same network share its sessions.
"""

import threading
import weakref
from typing import Any, Literal

import numpy as np

from qcsvm.core.arrays import Array
from qcsvm.core.onnx_runtime import FUSED, OPSET, new_session
from qcsvm.core.threads import cores_for_this_task
from qcsvm.vision.backbones.graph import GraphBuilder
from qcsvm.vision.backbones.transformer import Block, Dense, Transformer

Arithmetic = Literal["float32", "int8"]

# Stored models depend on the four constants below, so they must never change.
# Rotated and normalised states are nearly Gaussian, so 256 levels over ±4 standard deviations hold
# them.
_NORMED_STEP, _NORMED_ZERO = 4 / 128, 128
# GELU never falls below −0.17, so only 32 of the 256 levels go to its negative side.
_GELU_FLOOR, _GELU_ZERO = -0.17, 32

_sessions: dict[tuple[object, ...], Any] = {}
_loading = threading.Lock()


def hidden_states(
    network: Transformer,
    layers: tuple[int, ...],
    arithmetic: Arithmetic,
    patches: Array,
    positions: Array,
) -> list[Array]:
    """Run the network on one photo's patches, and return the hidden states after each layer.

    Each has the shape (leading + patches, width), and has passed the final layer norm. The number
    of threads does not change the result, because no sum is split between threads.
    """
    # Each number of threads needs its own session, and a second one in float32 would take 200 MB.
    threads = cores_for_this_task() if arithmetic == "int8" else 1
    key = network.identity, layers, arithmetic, threads
    with _loading:
        if (session := _sessions.get(key)) is None:
            session = _sessions[key] = _new_session(network, layers, arithmetic, threads)
            weakref.finalize(network, _sessions.pop, key, None)
    return session.run(None, {"patches": patches, "positions": positions})


def _new_session(
    network: Transformer, layers: tuple[int, ...], arithmetic: Arithmetic, threads: int
) -> Any:
    kind = Int8GraphBuilder if arithmetic == "int8" else GraphBuilder
    builder = kind(network, holds_weights=False)
    return new_session(builder.model(layers), threads, builder.weights)


class Int8GraphBuilder(GraphBuilder):
    """A graph builder whose transformer blocks use ONNX Runtime's fused int8 operators."""

    domains = (("", OPSET), (FUSED, 1))

    def block(self, state: str, block: Block) -> str:
        state = self.node("Add", state, self._attended(state, block))
        expanded = self._product(self._normed_levels(state), block.expand)
        hidden = self.node("FastGelu", expanded, domain=FUSED)
        return self.node("Add", state, self._contracted(hidden, block.contract))

    def _normed_levels(self, state: str) -> str:
        """Add a layer norm whose output is rounded to 8-bit levels."""
        return self.node(
            "QuantizeLinear", self._normed(state), *_quantisation(_NORMED_STEP, _NORMED_ZERO)
        )

    def _product(self, levels: str, layer: Dense, outputs: slice = slice(None)) -> str:
        """Add the int8 product of 8-bit levels with some of a layer's output columns."""
        step, zero = _quantisation(_NORMED_STEP, _NORMED_ZERO)
        weights, scales = layer.weights[:, outputs], layer.scales[0, outputs]
        inputs = levels, weights, step, scales, zero, "", layer.bias[outputs]
        return self.node("MatMulIntegerToFloat", *inputs, domain=FUSED)

    def _attended(self, state: str, block: Block) -> str:
        """Add a block's self-attention, from its layer norm to its output projection."""
        heads, width = self._network.heads, self._network.width
        levels = self._reshaped(self._normed_levels(state), 1, -1, width)
        parts = (
            self._product(levels, block.attend, slice(start, start + width))
            for start in range(0, 3 * width, width)
        )
        mixed = self.node("MultiHeadAttention", *parts, num_heads=heads, scale=1.0, domain=FUSED)
        layer = block.mix
        inputs = self._reshaped(mixed, -1, width), layer.weights, layer.scales[0], "", layer.bias
        return self.node("DynamicQuantizeMatMul", *inputs, domain=FUSED)

    def _contracted(self, hidden: str, layer: Dense) -> str:
        """Add the perceptron's second layer, as an int8 product.

        Each token is rounded with a step of its own, because a few are five times as large as the
        rest.
        """
        tops = self.node("ReduceMax", hidden, axes=[1])
        needed = self.node("Div", tops, np.array(255 - _GELU_ZERO, np.float32))
        steps = self.node("Max", needed, np.array(-_GELU_FLOOR / _GELU_ZERO, np.float32))
        one, zero = _quantisation(1, _GELU_ZERO)
        flat = self._reshaped(steps, -1)
        zeros = self.node("Expand", zero, self.node("Shape", flat))
        levels = self.node("QuantizeLinear", hidden, flat, zeros, axis=0)
        inputs = levels, layer.weights, one, layer.scales[0], zero
        product = self.node("MatMulIntegerToFloat", *inputs, domain=FUSED)
        return self.node("Add", self.node("Mul", product, steps), layer.bias)


def _quantisation(step: float, zero: int) -> tuple[Array, Array]:
    """Return the scale and the zero point of an 8-bit quantisation, as ONNX constants."""
    return np.array(step, np.float32), np.array(zero, np.uint8)
