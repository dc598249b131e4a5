"""Writing synthetic joints as class folders."""

from pathlib import Path

from qcsvm.core.errors import ConfigError, listed
from qcsvm.core.files import atomic_file
from qcsvm.core.progress import Progress
from qcsvm.core.threads import ordered_map
from qcsvm.data.joints import defects_in_turn, draw, is_synthetic, png_bytes
from qcsvm.data.labels import DEFECTIVE, GOOD
from qcsvm.data.layouts.folders import photos_below


def write_joints(folder: Path, count: int, seed: int, by_kind: bool, jobs: int) -> None:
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
