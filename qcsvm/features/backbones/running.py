"""Running a transformer on patches, with ONNX Runtime."""

import threading
from typing import Any

import numpy as np

from qcsvm.core.arrays import Array
from qcsvm.features.backbones.files import Colour
from qcsvm.features.backbones.transformer import Transformer

_MOST_SESSIONS = 3
_loading = threading.Lock()
# The one that was unused for longest comes first.
_sessions: dict[tuple[str, tuple[int, ...]], Any] = {}


def as_patches(picture: Array, side: int) -> Array:
    """From (height, width, channels) to (rows, columns, side, side, channels)."""
    height, width, channels = picture.shape
    return picture.reshape(height // side, side, width // side, side, channels).swapaxes(1, 2)


def network_input(patches: Array, mean: Colour, deviation: Colour) -> Array:
    """From (count, side, side, 1 or 3) gray levels to a row for each patch."""
    factor, offset = 1 / np.multiply(deviation, 255), np.divide(mean, deviation)
    levels = patches * factor.astype(np.float32) - offset.astype(np.float32)
    return levels.reshape(len(patches), -1).astype(np.float32, copy=False)


def normed_states(
    network: Transformer, layers: tuple[int, ...], patches: Array, positions: Array
) -> Array:
    """(layers, leading + patches, width), with each token at mean 0 and variance 1."""
    states = np.stack(
        _session(network, layers).run(None, {"patches": patches, "positions": positions})
    )
    states -= states.mean(axis=2, keepdims=True)
    # PyTorch's default, which the `embedding` step has always used.
    return states / np.sqrt(np.square(states).mean(axis=2, keepdims=True) + np.float32(1e-5))


def _session(network: Transformer, layers: tuple[int, ...]) -> Any:
    """One for all views and regions that hold the same weights."""
    with _loading:
        key = network.identity, layers
        _sessions[key] = _sessions.pop(key, None) or _new_session(network, layers)
        if len(_sessions) > _MOST_SESSIONS:
            del _sessions[next(iter(_sessions))]
        return _sessions[key]


def _new_session(network: Transformer, layers: tuple[int, ...]) -> Any:
    import onnxruntime

    from qcsvm.features.backbones.graph import network_graph

    options = onnxruntime.SessionOptions()
    # Photos run side by side instead, so that no sum depends on the number of cores.
    options.intra_op_num_threads = 1
    options.log_severity_level = 4
    graph = network_graph(network, layers).SerializeToString()
    return onnxruntime.InferenceSession(graph, options, providers=["CPUExecutionProvider"])
