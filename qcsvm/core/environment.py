"""The code, the libraries and the processor that compute a result.

Any of them can change the last digits of a number. So a run records them, and the key of every
cached result covers them.
"""

import platform
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import numpy as np

from qcsvm.core.records import fingerprint
from qcsvm.version import __version__

_LIBRARIES = (
    *("numpy", "scipy", "numba", "cvxopt", "scikit-learn", "onnxruntime", "torch", "transformers"),
    *("pillow", "simplejpeg", "tifffile", "imagecodecs", "opencv-python-headless", "opencv-python"),
)


@dataclass(frozen=True)
class Processor:
    """The properties of a processor that decide how the libraries round their arithmetic."""

    name: str  # the architecture and the model family, such as `x86_64 znver5`
    instructions: str  # a short hash of the list of its instruction sets, such as AVX2 and VNNI
    blas: str  # numpy's BLAS library and the kernels that it chose, such as `openblas Haswell`


@cache
def processor() -> Processor:
    """Describe the processor that this process runs on."""
    from llvmlite import binding
    from threadpoolctl import threadpool_info

    blas = {
        f"{library['internal_api']} {library.get('architecture', '')}".strip()
        for library in threadpool_info()
        if library["user_api"] == "blas" and _serves_numpy(Path(library["filepath"]))
    }
    features = binding.get_host_cpu_features()
    return Processor(
        name=f"{platform.machine()} {binding.get_host_cpu_name()}",
        instructions=fingerprint(sorted(name for name in features if features[name]))[:12],
        blas=", ".join(sorted(blas)),
    )


def _serves_numpy(library: Path) -> bool:
    """Return whether a BLAS file is numpy's own or the system's, and not another package's.

    OpenCV and CVXOPT bring an older OpenBLAS, which may choose other kernels on a new processor.
    If those counted, the description would depend on what has been imported so far.
    """
    packages = Path(np.__file__).resolve().parents[1]
    if not library.is_relative_to(packages):
        return True
    return library.relative_to(packages).parts[0].startswith("numpy")


@cache
def versions() -> dict[str, str]:
    """Return the versions of qcsvm, of Python, and of the libraries that do arithmetic."""
    from importlib.metadata import distributions

    installed = {name: each.version for name in _LIBRARIES for each in distributions(name=name)}
    return {"qcsvm": __version__, "python": platform.python_version(), **installed}


@cache
def source_hash(*packages: str) -> str:
    """Return a hash of the source of some packages of qcsvm, or of all of it if none is named.

    The version number is not enough, because it stays the same while the code is being changed.
    """
    root = Path(__file__).parents[1]
    files = sorted(file for name in packages or ["."] for file in (root / name).rglob("*.py"))
    # Git may check the same source out with either kind of line end.
    return fingerprint(*(file.read_bytes().replace(b"\r\n", b"\n") for file in files))
