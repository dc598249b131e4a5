"""What an export is to take and to give."""

import json
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import imagecodecs
import numpy as np

from qcsvm.core.errors import ConfigError, listed
from qcsvm.core.files import write_atomically
from qcsvm.core.size_limits import MAX_PIXELS
from qcsvm.data.images import Decoding
from qcsvm.export.graph import refusal
from qcsvm.export.pictures import Frame
from qcsvm.export.verdicts import verdict_names
from qcsvm.model.branch import Branch
from qcsvm.model.file import ModelFile
from qcsvm.model.inspector import view_for
from qcsvm.vision.embedding import Embedder
from qcsvm.vision.locate.locator import Locator
from qcsvm.vision.patch_extractor import PatchExtractor

RECIPE = "locate.json"


@dataclass(frozen=True)
class Plan:
    stored: ModelFile
    # By view, which is "" where the model has none. A model of tables has no frame.
    frames: Mapping[str, Frame | None]
    precision: type  # of `features`, `score` and the maps
    # By view, a branch of the model as it was trained, where the caller must locate the part.
    located: Mapping[str, Branch]

    @classmethod
    def of(
        cls,
        stored: ModelFile,
        precision: type,
        view: str | None = None,
        size: tuple[int, int] | None = None,
        channels: int | None = None,
        bits: int | None = None,
    ) -> "Plan":
        upright = after_locating(stored)
        views = _views(stored, view)
        located = {x.view: x for x in stored.model.branches if x.locator and x.view in views}
        if size and located:
            raise ConfigError("--size is not for a model that locates: it takes the part cut out.")
        if any(branch.least_mark_length for branch in stored.model.branches):
            raise refusal("decision.min_defect_length")
        sizes = {name: x.locator.frame.size for name, x in located.items() if x.locator}
        frames = {x: _frame(upright, x, sizes.get(x, size), channels, bits) for x in views}
        return cls(upright, frames, precision, located)

    @property
    def branches(self) -> list[Branch]:
        return [branch for branch in self.stored.model.branches if branch.view in self.frames]

    @property
    def has_network(self) -> bool:
        steps = (step for branch in self.branches for step in branch.transforms)
        return any(isinstance(step, Embedder | PatchExtractor) for step in steps)

    @property
    def arithmetic(self) -> type:
        """A network runs in float32 alone, and then the rest gains nothing from more."""
        return np.float32 if self.has_network else self.precision

    @property
    def verdicts(self) -> list[str | None]:
        """By their numbers in the output `verdict_code`. A buffer left at 0 holds no verdict."""
        return verdict_names(self.stored.model)

    @property
    def kinds(self) -> list[str]:
        """By their numbers in the output `kind`."""
        classifiers = filter(None, (branch.kind_classifier for branch in self.branches))
        return list(dict.fromkeys(name for each in classifiers for name in each.names))

    def input_name(self, view: str) -> str:
        name = "cut_out" if view in self.located else "pixels" if self.frames[view] else "features"
        return f"{name}_{view}" if len(self.frames) > 1 else name

    def map_name(self, branch: Branch) -> str:
        view = branch.view if len(self.frames) > 1 else ""
        return "_".join(filter(None, ["map", view, branch.region]))


def _views(stored: ModelFile, view: str | None) -> tuple[str, ...]:
    model = stored.model
    views = model.views or ("",)
    if view is not None:
        if view_for(model, view) not in model.views:
            known = f"it has {listed(model.views)}" if model.views else "leave out --view"
            raise ConfigError(f"The model has no view {view!r}; {known}.")
        views = (view_for(model, view),)
    if len(views) > 1 and model.targets.task != "inspection":
        raise ConfigError(
            f"The model's task is {model.targets.task}, so its views give no verdict for a part. "
            f"Export one at a time with --view: {listed(views)}."
        )
    return views


def _frame(
    stored: ModelFile,
    view: str,
    size: tuple[int, int] | None,
    channels: int | None,
    bits: int | None,
) -> Frame | None:
    reader, about = stored.model.reader_of(view), stored.about
    if not isinstance(reader, Decoding):
        return None
    if reader.black_level:
        raise ConfigError("An export takes a camera's whole numbers, and no data.black_level.")
    facts = next((each for each in about.branches if each["view"] == view), about.data)
    width, height = size or facts["usual_size"]
    if reader.size and (width, height) != reader.size and not reader.resize:
        whose = f"The view {view}" if view else "The model"
        raise ConfigError(
            f"{whose} takes {reader.size[0]}×{reader.size[1]} only: it has no data.size."
        )
    if width * height > MAX_PIXELS:
        raise ConfigError(f"--size is above the limit of {MAX_PIXELS:,} pixels.")
    channels = channels or (3 if reader.colour else 1)
    return Frame((width, height), channels, bits or about.data["bits"])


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
