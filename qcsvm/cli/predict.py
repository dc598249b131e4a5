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
@click.option(
    "--by",
    type=click.Choice(["photo", "part"]),
    default="photo",
    help="A row for each photo, or for each part with all its views and shots.",
)
@click.option("--details", is_flag=True, help="In CSV too: reason code, place, kind and more.")
@click.option("--maps", type=options.FOLDER, metavar="DIR", help="Write each defect map here.")
@options.include
@options.jobs
def predict(
    model: Path,
    paths: tuple[str, ...],
    output_format: str,
    by: str,
    details: bool,
    maps: Path | None,
    include: str | None,
    jobs: int,
) -> None:
    """Give a score and a verdict to each photo or part.

    A PATH is a photo, a folder of photos or a manifest; for a model of tables, a table. What cannot
    be read gets the verdict `error`, and makes the exit status 1.
    """
    from qcsvm.core.errors import QcsvmError
    from qcsvm.model.batch import by_part, judge_paths
    from qcsvm.model.file import read_model
    from qcsvm.model.parts import require_parts

    stored = read_model(model)
    results = judge_paths(stored, paths, include, jobs)
    if maps:
        from qcsvm.training.report.photo_files import require_maps, with_maps_written

        require_maps(stored)
        results = with_maps_written(stored, results, maps)
    if by == "part":
        require_parts(stored)
        key, rows = "part", by_part(stored, results)
    else:
        key, rows = "path", ((record.path, detail.inspection) for record, detail in results)
        if len(stored.model.views) > 1:
            click.echo(
                "These verdicts are for single views. To pass parts, add --by part.", err=True
            )
    printer = VerdictPrinter(output_format, key, details)
    product = {"product": stored.model.name} if stored.model.name else {}
    for name, inspection in rows:
        printer.print({key: name, **inspection.fields(), **product})
    if printer.errors:
        raise QcsvmError(f"{printer.errors:,} input(s) got the verdict error; see their reasons.")
