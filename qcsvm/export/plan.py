"""Working out an export's inputs and outputs from the model and the user's options."""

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
from qcsvm.export.pictures import CameraFormat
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
    """The model to export, with the format of its inputs and the type of its numbers."""

    stored: ModelFile
    # This gives the camera of each view. A model without views has the single key "", and a model
    # of tables has None for its camera.
    frames: Mapping[str, CameraFormat | None]
    # This is the floating-point type of the input `features`, the output `score` and the maps.
    precision: type
    # For each view in which the user's program must locate the part, this holds a branch that
    # still has its locator.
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
        """Check the user's options against the model, and fill in the others as in training."""
        without_locator = after_locating(stored)
        views = _views(stored, view)
        located = {
            branch.view: branch
            for branch in stored.model.branches
            if branch.locator and branch.view in views
        }
        if size and located:
            raise ConfigError("--size is not for a model that locates: it takes the part cut out.")
        if any(branch.least_mark_length for branch in stored.model.branches):
            raise refusal("decision.min_defect_length")
        sizes = {name: x.locator.frame.size for name, x in located.items() if x.locator}
        frames = {
            x: _camera_format(without_locator, x, sizes.get(x, size), channels, bits) for x in views
        }
        return cls(without_locator, frames, precision, located)

    @property
    def branches(self) -> list[Branch]:
        """The model's branches, one for each region, in the views that are exported."""
        return [branch for branch in self.stored.model.branches if branch.view in self.frames]

    @property
    def has_network(self) -> bool:
        """Whether the export holds a neural network."""
        steps = (step for branch in self.branches for step in branch.transforms)
        return any(isinstance(step, Embedder | PatchExtractor) for step in steps)

    @property
    def arithmetic(self) -> type:
        """The floating-point type in which the graph computes.

        A network runs only in float32, and then the rest of the graph gains nothing from float64.
        """
        return np.float32 if self.has_network else self.precision

    @property
    def verdicts(self) -> list[str | None]:
        """The verdict that each number in the output `verdict_code` stands for; 0 means none."""
        return verdict_names(self.stored.model)

    @property
    def kinds(self) -> list[str]:
        """The kind of defect that each number in the output `kind` stands for."""
        classifiers = filter(None, (branch.kind_classifier for branch in self.branches))
        return list(dict.fromkeys(name for classifier in classifiers for name in classifier.names))

    def input_name(self, view: str) -> str:
        """Return the name of the graph's input for one view."""
        name = "pixels" if self.frames[view] else "features"
        if view in self.located:
            name = "cut_out"
        return f"{name}_{view}" if len(self.frames) > 1 else name

    def map_name(self, branch: Branch) -> str:
        """Return the name of the graph's output that holds one region's defect map."""
        view = branch.view if len(self.frames) > 1 else ""
        return "_".join(filter(None, ["map", view, branch.region]))


def _views(stored: ModelFile, view: str | None) -> tuple[str, ...]:
    """Return the views to export: the one that the user named, or else all of them."""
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


def _camera_format(
    stored: ModelFile,
    view: str,
    size: tuple[int, int] | None,
    channels: int | None,
    bits: int | None,
) -> CameraFormat | None:
    """Return the format of one view's frames, or None for a model of tables."""
    reader, about = stored.model.reader_of(view), stored.about
    if not isinstance(reader, Decoding):
        return None
    if reader.black_level:
        raise ConfigError("An export takes a camera's whole numbers, and no data.black_level.")
    facts = next((entry for entry in about.branches if entry["view"] == view), about.data)
    width, height = size or facts["usual_size"]
    if reader.size and (width, height) != reader.size and not reader.resize:
        whose = f"The view {view}" if view else "The model"
        raise ConfigError(
            f"{whose} takes {reader.size[0]}×{reader.size[1]} only: it has no data.size."
        )
    if width * height > MAX_PIXELS:
        raise ConfigError(f"--size is above the limit of {MAX_PIXELS:,} pixels.")
    channels = channels or (3 if reader.colour else 1)
    return CameraFormat((width, height), channels, bits or about.data["bits"])


def after_locating(stored: ModelFile) -> ModelFile:
    """Return the model without its locators, so that it takes parts already cut out."""

    def without_locator(branch: Branch) -> Branch:
        if branch.locator is None:
            return branch
        reader = branch.reader.model_copy(
            update={"size": branch.locator.frame.size, "resize": False}
        )
        return branch.model_copy(update={"reader": reader, "transforms": branch.transforms[1:]})

    branches = tuple(map(without_locator, stored.model.branches))
    return replace(stored, model=stored.model.model_copy(update={"branches": branches}))


def write_recipe(locators: dict[str, Locator], out: Path) -> Path:
    """Write what the user's program needs to locate the part, and return the folder.

    For each of the graph's inputs, by its name, that is a pattern to match, a mask, and the range
    of poses that may pass.
    """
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
