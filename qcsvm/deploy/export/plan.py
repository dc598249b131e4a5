"""What an export is to take and to give."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from qcsvm.core.errors import ConfigError, listed
from qcsvm.core.limits import MAX_PIXELS
from qcsvm.core.verdicts import Verdict
from qcsvm.data.images import Decoding
from qcsvm.deploy.export.cut_out import after_locating
from qcsvm.deploy.export.flow import refusal
from qcsvm.deploy.export.pictures import Frame
from qcsvm.features.embedding import Embedder
from qcsvm.features.patch_extractor import PatchExtractor
from qcsvm.model.branch import Branch
from qcsvm.model.file import ModelFile
from qcsvm.model.inspector import view_for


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
        return [None, *(self.stored.model.targets.classes or [""]), Verdict.REVIEW, Verdict.ERROR]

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
