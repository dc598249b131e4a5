"""The chain of hashes, rotation, and `qcsvm log`."""

import gzip
import hashlib
import json
import os
import re

import pytest
from hypothesis import given
from hypothesis import strategies as st
from support.common import command
from support.line import entries, entry

from qcsvm.core.errors import QcsvmError
from qcsvm.results.log_lines import read_log
from qcsvm.station.log_report import ChainCheck
from qcsvm.station.logbook import PRINTED, LogCursor, open_logbook


def written(log, *lines):
    with open_logbook(log) as logbook:
        logbook.append(lines)
    return log


def faults(*logs):
    check = ChainCheck()
    list(check.lines(logs))
    return check.faults


@pytest.fixture
def log(tmp_path):
    return written(tmp_path / "log", *map(entry, ["good", "defective", "good", "review", "good"]))


def test_the_chain_is_as_the_manual_describes_it(log):
    written(log, entry(name="größe \udcff.png"))
    previous = None
    for number, text in enumerate(log.read_bytes().splitlines(), 1):
        line = json.loads(text)
        assert (line["number"], line["previous"]) == (number, previous)
        previous = hashlib.sha256(text[: text.rindex(b', "hash"')]).hexdigest()
        assert line["hash"] == previous
    assert number == 6 and previous in command("log", log).stdout


def without_hash(text):
    return text[: text.index(b', "number"')] + b"}"


@pytest.mark.parametrize(
    ("edit", "fault"),
    [
        (lambda x: [x[0], x[1].replace(b"defective", b"good"), *x[2:]], "Line 2 .* was changed"),
        (lambda x: [*x[:4], x[4].replace(b"good", b"review")], "Line 5 .* was changed"),
        (lambda x: [*x[:4], x[4][:-1] + b', "verdict": "error"}'], "Line 5 .* was changed"),
        (lambda x: [x[0], *x[3:]], "Line 2 .* gap of 2"),
        (lambda x: x[1:], "Line 1 .* gap of 1"),
        (lambda x: [*x[:3], x[2], *x[3:]], "Line 4 .* out of order"),
        (lambda x: [*x[:4], without_hash(x[4])], "Line 5 .* has no hash"),
        (lambda x: [without_hash(x[0]), *x[1:]], "Line 2 .* follows changed lines"),
        (lambda x: [x[0], x[1][:50], *x[2:]], "Line 2 .* not a line of a log"),
    ],
)
def test_an_edit_is_found_and_placed(edit, fault, log):
    log.write_bytes(b"\n".join(edit(log.read_bytes().splitlines())) + b"\n")
    assert "not as it was written" in command("log", log, status=1).stderr
    (found,) = faults(log)
    assert re.match(fault, found)


def test_no_byte_can_change_unnoticed(log):
    whole = log.read_bytes()

    @given(st.integers(0, len(whole) - 2), st.integers(1, 255))
    def check(place, flip):
        log.write_bytes(whole[:place] + bytes([whole[place] ^ flip]) + whole[place + 1 :])
        assert faults(log)

    check()


def test_a_log_that_was_cut_short_fails_against_a_noted_hash(log):
    noted = entries(log)[-1]["hash"]
    command("log", written(log, entry()), "--expect", noted[:16].upper())
    log.write_bytes(b"".join(log.read_bytes().splitlines(True)[:4]))
    assert "cut short" in command("log", log, "--expect", noted, status=1).stderr


@pytest.mark.parametrize(
    "saved",
    [
        lambda content: b"\xef\xbb\xbf" + content.replace(b"\n", b"\r\n"),
        lambda content: content.rstrip(),
        lambda content: content + b"\n\n",
        lambda content: content + b'{"time": "20',
        lambda content: content + bytes(300),
    ],
)
def test_what_an_editor_or_a_power_cut_leaves_is_no_edit(saved, log):
    log.write_bytes(saved(log.read_bytes()))
    assert not faults(log) and not faults(written(log, entry()))
    assert [line["number"] for line in read_log(log)] == [1, 2, 3, 4, 5, 6]


def test_a_log_with_carriage_returns_alone_is_refused_and_kept(log):
    log.write_bytes(content := log.read_bytes().replace(b"\n", b"\r"))
    command("log", log, status=2)
    with pytest.raises(QcsvmError, match="damaged"):
        written(log, entry())
    assert log.read_bytes() == content


def test_an_old_log_opens_and_is_protected_from_then_on(tmp_path):
    log = tmp_path / "log"
    log.write_text("".join(f"{json.dumps(entry(each))}\n" for each in ["defective", "good"]))
    assert "cannot be checked" in command("log", log).stdout
    assert "whole over the verdicts 1 to 3" in command("log", written(log, entry())).stdout
    log.write_bytes(log.read_bytes().replace(b"defective", b"good"))
    command("log", log, status=1)


def emptied(log, to):
    to.write_bytes(log.read_bytes())
    os.truncate(log, 0)


@pytest.mark.parametrize("rotate", [os.rename, emptied])
@pytest.mark.parametrize("restarts", [False, True])
def test_the_chain_goes_on_through_a_rotation(rotate, restarts, log, tmp_path, caplog):
    with open_logbook(log) as logbook:
        rotate(log, tmp_path / "log.1")
        logbook.follow_rotation() if restarts else logbook.append([entry()])
    assert "was moved" in caplog.text
    written(log, *[entry()] * (1 + restarts))
    assert [line["number"] for line in entries(log)] == [6, 7]
    (packed := tmp_path / "log.1.gz").write_bytes(gzip.compress((tmp_path / "log.1").read_bytes()))
    assert "verdicts 1 to 7." in command("log", log, packed).stdout
    assert "in a rotated file" in command("log", log).stdout


def test_a_log_that_an_editor_replaces_while_it_is_written_shows_the_edit(log, tmp_path):
    with open_logbook(log) as logbook:
        (tmp_path / "saved").write_bytes(b"".join(log.read_bytes().splitlines(True)[:4]))
        (tmp_path / "saved").replace(log)
        logbook.append([entry()])
    assert "gap of 1" in faults(log)[0]


def test_a_full_disk_leaves_no_half_line(log):
    resource = pytest.importorskip("resource")
    usual = resource.getrlimit(resource.RLIMIT_FSIZE)
    with open_logbook(log) as logbook:
        resource.setrlimit(resource.RLIMIT_FSIZE, (log.stat().st_size + 100, usual[1]))
        try:
            with pytest.raises(QcsvmError, match="Cannot write the log"):
                logbook.append([entry()])
        finally:
            resource.setrlimit(resource.RLIMIT_FSIZE, usual)
        logbook.append([entry()])
    assert len(entries(log)) == 6 and not faults(log)


def test_a_cursor_belongs_to_its_chain(log):
    def unread():
        with open_logbook(log) as logbook:
            return [line["number"] for line in LogCursor(logbook, PRINTED).unread()]

    assert unread() == []
    written(log, entry(), entry())
    assert unread() == [6, 7]
    log.unlink()
    written(log, *[entry()] * 9)
    assert unread() == []


def test_a_shift_is_summed_up(tmp_path):
    def at(clock, verdict, **rest):
        return entry(verdict, f"2025-03-31T{clock}:00.000+00:00", **rest)

    dark = "unlike the training photos: darker (brightness {} against a limit of 80.0)"
    log = written(
        tmp_path / "log",
        at("05:59", "defective"),
        at("06:00", "good"),
        at("06:10", "review", reason=dark.format(3.5)),
        at("07:40", "review", reason=dark.format(4.5), drift="Drift: darker.", late=True),
        at("07:41", "good", model_sha256="c" * 64),
        at("14:00", "error"),
    )
    shift = "--since", "2025-03-31T08:00+02:00", "--until", "2025-03-31 14:00Z"
    found = json.loads(command("log", log, *shift, "--format", "json").stdout)
    assert found["verdicts"] == {"good": 2, "defective": 0, "review": 2, "error": 0}
    assert found["reasons"] == {"review: unlike the training photos: darker": 2}
    assert found["models"] == {"b" * 64: 3, "c" * 64: 1}
    assert (found["longest_pause_seconds"], found["late"], len(found["drift"])) == (5400, 1, 1)
    assert (found["faults"], found["last_number"]) == ([], 6)
    assert "50.00%" in command("log", log, *shift).stdout
    assert "No verdicts" in command("log", log, "--since", "2026-01-01").stdout
    assert "2025-03-31T06:00" in command("log", log, "--since", "31.3.2025", status=2).stderr


def test_another_file_is_not_taken_for_a_log(tmp_path):
    (tmp_path / "verdicts.csv").write_text("path,score,verdict,reason\n")
    assert "not a log" in command("log", tmp_path / "verdicts.csv", status=2).stderr
