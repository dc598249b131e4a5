import json
from pathlib import Path

import click

from qcsvm.cli import options

_RATE = options.Number(1e-9, 1, max_open=True)


@click.command()
@options.run_folder
@click.option("--max-escape-rate", type=_RATE, metavar="SHARE", help="Place it for this rate.")
@click.option("--max-false-reject-rate", type=_RATE, metavar="SHARE", help="Or for this one.")
@click.option(
    "--review-band",
    type=options.Number(0),
    metavar="WIDTH",
    help="Send scores this near to the threshold to review.  [default: the run's]",
)
@click.option("-o", "--out", type=options.FILE, help="Write the model with the new rule here.")
@options.formats("text", "json")
def threshold(
    run: Path,
    max_escape_rate: float | None,
    max_false_reject_rate: float | None,
    review_band: float | None,
    out: Path | None,
    output_format: str,
) -> None:
    """Give a run's model another decision rule, with no refit.

    Without a rate or a band, it only prints what each threshold would do, and leaves the holdout
    unseen.
    """
    from qcsvm.core.errors import ConfigError
    from qcsvm.core.progress import log
    from qcsvm.training.saved_run import SavedRun
    from qcsvm.training.threshold import NewRule, decision_for

    rule = max_escape_rate, max_false_reject_rate, review_band
    is_new = any(each is not None for each in rule)
    if out and not is_new:
        raise ConfigError("-o needs --max-escape-rate, --max-false-reject-rate or --review-band.")
    saved = SavedRun(run, "threshold")
    result = NewRule.of(saved, decision_for(saved, *rule) if is_new else None, out)
    is_text = output_format == "text"
    click.echo("\n".join(result.lines()) if is_text else json.dumps(result.as_json(), indent=2))
    for caution in saved.cautions:
        log.warning("%s", caution)
    if is_new:
        log.info("\n%s", f"The model is {out}." if out else "To write this model, add -o MODEL.")
