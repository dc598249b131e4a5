"""Messages, exit statuses and signals."""

import gc
import glob
import io
import logging
import os
import signal
import socket
import sys
import threading
import time
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any, NoReturn

import click

from qcsvm.core.errors import QcsvmError

_SECONDS_TO_TIDY_UP = 1.0
_LARGEST_REUSED_BLOCK = 16_000_000
_TAKE_PATTERNS = ("--include", "--good", "--set")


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
            message, status = (
                f"{error.filename or 'Input or output'}: {error.strerror or error}.",
                1,
            )
        except MemoryError:
            message, status = "Out of memory. Set resources.memory lower, or use fewer --jobs.", 1
        finally:
            log.removeHandler(handler)
        click.echo(f"Error: {message}", err=True)
        raise click.exceptions.Exit(status)


@contextmanager
def many_imports() -> Iterator[None]:
    """Imports make many objects and no garbage, so searching those for any is time lost."""
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        gc.enable()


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


def _arguments() -> list[str]:
    words = sys.argv[1:]
    return with_wildcards_expanded(words) if os.name == "nt" else words


def with_wildcards_expanded(words: list[str]) -> list[str]:
    """Windows leaves `*.png` to the program. click would expand it in `--include *.png` too."""
    expanded = []
    for before, word in zip(["", *words], words, strict=False):
        if before in _TAKE_PATTERNS or word.startswith("-"):
            expanded.append(word)
        else:
            path = os.path.expandvars(os.path.expanduser(word))
            is_pattern = not os.path.exists(path)
            expanded += (is_pattern and sorted(glob.glob(path, recursive=True))) or [path]
    return expanded


def _quieten_decoders() -> None:
    """What matters of their warnings reaches the user with the photo's name."""
    warnings.filterwarnings("ignore", module=r"PIL\.")
    for name in ("tifffile", "imagecodecs", "PIL"):
        logging.getLogger(name).addHandler(logging.NullHandler())


def _keep_freed_memory() -> None:
    """glibc keeps twice the largest block that was ever freed, and returns the rest to the system.

    So each batch of photos would ask for fresh pages, which takes a tenth of the time of `predict`.
    """
    bytes(_LARGEST_REUSED_BLOCK)


def run_as_process(command: click.Command) -> None:
    _quieten_decoders()
    _keep_freed_memory()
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
        command.main(_arguments(), prog_name="qcsvm")
    except _Stopped as stop:
        click.echo("\nStopped.", err=True)
        _leave(128 + stop.args[0])
    except SystemExit as done:
        if done.code:
            _leave(int(done.code))
    finally:
        signal.set_wakeup_fd(-1)
        bell.detach()
        # Or Python would search all of numba's objects for garbage, just before it exits.
        gc.freeze()
