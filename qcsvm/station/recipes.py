"""Loads a station's models, one for each product (a recipe), and reloads any whose file changes."""

import io
import threading
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from PIL import Image

from qcsvm.core.errors import ConfigError, QcsvmError, listed
from qcsvm.core.files import Stamp, stamp_of
from qcsvm.core.progress import log
from qcsvm.core.text import leading_number
from qcsvm.core.threads import Cores
from qcsvm.core.verdicts import Verdict
from qcsvm.data.layouts.words import is_container
from qcsvm.model.file import ModelFile, read_model, refusing_damage
from qcsvm.model.inspector import decoding_of, inspect_photos

_POLL_SECONDS = 0.25
_DEFAULT_PROBE_SIZE = 256, 256


@dataclass(frozen=True)
class Recipe:
    """The model for one product, named after its file.

    A part keeps the same instance for all its photos, so one model judges them even during a
    reload.
    """

    name: str
    stored: ModelFile

    @property
    def number(self) -> int | None:
        """Return the number at the start of the recipe's name (12 for `12-bottle`), or None.

        A controller selects the product by this number, which adding other models never changes.
        """
        return leading_number(self.name)

    @property
    def views(self) -> tuple[str, ...]:
        """Return the names of the camera views that a part needs, or () if one photo is enough."""
        return self.stored.model.views if len(self.stored.model.views) > 1 else ()


@dataclass(frozen=True)
class UnknownRecipe:
    """Stands in for a product's model that was requested but cannot be used, and says why."""

    name: str | None
    reason: str
    number = None
    views = ()


class Recipes:
    """The models that a station has loaded, from one file or a folder. Threads may share it."""

    def __init__(self, path: Path, prepare: Callable[[ModelFile], ModelFile], cores: int) -> None:
        """Load the model file at `path`, or every model in that folder.

        `prepare` adapts each model to the station's options, or raises an error to refuse it.
        """
        self._path, self._prepare, self.cores = path, prepare, cores
        self.is_folder = path.is_dir()
        self.loaded: dict[str, Recipe] = {}
        # This says, by recipe name, why the current version of a file could not be loaded.
        self.refusals: dict[str, str] = {}
        # A recipe stays here when its file is deleted, because some programs delete before they
        # copy, and the replacement must still be checked against it.
        self._ever_loaded: dict[str, Recipe] = {}
        self._seen = self._stamps()
        self._tried = dict(self._seen)
        if not self._seen:
            raise ConfigError(f"{path} holds no model. Copy each into it as NAME.qcsvm.")
        self._load_all()

    def _load_all(self) -> None:
        """Load every model that can be used, and warn of the others. Raise an error if none can."""
        errors: dict[Path, QcsvmError | MemoryError] = {}
        for file in self._seen:
            try:
                # Neither of two files gets their number, as nothing says which one is meant.
                _require_own_number(file, (other.stem for other in self._seen))
                self._load(file)
            except (QcsvmError, MemoryError) as error:
                errors[file] = error
        if not self.loaded:
            raise next(iter(errors.values()))
        for file, failure in errors.items():
            self._refuse(file, failure)

    def knows(self, asked: str) -> bool:
        """Return whether this is the name or number of a recipe, even a refused or removed one."""
        return any(_answers_to(name, asked) for name in [*self._ever_loaded, *self.refusals])

    def find(self, asked: str | None) -> Recipe | UnknownRecipe:
        """Return the product's model that has the requested name, or else the requested number.

        A station with a single model file also accepts None. If nothing matches, the result says
        why.
        """
        loaded = self.loaded
        if asked is None and not self.is_folder:
            return loaded[self._path.stem]
        if asked in loaded:
            return loaded[asked]
        for recipe in loaded.values():
            if _answers_to(recipe.name, asked):
                return recipe
        for name, refusal in self.refusals.items():
            if _answers_to(name, asked):
                return UnknownRecipe(asked, f"the recipe {asked} is not in use: {refusal}")
        problem = "the part names no recipe" if asked is None else f"the recipe {asked} is unknown"
        return UnknownRecipe(asked, f"{problem}; the station has {listed(loaded) or 'none'}")

    def _stamps(self) -> dict[Path, Stamp | None]:
        """Return the size, times and inode of each model file, by which a change is detected."""
        files = sorted(self._path.iterdir()) if self.is_folder else []
        models = [
            entry for entry in files if entry.suffix == ".qcsvm" and not entry.name.startswith(".")
        ]
        return {file: stamp_of(file) for file in (models if self.is_folder else [self._path])}

    def _load(self, file: Path) -> None:
        """Read, warm up and check a model file, and only then put it into use."""
        stored = read_model(file)
        # Reading the model started the network's one-core session, which a backlog uses. A single
        # photo uses a session with all cores, and starting that takes as long as several photos.
        with Cores(self.cores).task(), refusing_damage(file):
            _warm_up(stored)
        recipe = Recipe(file.stem, self._prepare(stored))
        if before := self._ever_loaded.get(recipe.name):
            _require_same_product(before, recipe, file)
        _require_own_number(file, self.loaded)
        self._ever_loaded[recipe.name] = recipe
        self.loaded = self.loaded | {recipe.name: recipe}

    def refresh(self) -> None:
        """Load the model files that are new or replaced, and unload those that left the folder."""
        before, self._seen = self._seen, self._stamps()
        for file in self._tried.keys() - self._seen.keys() - before.keys():
            log.info("The recipe %s is gone.", file.stem)
            self.loaded = {
                name: recipe for name, recipe in self.loaded.items() if name != file.stem
            }
            self._set_refusal(file, None)
            # Refused files are tried again, since one may have clashed with this recipe's number.
            self._tried = {
                path: stamp for path, stamp in self._tried.items() if path.stem in self.loaded
            }
        for file, stamp in self._seen.items():
            # A file that changed since the last poll may still be being copied.
            if stamp == before.get(file) and stamp != self._tried.get(file):
                self._tried[file] = stamp
                self._reload(file)

    def _reload(self, file: Path) -> None:
        """Load a changed model file, or record why it failed and keep the earlier model in use."""
        try:
            self._load(file)
        except (QcsvmError, MemoryError) as error:
            self._refuse(file, error)
        else:
            log.info("Took up %s, the model %s.", file, self.loaded[file.stem].stored.sha256[:12])
            self._set_refusal(file, None)

    def _refuse(self, file: Path, error: QcsvmError | MemoryError) -> None:
        """Warn that a model file is not used, and keep the reason for the page and /health."""
        refusal = " ".join(str(error).split()) or f"There is no memory for {file}."
        if file.stem in self.loaded:
            refusal += " The model before it stays in use."
        else:
            refusal += f" Until then, parts of the recipe {file.stem} get the verdict error."
        log.warning("%s", refusal)
        self._set_refusal(file, refusal)

    def _set_refusal(self, file: Path, refusal: str | None) -> None:
        self.refusals = {
            name: text for name, text in (self.refusals | {file.stem: refusal}).items() if text
        }

    @contextmanager
    def following(self) -> Iterator[None]:
        """Reload changed model files during a `with` block, on a thread, as loading can be slow."""
        has_ended = threading.Event()

        def follow() -> None:
            while not has_ended.wait(_POLL_SECONDS):
                # While the folder cannot be listed, its models stay as they are.
                with suppress(OSError):
                    self.refresh()

        threading.Thread(target=follow, daemon=True).start()
        try:
            yield
        finally:
            has_ended.set()


def _answers_to(name: str, asked: str | None) -> bool:
    """Return whether the recipe of this name is the one that was asked for by name or number."""
    number = leading_number(name)
    return asked == name or bool(number and (asked or "").lstrip("0") == str(number))


def _require_own_number(file: Path, names: Iterable[str]) -> None:
    """Raise an error if the number of a model file is also that of another recipe in `names`."""
    number = leading_number(file.stem)
    for name in names:
        if number and name != file.stem and leading_number(name) == number:
            raise ConfigError(f"{file} has the number of the recipe {name}. Rename one.")


def _warm_up(stored: ModelFile) -> None:
    """Inspect a plain gray test photo in each view, so no real part meets a slow first call.

    A model that fails on the test photo raises a ValueError.
    """
    for view in stored.model.views or [""]:
        decoding = decoding_of(stored, view)
        width, height = decoding.size or stored.about.data.get("usual_size") or _DEFAULT_PROBE_SIZE
        image = Image.fromarray(np.full((height, width), 128, np.uint8))
        for file_format in ("JPEG", "TIFF", "PNG"):
            image.save(probe := io.BytesIO(), file_format)
            decoding.read(probe.getvalue())
        inspection = inspect_photos(stored, [probe.getvalue()], [view])[0].inspection
        if inspection.verdict == Verdict.ERROR:
            raise ValueError(f"it fails on a probe photo: {inspection.reason}")


def _require_same_product(before: Recipe, after: Recipe, file: Path) -> None:
    """Raise an error if a replacement model differs in its product, views or task.

    The product is told both by its name, and by what the two models' training photos show.
    """
    old, new = before.stored.model, after.stored.model
    # A model without a name, or with one such as "photos", may give way to one that has a real one.
    if old.name and not is_container(old.name) and new.name != old.name:
        product = f'the product "{new.name}"' if new.name else "a product without a name"
        difference = f'is for {product}, but the model that it replaces is for "{old.name}"'
    elif set(new.views) != set(old.views):
        found, wanted = (listed(model.views) or "none" for model in (new, old))
        difference = f"has other views ({found}) than the model that it replaces ({wanted})"
    elif new.targets.task != old.targets.task:
        difference = (
            f"is for {new.targets.task}, but the model that it replaces is for {old.targets.task}"
        )
    elif any(
        seen.view == other.view and seen.shows_other_product_than(other)
        for seen in new.training_signatures
        for other in old.training_signatures
    ):
        difference = (
            "seems to be for another product: its training photos look unlike those of the model "
            "that it replaces"
        )
    else:
        return
    raise QcsvmError(
        f"{file} {difference}. If it is the wrong file, copy the right one over it. If the change "
        "is meant, restart the station."
    )
