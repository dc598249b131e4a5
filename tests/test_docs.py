"""The manual against the product."""

import json
import re
import runpy
import shlex
import shutil

import click
import pytest
from helpers import ROOT, command, rows_of, summary_of, train

import qcsvm
from qcsvm import estimators
from qcsvm.cli import cli
from qcsvm.features import STEPS
from qcsvm.learners import LEARNERS
from qcsvm.losses import LOSSES
from qcsvm.training.config.config import parse_config
from qcsvm.training.config.sections import SECTIONS

PAGES = [ROOT / "README.md", ROOT / "data/README.md", *sorted((ROOT / "docs").glob("*.md"))]


def text_of(page):
    return (ROOT / page).read_text(encoding="utf-8")


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", text_of(page), re.S)


def test_the_readmes_commands_work(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    command("synth", "photos", "--count", 60)
    command("synth", "todays-parts", "--count", 6, "--seed", 1)
    lines = [line for block in blocks("README.md", "sh") for line in block.splitlines()]
    calls = [shlex.split(line, comments=True) for line in lines if line.startswith("qcsvm ")]
    results = [command(*words[1:]) for words in calls]
    assert [words[1] for words in calls] == ["init", "run", "predict"]
    assert len(rows_of(results[-1])) == 6


def test_the_readmes_demo_works(tmp_path, monkeypatch):
    assert "python scripts/bootstrap.py demo" in text_of("README.md")
    shutil.copytree(ROOT / "configs", tmp_path / "configs")
    monkeypatch.chdir(tmp_path)
    for line in runpy.run_path(str(ROOT / "scripts/bootstrap.py"))["DEMO"]:
        command(*line.split())
    summary = summary_of(tmp_path / "runs/demo")
    assert summary["fits"]["certified_settings"] == 48 and summary["holdout"]["accuracy"] > 0.9


def anchors_of(page):
    headings = re.findall(r"^#+ (.+)", text_of(page), re.M)
    return {re.sub(r"[^\w -]", "", each.lower()).replace(" ", "-") for each in headings}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.relative_to(ROOT).as_posix())
def test_links_lead_somewhere_and_configs_are_valid(page):
    for link, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)", text_of(page)):
        target = page.parent / link if link else page
        assert target.exists() and (not anchor or anchor in anchors_of(target)), (link, anchor)
    for block in blocks(page, "yaml"):
        whole = block if re.search("^data:", block, re.M) else f"data: {{path: photos}}\n{block}"
        assert parse_config(whole, page.name, ROOT).all_learners()


def options_of(group):
    """Each command that is no group, with its options."""
    for name, each in group.commands.items():
        if isinstance(each, click.Group):
            yield from options_of(each)
        else:
            yield name, {max(x.opts, key=len) for x in each.params if isinstance(x, click.Option)}


def table_rows(page):
    """The code words in the first cell of each row, and those in the whole row."""
    for line in text_of(f"docs/{page}.md").splitlines():
        if line.startswith("| `"):
            first = " ".join(re.findall(r"`([^`]+)`", line.split(" | ")[0]))
            yield re.findall(r"[\w-]+", first), line


@pytest.mark.parametrize(("name", "offered"), list(options_of(cli)))
def test_a_commands_row_lists_its_options_and_no_others(name, offered):
    rows = [line for first, line in table_rows("commands") if first[0] == name]
    listed = {option for line in rows for option in re.findall(r"`(--[\w-]+)`", line)}
    assert rows and listed - {"--out"} == offered - {"--out"}


@pytest.mark.parametrize("section", SECTIONS)
def test_a_sections_table_has_a_row_for_each_key_and_no_other(section):
    table = text_of("docs/config.md").split(f"## `{section}`")[1].split("\n## ")[0]
    rows = [first for first, line in table_rows("config") if line in table]
    assert sorted(key for first in rows for key in first) == sorted(SECTIONS[section].defaults())


def names_and_keys(kinds):
    return [word for name, kind in kinds.items() for word in (name, *kind.defaults())]


@pytest.mark.parametrize(
    ("page", "names"),
    [
        ("features", names_and_keys(STEPS)),
        ("learners", [*names_and_keys(LEARNERS), *LOSSES]),
        ("python", [*qcsvm.__all__, *estimators.__all__]),
    ],
)
def test_all_that_is_offered_is_documented(page, names):
    code = " ".join(re.findall(r"`+([^`]+)`+", text_of(f"docs/{page}.md")))
    assert sorted(set(names) - set(re.findall(r"[\w-]+", code))) == []


def test_the_python_pages_examples_work(joints, joint_model, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    shutil.copy(joint_model, "model.qcsvm")
    shutil.copy(next((joints / "good").iterdir()), "part.png")
    (tmp_path / "experiment.yaml").write_text(json.dumps({"data": {"path": str(joints)}}))
    names = {}
    for block in blocks("docs/python.md", "python"):
        exec(block, names)
    assert names["result"].verdict == "good" and names["search"].best_score_ > 0.9


def test_the_reader_on_the_formats_page_gives_the_products_score(spot_model, spots):
    names = {}
    exec(*blocks("docs/formats.md", "python"), names)
    for photo in (spots / "good/0.png", spots / "bad/0.png"):
        expected = qcsvm.load(spot_model).inspect(photo).score
        assert names["score"](spot_model, photo) == pytest.approx(expected, abs=1e-9)


def test_the_extending_pages_loss_and_learner_work(spots, tmp_path, monkeypatch):

    names = {}
    for block in blocks("docs/extending.md", "python"):
        exec(block, names)
    monkeypatch.setitem(LOSSES, "smooth_hinge", names["SmoothHinge"]())
    monkeypatch.setitem(LEARNERS, "centroid", names["Centroid"])
    learners = [{"svm": {"loss": "smooth_hinge", "C": 100, "sigma": 0.2}}, "centroid"]
    grid = rows_of(train(tmp_path, spots, learners) / "grid.csv")
    assert [(row["error_percent"], row["converged"]) for row in grid] == [("0", "true")] * 2
