import sys
import time
from pathlib import Path

import click

from qcsvm.cli import options
from qcsvm.cli.verdicts import VerdictPrinter

_SECONDS = options.Number(0, 86_400)


@click.command()
@options.model
@click.argument(
    "folder", metavar="DIR", type=click.Path(exists=True, file_okay=False, path_type=Path)
)
@click.option("--log", type=options.FILE, default="watch.jsonl", help="The append-only log.")
@click.option(
    "--interval",
    default=0.25,
    help="The pause between two looks.",
    type=_SECONDS,
    metavar="SECONDS",
)
@click.option(
    "--settle",
    default=0.5,
    help="How long a file must stay unchanged.",
    type=_SECONDS,
    metavar="SECONDS",
)
@click.option(
    "--patience",
    default=30.0,
    help="The wait for a half-written file.",
    type=_SECONDS,
    metavar="SECONDS",
)
@click.option("--once", is_flag=True, help="Stop when every photo has its verdict.")
@options.include
@options.formats("csv", "jsonl")
def watch(
    model: Path,
    folder: Path,
    log: Path,
    interval: float,
    settle: float,
    patience: float,
    once: bool,
    include: str | None,
    output_format: str,
) -> None:
    """Inspect photos as they arrive in a folder.

    Each photo gets one verdict, printed and logged. A restart with the same log goes on from there.
    """
    from threadpoolctl import threadpool_limits

    from qcsvm.base.errors import QcsvmError
    from qcsvm.inspection.inspector import decoding_of
    from qcsvm.line.logbook import open_logbook
    from qcsvm.line.watch import Watcher
    from qcsvm.model.file import read_model

    stored = read_model(model)
    decoding_of(stored)
    with open_logbook(log) as logbook, threadpool_limits(1):
        watcher = Watcher(stored, folder, logbook, include, settle, patience)
        click.echo(f"Watching {folder}; the log is {log}.", err=True)
        printer = VerdictPrinter(output_format)
        while True:
            for entry in watcher.poll():
                printer.print(entry)
                sys.stdout.flush()
            if once and watcher.is_idle:
                break
            time.sleep(interval)
    if failures := printer.errors + len(watcher.unlisted):
        raise QcsvmError(f"{failures:,} input(s) could not be read.")
