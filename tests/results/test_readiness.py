"""The advice on how many parts to test, followed to the letter."""

import json
import re

import numpy as np
import pytest
from support.common import command, summary_of, train, write_table

TARGETS = {"max_escape_rate": 0.1, "max_false_reject_rate": 0.2}


def parts(path, good, defective, seed, distance=40):
    labels = ["good"] * good + ["bad"] * defective
    values = np.random.default_rng(seed).normal(0, 0.1 if seed else 1, (len(labels), 2))
    return write_table(path, values + distance * (np.array(labels) == "bad")[:, None], labels)


def run_on(folder, distance=40, **keys):
    table = parts(folder / "t.csv", 50, 25, 0, distance)
    return train(folder, {"path": table, "good": "good"}, ["ridge"], **{"decision": TARGETS} | keys)


def evaluated(run, good, defective):
    new = parts(run.parent / "new.csv", good, defective, 1)
    printed = command("evaluate", run / "model.qcsvm", new, "--format", "json").stdout
    return json.loads(printed)["readiness"]


@pytest.mark.parametrize("holdout", [0, 0.2])
def test_as_many_new_parts_as_a_run_asks_for_show_its_targets(tmp_path, holdout):
    run = run_on(tmp_path, validation={"holdout": holdout})
    statement = summary_of(run)["readiness"]["statement"]
    defective, good = map(int, re.findall(r"(\d+) defective and (\d+) good", statement)[-1])
    assert (defective, good) == (29, 14)
    assert evaluated(run, good, defective)["status"] == "shown"
    assert evaluated(run, good, defective - 1)["status"] == "not_shown_yet"
    assert evaluated(run, good - 1, defective)["status"] == "not_shown_yet"


def test_as_many_more_parts_as_an_evaluation_asks_for_show_the_targets(tmp_path):
    run = run_on(tmp_path)
    assert summary_of(run)["readiness"]["more_defective_parts"] == 29
    asked = evaluated(run, 5, 7)
    assert "tested together with these" in asked["statement"]
    good, defective = 5 + asked["more_good_parts"], 7 + asked["more_defective_parts"]
    assert evaluated(run, good, defective)["status"] == "shown"


def test_a_model_that_misses_is_told_what_to_try_before_how_many_parts_to_collect(tmp_path):
    decision = {"max_escape_rate": 0.01, "max_false_reject_rate": 0.02}
    run = run_on(tmp_path, distance=0.5, decision=decision, validation={"holdout": 0.4})
    readiness = summary_of(run)["readiness"]
    said = " ".join([readiness["statement"], *readiness["reasons"]])
    assert said.index("`qcsvm threshold RUN`") < said.index(f"{readiness['more_parts']:,} more")
