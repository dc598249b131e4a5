"""Runs on places, with a tiny random network and synthetic plates."""

import json
import shutil
import zipfile

import numpy as np
import pytest
from support.common import (
    command,
    refusal,
    rows_of,
    save,
    summary_of,
    train,
    write_config,
    write_table,
)
from support.tiny_network import plate, write_plates

import qcsvm

pytestmark = pytest.mark.slow

SMALL = {"bank": 300}


def tokens(network, **keys):
    return [{"tokens": {"model": str(network), "size": 70, **keys}}]


def scores_of(path):
    return {row["path"]: float(row["score"]) for row in rows_of(path)}


def inspected(model, photos):
    lines = command("predict", model, photos, "--format", "jsonl").stdout.splitlines()
    return [json.loads(line) for line in lines]


@pytest.fixture(scope="module")
def plates(tmp_path_factory):
    folder = tmp_path_factory.mktemp("plates")
    write_plates(folder, good=30, bad=15)
    return folder


@pytest.fixture(scope="module")
def both(tmp_path_factory, plates, tiny_network):
    """As the two are usually listed."""
    learners = [{"nearest_good": SMALL}, {"local_svm": SMALL}]
    sections = {"features": tokens(tiny_network), "validation": {"holdout": 0.2, "metric": "auc"}}
    return train(tmp_path_factory.mktemp("both"), plates, learners, **sections)


def test_with_few_defects_the_combination_is_kept_and_finds_new_specks(both, tmp_path):
    summary = summary_of(both)
    assert summary["chosen"]["learner"] == "local_svm"
    assert summary["certificate"]["gap"] < 1e-6 and "witnesses" in summary["certificate"]["covers"]
    places = write_plates(tmp_path, good=6, bad=6, seed=1)
    assert {x["verdict"] for x in inspected(both / "model.qcsvm", tmp_path / "good")} == {"good"}
    for line, (x, y) in zip(
        inspected(both / "model.qcsvm", tmp_path / "bad"), places.values(), strict=True
    ):
        assert line["verdict"] == "defective" and np.hypot(line["x"] - x, line["y"] - y) < 8


def test_a_photo_has_one_score_in_any_batch_and_with_or_without_the_cache(both, plates):
    held = {str(plates / name): x for name, x in scores_of(both / "holdout.csv").items()}
    for jobs in (1, 2):
        assert scores_of(command("predict", both / "model.qcsvm", *held, "--jobs", jobs)) == held
    path, score = held.popitem()
    assert qcsvm.load(both / "model.qcsvm").inspect(path).score == pytest.approx(score, abs=1e-9)


def test_a_second_run_takes_its_fits_and_maps_from_the_journal(both, tmp_path):
    again = shutil.copytree(both, tmp_path / "run")
    command("run", again / "config.yaml", "--out", again, "--jobs", 1)
    before, after = summary_of(both), summary_of(again)
    assert after["fits"]["from_journal"] == after["fits"]["total"] == 6
    assert after["model_sha256"] == before["model_sha256"]
    assert (again / "predictions.csv").read_bytes() == (both / "predictions.csv").read_bytes()


def test_four_good_photos_make_a_model_that_needs_no_network_files(tmp_path, tiny_network):
    write_plates(tmp_path / "few", good=4, bad=0)
    network = shutil.copytree(tiny_network, tmp_path / "network")
    run = train(tmp_path, tmp_path / "few", ["nearest_good"], features=tokens(network))
    shutil.rmtree(network)
    write_plates(tmp_path / "new", good=5, bad=5, seed=1)
    good, bad = (inspected(run / "model.qcsvm", tmp_path / "new" / x) for x in ("good", "bad"))
    assert max(line["score"] for line in good) < min(line["score"] for line in bad)
    assert all(line["verdict"] != "good" for line in bad)


def test_defects_hidden_among_the_good_are_named_and_do_not_blind_it(tmp_path, tiny_network):
    write_plates(tmp_path / "data", good=30, bad=0)
    for number in range(4):
        save(tmp_path / f"data/good/hidden{number}.png", plate(number, (31, 24, 0)))
    new = save(tmp_path / "new.png", plate(9, (31, 24, 0)))
    scores = {}
    for screen in (False, True):
        learners = [{"nearest_good": SMALL | {"screen": screen}}]
        run = train(tmp_path, tmp_path / "data", learners, features=tokens(tiny_network))
        (line,) = inspected(run / "model.qcsvm", new)
        scores[screen] = line["score"]
    (finding,) = [x for x in summary_of(run)["audit"] if x["check"] == "suspect_good"]
    assert all(f"hidden{number}" in str(finding["files"]) for number in range(4))
    assert scores[True] > 10 * abs(scores[False]) and line["verdict"] != "good"


def test_photos_of_mixed_sizes_with_flips_beside_a_pooled_rival(tmp_path, tiny_network):
    write_plates(tmp_path / "data", good=8, bad=6)
    for number in range(4):
        save(tmp_path / f"data/good/tall{number}.png", plate(number, size=(50, 90)))
    features = [tokens(tiny_network), [*tokens(tiny_network), "pool", "standardize"]]
    learners = [{"local_svm": SMALL}, {"svm": {"C": 10, "sigma": 30}}]
    data = {"path": tmp_path / "data", "flips": ["vertical"]}
    grid = rows_of(train(tmp_path, data, learners, features=features) / "grid.csv")
    assert [(row["learner"], row["features"], row["converged"]) for row in grid] == [
        ("local_svm", "tokens", "true"),
        ("svm", "tokens + pool + standardize", "true"),
    ]


@pytest.mark.parametrize(
    ("features", "learner", "words"),
    [
        (["tokens"], "svm", "Put pool"),
        (["norm_scale"], "nearest_good", "end in tokens"),
        (["tokens", "standardize"], "svm", "cannot follow tokens"),
        (["pool"], "svm", "put tokens just before"),
        ([["tokens"], ["norm_scale"]], "local_svm", "Add svm"),
    ],
)
def test_steps_and_learners_that_do_not_fit_are_refused(features, learner, words, tmp_path, plates):
    assert words in refusal(tmp_path, plates, [learner], status=2, features=features)


def test_a_cluster_is_refused_by_name(tmp_path, plates):
    arguments = write_config(tmp_path, plates, ["local_svm"]), "--out", tmp_path / "run"
    result = command("run", *arguments, "--scheduler", "tcp://127.0.0.1:1", status=2)
    assert "local_svm cannot run on a Dask cluster" in result.stderr


def test_offline_a_run_says_how_to_bring_the_weights(tmp_path, plates):
    message = refusal(tmp_path, plates, ["nearest_good"])
    assert "model.safetensors" in message and "QCSVM_BACKBONE" in message and "patches" in message


def test_a_grid_widens_itself_only_when_asked(tmp_path):
    values = np.random.default_rng(0).normal(size=(60, 3))
    data = {"path": write_table(tmp_path / "t.csv", values, values.sum(1)), "task": "regression"}
    tried = {}
    for widens in (False, True):
        learners = [{"ridge": {"lambda": [100, 1000]}}]
        run = train(tmp_path, data, learners, validation={"widen_grid": widens})
        tried[widens] = sorted(float(row["lambda"]) for row in rows_of(run / "grid.csv"))
    assert tried == {False: [100, 1000], True: [0.1, 1, 10, 100, 1000]}
    assert summary_of(run)["chosen"]["lambda"] == 0.1


def test_a_kind_that_training_never_saw_is_still_caught(tmp_path, tiny_network):
    write_plates(tmp_path / "data", good=24, bad=8)
    for number in range(6):
        save(tmp_path / f"data/bright/{number}.png", plate(number, (10 + 4 * number, 30, 255)))
    run = train(tmp_path, tmp_path / "data", [{"local_svm": SMALL}], features=tokens(tiny_network))
    kinds = {each["kind"]: each for each in summary_of(run)["unseen_kinds"]}
    assert {kind: each["photos"] for kind, each in kinds.items()} == {"bad": 8, "bright": 6}
    assert kinds["bad"]["caught_if_unseen"] == 8 and kinds["bright"]["auc_if_unseen"] > 0.9
    assert "caught, if never seen" in (run / "report.html").read_text(encoding="utf-8")


def test_regions_share_one_network_and_two_defects_are_enough(tmp_path, tiny_network):
    write_plates(tmp_path / "data", good=6, bad=2)
    sizes = []
    for regions in ({}, {"left": [0, 0, 42, 56], "right": [42, 0, 42, 56]}):
        sections = {"views": {"all": {"regions": regions}}, "validation": {"folds": 2}}
        learners = [{"local_svm": {"bank": 20}}]
        run = train(
            tmp_path, tmp_path / "data", learners, features=tokens(tiny_network), **sections
        )
        with zipfile.ZipFile(run / "model.qcsvm") as model:
            arrays = (np.load(model.open(x)) for x in model.namelist() if x.endswith(".npy"))
            sizes.append(sum(array.size for array in arrays if array.dtype == np.int8))
    assert sizes[0] == sizes[1] > 0


def test_a_rival_on_pixels_must_do_better_to_be_chosen(spots, tiny_network, tmp_path):
    learners = [{"svm": {"C": 100, "sigma": 0.2}}, {"local_svm": {"bank": 100}}]
    features = [["norm_scale"], tokens(tiny_network, size=42)]
    run = train(tmp_path, spots, learners, features=features)
    assert [row["misranked_percent"] for row in rows_of(run / "grid.csv")] == ["0", "0"]
    assert summary_of(run)["chosen"]["learner"] == "local_svm"
