"""The network of an `embedding` step. DINOv2 runs on ONNX Runtime, and any other on PyTorch."""

import inspect
import os
import threading
from functools import lru_cache
from pathlib import Path
from typing import Protocol

import numpy as np

from qcsvm.core.arrays import Array
from qcsvm.core.errors import QcsvmError, import_extra, listed
from qcsvm.features.backbones.dinov2 import is_dinov2, read_dinov2
from qcsvm.features.backbones.files import FOLDER_VARIABLE, locate, weights_hash
from qcsvm.features.backbones.running import as_patches, normed_states

# The stride of most convolutional networks.
_USUAL_STRIDE = 32
# No hidden state depends on these, and many published files lack them.
_IDLE_WEIGHTS = ("pooler.", "mask_token", "num_batches_tracked")
_loading = threading.Lock()


class Backbone(Protocol):
    stride: int

    def states(self, levels: Array, count: int) -> list[tuple[Array, Array]]:
        """For up to `count` layers, the class token (empty if none) and a row for each place."""


def spaced_layers(depth: int, count: int) -> tuple[int, ...]:
    """Evenly spaced, counting from 1 and ending with the last."""
    count = min(count, depth)
    return tuple(depth * (step + 1) // count for step in range(count))


def backbone(source: str, revision: str | None, sha256: str) -> Backbone:
    with _loading:
        return _load(source, revision, sha256, os.environ.get(FOLDER_VARIABLE))


@lru_cache(maxsize=2)
def _load(source: str, revision: str | None, sha256: str, override: str | None) -> Backbone:
    folder = Path(override) if override else locate(source, revision)[0]
    if weights_hash(folder) != sha256:
        raise QcsvmError(
            f"The backbone in {folder} is not the one that the model was trained with "
            f"({source}, hash {sha256[:12]}). Point {FOLDER_VARIABLE} at a copy of that one."
        )
    return Dinov2Backbone(folder) if is_dinov2(folder) else _OnPyTorch(folder)


class Dinov2Backbone:
    def __init__(self, folder: Path) -> None:
        self.network = read_dinov2(folder)
        self.stride = self.network.patch

    def states(self, levels: Array, count: int) -> list[tuple[Array, Array]]:
        network, patches = self.network, as_patches(levels, self.stride)
        positions = network.positions_for(*patches.shape[:2]).reshape(-1, network.width)
        layers = spaced_layers(len(network.blocks), count)
        states = normed_states(network, layers, patches.reshape(len(positions), -1), positions)
        return [(state[0], state[len(network.leading) :]) for state in states]


class _OnPyTorch:
    def __init__(self, folder: Path) -> None:
        self._torch = torch = import_extra("torch", "embedding")
        transformers = import_extra("transformers", "embedding")
        transformers.logging.set_verbosity_error()
        transformers.logging.disable_progress_bar()
        try:
            model, loading = transformers.AutoModel.from_pretrained(
                folder,
                trust_remote_code=False,
                use_safetensors=True,
                local_files_only=True,
                dtype=torch.float32,
                output_loading_info=True,
            )
        except Exception as error:
            raise QcsvmError(f"The backbone in {folder} cannot be loaded: {error}") from error
        missing = [
            key for key in loading["missing_keys"] if not any(x in key for x in _IDLE_WEIGHTS)
        ]
        if missing:
            raise QcsvmError(
                f"The backbone in {folder} lacks the weights {listed(sorted(missing), 3)}, which "
                "would be left random. Copy its two files again from one source."
            )
        if model.main_input_name != "pixel_values":
            raise QcsvmError(f"The backbone in {folder} is not a network for images.")
        self._model = model.eval().to("cuda" if torch.cuda.is_available() else "cpu")
        patch = getattr(model.config, "patch_size", None)
        self.stride = patch if isinstance(patch, int) else _USUAL_STRIDE

    def states(self, levels: Array, count: int) -> list[tuple[Array, Array]]:
        torch, model = self._torch, self._model
        # Photos run side by side instead, so that the sums do not depend on the number of cores.
        torch.set_num_threads(1)
        takes = inspect.signature(model.forward).parameters
        options = {"interpolate_pos_encoding": True} if "interpolate_pos_encoding" in takes else {}
        registers = getattr(model.config, "num_register_tokens", 0)
        planes = np.ascontiguousarray(np.moveaxis(levels, 2, 0)[None])
        chosen = []
        with torch.inference_mode():
            batch = torch.from_numpy(planes).to(model.device)
            states = model(batch, output_hidden_states=True, **options).hidden_states
            for layer in spaced_layers(len(states) - 1, count):
                is_map = states[layer].ndim == 4
                rows = states[layer][0].flatten(1).T if is_map else states[layer][0]
                rows = torch.nn.functional.layer_norm(rows, rows.shape[1:]).cpu().numpy()
                chosen.append((rows[0, :0], rows) if is_map else (rows[0], rows[1 + registers :]))
        return chosen
