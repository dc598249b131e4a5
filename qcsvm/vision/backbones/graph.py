"""Building the ONNX graph of a vision transformer from standard operators, in float32."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from qcsvm.core.arrays import Array
from qcsvm.core.onnx_runtime import OPSET, element_type, make_node, make_value, serialised_model
from qcsvm.vision.backbones.transformer import Block, Dense, Transformer

# The final layer norm adds this to the variance. Stored models depend on it, so it must never
# change.
_FINAL_EPSILON = 1e-5


def network_graph(network: Transformer, layers: Sequence[int]) -> Any:
    """Return an ONNX model of the transformer, which takes any number of patches in any order.

    Its inputs are `patches` (count, patch · patch · 3) and their `positions` (count, width). It has
    an output for each of `layers`, which count from 1: the normalised hidden states, as (leading +
    count, width).
    """
    import onnx

    return onnx.load_from_string(GraphBuilder(network).model(layers))


class GraphBuilder:
    """A builder that collects the ONNX nodes and constants of one transformer, in float32."""

    domains: tuple[tuple[str, int], ...] = (("", OPSET),)

    def __init__(self, network: Transformer, holds_weights: bool = True) -> None:
        """Start an empty graph, which leaves its weight matrices out unless `holds_weights`.

        An ONNX Runtime session can take them directly from `weights`, which saves three copies.
        """
        self._network, self._holds_weights = network, holds_weights
        self.nodes: list[Any] = []
        self._constants: dict[str, Array] = {}

    @property
    def weights(self) -> dict[str, Array]:
        """Return the graph's weight matrices, by their names in the graph."""
        return {name: values for name, values in self._constants.items() if values.ndim > 1}

    def model(self, layers: Sequence[int]) -> bytes:
        """Serialise the ONNX model, with the hidden states after these layers as its outputs."""
        network = self._network
        patches = self.node("Add", self.dense("patches", network.embed), "positions")
        states = [self.node("Concat", network.leading, patches, axis=0)]
        for block in network.blocks[: max(layers)]:
            states.append(self.block(states[-1], block))
        chosen = [self._final(states[layer]) for layer in layers]
        inputs = [
            make_value("patches", np.float32, ["count", len(network.embed.weights)]),
            make_value("positions", np.float32, ["count", network.width]),
        ]
        outputs = [make_value(state, np.float32, ["tokens", network.width]) for state in chosen]
        absent = {} if self._holds_weights else self.weights
        return serialised_model(self.nodes, inputs, outputs, self._constants, self.domains, absent)

    def node(self, operator: str, *inputs: str | Array, **attributes: Any) -> str:
        """Add one operator, with any arrays as constants, and return the name of its output."""
        names = [each if isinstance(each, str) else self._constant(each) for each in inputs]
        output = f"{operator}_{len(self.nodes)}"
        self.nodes.append(make_node(operator, names, output, **attributes))
        return output

    def _constant(self, values: Array) -> str:
        name = f"constant_{len(self._constants)}"
        self._constants[name] = np.asarray(values, order="C")
        return name

    def _reshaped(self, values: str, *shape: int) -> str:
        return self.node("Reshape", values, np.array(shape, np.int64))

    def dense(self, values: str, layer: Dense) -> str:
        """Add a fully connected layer, and return the name of its output."""
        groups = layer.weights.reshape(len(layer.scales), -1, len(layer.bias))
        if not self._holds_weights:
            weights = (groups * layer.scales[:, None]).reshape(layer.weights.shape)
            return self.node("Gemm", values, weights, layer.bias)
        # Runtimes work out the weights once, at loading, so the graph stays as small as the file.
        # Without the two changes of sign, OpenVINO would see int8 and round the values too.
        whole = self.node("Neg", self.node("Cast", groups, to=element_type(np.float32)))
        scaled = self.node("Mul", whole, -layer.scales[:, None])
        return self.node("Gemm", values, self._reshaped(scaled, *layer.weights.shape), layer.bias)

    def _normed(self, values: str, epsilon: float | None = None) -> str:
        ones = np.ones(self._network.width, np.float32)
        epsilon = epsilon or self._network.epsilon
        return self.node("LayerNormalization", values, ones, 0 * ones, axis=-1, epsilon=epsilon)

    def _final(self, state: str) -> str:
        """Add the network's final layer norm, and undo any rotation of its hidden states."""
        network, normed = self._network, self._normed(state, _FINAL_EPSILON)
        if network.rotation is None:
            return self.node("Add", self.node("Mul", normed, network.gain), network.shift)
        # A rotation keeps lengths and means, so it may follow the norm and absorb its gain.
        return self.node("Gemm", normed, network.rotation * network.gain, network.shift)

    def _attention(self, values: str, layer: Dense) -> str:
        heads, width = self._network.heads, self._network.width
        joined = self._reshaped(self.dense(values, layer), -1, 3 * heads, width // heads)
        by_head = self.node("Transpose", joined, perm=[1, 0, 2])
        queries, keys, contents = (
            self.node("Slice", by_head, *np.array([[start], [start + heads]], np.int64))
            for start in range(0, 3 * heads, heads)
        )
        products = self.node("MatMul", queries, self.node("Transpose", keys, perm=[0, 2, 1]))
        mixed = self.node("MatMul", self.node("Softmax", products, axis=-1), contents)
        return self._reshaped(self.node("Transpose", mixed, perm=[1, 0, 2]), -1, width)

    def _gelu(self, values: str) -> str:
        # Runtimes recognise this exact sequence of operators, and fuse it into one pass.
        root, one, half = np.array([[2**0.5], [1], [0.5]], np.float32)
        share = self.node("Add", self.node("Erf", self.node("Div", values, root)), one)
        return self.node("Mul", self.node("Mul", values, share), half)

    def block(self, state: str, block: Block) -> str:
        """Add one transformer block, attention and then a perceptron, and name its output."""
        attended = self._attention(self._normed(state), block.attend)
        state = self.node("Add", state, self.dense(attended, block.mix))
        hidden = self._gelu(self.dense(self._normed(state), block.expand))
        return self.node("Add", state, self.dense(hidden, block.contract))
