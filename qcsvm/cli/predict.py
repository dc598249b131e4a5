from pathlib import Path

import click

from qcsvm.cli import options
from qcsvm.cli.verdicts import VerdictPrinter


@click.command()
@options.model
@click.argument(
    "paths", metavar="PATH...", nargs=-1, required=True, type=click.Path(readable=False)
)
@options.formats("csv", "jsonl")
@options.include
@options.jobs
def predict(
    model: Path, paths: tuple[str, ...], output_format: str, include: str | None, jobs: int
) -> None:
    """Give a score and a verdict to each photo.

    A PATH is a photo or a folder of photos; for a model of tables, a table. What cannot be read
    gets the verdict `error`, and makes the exit status 1.
    """
    from qcsvm.base.errors import QcsvmError
    from qcsvm.inspection.batch import judge_paths
    from qcsvm.model.file import read_model

    stored = read_model(model)
    printer = VerdictPrinter(output_format)
    for path, detail in judge_paths(stored, paths, include, jobs):
        printer.print({"path": path, **vars(detail.inspection)})
    if printer.errors:
        raise QcsvmError(f"{printer.errors:,} input(s) got the verdict error; see their reasons.")
