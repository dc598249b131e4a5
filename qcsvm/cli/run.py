from pathlib import Path

import click

from qcsvm.cli import options


@click.command()
@options.config
@click.option(
    "-o", "--out", type=options.FOLDER, help="The run folder.  [default: runs/<config's name>]"
)
@options.overrides
@options.jobs
@click.option("--scheduler", metavar="ADDRESS", help="Fit the grid on this Dask cluster.")
def run(
    config: Path, out: Path | None, overrides: tuple[str, ...], jobs: int, scheduler: str | None
) -> None:
    """Cross-validate a grid, and save the best model and a report.

    After an interruption, the same command goes on from where it stopped.
    """
    from qcsvm.training.config.config import read_config
    from qcsvm.training.folder import default_folder
    from qcsvm.training.report.terminal import result_lines
    from qcsvm.training.run import run_experiment

    out = out or default_folder(config)
    finished = run_experiment(read_config(config, overrides), out, jobs, scheduler)
    click.echo("\n".join(result_lines(finished.result, finished.summary.retraining)))
    click.echo(f"\nThe model is {out / 'model.qcsvm'}; see {out / 'report.html'}.", err=True)
