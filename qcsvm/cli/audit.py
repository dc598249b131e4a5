import json
from pathlib import Path

import click

from qcsvm.cli import options

_CASES_SHOWN = 3


@click.command()
@options.config
@click.option(
    "--run",
    "run_folder",
    type=options.FOLDER,
    help="A finished run, whose scores show likely wrong labels.  [default: the config's own]",
)
@options.overrides
@click.option("--full", is_flag=True, help="Name every file, not only a few.")
@click.option("--strict", is_flag=True, help="Fail if there is any warning.")
@options.formats("text", "json")
@options.jobs
def audit(
    config: Path,
    run_folder: Path | None,
    overrides: tuple[str, ...],
    full: bool,
    strict: bool,
    output_format: str,
    jobs: int,
) -> None:
    """Find duplicates and other reasons to distrust a result."""
    from qcsvm.core.errors import QcsvmError
    from qcsvm.evaluation.audit.findings import finding_lines
    from qcsvm.evaluation.metrics.wording import counted
    from qcsvm.training.auditing import full_audit
    from qcsvm.training.config.config import read_config

    checked = read_config(config, overrides)
    findings = full_audit(checked, config, run_folder, jobs)
    if output_format == "json":
        click.echo(json.dumps([vars(finding) for finding in findings], indent=2))
    else:
        lines = finding_lines(findings, checked.data.path, None if full else _CASES_SHOWN)
        click.echo("\n".join(lines) or "The audit found nothing.")
        if not full and any(finding.files for finding in findings):
            click.echo("--full names every file.", err=True)
    if strict and (count := sum(finding.severity != "note" for finding in findings)):
        raise QcsvmError(f"The audit has {counted(count, 'warning')}.")
