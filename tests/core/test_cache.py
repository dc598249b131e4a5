"""A cached result is found again only while everything that it depends on is the same."""

import importlib.metadata
import os
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import threadpoolctl
from llvmlite import binding
from support.common import ROOT
from support.tiny_network import plate

from qcsvm.core import environment
from qcsvm.core.cache import Cache
from qcsvm.data.photos import Photos
from qcsvm.vision.patch_extractor import PatchCache, PatchExtractor
from qcsvm.vision.tokens import Tokens


def restart():
    """Forget what this process has learnt of its environment, as a new process would."""
    for function in (environment.processor, environment.versions, environment.source_hash):
        function.cache_clear()


@pytest.fixture(autouse=True)
def empty_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("QCSVM_CACHE", str(tmp_path / "cache"))
    restart()
    yield
    restart()


@pytest.fixture
def source(tmp_path, monkeypatch):
    """A small tree of files that stands in for qcsvm's own source."""
    root = tmp_path / "qcsvm"
    for package in ("core", "data", "vision/guard", "svm"):
        (root / package).mkdir(parents=True)
        (root / package / "module.py").write_bytes(b"LIMIT = 1\n")
    monkeypatch.setattr(environment, "__file__", str(root / "core/environment.py"))
    return root


def is_found_after(change, **options):
    """Save a result, make a change, and look for the result as a new process would."""
    Cache("photos", **options).put("key", 1)
    change()
    restart()
    return Cache("photos", **options).find("key") == 1


def blas(folder, architecture):
    path = Path(np.__file__).resolve().parents[1] / folder / "libopenblas.so"
    names = {"user_api": "blas", "internal_api": "openblas"}
    return names | {"filepath": str(path), "architecture": architecture}


def test_a_result_is_found_again_if_nothing_changed():
    assert is_found_after(lambda: None)


@pytest.mark.parametrize("file", ["core/module.py", "data/new.py", "vision/guard/module.py"])
def test_a_changed_source_file_misses_the_cache(source, file):
    assert not is_found_after(lambda: (source / file).write_bytes(b"LIMIT = 2\n"))


def test_a_changed_learner_loses_the_fits_but_not_the_photos(source, tmp_path):
    learner = source / "svm/module.py"
    assert is_found_after(lambda: learner.write_bytes(b"LIMIT = 2\n"))
    assert not is_found_after(lambda: learner.write_bytes(b"LIMIT = 3\n"), folder=tmp_path / "fits")


def test_other_line_ends_keep_the_cache(source):
    assert is_found_after(lambda: (source / "core/module.py").write_bytes(b"LIMIT = 1\r\n"))


@pytest.mark.parametrize(
    "library", ["numpy", "scipy", "numba", "onnxruntime", "pillow", "opencv-python-headless"]
)
def test_another_version_of_a_library_misses_the_cache(library, monkeypatch):
    installed = importlib.metadata.distributions

    def upgraded(name):
        return [SimpleNamespace(version="999")] if name == library else installed(name=name)

    assert not is_found_after(
        lambda: monkeypatch.setattr(importlib.metadata, "distributions", upgraded)
    )


@pytest.mark.parametrize(
    ("module", "function", "answer"),
    [
        (binding, "get_host_cpu_name", "another"),
        (binding, "get_host_cpu_features", {"another": True}),
        (threadpoolctl, "threadpool_info", [blas("numpy.libs", "Another")]),
    ],
    ids=["model", "instructions", "blas"],
)
def test_another_processor_misses_the_cache(module, function, answer, monkeypatch):
    assert not is_found_after(lambda: monkeypatch.setattr(module, function, lambda: answer))


def test_importing_a_package_with_its_own_blas_keeps_the_cache(monkeypatch):
    loaded = [blas("numpy.libs", "SkylakeX")]
    monkeypatch.setattr(threadpoolctl, "threadpool_info", lambda: loaded)
    assert is_found_after(lambda: loaded.append(blas("opencv_python_headless.libs", "Prescott")))


def test_machines_with_different_arithmetic_share_no_tokens(tiny_network, monkeypatch):
    picture = plate(0)[..., None]
    extractor = Tokens(model=str(tiny_network), size=70).fit(Photos.of([picture]), None)
    computed, grid_of = [], PatchExtractor.grid_of

    def counting(self, picture):
        computed.append(self.backbone.arithmetic_here)
        return grid_of(self, picture)

    monkeypatch.setattr(PatchExtractor, "grid_of", counting)
    for arithmetic in ("int8", "float32", "int8", "float32"):
        monkeypatch.setattr(
            type(extractor.backbone), "arithmetic_here", property(lambda _, x=arithmetic: x)
        )
        PatchCache(extractor).grid_of(picture)
    assert computed == ["int8", "float32"]


def test_one_changed_value_in_a_large_array_misses_the_cache():
    weights = np.zeros((100, 100))
    Cache(("layer", weights)).put("key", 1)
    assert Cache(("layer", weights.copy())).find("key") == 1
    weights[50, 50] = 1e-12
    assert Cache(("layer", weights)).find("key") is None


def test_the_key_is_built_once_and_imports_nothing_heavy():
    script = """
import sys
from qcsvm.core.cache import Cache
Cache("first")
heavy = {"scipy", "numba", "cvxopt", "sklearn", "onnxruntime", "torch", "transformers", "cv2"}
assert not heavy & set(sys.modules), heavy & set(sys.modules)
reads = []
sys.addaudithook(lambda event, _: event in ("open", "os.listdir") and reads.append(event))
Cache("second")
assert not reads, reads
"""
    variables = os.environ | {"PYTHONPATH": str(ROOT)}
    assert subprocess.run([sys.executable, "-c", script], env=variables).returncode == 0
