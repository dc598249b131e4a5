"""The `watch` command, which inspects photos as they arrive in a folder."""

import os
import re
import sys
from collections.abc import Callable
from contextlib import ExitStack, closing
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from qcsvm.cli import options
from qcsvm.cli.inspecting import VerdictPrinter
from qcsvm.cli.station import PORT, StationOptions, host, models, seconds, station_options

if TYPE_CHECKING:
    from qcsvm.model.file import ModelFile
    from qcsvm.station.logbook import LogCursor
    from qcsvm.station.station import Station

# By default, the first folder in a photo's path names its recipe.
_FIRST_FOLDER = "^([^/]+)/"


def _print_verdicts(station: "Station", cursor: "LogCursor", output_format: str) -> VerdictPrinter:
    """Print each of a station's verdicts from now on, after any that a crash left unprinted."""
    has_views = [bool(recipe.views) for recipe in station.recipes.loaded.values()]
    more = ["part"] if any(has_views) and not all(has_views) else []
    more += ["recipe"] if station.recipes.is_folder or output_format == "jsonl" else []
    more += ["trigger", "late"] if output_format == "jsonl" else []
    printer = VerdictPrinter(output_format, "part" if all(has_views) else "path", more=more)

    def print_line(line: dict[str, Any]) -> None:
        printer.print(line)
        sys.stdout.flush()
        cursor.move_to(line["number"])

    for line in cursor.unread():
        print_line(line)
    station.listeners.append(lambda result: print_line(result.line))
    return printer


def _check_regex(_: click.Context, __: click.Parameter, text: str | None) -> str | None:
    try:
        return text and re.compile(text).pattern
    except re.error as error:
        raise click.BadParameter(f"it is not a regular expression: {error}.") from None


def _pattern(what: str, meaning: str) -> Callable[..., Any]:
    return click.option(f"--{what}-pattern", callback=_check_regex, metavar="REGEX", help=meaning)


def _with_patterns(stored: "ModelFile", has_triggers: bool, **patterns: str | None) -> "ModelFile":
    """Return the model with the user's file-name patterns for part and view in place of its own.

    A model with several views is refused if its files could not be grouped into parts.
    """
    from qcsvm.core.errors import ConfigError, listed

    model = stored.model
    naming = model.naming.model_copy(
        update={key: pattern for key, pattern in patterns.items() if pattern}
    )
    if len(model.views) > 1 and not ((naming.part_pattern or has_triggers) and naming.view_pattern):
        raise ConfigError(
            f"The model has the views {listed(model.views)}, but does not know how a file's name "
            "gives its part and its view.\nSet --part-pattern and --view-pattern; for names such "
            f"as 0412_{model.views[0]}.png, to '([^/]+)_' and '_([^_]+)\\.'."
        )
    return replace(stored, model=model.model_copy(update={"naming": naming}))


def _start_status_page(station: "Station", host: str, port: int, stack: ExitStack) -> str:
    """Serve the station's status page until `stack` is closed, and return the page's URL."""
    from qcsvm.station.http.server import http_server, token_for

    server = http_server(station, None, (host, port), token_for(host, os.environ))
    return stack.enter_context(server).url


@click.command()
@models
@click.argument(
    "folder", metavar="DIR", type=click.Path(exists=True, file_okay=False, path_type=Path)
)
@click.option("--log", type=options.FILE, default="watch.jsonl", help="The append-only log.")
@seconds("--interval", 0.25, "The pause between two scans of the whole folder.")
@seconds(
    "--settle",
    None,
    "How long a file must stay unchanged.  [default: 0.5, or 0 where it is known to be finished]",
)
@seconds("--patience", 30.0, "How long to wait for a half-written file to be finished.")
@seconds("--wait", 10.0, "How long to wait for the other views of a part.")
@_pattern("part", "Finds the part's ID in a file's path.  [default: the model's]")
@_pattern("view", "Finds the view in a file's path.  [default: the model's]")
@_pattern("recipe", "Finds the recipe in a file's path.  [default: its trigger's, or first folder]")
@_pattern("trigger", "Finds the trigger ID in a file's path.")
@click.option("--port", type=PORT, metavar="N", help="Offer the status page, health and metrics.")
@host
@click.option("--once", is_flag=True, help="Stop when every photo has its verdict.")
@options.include
@options.formats("csv", "jsonl")
@station_options
def watch(
    model: Path,
    folder: Path,
    log: Path,
    part_pattern: str | None,
    view_pattern: str | None,
    recipe_pattern: str | None,
    trigger_pattern: str | None,
    port: int | None,
    host: str,
    once: bool,
    include: str | None,
    output_format: str,
    setup: StationOptions,
    **times: Any,
) -> None:
    """Inspect photos as they arrive in a folder.

    Each photo gets one verdict, logged and printed; where the model has views, each part does.
    A restart with the same log goes on from there. If MODEL is a folder, each NAME.qcsvm in it is
    a recipe, for the photos in DIR/NAME.
    """
    from qcsvm.core.errors import ConfigError, QcsvmError
    from qcsvm.core.threads import thread_pool
    from qcsvm.station.folder.events import FileEvents
    from qcsvm.station.folder.known_files import temporary_database
    from qcsvm.station.folder.parts import WatchedFolder
    from qcsvm.station.folder.scanner import WatchTiming
    from qcsvm.station.folder.watcher import Watcher
    from qcsvm.station.logbook import PRINTED, LogCursor

    if setup.keep and setup.keep.resolve().is_relative_to(folder.resolve()):
        raise ConfigError(f"The copies would be inspected too. Choose a --keep outside {folder}.")
    if setup.handshake and bool(trigger_pattern) == bool(setup.camera_delay):
        raise ConfigError(
            "--handshake must tie each file to its trigger. Set either --trigger-pattern, as "
            "'([0-9]+)\\.' for 412.png, or --camera-delay if the camera cannot name the trigger."
        )
    if model.is_dir() and not setup.handshake:
        recipe_pattern = recipe_pattern or _FIRST_FOLDER
    prepare = partial(
        _with_patterns,
        has_triggers=bool(trigger_pattern or setup.camera_delay),
        part_pattern=part_pattern,
        view_pattern=view_pattern,
    )
    with setup.opened(model, log, prepare) as station, ExitStack() as stack:
        page = (
            ""
            if port is None
            else f" The status page is {_start_status_page(station, host, port, stack)}."
        )
        cursor = stack.enter_context(closing(LogCursor(station.logbook, PRINTED)))
        printer = _print_verdicts(station, cursor, output_format)
        watcher = Watcher(
            station,
            stack.enter_context(thread_pool(setup.jobs)),
            WatchedFolder(folder, include, recipe_pattern, trigger_pattern),
            WatchTiming(**times),
            stack.enter_context(temporary_database()),
            None if once else stack.enter_context(closing(FileEvents(folder, station.clock))),
            once,
        )
        while not watcher.scanner.finished_scans:
            watcher.step()
        click.echo(f"Watching {folder}; the log is {log}.{page}", err=True)
        while not (once and watcher.is_idle):
            watcher.sleep()
            watcher.step()
    if failures := printer.errors + len(watcher.scanner.unlisted):
        raise QcsvmError(f"{failures:,} input(s) could not be read.")
