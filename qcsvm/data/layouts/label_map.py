"""The colours of an export's masks: CVAT's `labelmap.txt`, and CamVid's `label_colors.txt`."""

import re
from dataclasses import replace
from pathlib import Path

from qcsvm.core.files import read_text
from qcsvm.core.limits import SMALL_TEXT
from qcsvm.data.labels import label_key
from qcsvm.data.layouts.words import means_good
from qcsvm.data.masks import Colour, MaskFiles

_FILES = ("labelmap.txt", "label_colors.txt")
_NAME_FIRST = re.compile(r"(?P<name>[^#:]+):\s*(?P<colour>\d+\s*,\s*\d+\s*,\s*\d+)")
_COLOUR_FIRST = re.compile(r"\s*(?P<colour>\d+\s+\d+\s+\d+)\s+(?P<name>.+)")
_BACKGROUND = ("background", "_background_", "void", "unlabeled", "unlabelled")
_BLACK = 0, 0, 0


def with_backgrounds(
    masks: dict[str, MaskFiles], documents: dict[str, str]
) -> dict[str, MaskFiles]:
    """Each photo's masks, with the colours that the nearest label map above it calls no defect."""
    maps = {name: path for name, path in documents.items() if Path(name).name.lower() in _FILES}
    for name in sorted(maps, key=len):
        if not (background := _background(Path(maps[name]))):
            continue
        for photo, files in masks.items():
            if len(maps) == 1 or photo.startswith(name.rpartition("/")[0]):
                # The masks of single objects repeat those of the classes, in other colours.
                paths = tuple(x for x in files.paths if "SegmentationObject" not in x)
                masks[photo] = (
                    replace(files, paths=paths, background=background) if paths else files
                )
    return masks


def _background(path: Path) -> tuple[Colour, ...]:
    """Black is among them, unless it is the colour of a defect. None where it is the only one."""
    is_sound: dict[Colour, bool] = {_BLACK: True}
    for line in read_text(path, SMALL_TEXT).splitlines():
        if found := _NAME_FIRST.match(line) or _COLOUR_FIRST.match(line):
            colour = tuple(map(int, re.findall(r"\d+", found["colour"])))
            is_sound[colour] = label_key(found["name"]) in _BACKGROUND or means_good(found["name"])
    background = tuple(colour for colour in is_sound if is_sound[colour])
    return () if background == (_BLACK,) else background
