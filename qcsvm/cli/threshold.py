import json
from pathlib import Path

import click

from qcsvm.cli import options

_RATE = options.Number(1e-9, 1, max_open=True)
_SCORE = options.Number(-1e300, 1e300)


@click.command()
@options.run_folder
@click.option(
    "--max-false-reject-rate", type=_RATE, metavar="SHARE", help="Of good parts called defective."
)
@click.option(
    "--max-review-rate",
    type=options.Number(0, 1, max_open=True),
    metavar="SHARE",
    help="Of good parts that go to review besides.",
)
@click.option("--max-escape-rate", type=_RATE, metavar="SHARE", help="Of defects that pass.")
@click.option("--pass-below", type=_SCORE, metavar="SCORE", help="A limit, in place of rates.")
@click.option("--fail-from", type=_SCORE, metavar="SCORE", help="The other limit.")
@click.option(
    "--review-band",
    type=options.Number(0),
    metavar="WIDTH",
    help="Also send scores this near to the threshold to review.",
)
@click.option("-o", "--out", type=options.FILE, help="Write the model with the new limits here.")
@options.formats("text", "json")
def threshold(run: Path, out: Path | None, output_format: str, **asked: float | None) -> None:
    """Give a run's model other limits, with no refit.

    Without a rate, a limit or a band, it only prints the trade from strict to lenient, and leaves
    the holdout unseen.
    """
    from qcsvm.core.errors import ConfigError
    from qcsvm.core.progress import log
    from qcsvm.training.saved_run import SavedRun
    from qcsvm.training.threshold import NewRule, Request

    request = Request(**asked)
    is_new = request != Request()
    if out and not is_new:
        raise ConfigError("-o needs a rate, --pass-below, --fail-from or --review-band.")
    saved = SavedRun(run, "threshold")
    result = NewRule.of(saved, request.decision(saved) if is_new else None, out)
    is_text = output_format == "text"
    click.echo("\n".join(result.lines()) if is_text else json.dumps(result.as_json(), indent=2))
    for caution in saved.cautions:
        log.warning("%s", caution)
    if is_new:
        log.info("\n%s", f"The model is {out}." if out else "To write this model, add -o MODEL.")
