"""Steps that several of these test files share."""

import contextlib
import threading
from collections.abc import Iterator
from typing import Any

from harness import App, wait_until
from harness.tables import numbers

TRANSPORTS = ["WS-STREAMING", "HTTP-STREAMING", "WS-POLLING", "HTTP-POLLING"]
STREAMS = TRANSPORTS[:2]


@contextlib.contextmanager
def busy_feed(server: Any, app: App) -> Iterator[list[int]]:
    """Publishes "trades" without a break, and then checks that the app has had each event once, with no gap.

    Each event is larger than all that the server keeps for recovery. Yields the numbers published so far.
    """
    done = threading.Event()
    published: list[int] = []

    def publish() -> None:
        while not done.wait(0.01):
            number = str(len(published))
            server.publish("trades", n=number, pad=number.ljust(2000, "."))
            published.append(len(published))

    thread = threading.Thread(target=publish)
    thread.start()
    try:
        app.event("update", item="trades")
        yield published
    finally:
        done.set()
        thread.join()
    wait_until(lambda: app.drain("gap") or published[-1] in numbers(app.seen("update")), "the last event")
    assert app.seen("gap") == []
    assert numbers(app.seen("update")) == published


def await_transport(server: Any, transport: str) -> None:
    wait_until(lambda: [session.transport for session in server.sessions()] == [transport], transport)


def adds(server: Any, item: str | None = None) -> list[Any]:
    """The `add` requests so far, or those that name the item."""
    return [add for add in server.requests(op="add") if item is None or item in add["group"].split()]
