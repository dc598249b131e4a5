"""Synthetic parts on a belt, drawn by Pillow at a pose that the test knows."""

import numpy as np
from PIL import Image, ImageDraw

from support.common import save

SIZE, BELT = (240, 200), (35, 35, 38)
CENTRE = np.array(SIZE) / 2
# From the centre of the upright board, in pixels.
LAMP, CHIP, SCREWS = (-30, -16), (0, 0), ((-30, 16), (30, 16), (30, -16))
_FINER = 3


def _box(at, reach):
    return (_FINER * np.concatenate([CENTRE + at - reach, CENTRE + at + reach])).tolist()


def board(draw, lamp=True):
    """90 × 60 pixels. Only its small lamp tells it from itself after half a turn."""
    draw.rectangle(_box((0, 0), (45, 30)), (60, 130, 80))
    draw.rectangle(_box(CHIP, (12, 9)), (25, 25, 25))
    for at in (*SCREWS, LAMP):
        draw.ellipse(_box(at, 6), (200, 200, 205))
    if lamp:
        draw.rectangle(_box(np.add(LAMP, (13, 0)), 3), (230, 60, 40))


def washer(draw):
    draw.ellipse(_box((0, 0), 40), (170, 170, 175))
    draw.ellipse(_box((0, 0), 15), BELT)


def nut(draw):
    draw.regular_polygon((*(_FINER * CENTRE), _FINER * 45), 6, fill=(170, 170, 175))
    draw.ellipse(_box((0, 0), 18), BELT)


def photo(seed, *poses, shape=board, marks=()):
    """A part for each pose: its shift from the centre, and its anticlockwise turn.

    A mark is a white rectangle on the part: its place, and half of its sides.
    """
    large = tuple(_FINER * side for side in SIZE)
    part, scene = Image.new("RGBA", large), Image.new("RGBA", large, BELT)
    shape(draw := ImageDraw.Draw(part))
    for at, reach in marks:
        draw.rectangle(_box(at, reach), "white")
    for x, y, angle in poses:
        shift = _FINER * x, _FINER * y
        scene.alpha_composite(part.rotate(angle, Image.Resampling.BILINEAR, translate=shift))
    pixels, random = np.asarray(scene.convert("RGB").reduce(_FINER)), np.random.default_rng(seed)
    noisy = pixels * random.normal(1, 0.02) + random.normal(0, 3, pixels.shape)
    return noisy.clip(0, 255).astype(np.uint8)


def poses(seed, count, shift=20, turn=180):
    return np.random.default_rng(seed).uniform(-1, 1, (count, 3)) * (shift, shift, turn)


def photos(seed, count, shift=20, turn=180, **options):
    own = poses(seed, count, shift, turn)
    return [photo((seed, number), pose, **options) for number, pose in enumerate(own)]


def place(pose, at):
    """Where a point of the upright part lies in the photo."""
    turned = complex(*at) * np.exp(-1j * np.radians(pose[2]))
    return CENTRE + pose[:2] + (turned.real, turned.imag)


def write_boards(folder, count=24, seed=0, **options):
    for number, pixels in enumerate(photos(seed, count, **options)):
        save(folder / f"good/{seed}-{number}.png", pixels)
    return folder
