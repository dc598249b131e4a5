"""The export of a model that locates: its caller cuts the part out, by the files beside it."""

import json

import cv2
import numpy as np
import pytest
from PIL import Image
from support.boards import CENTRE, photo, write_boards
from support.common import command, train
from support.exports import RUNTIMES, Exported

import qcsvm

pytestmark = pytest.mark.slow


def cut_out_by_a_caller(frame, recipe, folder):
    """The steps of the manual, with OpenCV's plain matcher. Gives the input and the pose."""
    pattern = np.asarray(Image.open(folder / recipe["pattern"]))
    size, best = pattern.shape[1::-1], (-1, None)
    for angle in np.arange(-12, 12, 0.5):
        turn = np.vstack([cv2.getRotationMatrix2D(CENTRE.tolist(), -angle, 1), (0, 0, 1)])
        upright = cv2.warpAffine(frame, turn[:2], frame.shape[1::-1])
        _, match, _, (x, y) = cv2.minMaxLoc(
            cv2.matchTemplate(upright, pattern, cv2.TM_CCOEFF_NORMED)
        )
        if match > best[0]:
            best = match, turn - np.outer((x, y, 0), (0, 0, 1)), angle
    _, warp, angle = best
    _, exact = cv2.findTransformECC(
        *(cv2.cvtColor(x, cv2.COLOR_RGB2GRAY) for x in (pattern, frame)),
        np.linalg.inv(warp)[:2].astype(np.float32),
        cv2.MOTION_EUCLIDEAN,
    )
    flags = cv2.WARP_INVERSE_MAP | getattr(cv2, f"INTER_{recipe['interpolation'].upper()}")
    return cv2.warpAffine(frame, exact, size, flags=flags), (*exact @ (*recipe["origin"], 1), angle)


@pytest.mark.parametrize("regions", [{}, {"left": [75, 70, 45, 60], "right": [120, 70, 45, 60]}])
def test_a_caller_with_another_matcher_gets_the_models_verdicts(regions, tiny_network, tmp_path):
    data = {"path": write_boards(tmp_path / "parts", 30, shift=6, turn=6), "colour": True}
    keys = {"features": [{"tokens": {"model": str(tiny_network), "size": 98}}], "locate": {}}
    model = train(tmp_path, data, ["nearest_good"], views={"all": {"regions": regions}}, **keys)
    model = model / "model.qcsvm"
    export = Exported(model, "float32", "--check", data["path"] / "good/0-0.png")
    folder, inspector = export.path.with_name("float32.onnx.locate"), qcsvm.load(model)
    assert "does not locate" in export.said.stderr and str(folder) in export.said.stderr
    assert RUNTIMES["main"]([str(export.path)]) == 0
    recipe = json.loads((folder / "locate.json").read_bytes())["cut_out"]
    for pose, marks, verdict in (
        ((4, -3, 5), (), "good"),
        ((-5, 2, -4), [((32, 0), 5)], "defective"),
        ((35, 0, 0), (), "review"),
    ):
        frame = photo(7, pose, marks=marks)
        pixels, found = cut_out_by_a_caller(frame, recipe, folder)
        own, given = inspector.inspect(frame), export(cut_out=pixels[None])["verdict"][0]
        assert found == pytest.approx([own.pose.x, own.pose.y, own.pose.angle], abs=1.5)
        ranges = zip(recipe["pose"].values(), found, strict=True)
        is_in_place = all(low <= value <= high for (low, high), value in ranges)
        assert own.verdict == verdict == (given if is_in_place else "review")
    assert "--size" in command("export", model, "-o", export.path, "--size", 9, 9, status=2).stderr
