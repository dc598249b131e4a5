import shutil
import subprocess
import sys
from contextlib import closing

import pytest
from helpers import command, wait_until
from line_helpers import HOST, QUICK, Mosquitto, Subscriber, entries, entry, free_port, needs_broker

from qcsvm.core.errors import ConfigError
from qcsvm.deploy.station.adapters.mqtt_address import broker_at
from qcsvm.deploy.station.log.logbook import open_logbook

pytest.importorskip("paho.mqtt")
from qcsvm.deploy.station.adapters.mqtt import mqtt_publisher


@needs_broker
def test_verdicts_of_an_outage_are_sent_after_it_in_order(tmp_path, caplog):
    with (
        Mosquitto(tmp_path) as broker,
        closing(Subscriber(broker.port)) as subscriber,
        open_logbook(tmp_path / "log") as logbook,
    ):
        with mqtt_publisher(broker_at(broker.url), logbook) as publisher:
            lines = logbook.append([entry()] * 500)
            for line in lines[:100]:
                publisher.send(line)
            subscriber.distinct(50)
            broker.stop()
            for line in lines[100:]:
                publisher.send(line)
            (tmp_path / "log").unlink()
            wait_until(lambda: "cannot be reached" in caplog.text)
            broker.start()
            assert subscriber.distinct(500) == lines
            publisher.beat(is_ready=False, is_drifting=False)
        wait_until(lambda: subscriber.statuses[-2:] == ["fault", "offline"], 30)


@needs_broker
def test_watch_publishes_each_line_once(spot_model, spots, tmp_path):
    with Mosquitto(tmp_path) as broker, closing(Subscriber(broker.port)) as subscriber:
        for runs in (1, 2):
            command(
                "watch",
                spot_model,
                spots,
                "--log",
                tmp_path / "log",
                "--once",
                *QUICK,
                "--mqtt",
                broker.url,
            )
            wait_until(lambda runs=runs: subscriber.statuses.count("offline") == runs, 30)
        assert subscriber.verdicts == entries(tmp_path / "log") and len(subscriber.verdicts) == 60


@needs_broker
@pytest.mark.skipif(not shutil.which("mosquitto_passwd"), reason="it comes with Mosquitto")
def test_a_wrong_password_is_named_and_loses_nothing(tmp_path, monkeypatch, caplog):
    monkeypatch.setattr("qcsvm.deploy.station.adapters.mqtt._SECONDS_TO_FINISH", 0)
    subprocess.run(
        ["mosquitto_passwd", "-c", "-b", tmp_path / "users", "line", "secret"], check=True
    )
    with (
        Mosquitto(tmp_path, f"password_file {tmp_path}/users", "allow_anonymous true") as broker,
        closing(Subscriber(broker.port)) as subscriber,
        open_logbook(tmp_path / "log") as logbook,
    ):
        url = broker.url.replace("//", "//line@")
        monkeypatch.setenv("QCSVM_MQTT_PASSWORD", "wrong")
        with mqtt_publisher(broker_at(url), logbook) as publisher:
            publisher.send(*logbook.append([entry()]))
            wait_until(lambda: "refuses the connection: Not authorized" in caplog.text, 30)
        monkeypatch.setenv("QCSVM_MQTT_PASSWORD", "secret")
        with mqtt_publisher(broker_at(url), logbook):
            assert subscriber.distinct(1) == entries(tmp_path / "log")


@pytest.mark.parametrize(
    ("url", "meant"),
    [
        ("broker", ("broker", 1883, "qcsvm", False)),
        ("broker:1884/hall-2/line-1/", ("broker", 1884, "hall-2/line-1", False)),
        ("MQTTS://[::1]", ("::1", 8883, "qcsvm", True)),
    ],
)
def test_a_brokers_address(url, meant):
    broker = broker_at(url)
    assert (broker.host, broker.port, broker.topic, broker.uses_tls) == meant


@pytest.mark.parametrize("url", ["", "http://b", "b:x", "b/#", "b/+/x", "a..b", "me:secret@b"])
def test_a_wrong_address_is_refused(url):
    with pytest.raises(ConfigError) as refusal:
        broker_at(url)
    assert "secret" not in str(refusal.value)


@pytest.mark.parametrize(
    ("module", "extra"), [("paho.mqtt.client", "mqtt"), ("pymodbus.simulator", "modbus")]
)
def test_a_missing_extra_names_its_command(module, extra, spot_model, spots, tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, module, None)
    words = (
        "watch",
        spot_model,
        spots,
        "--log",
        tmp_path / "log",
        f"--{extra}",
        f"{HOST}:{free_port()}",
    )
    assert f'pip install ".[{extra}]"' in command(*words, status=1).stderr
