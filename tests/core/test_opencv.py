"""qcsvm beside other users of OpenCV."""

import subprocess
import sys

import pytest
from support.common import ROOT

FIXTURES = ROOT / "tests/fixtures/v3"
LOCATED = FIXTURES / "places-located.qcsvm"


def test_inspecting_keeps_the_programs_threads_and_does_not_depend_on_them():
    import cv2

    import qcsvm

    before, scores = cv2.getNumThreads(), []
    try:
        for threads in 1, 3:
            cv2.setNumThreads(threads)
            model = qcsvm.load(LOCATED)
            scores.append([model.inspect(x).score for x in FIXTURES.glob("board-probes/*")])
            assert cv2.getNumThreads() == threads
    finally:
        cv2.setNumThreads(before)
    assert scores[0] == scores[1] and any(scores[0])


@pytest.mark.slow
@pytest.mark.parametrize("words", [("predict", LOCATED), ("explain", FIXTURES / "pixels.qcsvm")])
def test_an_older_opencv_is_named_as_the_cause(words, tmp_path):
    script = "import cv2; cv2.__version__ = '4.10.0'; from qcsvm.cli import main; main()"
    photo = next(FIXTURES.glob("probes/*.png"))
    call = [sys.executable, "-c", script, *words, photo]
    done = subprocess.run(call, capture_output=True, text=True, cwd=tmp_path)
    assert done.returncode == 1 and "needs OpenCV 5" in done.stderr
    assert "damaged" not in done.stderr and "Traceback" not in done.stderr
