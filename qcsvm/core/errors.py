"""Failures that the user can mend. Each message names the thing, the cause and the way out."""

import importlib
from collections.abc import Iterable
from types import ModuleType


class QcsvmError(Exception):
    """A failure that is shown to the user as a message with no traceback, such as a bad file."""

    exit_status = 1


class ConfigError(QcsvmError):
    """A mistake in the command line or in the config file."""

    exit_status = 2


def import_extra(module: str, extra: str) -> ModuleType:
    """Import an optional dependency, or say how to install it."""
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise QcsvmError(
            f"This needs the '{extra}' extra ({error}).\n"
            f'In a checkout of qcsvm, run: pip install ".[{extra}]"'
        ) from error


def listed(items: Iterable[object], most: int = 10) -> str:
    """Join the first few items with commas for a message, and say how many more there are."""
    texts = [str(item) for item in items]
    rest = f" and {len(texts) - most:,} more" if len(texts) > most else ""
    return ", ".join(texts[:most]) + rest
