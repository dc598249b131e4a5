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
    help="Fail above this rate, in either class.  [default: 0.5, if another limit is set]",
)
@click.option("--on-bound", is_flag=True, help="Hold the 95% bounds to the limits, not the rates.")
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

    DATA is laid out as for training. Rates count parts. A broken limit or an unreadable photo makes
    the exit status 1.
    """
    from qcsvm.core.errors import ConfigError, QcsvmError
    from qcsvm.evaluation import evaluate as evaluation
    from qcsvm.evaluation.audit.findings import finding_lines
    from qcsvm.evaluation.labelled import labelled_data
    from qcsvm.evaluation.metrics.figures import InspectionFigures
    from qcsvm.evaluation.metrics.readiness import readiness_lines
    from qcsvm.model.file import read_model

    stored = read_model(model)
    has_rate = max_escape_rate is not None or max_false_reject_rate is not None
    if has_rate and max_review_rate is None:
        # With the lamp out nothing escapes either, and that must not pass the check.
        max_review_rate = 0.5
    if max_review_rate is not None and (task := stored.model.targets.task) != "inspection":
        raise ConfigError(f"The limits are for inspection, but the model's task is {task}.")
    if on_bound and not has_rate:
        raise ConfigError("--on-bound needs --max-escape-rate or --max-false-reject-rate.")
    if sheet:
        from qcsvm.training.sign_off import require_sheet, sheet_of_evaluation

        require_sheet(stored, model, sheet)
    limits = evaluation.Limits(max_escape_rate, max_false_reject_rate, max_review_rate, on_bound)
    dataset = labelled_data(stored, data, good, include, split or "", jobs)
    result = evaluation.evaluate(stored, dataset, limits, jobs)
    figures, broken = result.assessment.figures, []
    if output_format == "text":
        click.echo("\n".join([*readiness_lines(result.readiness), *result.assessment.lines()]))
    else:
        click.echo(json.dumps(result.as_json(), indent=2))
    for line in finding_lines([x for x in result.findings if x.severity != "distrust"], data, 2):
        click.echo(line, err=True)
    if isinstance(figures, InspectionFigures):
        broken = evaluation.broken_limits(figures, limits)
    if sheet:
        sheet_of_evaluation(model, stored, data, result, broken).write(sheet)
    if failures := result.unreadable + broken:
        raise QcsvmError("\n".join(failures))
