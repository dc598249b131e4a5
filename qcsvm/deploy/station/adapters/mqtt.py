"""Publishing each verdict to an MQTT broker, at least once and in the order of the log."""

import json
import os
import tempfile
import threading
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from typing import IO, Any

from paho.mqtt.client import Client, MQTTMessageInfo
from paho.mqtt.enums import CallbackAPIVersion
from paho.mqtt.reasoncodes import ReasonCode

from qcsvm.core.progress import log
from qcsvm.deploy.station.adapters.mqtt_address import Broker
from qcsvm.deploy.station.log.lines import LogLine
from qcsvm.deploy.station.log.logbook import PUBLISHED, Logbook, LogCursor

_AT_LEAST_ONCE = 1
_MOST_IN_FLIGHT = 20
# The broker gives the last will after one and a half times this much silence.
_KEEPALIVE_SECONDS = 5
_LONGEST_RETRY_SECONDS = 2
# A signal leaves a second to tidy up.
_SECONDS_TO_FINISH, _SECONDS_TO_STOP = 5.0, 0.3


class Publisher:
    """Verdicts queue in a temporary file, so that a long outage costs no memory.

    The cursor moves when the broker has a verdict. After a kill, the log supplies the rest.
    """

    def __init__(self, broker: Broker, cursor: LogCursor, queue: IO[bytes]) -> None:
        self._broker, self._cursor, self._queue = broker, cursor, queue
        self._changed = threading.Condition()
        self._read_up_to = self._queued = 0
        self._is_connected = self._is_closing = self._has_warned = False
        self._acknowledged: set[int] = set()
        self._status = "online"
        for line in cursor.unread():
            self.send(line)
        self._client = client = Client(CallbackAPIVersion.VERSION2)
        client.on_connect, client.on_publish = self._on_connect, self._on_publish
        client.on_connect_fail = client.on_disconnect = self._on_outage
        client.will_set(f"{broker.topic}/status", "offline", _AT_LEAST_ONCE, retain=True)
        client.reconnect_delay_set(1, _LONGEST_RETRY_SECONDS)
        if broker.user:
            client.username_pw_set(broker.user, broker.password)
        if broker.uses_tls:
            client.tls_set()
        client.connect_async(broker.host, broker.port, _KEEPALIVE_SECONDS)
        client.loop_start()
        self._sender = threading.Thread(target=self._send_queue, daemon=True)
        self._sender.start()

    def send(self, line: LogLine) -> None:
        with self._changed:
            self._queue.seek(0, os.SEEK_END)
            self._queue.write(f"{line['number']} {json.dumps(line)}\n".encode())
            self._queued += 1
            self._changed.notify_all()

    def beat(self, is_ready: bool, is_drifting: bool) -> None:
        if (status := "online" if is_ready else "fault") != self._status:
            self._status = status
            if self._is_connected:
                self._publish_status()

    def _publish_status(self) -> MQTTMessageInfo:
        topic = f"{self._broker.topic}/status"
        return self._client.publish(topic, self._status, _AT_LEAST_ONCE, retain=True)

    def _on_connect(self, _: Client, __: Any, ___: Any, reason: ReasonCode, ____: Any) -> None:
        if reason.is_failure:
            self._warn(f"refuses the connection: {reason}")
            return
        if self._has_warned:
            log.info("The MQTT broker %s is there again.", self._broker)
        self._publish_status()
        with self._changed:
            self._is_connected, self._has_warned = True, False
            self._changed.notify_all()

    def _on_outage(self, *_: Any) -> None:
        self._is_connected = False
        self._warn(
            "cannot be reached" + self._broker.uses_tls * ", or its certificate is not trusted"
        )

    def _warn(self, trouble: str) -> None:
        if not (self._has_warned or self._is_closing):
            log.warning("The MQTT broker %s %s. Verdicts wait for it.", self._broker, trouble)
        self._has_warned = True

    def _on_publish(self, _: Client, __: Any, message_id: int, *___: Any) -> None:
        with self._changed:
            self._acknowledged.add(message_id)
            self._changed.notify_all()

    def _send_queue(self) -> None:
        # Never with the lock held: paho holds a lock of its own while it calls back.
        while batch := self._next_batch():
            topic = f"{self._broker.topic}/verdict"
            sent = {self._client.publish(topic, text, _AT_LEAST_ONCE).mid for _, text in batch}
            with self._changed:
                # paho itself sends them again after an outage.
                while not (sent <= self._acknowledged or self._is_closing):
                    self._changed.wait()
                if sent <= self._acknowledged:
                    self._cursor.move_to(batch[-1][0])
                    self._queued -= len(batch)
                if not self._queued:
                    self._read_up_to = self._queue.truncate(0)
                self._acknowledged.clear()
                self._changed.notify_all()

    def _next_batch(self) -> list[tuple[int, bytes]]:
        """Empty only at the end."""
        with self._changed:
            self._changed.wait_for(
                lambda: self._is_closing or (self._is_connected and self._queued)
            )
            self._queue.seek(self._read_up_to)
            count = 0 if self._is_closing else min(self._queued, _MOST_IN_FLIGHT)
            records = [self._queue.readline().rstrip().split(b" ", 1) for _ in range(count)]
            self._read_up_to = self._queue.tell()
        return [(int(number), text) for number, text in records]

    def close(self, seconds: float) -> None:
        deadline = time.monotonic() + seconds
        with self._changed:
            self._changed.wait_for(lambda: not self._queued, seconds)
            self._is_closing = True
            self._changed.notify_all()
        self._sender.join()
        if self._queued:
            log.warning("%d verdict(s) will go to the MQTT broker at the next start.", self._queued)
        self._status = "offline"
        if self._is_connected:
            with suppress(RuntimeError):
                self._publish_status().wait_for_publish(max(deadline - time.monotonic(), 0.1))
        self._client.disconnect()


@contextmanager
def mqtt_publisher(broker: Broker, logbook: Logbook) -> Iterator[Publisher]:
    with closing(LogCursor(logbook, PUBLISHED)) as cursor, tempfile.TemporaryFile() as queue:
        publisher, seconds = Publisher(broker, cursor, queue), _SECONDS_TO_STOP
        try:
            yield publisher
            seconds = _SECONDS_TO_FINISH
        finally:
            publisher.close(seconds)
