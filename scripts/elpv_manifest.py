"""Write the manifest of the ELPV solar cells, which the `elpv` extra installs.

A label is the cell's defect probability in percent: p0, p33, p67 or p100.
"""

import argparse
import sys
from pathlib import Path

from qcsvm import QcsvmError
from qcsvm.core.errors import import_extra
from qcsvm.core.files import csv_bytes, write_atomically


def write_manifest(path: Path) -> None:
    folder = Path(import_extra("elpv_dataset", "elpv").__path__[0]) / "data"
    lines = map(str.split, (folder / "labels.csv").read_text(encoding="utf-8").splitlines())
    rows = [(str(folder / name), f"p{100 * float(share):.0f}") for name, share, _ in lines]
    write_atomically(path, csv_bytes(["path", "label"], rows))
    print(f"Wrote {path}, with {len(rows):,} cells.", file=sys.stderr)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "out", nargs="?", type=Path, default=Path(__file__).parents[1] / "data/elpv.csv"
    )
    try:
        write_manifest(parser.parse_args().out)
    except QcsvmError as error:
        sys.exit(str(error))
