"""The options that `watch` and `serve` share: where verdicts and photos go besides the log."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import wraps
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from qcsvm.cli import options

if TYPE_CHECKING:
    from qcsvm.deploy.station.log.logbook import Logbook
    from qcsvm.deploy.station.recorder import Recorder, VerdictSink
    from qcsvm.model.file import ModelFile

LOOPBACK = "127.0.0.1"


def seconds(flag: str, default: float | None, meaning: str, least: float = 0) -> Any:
    kind = options.Number(least, 86_400)
    return click.option(flag, default=default, help=meaning, type=kind, metavar="SECONDS")


def _address(_: click.Context, __: click.Parameter, text: str | None) -> tuple[str, int] | None:
    if text is None:
        return None
    host, _colon, port = text.rpartition(":")
    if not (port.isascii() and port.isdigit() and 0 < int(port) < 2**16):
        raise click.BadParameter("write a port, or an address and a port, as in 192.168.0.5:502.")
    return host.strip("[]") or LOOPBACK, int(port)


@dataclass(frozen=True)
class Destinations:
    mqtt: str | None
    modbus: tuple[str, int] | None
    modbus_hold: float
    keep: Path | None
    keep_good: float

    def check(self, stored: "ModelFile") -> None:
        from qcsvm.core.errors import ConfigError
        from qcsvm.model.inspector import decoding_of

        decoding_of(stored)
        if self.modbus and (task := stored.model.targets.task) != "inspection":
            raise ConfigError(f"--modbus is for inspection, but the model's task is {task}.")

    @contextmanager
    def recorder(self, logbook: "Logbook", others: Sequence["VerdictSink"]) -> Iterator["Recorder"]:
        from qcsvm.core.errors import import_extra
        from qcsvm.deploy.station.adapters.mqtt_address import broker_at
        from qcsvm.deploy.station.archive import PhotoArchive
        from qcsvm.deploy.station.recorder import Recorder

        sinks: list[VerdictSink] = []
        with ExitStack() as stack:
            if self.modbus:
                import_extra("pymodbus.simulator", "modbus")
                from qcsvm.deploy.station.adapters.modbus import modbus_server

                server = modbus_server(self.modbus, logbook.last.number, self.modbus_hold)
                sinks.append(stack.enter_context(server))
            if self.mqtt is not None:
                broker = broker_at(self.mqtt)
                import_extra("paho.mqtt.client", "mqtt")
                from qcsvm.deploy.station.adapters.mqtt import mqtt_publisher

                sinks.append(stack.enter_context(mqtt_publisher(broker, logbook)))
            archive = PhotoArchive(self.keep, self.keep_good) if self.keep else None
            yield Recorder(logbook, [*sinks, *others], archive)


def destinations(command: Callable[..., None]) -> Callable[..., None]:
    """Add the options, and pass them as one argument."""

    @click.option("--mqtt", metavar="URL", help="Publish verdicts, as in mqtt://broker/line-1.")
    @click.option(
        "--modbus",
        metavar="[HOST:]PORT",
        callback=_address,
        help="Offer the latest verdict over Modbus TCP; without HOST, to this machine only.",
    )
    @seconds("--modbus-hold", 10.0, "How long a verdict stays in its register.", least=0.01)
    @click.option("--keep", type=options.FOLDER, help="Keep the photos of parts that do not pass.")
    @click.option(
        "--keep-good",
        default=0.05,
        type=options.Number(0, 1),
        metavar="SHARE",
        help="With --keep, the share of good parts to keep as well.",
    )
    @wraps(command)
    def with_destinations(**arguments: Any) -> None:
        own = {name: arguments.pop(name) for name in Destinations.__annotations__}
        command(destinations=Destinations(**own), **arguments)

    return with_destinations
