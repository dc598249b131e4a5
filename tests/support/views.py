"""Synthetic parts with several views."""

import numpy as np

from support.common import save, spot

SIZES = {"top": (24, 16), "side": (16, 32)}


def write_parts(folder, numbers):
    """Every second part is defective, in one of its views."""
    lines = ["path,label,part,view"]
    for number in numbers:
        for place, (view, size) in enumerate(SIZES.items()):
            is_defective = number % 4 == 1 + 2 * place
            save(folder / f"p{number}_{view}.png", spot((number, place), is_defective, size))
            label = "bad" if is_defective else "good"
            lines.append(f"p{number}_{view}.png,{label},p{number},{view}")
    (folder / "list.csv").write_text("\n".join(lines) + "\n")
    return folder / "list.csv"


def two_welds(number, defective_weld=None):
    pixels = np.hstack([spot((number, weld), weld == defective_weld) for weld in (0, 1)])
    # A serial number, which differs on every part.
    pixels[12:, 16:24] = np.random.default_rng(number).integers(0, 256)
    return pixels
