"""What the station does differently for Windows, as far as another system can show it."""

import asyncio
import ctypes
import os
import sys
from types import SimpleNamespace

from support.common import command, rows_of, save, spot
from support.line import entries, entry

from qcsvm.station.event_loop import background_loop
from qcsvm.station.logbook import open_logbook


def test_the_servers_never_run_on_the_systems_default_loop(monkeypatch):
    async def own_loop():
        return asyncio.get_running_loop()

    monkeypatch.delattr(asyncio, "new_event_loop")
    with background_loop() as loop:
        assert isinstance(loop.run(own_loop()), asyncio.SelectorEventLoop)


def test_wildcards_are_expanded_in_arguments_but_not_in_options(spot_model, tmp_path, monkeypatch):
    monkeypatch.setattr("qcsvm.cli.process._IS_WINDOWS", True)
    monkeypatch.chdir(tmp_path)
    for name in ("a.png", "b.png", "in/c.png", "in/d.bmp"):
        save(tmp_path / name, spot(1, False))
    assert len(rows_of(command("predict", spot_model, "*.png"))) == 2
    (row,) = rows_of(command("predict", spot_model, "--include", "*.png", "in"))
    assert row["path"].endswith("c.png")


def test_the_log_is_opened_so_that_it_can_be_moved_or_deleted(tmp_path, monkeypatch):
    share_modes = []

    def create_file(path, access, share_mode, *_):
        share_modes.append(share_mode)
        return os.open(path, os.O_RDWR | os.O_CREAT | os.O_APPEND)

    if sys.platform != "win32":
        kernel = SimpleNamespace(CreateFileW=create_file)
        runtime = SimpleNamespace(open_osfhandle=lambda handle, _: handle)
        monkeypatch.setattr("qcsvm.station.logbook.sys", SimpleNamespace(platform="win32"))
        monkeypatch.setattr(ctypes, "WinDLL", lambda *_, **__: kernel, raising=False)
        monkeypatch.setattr(os, "O_NOINHERIT", 0, raising=False)
        monkeypatch.setitem(sys.modules, "msvcrt", runtime)
    with open_logbook(log := tmp_path / "log") as logbook:
        logbook.append([entry()])
        log.rename(tmp_path / "old")
        logbook.append([entry()])
        log.unlink()
        logbook.append([entry()])
    assert [line["number"] for line in entries(log)] == [3]
    # FILE_SHARE_READ, FILE_SHARE_WRITE and FILE_SHARE_DELETE are 1, 2 and 4.
    assert sys.platform == "win32" or share_modes == [1 | 2 | 4] * 3
