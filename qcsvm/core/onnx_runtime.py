"""ONNX Runtime's sessions and matrix products. It is imported on first use, which is slow."""

from collections.abc import Mapping
from functools import cache
from typing import Any

import numpy as np

from qcsvm.core.arrays import Array

OPSET, IR_VERSION = 17, 8
# The domain of ONNX Runtime's own operators.
FUSED = "com.microsoft"
_ONE, _ZERO = np.array(1, np.float32), np.array(128, np.uint8)


def new_session(model: Any, threads: int = 1, weights: Mapping[str, Array] | None = None) -> Any:
    """`weights` are the constants that the model does not hold itself."""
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
    """In float32. BLAS would first copy `left`, which takes longer than a narrow product."""
    return _float_product().run(None, {"left": left, "right": right})[0]


def int8_product(left: Array, right: Array, bias: Array) -> Array:
    """With a bias for each column, in float32.

    Without VNNI, x86 adds two products in 16 bits. So `right` must lie within ±64 to be exact.
    """
    given = {"left": left.view(np.uint8) ^ _ZERO, "right": right, "bias": bias}
    return _int8_product().run(None, given)[0]


@cache
def _float_product() -> Any:
    return _session_of("MatMul", "", {"left": np.float32, "right": np.float32})


@cache
def _int8_product() -> Any:
    inputs = {"left": np.uint8, "right": np.int8, "left_scale": _ONE, "right_scale": _ONE}
    inputs |= {"left_zero": _ZERO, "right_zero": np.array(0, np.int8), "bias": np.float32}
    return _session_of("MatMulIntegerToFloat", FUSED, inputs)


def _session_of(operator: str, domain: str, inputs: Mapping[str, Any]) -> Any:
    """For one operator. Each of its inputs is a constant, or the type of what is given."""
    from onnx import TensorProto, helper, numpy_helper

    given, constants = [], []
    for name, each in inputs.items():
        if isinstance(each, np.ndarray):
            constants.append(numpy_helper.from_array(each, name))
        else:
            kind = helper.np_dtype_to_tensor_dtype(np.dtype(each))
            given.append(helper.make_tensor_value_info(name, kind, None))
    node = helper.make_node(operator, list(inputs), ["result"], domain=domain)
    result = helper.make_tensor_value_info("result", TensorProto.FLOAT, None)
    graph = helper.make_graph([node], operator, given, [result], constants)
    opsets = [helper.make_opsetid("", OPSET), helper.make_opsetid(FUSED, 1)]
    return new_session(helper.make_model(graph, opset_imports=opsets, ir_version=IR_VERSION))
