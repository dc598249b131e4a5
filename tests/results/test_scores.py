"""The table of scores: it is the same in memory and read back, in every format version."""

import json
import shutil
from dataclasses import replace

import numpy as np
import pytest
from support.common import ROOT, rows_of, train, write_spots

from qcsvm.data.parts import Grouping
from qcsvm.model.decision import Decision
from qcsvm.results.run_files import scores_csv
from qcsvm.results.saved_run import SavedRun
from qcsvm.results.scores import _unique_part_names


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    folder = tmp_path_factory.mktemp("scores")
    data = write_spots(folder / "photos", count=20)
    return SavedRun(train(folder, data, validation={"holdout": 0.3}), "")


def test_a_table_that_was_read_back_is_written_to_the_same_bytes(run):
    is_wrong = np.array([row["wrong"] == "true" for row in rows_of(run.path / "predictions.csv")])
    assert scores_csv(run.out_of_fold, is_wrong) == (run.path / "predictions.csv").read_bytes()
    assert scores_csv(run.holdout) == (run.path / "holdout.csv").read_bytes()


def test_pieces_of_a_table_join_up_to_it_again(run):
    table, order = run.holdout, np.random.default_rng(0).permutation(len(run.holdout))
    joined = table.take(order[:5]).followed_by(table.take(order[5:]))
    assert joined.figures == table.figures
    assert scores_csv(joined.take(np.argsort(order))) == scores_csv(table)


def test_an_objection_holds_only_in_its_own_case(run):
    scores, nan = np.array([-1.0, -1, -1, 1, 1, 1]), np.nan
    table = replace(
        run.holdout.take(np.arange(6)),
        outputs=scores[:, None],
        unusable_if_passing=scores * [nan, 1, nan, nan, 1, nan],
        unusable_if_failing=scores * [nan, nan, 1, nan, nan, 1],
    )
    verdicts = table.under(Decision()).verdicts.tolist()
    assert verdicts == ["good", "review", "good", "defective", "defective", "review"]


def test_parts_of_the_same_name_stay_apart():
    parts = np.array([0, 1, 0, 2])
    names = _unique_part_names(Grouping(parts, parts, ["a", "a", "a", "b"]), range(4))
    assert names.tolist() == ["a", "(2) a", "a", "b"]


@pytest.mark.parametrize("version", ["v1", "v2", "v3"])
def test_an_earlier_run_gives_the_verdicts_that_it_gave(version, tmp_path):
    folder = shutil.copytree(ROOT / "tests/fixtures" / version / "run", tmp_path / "run")
    table = SavedRun(folder, "").out_of_fold
    stored = [row["verdict"] for row in rows_of(folder / "predictions.csv")]
    assert table.verdicts.tolist() == table.under(table.model.decision).verdicts.tolist() == stored
    figures = json.loads((folder / "summary.json").read_text())["cross_validation"]
    assert table.figures.roc_auc == pytest.approx(figures["roc_auc"])
