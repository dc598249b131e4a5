"""maps.npz: the defect map of each of a run's photos, from a fit that never saw it."""

import io
from collections.abc import Collection
from pathlib import Path

import numpy as np

from qcsvm.core.defect_map import DefectMap
from qcsvm.core.errors import QcsvmError
from qcsvm.results.run import RunResult


def maps_npz(result: RunResult) -> bytes:
    arrays, hashes = {}, result.dataset.hashes
    largest = np.finfo(np.float16).max
    for scored in (each.scored for each in (result.out_of_fold, result.holdout) if each):
        for row, one in zip(scored.rows.tolist(), scored.maps, strict=True):
            if one is not None:
                arrays[hashes[row]] = one.scores.clip(-largest, largest).astype(np.float16)
                arrays[f"{hashes[row]}.area"] = np.array(one.area)
    content = io.BytesIO()
    np.savez(content, **arrays)  # type: ignore[arg-type]
    return content.getvalue()


def read_maps(path: Path, hashes: Collection[str]) -> dict[str, DefectMap]:
    """Those of the photos' maps that the file holds."""
    try:
        with np.load(path, allow_pickle=False) as arrays:
            return {
                key: DefectMap(arrays[key].astype(np.float32), tuple(arrays[f"{key}.area"]))
                for key in set(arrays.files).intersection(hashes)
            }
    # Damage surfaces in zipfile or numpy, each with types of its own.
    except Exception as error:
        raise QcsvmError(f"{path} is damaged: {error}. Remove it, or run again.") from error
