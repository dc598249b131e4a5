"""What a later run takes from an earlier one, on synthetic plates and a tiny network."""

import shutil

import numpy as np
import pytest
from helpers import command, rows_of, save, summary_of, write_config
from tiny_network import plate, write_plates

from qcsvm.data.duplicates.matching import Tiles
from qcsvm.data.images import Decoding
from qcsvm.learners.patch.good import GoodPatches

FIRST = 40


class Product:
    def __init__(self, folder, network, defects, monkeypatch):
        self.folder, self.photos, self._monkeypatch = folder, folder / "photos", monkeypatch
        write_plates(self.photos, good=FIRST, bad=defects)
        self.config = write_config(
            folder,
            self.photos,
            [{"local_svm": {"bank": 300}}],
            features=[{"tokens": {"model": str(network), "size": 70}}],
            validation={"folds": 3, "planted_defects": False},
        )
        self.empty_the_cache()
        self.first = self.run("runs/first")

    def empty_the_cache(self):
        shutil.rmtree(self.folder / "cache", ignore_errors=True)
        self._monkeypatch.setenv("QCSVM_CACHE", str(self.folder / "cache"))

    def run(self, name, *words):
        command("run", self.config, "--out", self.folder / name, *words)
        return self.folder / name

    def add_good(self, count, week=1):
        for number in range(count):
            save(self.photos / f"good/week{week}-{number}.png", plate((7, week, number)))

    def calls_of(self, owner, name):
        calls, work = [], getattr(owner, name)
        self._monkeypatch.setattr(owner, name, lambda *x: calls.append(x) or work(*x))
        return calls


@pytest.fixture
def product(request, tmp_path, tiny_network, monkeypatch):
    return Product(tmp_path, tiny_network, getattr(request, "param", 0), monkeypatch)


def out_of_fold(run):
    return {row["path"]: (row["fold"], row["score"]) for row in rows_of(run / "predictions.csv")}


def newer_photos(run):
    return summary_of(run)["fits"]["newer_photos"]


def raw_scores(run, photos):
    return [row["score"] for row in rows_of(command("predict", run / "model.qcsvm", photos))]


@pytest.mark.parametrize("product", [0, 6], indirect=True)
def test_a_few_more_good_photos_are_scored_by_the_folds_as_they_were(product):
    product.add_good(4)
    fits = product.calls_of(GoodPatches, "of")
    second = product.run("runs/second")
    # Only the saved model is fitted, and it learns from all.
    assert [len(examples.good) for examples, *_ in fits] == [FIRST + 4]
    assert out_of_fold(product.first).items() < out_of_fold(second).items()
    assert newer_photos(second) == 4 and "(4) without" in (second / "report.html").read_text()

    # The cache only saves time.
    product.empty_the_cache()
    assert out_of_fold(product.run("runs/third")) == out_of_fold(second)
    product.empty_the_cache()
    alone = product.run("elsewhere/run")
    assert newer_photos(alone) == 0
    assert raw_scores(alone, product.photos) == raw_scores(second, product.photos)


def test_the_folds_are_fitted_again_once_the_newer_photos_add_up(product):
    counts = []
    for week in range(3):
        product.add_good(4, week)
        counts.append(newer_photos(product.run(f"runs/week{week}")))
    assert counts[0] == 4 and counts[2] < 12


def test_a_new_variety_is_learnt_by_the_folds_too(product, monkeypatch):
    for number in range(8):
        save(product.photos / f"good/variety-{number}.png", plate((8, number))[:, ::-1])
    shutil.copytree(product.folder / "runs", product.folder / "unchecked")
    second = product.run("runs/second")
    monkeypatch.setattr("qcsvm.training.fitting.branch.newer_photos_differ", lambda *_: False)
    unchecked = product.run("unchecked/second")
    assert (newer_photos(second), newer_photos(unchecked)) == (0, 8)
    learnt, unknown = (
        [float(score) for path, (_, score) in out_of_fold(run).items() if "variety-" in path]
        for run in (second, unchecked)
    )
    assert np.median(learnt) < summary_of(product.first)["pass_below"] < min(unknown)


CHANGES = {
    "a new defect": lambda photos: save(photos / "bad/new.png", plate(99, (30, 30, 0))),
    "a new label": lambda photos: (photos / "good/3.png").rename(photos / "bad/was-good.png"),
    "a photo removed": lambda photos: (photos / "good/3.png").unlink(),
    "a damaged record": lambda x: (x.parent / "runs/first/.qcsvm/folds.json").write_text("{"),
    "another seed": lambda _: ("--set", "validation.seed=5"),
    "two parts that are one": lambda _: ("--set", r"data.group_pattern='(\d)\.png'"),
}


@pytest.mark.parametrize("product", [6], indirect=True)
@pytest.mark.parametrize("change", CHANGES)
def test_after_any_other_change_a_run_is_as_if_it_were_the_first(product, change):
    product.add_good(2)
    words = CHANGES[change](product.photos)
    words = words if isinstance(words, tuple) else ()
    second = product.run("runs/second", *words)
    product.empty_the_cache()
    assert out_of_fold(second) == out_of_fold(product.run("elsewhere/run", *words))
    assert newer_photos(second) == 0


def test_the_audit_decodes_and_matches_only_what_changed(product):
    decoded, matched = product.calls_of(Decoding, "read"), product.calls_of(Tiles, "match")
    before = command("audit", product.config).output
    assert not decoded and not matched and "near-copies" not in before
    # The name stays, and the content becomes another photo's.
    save(product.photos / "good/1.png", np.minimum(plate((0, 0, 0)), 253) + 2)
    after = command("audit", product.config).output
    assert len(decoded) == 1 and matched and "near-copies" in after
    product.empty_the_cache()
    assert command("audit", product.config).output == after


@pytest.mark.parametrize("product", [6], indirect=True)
def test_known_defects_have_the_scores_that_predict_gives_them(product, joint_run):
    for run in product.run("unguarded", "--set", "decision.review_unlike=false"), joint_run:
        known = [row for row in rows_of(run / "predictions.csv") if row["trained_score"]][:6]
        given = rows_of(command("predict", run / "model.qcsvm", *(row["path"] for row in known)))
        assert len(known) > 2
        expected = {row["path"]: pytest.approx(float(row["score"]), abs=1e-9) for row in given}
        assert {row["path"]: float(row["trained_score"]) for row in known} == expected


def test_the_photos_of_a_new_view_are_learnt_by_its_folds(product):
    for number in range(FIRST):
        (product.photos / f"good/{number}.png").rename(product.photos / f"good/{number}-top.png")
    for number in range(9):
        save(product.photos / f"good/{number}-side.png", plate((3, number)).T)
    patterns = r"data.view_pattern='(top|side)'", r"data.part_pattern='(\d+)-'"
    second = product.run("runs/second", "--set", patterns[0], "--set", patterns[1])
    assert newer_photos(second) == 0 and len(out_of_fold(second)) == FIRST + 9
