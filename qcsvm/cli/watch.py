import re
import sys
from contextlib import ExitStack, closing
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from qcsvm.cli import options
from qcsvm.cli.controllers import Destinations, destinations, seconds
from qcsvm.cli.verdicts import VerdictPrinter

if TYPE_CHECKING:
    from qcsvm.deploy.station.log.logbook import LogCursor
    from qcsvm.model.file import ModelFile


class _Printing:
    """Prints each line of the log. It begins with those that a kill kept from being printed."""

    def __init__(self, printer: VerdictPrinter, cursor: "LogCursor") -> None:
        self._printer, self._cursor = printer, cursor
        for line in cursor.unread():
            self.send(line)

    def send(self, line: dict[str, Any]) -> None:
        self._printer.print(line)
        sys.stdout.flush()
        self._cursor.move_to(line["number"])

    def beat(self, is_ready: bool, is_drifting: bool) -> None:
        pass


def _pattern(_: click.Context, __: click.Parameter, text: str | None) -> str | None:
    try:
        return text and re.compile(text).pattern
    except re.error as error:
        raise click.BadParameter(f"it is not a regular expression: {error}.") from None


def _with_patterns(stored: "ModelFile", **patterns: str | None) -> "ModelFile":
    from qcsvm.core.errors import ConfigError, listed

    model = stored.model
    naming = model.naming.model_copy(update={key: x for key, x in patterns.items() if x})
    if len(model.views) > 1 and not (naming.part_pattern and naming.view_pattern):
        raise ConfigError(
            f"The model has the views {listed(model.views)}, but does not know how a file's name "
            "gives its part and its view.\nSet --part-pattern and --view-pattern; for names such "
            f"as 0412_{model.views[0]}.png, to '([^/]+)_' and '_([^_]+)\\.'."
        )
    return replace(stored, model=model.model_copy(update={"naming": naming}))


@click.command()
@options.model
@click.argument(
    "folder", metavar="DIR", type=click.Path(exists=True, file_okay=False, path_type=Path)
)
@click.option("--log", type=options.FILE, default="watch.jsonl", help="The append-only log.")
@seconds("--interval", 0.25, "The pause between two looks at the whole folder.")
@seconds(
    "--settle",
    None,
    "How long a file must stay unchanged.  [default: 0.5, or 0 where it is known to be finished]",
)
@seconds("--patience", 30.0, "The wait for a half-written file.")
@seconds("--wait", 10.0, "The wait for the other views of a part.")
@click.option("--part-pattern", callback=_pattern, metavar="REGEX", help="In place of the model's.")
@click.option("--view-pattern", callback=_pattern, metavar="REGEX", help="In place of the model's.")
@click.option("--once", is_flag=True, help="Stop when every photo has its verdict.")
@options.include
@options.formats("csv", "jsonl")
@destinations
def watch(
    model: Path,
    folder: Path,
    log: Path,
    part_pattern: str | None,
    view_pattern: str | None,
    once: bool,
    include: str | None,
    output_format: str,
    destinations: Destinations,
    **times: Any,
) -> None:
    """Inspect photos as they arrive in a folder.

    Each photo gets one verdict, logged and printed; where the model has views, each part does.
    A restart with the same log goes on from there.
    """
    from qcsvm.core.errors import ConfigError, QcsvmError
    from qcsvm.core.threads import one_blas_thread
    from qcsvm.deploy.station.adapters.folder.events import FileEvents
    from qcsvm.deploy.station.adapters.folder.known_files import temporary_database
    from qcsvm.deploy.station.adapters.folder.scanner import Timing, WatchedFolder
    from qcsvm.deploy.station.adapters.folder.watcher import Watcher
    from qcsvm.deploy.station.log.logbook import PRINTED, LogCursor, open_logbook
    from qcsvm.deploy.station.outcome import views_to_gather
    from qcsvm.model.file import read_model

    stored = read_model(model)
    destinations.check(stored)
    stored = _with_patterns(stored, part_pattern=part_pattern, view_pattern=view_pattern)
    if destinations.keep and destinations.keep.resolve().is_relative_to(folder.resolve()):
        raise ConfigError(f"The copies would be inspected too. Choose a --keep outside {folder}.")
    with open_logbook(log) as logbook, one_blas_thread, ExitStack() as stack:
        printer = VerdictPrinter(output_format, "part" if views_to_gather(stored) else "path")
        printing = _Printing(printer, stack.enter_context(closing(LogCursor(logbook, PRINTED))))
        recorder = stack.enter_context(destinations.recorder(logbook, [printing]))
        database = stack.enter_context(temporary_database())
        events = None if once else stack.enter_context(closing(FileEvents(folder)))
        watched, timing = WatchedFolder(folder, include), Timing(**times)
        watcher = Watcher(stored, watched, timing, recorder, database, events)
        watcher.scanner.look()
        click.echo(f"Watching {folder}; the log is {log}.", err=True)
        while not (once and watcher.is_idle):
            watcher.sleep()
            watcher.step()
    if failures := printer.errors + len(watcher.scanner.unlisted):
        raise QcsvmError(f"{failures:,} input(s) could not be read.")
