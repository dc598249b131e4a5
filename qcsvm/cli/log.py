"""The `log` command, which checks a station's verdict log and summarizes a shift."""

import json
import re
from collections.abc import Iterable
from dataclasses import asdict
from datetime import datetime
from pathlib import Path

import click

from qcsvm.cli import options


def _parse_time(_: click.Context, __: click.Parameter, text: str | None) -> datetime | None:
    try:
        return datetime.fromisoformat(text.strip()).astimezone() if text else None
    except (ValueError, OverflowError):
        raise click.BadParameter(f"write {text} in the form 2025-03-31T06:00.") from None


def _parse_hash(_: click.Context, __: click.Parameter, text: str | None) -> str | None:
    if text is not None and not re.fullmatch("[0-9a-fA-F]{16,64}", text):
        raise click.BadParameter("give the hash, or at least its first 16 digits.")
    return text and text.lower()


def _as_json(value: datetime | Iterable[object]) -> str | list[object]:
    return value.isoformat() if isinstance(value, datetime) else list(value)


@click.command("log")
@click.argument(
    "logs",
    metavar="LOG...",
    nargs=-1,
    required=True,
    type=click.Path(exists=True, dir_okay=False, path_type=Path),
)
@click.option(
    "--since",
    callback=_parse_time,
    metavar="TIME",
    help="The start of the shift, as in 2025-03-31T06:00.",
)
@click.option(
    "--until",
    callback=_parse_time,
    metavar="TIME",
    help="The end of the shift. Times are local by default.",
)
@click.option(
    "--expect",
    callback=_parse_hash,
    metavar="HASH",
    help="A hash noted earlier, which the log must still hold.",
)
@options.formats("text", "json")
def check_log(
    logs: tuple[Path, ...],
    since: datetime | None,
    until: datetime | None,
    expect: str | None,
    output_format: str,
) -> None:
    """Check a log of watch or serve, and sum up a shift.

    Name all the files of a rotated log, in any order. They are checked whole, whatever the shift.
    A line that was changed, added or removed makes the exit status 1.
    """
    from qcsvm.core.errors import ConfigError, QcsvmError
    from qcsvm.station.log_report import ChainCheck, shift_lines, shift_of

    if since and until and since >= until:
        raise ConfigError("--since must be earlier than --until.")
    check = ChainCheck(expect)
    shift = shift_of(check.lines(logs), since, until)
    if output_format == "json":
        chain = {
            "faults": check.faults,
            "unprotected": check.unprotected,
            "first_number": check.first_number,
            "last_number": check.last.number,
            "last_hash": check.last.hash,
        }
        click.echo(json.dumps(asdict(shift) | chain, indent=2, default=_as_json))
    else:
        click.echo("\n".join(shift_lines(shift)))
        if check.unprotected:
            click.echo("\nThis log has no hashes, as release 1.0 wrote none. It cannot be checked.")
        elif check.first_number and not check.faults:
            numbers = f"{check.first_number:,} to {check.last.number:,}"
            rest = " The earlier ones are in a rotated file." if check.first_number > 1 else ""
            click.echo(f"\nThe chain is whole over the verdicts {numbers}.{rest}")
        if check.first_number and not check.faults:
            click.echo(f"The last hash is {check.last.hash}.")
    if check.faults:
        raise QcsvmError("\n".join(["The log is not as it was written.", *check.faults]))
