"""The two limits: that the rates asked for are met on new parts, and what a run says of them."""

import json
import shutil

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats
from support.common import command, rows_of, save, spot, summary_of, train, write_spots, write_table
from support.tiny_network import write_plates

import qcsvm
from qcsvm.core.verdicts import ReasonCode
from qcsvm.results.limits import DecisionRule, ExpectedRates, GoodScores, fit_decision
from qcsvm.results.shots import PartScores, Shots

USUAL = DecisionRule().completed(needs_targets=True)
RATES = {"max_false_reject_rate": 0.02, "max_review_rate": 0.04}
# Mixtures, as weights and their distributions.
SCORES = {
    "normal": [(1, stats.norm())],
    "log-normal": [(1, stats.lognorm(0.5))],
    "Student's t of 3 degrees": [(1, stats.t(3))],
    "a tenth is wider": [(0.9, stats.norm()), (0.1, stats.norm(0, 3))],
    "a tenth is higher": [(0.9, stats.norm()), (0.1, stats.norm(3))],
}
NONE = np.empty(0)


def parts_of(good, defective=NONE, objected=None, trained=NONE):
    return PartScores(good, defective, objected, np.array(trained, float))


def normal_scores(count):
    return stats.norm.ppf((np.arange(count) + 0.5) / count)


@pytest.mark.parametrize("count", [20, 60, 450])
@pytest.mark.parametrize("name", SCORES)
def test_the_rates_are_met_on_new_good_parts(name, count):
    """Of the 6%, one point is left to the guard. The rates are exact, given the limits."""
    random, shape, mixture = np.random.default_rng(0), (600, count), SCORES[name]
    draws = [each.rvs(shape, random_state=random) for _, each in mixture]
    samples = np.where(random.random(shape) < mixture[0][0], draws[0], draws[-1])
    decisions = [fit_decision(parts_of(good, objected=NONE), USUAL) for good in samples]
    limits = np.array([(each.pass_below, each.fail_from) for each in decisions])
    stopped, rejected = sum(weight * each.sf(limits) for weight, each in mixture).mean(axis=0)
    assert 0.035 < stopped < 0.0635 and 0.008 < rejected < 0.026


def test_with_many_parts_a_limit_is_the_empirical_quantile():
    good = stats.t(3).rvs(100_000, random_state=0)
    for share in 0.3, 0.06, 0.02, 0.005:
        assert GoodScores.of(good).limit(share) == pytest.approx(np.quantile(good, 1 - share), 0.02)


@pytest.mark.parametrize("count", [4, 8, 20, 60])
def test_one_wild_good_part_moves_no_limit(count):
    good = normal_scores(count)
    tame, wild = (fit_decision(parts_of(np.append(good[:-1], x)), USUAL) for x in (good[-1], 500))
    assert wild == tame and 1 < wild.pass_below < 3.5


def test_defects_that_hide_among_the_good_parts_are_stopped():
    decision = fit_decision(parts_of(np.append(normal_scores(60), [20, 25, 30])), USUAL)
    assert decision.pass_below < 2.5 and decision.fail_from < 4


@given(st.lists(st.floats(-50, 50), min_size=1, max_size=80), st.floats(1e-4, 0.4))
def test_a_smaller_share_never_has_a_lower_limit_and_equal_scores_pass(scores, share):
    good = GoodScores.of(np.array(scores))
    assert good.limit(share) >= good.limit(2 * share) > min(scores)
    assert good.share_from(good.limit(share)) <= max(share, 1 / (len(scores) + 1)) + 1e-9


def test_the_expected_rates_are_those_asked_for_with_what_the_guard_stops():
    good = normal_scores(200)
    quiet, busy, broken = (parts_of(good, objected=good[:x]) for x in (0, 4, 60))
    limits = [fit_decision(each, USUAL) for each in (quiet, busy, broken)]
    assert limits[0].pass_below < limits[1].pass_below < limits[2].pass_below < 1.9
    for parts, decision in zip((quiet, busy), limits, strict=False):
        expected = ExpectedRates.of(parts, decision)
        assert (expected.false_reject_rate, expected.not_passed_rate) == pytest.approx(
            (0.02, 0.06), abs=1e-4
        )
    assert ExpectedRates.of(broken, limits[2]).not_passed_rate > 0.2


def test_a_labelled_defect_lowers_the_limit_only_within_the_target():
    good = normal_scores(60)
    usual = fit_decision(parts_of(good, objected=NONE), USUAL).pass_below
    near = fit_decision(parts_of(good, objected=NONE, trained=[usual - 0.02, 0, np.inf]), USUAL)
    assert usual - 0.021 < near.pass_below < usual - 0.02
    assert GoodScores.of(good).share_from(near.pass_below) <= 0.06
    assert fit_decision(parts_of(good, objected=NONE, trained=[0]), USUAL).pass_below == usual


def test_an_escape_rate_sends_more_to_review_and_only_many_defects_raise_a_limit():
    good = normal_scores(200)
    usual = fit_decision(parts_of(good), USUAL)
    rule = USUAL.model_copy(update={"max_escape_rate": 0.05})
    strict = fit_decision(parts_of(good, normal_scores(30) + 3), rule)
    assert strict.pass_below < 3 + normal_scores(30)[0] and strict.fail_from == usual.fail_from
    assert fit_decision(parts_of(good, normal_scores(298) + 20), USUAL) == usual
    assert 5 < fit_decision(parts_of(good, normal_scores(299) + 20), USUAL).pass_below < 10


def test_either_rate_is_kept_for_parts_of_five_shots():
    rng, trials = np.random.default_rng(1), 500

    def shots_of(count, mean):
        return rng.normal(mean, 1, (count, 1)) + rng.normal(0, 0.3, (count, 5))

    shots, is_defective = Shots.of_one_view(np.arange(200).repeat(5)), np.arange(1000) >= 500
    worst_good, best_defective = shots_of(20_000, 0).max(axis=1), shots_of(20_000, 3).min(axis=1)
    escapes, rejects = [], []
    for _ in range(trials):
        scores = np.append(shots_of(100, 0), shots_of(100, 3))
        parts = PartScores.of(shots, scores, is_defective, None, scores * np.nan)
        by_escapes = fit_decision(parts, DecisionRule(max_escape_rate=0.05))
        by_rejects = fit_decision(parts, DecisionRule(max_false_reject_rate=0.05))
        escapes.append((best_defective < by_escapes.pass_below).mean())
        rejects.append((worst_good >= by_rejects.fail_from).mean())
    assert 0 < (np.array(escapes) > 0.05).sum() <= stats.binom.ppf(0.99, trials, 0.05)
    assert np.mean(rejects) == pytest.approx(0.05, abs=0.005)


@pytest.mark.slow
def test_a_patch_learner_gives_three_verdicts_and_no_accuracy(tmp_path, tiny_default_network):
    write_plates(tmp_path / "board", good=24, bad=0)
    config = tmp_path / "experiment.yaml"
    config.write_text("name: main <board>\ndata: {path: board}\nlearners: [nearest_good]\n")
    printed = command("run", config, "--out", tmp_path / "run").stdout
    summary, model = summary_of(tmp_path / "run"), tmp_path / "run/model.qcsvm"
    inspector = qcsvm.load(model)
    assert {key: summary[key] for key in RATES} == RATES and inspector.name == "main <board>"
    assert inspector.pass_below < inspector.fail_from == inspector.threshold == summary["threshold"]
    assert "expect about 2.0% to be called defective" in printed
    report, info = (tmp_path / "run/report.html").read_text(), command("info", model).stdout
    assert "main &lt;board&gt;" in report and "main <board>" in info
    write_plates(tmp_path / "new", good=6, bad=0, seed=1)
    tested = command("evaluate", model, tmp_path / "new").stdout
    assert not any("Accuracy" in text for text in (printed, report, info, tested))
    assert summary["cross_validation"]["accuracy"] is None


def test_each_verdict_has_its_reason_code(spots, tmp_path):
    run, model = train(tmp_path, spots, name="spot"), tmp_path / "typed.qcsvm"
    assert (summary_of(run)["pass_below"], summary_of(run)["fail_from"]) == (0, 0)
    faint = (spot(0, False) / 2 + spot(0, True) / 2).astype(np.uint8)
    photos = [spot(0, False), faint, spot(0, True), spot(0, True) // 2]
    paths = [save(tmp_path / f"new/{n}.png", pixels) for n, pixels in enumerate(photos)]
    (tmp_path / "new/4.png").write_bytes(b"no photo")
    middle = qcsvm.load(run / "model.qcsvm").inspect(paths[1]).score
    command(
        "threshold", run, "--pass-below", middle - 0.1, "--fail-from", middle + 0.1, "-o", model
    )
    printed = command("predict", model, tmp_path / "new", "--format", "jsonl", status=1).stdout
    lines = [json.loads(line) for line in printed.splitlines()]
    assert [x["verdict"] for x in lines] == ["good", "review", "defective", "review", "error"]
    codes = [x["reason_code"] for x in lines]
    assert ReasonCode(codes.pop(3)).is_unusable
    assert codes == ["", "uncertain", "high_score", "unreadable"]
    assert {x["product"] for x in lines} == {"spot"}
    assert list(rows_of(command("predict", model, paths[0]))[0]) == [
        *("path", "score", "verdict", "reason")
    ]


def test_a_labelled_defect_that_passes_is_named(tmp_path):
    data = write_spots(tmp_path / "photos", count=30)
    hidden = save(data / "bad/unseen.png", spot(999, False))
    run = train(tmp_path, data, [{"svm": {"C": 0.1, "sigma": 0.2}}], features=["norm_scale"])
    inspector, summary = qcsvm.load(run / "model.qcsvm"), summary_of(run)
    passing = [x for x in (data / "bad").iterdir() if inspector.inspect(x).verdict == "good"]
    assert passing == [hidden] and summary["passing_defects"] == ["bad/unseen.png"]
    assert any("unseen.png" in warning for warning in summary["warnings"])
    assert "passes 1 example" in (run / "report.html").read_text()
    assert "unseen.png" in command("threshold", run, "--fail-from", 0.5).stdout
    assert "unseen.png" not in command("threshold", run, "--pass-below", -9).stdout


@pytest.mark.parametrize("second", ["run", "beside"])
@pytest.mark.slow
def test_retraining_names_the_defects_whose_verdict_changed(tmp_path, second):
    data = write_spots(tmp_path / "photos", count=30)
    keys = {"features": ["norm_scale"], "decision": {"review_unlike": False}}
    first = train(tmp_path, data, **keys)
    assert summary_of(first)["retraining"] is None
    before = qcsvm.load(first / "model.qcsvm")
    for number in range(4):
        pixels = spot(700 + number, False)
        pixels[9:14, 14:20] -= 90
        assert before.inspect(save(data / f"bad/dark{number}.png", pixels)).verdict == "good"
    config = tmp_path / "experiment.yaml"
    printed = command("run", config, "--out", tmp_path / second, "--from", first).stdout
    found = summary_of(tmp_path / second)["retraining"]
    assert [x["path"] for x in found["better"]] == [f"bad/dark{n}.png" for n in range(4)]
    assert "4 better, 0 worse" in printed and "bad/dark0.png (good → defective)" in printed
    alone = tmp_path / "alone"
    command("run", config, "--out", alone)
    assert summary_of(alone)["retraining"] is None
    for name in ("grid.csv", "predictions.csv", "model.qcsvm"):
        assert (alone / name).read_bytes() == (tmp_path / second / name).read_bytes()
    wide = "--set", "decision.review_band=9"
    command("run", config, "--out", tmp_path / second, "--from", tmp_path / second, *wide)
    assert len(summary_of(tmp_path / second)["retraining"]["worse"]) == 34
    assert "34 worse" in (tmp_path / second / "report.html").read_text()


def test_a_run_that_cannot_be_compared_is_refused_before_training(spots, overlapping, tmp_path):
    first, out = train(tmp_path, spots, name="bracket"), tmp_path / "second"

    def refused(earlier, *changes):
        config = tmp_path / "experiment.yaml"
        return command("run", config, "--out", out, "--from", earlier, *changes, status=2).stderr

    assert "no summary.json" in refused(tmp_path)
    assert "not an inspection of photos" in refused(overlapping)
    assert "is for bracket and this config for hinge" in refused(first, "--set", "name=hinge")
    one_view = r"data.view_pattern=\.(png)"
    assert "those of this config are png" in refused(first, "--set", one_view)
    assert not out.exists()


@pytest.fixture(scope="module")
def overlapping(tmp_path_factory):
    folder = tmp_path_factory.mktemp("overlapping")
    values = np.random.default_rng(0).normal(size=(120, 2)) + np.arange(120)[:, None] % 2
    table = write_table(folder / "t.csv", values, ["good", "bad"] * 60)
    return train(folder, {"path": table, "good": "good"}, ["ridge"], decision=RATES)


def moved(run, *args):
    return json.loads(command("threshold", run, *args, "--format", "json").stdout)


def test_every_step_of_a_rate_moves_its_limit(overlapping):
    rates = 0.005, 0.02, 0.05, 0.1, 0.25
    found = [moved(overlapping, "--max-false-reject-rate", rate) for rate in rates]
    assert (np.diff([(x["pass_below"], x["fail_from"]) for x in found], axis=0) < 0).all()
    assert [x["moved"] for x in found] == [True, False, True, True, True]
    assert "Nothing moved" in command("threshold", overlapping, "--max-review-rate", 0.04).stdout
    wider, none = (moved(overlapping, "--max-review-rate", rate) for rate in (0.2, 0))
    assert wider["pass_below"] < wider["fail_from"] == none["pass_below"] == found[1]["fail_from"]


def test_the_trade_runs_from_strict_to_lenient(overlapping):
    rows, scored = moved(overlapping)["trade_offs"], rows_of(overlapping / "predictions.csv")
    assert [x["pass_below"] for x in rows] == sorted(x["pass_below"] for x in rows)
    assert rows[0]["escaped_parts"] == 0 == rows[-1]["not_passed_parts"]
    for row in rows:
        passed = [x["label"] for x in scored if float(x["score"]) < row["pass_below"]]
        assert (passed.count("bad"), 60 - passed.count("good")) == (
            row["escaped_parts"],
            row["not_passed_parts"],
        )


def test_limits_that_contradict_each_other_are_refused(overlapping):
    for words, message in (
        (["--pass-below", 2, "--fail-from", 1], "above --fail-from"),
        (["--pass-below", 2, "--max-review-rate", 0.1], "either rates"),
        (["--max-false-reject-rate", 0.6, "--max-review-rate", 0.5], "no part to pass"),
    ):
        assert message in command("threshold", overlapping, *words, status=2).stderr


@pytest.mark.parametrize("version", ["v1", "v2"])
def test_a_stored_run_takes_three_verdicts(version, tmp_path, request):
    run = shutil.copytree(request.config.rootpath / f"tests/fixtures/{version}/run", tmp_path / "r")
    found = moved(
        run, "--max-false-reject-rate", 0.1, "--max-review-rate", 0.2, "-o", tmp_path / "m"
    )
    inspector = qcsvm.load(tmp_path / "m")
    assert found["pass_below"] == inspector.pass_below < inspector.fail_from == found["fail_from"]


def test_a_probability_takes_the_lines_share_and_names_it(spots, spot_model, tmp_path):
    assert qcsvm.load(spot_model).inspect(spot(0, True)).probability is None
    run = train(tmp_path, spots, decision={"defect_share": 0.01})
    found = qcsvm.load(run / "model.qcsvm").inspect(spot(0, True))
    assert 0 < found.probability < 1 and found.defect_share == 0.01
