import json
from pathlib import Path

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
    help="Fail above this rate.  [default: 0.5, if another limit is set]",
)
@click.option("--on-bound", is_flag=True, help="Hold the 95% bounds to the limits, not the rates.")
@options.good
@options.include
@options.formats("text", "json")
@options.jobs
def evaluate(
    model: Path,
    data: Path,
    on_bound: bool,
    good: tuple[str, ...],
    include: str | None,
    output_format: str,
    jobs: int,
    **rates: float | None,
) -> None:
    """Measure error rates, with bounds, on labelled data.

    DATA is laid out as for training. A broken limit or an unreadable photo makes the exit status 1.
    """
    from qcsvm.base.errors import ConfigError, QcsvmError
    from qcsvm.inspection import evaluation
    from qcsvm.metrics.wording import figure_lines
    from qcsvm.model.file import read_model

    stored = read_model(model)
    limits = {name[4:-5]: rate for name, rate in rates.items() if rate is not None}
    if limits and (task := stored.model.targets.task) != "inspection":
        raise ConfigError(f"The limits are for inspection, but the model's task is {task}.")
    if on_bound and not limits.keys() - {"review"}:
        raise ConfigError("--on-bound needs --max-escape-rate or --max-false-reject-rate.")
    if limits:
        # With the lamp out nothing escapes either, and that must not pass the check.
        limits.setdefault("review", 0.5)
    figures = evaluation.evaluate(stored, data, good, include, jobs)
    is_text = output_format == "text"
    click.echo("\n".join(figure_lines(figures)) if is_text else json.dumps(figures, indent=2))
    if failures := figures["unreadable"] + evaluation.broken_limits(figures, limits, on_bound):
        raise QcsvmError("\n".join(failures))
