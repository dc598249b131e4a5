"""Sessions and matrix products in ONNX Runtime, whose slow import waits for its first use."""

from collections.abc import Mapping
from functools import cache
from typing import Any

import numpy as np

from qcsvm.core.arrays import Array

OPSET, IR_VERSION = 17, 8
# The domain of ONNX Runtime's own operators.
FUSED = "com.microsoft"
_UNIT_SCALE, _ZERO_POINT = np.array(1, np.float32), np.array(128, np.uint8)


def new_session(model: Any, threads: int = 1, weights: Mapping[str, Array] | None = None) -> Any:
    """Return an ONNX Runtime session that runs a model on the CPU.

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
    return onnxruntime.InferenceSession(model.SerializeToString(), options, providers=providers)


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
    from onnx import TensorProto, helper, numpy_helper

    given, constants = [], []
    for name, value in inputs.items():
        if isinstance(value, np.ndarray):
            constants.append(numpy_helper.from_array(value, name))
        else:
            kind = helper.np_dtype_to_tensor_dtype(np.dtype(value))
            given.append(helper.make_tensor_value_info(name, kind, None))
    node = helper.make_node(operator, list(inputs), ["result"], domain=domain)
    result = helper.make_tensor_value_info("result", TensorProto.FLOAT, None)
    graph = helper.make_graph([node], operator, given, [result], constants)
    opsets = [helper.make_opsetid("", OPSET), helper.make_opsetid(FUSED, 1)]
    return new_session(helper.make_model(graph, opset_imports=opsets, ir_version=IR_VERSION))
