"""ONNX Runtime's sessions. All models that hold one network share them."""

import threading
import weakref
from typing import Any, Literal

from qcsvm.core.arrays import Array
from qcsvm.core.onnx_runtime import new_session
from qcsvm.core.threads import cores_for_this_task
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
    """For each layer, (leading + patches, width) after the final norm.

    It takes one photo, so no batch changes the result. Nor do the threads: they share out whole
    sums, and never parts of one.
    """
    # A session has one number of threads, and a second one in float32 would take 200 MB.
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
    from qcsvm.features.backbones.graph import GraphBuilder
    from qcsvm.features.backbones.int8_graph import Int8GraphBuilder

    kind = Int8GraphBuilder if arithmetic == "int8" else GraphBuilder
    builder = kind(network, holds_weights=False)
    return new_session(builder.model(layers), threads, builder.weights)
