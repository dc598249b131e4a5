"""The products that a station inspects: a model for each, which follows its file."""

import io
import re
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from PIL import Image

from qcsvm.core.errors import ConfigError, QcsvmError, listed
from qcsvm.core.files import Stamp, stamp_of
from qcsvm.core.progress import log
from qcsvm.core.threads import Cores
from qcsvm.core.verdicts import Verdict
from qcsvm.model.file import ModelFile, read_model, refusing_damage
from qcsvm.model.inspector import decoding_of, inspect_photos

_SECONDS_BETWEEN_LOOKS = 0.25
_SIZE_OF_A_PROBE = 256, 256


@dataclass(frozen=True)
class Recipe:
    """A model, under the name of its file. A job holds on to it, so one model judges a part."""

    name: str
    stored: ModelFile

    @property
    def number(self) -> int | None:
        """The number that the name begins with, as in `12-bottle`. A new file never shifts it."""
        found = re.match(r"([0-9]+)($|[-_. ])", self.name)
        return int(found[1]) if found else None

    @property
    def views(self) -> tuple[str, ...]:
        """Empty where one photo makes a part."""
        return self.stored.model.views if len(self.stored.model.views) > 1 else ()


@dataclass(frozen=True)
class UnknownRecipe:
    """What was asked for, and why no model answers to it."""

    name: str | None
    reason: str
    number = None
    views = ()


class Recipes:
    """The one model of a file, or all those in a folder. Threads may share it."""

    def __init__(self, path: Path, prepare: Callable[[ModelFile], ModelFile], cores: int) -> None:
        """`prepare` fits a model to the station's options, or refuses it."""
        self._path, self._prepare, self.cores, self.is_folder = path, prepare, cores, path.is_dir()
        self.loaded: dict[str, Recipe] = {}
        # For each file that is not in use as it is now: why not.
        self.refusals: dict[str, str] = {}
        # Kept when a file is deleted, as some programs do before they copy the new one.
        self._ever_loaded: dict[str, Recipe] = {}
        self._seen = self._stamps()
        self._tried = dict(self._seen)
        if not self._seen:
            raise ConfigError(f"{path} holds no model. Copy each into it as NAME.qcsvm.")
        for file in self._seen:
            self._load(file)

    def find(self, asked: str | None) -> Recipe | UnknownRecipe:
        """By name, or else by number. Only a single file's recipe need not be asked for."""
        loaded = self.loaded
        if asked is None and not self.is_folder:
            return loaded[self._path.stem]
        if asked in loaded:
            return loaded[asked]
        for recipe in loaded.values():
            if recipe.number and (asked or "").lstrip("0") == str(recipe.number):
                return recipe
        problem = "the part names no recipe" if asked is None else f"the recipe {asked} is unknown"
        return UnknownRecipe(asked, f"{problem}; the station has {listed(loaded) or 'none'}")

    def _stamps(self) -> dict[Path, Stamp | None]:
        files = sorted(self._path.iterdir()) if self.is_folder else []
        models = [x for x in files if x.suffix == ".qcsvm" and not x.name.startswith(".")]
        return {file: stamp_of(file) for file in (models if self.is_folder else [self._path])}

    def _load(self, file: Path) -> None:
        stored = read_model(file)
        # Reading has started the network for one core, as a backlog needs it. A lone photo's is
        # another session, which takes as long to start as several photos.
        with Cores(self.cores).task(), refusing_damage(file):
            _judge_probe(stored)
        recipe = Recipe(file.stem, self._prepare(stored))
        if before := self._ever_loaded.get(recipe.name):
            _require_same_product(before, recipe, file)
        for other in self.loaded.values():
            if recipe.number and other.number == recipe.number and other.name != recipe.name:
                raise ConfigError(f"{file} has the number of the recipe {other.name}. Rename one.")
        self._ever_loaded[recipe.name] = recipe
        self.loaded = self.loaded | {recipe.name: recipe}

    def refresh(self) -> None:
        """Take up the files that are new or replaced, and drop those that have left a folder."""
        before, self._seen = self._seen, self._stamps()
        for file in self._tried.keys() - self._seen.keys() - before.keys():
            log.info("The recipe %s is gone.", file.stem)
            self.loaded = {name: x for name, x in self.loaded.items() if name != file.stem}
            self._set_refusal(file, None)
            # A file that was refused may have wanted its number.
            self._tried = {x: y for x, y in self._tried.items() if x.stem in self.loaded}
        for file, stamp in self._seen.items():
            # A file that changed since the last look may still be being copied.
            if stamp == before.get(file) and stamp != self._tried.get(file):
                self._tried[file] = stamp
                self._reload(file)

    def _reload(self, file: Path) -> None:
        try:
            self._load(file)
        except (QcsvmError, MemoryError) as error:
            refusal = " ".join(str(error).split()) or f"There is no memory for {file}."
            stays = " The model before it stays in use." if file.stem in self.loaded else ""
            log.warning("%s%s", refusal, stays)
            self._set_refusal(file, refusal + stays)
        else:
            log.info("Took up %s, the model %s.", file, self.loaded[file.stem].stored.sha256[:12])
            self._set_refusal(file, None)

    def _set_refusal(self, file: Path, refusal: str | None) -> None:
        self.refusals = {x: y for x, y in (self.refusals | {file.stem: refusal}).items() if y}

    @contextmanager
    def following(self) -> Iterator[None]:
        """On a thread of its own, for loading may take seconds."""
        has_ended = threading.Event()

        def follow() -> None:
            while not has_ended.wait(_SECONDS_BETWEEN_LOOKS):
                # While the folder cannot be listed, its models stay as they are.
                with suppress(OSError):
                    self.refresh()

        threading.Thread(target=follow, daemon=True).start()
        try:
            yield
        finally:
            has_ended.set()


def _judge_probe(stored: ModelFile) -> None:
    """A made-up photo takes a part's whole path, so no part meets a slow or failing first call."""
    for view in stored.model.views or [""]:
        decoding = decoding_of(stored, view)
        width, height = decoding.size or stored.about.data.get("usual_size") or _SIZE_OF_A_PROBE
        image = Image.fromarray(np.full((height, width), 128, np.uint8))
        for file_format in ("JPEG", "TIFF", "PNG"):
            image.save(probe := io.BytesIO(), file_format)
            decoding.read(probe.getvalue())
        inspection = inspect_photos(stored, [probe.getvalue()], [view])[0].inspection
        if inspection.verdict == Verdict.ERROR:
            raise ValueError(f"it fails on a probe photo: {inspection.reason}")


def _require_same_product(before: Recipe, after: Recipe, file: Path) -> None:
    old, new = before.stored.model, after.stored.model
    # A model without a name, as of release 1.1, may give way to one that has a name.
    if old.name and new.name != old.name:
        difference = f"is for {new.name or 'a product without a name'}, not for {old.name}"
    elif set(new.views) != set(old.views):
        found, wanted = (listed(each.views) or "none" for each in (new, old))
        difference = f"has other views ({found}) than the model before it ({wanted})"
    elif new.targets.task != old.targets.task:
        difference = f"is for {new.targets.task}, not for {old.targets.task}"
    else:
        return
    raise QcsvmError(f"{file} {difference}. If that is meant, rename it or restart the station.")
