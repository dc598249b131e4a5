"""Failures that the user can mend. Each message names the thing, the cause and the way out."""

import importlib
from collections.abc import Iterable
from types import ModuleType


class QcsvmError(Exception):
    """The work failed, or an input could not be read."""

    exit_status = 1


class ConfigError(QcsvmError):
    """The call or the config is wrong."""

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
    """The first few items, for a message."""
    texts = [str(item) for item in items]
    rest = f" and {len(texts) - most:,} more" if len(texts) > most else ""
    return ", ".join(texts[:most]) + rest
