"""The journal, the run folder's lock, signals and the cluster."""

import os
import shutil
import signal
import subprocess
import sys

import pytest
from support.common import (
    ROOT,
    command,
    refusal,
    rows_of,
    save,
    spot,
    start,
    summary_of,
    train,
    wait_until,
    write_config,
    write_spots,
)

pytestmark = pytest.mark.slow

GRID = [
    {
        "svm": {
            "loss": ["hinge", "cubic_hinge"],
            "C": [1, 10, 100],
            "sigma": [0.1, 0.2, 0.5, 1, 2, 10],
        }
    }
]
FITS = 360
posix_only = pytest.mark.skipif(os.name != "posix", reason="needs POSIX signals and limits")


@pytest.fixture(scope="module")
def whole(tmp_path_factory, joints):
    return train(tmp_path_factory.mktemp("whole"), joints, GRID, validation={"folds": 10})


def journalled(run):
    """How many tasks the journal holds."""
    return len(list(run.glob(".qcsvm/journal/*/[!.]*")))


def same_results(first, second):
    names = "grid.csv", "predictions.csv", "model.qcsvm"
    return all((first / name).read_bytes() == (second / name).read_bytes() for name in names)


@posix_only
@pytest.mark.parametrize("name", ["SIGINT", "SIGTERM", "SIGKILL"])
def test_a_stopped_run_goes_on_and_gives_the_same_table(name, whole, tmp_path):
    words = "run", whole / "config.yaml", "--out", tmp_path
    process = start(*words, "--jobs", 1, stderr=subprocess.PIPE)
    wait_until(lambda: journalled(tmp_path))
    # Or a fast machine would finish while the second run starts.
    process.send_signal(signal.SIGSTOP)
    try:
        assert "Another run" in command(*words, status=1).stderr
    finally:
        process.send_signal(getattr(signal, name))
        process.send_signal(signal.SIGCONT)
    assert b"Traceback" not in process.communicate()[1] and process.returncode
    command(*words)
    assert 0 < summary_of(tmp_path)["fits"]["from_journal"] < FITS
    assert same_results(tmp_path, whole)


@posix_only
@pytest.mark.parametrize("room", [60_000, 600_000])
def test_a_full_disk_loses_nothing(room, whole, tmp_path):
    import resource

    words = "run", whole / "config.yaml", "--out", tmp_path
    process = start(
        *words,
        stderr=subprocess.PIPE,
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (room, room)),
    )
    assert b"Error: Cannot write" in process.communicate()[1] and process.returncode == 1
    assert [file.name for file in tmp_path.iterdir()] == [".qcsvm"]
    command(*words)
    assert summary_of(tmp_path)["fits"]["from_journal"] and same_results(tmp_path, whole)


def test_only_unchanged_work_is_reused(tmp_path):
    parts = write_spots(tmp_path / "parts")

    def reused(*overrides):
        words = [word for each in overrides for word in ("--set", each)]
        return summary_of(train(tmp_path, parts, ["svm"], *words))["fits"]["from_journal"]

    assert [reused(), reused()] == [0, 60]
    # Each fit starts from that of the next smaller C, so other values of C make another path.
    assert reused("learners.svm.C=[10, 100]") == 0
    assert [reused("learners.svm.sigma=0.3"), reused("learners.svm.sigma=[0.3, 0.7]")] == [0, 12]
    for change in ("validation.seed=1", "features=[norm_scale]", "learners.svm.class_weight=2"):
        assert reused(change) == 0
    pixels = spot((0, 0, 0), False)
    pixels[0, 0] += 1
    save(parts / "good/0.png", pixels)
    assert reused() == 0
    (parts / "good/1.png").rename(parts / "bad/moved.png")
    assert reused() == 0
    for entry in tmp_path.glob("run/.qcsvm/journal/*/*"):
        entry.write_bytes(b"damaged" * 999)
    assert [reused(), reused()] == [0, 60]


def test_a_run_overwrites_only_its_own_files(spots, tmp_path):
    run = train(tmp_path, spots, validation={"holdout": 0.2})
    (run / "notes.txt").write_text("mine")
    train(tmp_path, spots)
    assert not (run / "holdout.csv").exists()
    (run / "grid.csv").write_text("mine")
    assert "grid.csv" in refusal(tmp_path, spots, status=2)
    assert (run / "grid.csv").read_text() == (run / "notes.txt").read_text() == "mine"


def test_an_install_with_nowhere_to_cache_still_works(spots, tmp_path):
    shutil.copytree(
        ROOT / "qcsvm", tmp_path / "qcsvm", ignore=shutil.ignore_patterns("__pycache__")
    )
    # A file in a folder's place stops even root from writing there.
    for package in list((tmp_path / "qcsvm").rglob("__init__.py")):
        blocked = package.with_name("__pycache__")
        blocked.write_text("")
    places = dict.fromkeys(["HOME", "XDG_CACHE_HOME", "QCSVM_CACHE"], str(blocked / "below"))
    config = write_config(
        tmp_path, spots, ["knn"], features=[{"patches": {"atoms": 4}}, "norm_scale"]
    )
    environment = {k: v for k, v in os.environ.items() if k != "NUMBA_CACHE_DIR"} | places
    assert start("run", config, cwd=tmp_path, env=environment).wait() == 0
    assert rows_of(tmp_path / "runs/experiment/grid.csv")


def plugins_of(cluster):
    names = [*cluster.scheduler.worker_plugins, *cluster.scheduler.plugins]
    return [name for name in names if "qcsvm" in name]


def test_a_cluster_gives_the_local_table_though_a_worker_is_killed(whole, tmp_path):
    distributed = pytest.importorskip("distributed")
    options = {"n_workers": 0, "host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
    with distributed.LocalCluster(**options) as cluster:
        address = cluster.scheduler_address
        worker = [
            sys.executable,
            "-m",
            "distributed.cli.dask_worker",
            address,
            "--host",
            "127.0.0.1",
        ]
        worker += ["--nthreads", "1", "--no-nanny", "--no-dashboard"]
        workers = [subprocess.Popen(worker, stderr=subprocess.DEVNULL) for _ in range(2)]
        try:
            cluster.wait_for_workers(2, timeout=120)
            process = start("run", whole / "config.yaml", "--out", tmp_path, "--scheduler", address)
            wait_until(lambda: journalled(tmp_path))
            workers[0].kill()
            assert not (tmp_path / "summary.json").exists()
            assert process.wait(120) == 0
            assert not plugins_of(cluster)
            workers[1].kill()
            killed = start(
                "run", whole / "config.yaml", "--out", tmp_path / "killed", "--scheduler", address
            )
            wait_until(lambda: cluster.scheduler.tasks and plugins_of(cluster))
            killed.kill()
            killed.wait()
            wait_until(lambda: not plugins_of(cluster))
        finally:
            for each in workers:
                each.kill()
                each.wait()
    assert same_results(tmp_path, whole)
