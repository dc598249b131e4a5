from pathlib import Path

import click

from qcsvm.cli import options


@click.command("sign-off")
@options.run_folder
@click.option("-o", "--out", type=options.FILE, default="sign-off.html", help="The page to write.")
@click.option(
    "--model",
    type=options.EXISTING_FILE,
    help="The model that `threshold` made from this run.  [default: the run's own]",
)
def sign_off(run: Path, out: Path, model: Path | None) -> None:
    """Write a run's sign-off sheet: one page to print and sign.

    For a test on new parts, `evaluate --sheet` writes the same sheet.
    """
    from qcsvm.evaluation.metrics.readiness import readiness_lines
    from qcsvm.training.report.pages import require_page_name
    from qcsvm.training.saved_run import SavedRun
    from qcsvm.training.sign_off import sheet_of_run

    require_page_name(out)
    sheet = sheet_of_run(SavedRun(run, "sign-off"), model)
    sheet.write(out)
    click.echo("\n".join(filter(None, [*readiness_lines(sheet.readiness), sheet.looks])))
    click.echo(f"\nPrint {out}.", err=True)
