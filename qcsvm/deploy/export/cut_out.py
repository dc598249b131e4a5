"""Locating has no ONNX form. The export takes the upright cut-out, and tells how to make it."""

import json
from dataclasses import replace
from pathlib import Path
from typing import Any

import imagecodecs
import numpy as np

from qcsvm.core.files import write_atomically
from qcsvm.features.locate.locator import Locator
from qcsvm.model.branch import Branch
from qcsvm.model.file import ModelFile

RECIPE = "locate.json"


def after_locating(stored: ModelFile) -> ModelFile:
    """The same model, for cut-outs in place of photos."""

    def upright(branch: Branch) -> Branch:
        if branch.locator is None:
            return branch
        reader = branch.reader.model_copy(
            update={"size": branch.locator.frame.size, "resize": False}
        )
        return branch.model_copy(update={"reader": reader, "transforms": branch.transforms[1:]})

    branches = tuple(map(upright, stored.model.branches))
    return replace(stored, model=stored.model.model_copy(update={"branches": branches}))


def write_recipe(locators: dict[str, Locator], out: Path) -> Path:
    """For each input by its name: a pattern to match, and the poses that pass. Gives the folder."""
    folder, recipe = out.with_name(f"{out.name}.locate"), dict[str, Any]()
    for number, (name, locator) in enumerate(locators.items(), 1):
        pattern, mask = f"pattern-{number}.jpg", f"mask-{number}.png"
        write_atomically(folder / pattern, locator.pattern.tobytes())
        levels = 255 * locator.part_mask.astype(np.uint8)
        write_atomically(folder / mask, bytes(imagecodecs.png_encode(levels)))
        recipe[name] = {
            "photo_size": locator.template.photo_size,
            "pattern": pattern,
            "mask": mask,
            "origin": [-side for side in locator.window[:2]],
            "pose": locator.limits.ranges,
            "symmetry": locator.template.period,
            "interpolation": locator.interpolation,
            "border": locator.border,
        }
    write_atomically(folder / RECIPE, f"{json.dumps(recipe, indent=2)}\n".encode())
    return folder
