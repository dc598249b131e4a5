"""The two limits: that the rates asked for are met on new parts, and what a run says of them."""

import itertools
import json
import re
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


def parts_of(good, defective=NONE, objected=None, trained=None, z_scores=0):
    """One shot of each part. The guard, if there is one, stops the first `objected` good parts."""
    scores = np.append(good, defective)
    rows, trained_scores = np.arange(len(scores)), np.full(len(scores), np.nan)
    trained_scores[len(good) :] = np.nan if trained is None else trained
    objections = None if objected is None else (rows < objected, rows < 0)
    shots = Shots.of_one_view(rows)
    return PartScores.of(shots, scores, rows >= len(good), objections, trained_scores, z_scores)


def normal_scores(count):
    return stats.norm.ppf((np.arange(count) + 0.5) / count)


@pytest.mark.parametrize("count", [20, 60, 450])
@pytest.mark.parametrize("name", SCORES)
def test_the_rates_are_met_on_new_good_parts(name, count):
    """Of the 6%, one point is left to the guard. The rates are exact, given the limits."""
    random, shape, mixture = np.random.default_rng(0), (300, count), SCORES[name]
    draws = [each.rvs(shape, random_state=random) for _, each in mixture]
    samples = np.where(random.random(shape) < mixture[0][0], draws[0], draws[-1])
    decisions = [fit_decision(parts_of(good, objected=0), USUAL) for good in samples]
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


def test_what_the_guard_stops_is_taken_from_the_review_rate_up_to_a_half():
    good = normal_scores(200)
    quiet, busy, broken = (parts_of(good, objected=count) for count in (0, 4, 60))
    limits = [fit_decision(each, USUAL) for each in (quiet, busy, broken)]
    assert limits[0].pass_below < limits[1].pass_below < limits[2].pass_below < 1.9
    assert ExpectedRates.of(broken, limits[2]).not_passed_rate > 0.3


# The shape of a patch learner's scores on good parts: a median of -0.3, and a long upper tail.
Z_SCORES = stats.lognorm(0.4, loc=-2.7, scale=2.4)


def test_on_the_usual_scale_few_parts_give_steady_limits():
    random = np.random.default_rng(0)
    samples = Z_SCORES.rvs((200, 20), random_state=random)
    own, drawn = (
        np.array([fit_decision(parts_of(x, objected=0, z_scores=z), USUAL) for x in samples])
        for z in (0, 1)
    )
    own_limits, limits = ([each.pass_below for each in found] for found in (own, drawn))
    assert np.std(limits) < np.std(own_limits) / 8
    assert 0.02 < Z_SCORES.sf(limits).mean() < 0.06
    assert Z_SCORES.sf([each.fail_from for each in drawn]).mean() < 0.02
    defects = stats.norm(4, 1)
    assert defects.cdf(limits).mean() < defects.cdf(own_limits).mean() / 2


@pytest.mark.parametrize("spread", [0.5, 3])
def test_many_parts_outweigh_the_usual_scale(spread):
    decision = fit_decision(parts_of(spread * normal_scores(20_000), z_scores=1), USUAL)
    assert stats.norm(0, spread).sf(decision.pass_below) == pytest.approx(0.06, abs=0.005)


@pytest.mark.parametrize("good", [[0], [-1, 24], [-1, 0, 1, 30, 40], [0, 1] * 10 + [25] * 5])
def test_wild_scores_of_a_few_parts_let_no_plain_defect_pass(good):
    decision = fit_decision(parts_of(np.array(good, float), z_scores=1), USUAL)
    assert 1.9 < decision.pass_below < 2.7 and decision.fail_from < 9


def test_several_regions_share_the_rates():
    good = Z_SCORES.rvs((60, 6), random_state=0).max(axis=1)
    decision = fit_decision(parts_of(good, z_scores=6), USUAL)
    assert 0.01 < 1 - Z_SCORES.cdf(decision.pass_below) ** 6 < 0.06


@pytest.mark.parametrize("count", [20, 200])
def test_the_forecast_is_right_on_average_and_its_range_holds_the_truth(count):
    found, truths = [], []
    for good in np.random.default_rng(0).normal(size=(300, count)):
        decision = fit_decision(parts := parts_of(good), USUAL)
        found.append(ExpectedRates.of(parts, decision))
        truths.append(stats.norm.sf(decision.pass_below))
    estimates = [each.not_passed_rate for each in found]
    low, high = np.transpose([each.not_passed_range for each in found])
    assert np.mean(estimates) == pytest.approx(np.mean(truths), abs=0.015)
    assert np.mean((low <= truths) & (truths <= high)) >= 0.9


def test_the_forecast_shows_a_target_that_will_be_missed():
    parts = parts_of(np.append(normal_scores(15), [24] * 5), z_scores=1)
    expected = ExpectedRates.of(parts, fit_decision(parts, USUAL))
    assert expected.not_passed_rate == 5.5 / 21 and expected.not_passed_range[0] > 0.06


def test_a_labelled_defect_lowers_the_limit_only_within_the_rates():
    good = normal_scores(60)

    def limit(*defective, **keys):
        return fit_decision(parts_of(good, np.array(defective), z_scores=1, **keys), USUAL)

    assert limit().pass_below > 1.75
    assert limit(1.7, 0, 9).pass_below == pytest.approx(1.7, abs=1e-5) and limit(0) == limit()
    assert limit(9, trained=1.7).pass_below == pytest.approx(1.7, abs=1e-5)


@pytest.mark.parametrize("z_scores", [0, 1])
def test_the_limits_lie_in_a_gap_and_leave_room_for_fainter_defects(z_scores):
    good = normal_scores(100)
    decision = fit_decision(parts_of(good, 30 + normal_scores(20), z_scores=z_scores), USUAL)
    assert good.max() + 1 < decision.pass_below < 5 < decision.fail_from < 20
    few = np.array([-1.0, -0.5, 0, 0.5, 1])
    decision = fit_decision(parts_of(few, np.array([1.2, 8]), z_scores=z_scores), USUAL)
    assert decision.pass_below == 1.1


def test_a_single_limit_lies_in_the_gap_too():
    parts = parts_of(np.array([-1.0, -0.9, -0.2]), np.array([0.6, 1.0, 1.1]))
    decision = fit_decision(parts, DecisionRule(max_false_reject_rate=0.01))
    assert decision.pass_below == decision.fail_from == pytest.approx(0.2)


@pytest.mark.parametrize("count", [10, 58, 59, 200])
def test_an_escape_rate_has_the_last_word_with_a_single_limit(count):
    defective = 2 + normal_scores(count)
    rule = DecisionRule(max_escape_rate=0.05, max_false_reject_rate=0.02)
    decision = fit_decision(parts_of(normal_scores(100), defective), rule)
    assert decision.passes(defective).mean() <= 0.05


def test_an_escape_rate_is_not_spent_where_it_spares_no_good_part():
    good, defective = normal_scores(100), 30 + 5 * normal_scores(500)
    decision = fit_decision(parts_of(good, defective), DecisionRule(max_escape_rate=0.05))
    assert good.max() < decision.pass_below < defective.min()


def test_a_few_defects_never_raise_the_limit_for_passing():
    good = normal_scores(60)
    usual = fit_decision(parts_of(good, z_scores=1), USUAL)
    for count in 1, 5:
        assert fit_decision(parts_of(good, np.full(count, 40), z_scores=1), USUAL) == usual


def test_an_escape_rate_sends_more_to_review():
    good = normal_scores(200)
    usual = fit_decision(parts_of(good), USUAL)
    rule = USUAL.model_copy(update={"max_escape_rate": 0.05})
    strict = fit_decision(parts_of(good, normal_scores(30) + 3), rule)
    assert strict.pass_below < 3 + normal_scores(30)[0] and strict.fail_from == usual.fail_from


@pytest.mark.parametrize(("parts", "noise"), [(100, 0.1), (100, 1), (4, 10)])
def test_rejects_go_by_one_shot_and_escapes_by_the_worst(parts, noise):
    random, trials, repeats = np.random.default_rng(1), 200, 500 // parts

    def shots_of(count, mean):
        return random.normal(mean, 1, (count, 1)) + random.normal(0, noise, (count, repeats))

    shots = Shots.of_one_view(np.arange(parts + 100).repeat(repeats))
    best_defective = shots_of(5000, 1).min(axis=1)
    escapes, rejects = [], []
    for _ in range(trials):
        scores = np.append(shots_of(parts, 0), shots_of(100, 1))
        found = PartScores.of(shots, scores, shots.parts >= parts, None, scores * np.nan)
        by_escapes = fit_decision(found, DecisionRule(max_escape_rate=0.05))
        by_rejects = fit_decision(found, DecisionRule(max_false_reject_rate=0.05))
        escapes.append((best_defective < by_escapes.pass_below).mean())
        rejects.append(stats.norm(0, np.hypot(1, noise)).sf(by_rejects.fail_from))
    assert (np.array(escapes) > 0.05).sum() <= stats.binom.ppf(0.99, trials, 0.05)
    assert np.mean(rejects) == pytest.approx(0.05, abs=0.007)


@given(st.lists(st.tuples(st.integers(0, 2), st.integers(0, 2)), min_size=1, max_size=10))
def test_a_shots_weight_is_its_share_of_all_choices_of_one_shot_a_view(cells):
    parts, views = np.transpose(cells)
    scores, expected = np.random.default_rng(0).random(len(cells)), np.zeros(len(cells))
    for part in set(parts):
        by_view = [np.flatnonzero((parts == part) & (views == view)) for view in range(3)]
        choices = list(itertools.product(*filter(len, by_view)))
        for choice in choices:
            expected[max(choice, key=scores.item)] += 1 / len(choices)
    assert Shots(parts, views, 3).chances_to_decide(scores) == pytest.approx(expected)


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
    low, high = summary["expected"]["not_passed_range"]
    assert f"(between {low:.1%} and {high:.1%}) not to pass" in printed
    report, info = (tmp_path / "run/report.html").read_text(), command("info", model).stdout
    assert "main &lt;board&gt;" in report and "main <board>" in info
    write_plates(tmp_path / "new", good=6, bad=0, seed=1)
    tested = command("evaluate", model, tmp_path / "new").stdout
    assert not any(re.search(r"ccuracy \d", text) for text in (printed, report, info, tested))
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
    assert "1 training example labelled defective" in (run / "report.html").read_text()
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


def test_limits_typed_by_hand_keep_the_targets(tmp_path):
    values = np.random.default_rng(0).normal(size=(120, 2)) + 40 * (np.arange(120)[:, None] % 2)
    table = write_table(tmp_path / "t.csv", values, ["good", "bad"] * 60)
    targets = RATES | {"max_escape_rate": 0.1}
    run = train(tmp_path, {"path": table, "good": "good"}, ["ridge"], decision=targets)
    typed = moved(run, "--pass-below", 0.1)
    assert {key: typed[key] for key in targets} == targets
    assert typed["readiness"]["max_escape_rate"] == 0.1
    flawless = [x for x in typed["trade_offs"] if not x["escaped_parts"] + x["not_passed_parts"]]
    assert sum(-0.6 < x["pass_below"] < 0.6 and not x["rule"] for x in flawless) >= 3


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
