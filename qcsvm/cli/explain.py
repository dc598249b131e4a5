from pathlib import Path

import click

from qcsvm.cli import options
from qcsvm.cli.verdicts import VerdictPrinter


@click.command()
@options.model
@click.argument("images", metavar="IMAGE...", nargs=-1, required=True, type=options.FILE)
@click.option("-o", "--out", type=options.FOLDER, default="explained", help="The pictures' folder.")
@click.option("--view", default="", metavar="NAME", help="Of the photos, unless their names say.")
@options.jobs
def explain(model: Path, images: tuple[Path, ...], out: Path, view: str, jobs: int) -> None:
    """Draw where a photo's score comes from.

    Each picture holds the photo, a map of what is suspect, and similar training photos.
    """
    from qcsvm.core.errors import QcsvmError
    from qcsvm.model.file import read_model
    from qcsvm.model.inspector import decoding_of
    from qcsvm.training.report.photo_files import explain_photos

    stored = read_model(model)
    decoding_of(stored)
    printer = VerdictPrinter("csv")
    for image, inspection in explain_photos(stored, images, view, out, jobs):
        printer.print({"path": str(image), **inspection.fields()})
    if printer.errors:
        raise QcsvmError(f"{printer.errors:,} photo(s) could not be read.")
