"""The `serve` command, and the options and station set-up that it shares with `watch`."""

import math
import os
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import wraps
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from qcsvm.cli import options
from qcsvm.cli.printing import messages_in_background

if TYPE_CHECKING:
    from qcsvm.model.file import ModelFile
    from qcsvm.station.station import Station, StationRules

_LOOPBACK = "127.0.0.1"
_MODBUS_DEADLINE_SECONDS = 10.0
_SECONDS_PER_TICK = 0.05


models = click.argument("model", type=options.EXISTING)
host = click.option(
    "--host",
    default=_LOOPBACK,
    help="The address to listen on. Any but loopback needs QCSVM_TOKEN.",
)
PORT = click.IntRange(0, 65_535)


def seconds(flag: str, default: float | None, meaning: str, least: float = 0) -> Any:
    """Return a click option for a duration in seconds, from `least` up to one day."""
    kind = options.Number(least, 86_400)
    return click.option(flag, default=default, help=meaning, type=kind, metavar="SECONDS")


def _parse_address(
    _: click.Context, __: click.Parameter, text: str | None
) -> tuple[str, int] | None:
    if text is None:
        return None
    host, _colon, port = text.rpartition(":")
    if not (port.isascii() and port.isdigit() and 0 < int(port) < 2**16):
        raise click.BadParameter("write a port, or an address and a port, as in 192.168.0.5:502.")
    return host.strip("[]") or _LOOPBACK, int(port)


@dataclass(frozen=True)
class StationOptions:
    """The values of the command-line options that `watch` and `serve` have in common."""

    jobs: int
    deadline: float | None
    allow_repeats: bool
    mqtt: str | None
    modbus: tuple[str, int] | None
    modbus_hold: float
    handshake: bool
    camera_delay: float | None
    keep: Path | None
    keep_good: float
    keep_days: int | None
    keep_gigabytes: float | None

    def _rules(self) -> "StationRules":
        from qcsvm.station.station import StationRules

        if self.handshake and not self.modbus:
            raise click.UsageError("--handshake needs --modbus.")
        if self.camera_delay and not self.handshake:
            raise click.UsageError("--camera-delay needs --handshake.")
        if (self.keep_days or self.keep_gigabytes) and not self.keep:
            raise click.UsageError("--keep-days and --keep-gigabytes need --keep.")
        deadline = self.deadline or (_MODBUS_DEADLINE_SECONDS if self.modbus else math.inf)
        return StationRules(deadline, self.allow_repeats, self.handshake, self.camera_delay)

    @contextmanager
    def opened(
        self,
        model: Path,
        log: Path,
        prepare: Callable[["ModelFile"], "ModelFile"] = lambda stored_model: stored_model,
    ) -> Iterator["Station"]:
        """Load the models, open the log, start Modbus and MQTT if requested, and yield the station.

        `prepare` is applied to each model when it is loaded or reloaded.
        """
        from qcsvm.core.errors import ConfigError, import_extra
        from qcsvm.core.threads import one_blas_thread
        from qcsvm.station.archive import PhotoArchive
        from qcsvm.station.logbook import open_logbook
        from qcsvm.station.recipes import Recipes
        from qcsvm.station.station import Station

        def checked(stored: "ModelFile") -> "ModelFile":
            if self.modbus and (task := stored.model.targets.task) != "inspection":
                raise ConfigError(f"--modbus is for inspection, but the model's task is {task}.")
            return prepare(stored)

        rules = self._rules()
        broker = None
        if self.mqtt is not None:
            import_extra("paho.mqtt.client", "mqtt")
            from qcsvm.station.mqtt import broker_at, mqtt_publisher

            broker = broker_at(self.mqtt)
        with one_blas_thread, messages_in_background(), ExitStack() as stack:
            recipes = Recipes(model, checked, self.jobs)
            archive = PhotoArchive(self.keep, self.keep_good) if self.keep else None
            station = Station(recipes, stack.enter_context(open_logbook(log)), rules, archive)
            if archive and (self.keep_days or self.keep_gigabytes):
                from qcsvm.station.retention import KeepLimits, limiting

                gigabytes = self.keep_gigabytes or math.inf
                limits = KeepLimits(self.keep_days or math.inf, 1e9 * gigabytes)
                stack.enter_context(limiting(archive, limits, station.warnings))
            if self.modbus:
                import_extra("pymodbus.simulator", "modbus")
                from qcsvm.station.modbus import modbus_server

                stack.enter_context(modbus_server(station, self.modbus, self.modbus_hold))
            if broker:
                stack.enter_context(mqtt_publisher(station, broker))
            stack.enter_context(recipes.following())
            yield station


def station_options(command: Callable[..., None]) -> Callable[..., None]:
    """Add the options common to `watch` and `serve` to a command, as its `setup` argument."""

    @options.jobs
    @seconds(
        "--deadline",
        None,
        "A verdict that takes longer is late, and never good.  [default: 10 with --modbus]",
        least=1e-6,
    )
    @click.option(
        "--allow-repeats", is_flag=True, help="For benchmarks: take a repeated frame for a new one."
    )
    @click.option("--mqtt", metavar="URL", help="Publish verdicts, as in mqtt://broker/line-1.")
    @click.option(
        "--modbus",
        metavar="[HOST:]PORT",
        callback=_parse_address,
        help="Offer the latest verdict over Modbus TCP; without HOST, to this machine only.",
    )
    @seconds("--modbus-hold", 10.0, "How long a verdict stays in its register.", least=0.01)
    @click.option("--handshake", is_flag=True, help="Let the controller write triggers to Modbus.")
    @seconds(
        "--camera-delay",
        None,
        "For frames without a trigger ID: the longest time from a trigger to its last frame.",
        least=0.001,
    )
    @click.option("--keep", type=options.FOLDER, help="Keep the photos of parts that do not pass.")
    @click.option(
        "--keep-good",
        default=0.05,
        type=options.Number(0, 1),
        metavar="SHARE",
        help="With --keep, the share of good parts to keep as well.",
    )
    @click.option(
        "--keep-days",
        type=options.COUNT,
        metavar="N",
        help="Delete kept photos after N days, unless a correction names them.  [default: never]",
    )
    @click.option(
        "--keep-gigabytes",
        type=options.Number(1e-6, 1e6),
        metavar="SIZE",
        help="Likewise delete the oldest kept photos beyond this size.  [default: no limit]",
    )
    @wraps(command)
    def with_setup(**arguments: Any) -> None:
        values = {name: arguments.pop(name) for name in StationOptions.__annotations__}
        command(setup=StationOptions(**values), **arguments)

    return with_setup


@click.command()
@models
@host
@click.option("--port", default=8000, type=PORT, metavar="N", help="The port; 0 picks a free one.")
@click.option("--log", type=options.FILE, default="serve.jsonl", help="The append-only log.")
@click.option(
    "--max-megabytes",
    default=64.0,
    type=options.Number(0.001, 1000),
    metavar="SIZE",
    help="The largest body of a request.",
)
@seconds("--timeout", 10.0, "How long a body may take to arrive.", least=0.01)
@click.option(
    "--queue", default=32, type=options.COUNT, metavar="N", help="The most requests under way."
)
@station_options
def serve(
    model: Path,
    host: str,
    port: int,
    log: Path,
    max_megabytes: float,
    timeout: float,
    queue: int,
    setup: StationOptions,
) -> None:
    """Inspect photos that are sent over HTTP.

    POST a photo's bytes to /inspect, or a form with a file for each view. Each verdict is logged
    before it is answered. To change the model, replace its file. If MODEL is a folder, each
    NAME.qcsvm in it is a recipe: POST to /inspect?recipe=NAME.
    """
    from qcsvm.core.threads import thread_pool
    from qcsvm.station.http.intake import Intake, RequestLimits
    from qcsvm.station.http.server import http_server, token_for

    token = token_for(host, os.environ)
    with setup.opened(model, log) as station, thread_pool(setup.jobs) as pool:
        intake = Intake(station, pool, RequestLimits(round(1e6 * max_megabytes), timeout, queue))
        with http_server(station, intake, (host, port), token) as server:
            pool.submit(station.beat).result()
            click.echo(f"Serving {model} on {server.url}; the log is {log}.", err=True)
            while True:
                server.tick()
                time.sleep(_SECONDS_PER_TICK)
