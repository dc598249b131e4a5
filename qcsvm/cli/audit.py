import json
from pathlib import Path

import click

from qcsvm.cli import options


@click.command()
@options.config
@click.option(
    "--run",
    "run_folder",
    type=options.FOLDER,
    help="A finished run, whose scores show likely wrong labels.  [default: the config's own]",
)
@options.overrides
@options.formats("text", "json")
@options.jobs
def audit(
    config: Path, run_folder: Path | None, overrides: tuple[str, ...], output_format: str, jobs: int
) -> None:
    """Find duplicates and other reasons to distrust a result."""
    from qcsvm.audit.findings import finding_lines
    from qcsvm.experiment.auditing import full_audit

    findings = full_audit(config, overrides, run_folder, jobs)
    if output_format == "json":
        click.echo(json.dumps([vars(finding) for finding in findings], indent=2))
    else:
        click.echo("\n".join(finding_lines(findings)) or "The audit found nothing.")
