"""Messages, exit statuses and signals."""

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
    """Ctrl-C or SIGTERM, with the signal's number."""


class _Messages(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        from tqdm import tqdm

        prefix = "Warning: " if record.levelno >= logging.WARNING else ""
        tqdm.write(prefix + record.getMessage(), sys.stderr)


class Commands(click.Group):
    """Turns the failures that a user can mend into messages."""

    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(self.commands)

    def invoke(self, ctx: click.Context) -> Any:
        log, handler = logging.getLogger("qcsvm"), _Messages()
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


def _leave(status: int) -> NoReturn:
    """Without waiting for worker threads, which may be in compiled code for minutes."""
    for stream in (sys.stdout, sys.stderr):
        with suppress(OSError, ValueError):
            stream.flush()
    os._exit(status)


def _stop(number: int, _: object) -> None:
    raise _Stopped(number)


def _leave_after_a_signal(alarm: socket.socket) -> None:
    # The main thread runs no handler while it is in compiled code itself.
    while (number := alarm.recv(1)[0]) not in (signal.SIGINT, signal.SIGTERM):
        pass
    time.sleep(_SECONDS_TO_TIDY_UP)
    os._exit(128 + number)


def _quieten_decoders() -> None:
    """What matters of their warnings reaches the user with the photo's name."""
    warnings.filterwarnings("ignore", module=r"PIL\.")
    for name in ("tifffile", "imagecodecs", "PIL"):
        logging.getLogger(name).addHandler(logging.NullHandler())


def run_as_process(command: click.Command) -> None:
    # At Python's default of 700, a tenth of a run goes into searching the libraries' objects.
    gc.set_threshold(_OBJECTS_BETWEEN_COLLECTIONS)
    _quieten_decoders()
    # Or pydantic would open the metadata of every installed package.
    os.environ.setdefault("PYDANTIC_DISABLE_PLUGINS", "__all__")
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(encoding="utf-8", errors="backslashreplace")
    alarm, bell = socket.socketpair()
    bell.setblocking(False)
    signal.set_wakeup_fd(bell.fileno())
    threading.Thread(target=_leave_after_a_signal, args=[alarm], daemon=True).start()
    signal.signal(signal.SIGINT, _stop)
    signal.signal(signal.SIGTERM, _stop)
    try:
        command.main(prog_name="qcsvm")
    except _Stopped as stop:
        click.echo("\nStopped.", err=True)
        _leave(128 + stop.args[0])
    except SystemExit as done:
        if done.code:
            _leave(int(done.code))
    finally:
        signal.set_wakeup_fd(-1)
        bell.detach()
