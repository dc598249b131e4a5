import json
import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from scipy.stats import random_table
from support.common import (
    command,
    refusal,
    rows_of,
    save,
    spot,
    summary_of,
    train,
    write_config,
    write_spots,
)

from qcsvm.data.joints import defects_in_turn, draw
from qcsvm.data.loading import load_dataset
from qcsvm.data.source import DataSource
from qcsvm.results.audit.shortcuts import find_shortcuts


def audit(config, *words):
    findings = json.loads(command("audit", config, "--format", "json", *words).stdout)
    return {finding["check"]: finding for finding in findings}


def names(finding):
    return {frozenset(Path(path).name for path in case) for case in finding["files"]}


def places(run):
    """The fold of each file by its name; the holdout is one more."""
    rows = rows_of(run / "predictions.csv") + rows_of(run / "holdout.csv")
    return {Path(row["path"]).name: row.get("fold", "holdout") for row in rows}


def test_different_parts_in_one_fixture_are_not_flagged(joints, tmp_path):
    assert not {"near_copies", "warped_copies"} & audit(write_config(tmp_path, joints)).keys()


@pytest.mark.parametrize("noise", [0, 2])
def test_a_sharp_fixture_that_never_changes_makes_no_copies(noise, tmp_path):
    rng = np.random.default_rng(0)
    fixture = rng.normal(120, 30, (96, 96))
    for number in range(120):
        pixels = fixture + rng.normal(0, noise, fixture.shape)
        pixels[36:60, 36:60] = rng.normal(180, 15, (24, 24))
        save(
            tmp_path / "parts" / ["good", "bad"][number % 2] / f"{number}.png",
            np.uint8(pixels.clip(0, 255)),
        )
    assert not audit(write_config(tmp_path, "parts"))


def test_a_shifted_and_zoomed_copy_is_grouped_on_request(joints, tmp_path):
    parts = shutil.copytree(joints, tmp_path / "parts")
    originals = sorted((parts / "defective").glob("*-void.png"))[:4]
    for path in originals:
        moved = Image.open(path).resize((200, 50), Image.Resampling.BICUBIC, (1.5, 0.5, 199, 50))
        save(path.with_name(f"moved-{path.name}"), moved)
    run = train(
        tmp_path,
        {"path": parts, "group_warped_copies": True},
        validation={"holdout": 0.3, "folds": 10},
    )
    place = places(run)
    assert all(place[path.name] == place[f"moved-{path.name}"] for path in originals)


@pytest.mark.parametrize("key", ["group_near_copies", "group_warped_copies"])
@pytest.mark.slow
def test_a_run_warns_when_many_warped_copies_are_split(key, tmp_path):
    for number, defect in enumerate(defects_in_turn(60)):
        pixels, folder = draw((6, number), defect), tmp_path / "parts" / (defect or "good")
        save(folder / f"{number}.png", pixels)
        if number < 10:
            save(folder / f"moved-{number}.png", np.roll(pixels, 20, axis=1))
    warnings = summary_of(train(tmp_path, {"path": "parts", key: True}))["warnings"]
    assert any("far worse" in each for each in warnings) == (key == "group_near_copies")


@pytest.mark.slow
def test_copies_are_found_named_and_kept_together(joints, tmp_path):
    parts = shutil.copytree(joints, tmp_path / "parts")
    originals = sorted((parts / "good").iterdir())[:7]
    pixels = [np.asarray(Image.open(path)) for path in originals]
    copies = [
        save(parts / "good/same.bmp", pixels[0]),
        save(parts / "defective/opposed.png", pixels[1]),
        save(parts / "good/again.jpg", pixels[2], quality=75),
        save(parts / "good/mirrored.png", pixels[3][:, ::-1]),
        save(parts / "good/darker.png", (0.7 * pixels[4]).astype(np.uint8)),
        save(parts / "good/gamma.png", (255 * (pixels[5] / 255) ** 0.8).astype(np.uint8)),
        save(parts / "good/all.jpg", (0.9 * pixels[6][::-1] + 20).astype(np.uint8), quality=85),
    ]
    pairs = [frozenset([a.name, b.name]) for a, b in zip(originals, copies, strict=True)]
    findings = audit(write_config(tmp_path, parts))
    assert names(findings["exact_copies"]) == set(pairs[:2])
    assert names(findings["opposite_labels"]) == {pairs[1]}
    assert names(findings["near_copies"]) == set(pairs[2:])
    for is_grouped, together in ((False, pairs[:2]), (True, pairs)):
        data = {"path": parts, "group_near_copies": is_grouped}
        run = train(tmp_path, data, validation={"holdout": 0.3, "folds": 5})
        place = places(run)
        assert all(len({place[name] for name in pair}) == 1 for pair in together)
        assert "opposite_labels" in {finding["check"] for finding in summary_of(run)["audit"]}


@pytest.mark.parametrize("by", ["manifest", "pattern"])
def test_folds_and_the_holdout_keep_a_group_together(by, tmp_path):
    lines = ["path,label,group"]
    for number in range(60):
        label, name = ["good", "bad"][number % 2], f"lot{number // 4}-{number}.png"
        save(tmp_path / "parts" / label / name, spot(number, number % 2))
        lines.append(f"parts/{label}/{name},{label},{number // 4}")
    (tmp_path / "list.csv").write_text("\n".join(lines))
    data = "list.csv" if by == "manifest" else {"path": "parts", "group_pattern": r"lot\d+"}
    place = places(train(tmp_path, data, validation={"holdout": 0.2}))
    assert len({(name.split("-")[0], where) for name, where in place.items()}) == 15
    assert len(set(place.values())) == 4


def test_training_copies_of_test_photos_are_left_out(tmp_path):
    write_spots(tmp_path / "train")
    write_spots(tmp_path / "test", count=2)
    summary = summary_of(train(tmp_path, {"path": "train", "test": "test"}))
    assert (summary["data"]["training"], summary["holdout"]["count"]) == (20, 4)


@pytest.mark.parametrize("shortcut", ["file format", "image size", "border brightness", None])
def test_shortcuts(shortcut, tmp_path):
    for number in range(80):
        is_bad = number % 2
        pixels = spot(number, is_bad, (24, 16 + is_bad * (shortcut == "image size")))
        pixels[0] += np.uint8(30 * is_bad * (shortcut == "border brightness"))
        suffix = "bmp" if is_bad and shortcut == "file format" else "png"
        save(tmp_path / "parts" / ["good", "bad"][is_bad] / f"{number}.{suffix}", pixels)
    finding = audit(write_config(tmp_path, {"path": "parts", "size": [24, 16]})).get("shortcut")
    assert (shortcut in finding["message"] and finding["files"]) if shortcut else finding is None


@pytest.mark.parametrize(
    ("side", "darker", "severity"),
    [("test", 20, "warning"), ("test", 60, "distrust"), ("train", 20, "distrust")],
)
def test_good_parts_alone_teach_no_shortcut_within_their_range(side, darker, severity, tmp_path):
    levels = {"train/good": [*range(0, 40, 4), *range(20)] * 2}
    levels[f"{side}/bad"] = [*range(darker, darker + 15)] * 2
    for folder, own in levels.items():
        for number, level in enumerate(own):
            pixels = spot((len(folder), number), "bad" in folder)
            pixels[[0, -1]] = pixels[:, [0, -1]] = 200 - level
            save(tmp_path / f"parts/{folder}/{number}.png", pixels)
    data = {"path": "parts", "published_split": True}
    config = write_config(tmp_path, data, [{"nearest_good": {}}])
    assert audit(config)["shortcut"]["severity"] == severity


def test_too_few_defects_and_a_model_of_one_class(tmp_path):
    write_spots(tmp_path / "parts", [("good", False)], count=40)
    write_spots(tmp_path / "parts", [("bad", False)], count=1, seed=1)
    assert "Too few" in refusal(tmp_path, "parts", features=[])
    write_spots(tmp_path / "parts", [("bad", False)], count=2, seed=1)
    run = train(tmp_path, "parts", [{"knn": {"k": 9}}], features=[])
    assert {"too_few", "one_class"} <= audit(run / "config.yaml").keys()


def test_a_wrong_label_is_found_after_a_run(tmp_path):
    save(write_spots(tmp_path / "parts", count=30) / "good/wrong.png", spot(1, True))
    run = train(tmp_path, "parts", [{"svm": {"C": 1, "sigma": 0.3}}])
    (case,) = audit(tmp_path / "experiment.yaml", "--run", run)["mislabelled"]["files"]
    assert "wrong.png" in case[0]


@pytest.mark.parametrize("defects", [1, 2, 3, 4, 5])
@pytest.mark.slow
def test_a_few_defects_make_no_shortcut_by_chance(defects, spots):
    dataset = load_dataset(DataSource(path=spots), 1, 10**9)
    rng, found = np.random.default_rng(0), 0
    for seed in range(200):
        is_bad = rng.permutation(len(dataset)) < defects
        shuffled = replace(dataset, labels=np.where(is_bad, "bad", "good").tolist())
        found += len(list(find_shortcuts(shuffled, np.arange(len(dataset)), seed)))
    assert found <= 1


def test_three_defects_in_another_format_are_a_shortcut(tmp_path):
    write_spots(tmp_path / "parts", [("good", False)], count=40)
    for number in range(3):
        save(tmp_path / f"parts/bad/{number}.bmp", spot(number, True))
    assert audit(write_config(tmp_path, "parts"))["shortcut"]["severity"] == "distrust"


def test_the_shuffles_for_shortcuts_are_drawn_from_the_seed_of_the_config(tmp_path, monkeypatch):
    write_spots(tmp_path / "parts", [("good", False)], count=40)
    for number in range(3):
        save(tmp_path / f"parts/bad/{number}.bmp", spot(number, True))
    seeds = []

    def recording(*totals, seed):
        seeds.append(seed)
        return random_table(*totals, seed=seed)

    monkeypatch.setattr("scipy.stats.random_table", recording)
    audit(write_config(tmp_path, "parts", validation={"seed": 7}))
    assert set(seeds) == {7}


def test_the_audit_agrees_with_the_run_and_writes_nothing(tmp_path):
    write_spots(tmp_path / "parts", count=20)
    lines = [
        "path,label",
        *(f"parts/good/{n}.png,bad" for n in range(8)),
        "parts/bad/0.png,unusable",
    ]
    (tmp_path / "corrections.csv").write_text("\n".join(lines))
    data = {"path": "parts", "corrections": "corrections.csv"}
    config = write_config(tmp_path, data, validation={"holdout": 0.4, "split_file": "split.csv"})
    before = audit(config)
    assert not (tmp_path / "split.csv").exists()
    command("run", config, "--out", tmp_path / "run")
    of_run = {each["check"]: each for each in summary_of(tmp_path / "run")["audit"]}
    assert before.items() <= of_run.items() and audit(config, "--run", tmp_path / "run") == of_run
    defects = sum(row["label"] == "bad" for row in rows_of(tmp_path / "run/predictions.csv"))
    assert (
        "corrections" in before
        and f"only {defects} defective parts" in before["too_few"]["message"]
    )


def test_a_published_split_is_kept_unless_the_config_pools_it(tmp_path):
    write_spots(tmp_path / "parts/train", [("good", False)])
    write_spots(tmp_path / "parts/test", count=4, seed=1)
    assert "data.published_split to false" in refusal(tmp_path, "parts")
    write_spots(tmp_path / "parts/train", [("bad", True)], seed=2)
    assert summary_of(train(tmp_path, "parts"))["holdout"]["count"] == 8
    assert not summary_of(train(tmp_path, {"path": "parts", "published_split": False}))["holdout"]
