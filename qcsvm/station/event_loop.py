"""Runs an asyncio event loop on a background thread, leaving the main thread free for signals."""

import asyncio
import threading
from collections.abc import Coroutine, Iterator
from contextlib import contextmanager
from typing import Any, TypeVar

Value = TypeVar("Value")


class BackgroundLoop:
    """A handle by which synchronous code runs coroutines on another thread's event loop."""

    def __init__(self, loop: asyncio.AbstractEventLoop) -> None:
        self._loop = loop

    def run(self, work: Coroutine[Any, Any, Value]) -> Value:
        """Run a coroutine on the background event loop, wait for it, and return its value."""
        return asyncio.run_coroutine_threadsafe(work, self._loop).result()


@contextmanager
def background_loop() -> Iterator[BackgroundLoop]:
    """Run a new event loop on a background thread for the duration of a `with` block."""
    # Windows' default, the Proactor loop, closes a listening socket for good when one client aborts
    # its connection before it is accepted.
    loop = asyncio.SelectorEventLoop()
    thread = threading.Thread(target=loop.run_forever, daemon=True)
    thread.start()
    try:
        yield BackgroundLoop(loop)
    finally:
        loop.call_soon_threadsafe(loop.stop)
        thread.join()
        loop.close()
