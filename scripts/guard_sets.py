"""The sets of photos on which the guard and the search for repeat shots are measured."""

import argparse
import csv
import tempfile
from pathlib import Path

from elpv_manifest import write_manifest
from measuring import joints_in

from qcsvm.core.threads import usable_cores
from qcsvm.data.catalogue import Naming
from qcsvm.data.duplicates.grouping import find_parts
from qcsvm.data.layouts import read_catalogue
from qcsvm.data.loading import Needs, load_dataset
from qcsvm.data.source import DataSource

NAMES = ["casting", "visa", "tile", "elpv", "joints"]
_MEMORY = 2_000_000_000


def parser_for(description):
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("data", type=Path, help="the folder with casting, visa and tile")
    parser.add_argument("--sets", nargs="*", choices=NAMES, default=NAMES)
    parser.add_argument("--work", type=Path, default=Path(tempfile.gettempdir()) / "qcsvm-guard")
    return parser


def source_of(name, options):
    options.work.mkdir(parents=True, exist_ok=True)
    if name == "elpv":
        write_manifest(options.work / "elpv.csv")
        source = {"path": options.work / "elpv.csv", "good": "p0"}
    elif name == "joints":
        source = {"path": joints_in(options.work, 2000)}
    elif name == "tile":
        source = {"path": options.data / name, "good": "MT_Free", "size": (256, 320)}
    else:
        good = {"casting": "ok_front", "visa": "normal"}[name]
        source = {"path": options.data / name, "good": good, "colour": name == "visa"}
    return DataSource(**source)


def photo_paths(name, options):
    return [photo.path for photo in read_catalogue(source_of(name, options)).photos]


def load(name, options):
    return load_dataset(
        source_of(name, options), usable_cores(), _MEMORY, needs=Needs(all_pixels=False)
    )


def parts_of(dataset):
    """Return a part number for each photo, from the search for repeat shots alone."""
    return find_parts(dataset, Naming(group_repeat_shots=True), usable_cores()).grouping.parts


def tile_groups(options):
    """Return the group of each tile photo by its file name, as the manifest gives it."""
    with (options.data / "tile-parts.csv").open(encoding="utf-8") as file:
        return {Path(row["path"]).name: row["group"] for row in csv.DictReader(file)}
