"""What a file's name says of its frame: the recipe, the trigger, the part and the view."""

import json
import os
from dataclasses import dataclass
from pathlib import Path

from qcsvm.data.catalogue import PhotoRecord, found_in
from qcsvm.model.inspector import identified
from qcsvm.station.recipes import Recipe, UnknownRecipe
from qcsvm.station.station import Station
from qcsvm.station.triggers import trigger_in


def part_key(recipe: str | None, trigger: int | None, part: str | None) -> str:
    """What the frames of one part have in common."""
    return json.dumps([recipe, trigger, part])


@dataclass(frozen=True)
class FrameLabel:
    """Whose frame a file holds."""

    recipe: Recipe | UnknownRecipe
    trigger: int | None
    part: str | None
    view: str

    @property
    def key(self) -> str | None:
        """Only for a frame that must wait for the other views of its part."""
        is_a_view = self.part and self.view in self.recipe.views
        return part_key(self.recipe.name, self.trigger, self.part) if is_a_view else None


@dataclass(frozen=True)
class WatchedFolder:
    """A watched folder, the photos in it that count, and how their names are read."""

    path: Path
    include: str | None = None
    recipe_pattern: str | None = None
    trigger_pattern: str | None = None

    def path_of(self, name: str) -> str:
        return os.path.join(self.path, *name.split("/"))

    def label(self, station: Station, name: str, window: int | None) -> FrameLabel:
        """`window` is the trigger in whose window the file arrived."""
        trigger = trigger_in(found_in(name, self.trigger_pattern)) or window
        recipe = station.recipe_for(found_in(name, self.recipe_pattern) or None, trigger)
        record = PhotoRecord(self.path_of(name), name, "")
        if isinstance(recipe, Recipe):
            record = identified(recipe.stored.model, record)
        part = record.part or (str(trigger) if trigger else None)
        return FrameLabel(recipe, trigger, part, record.view)
