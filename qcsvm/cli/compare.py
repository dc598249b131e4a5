import json
from pathlib import Path
from typing import Literal

import click

from qcsvm.cli import options


@click.command()
@click.argument("run_a", type=options.EXISTING)
@click.argument("run_b", type=options.EXISTING)
@click.argument("data", type=options.EXISTING, required=False)
@click.option("-o", "--out", type=options.FILE, help="Write a page of the parts that changed.")
@click.option(
    "--require",
    type=click.Choice(["better", "not-worse"]),
    help="Make the exit status 1 unless RUN_B is this.",
)
@click.option("--split", type=click.Choice(["train", "test"]), help="Only this side of DATA.")
@options.good
@options.include
@options.formats("text", "json")
@options.jobs
def compare(
    run_a: Path,
    run_b: Path,
    data: Path | None,
    out: Path | None,
    require: str | None,
    split: Literal["train", "test"] | None,
    good: tuple[str, ...],
    include: str | None,
    output_format: str,
    jobs: int,
) -> None:
    """Say whether a new model is better than an old one.

    RUN_A is the old run folder or model file, and RUN_B the new one. They are tried on the parts
    of the labelled DATA, or else of their holdouts, that neither was trained on.
    """
    from qcsvm.core.errors import ConfigError, QcsvmError
    from qcsvm.training.comparison.contender import Contender
    from qcsvm.training.comparison.result import Comparison
    from qcsvm.training.comparison.unseen import NamedData
    from qcsvm.training.report.pages import require_page_name

    if not data and (split or good or include):
        raise ConfigError("--split, --good and --include are for DATA. Name it, or leave them out.")
    if out:
        require_page_name(out)
    named = NamedData(data, good, include, split or "") if data else None
    result = Comparison.of(Contender.at(run_a), Contender.at(run_b), named, jobs)
    is_text = output_format == "text"
    click.echo("\n".join(result.lines()) if is_text else json.dumps(result.as_json(), indent=2))
    if out:
        from qcsvm.training.comparison.page import write_comparison

        write_comparison(result, out, jobs)
        click.echo(f"\nSee {out}.", err=True)
    if require and not result.meets(require):
        raise QcsvmError(f"--require {require} is not met. {result.sentence}")
