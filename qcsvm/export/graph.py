"""Writing an ONNX graph as ordinary expressions."""

import hashlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from onnx import helper, numpy_helper

from qcsvm.core.errors import QcsvmError

_OPSET = 18
_IR_VERSION = 9
_END = 2**31 - 1


def _arithmetic(operator: str) -> Any:
    return lambda tensor, other: tensor.op(operator, tensor.graph.numbers(other))


def _comparison(operator: str) -> Any:
    return lambda tensor, other: tensor.op(operator, tensor.graph.numbers(other)).cast()


@dataclass(frozen=True, eq=False)
class Tensor:
    """A comparison gives the numbers 0 and 1, and a choice is made by multiplying.

    The operator Where is avoided: in onnxruntime 1.16 to 1.18 it garbles large batches.
    """

    graph: "Graph"
    name: str

    __add__, __sub__, __mul__ = _arithmetic("Add"), _arithmetic("Sub"), _arithmetic("Mul")
    __truediv__, __matmul__ = _arithmetic("Div"), _arithmetic("MatMul")
    at_least, at_most = _arithmetic("Max"), _arithmetic("Min")
    __lt__, __le__ = _comparison("Less"), _comparison("LessOrEqual")
    __gt__, __ge__ = _comparison("Greater"), _comparison("GreaterOrEqual")
    equals = _comparison("Equal")

    def op(self, operator: str, *others: Any, **attributes: Any) -> "Tensor":
        return self.graph.node(operator, self, *others, **attributes)

    def __rsub__(self, other: float) -> "Tensor":
        return self.graph.numbers(other) - self

    def __getitem__(self, spans: tuple[slice, ...]) -> "Tensor":
        bounds = [(x.start or 0, x.stop or _END, n, x.step or 1) for n, x in enumerate(spans)]
        return self.op("Slice", *np.array(bounds, np.int64).T)

    def after(self, matrix: Any) -> "Tensor":
        """matrix @ self. Older runtimes fuse a transpose and a product into a float32 operator."""
        return self.graph.numbers(matrix) @ self

    def choose(self, if_one: Any, if_zero: Any) -> "Tensor":
        return self * if_one + (1 - self) * if_zero

    def look_up(self, table: Sequence[float]) -> "Tensor":
        """Return the table's entry at each position in this column of whole numbers."""
        return (self.equals(np.arange(len(table))) * table).reduce("Sum", 1)

    def filled_with(self, value: float) -> "Tensor":
        """Return a tensor of the same shape that holds only `value`, even where this has a NaN."""
        return (self < 0) * 0 + value

    def nonzero(self) -> "Tensor":
        """Return the positions at which this vector is not 0."""
        return self.op("NonZero").reshape(-1)

    def cast(self, dtype: type | None = None) -> "Tensor":
        return self.op("Cast", to=_type_of(dtype or self.graph.real))

    def reshape(self, *shape: int) -> "Tensor":
        """A 0 keeps that axis as it is."""
        return self.op("Reshape", np.array(shape, np.int64))

    def transpose(self, *order: int) -> "Tensor":
        return self.op("Transpose", perm=list(order))

    def take(self, positions: Any, axis: int) -> "Tensor":
        known = positions if isinstance(positions, Tensor) else np.asarray(positions, np.int32)
        return self.op("Gather", known, axis=axis)

    def reduce(self, how: str, *axes: int, keep: bool = True) -> "Tensor":
        return self.op(f"Reduce{how}", np.array(axes, np.int64), keepdims=int(keep))

    def square(self) -> "Tensor":
        return self * self

    def deviation(self, axis: int) -> "Tensor":
        return (self - self.reduce("Mean", axis)).square().reduce("Mean", axis).op("Sqrt")

    def rounded(self) -> "Tensor":
        """To whole numbers, with halves going up."""
        return (self + 0.5).op("Floor")

    def highest(self, count: int) -> "Tensor":
        """The values themselves, from each row of a matrix."""
        return self.op("TopK", np.array([count], np.int64), axis=1, outputs=2)

    def is_among_highest(self, count: int) -> "Tensor":
        """In each row of a matrix. The first of equals wins, which not every TopK sees to."""
        least = self.reduce("Max", 1) if count == 1 else self.highest(count).reduce("Min", 1)
        is_above, is_tied = self > least, self.equals(least)
        turns = is_tied.op("CumSum", np.int64(1)) + is_above.reduce("Sum", 1)
        return is_above + is_tied * (turns <= count)


def joined(tensors: Sequence[Tensor], axis: int) -> Tensor:
    return tensors[0].op("Concat", *tensors[1:], axis=axis) if tensors[1:] else tensors[0]


def _type_of(dtype: type) -> int:
    return int(helper.np_dtype_to_tensor_dtype(np.dtype(dtype)))


class Graph:
    def __init__(self, real: type) -> None:
        self.real = real
        self._nodes: list[Any] = []
        self._inputs: list[Any] = []
        self._outputs: list[Any] = []
        self._constants: dict[str, Any] = {}

    def input(self, name: str, dtype: type, shape: Sequence[int | str]) -> Tensor:
        self._inputs.append(helper.make_tensor_value_info(name, _type_of(dtype), shape))
        return Tensor(self, name)

    def output(self, name: str, tensor: Tensor, dtype: type, shape: Sequence[int | str]) -> None:
        self._nodes.append(helper.make_node("Cast", [tensor.name], [name], to=_type_of(dtype)))
        self._outputs.append(helper.make_tensor_value_info(name, _type_of(dtype), shape))

    def constant(self, value: Any) -> Tensor:
        """Named by its content, so that branches and tiles share one copy of a network."""
        stored = numpy_helper.from_array(np.asarray(value))
        stored.name = f"constant_{hashlib.sha256(stored.SerializeToString()).hexdigest()[:16]}"
        self._constants[stored.name] = stored
        return Tensor(self, stored.name)

    def numbers(self, value: Any) -> Tensor:
        return value if isinstance(value, Tensor) else self.constant(np.asarray(value, self.real))

    def node(self, operator: str, *inputs: Any, outputs: int = 1, **attributes: Any) -> Tensor:
        """Its first output."""
        given = [(x if isinstance(x, Tensor) else self.constant(x)).name for x in inputs]
        names = [f"{operator}_{len(self._nodes)}_{number}" for number in range(outputs)]
        self._nodes.append(helper.make_node(operator, given, names, **attributes))
        return Tensor(self, names[0])

    def inline(self, other: Any, inputs: Mapping[str, Tensor]) -> list[Tensor]:
        """The outputs of another ONNX model."""
        known = {x.name: self.constant(numpy_helper.to_array(x)) for x in other.graph.initializer}
        known |= inputs
        for node in other.graph.node:
            attributes = {x.name: helper.get_attribute_value(x) for x in node.attribute}
            given = (known[name] for name in node.input)
            known[node.output[0]] = self.node(node.op_type, *given, **attributes)
        return [known[output.name] for output in other.graph.output]

    def serialised(self, metadata: dict[str, str]) -> bytes:
        """Without what no output needs."""
        needed, nodes = {output.name for output in self._outputs}, []
        for node in reversed(self._nodes):
            if node.output[0] in needed:
                needed.update(node.input)
                nodes.append(node)
        constants = [stored for name, stored in self._constants.items() if name in needed]
        graph = helper.make_graph(nodes[::-1], "qcsvm", self._inputs, self._outputs, constants)
        opsets = [helper.make_opsetid("", _OPSET)]
        model = helper.make_model(graph, opset_imports=opsets, ir_version=_IR_VERSION)
        helper.set_model_props(model, metadata)
        return bytes(model.SerializeToString())


@dataclass(frozen=True)
class Grid:
    """The tokens of one photo."""

    tokens: Tensor  # (count, width)
    summary: Tensor  # (layers, statistics, width)
    shape: tuple[int, int]
    cells: Tensor  # for each token, its position in the flattened grid
    # For each position: whether it has a token, and which.
    has_token: Tensor
    numbers: Tensor
    layer_count: int
    channels: int

    def layer(self, number: int) -> Tensor:
        """One layer of the tokens, at length 1."""
        start = number * self.channels
        return self.tokens[:, start : start + self.channels] * self.layer_count**0.5


@dataclass(frozen=True)
class Flow:
    """Pictures of shape (count, channels, height, width), or else a vector for each example."""

    tensor: Tensor
    picture: tuple[int, int, int] | None = None  # height, width, channels
    # A deep frame counts as one where all its levels are whole, which only the graph can tell.
    is_eight_bit: bool | Tensor = False
    # A factor that is still to be applied, so that whole gray levels stay exact.
    scale: float = 1.0
    # Each is (count, 1), and 1 where rounding may have made a choice other than the model's.
    close_calls: tuple[Tensor, ...] = ()
    grid: Grid | None = None
    map: Tensor | None = None  # (1, rows, columns) of the grid

    @property
    def vectors(self) -> Tensor:
        return self.tensor.transpose(0, 2, 3, 1).reshape(0, -1) if self.picture else self.tensor

    @property
    def shape(self) -> tuple[int, int, int]:
        assert self.picture is not None
        return self.picture

    def by_depth(self, if_eight_bit: Tensor, otherwise: Tensor) -> Tensor:
        if isinstance(self.is_eight_bit, Tensor):
            return self.is_eight_bit.choose(if_eight_bit, otherwise)
        return if_eight_bit if self.is_eight_bit else otherwise


def refusal(what: str) -> QcsvmError:
    return QcsvmError(
        f"The model's {what} cannot be exported to ONNX. Train without it, or run the model with "
        "qcsvm watch, qcsvm serve or qcsvm.load."
    )
