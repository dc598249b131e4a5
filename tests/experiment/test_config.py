import json
import re
from pathlib import Path

import jsonschema
import pytest
import yaml
from hypothesis import given, settings
from hypothesis import strategies as st
from support.common import ROOT, command, refusal

from qcsvm import ConfigError
from qcsvm.experiment.config.reading import parse_config, read_config
from qcsvm.vision.pipeline import Pipeline

DATA = "data: {path: photos}\n"
PAPER = (ROOT / "configs/paper.yaml").read_text(encoding="utf-8")
SHIPPED = sorted((ROOT / "configs").rglob("*.yaml"))


def parse(text, *overrides):
    return parse_config(text, "c.yaml", Path("/base"), overrides)


def test_numbers_are_numbers_and_labels_stay_as_typed():
    config = parse(
        "data: {path: 010, good: [no, on, 010, 1.10]}\n"
        "learners: [svm: {C: [1e-3, 1e3], sigma: 1, max_iterations: 1e4}]"
    )
    assert config.data.good == ("no", "on", "010", "1.10") and config.data.path.name == "010"
    assert [(each.C, each.max_iterations) for each in config.all_learners()] == [
        (1e-3, 1e4),
        (1e3, 1e4),
    ]
    assert parse(config.as_yaml()).data == config.data


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("validation:\n  folds: 3\n  folds: 4", "line 4: the key 'folds' is repeated"),
        ("validaton: {}", "line 2.*Did you mean 'validation'"),
        ("learners:\n  - svm:\n      sigmaa: 1", "line 4.*Did you mean 'sigma'"),
        ("learners: [svm: {c: 1}]", "Did you mean 'C'"),
        ("learners: [svn]", "Did you mean 'svm'"),
        ("learners:\n  - svm:\n    C: 1", "line 4.*Indent it further"),
        ("learners: [svm: {C: [1, -1]}]", "svm.C is '-1', but should be greater than 0"),
        ("learners: [svm: {C: .nan}]", "svm.C"),
        ("learners: [svm: {C: inf}]", "svm.C"),
        ("learners: [svm: {C: true}]", "svm.C"),
        ("learners: [svm: {C: []}]", "svm.C is an empty list"),
        ("learners: [svm: {sigma: wide}]", "svm.sigma.*number or 'auto'"),
        ("learners: [svm: {loss: generalized_hinge}]", "exponent u"),
        ("learners: [svm: {loss: generalized_hinge, u: 1}]", "svm.u"),
        ("learners: []", "learners is empty"),
        ("features: [fisher, patches]", "patches works on photos"),
        ("features: [crop]", "crop.width is missing"),
        ("features: [norm_scale: {by: 2}]", "takes no keys"),
        ("validation: {folds: 1}", "validation.folds"),
        ("validation: {holdout: 20%}", "share of 1"),
        ("validation:\n  holdout: 0,2", "with a point"),
        ("validation:\n\tfolds: 3", "line 3.*not tabs"),
        ("resources: {memory: 8}", "needs a unit"),
        ("validation: !!python/object/apply:os.getcwd []", "no meaning"),
    ],
)
def test_a_fault_is_named(text, message):
    with pytest.raises(ConfigError, match=message):
        parse(DATA + text)


def test_a_key_with_no_effect_is_pointed_out(caplog):
    assert parse(DATA + "learners: [svm: {u: 2.5}]").all_learners()[0].loss == "generalized_hinge"
    assert not caplog.text
    parse(DATA + "learners: [svm: {degree: 2}]")
    assert "svm.degree has no effect" in caplog.text


def test_a_wrong_config_stops_before_any_work(tmp_path):
    assert "svm.C" in refusal(tmp_path, "absent", [{"svm": {"C": 0}}], status=2)
    assert not (tmp_path / "run").exists()


def test_limits(tmp_path):
    laughs = "a0: &a0 [x, x]\n" + "".join(
        f"a{n}: &a{n} [{f'*a{n - 1},' * 9}]\n" for n in range(1, 12)
    )
    axis = list(range(1, 201))
    grid = f"{DATA}learners: [svm: {{C: {axis}, sigma: {axis}, nystrom: {axis}}}]"
    for text in (laughs, "a: &a [*a]", "a: " + "[" * 5000, grid, "#" * 1_000_001):
        (tmp_path / "c.yaml").write_text(text)
        assert "limit" in command("run", tmp_path / "c.yaml", status=2).stderr


def test_set_changes_a_key_by_name_or_by_position():
    config = parse(
        PAPER,
        *("learners.svm.C=[5]", "learners.0.svm.sigma=2", "learners[0].svm.loss=hinge"),
        *("features.fisher.threshold=[0.2, 0.3]", "decision.review_band=0.1", "data.path=here"),
        "data.include=*.png",
    )
    assert [(each.C, each.sigma) for each in config.all_learners()] == [(5, 2)]
    assert [each.parameters() for each in config.pipelines()] == [
        {"fisher.threshold": x} for x in (0.2, 0.3)
    ]
    assert (config.data.path, config.data.include) == (Path.cwd().resolve() / "here", "*.png")
    for wrong in ("learners.knn.k=1", "learners.3=svm", "validation.fold=3", "folds"):
        with pytest.raises(ConfigError, match="--set"):
            parse(PAPER, wrong)


@pytest.mark.parametrize("path", SHIPPED, ids=lambda path: path.name)
@pytest.mark.slow
def test_a_shipped_config_is_valid_and_so_is_its_filled_form(path):
    schema, config = json.loads(command("schema").stdout), read_config(path)
    for text in (path.read_text(encoding="utf-8"), config.as_yaml()):
        jsonschema.validate(yaml.safe_load(text), schema)
    again = parse(config.as_yaml())
    assert (again.pipelines(), set(again.all_learners())) == (
        config.pipelines() or [Pipeline(())],
        set(config.all_learners()),
    )


def test_the_schema_refuses_an_unknown_key():
    with pytest.raises(jsonschema.ValidationError):
        jsonschema.validate(
            yaml.safe_load(PAPER.replace("sigma", "sigmas")), json.loads(command("schema").stdout)
        )


PIECES = re.findall(r"\w+|\W", PAPER[PAPER.index("data:") :])
JUNK = st.sampled_from(
    [*"[]{}:,-&*!|>'\"%@?#\n\t\0 ", "null", "- ", "<<", "[[]]", "{a: b}", "1e999", "~x"]
)


@settings(max_examples=400)
@given(
    st.lists(st.tuples(st.integers(0, len(PIECES) - 1), JUNK | st.sampled_from(PIECES)), max_size=3)
)
def test_any_damage_gives_a_config_or_a_message(edits):
    pieces = [dict(edits).get(place, piece) for place, piece in enumerate(PIECES)]
    try:
        assert parse("".join(pieces)).all_learners()
    except ConfigError as error:
        assert str(error)
