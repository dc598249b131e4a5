"""The review page, in real browsers."""

import csv
import shutil
from pathlib import Path

import pytest
from support.browser import DESKTOP, PHONE, TABLET, press, scrolls_sideways, text_of, touch, visit
from support.common import (
    ROOT,
    command,
    photo_of,
    rows_of,
    save,
    spot,
    train,
    wait_until,
    write_spots,
)
from support.review import cards_of

from qcsvm.core.errors import QcsvmError
from qcsvm.data.catalogue import Catalogue
from qcsvm.data.corrections import corrected
from qcsvm.data.source import DataSource

pytestmark = pytest.mark.slow

selenium = pytest.importorskip("selenium.webdriver")
Keys = selenium.Keys

HOSTILE = "=<img src=x onerror=alert(1)>&'é"
LONG_NAME = "station_07_camera_top_2026-03-14T10-22-31_lot_884213_part_000417"


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    folder = tmp_path_factory.mktemp("review")
    write_spots(folder / "photos", [("good", False), (HOSTILE, True)], count=15)
    save(folder / f"photos/good/{LONG_NAME},;.png", spot(77, True))
    return train(folder, folder / "photos", [{"svm": {"C": 1}}])


@pytest.fixture
def page(run, tmp_path):
    command("review", run, "-o", tmp_path / "page.html")
    return tmp_path / "page.html"


def labels_in(driver):
    marks = "[...document.querySelectorAll('#list span:last-child')]"
    return driver.execute_script(f"return {marks}.map((x) => x.textContent).filter(Boolean)")


def button(driver, words):
    found = driver.find_elements("xpath", f"//button[contains(., '{words}')]")
    return [each for each in found if each.is_displayed()][-1]


def centre_of(element):
    box = element.rect
    return box["x"] + box["width"] / 2, box["y"] + box["height"] / 2


def saved_file(driver, downloads):
    press(driver, "s")
    file = downloads / "corrections.csv"
    wait_until(lambda: file.exists() and file.stat().st_size, 30)
    return file


def test_the_page_labels_undoes_remembers_and_saves(driver, downloads, run, page, tmp_path):
    visit(driver, page)
    press(driver, "1gu", "n", '+new, "kind"', Keys.ENTER, "gz")
    assert text_of(driver, "progress").startswith("4 of 31 labelled, not saved")
    driver.refresh()
    assert text_of(driver, "own-title") == "Photo 5 of 31"
    press(driver, "2z", Keys.LEFT * 3, Keys.DELETE, "z")
    photo, good, heat = (driver.find_element("id", x) for x in ("photo", "good", "heat"))
    width, was_shown = photo.size["width"], heat.is_displayed()
    press(driver, "m++")
    assert width > 400 and heat.is_displayed() != was_shown
    assert photo.size["width"] == good.size["width"] == pytest.approx(2.25 * width, abs=2)
    saved = shutil.copy(saved_file(driver, downloads), tmp_path)
    assert HOSTILE in text_of(driver, "kinds") and HOSTILE in text_of(driver, "list")
    assert len(driver.find_elements("tag name", "img")) == 3
    labels = [HOSTILE, "good", "unusable", '+new, "kind"']
    as_text = [f"'{labels[0]}", *labels[1:3], f"'{labels[3]}"]
    assert [row["label"] for row in rows_of(Path(saved))] == as_text
    again = train(tmp_path, {"path": run.parent / "photos", "corrections": saved})
    # A path or a label that starts like a formula is written behind an apostrophe.
    rows = [
        {column: cell.removeprefix("'") for column, cell in row.items()}
        for row in rows_of(again / "predictions.csv")
    ]
    found = {str(photo_of(again, row)): row["label"] for row in rows}
    assert [found.get(card["path"], "unusable") for card in cards_of(page)[:4]] == labels


def test_two_pages_of_one_growing_log_share_nothing(driver, spot_model, tmp_path):
    log = tmp_path / "log"
    for day in (1, 2):
        folder = write_spots(tmp_path / f"day{day}", count=3, seed=day)
        command("watch", spot_model, folder, "--once", "--settle", 0, "--log", log)
        command("review", log, "-o", tmp_path / f"{day}.html")
    visit(driver, tmp_path / "1.html")
    press(driver, "dddg")
    visit(driver, tmp_path / "2.html")
    assert text_of(driver, "own-title") == "Photo 1 of 12" and not labels_in(driver)
    press(driver, "zzuzz")
    visit(driver, tmp_path / "1.html")
    assert labels_in(driver) == [*["defective"] * 3, "good"]
    assert text_of(driver, "own-title") == "Photo 5 of 6"


def test_undo_takes_back_the_last_step_and_redo_repeats_it(driver, page):
    visit(driver, page)
    press(driver, "gu", Keys.LEFT * 2, "g", "z")
    assert labels_in(driver) == ["good", "unusable"]
    assert text_of(driver, "own-title") == "Photo 1 of 31"
    press(driver, "zz")
    assert labels_in(driver) == []
    driver.refresh()
    press(driver, "yy")
    assert labels_in(driver) == ["good", "unusable"]
    press(driver, "z1y")
    assert labels_in(driver) == ["good", HOSTILE]


@pytest.mark.parametrize("key", ["z", "u"])
def test_a_key_that_is_held_acts_once(driver, page, key):
    visit(driver, page)
    press(driver, "gggg")
    held = "document.body.dispatchEvent(new KeyboardEvent('keydown', arguments[0]))"
    for number in range(5):
        driver.execute_script(held, {"key": key, "repeat": number > 0, "bubbles": True})
    assert len(labels_in(driver)) == {"z": 3, "u": 5}[key]


def test_a_double_click_labels_one_photo(driver, page):
    visit(driver, page)
    selenium.ActionChains(driver, duration=0).double_click(button(driver, "unusable")).perform()
    assert labels_in(driver) == ["unusable"] and text_of(driver, "own-title") == "Photo 2 of 31"


def test_the_dialog_takes_only_what_training_reads_as_a_kind_of_defect(driver, page, tmp_path):
    no_kinds = ["n/a", "?", "-", "NULL", "ok", "O.K.", "unknown", "not sure", "none", "Fine"]
    no_kinds += ["goood", "unusabel", "review", "no defect", "good part", "to do", "looks fine"]
    kinds = ["scratch", "fine crack", "Lötbrücke", "划痕", "wood chip", "12", "not soldered"]
    visit(driver, page)
    typed = """
        if (!document.querySelector("dialog[open]")) document.getElementById("new-kind").click();
        const field = document.getElementById("kind");
        field.value = arguments[0];
        field.form.requestSubmit();"""
    for words in [*kinds, *no_kinds]:
        driver.execute_script(typed, words)
    assert labels_in(driver) == kinds
    assert "looks fine" in text_of(driver, "kind-dialog")
    button(driver, "Cancel").click()
    assert not driver.find_element("id", "kind-dialog").is_displayed()

    def read_as(label):
        sheet = tmp_path / "corrections.csv"
        with sheet.open("w", encoding="utf-8", newline="") as file:
            csv.writer(file).writerows([("path", "label"), (cards_of(page)[0]["path"], label)])
        source = DataSource(path=tmp_path, corrections=(sheet,))
        try:
            return corrected(Catalogue(()), source, 1).photos[0].label
        except QcsvmError:
            return None

    assert [read_as(words) for words in [*kinds, *no_kinds]] == kinds + [None] * len(no_kinds)


def test_a_mistyped_kind_is_removed_and_its_photos_stay_defective(driver, page):
    visit(driver, page)
    press(driver, "n", "scrtach", Keys.ENTER, "2", "n")
    button(driver, "Remove").click()
    assert labels_in(driver) == ["defective"] * 2 and "scrtach" not in text_of(driver, "kinds")
    press(driver, "z")
    assert labels_in(driver) == ["scrtach"] * 2
    press(driver, "zz")
    assert "scrtach" not in text_of(driver, "kinds")


def test_a_kind_is_kept_when_confirmed_and_can_be_put_back_to_defective(driver, page):
    visit(driver, page)
    first = next(n for n, card in enumerate(cards_of(page)) if card["label"] == HOSTILE)
    press(driver, Keys.RIGHT * first, "d")
    assert labels_in(driver) == [HOSTILE]
    press(driver, Keys.LEFT, "d")
    assert labels_in(driver) == ["defective"]
    press(driver, Keys.LEFT, Keys.DELETE, "n", "Defective", Keys.ENTER)
    assert labels_in(driver) == ["defective"]


def test_save_claims_only_what_the_page_knows(driver, downloads, page):
    visit(driver, page)
    press(driver, "gg")
    saved_file(driver, downloads)
    assert "was asked to save" in text_of(driver, "message")
    assert "check your downloads" in text_of(driver, "progress")
    press(driver, "z")
    assert "not saved" in text_of(driver, "progress")


@pytest.mark.parametrize("size", [PHONE, TABLET, TABLET[::-1], DESKTOP], ids=str)
def test_names_are_whole_and_buttons_are_large_and_stay_in_place(driver, page, size):
    places = """return Object.fromEntries([...document.querySelectorAll("button")]
        .filter((x) => x.offsetParent).map((x) => [x.id || x.textContent,
        [x.offsetLeft, x.offsetTop, x.offsetWidth, x.offsetHeight]]))"""
    cut_off = """return [...document.querySelectorAll("h1, figcaption, button, #list span")]
        .filter((x) => x.scrollWidth > x.clientWidth + 1).map((x) => x.textContent)"""
    visit(driver, page, size)
    before = driver.execute_script(places)
    assert min(min(place[2:]) for place in before.values()) >= 44
    for keys in (
        "g",
        "m",
        ("n", "porosity near the gate", Keys.ENTER),
        ("n", "b", Keys.ENTER),
    ):
        assert not driver.execute_script(cut_off) and not scrolls_sideways(driver)
        panes = [each.size for each in driver.find_elements("class name", "pane")]
        assert panes[0] == pytest.approx(panes[1], abs=1)
        press(driver, *keys)
        assert driver.execute_script(places).items() >= before.items()


def test_two_fingers_zoom_and_one_moves_both_photos(driver, page):
    visit(driver, page, TABLET)
    photo, good = (driver.find_element("id", x) for x in ("photo", "good"))
    (x, y), width = centre_of(photo), photo.size["width"]
    touch(driver, *([(x + side * apart, y) for apart in (40, 80, 120)] for side in (-1, 1)))
    wait_until(lambda: photo.size["width"] == pytest.approx(3 * width, rel=0.02), 5)
    lefts = [each.location["x"] + 60 for each in (photo, good)]
    touch(driver, [(x, y), (x + 30, y), (x + 60, y)])
    wait_until(lambda: [z.location["x"] for z in (photo, good)] == pytest.approx(lefts, abs=2), 5)


def test_the_legend_says_what_the_colours_and_the_box_mean(driver, page, tmp_path):
    fixtures, verdicts = ROOT / "tests/fixtures/v2", tmp_path / "verdicts.csv"
    model, mapped = fixtures / "places.qcsvm", tmp_path / "mapped.html"
    verdicts.write_text(command("predict", model, fixtures / "parts/bad/1.png").stdout)
    command("review", verdicts, "--model", model, "-o", mapped)
    visit(driver, mapped)
    assert all(x in text_of(driver, "legend") for x in ("Defect map", "beyond", "suspect place"))
    visit(driver, page)
    assert not text_of(driver, "legend")
    press(driver, "m")
    assert "not the model" in text_of(driver, "legend")
