"""Writing an ONNX graph as ordinary expressions."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from qcsvm.base.errors import import_extra

_OPSET = 18
_IR_VERSION = 9


@dataclass(frozen=True)
class Tensor:
    graph: "Graph"
    name: str

    def op(self, operator: str, *others: Any, **attributes: Any) -> "Tensor":
        return self.graph.node(operator, self, *others, **attributes)

    def _arithmetic(self, operator: str, other: Any) -> "Tensor":
        return self.op(
            operator, other if isinstance(other, Tensor) else np.asarray(other, np.float64)
        )

    def __add__(self, other: Any) -> "Tensor":
        return self._arithmetic("Add", other)

    def __sub__(self, other: Any) -> "Tensor":
        return self._arithmetic("Sub", other)

    def __mul__(self, other: Any) -> "Tensor":
        return self._arithmetic("Mul", other)

    def __truediv__(self, other: Any) -> "Tensor":
        return self._arithmetic("Div", other)

    def __matmul__(self, other: Any) -> "Tensor":
        return self._arithmetic("MatMul", other)

    def after(self, matrix: Any) -> "Tensor":
        """matrix @ self. Older runtimes fuse a transpose and a product into a float32 operator."""
        return self.graph.node("MatMul", np.asarray(matrix, np.float64), self)

    def __lt__(self, other: Any) -> "Tensor":
        return self._arithmetic("Less", other)

    def __le__(self, other: Any) -> "Tensor":
        return self._arithmetic("LessOrEqual", other)

    def __ge__(self, other: Any) -> "Tensor":
        return self._arithmetic("GreaterOrEqual", other)

    def at_least(self, least: float) -> "Tensor":
        return self._arithmetic("Max", least)

    def at_most(self, most: float) -> "Tensor":
        return self._arithmetic("Min", most)

    def cast(self, dtype: type) -> "Tensor":
        return self.op("Cast", to=self.graph.type_of(dtype))

    def reshape(self, *shape: int) -> "Tensor":
        """A 0 keeps that axis as it is."""
        return self.op("Reshape", np.array(shape, np.int64))

    def transpose(self, *order: int) -> "Tensor":
        return self.op("Transpose", perm=list(order))

    def take(self, positions: Any, axis: int) -> "Tensor":
        return self.op("Gather", np.asarray(positions, np.int64), axis=axis)

    def reduce(self, how: str, *axes: int, keep: bool = True) -> "Tensor":
        return self.op(f"Reduce{how}", np.array(axes, np.int64), keepdims=int(keep))

    def rounded(self) -> "Tensor":
        """To whole numbers, with halves going up."""
        return (self + 0.5).op("Floor")


class Graph:
    def __init__(self) -> None:
        self._onnx = import_extra("onnx", "onnx")
        self._nodes: list[Any] = []
        self._constants: list[Any] = []

    def type_of(self, dtype: type) -> int:
        return int(self._onnx.helper.np_dtype_to_tensor_dtype(np.dtype(dtype)))

    def constant(self, value: Any) -> Tensor:
        name = f"constant{len(self._constants)}"
        self._constants.append(self._onnx.numpy_helper.from_array(np.asarray(value), name))
        return Tensor(self, name)

    def node(self, operator: str, *inputs: Any, name: str = "", **attributes: Any) -> Tensor:
        names = [
            (each if isinstance(each, Tensor) else self.constant(each)).name for each in inputs
        ]
        name = name or f"{operator.lower()}{len(self._nodes)}"
        self._nodes.append(self._onnx.helper.make_node(operator, names, [name], **attributes))
        return Tensor(self, name)

    def serialised(
        self,
        source: tuple[Tensor, type, tuple[int, ...]],
        outputs: dict[str, Any],
        metadata: dict[str, str],
    ) -> bytes:
        """The input holds any number of examples; each output, a value for each of them."""
        helper = self._onnx.helper
        for name, (tensor, _) in outputs.items():
            self.node("Identity", tensor, name=name)
        tensor, dtype, shape = source
        graph = helper.make_graph(
            self._nodes,
            "qcsvm",
            [helper.make_tensor_value_info(tensor.name, self.type_of(dtype), ["count", *shape])],
            [
                helper.make_tensor_value_info(name, self.type_of(dtype), ["count"])
                for name, (_, dtype) in outputs.items()
            ],
            self._constants,
        )
        opsets = [helper.make_opsetid("", _OPSET)]
        model = helper.make_model(graph, opset_imports=opsets, ir_version=_IR_VERSION)
        helper.set_model_props(model, metadata)
        return bytes(model.SerializeToString())
