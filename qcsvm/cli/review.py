from pathlib import Path

import click

from qcsvm.cli import options


@click.command()
@click.argument("source", type=options.EXISTING)
@click.option("-o", "--out", type=options.FILE, default="review.html", help="The page to write.")
@click.option(
    "--model",
    type=options.EXISTING,
    help="The model that gave a file's verdicts, for its maps and its good parts.",
)
@click.option("--most", type=options.COUNT, default=200, metavar="N", help="Photos on the page.")
@options.jobs
def review(source: Path, out: Path, model: Path | None, most: int, jobs: int) -> None:
    """Write a page for labelling the doubtful photos.

    SOURCE is a run folder, a log of `watch` or `serve`, or a file with the output of `predict`.
    The page needs no network. It saves corrections.csv, for data.corrections in the config.
    """
    from qcsvm.deploy.review.page import write_review
    from qcsvm.training.report.pages import require_page_name

    require_page_name(out)
    written = write_review(source, out, model, most, jobs)
    click.echo("\n".join([*written.notes, f"Open {out}. It shows {written.words}."]), err=True)
