"""How qcsvm behaves as a process: its error messages, exit statuses and handling of signals."""

import gc
import glob
import io
import logging
import os
import re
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

_IS_WINDOWS = sys.platform == "win32"
_SECONDS_TO_TIDY_UP = 1.0
_OBJECTS_BETWEEN_COLLECTIONS = 50_000


class _Stopped(BaseException):
    """Raised in the main thread on Ctrl-C or SIGTERM. Its argument is the signal's number."""


class _StderrHandler(logging.Handler):
    """A logging handler that writes to standard error without breaking a progress bar."""

    def emit(self, record: logging.LogRecord) -> None:
        from tqdm import tqdm

        prefix = "Warning: " if record.levelno >= logging.WARNING else ""
        # A message that cannot be shown is no reason to give up the work that it is about.
        with suppress(OSError):
            tqdm.write(prefix + record.getMessage(), sys.stderr)


def _expanded(command: click.Command, words: list[str]) -> list[str]:
    """Expand `~` and the wildcards in a command's arguments, which Windows' shells do not do.

    Wildcards in the value of an option stay as they are, because that is a pattern for qcsvm.
    """
    options = (param for param in command.params if isinstance(param, click.Option))
    takes_value = {flag for option in options if not option.is_flag for flag in option.opts}
    expanded = []
    for before, word in zip(["", *words], map(os.path.expanduser, words), strict=False):
        is_literal = before in takes_value or word.startswith("-") or os.path.lexists(word)
        expanded += [word] if is_literal else sorted(glob.glob(word, recursive=True)) or [word]
    return expanded


class Commands(click.Group):
    """A click group that reports expected failures as a message, without a traceback."""

    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(self.commands)

    def resolve_command(
        self, ctx: click.Context, args: list[str]
    ) -> tuple[str | None, click.Command | None, list[str]]:
        name, command, words = super().resolve_command(ctx, args)
        return name, command, _expanded(command, words) if command and _IS_WINDOWS else words

    def invoke(self, ctx: click.Context) -> Any:
        log, handler = logging.getLogger("qcsvm"), _StderrHandler()
        log.setLevel(logging.INFO)
        log.addHandler(handler)
        try:
            return super().invoke(ctx)
        except BrokenPipeError:
            raise
        except click.UsageError as error:
            # click repeats a misplaced word, and a stream's address may hold a password.
            said = error.format_message()
            if (hidden := re.sub(r"(?i)(rtsps?://)\S+", r"\1...", said)) == said:
                raise
            raise click.UsageError(hidden, error.ctx) from None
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
    for stream in filter(None, (sys.stdout, sys.stderr)):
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
        # On Windows, click would also expand the values of options, such as --include "*.png".
        command.main(prog_name="qcsvm", windows_expand_args=False)
    except _Stopped as stop:
        with suppress(OSError):
            click.echo("\nStopped.", err=True)
        _exit_now(128 + stop.args[0])
    except SystemExit as done:
        if done.code:
            _exit_now(int(done.code))
    finally:
        signal.set_wakeup_fd(-1)
        wakeup_writer.detach()
        # Otherwise Python would search all objects for cycles as it ends, several times.
        gc.freeze()
