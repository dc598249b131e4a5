import json
from pathlib import Path
from typing import Literal

import click

from qcsvm.cli import options

_SHARE = options.Number(0, 1)


@click.command()
@options.model
@click.argument("data", type=options.EXISTING)
@click.option("--max-escape-rate", type=_SHARE, metavar="SHARE", help="Fail above this rate.")
@click.option("--max-false-reject-rate", type=_SHARE, metavar="SHARE", help="Fail above this rate.")
@click.option(
    "--max-review-rate",
    type=_SHARE,
    metavar="SHARE",
    help="Fail if more good parts go to review.  [default: 0.5, if another limit is set]",
)
@click.option(
    "--on-bound/--on-rate",
    default=True,
    help="Hold the 95% bounds to the limits, or only the rates seen.  [default: on-bound]",
)
@click.option("--split", type=click.Choice(["train", "test"]), help="Only this side of the data.")
@click.option("--sheet", type=options.FILE, help="Also write a sign-off sheet, as HTML.")
@options.good
@options.include
@options.formats("text", "json")
@options.jobs
def evaluate(
    model: Path,
    data: Path,
    max_escape_rate: float | None,
    max_false_reject_rate: float | None,
    max_review_rate: float | None,
    on_bound: bool,
    split: Literal["train", "test"] | None,
    sheet: Path | None,
    good: tuple[str, ...],
    include: str | None,
    output_format: str,
    jobs: int,
) -> None:
    """Measure error rates, with bounds, on labelled data.

    DATA is laid out as for training. Rates count parts. The exit status is 1 if a photo is
    unreadable; and with any limit, also if one is broken or the result is not to be trusted. A
    limit holds the 95% bound, but a limit of 0, for master parts, is exact.
    """
    from qcsvm.core.errors import ConfigError, QcsvmError
    from qcsvm.evaluation import evaluate as evaluation
    from qcsvm.evaluation.audit.findings import finding_lines
    from qcsvm.evaluation.labelled import labelled_data
    from qcsvm.evaluation.metrics.readiness import readiness_lines
    from qcsvm.model.file import read_model

    stored = read_model(model)
    limits = evaluation.Limits(max_escape_rate, max_false_reject_rate, max_review_rate, on_bound)
    if limits.is_gate and (task := stored.model.targets.task) != "inspection":
        raise ConfigError(f"The limits are for inspection, but the model's task is {task}.")
    if sheet:
        from qcsvm.training.sign_off import require_sheet, sheet_of_evaluation

        require_sheet(stored, model, sheet)
    dataset = labelled_data(stored, data, good, include, split or "", jobs)
    result = evaluation.evaluate(stored, dataset, limits, jobs)
    if output_format == "text":
        click.echo("\n".join([*readiness_lines(result.readiness), *result.assessment.lines()]))
    else:
        click.echo(json.dumps(result.as_json(), indent=2))
    for line in finding_lines(result.findings, data, 2):
        click.echo(line, err=True)
    broken = evaluation.broken_limits(result, limits)
    if sheet:
        sheet_of_evaluation(model, stored, data, result, broken).write(sheet)
    if failures := result.unreadable + broken:
        raise QcsvmError("\n".join(failures))
