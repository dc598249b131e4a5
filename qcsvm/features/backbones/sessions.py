"""ONNX Runtime's sessions: one for each network in memory, whichever models hold it."""

import threading
import weakref
from typing import Any, Literal

from qcsvm.core.arrays import Array
from qcsvm.features.backbones.transformer import Transformer

Arithmetic = Literal["float32", "int8"]

_loading = threading.Lock()
_sessions: dict[tuple[object, ...], Any] = {}


def hidden_states(
    network: Transformer,
    layers: tuple[int, ...],
    arithmetic: Arithmetic,
    patches: Array,
    positions: Array,
) -> list[Array]:
    """For each layer, (leading + patches, width). One photo at a time, so no batch changes it."""
    key = network.identity, layers, arithmetic
    with _loading:
        if (session := _sessions.get(key)) is None:
            session = _sessions[key] = new_session(network, layers, arithmetic)
            weakref.finalize(network, _sessions.pop, key, None)
    return session.run(None, {"patches": patches, "positions": positions})


def new_session(network: Transformer, layers: tuple[int, ...], arithmetic: Arithmetic) -> Any:
    import onnxruntime

    from qcsvm.features.backbones.graph import GraphBuilder
    from qcsvm.features.backbones.int8_graph import Int8GraphBuilder

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    options.log_severity_level = 4
    builder = Int8GraphBuilder if arithmetic == "int8" else GraphBuilder
    graph = builder(network).model(layers).SerializeToString()
    return onnxruntime.InferenceSession(graph, options, providers=["CPUExecutionProvider"])
