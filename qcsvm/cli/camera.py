"""The options that describe cameras, and the `capture` command, which saves photos from them."""

import re
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing
from dataclasses import dataclass
from functools import wraps
from itertools import count as counting
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from qcsvm.cli import options
from qcsvm.cli.station import seconds

if TYPE_CHECKING:
    from qcsvm.station.camera.link import CameraLink

DEFAULT_DELAY_SECONDS = 1.0
# A view's name holds none of the signs that an address or a path has before any `=` of its own.
_WITH_VIEW = re.compile(r"(?:([^=:/\\@#]+)=)?(.*)", re.DOTALL)


class _ForView(click.types.StringParamType):
    """A click type for a value that may have a view's name before it, as in `top=2000`."""

    def __init__(self, kind: Any) -> None:
        self._kind = kind

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Any:
        view, text = _WITH_VIEW.findall(value)[0]
        return view, self._kind.convert(text, param, ctx)


def _for_view(flag: str, name: str, kind: Any, value: str, meaning: str) -> Any:
    return click.option(
        flag, name, multiple=True, type=_ForView(kind), metavar=f"[VIEW=]{value}", help=meaning
    )


@dataclass(frozen=True)
class CameraOptions:
    """The values of the options for cameras. Each is a tuple of pairs of a view and a value."""

    source: tuple[tuple[str, str], ...]
    exposure: tuple[tuple[str, float], ...]
    gain: tuple[tuple[str, float], ...]
    pixel_format: tuple[tuple[str, str], ...]
    trigger_line: tuple[tuple[str, str], ...]
    latency: tuple[tuple[str, float], ...]
    every: float | None

    @property
    def views(self) -> list[str]:
        return [view for view, _ in self.source]

    def links(self, delay: float) -> list["CameraLink"]:
        """Check the options, and return a link to each camera, which is not yet started.

        `delay` is the time in seconds that a camera is allowed for a frame.
        """
        from qcsvm.station.camera.device import CameraSettings
        from qcsvm.station.camera.link import CameraLink, opener_of

        count = len(self.source)
        if count > 1 and len({view.casefold() for view in self.views if view}) < count:
            raise click.UsageError("Give each camera a view of its own: --camera top=SOURCE.")
        if len({source for _, source in self.source}) < count:
            raise click.UsageError("Two views have the same --camera. Give each its own.")
        values: dict[str, Any] = {x: dict(pairs) for x, pairs in vars(self).items() if x != "every"}
        if unknown := {view for by_view in values.values() for view in by_view} - {"", *self.views}:
            raise click.UsageError(f"There is no --camera for the view {min(unknown)}.")
        cameras = [
            CameraSettings(
                view=view, **{name: x.get(view, x.get("")) for name, x in values.items()}
            )
            for view in self.views
        ]
        if self.trigger_line and (self.every or not all(x.trigger_line for x in cameras)):
            raise click.UsageError("--hardware-trigger must be for all cameras, without --every.")
        return [CameraLink(camera, opener_of(camera, delay), delay) for camera in cameras]


def camera_options(command: Callable[..., None]) -> Callable[..., None]:
    """Add the options for cameras to a command, as its `cameras` argument."""
    text, positive = click.STRING, options.Number(0, min_open=True)

    @_for_view(
        "--camera",
        "source",
        text,
        "SOURCE",
        "A USB camera's number, rtsp://..., or a GenICam PRODUCER.cti[#SERIAL]. One for each view.",
    )
    @_for_view("--exposure", "exposure", positive, "N", "The exposure time in microseconds.")
    @_for_view("--gain", "gain", options.Number(), "N", "The gain, in the camera's own unit.")
    @_for_view("--pixel-format", "pixel_format", text, "NAME", "Such as Mono12 or BayerRG8.")
    @_for_view(
        "--hardware-trigger", "trigger_line", text, "LINE", "The input that fires a GenICam camera."
    )
    @_for_view(
        "--latency",
        "latency",
        options.Number(0, 60),
        "SECONDS",
        "How old a frame may be on arrival.  [default: 0.5 for a stream, 0.1 for USB]",
    )
    @seconds("--every", None, "Take frames by the clock, this far apart.", least=0.001)
    @wraps(command)
    def with_cameras(**arguments: Any) -> None:
        values = {name: arguments.pop(name) for name in CameraOptions.__annotations__}
        command(cameras=CameraOptions(**values), **arguments)

    return with_cameras


def _moments(every: float | None) -> Iterator[None]:
    """Yield whenever a part is to be photographed: by the clock, or at each press of Enter."""
    if every is None:
        click.echo("Press Enter for each part, and Ctrl-C to stop.", err=True)
        yield from (None for _ in sys.stdin)
        return
    while True:
        began = time.monotonic()
        yield
        time.sleep(max(0, began + every - time.monotonic()))


@click.command()
@click.argument("folder", metavar="DIR", type=options.FOLDER)
@camera_options
@click.option("--count", type=options.COUNT, metavar="N", help="Stop after this many parts.")
@seconds(
    "--camera-delay",
    DEFAULT_DELAY_SECONDS,
    "The longest time from a trigger to its last frame.",
    least=0.001,
)
def capture(folder: Path, cameras: CameraOptions, count: int | None, camera_delay: float) -> None:
    """Save photos for training from the line's own cameras.

    A part is photographed each time that you press Enter, or else by --every or --hardware-trigger.
    Use the same camera options as with `watch`. The path of each photo is printed.
    """
    from qcsvm.station.camera.saving import PhotoSaver

    if not cameras.source:
        raise click.UsageError("Name the camera with --camera SOURCE.")
    links = cameras.links(camera_delay)
    with ExitStack() as stack:
        saver = PhotoSaver(folder, [stack.enter_context(closing(x)) for x in links], camera_delay)
        moments = counting() if cameras.trigger_line else _moments(cameras.every)
        for _ in islice(moments, count):
            for path in saver.save_part():
                click.echo(path)
