"""The manual's walk and its weekly loop, in their order, on synthetic plates and a tiny network."""

import hashlib
import re
import shlex
import shutil
from pathlib import Path

import numpy as np
import pytest
from support.common import command, rows_of, summary_of
from support.manual import text_of
from support.review import cards_of
from support.tiny_network import write_plates

import qcsvm
from qcsvm.experiment.training.commissioning import UnseenPhotos
from qcsvm.results.run_files import read_maps
from qcsvm.vision.patch_extractor import PatchExtractor

pytestmark = pytest.mark.slow


def test_from_good_parts_alone_to_a_second_signed_model(
    tiny_default_network, tmp_path, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    write_plates(Path("photos"), good=40, bad=0)
    specks = write_plates(tmp_path / "incoming", good=4, bad=8, seed=1)
    specks = {hashlib.sha256(path.read_bytes()).hexdigest(): x for path, x in specks.items()}
    write_plates(Path("new-parts"), good=8, bad=8, seed=2)
    Path("new-parts/bad").rename("new-parts/defective")
    shutil.copytree("new-parts", "todays-parts")
    pages = text_of("docs/first-model.md") + text_of("docs/sign-off.md")
    pages = pages.replace("--port 8000", "--port 0 --once --settle 0")
    pages = pages.replace("--out runs/second", "--out runs/second --jobs 1")
    calls = iter(shlex.split(line)[1:] for line in re.findall(r"^qcsvm .*", pages, re.M))

    def walk(*names):
        steps = [next(calls) for _ in names]
        assert [words[0] for words in steps] == list(names)
        return [command(*words) for words in steps]

    walk("init")
    # Fewer folds and a smaller bank than `init` proposes, only to save time.
    config = Path("experiment.yaml")
    text = re.sub(r"folds: \d+", "folds: 3", config.read_text(encoding="utf-8"))
    # So few photos get no holdout unasked.
    text = text.replace("holdout: 0 ", "holdout: 0.2 ")
    config.write_text(re.sub(r"(nearest_good|local_svm): \{", r"\g<0>bank: 500, ", text))
    walk("run", "threshold", "threshold", "predict", "watch")
    first = Path("runs/first")
    seen, grid_of = [], PatchExtractor.grid_of
    monkeypatch.setattr(PatchExtractor, "grid_of", lambda x, y: seen.append(y) or grid_of(x, y))
    walk("review")
    shown = [card for card in cards_of(Path("review.html")) if card["sha256"] in specks]
    assert len(shown) == 8
    for card in shown:
        assert np.hypot(*np.subtract(card["peak"], specks[card["sha256"]])) < 10

    lines = [f"{card['path']},speck,{card['sha256']},defective" for card in shown]
    Path("corrections.csv").write_text("\n".join(["path,label,image_sha256,means", *lines]))
    tolerances = UnseenPhotos.tolerances

    def tolerances_unrecorded(photos, jobs):
        """The commissioning test makes up changed photos, which no cache can hold."""
        with monkeypatch.context() as patch:
            patch.setattr(PatchExtractor, "grid_of", grid_of)
            return tolerances(photos, jobs)

    monkeypatch.setattr(UnseenPhotos, "tolerances", tolerances_unrecorded)
    seen.clear()
    walk("run")
    # The review left the new photos' tokens in the cache. A run also times one photo, twice, and
    # opens the earlier model, which tries a black one.
    assert len({picture.tobytes() for picture in seen if picture.any()}) <= 1
    second = Path("runs/second")
    assert summary_of(second)["chosen"]["learner"] == "local_svm"
    assert summary_of(second)["data"]["training_labels"]["speck"] == 8
    held = [[row["path"] for row in rows_of(run / "holdout.csv")] for run in (first, second)]
    assert held[0] == held[1]

    compared, signed, _ = walk("compare", "sign-off", "evaluate")
    assert next(calls, None) is None and "of 8 defective parts" in compared.stdout
    assert "3 times (2 by run, 1 by threshold)" in signed.output
    assert qcsvm.load(second / "model.qcsvm").sha256 in Path("sign-off.html").read_text("utf-8")

    # A run's page shows the maps that gave its out-of-fold scores, and needs no network for them.
    rows = {row["image_sha256"]: row for row in rows_of(second / "predictions.csv")}
    for sha256, own in read_maps(second / "maps.npz", rows).items():
        assert own.scores.max() == np.float16(float(rows.pop(sha256)["score"]))
    seen.clear()
    command("review", second)
    assert not rows and not seen
    assert all("map" in card["legend"] for card in cards_of(Path("review.html")))
