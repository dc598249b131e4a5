"""The address of an MQTT broker, as the user types it."""

import os
from dataclasses import dataclass, field
from urllib.parse import unquote, urlsplit

from qcsvm.core.errors import ConfigError

_PORTS = {"mqtt": 1883, "mqtts": 8883}
_OLD_PROTOCOL = "version=3"
_PASSWORD = "QCSVM_MQTT_PASSWORD"


@dataclass(frozen=True)
class Broker:
    """Where verdicts are published, and as whom."""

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
    advice = "Write --mqtt as mqtt://[USER@]HOST[:PORT][/TOPIC], or with mqtts:// for TLS."
    try:
        parts = urlsplit(url if "://" in url else f"mqtt://{url}", allow_fragments=False)
        port = parts.port or _PORTS[parts.scheme]
        uses_tls = _PORTS[parts.scheme] == _PORTS["mqtts"]
        # paho would fail on such a name in its own thread, out of sight.
        (parts.hostname or "").encode("idna")
    except (ValueError, KeyError):
        raise ConfigError(advice) from None
    if parts.password is not None:
        raise ConfigError(f"Others can read a command line. Put the password in {_PASSWORD}.")
    topic = unquote(parts.path).strip("/") or "qcsvm"
    if not parts.hostname or parts.query not in ("", _OLD_PROTOCOL):
        raise ConfigError(advice)
    if {"+", "#"} & set(topic) or topic.startswith("$") or not topic.isprintable():
        raise ConfigError(f"The MQTT topic {topic} may not hold + or #, nor begin with $.")
    user = unquote(parts.username) if parts.username else None
    password = os.environ.get(_PASSWORD)
    return Broker(parts.hostname, port, topic, uses_tls, not parts.query, user, password)
