"""How qcsvm behaves as a process: its error messages, exit statuses and handling of signals."""

import gc
import io
import logging
import os
import signal
import socket
import sys
import threading
import time
import warnings
from contextlib import suppress
from typing import Any, NoReturn

import click

from qcsvm.core.errors import QcsvmError

_SECONDS_TO_TIDY_UP = 1.0
_OBJECTS_BETWEEN_COLLECTIONS = 50_000


class _Stopped(BaseException):
    """Raised in the main thread on Ctrl-C or SIGTERM. Its argument is the signal's number."""


class _StderrHandler(logging.Handler):
    """A logging handler that writes to standard error without breaking a progress bar."""

    def emit(self, record: logging.LogRecord) -> None:
        from tqdm import tqdm

        prefix = "Warning: " if record.levelno >= logging.WARNING else ""
        tqdm.write(prefix + record.getMessage(), sys.stderr)


class Commands(click.Group):
    """A click group that reports expected failures as a message, without a traceback."""

    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(self.commands)

    def invoke(self, ctx: click.Context) -> Any:
        log, handler = logging.getLogger("qcsvm"), _StderrHandler()
        log.setLevel(logging.INFO)
        log.addHandler(handler)
        try:
            return super().invoke(ctx)
        except BrokenPipeError:
            raise
        except QcsvmError as error:
            message, status = str(error), error.exit_status
        except OSError as error:
            subject = error.filename or "Input or output"
            message, status = f"{subject}: {error.strerror or error}.", 1
        except MemoryError:
            message, status = "Out of memory. Set resources.memory lower, or use fewer --jobs.", 1
        finally:
            log.removeHandler(handler)
        click.echo(f"Error: {message}", err=True)
        raise click.exceptions.Exit(status)


def _exit_now(status: int) -> NoReturn:
    """Flush the output and exit, without waiting for threads that may compute for minutes."""
    for stream in (sys.stdout, sys.stderr):
        with suppress(OSError, ValueError):
            stream.flush()
    os._exit(status)


def _stop(number: int, _: object) -> None:
    raise _Stopped(number)


def _force_exit_after_signal(wakeup_reader: socket.socket) -> None:
    """Wait for Ctrl-C or SIGTERM, allow a second to clean up, and then end the process.

    This needs its own thread, because Python runs no signal handler while the main thread is in
    compiled code.
    """
    while (number := wakeup_reader.recv(1)[0]) not in (signal.SIGINT, signal.SIGTERM):
        pass
    time.sleep(_SECONDS_TO_TIDY_UP)
    os._exit(128 + number)


def _quieten_decoders() -> None:
    """Silence the image libraries' warnings, since qcsvm itself reports faulty photos by name."""
    warnings.filterwarnings("ignore", module=r"PIL\.")
    for name in ("tifffile", "imagecodecs", "PIL"):
        logging.getLogger(name).addHandler(logging.NullHandler())


def run_as_process(command: click.Command) -> None:
    """Run a click command as the whole program, with UTF-8 output and a prompt exit on signals."""
    # At Python's default of 700, garbage collection takes a tenth of a run's time.
    gc.set_threshold(_OBJECTS_BETWEEN_COLLECTIONS)
    _quieten_decoders()
    # Otherwise pydantic reads the metadata of every installed package in search of plugins.
    os.environ.setdefault("PYDANTIC_DISABLE_PLUGINS", "__all__")
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(encoding="utf-8", errors="backslashreplace")
    wakeup_reader, wakeup_writer = socket.socketpair()
    wakeup_writer.setblocking(False)
    signal.set_wakeup_fd(wakeup_writer.fileno())
    threading.Thread(target=_force_exit_after_signal, args=[wakeup_reader], daemon=True).start()
    signal.signal(signal.SIGINT, _stop)
    signal.signal(signal.SIGTERM, _stop)
    try:
        command.main(prog_name="qcsvm")
    except _Stopped as stop:
        click.echo("\nStopped.", err=True)
        _exit_now(128 + stop.args[0])
    except SystemExit as done:
        if done.code:
            _exit_now(int(done.code))
    finally:
        signal.set_wakeup_fd(-1)
        wakeup_writer.detach()
