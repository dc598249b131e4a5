"""The manual against the product."""

import json
import re
import runpy
import shlex
import shutil

import pytest
from support.common import ROOT, command, rows_of, summary_of
from support.manual import text_of
from support.tiny_network import write_plates

import qcsvm
from qcsvm import estimators
from qcsvm.cli import cli
from qcsvm.core.verdicts import ReasonCode
from qcsvm.data.layouts import LAYOUTS
from qcsvm.experiment.config.reading import parse_config
from qcsvm.experiment.config.registry import LEARNERS, STEPS
from qcsvm.experiment.config.sections import SECTIONS
from qcsvm.svm.losses import LOSSES

PAGES = [ROOT / "README.md", ROOT / "data/README.md", *sorted((ROOT / "docs").glob("*.md"))]


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", text_of(page), re.S)


def calls_in(page):
    lines = "".join(blocks(page, "sh")).replace("\\\n", "").splitlines()
    return [shlex.split(line, comments=True)[1:] for line in lines if line.startswith("qcsvm ")]


@pytest.mark.slow
def test_the_walk_leads_from_photos_to_a_signed_sheet(tiny_default_network, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_plates(tmp_path / "photos", good=12, bad=0)
    for seed, folder in enumerate(("todays-parts", "incoming", "new-parts"), 1):
        write_plates(tmp_path / folder, good=3, bad=2, seed=seed)
    (tmp_path / "corrections.csv").write_text("path,label\nincoming/good/0.png,good\n")
    assert calls_in("README.md")[:2] == calls_in("docs/first-model.md")[:2]
    for words in calls_in("docs/first-model.md") + calls_in("docs/sign-off.md"):
        command(*words, *(["--once", "--port", 0] if words[0] == "watch" else []))
    assert len(text_of(tmp_path / "line-1.jsonl").splitlines()) == 5
    assert len(rows_of(command(*calls_in("README.md")[2]))) == 5
    assert "3 good and 2 defective" in text_of(tmp_path / "sign-off.html")


@pytest.mark.slow
def test_the_first_study_runs_and_prints_what_it_shows(tmp_path, monkeypatch):
    shutil.copytree(ROOT / "configs", tmp_path / "configs")
    monkeypatch.chdir(tmp_path)
    calls = calls_in("docs/first-study.md")
    printed = "".join(command(*words).output for words in calls)
    assert {"synth", "run", "sweep", "table", "figures", "reproduce"} == {x[0] for x in calls}
    # Another processor may change a digit, so only the words are compared.
    shown = "".join(blocks("docs/first-study.md", "text"))
    assert set(re.findall(r"[A-Za-z_]{4,}", shown)) <= set(re.findall(r"[A-Za-z_]{4,}", printed))
    assert summary_of(tmp_path / "runs/nested")["nested"]["error_percent"] < 10


@pytest.mark.slow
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


def options_of(each):
    """With those of a group's commands."""
    own = {name for x in each.params for name in (*x.opts, *x.secondary_opts)}
    return own.union(*map(options_of, getattr(each, "commands", {}).values()))


def table_rows(page):
    """The code words in the first cell of each row, and those in the whole row."""
    for line in text_of(f"docs/{page}.md").splitlines():
        if line.startswith("| `"):
            first = " ".join(re.findall(r"`([^`]+)`", line.split(" | ")[0]))
            yield re.findall(r"[\w-]+", first), line


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_the_options_that_are_shown_exist(page):
    for name, *words in calls_in(page):
        assert {x for x in words if re.match("--?[a-z]", x)} <= options_of(cli.commands[name])
    scripts = "".join(map(text_of, ROOT.glob("scripts/*.py")))
    for option in set(re.findall(r"`(--[\w-]+)", text_of(page))) - {"--help"}:
        assert option in options_of(cli) or f'"{option}"' in scripts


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
        ("commands", list(cli.commands)),
        ("data", list(LAYOUTS)),
        ("verdicts", list(filter(None, ReasonCode))),
        ("features", names_and_keys(STEPS)),
        ("learners", [*names_and_keys(LEARNERS), *LOSSES]),
        ("python", [*qcsvm.__all__, *estimators.__all__]),
    ],
)
def test_all_that_is_offered_is_documented(page, names):
    code = " ".join(re.findall(r"`+([^`]+)`+", text_of(f"docs/{page}.md")))
    assert sorted(set(names) - set(re.findall(r"[\w-]+", code))) == []


@pytest.mark.slow
def test_the_python_pages_examples_work(joints, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    shutil.copy(next((joints / "good").iterdir()), "part.png")
    (tmp_path / "experiment.yaml").write_text(json.dumps({"data": {"path": str(joints)}}))
    names = {}
    for block in blocks("docs/python.md", "python"):
        exec(block, names)
    assert names["result"].verdict == "good" and names["summary"]["chosen"]["C"] in (1, 10)


def test_the_reader_on_the_formats_page_gives_the_products_score(spot_model, spots):
    names = {}
    exec(*blocks("docs/formats.md", "python"), names)
    for photo in (spots / "good/0.png", spots / "bad/0.png"):
        expected = qcsvm.load(spot_model).inspect(photo).score
        assert names["score"](spot_model, photo) == pytest.approx(expected, abs=1e-9)


def test_the_extending_page_names_every_package_and_only_files_that_exist():
    text, source = text_of("docs/extending.md"), ROOT / "qcsvm"
    packages = {word for first, _ in table_rows("extending") for word in first}
    assert packages == {path.parent.name for path in source.glob("*/__init__.py")}
    for name in re.findall(r"`([\w/]+/|[\w/]+\.py)`", text):
        assert (source / name).exists() or (ROOT / name).exists(), name
