"""The `watch` command, which inspects photos as they arrive in a folder or from cameras."""

import math
import os
import re
from collections.abc import Callable, Iterable
from contextlib import ExitStack, closing
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from qcsvm.cli import options
from qcsvm.cli.camera import DEFAULT_DELAY_SECONDS, CameraOptions, camera_options
from qcsvm.cli.printing import printing_verdicts
from qcsvm.cli.station import PORT, StationOptions, host, models, seconds, station_options

if TYPE_CHECKING:
    from qcsvm.model.file import ModelFile
    from qcsvm.station.http.intake import FrameTaker
    from qcsvm.station.station import Station

_FOLDER_OPTIONS = (
    *("interval", "settle", "patience", "wait", "include"),
    *("part_pattern", "view_pattern", "recipe_pattern", "trigger_pattern"),
)
# Cameras that nothing triggers take a frame this many seconds apart.
_DEFAULT_EVERY_SECONDS = 1.0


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
            f"as 0412_{model.views[0]}.png, to '([^/]+)_[^/]*$' and '_([^_/]+)\\.[^/]*$'."
        )
    return replace(stored, model=model.model_copy(update={"naming": naming}))


@dataclass(frozen=True)
class _Outlets:
    """Where `watch` logs, prints and shows its verdicts."""

    log: Path
    output_format: str
    host: str
    port: int | None

    def open(
        self,
        station: "Station",
        stack: ExitStack,
        has_files: bool,
        take_frames: "FrameTaker | None" = None,
    ) -> str:
        """Print and show verdicts until `stack` is closed. Return a text that says where."""
        where = f"the log is {self.log}."
        if self.port is not None:
            from qcsvm.station.http.server import http_server, token_for

            token = token_for(self.host, os.environ)
            server = http_server(station, None, (self.host, self.port), token, take_frames)
            where += f" The status page is {stack.enter_context(server).url}."
        stack.enter_context(printing_verdicts(station, self.output_format, has_files))
        return where


def _refuse_options(names: Iterable[str], reason: str) -> None:
    """Raise a usage error if the command line gives an option that is stored under these names."""
    context = click.get_current_context()
    for option in context.command.params:
        source = context.get_parameter_source(option.name or "")
        if option.name in names and source == click.core.ParameterSource.COMMANDLINE:
            raise click.UsageError(f"{option.opts[0]} {reason}.")


@click.command()
@models
@click.argument(
    "folder",
    metavar="[DIR]",
    required=False,
    type=click.Path(exists=True, file_okay=False, path_type=Path),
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
@_pattern("recipe", "Finds the recipe in a file's path.  [default: the first folder]")
@_pattern("trigger", "Finds the trigger ID in a file's path.")
@click.option("--port", type=PORT, metavar="N", help="Offer the status page, health and metrics.")
@host
@click.option(
    "--once", is_flag=True, help="Stop when every photo, or one part from --camera, is judged."
)
@options.include
@options.formats("csv", "jsonl")
@camera_options
@station_options
def watch(
    model: Path,
    folder: Path | None,
    log: Path,
    port: int | None,
    host: str,
    once: bool,
    output_format: str,
    cameras: CameraOptions,
    setup: StationOptions,
    **folder_options: Any,
) -> None:
    """Inspect photos as they arrive in a folder, or take them with --camera.

    Each photo gets one verdict, logged and printed; where the model has views, each part does.
    A restart with the same log goes on from there. If MODEL is a folder, each NAME.qcsvm in it is
    a recipe, for the photos in DIR/NAME.

    A camera takes a frame for each trigger of --handshake, for each POST to /trigger on --port, or
    on its --hardware-trigger. With none of these, it takes one a second.
    """
    if bool(folder) == bool(cameras.source):
        raise click.UsageError("After MODEL, give either one folder DIR or --camera SOURCE.")
    outlets = _Outlets(log, output_format, host, port)
    if folder:
        _refuse_options(vars(cameras), "needs --camera")
        _watch_folder(model, folder, once, setup, outlets, **folder_options)
    else:
        _refuse_options(_FOLDER_OPTIONS, "is for a folder, and not for --camera")
        _watch_cameras(model, cameras, once, setup, outlets)


def _seconds_between_frames(
    model: Path, cameras: CameraOptions, setup: StationOptions, has_port: bool
) -> float | None:
    """Return the pause between frames that are taken by the clock, or None if triggers take them.

    Options that would leave a frame without a trigger or without a recipe are refused.
    """
    is_triggered = setup.handshake or has_port or cameras.trigger_line
    every = cameras.every or (None if is_triggered else _DEFAULT_EVERY_SECONDS)
    if every and setup.modbus:
        raise click.UsageError(
            "A frame that is taken by the clock belongs to no part, so it is not for --modbus. "
            "Trigger the camera by --handshake, --port or --hardware-trigger, without --every."
        )
    if model.is_dir() and (every or (cameras.trigger_line and not setup.handshake)):
        raise click.UsageError("Nothing would choose the recipe. Use --handshake, or one model.")
    if cameras.trigger_line and setup.handshake and not setup.camera_delay:
        raise click.UsageError("--hardware-trigger with --handshake needs --camera-delay.")
    return every


def _watch_cameras(
    model: Path, cameras: CameraOptions, once: bool, setup: StationOptions, outlets: _Outlets
) -> None:
    from qcsvm.core.errors import QcsvmError
    from qcsvm.core.threads import thread_pool
    from qcsvm.station.camera.intake import CameraIntake, require_cameras

    every = _seconds_between_frames(model, cameras, setup, outlets.port is not None)
    delay = setup.camera_delay or DEFAULT_DELAY_SECONDS
    links = cameras.links(delay)
    if not (cameras.trigger_line and setup.handshake):
        # The station need not tie frames to triggers by their time, since the adapter knows.
        setup = replace(setup, camera_delay=None)
    prepare = partial(require_cameras, views=cameras.views)
    with setup.opened(model, outlets.log, prepare) as station, ExitStack() as stack:
        intake = CameraIntake(station, stack.enter_context(thread_pool(setup.jobs)), links, delay)
        for link in links:
            stack.enter_context(closing(link)).await_first_try(must_succeed=once)
        take_frames = None if cameras.trigger_line else intake.ask
        where = outlets.open(station, stack, False, take_frames)
        intake.step()
        click.echo(f"Watching the camera{'s' if len(links) > 1 else ''}; {where}", err=True)
        due = station.clock()
        while not (once and station.counts):
            if every and station.clock() >= due and intake.is_idle:
                due = station.clock() + every
                intake.ask(None, None)
            intake.sleep(due - station.clock() if every and intake.is_idle else math.inf)
            intake.step()
    if station.counts["error"]:
        raise QcsvmError("The part got the verdict error; see its reason.")


def _watch_folder(
    model: Path,
    folder: Path,
    once: bool,
    setup: StationOptions,
    outlets: _Outlets,
    part_pattern: str | None,
    view_pattern: str | None,
    recipe_pattern: str | None,
    trigger_pattern: str | None,
    include: str | None,
    **times: Any,
) -> None:
    from qcsvm.core.errors import ConfigError, QcsvmError
    from qcsvm.core.threads import thread_pool
    from qcsvm.station.folder.events import FileEvents
    from qcsvm.station.folder.known_files import temporary_database
    from qcsvm.station.folder.parts import WatchedFolder
    from qcsvm.station.folder.scanner import WatchTiming
    from qcsvm.station.folder.watcher import Watcher

    if setup.keep and setup.keep.resolve().is_relative_to(folder.resolve()):
        raise ConfigError(f"The copies would be inspected too. Choose a --keep outside {folder}.")
    if setup.handshake and bool(trigger_pattern) == bool(setup.camera_delay):
        raise ConfigError(
            "--handshake must tie each file to its trigger. Set either --trigger-pattern, as "
            "'([0-9]+)\\.' for 412.png, or --camera-delay if the camera cannot name the trigger."
        )
    prepare = partial(
        _with_patterns,
        has_triggers=bool(trigger_pattern or setup.camera_delay),
        part_pattern=part_pattern,
        view_pattern=view_pattern,
    )
    with setup.opened(model, outlets.log, prepare) as station, ExitStack() as stack:
        where = outlets.open(station, stack, has_files=True)
        watcher = Watcher(
            station,
            stack.enter_context(thread_pool(setup.jobs)),
            WatchedFolder(folder, include, recipe_pattern, trigger_pattern),
            WatchTiming(**times),
            stack.enter_context(temporary_database()),
            None if once else stack.enter_context(closing(FileEvents(folder, station.clock))),
            once,
        )
        stack.callback(watcher.close)
        while not watcher.scanner.finished_scans:
            watcher.step()
        click.echo(f"Watching {folder}; {where}", err=True)
        while not (once and watcher.is_idle):
            watcher.sleep()
            watcher.step()
    if failures := station.counts["error"] + len(watcher.scanner.unlisted):
        raise QcsvmError(f"{failures:,} input(s) could not be read.")
