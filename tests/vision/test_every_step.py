"""Checks over the table of steps, which a new one gets as soon as it is listed.

test_export.py holds each of them to its export.
"""

import io

import numpy as np
import pytest
from scipy import ndimage
from support.tiny_network import plate

from qcsvm.core.memory import Budget
from qcsvm.core.packing import Package, pack
from qcsvm.core.rows import Rows
from qcsvm.core.steps import Stage, apply_all, fit_columns
from qcsvm.data.photos import Photos
from qcsvm.data.store import pixel_digest
from qcsvm.experiment.config.registry import STEPS
from qcsvm.vision.patch_grid import PatchGrids
from qcsvm.vision.pipeline import run_photo_steps

# A new step needs a line here only if it has no defaults.
KEYS = {
    "crop": {"left": 9, "top": 4, "width": 70, "height": 45},
    "resize": {"width": 126, "height": 42},
    "patches": {"atoms": 8},
}
# Of the part in each photo, to the right and down.
SHIFTS = np.array([(0, 0), (5, -3), (-6, 2), (3, 4), (-2, -5), (1, 1), (-4, 0), (0, 3)])
SPECKS = np.array([50, 24]) + SHIFTS


def photos_with_masks():
    """Each mask marks the black speck of its photo."""
    pictures = []
    for number, ((right, down), (x, y)) in enumerate(zip(SHIFTS, SPECKS, strict=True)):
        pixels = plate(number, (x, y, 0))
        pixels[32 + down : 44 + down, 20 + right : 60 + right] = 250
        pictures.append(pixels[..., None])
    shapes, keys = np.array([x.shape for x in pictures]), list(map(pixel_digest, pictures))
    masks = [picture[..., 0] == 0 for picture in pictures]
    numbers = np.arange(len(pictures))
    return Photos(
        numbers, pictures.__getitem__, masks.__getitem__, shapes, np.array(keys, np.uint64)
    )


def step_named(name, network):
    has_network = "model" in STEPS[name].model_fields
    return STEPS[name](**{"model": str(network), "size": 56} if has_network else KEYS.get(name, {}))


@pytest.mark.parametrize("name", STEPS)
def test_a_saved_step_gives_what_it_gave_in_training(name, tiny_network):
    if name == "embedding":
        pytest.importorskip("torch")
    photos, step = photos_with_masks(), step_named(name, tiny_network)
    steps = [step_named("tokens", tiny_network), step] if step.stage == Stage.POOL else [step]
    on_photos = [] if step.stage == Stage.COLUMN else steps
    transforms, trained = run_photo_steps(on_photos, photos, (), 1, Budget(10**9))
    if not on_photos:
        transforms = fit_columns(steps, trained, np.sign(SHIFTS[:, :1] + 0.5))
        trained = apply_all(transforms, trained)
    loaded = [Package(io.BytesIO(pack(each, {}))).record() for each in transforms]
    again = apply_all(loaded, Rows.of_pictures(photos.pictures()))
    if isinstance(trained, PatchGrids):
        assert all((again.one(n).tokens == trained.one(n).tokens).all() for n in photos.index)
    else:
        assert np.array_equal(again.evaluated(), trained.evaluated())


@pytest.mark.parametrize("flips", [(), ("horizontal", "vertical")], ids=["plain", "mirrored"])
@pytest.mark.parametrize("name", [name for name, x in STEPS.items() if x.stage == Stage.PHOTO])
def test_a_mask_follows_its_picture_and_a_place_leads_back_to_the_photo(name, flips):
    photos = photos_with_masks()
    transform = step_named(name, None).fit(photos, None)
    after = transform.over(photos.with_mirrors(flips))
    for row in range(len(after)):
        picture = after.one(row)[..., 0].astype(float)
        speck = ndimage.center_of_mass(picture < 0.8 * picture.min() + 0.2 * picture.max())
        assert ndimage.center_of_mass(after.mask(row)) == pytest.approx(speck, abs=0.6)
        if not flips:
            in_photo = after.frame(row).to_source(np.add(speck[::-1], 0.5))
            assert in_photo == pytest.approx(SPECKS[row] + 0.5, abs=0.6)
