"""The one thread that reads the daemon's sockets and calls the program's listeners.

It reads between callbacks, so a slow listener leaves its backlog with the daemon, which bounds it and tells of loss.
"""

import asyncio
import functools
import importlib.metadata
import threading
from collections import deque
from collections.abc import Callable

from .logs import Log

lock = threading.RLock()
"""Guards all state of this package. No listener runs under it."""

_log = Log("actions")
_calls: deque[tuple[object, str, tuple[object, ...]]] = deque()
_is_calling = False


@functools.cache
def loop() -> asyncio.AbstractEventLoop:
    """Call it under the lock. As in the vendor's SDK, the thread does not keep the program alive."""
    created = asyncio.new_event_loop()
    if _listeners_expect_a_plain_thread():
        created.call_soon(asyncio.events._set_running_loop, None)
    threading.Thread(target=created.run_forever, name="rtproxy-events", daemon=True).start()
    return created


def _listeners_expect_a_plain_thread() -> bool:
    """They may call `asyncio.run` under the vendor's SDK before 2.1, and only `asyncio.create_task` since then."""
    try:
        return importlib.metadata.version("lightstreamer-client-lib").startswith(("1.", "2.0."))
    except importlib.metadata.PackageNotFoundError:
        return False


def call(listener: object, method: str, *arguments: object) -> None:
    """Queues a callback. Call it under the lock."""
    if not _calls:
        loop().call_soon_threadsafe(_run_calls)
    _calls.append((listener, method, arguments))


def is_held_up() -> bool:
    """Whether a listener is running, so that nobody reads the sockets, and there is room for more callbacks."""
    return _is_calling and len(_calls) < 10_000


def run(step: Callable[[], None]) -> None:
    """On the event thread: takes a step under the lock, and then makes the callbacks that it has queued."""
    try:
        with lock:
            # With this in the queue, `call` sees no need to wake the thread.
            _calls.append((None, "", ()))
            step()
    finally:
        _run_calls()


def _run_calls() -> None:
    global _is_calling
    with lock:
        calls = _calls.copy()
        _calls.clear()
    _is_calling = True
    for listener, method, arguments in calls:
        try:
            if callback := getattr(listener, method, None):
                callback(*arguments)
        except BaseException as error:  # As in the vendor's SDK, not even `sys.exit` ends the thread.
            _log.error(f"{type(listener).__name__}.{method} has raised an exception", error)
    _is_calling = False


class Listeners:
    """Those of one client or subscription."""

    def __init__(self) -> None:
        self.all: list[object] = []

    def add(self, listener: object) -> None:
        with lock:
            if listener not in self.all:
                self.all.append(listener)
                call(listener, "onListenStart")

    def remove(self, listener: object) -> None:
        with lock:
            if listener in self.all:
                self.all.remove(listener)
                call(listener, "onListenEnd")

    def tell(self, method: str, *arguments: object) -> None:
        for listener in self.all:
            call(listener, method, *arguments)
