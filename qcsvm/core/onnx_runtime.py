"""Sessions and matrix products in ONNX Runtime, whose slow import waits for its first use."""

from collections.abc import Collection, Mapping, Sequence
from functools import cache
from importlib.machinery import PathFinder
from importlib.util import find_spec, module_from_spec
from typing import Any

import numpy as np

from qcsvm.core.arrays import Array

OPSET, IR_VERSION = 17, 8
# The domain of ONNX Runtime's own operators.
FUSED = "com.microsoft"
_UNIT_SCALE, _ZERO_POINT = np.array(1, np.float32), np.array(128, np.uint8)


@cache
def _messages() -> Any:
    """Load the module that defines ONNX's messages, without the rest of the `onnx` package.

    Importing the package takes a third of the time that `predict` needs for one photo.
    """
    package: Any = find_spec("onnx")
    spec: Any = PathFinder.find_spec("onnx_ml_pb2", package.submodule_search_locations)
    spec.loader.exec_module(module := module_from_spec(spec))
    return module


def element_type(dtype: Any) -> int:
    """Return ONNX's number for a numpy type of integers or of 32-bit floats."""
    name = np.dtype(dtype).name
    return _messages().TensorProto.DataType.Value("FLOAT" if name == "float32" else name.upper())


def make_node(
    operator: str, inputs: Sequence[str], output: str, domain: str = "", **attributes: Any
) -> dict[str, Any]:
    """Describe one operator of a graph. An attribute is a number or a list of integers."""
    fields = {float: ("FLOAT", "f"), int: ("INT", "i"), list: ("INTS", "ints")}
    described = []
    for name, value in sorted(attributes.items()):
        kind, field = fields[type(value)]
        described.append({"name": name, "type": kind, field: value})
    node = {"op_type": operator, "input": inputs, "output": [output], "attribute": described}
    return node | {"domain": domain or None}


def make_value(name: str, dtype: Any, shape: Sequence[str | int] | None = None) -> dict[str, Any]:
    """Describe an input or an output of a graph. An axis of any length is given by a name."""
    axes = [{"dim_param" if isinstance(x, str) else "dim_value": x} for x in shape or ()]
    tensor = {"elem_type": element_type(dtype), "shape": {"dim": axes} if shape else None}
    return {"name": name, "type": {"tensor_type": tensor}}


def serialised_model(
    nodes: Sequence[dict[str, Any]],
    inputs: Sequence[dict[str, Any]],
    outputs: Sequence[dict[str, Any]],
    constants: Mapping[str, Array],
    domains: Sequence[tuple[str, int]],
    left_out: Collection[str] = (),
) -> bytes:
    """Return the bytes of an ONNX model, whose operators come from these (domain, version) pairs.

    Of the constants that are named in `left_out`, it holds only the shape and the type.
    """
    tensors = []
    for name, values in constants.items():
        tensor = {"name": name, "data_type": element_type(values.dtype), "dims": values.shape}
        if name in left_out:
            location = [{"key": "location", "value": name}]
            tensors.append(tensor | {"data_location": "EXTERNAL", "external_data": location})
        else:
            little_endian = values.astype(values.dtype.newbyteorder("<"), copy=False)
            tensors.append(tensor | {"raw_data": little_endian.tobytes()})
    graph = {"name": "graph", "node": nodes, "input": inputs, "output": outputs}
    return (
        _messages()
        .ModelProto(
            ir_version=IR_VERSION,
            opset_import=[{"domain": domain, "version": version} for domain, version in domains],
            graph=graph | {"initializer": tensors},
        )
        .SerializeToString()
    )


def new_session(model: bytes, threads: int = 1, weights: Mapping[str, Array] | None = None) -> Any:
    """Return an ONNX Runtime session that runs a serialised model on the CPU.

    `weights` gives, by name, the constants that the model refers to but does not contain.
    """
    import onnxruntime

    # The variable that `qcsvm` sets does not reach the telemetry of some builds for Windows.
    onnxruntime.disable_telemetry_events()
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    options.log_severity_level = 4
    # Or idle threads would keep their cores busy after a run.
    options.add_session_config_entry("session.force_spinning_stop", "1")
    if weights:
        values = list(map(onnxruntime.OrtValue.ortvalue_from_numpy, weights.values()))
        options.add_external_initializers(list(weights), values)
    providers = ["CPUExecutionProvider"]
    return onnxruntime.InferenceSession(model, options, providers=providers)


def product(left: Array, right: Array) -> Array:
    """Return `left @ right` in float32. It is faster than BLAS where `right` has few columns."""
    return _float_product().run(None, {"left": left, "right": right})[0]


def int8_product(left: Array, right: Array, bias: Array) -> Array:
    """Return `left @ right + bias` in float32, for int8 matrices and a bias per column.

    The values of `right` must lie within ±64. Otherwise x86 processors without VNNI, which add
    pairs of products in 16 bits, would overflow.
    """
    given = {"left": left.view(np.uint8) ^ _ZERO_POINT, "right": right, "bias": bias}
    return _int8_product().run(None, given)[0]


@cache
def _float_product() -> Any:
    return _session_of("MatMul", "", {"left": np.float32, "right": np.float32})


@cache
def _int8_product() -> Any:
    inputs = {
        "left": np.uint8,
        "right": np.int8,
        "left_scale": _UNIT_SCALE,
        "right_scale": _UNIT_SCALE,
    }
    inputs |= {"left_zero": _ZERO_POINT, "right_zero": np.array(0, np.int8), "bias": np.float32}
    return _session_of("MatMulIntegerToFloat", FUSED, inputs)


def _session_of(operator: str, domain: str, inputs: Mapping[str, Any]) -> Any:
    """Return a session that runs a single ONNX operator.

    `inputs` maps each input's name to a constant array, or to the dtype of an array that is passed
    at run time.
    """
    constants = {name: x for name, x in inputs.items() if isinstance(x, np.ndarray)}
    given = [make_value(name, x) for name, x in inputs.items() if name not in constants]
    nodes = [make_node(operator, list(inputs), "result", domain)]
    results, domains = [make_value("result", np.float32)], [("", OPSET), (FUSED, 1)]
    return new_session(serialised_model(nodes, given, results, constants, domains))
