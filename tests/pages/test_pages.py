"""What the report, the comparison and the sheet say, and how they fit a screen."""

import re

import pytest
from scipy.stats import beta
from support.browser import DESKTOP, PHONE, TABLET, resize, scrolls_sideways, visit
from support.common import command, rows_of, save, spot, summary_of, train, write_spots

from qcsvm.core.text import bound
from qcsvm.model.file import read_model

NAME = "main-board"


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    """Train with some wrong labels, so that both cross-validation and holdout have mistakes."""
    folder = tmp_path_factory.mktemp("pages") / ("a_long_name_with_no_space_" * 3)
    photos = write_spots(folder / "photos", count=50)
    for number in range(20):
        save(photos / f"good/spotted_{number}.png", spot((7, number), True))
    learners = [{"svm": {"C": [0.3, 1], "sigma": [0.1, 0.2, 0.3, 0.5, 1, 2, 3, 5]}}]
    sections = {"validation": {"holdout": 0.2}, "decision": {"review_band": 0.1}}
    return train(folder, photos, learners, name=NAME, **sections)


@pytest.fixture(scope="module")
def comparison(run):
    """Evaluate on five defects that pass, three that are caught, and two in unusable photos."""
    folder, strict = run.parent / "new", run.parent / "strict.qcsvm"
    write_spots(folder, [("good", False), ("bad", True)], count=3, seed=5)
    for number in range(5):
        save(folder / f"bad/faint_{number}.png", spot((8, number), False))
    for number in range(2):
        save(folder / f"bad/dark_{number}.png", spot((9, number), False) // 40)
    command("threshold", run, "--review-band", 0.9, "-o", strict)
    command("compare", run, strict, folder, "-o", run.parent / "comparison.html")
    return run.parent / "comparison.html"


@pytest.fixture(scope="module")
def sheet(run):
    command("sign-off", run, "-o", run.parent / "sheet.html")
    return run.parent / "sheet.html"


def words_in(element):
    return " ".join(element.text.split())


@pytest.mark.slow
def test_each_page_fits_each_screen_and_names_the_product_and_its_limits(
    driver, run, comparison, sheet
):
    decision = read_model(run / "model.qcsvm").model.decision
    for page in (run / "report.html", comparison, sheet):
        visit(driver, page)
        words = words_in(driver.find_element("tag name", "body"))
        assert NAME in driver.title and NAME in words and decision.rule in words
        for size in (PHONE, TABLET, DESKTOP):
            resize(driver, size)
            assert not scrolls_sideways(driver), (page.name, size)


def test_a_gallery_agrees_with_the_figures_and_shows_every_case(driver, run):
    visit(driver, run / "report.html")
    summary = summary_of(run)
    tile = words_in(driver.find_element("xpath", "//*[@class='tile'][contains(., 'False rej')]"))
    assert "in the holdout" in tile and f"{summary['holdout']['rejected_parts']} of" in tile
    for side, where, file in (
        ("holdout", "in the holdout", "holdout.csv"),
        ("cross_validation", "in cross-validation", "predictions.csv"),
    ):
        gallery = driver.find_element("xpath", f"//section[h3='False rejects {where}']")
        for folded in gallery.find_elements("tag name", "summary"):
            folded.click()
        rows = rows_of(run / file)
        names = {x["path"] for x in rows if (x["label"], x["verdict"]) == ("good", "defective")}
        assert len(names) == summary[side]["rejected_parts"] > 0
        assert f"{len(names)} part" in gallery.text
        assert gallery.text.count("verdict defective") == len(names)
        assert set(re.findall(r"good/(\w+\.png)", gallery.text)) == {
            name.rpartition("/")[2] for name in names
        }
    assert len(gallery.find_elements("tag name", "img")) == len(names) > 6


def test_a_comparison_names_its_data_and_counts_the_defective_parts_one_way(driver, comparison):
    visit(driver, comparison)
    words = words_in(driver.find_element("tag name", "body"))
    assert f"3 good and 10 defective parts from {comparison.with_name('new')}," in words
    row = words_in(driver.find_element("xpath", "//tr[th='Escapes']"))
    assert re.findall(r"of (\d+)", row) == ["10", "10"]
    # The two parts in unusable photos must not lower the bound.
    assert row.startswith(f"Escapes 5 of 10 at most {bound(beta.ppf(0.95, 6, 3))}")


def test_unreadable_photos_hide_no_broken_limit(driver, run, tmp_path):
    photos = write_spots(tmp_path / "new", [("good", False), ("bad", False)], count=3, seed=4)
    for number in range(7):
        (photos / f"bad/broken_{number}.png").write_bytes(b"no photo")
    args = "--max-escape-rate", 0, "--sheet", tmp_path / "sheet.html"
    command("evaluate", run / "model.qcsvm", photos, *args, status=1)
    visit(driver, tmp_path / "sheet.html")
    failed = words_in(driver.find_element("class name", "answer"))
    assert "The escape rate is 100.00%, above the limit" in failed and "7 photos" in failed


def test_each_field_to_sign_is_a_closed_box_that_holds_its_caption(driver, sheet):
    visit(driver, sheet)
    fields = driver.find_elements("css selector", ".signatures td")
    assert [x.text for x in fields[1:]] == ["Name", "Signature", "Date"] * 2
    for field in fields:
        sides = "top", "left", "bottom", "right"
        edges = (field.value_of_css_property(f"border-{side}-style") for side in sides)
        assert set(edges) == {"solid"} and field.size["height"] > 40
