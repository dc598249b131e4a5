"""Finding a pretrained network's files, checking their hash, and loading it."""

import hashlib
import inspect
import json
import os
import threading
from functools import lru_cache
from pathlib import Path
from typing import Any

import numpy as np

from qcsvm.base.arrays import Array
from qcsvm.base.errors import QcsvmError, import_extra
from qcsvm.features.base import NoFeaturesError

FOLDER_VARIABLE = "QCSVM_BACKBONE"
# No code and no pickle is ever fetched or loaded: only these files are.
_FILES = ("config.json", "model.safetensors")
_STATISTICS = "preprocessor_config.json"
_IMAGENET = {"image_mean": [0.485, 0.456, 0.406], "image_std": [0.229, 0.224, 0.225]}
_loading = threading.Lock()


def locate(source: str, revision: str | None = None) -> tuple[Path, str | None]:
    """The folder with a backbone's files, and its revision if it came from Hugging Face."""
    if Path(source).is_dir():
        return Path(source), None
    hub = import_extra("huggingface_hub", "embedding")
    failure = None
    for is_offline in (True, False):
        try:
            folder = Path(
                hub.snapshot_download(
                    source,
                    revision=revision,
                    allow_patterns=[*_FILES, _STATISTICS],
                    local_files_only=is_offline,
                )
            )
            if not is_offline or all((folder / name).is_file() for name in _FILES):
                return folder, folder.name
        # The hub's client raises its own types, its HTTP library's, and ValueError.
        except Exception as error:
            failure = error
    raise NoFeaturesError(
        f"The backbone {source} is neither a folder nor to be had from Hugging Face: "
        f"{str(failure).strip().splitlines()[0]}\nWithout internet, copy its "
        f"{' and '.join(_FILES)} into a folder. Name that in embedding.model to train, or in "
        f"{FOLDER_VARIABLE} to predict."
    )


def weights_hash(folder: Path) -> str:
    digest = hashlib.sha256()
    for name in _FILES:
        if not (folder / name).is_file():
            raise QcsvmError(f"The backbone in {folder} lacks {name}.")
        with (folder / name).open("rb") as file:
            digest.update(hashlib.file_digest(file, "sha256").digest())
    return digest.hexdigest()


def pixel_statistics(folder: Path) -> tuple[Any, Any]:
    """The mean and the deviation of red, green and blue that the network was trained with."""
    file = folder / _STATISTICS
    try:
        settings = _IMAGENET | (json.loads(file.read_bytes()) if file.is_file() else {})
    except (ValueError, TypeError) as error:
        raise QcsvmError(f"{file} is damaged: {error}") from error
    return settings["image_mean"], settings["image_std"]


def network(source: str, revision: str | None, sha256: str) -> Any:
    with _loading:
        return _load(source, revision, sha256, os.environ.get(FOLDER_VARIABLE))


@lru_cache(maxsize=2)
def _load(source: str, revision: str | None, sha256: str, override: str | None) -> Any:
    torch = import_extra("torch", "embedding")
    transformers = import_extra("transformers", "embedding")
    folder = Path(override) if override else locate(source, revision)[0]
    if weights_hash(folder) != sha256:
        raise QcsvmError(
            f"The backbone in {folder} is not the one that the model was trained with "
            f"({source}, hash {sha256[:12]}). Point {FOLDER_VARIABLE} at a copy of that one."
        )
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    try:
        model = transformers.AutoModel.from_pretrained(
            folder,
            trust_remote_code=False,
            use_safetensors=True,
            local_files_only=True,
            dtype=torch.float32,
        )
    except Exception as error:
        raise QcsvmError(f"The backbone in {folder} cannot be loaded: {error}") from error
    if model.main_input_name != "pixel_values":
        raise QcsvmError(f"The backbone {source} is not a network for images.")
    return model.eval().to("cuda" if torch.cuda.is_available() else "cpu")


def hidden_states(model: Any, planes: Array) -> list[tuple[Array, Array]]:
    """For each layer, its class token (empty if it has none) and a row for each place."""
    torch = import_extra("torch", "embedding")
    # Photos run side by side instead, so that the sums do not depend on the number of cores.
    torch.set_num_threads(1)
    takes = inspect.signature(model.forward).parameters
    options = {"interpolate_pos_encoding": True} if "interpolate_pos_encoding" in takes else {}
    layers = []
    with torch.inference_mode():
        batch = torch.from_numpy(np.ascontiguousarray(planes[None])).to(model.device)
        for state in model(batch, output_hidden_states=True, **options).hidden_states[1:]:
            is_map = state.ndim == 4
            rows = state[0].flatten(1).T if is_map else state[0]
            rows = torch.nn.functional.layer_norm(rows, rows.shape[1:]).cpu().numpy()
            registers = getattr(model.config, "num_register_tokens", 0)
            layers.append((rows[0, :0], rows) if is_map else (rows[0], rows[1 + registers :]))
    return layers
