"""The ways in which people lay photos out, each read into a catalogue."""

from qcsvm.base.errors import ConfigError
from qcsvm.base.files import read_text
from qcsvm.data.catalogue import Catalogue
from qcsvm.data.labels import GOOD
from qcsvm.data.layouts.folders import labelled_photos
from qcsvm.data.layouts.manifest import lists_photos, read_manifest
from qcsvm.data.source import DataSource


def read_catalogue(source: DataSource, needs_good: bool = True) -> Catalogue | None:
    """The labelled photos at `source.path`; None where that is a table of numbers."""
    path = source.path
    if not path.exists():
        raise ConfigError(
            f"The data {path} does not exist. In a config, a path is relative to the config file."
        )
    if path.is_dir():
        good = source.good or ((GOOD,) if source.task in (None, "inspection") else ())
        return Catalogue(tuple(labelled_photos(path, good, source.include, needs_good)))
    text = read_text(path)
    if not lists_photos(text):
        return None
    return Catalogue(tuple(read_manifest(path, text, source.include)))
