"""Small photo sets in the layouts of published data."""

import numpy as np

from qcsvm.data.layouts import photos_at, read_catalogue, recognise
from qcsvm.data.source import DataSource
from support.common import save, spot

SIZE = 24, 16
SPOT = np.zeros((16, 24), bool)
SPOT[4:8, 6:12] = True


def photos(folder, *names):
    for number, name in enumerate(names):
        save(folder / name, spot(number, False))


def masks(folder, *names, value=255):
    for name in names:
        save(folder / name, np.uint8(value) * SPOT)


def read(path, **options):
    """The catalogue that `init` sees, which `run` must see too."""
    source, catalogue = recognise(DataSource(path=path, **options))
    assert read_catalogue(source.model_copy(update={"published_split": True})) == catalogue
    return catalogue


def field(catalogue, name):
    return {photo.name: getattr(photo, name) for photo in catalogue.photos}


def marked(catalogue):
    """The names of the photos whose mask is the spot."""
    own = (photo for photo in catalogue.photos if photo.mask)
    return [photo.name for photo in own if np.array_equal(photo.mask.read(SIZE), SPOT)]


def predicted(path, include=None):
    return [photo.name for photo in photos_at(str(path), include, [])]
