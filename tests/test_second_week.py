"""The commands of docs/sign-off.md, in their order, on synthetic plates and a tiny network."""

import re
import shlex
from pathlib import Path

import numpy as np
from helpers import ROOT, command, rows_of, summary_of
from test_review import cards_of
from tiny_network import write_plates

import qcsvm
from qcsvm.features.patch_extractor import PatchExtractor
from qcsvm.training.report.map_file import read_maps


def test_from_good_parts_alone_to_a_second_signed_model(
    tiny_default_network, tmp_path, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    write_plates(Path("photos"), good=40, bad=0)
    specks = write_plates(tmp_path / "line", good=4, bad=8, seed=1)
    write_plates(Path("new-parts"), good=8, bad=8, seed=2)
    Path("new-parts/bad").rename("new-parts/defective")
    page = (ROOT / "docs/sign-off.md").read_text(encoding="utf-8")
    calls = iter(shlex.split(line)[1:] for line in re.findall(r"^qcsvm .*", page, re.M))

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
    walk("audit", "run", "sign-off", "evaluate")
    first = Path("runs/first")
    command("watch", first / "model.qcsvm", "line", "--once", "--settle", 0, "--log", "line.jsonl")
    seen, grid_of = [], PatchExtractor.grid_of
    monkeypatch.setattr(PatchExtractor, "grid_of", lambda x, y: seen.append(y) or grid_of(x, y))
    walk("review")
    shown = [card for card in cards_of(Path("review.html")) if Path(card["path"]) in specks]
    assert len(shown) == 8
    for card in shown:
        assert np.hypot(*np.subtract(card["peak"], specks[Path(card["path"])])) < 10

    lines = [f"{card['path']},speck,{card['sha256']}" for card in shown]
    Path("corrections.csv").write_text("\n".join(["path,label,image_sha256", *lines]))
    config.write_text(config.read_text(encoding="utf-8").replace("# corrections", "corrections"))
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

    compared, _, moved, _ = walk("compare", "threshold", "threshold", "sign-off")
    assert next(calls, None) is None and "of 8 defective parts" in compared.stdout
    assert "3 times (2 by run, 1 by threshold)" in moved.stdout
    assert qcsvm.load("line.qcsvm").sha256 in Path("sign-off.html").read_text(encoding="utf-8")

    # A run's page shows the maps that gave its out-of-fold scores, and needs no network for them.
    rows = {row["image_sha256"]: row for row in rows_of(second / "predictions.csv")}
    for sha256, own in read_maps(second / "maps.npz", rows).items():
        assert own.scores.max() == np.float16(float(rows.pop(sha256)["score"]))
    seen.clear()
    command("review", second)
    assert not rows and not seen
    assert {card["mapWords"] for card in cards_of(Path("review.html"))} == {"defect map"}
