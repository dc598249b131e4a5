"""Publishes each verdict to an MQTT broker, at least once and in the order of the log."""

import hashlib
import json
import os
import socket
import tempfile
import threading
import time
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from itertools import islice
from typing import IO, Any
from urllib.parse import unquote, urlsplit

from paho.mqtt.client import Client, MQTTMessageInfo, MQTTv5, MQTTv311
from paho.mqtt.enums import CallbackAPIVersion
from paho.mqtt.properties import Properties
from paho.mqtt.reasoncodes import ReasonCode

from qcsvm.core.errors import ConfigError
from qcsvm.core.progress import log
from qcsvm.results.log_lines import LogLine
from qcsvm.station.logbook import PUBLISHED, LogCursor
from qcsvm.station.station import Station, StationStatus

_AT_LEAST_ONCE = 1
_MOST_IN_FLIGHT = 20
# After 1.5 times this much silence, the broker publishes the last will, `offline`.
_KEEPALIVE_SECONDS = 5
_RETRY_SECONDS = 2
_STATUS_POLL_SECONDS = 0.1
# These limit the wait for unsent verdicts after a normal end, and after an error or a signal. A
# signal leaves the process only one second to clean up.
_SECONDS_TO_FINISH, _SECONDS_TO_STOP = 5.0, 0.3

_PORTS = {"mqtt": 1883, "mqtts": 8883}
_MQTT_3_QUERY = "version=3"
_PASSWORD_VARIABLE = "QCSVM_MQTT_PASSWORD"

_STATUSES = {StationStatus.OK: "online", StationStatus.STARTING: "offline"}


@dataclass(frozen=True)
class Broker:
    """The address of an MQTT broker, with the topic and the login to use there."""

    host: str
    port: int
    topic: str
    uses_tls: bool
    speaks_mqtt_5: bool
    user: str | None
    password: str | None = field(repr=False)

    def __str__(self) -> str:
        return f"{self.host}:{self.port}"


def broker_at(url: str) -> Broker:
    """Parse an address such as mqtt://user@host:1883/topic, or raise a ConfigError.

    The password is taken from the environment variable QCSVM_MQTT_PASSWORD.
    """
    advice = "Write --mqtt as mqtt://[USER@]HOST[:PORT][/TOPIC], or with mqtts:// for TLS."
    try:
        parts = urlsplit(url if "://" in url else f"mqtt://{url}", allow_fragments=False)
        port = parts.port or _PORTS[parts.scheme]
        uses_tls = _PORTS[parts.scheme] == _PORTS["mqtts"]
        # paho would fail on an invalid host name in its own thread, where nobody sees the error.
        (parts.hostname or "").encode("idna")
    except (ValueError, KeyError):
        raise ConfigError(advice) from None
    if parts.password is not None:
        raise ConfigError(
            f"Others can read a command line. Put the password in {_PASSWORD_VARIABLE}."
        )
    topic = unquote(parts.path).strip("/") or "qcsvm"
    if not parts.hostname or parts.query not in ("", _MQTT_3_QUERY):
        raise ConfigError(advice)
    if {"+", "#"} & set(topic) or topic.startswith("$") or not topic.isprintable():
        raise ConfigError(f"The MQTT topic {topic} may not hold + or #, nor begin with $.")
    user = unquote(parts.username) if parts.username else None
    password = os.environ.get(_PASSWORD_VARIABLE)
    return Broker(
        parts.hostname,
        port,
        topic,
        uses_tls,
        speaks_mqtt_5=not parts.query,
        user=user,
        password=password,
    )


def _client_id(station: Station, broker: Broker) -> str:
    """Return an MQTT client ID for this station that stays the same over reconnects and restarts.

    The broker then closes the old connection at once, so its last will cannot follow the new
    `online` status. The ID has 23 characters, which every broker accepts.
    """
    identity = repr((socket.gethostname(), station.logbook.path.resolve(), broker.topic))
    return f"qcsvm{hashlib.sha256(identity.encode()).hexdigest()[:18]}"


class _Queue:
    """The verdicts that wait for the broker, in a file so that a long outage costs no memory."""

    def __init__(self, file: IO[bytes]) -> None:
        self._file = file
        self._read_up_to = self._saved_up_to = self.count = 0
        # The newest verdicts wait here instead while the file's disk is full.
        self._unsaved: deque[bytes] = deque()

    def add(self, line: LogLine) -> None:
        self._unsaved.append(f"{line['number']} {json.dumps(line)}\n".encode())
        self.count += 1
        with suppress(OSError):
            self._save()

    def _save(self) -> None:
        """Move the verdicts that wait in memory to the end of the file, while there is room."""
        self._file.seek(self._saved_up_to)
        while self._unsaved and self._file.write(self._unsaved[0]) == len(self._unsaved[0]):
            self._saved_up_to += len(self._unsaved.popleft())

    def oldest(self, count: int) -> list[bytes]:
        """Return the `count` oldest queued verdicts, each as its number, a space and its JSON."""
        texts, position = list[bytes](), self._read_up_to
        self._file.seek(position)
        with open(self._file.fileno(), "rb", closefd=False) as reader:
            while len(texts) < count and position < self._saved_up_to:
                texts.append(reader.readline())
                position += len(texts[-1])
        return texts + list(islice(self._unsaved, count - len(texts)))

    def remove_oldest(self, texts: list[bytes]) -> None:
        """Remove the verdicts that `oldest` has returned."""
        for text in texts:
            if self._read_up_to < self._saved_up_to:
                self._read_up_to += len(text)
            else:
                self._unsaved.popleft()
        self.count -= len(texts)
        if not self.count:
            self._read_up_to = self._saved_up_to = self._file.truncate(0)


class _Publisher:
    """Sends a station's verdicts and status to an MQTT broker from a background thread.

    A cursor into the log advances when the broker accepts a verdict, so after a crash the rest are
    sent from the log.
    """

    def __init__(self, station: Station, broker: Broker, cursor: LogCursor, queue: _Queue) -> None:
        self._station, self._broker, self._cursor, self._queue = station, broker, cursor, queue
        self._changed = threading.Condition()
        # The broker takes no more unanswered messages at once than this.
        self._most_in_flight = _MOST_IN_FLIGHT
        self._is_connected = self._is_closing = False
        # The broker's answers wait here, by message ID, until the sending thread reads them.
        self._answers: dict[int, ReasonCode] = {}
        self._status: str | None = None  # This is the status last sent to the broker.
        for line in cursor.unread():
            self._enqueue(line)
        station.listeners.append(lambda result: self._enqueue(result.line))
        self._connect()
        self._sender = threading.Thread(target=self._keep_sending, daemon=True)
        self._sender.start()

    def _connect(self) -> None:
        """Start a new client, which connects and reconnects by itself."""
        station, broker = self._station, self._broker
        protocol = MQTTv5 if broker.speaks_mqtt_5 else MQTTv311
        client = Client(CallbackAPIVersion.VERSION2, _client_id(station, broker), protocol=protocol)
        client.on_connect, client.on_publish = self._on_connect, self._on_publish
        client.on_connect_fail = client.on_disconnect = self._on_outage
        client.will_set(f"{broker.topic}/status", "offline", _AT_LEAST_ONCE, retain=True)
        client.reconnect_delay_set(1, _RETRY_SECONDS)
        if broker.user:
            client.username_pw_set(broker.user, broker.password)
        if broker.uses_tls:
            client.tls_set()
        self._client = client
        client.connect_async(broker.host, broker.port, _KEEPALIVE_SECONDS)
        client.loop_start()

    def _start_afresh(self) -> None:
        """Replace the client, which would resend all its unanswered messages at each reconnect."""
        self._client.disconnect()
        self._client.loop_stop()
        with self._changed:
            self._is_connected = False
            self._answers.clear()
        self._connect()

    def _enqueue(self, line: LogLine) -> None:
        with self._changed:
            self._queue.add(line)
            self._changed.notify_all()

    def _on_connect(
        self, _: Client, __: Any, ___: Any, reason: ReasonCode, offered: Properties | None
    ) -> None:
        if reason == "Unsupported protocol version":
            self._warn("does not speak MQTT 5; end its address with ?version=3")
        elif reason.is_failure:
            self._warn(f"refuses the connection: {reason}")
        with self._changed:
            # paho does not heed the limit that a broker of MQTT 5 announces.
            limit = getattr(offered, "ReceiveMaximum", _MOST_IN_FLIGHT)
            self._most_in_flight = min(limit, _MOST_IN_FLIGHT)
            # The last will may have replaced the status.
            self._is_connected, self._status = not reason.is_failure, None
            self._changed.notify_all()

    def _on_outage(self, *_: Any) -> None:
        # A refused connection also ends in a disconnect, but its own warning says more.
        if self._is_connected or "mqtt" not in self._station.warnings:
            tls = ", or its certificate is not trusted" if self._broker.uses_tls else ""
            self._warn(f"cannot be reached{tls}")
        self._is_connected = False

    def _warn(self, trouble: str) -> None:
        warning = f"The MQTT broker {self._broker} {trouble}. Verdicts wait for it."
        if not self._is_closing and warning != self._station.warnings.get("mqtt"):
            self._station.warnings["mqtt"] = warning
            log.warning("%s", warning)

    def _on_publish(self, _: Client, __: Any, message: int, reason: ReasonCode, ___: Any) -> None:
        with self._changed:
            self._answers[message] = reason
            self._changed.notify_all()

    def _publish(self, subject: str, payload: str | bytes) -> MQTTMessageInfo:
        """Start publishing one message under the station's MQTT topic, without waiting.

        Do not call this while holding `_changed`: paho holds its own lock during callbacks, so the
        two could deadlock.
        """
        topic = f"{self._broker.topic}/{subject}"
        return self._client.publish(topic, payload, _AT_LEAST_ONCE, retain=subject == "status")

    def _keep_sending(self) -> None:
        """Publish status changes and queued verdicts until closed, and retry what is refused."""
        while not self._is_closing:
            with self._changed:
                self._changed.wait_for(
                    lambda: self._is_connected and self._queue.count, _STATUS_POLL_SECONDS
                )
            if not self._is_connected:
                continue
            # Each is tried whatever becomes of the other, for an access list may deny just one.
            took_status, took_verdicts = self._send_status(), self._send_verdicts()
            if not (took_status and took_verdicts):
                self._pause(ends_at_a_verdict=took_verdicts)
            elif self._is_connected and self._station.warnings.pop("mqtt", ""):
                log.info("The MQTT broker %s takes verdicts again.", self._broker)

    def _pause(self, ends_at_a_verdict: bool) -> None:
        with self._changed:
            self._changed.wait_for(
                lambda: self._is_closing or (ends_at_a_verdict and self._queue.count),
                _RETRY_SECONDS,
            )

    def _send_status(self) -> bool:
        """Publish the station's status if it changed. Return False if that failed."""
        if (status := _STATUSES.get(self._station.status, "fault")) == self._status:
            return True
        self._status = status
        if not (is_delivered := self._deliver("status", [status])):
            self._status = None
        return is_delivered

    def _send_verdicts(self) -> bool:
        """Publish the next batch of queued verdicts. Return False if the broker did not take it."""
        with self._changed:
            texts = self._queue.oldest(self._most_in_flight)
        batch = [text.decode().rstrip().split(" ", 1) for text in texts]
        if not batch:
            return True
        if not self._deliver("verdict", [text for _, text in batch]):
            return False
        with self._changed:
            self._cursor.move_to(int(batch[-1][0]))
            self._queue.remove_oldest(texts)
            self._changed.notify_all()
        return True

    def _deliver(self, subject: str, payloads: list[str]) -> bool:
        """Publish messages, wait for the broker's answers, and return whether it accepted all."""
        sent = {self._publish(subject, payload).mid for payload in payloads}

        def are_too_many() -> bool:
            return len(sent - self._answers.keys()) > self._most_in_flight

        with self._changed:
            # paho itself sends them again after an outage, even if the broker then takes fewer.
            self._changed.wait_for(
                lambda: sent <= self._answers.keys() or self._is_closing or are_too_many()
            )
            is_stuck = are_too_many() and not self._is_closing
            answers = [self._answers.pop(message, None) for message in sent]
        if is_stuck:
            self._start_afresh()
        if denied := [answer for answer in answers if answer is not None and answer.is_failure]:
            self._warn(f"refuses what is published under {self._broker.topic}/: {denied[0]}")
        return not denied and all(answer is not None for answer in answers)

    def close(self, seconds: float) -> None:
        """Wait up to `seconds` for queued verdicts to go out, and then disconnect."""
        deadline = time.monotonic() + seconds
        with self._changed:
            self._changed.wait_for(lambda: not self._queue.count, seconds)
            self._is_closing = True
            self._changed.notify_all()
        self._sender.join()
        if self._queue.count:
            log.warning(
                "%d verdict(s) will go to the MQTT broker at the next start.", self._queue.count
            )
        if self._is_connected:
            with suppress(RuntimeError):
                seconds_left = max(deadline - time.monotonic(), 0.1)
                self._publish("status", "offline").wait_for_publish(seconds_left)
        self._client.disconnect()


@contextmanager
def mqtt_publisher(station: Station, broker: Broker) -> Iterator[None]:
    """Publish a station's verdicts to an MQTT broker for the duration of a `with` block."""
    with tempfile.TemporaryFile(buffering=0) as file:
        publisher = _Publisher(station, broker, LogCursor(station.logbook, PUBLISHED), _Queue(file))
        seconds = _SECONDS_TO_STOP
        try:
            yield
            seconds = _SECONDS_TO_FINISH
        finally:
            publisher.close(seconds)
