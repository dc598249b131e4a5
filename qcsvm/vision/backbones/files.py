"""Finding a pretrained network's files, and checking their hash."""

import hashlib
import json
import os
import re
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np

from qcsvm.core.errors import QcsvmError
from qcsvm.core.progress import log

FOLDER_VARIABLE = "QCSVM_BACKBONE"
DEFAULT_NETWORK = "facebook/dinov2-small"
# No code and no pickle is ever fetched or loaded: only these files are.
CONFIG, WEIGHTS, _STATISTICS = "config.json", "model.safetensors", "preprocessor_config.json"
_DEFAULT_REVISION = "ed25f3a31f01632728cabb09d1542f84ab7b0056"
_DEFAULT_HASH = "841979360ebc5a2880fca1c78ec69e7b8449f55957dc10102004b6985682bbd2"
_IMAGENET = {"image_mean": [0.485, 0.456, 0.406], "image_std": [0.229, 0.224, 0.225]}

Colour = tuple[float, float, float]


class NoNetworkError(QcsvmError):
    """The files are neither on this machine nor to be fetched."""


def locate(source: str, revision: str | None = None) -> tuple[Path, str | None]:
    """The folder with a network's files, and its revision if it came from Hugging Face."""
    if Path(source).is_dir():
        return Path(source), None
    if source != DEFAULT_NETWORK or revision not in (None, _DEFAULT_REVISION):
        folder = _fetched(source, revision)
        return folder, folder.name
    copy = os.environ.get(FOLDER_VARIABLE)
    folder = Path(copy) if copy else _fetched(source, _DEFAULT_REVISION)
    if weights_hash(folder) == _DEFAULT_HASH:
        return folder, _DEFAULT_REVISION
    if not copy:
        # The folder holds only links, so deleting it would bring the damaged files back.
        log.warning("The files in %s are damaged, and are fetched again.", folder)
        folder = _downloaded(source, _DEFAULT_REVISION, force_download=True)
    if copy or weights_hash(folder) != _DEFAULT_HASH:
        raise QcsvmError(
            f"The files in {folder} are not those of {source} at revision "
            f"{_DEFAULT_REVISION[:7]}: their hash differs.\n{_by_hand(source, _DEFAULT_REVISION)}"
        )
    return folder, _DEFAULT_REVISION


def _fetched(source: str, revision: str | None) -> Path:
    with suppress(NoNetworkError):
        folder = _downloaded(source, revision, local_files_only=True)
        if all((folder / name).is_file() for name in (CONFIG, WEIGHTS)):
            return folder
    log.info("Fetching the network %s from Hugging Face; this is done once.", source)
    return _downloaded(source, revision)


def _downloaded(source: str, revision: str | None, **options: bool) -> Path:
    from huggingface_hub import snapshot_download

    files = [CONFIG, WEIGHTS, _STATISTICS]
    try:
        return Path(snapshot_download(source, revision=revision, allow_patterns=files, **options))
    # The hub's client raises its own types, its HTTP library's, and ValueError.
    except Exception as error:
        cause = str(error).strip().partition("\n")[0]
        raise NoNetworkError(
            f"The network {source} is neither a folder nor to be had from Hugging Face: {cause}\n"
            f"{_by_hand(source, revision)}"
        ) from error


def _by_hand(source: str, revision: str | None) -> str:
    where = f"in {FOLDER_VARIABLE}" if source == DEFAULT_NETWORK else "in the step's `model` key"
    return (
        f"Download {CONFIG} and {WEIGHTS} from https://huggingface.co/{source}/tree/"
        f"{revision or 'main'} into a new folder, on any machine, and name that folder {where}."
    )


def how_to_mend(folder: Path) -> str:
    """Advice for damaged files. The hub's cache mends them only when it is forced to."""
    if match := re.search(r"/models--([\w.-]+)/snapshots/(\w+)$", folder.as_posix()):
        return (
            f"Fetch its files again with `hf download {match[1].replace('--', '/')} --revision "
            f'{match[2]} --include "*.json" --include {WEIGHTS} --force-download`.'
        )
    return "Copy its files again from one source."


def weights_hash(folder: Path) -> str:
    digest = hashlib.sha256()
    for name in (CONFIG, WEIGHTS):
        if not (folder / name).is_file():
            raise QcsvmError(f"The network in {folder} lacks {name}.")
        with (folder / name).open("rb") as file:
            digest.update(hashlib.file_digest(file, "sha256").digest())
    return digest.hexdigest()


def read_settings(file: Path) -> dict[str, Any]:
    try:
        return {**json.loads(file.read_bytes())}
    except FileNotFoundError:
        raise QcsvmError(f"The network in {file.parent} lacks {file.name}.") from None
    except (OSError, ValueError, TypeError) as error:
        raise QcsvmError(f"{file} is damaged: {error}\n{how_to_mend(file.parent)}") from error


def pixel_statistics(folder: Path) -> tuple[Colour, Colour]:
    """The mean and the deviation with which the network takes (level / 255 − mean) / deviation."""
    file = folder / _STATISTICS
    settings = _IMAGENET | (read_settings(file) if file.is_file() else {})
    if not settings.get("do_normalize", True):
        settings |= {"image_mean": 0, "image_std": 1}
    try:
        factor = settings.get("rescale_factor", 1 / 255) if settings.get("do_rescale", True) else 1
        given = [np.broadcast_to(np.array(settings[key], float), 3) for key in _IMAGENET]
        mean, deviation = np.array(given) / (255 * factor)
        if not (np.isfinite([mean, deviation]).all() and deviation.all()):
            raise ValueError("they must be finite, and no deviation 0")
    except (ValueError, TypeError) as error:
        raise QcsvmError(f"{file} has no usable image_mean and image_std: {error}") from error
    return tuple(mean.tolist()), tuple(deviation.tolist())
