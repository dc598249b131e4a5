"""Regions on a located part, the sizes of marks, and the page on which regions are drawn."""

import io
import json

import numpy as np
import pytest
import yaml
from PIL import Image
from support.boards import CHIP, LAMP, photo, photos, poses, write_boards
from support.browser import PHONE, press, scrolls_sideways, text_of, touch, visit
from support.common import command, refusal, save, train, write_config

import qcsvm
from qcsvm.model.branch import without_small_marks
from qcsvm.vision.patch_extractor import PatchExtractor

pytestmark = pytest.mark.slow

LEARNERS = ["nearest_good"]
# These coordinates hold for a board that lies upright in the middle of the photo.
REGIONS = {"left": [75, 70, 30, 60], "middle": [105, 70, 30, 60], "right": [135, 70, 30, 60]}
LEFT, MIDDLE, RIGHT = ((-32, 0), 5), ((0, 20), 5), ((32, 0), 5)


@pytest.fixture(scope="module")
def keys(tiny_network):
    return {"features": [{"tokens": {"model": str(tiny_network), "size": 112}}], "locate": {}}


@pytest.fixture(scope="module")
def upright(tmp_path_factory):
    folder = write_boards(tmp_path_factory.mktemp("upright"), 40, shift=10, turn=8)
    return {"path": folder, "colour": True}


@pytest.fixture(scope="module")
def model(tmp_path_factory, upright, keys):
    views = {"all": {"regions": REGIONS, "ignore": [[110, 73, 20, 14]]}}
    return (
        train(tmp_path_factory.mktemp("regions"), upright, LEARNERS, views=views, **keys)
        / "model.qcsvm"
    )


def failed(result, count=1):
    """Return the names of the worst regions, since a gross mark also raises the others' scores."""
    worst = sorted(result.regions, key=lambda name: result.regions[name].score)[-count:]
    assert all(result.regions[name].verdict == "defective" for name in worst)
    return set(worst)


@pytest.mark.parametrize(
    ("marks", "names"),
    [([LEFT], {"left"}), ([MIDDLE], {"middle"}), ([LEFT, RIGHT], {"left", "right"})],
)
def test_regions_follow_the_part_and_all_that_fail_are_named(marks, names, model):
    inspector = qcsvm.load(model)
    for number, pose in enumerate([(12, -9, 9), (-12, 9, -9)]):
        result = inspector.inspect(photo(number, pose, marks=marks))
        assert result.verdict == "defective" and failed(result, len(names)) == names
        assert result.score == max(region.score for region in result.regions.values())
        assert all(f"region {name}" in result.reason for name in names)


def test_an_ignored_area_follows_the_part(model):
    inspector, pose = qcsvm.load(model), (12, -9, 9)
    plain, marked = (inspector.inspect(photo(1, pose, marks=x)) for x in ((), [((0, -20), 3)]))
    assert marked.verdict == plain.verdict == "good"


def test_regions_share_one_run_of_the_network(model, monkeypatch):
    inspector, runs, grid_of = qcsvm.load(model), [], PatchExtractor.grid_of
    monkeypatch.setattr(PatchExtractor, "grid_of", lambda *x: runs.append(1) or grid_of(*x))
    results = [inspector.inspect(pixels) for pixels in photos(5, 4, 10, 8)]
    assert len(runs) == len(results) and all(len(x.regions) == 3 for x in results)


def test_the_report_and_predict_give_each_region(model, tmp_path):
    path = save(tmp_path / "new.png", photo(0, (0, 0, 0), marks=[RIGHT]))
    row = json.loads(command("predict", model, path, "--format", "jsonl").stdout)
    assert (
        list(row["regions"]) == list(REGIONS) and row["regions"]["right"]["verdict"] == "defective"
    )
    report = model.with_name("report.html").read_text(encoding="utf-8")
    assert all(f"region {name}" in report for name in REGIONS)


def test_typed_rectangles_need_a_usual_pose_and_must_lie_on_the_part(upright, keys, tmp_path):
    turning = write_boards(tmp_path / "parts", 12)
    for data, region, words in (
        (turning, REGIONS["left"], "no usual"),
        (upright, [0, 0, 9, 9], "beside"),
    ):
        views = {"all": {"regions": {"one": region}}}
        said = refusal(tmp_path, data, LEARNERS, 2, views=views, **keys)
        assert words in said and "qcsvm regions" in said


def test_sizes_are_in_millimetres_and_short_marks_can_be_ignored(upright, keys, tmp_path):
    data, pose = upright | {"pixels_per_mm": 2}, (4, 2, 6)
    speck, scratch = (photo(1, pose, marks=[((0, 21), x)]) for x in ((2, 2), (20, 2)))
    inspector = qcsvm.load(train(tmp_path / "all", data, LEARNERS, **keys) / "model.qcsvm")
    small, large = (inspector.inspect(x) for x in (speck, scratch))
    assert small.verdict == large.verdict == "defective" and large.sizes[0].unit == "mm"
    # A cell of the map is 6 mm wide.
    assert small.sizes[0].length < 14 < large.sizes[0].length == pytest.approx(20, abs=9)
    run = train(tmp_path / "long", data, LEARNERS, decision={"min_defect_length": 15}, **keys)
    lenient = qcsvm.load(run / "model.qcsvm")
    assert (
        lenient.inspect(speck).score < small.score / 2
        and lenient.inspect(scratch).verdict == "defective"
    )
    said = command("export", run / "model.qcsvm", "-o", tmp_path / "m.onnx", status=1).stderr
    assert "min_defect_length" in said


def test_only_a_few_short_marks_are_cut_off():
    scores = np.zeros((20, 20))
    scores[2, 2], scores[10, 4:12] = 9, 5
    assert [without_small_marks(scores, np.ones(2), x).max() for x in (1, 3, 12)] == [9, 5, 0]
    scores[16, 2:18:4] = 8
    assert without_small_marks(scores, np.ones(2), 3).max() == 8


@pytest.fixture(scope="module")
def config(tmp_path_factory, keys):
    """Write a config for synthetic boards that lie at any angle."""
    folder = tmp_path_factory.mktemp("turning")
    write_boards(folder / "parts", 30)
    return write_config(folder, {"path": "parts", "colour": True}, LEARNERS, **keys)


@pytest.fixture
def page(driver, config, tmp_path):
    command("regions", config, "-o", path := tmp_path / "regions.html")
    visit(driver, path)
    driver.execute_script("localStorage.clear()")
    visit(driver, path)
    return path


def drawn(driver):
    return yaml.safe_load(driver.find_element("id", "lines").get_property("value"))["views"]["all"]


def on_screen(driver):
    """Return a map from points of the upright board to the viewport, found by the red lamp."""
    stage = driver.find_element("id", "stage")
    red, green, _ = np.moveaxis(
        np.asarray(Image.open(io.BytesIO(stage.screenshot_as_png)).convert("RGB"), int), 2, 0
    )
    lamp, centre = (
        np.argwhere(x).mean(axis=0) @ (1j, 1) for x in (red > green + 100, green > red + 40)
    )
    step = (lamp - centre) / complex(LAMP[0] + 13, LAMP[1])
    corner = complex(
        *driver.execute_script(
            "const x = arguments[0].getBoundingClientRect(); return [x.left, x.top]", stage
        )
    )

    def point(*at):
        found = corner + centre + step * complex(*at)
        return round(found.real), round(found.imag)

    return point


def drag(driver, start, stop):
    from selenium.webdriver.common.actions.action_builder import ActionBuilder

    builder = ActionBuilder(driver, duration=0)
    builder.pointer_action.move_to_location(*start).pointer_down().move_to_location(
        *stop
    ).pointer_up()
    builder.perform()


def test_regions_drawn_by_mouse_touch_and_keys_train_a_model(driver, page, config):
    from selenium.webdriver import Keys

    point = on_screen(driver)
    drag(driver, point(-43, -28), point(-20, 28))
    press(driver, Keys.ENTER, "lamp: side", Keys.ENTER)
    touch(driver, [point(20, -28), point(30, 0), point(43, 28)])
    press(driver, "r", Keys.ENTER, "chip", Keys.ENTER, "i", Keys.DELETE)
    assert list(drawn(driver)["regions"]) == ["lamp: side", "region-1", "chip"]
    own = config.with_name(f"{driver.name}.yaml")
    own.write_text(config.read_text() + driver.find_element("id", "lines").get_property("value"))
    command("run", own, "--out", run := own.with_suffix(""))
    inspector = qcsvm.load(run / "model.qcsvm")
    for number, pose in enumerate(poses(9, 4)):
        marks = {"lamp: side": LEFT, "region-1": RIGHT, "chip": (CHIP, 4)}
        found = {x: inspector.inspect(photo(number, pose, marks=[marks[x]])).regions for x in marks}
        for name in marks:
            assert found[name][name].verdict == "defective"
            assert max(marks, key=lambda marked: found[marked][name].score) == name
    command("regions", own, "-o", again := page.with_name("again.html"))
    before = drawn(driver)
    visit(driver, again)
    assert drawn(driver) == before


def test_rectangles_are_moved_resized_deleted_and_brought_back(driver, page):
    from selenium.webdriver import ActionChains, Keys

    def box():
        return np.array(drawn(driver)["ignore"][0])

    def on(selector):
        place = driver.find_element("css selector", selector).rect
        return np.rint([place["x"] + place["width"] / 2, place["y"] + place["height"] / 2]).astype(
            int
        )

    press(driver, "i")
    first = box()
    press(driver, Keys.RIGHT, Keys.DOWN, Keys.DOWN)
    step = box() - first
    assert step[0] > 0 and step.tolist() == [step[0], 2 * step[0], 0, 0]
    drag(driver, (middle := on("#shapes .area")).tolist(), (middle - (60, 0)).tolist())
    touch(driver, [corner := on('[data-corner="11"]'), corner + 30, corner + 60])
    moved = box()
    assert moved[0] < first[0] and (moved[2:] > first[2:]).all()
    press(driver, "n")
    assert text_of(driver, "photo-name") != drawn(driver)["locate"]["reference"].partition("/")[2]
    driver.find_element("css selector", "#list button").click()
    assert "ignore" not in drawn(driver)
    ActionChains(driver).key_down(Keys.CONTROL).send_keys("z").key_up(Keys.CONTROL).perform()
    assert box().tolist() == moved.tolist()
    visit(driver, page, PHONE)
    assert box().tolist() == moved.tolist() and not scrolls_sideways(driver)


def test_two_regions_of_one_name_give_no_lines(driver, page):
    from selenium.webdriver import Keys

    press(driver, "r", "r", Keys.ENTER, "region-1")
    assert text_of(driver, "problem") == "Two regions are called region-1."
    assert not driver.find_element("id", "lines").get_property("value")
