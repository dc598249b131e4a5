"""Drawing synthetic 200×50 photos of a wire brazed onto a pad, with or without a defect.

They stand in for the photos of the paper, which are not public.
"""

import contextlib
import io
from collections.abc import Iterator
from itertools import cycle
from pathlib import Path

import numpy as np
from PIL import Image, PngImagePlugin

from qcsvm.core.arrays import Array
from qcsvm.core.errors import ConfigError, listed
from qcsvm.core.files import atomic_file
from qcsvm.core.labels import DEFECTIVE, GOOD
from qcsvm.core.progress import Progress
from qcsvm.core.threads import ordered_map
from qcsvm.data.folders import photos_below

WIDTH, HEIGHT = 200, 50
DEFECTS = ("starved", "cold", "burnt", "void", "crack", "misplaced")
# The paper has 2,416 good parts among 4,740.
_GOOD_SHARE = 2416 / 4740
_SENSOR_NOISE = 6.0  # its standard deviation, in gray levels
_SOURCE = "A synthetic joint, drawn by qcsvm synth"

_Y, _X = np.mgrid[:HEIGHT, :WIDTH].astype(np.float32)


def defects_in_turn(count: int) -> Iterator[str | None]:
    """Yield the defect of each of `count` joints, or None for a good one, evenly mixed.

    A smaller count gives the start of the same sequence.
    """
    defects = cycle(DEFECTS)
    for number in range(count):
        is_good = int((number + 1) * _GOOD_SHARE) > int(number * _GOOD_SHARE)
        yield None if is_good else next(defects)


def png_bytes(pixels: Array) -> bytes:
    """Encode pixels as a PNG file whose metadata tells reports that it is synthetic."""
    content, notes = io.BytesIO(), PngImagePlugin.PngInfo()
    notes.add_text("Source", _SOURCE)
    Image.fromarray(pixels).save(content, "PNG", pnginfo=notes)
    return content.getvalue()


def is_synthetic(photo: Path) -> bool:
    """Return whether a photo's metadata says that `qcsvm synth` drew it."""
    with contextlib.suppress(OSError), Image.open(photo, formats=["PNG"]) as image:
        return image.info.get("Source") == _SOURCE
    return False


def _inside(depth: Array, softness: float = 0.7) -> Array:
    """Return a soft mask, 0 outside a shape and 1 inside, from the signed distance to its edge."""
    return 0.5 + 0.5 * np.tanh(depth / (2 * softness))


def _over(picture: Array, level: Array | float, cover: Array) -> Array:
    """Blend a gray level over a picture, with an opacity `cover` from 0 to 1."""
    return picture + (level - picture) * cover


def _texture(rng: np.random.Generator, grain: int) -> Array:
    """Return smooth random noise of the photo's size, with blobs about `grain` pixels wide."""
    coarse = rng.standard_normal((HEIGHT // grain + 1, WIDTH // grain + 1), dtype=np.float32)
    return np.asarray(Image.fromarray(coarse).resize((WIDTH, HEIGHT), Image.Resampling.BICUBIC))


def draw(seed: tuple[int, int], defect: str | None) -> Array:
    """Draw one synthetic joint as (50, 200) uint8 gray levels, with the named defect or none.

    The part, its pose, the light and the noise depend on the seed alone.
    """
    rng, flaw = np.random.default_rng([*seed, 0]), np.random.default_rng([*seed, 1])
    # Defects range from faint to gross. The mildest lie within the scatter of good parts.
    severity = dict.fromkeys(DEFECTS, 0.0) | {defect or "": 0.1 + 0.9 * flaw.beta(3, 1.6)}

    # The fixture lets the part shift and turn, and wanders slowly over the series.
    wander = float(np.sin(seed[1] / 400))
    turn = rng.normal(0, 0.012)
    across, down = _X - 112 - rng.normal(wander, 1.5), _Y - 24.5 - rng.normal(0, 0.7)
    x, y = across + turn * down, down - turn * across

    picture = 48 + 4 * _texture(rng, 12)
    pad = _inside(np.minimum(72 - np.abs(x), 21 - np.abs(y)))
    # Heat tints the pad around the braze: a cold joint less, a burnt one much more.
    heat = rng.normal(1, 0.07) - 0.7 * severity["cold"] + 1.6 * severity["burnt"]
    tint = np.exp(-((x / 58) ** 2) - (y / 24) ** 2)
    picture = _over(picture, 138 + 4 * _texture(rng, 3) - 38 * heat * tint, pad)

    astray = flaw.choice([-1, 1]) * 11 * severity["misplaced"]
    off_axis = y - rng.normal(astray, 0.5) - x * rng.normal(0, 0.008)
    radius, tip = 5.5, rng.normal(46, 2)
    shadow = _inside(np.minimum(radius + 1 - np.abs(off_axis - 2), tip + 2 - x), 1.2)
    roundness = np.sqrt(np.clip(1 - (off_axis / radius) ** 2, 0, 1))
    wire = _inside(np.minimum(radius - np.abs(off_axis), tip - x))
    picture = _over(picture * (1 - 0.45 * shadow), 70 + 95 * roundness, wire)

    fill = rng.normal(1, 0.035) * (1 - 0.55 * severity["starved"])
    lumps = (0.03 + 0.08 * severity["cold"]) * _texture(rng, 8)
    reach = np.hypot(x / (44 * fill), (y - astray / 2) / (15 * fill)) + lumps
    dome = np.sqrt(np.clip(1 - reach**2, 0, 1))
    shine = rng.normal(1, 0.035) - 0.5 * severity["cold"] - 0.6 * severity["burnt"]
    grain = (3 + 9 * severity["cold"]) * _texture(rng, 2)
    braze = _inside(15 * (1 - reach))
    picture = _over(picture, 105 + shine * (35 + 75 * dome) + grain, braze)

    if defect == "void":
        size = 11 * severity["void"]
        hole = np.hypot((x - flaw.uniform(-24, 24)) / 1.6, y - flaw.uniform(-4, 4))
        picture = _over(picture, 45, braze * _inside(size - hole))
    if defect == "crack":
        course = y - flaw.uniform(-3, 3) - x * flaw.uniform(-0.12, 0.12) + _texture(flaw, 10)
        opening = 3.2 * severity["crack"] * (1 - (x / 44) ** 2)
        picture = _over(picture, 40, braze * _inside(opening - np.abs(course), 0.5))

    light = rng.normal(1 + 0.02 * wander, 0.03) + rng.normal(0, 0.03) * (_X / WIDTH - 0.5)
    noise = _SENSOR_NOISE * rng.standard_normal(picture.shape, dtype=np.float32)
    return np.clip(np.rint(picture * light + noise), 0, 255).astype(np.uint8)


def write_joints(folder: Path, count: int, seed: int, by_kind: bool, jobs: int) -> None:
    """Draw `count` synthetic joints, and write them into a subfolder for each label.

    With `by_kind`, each kind of defect has its own folder.
    """
    planned = {}
    for number, defect in enumerate(defects_in_turn(count)):
        label = (defect if by_kind else DEFECTIVE) if defect else GOOD
        planned[f"{label}/{number:05}{f'-{defect}' if defect else ''}.png"] = number, defect
    present = photos_below(folder) if folder.exists() else ()
    if others := [
        name for name, path in present if name not in planned or not is_synthetic(Path(path))
    ]:
        raise ConfigError(
            f"{folder} already holds other photos ({listed(others, 3)}), which would mix with the "
            "new ones. Choose an empty folder."
        )

    def write(name: str) -> None:
        number, defect = planned[name]
        with atomic_file(folder / name, durable=False) as file:
            file.write(png_bytes(draw((seed, number), defect)))

    with Progress("Drawing", count, "photo") as progress:
        for _ in ordered_map(write, planned, jobs):
            progress.advance()
