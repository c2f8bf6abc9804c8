"""The replies to one batch of requests, which finish in any order."""

import asyncio

from standins.lightstreamer.outlet import Outlet

LATE_ACK_SECONDS = 0.03


class Replies:
    """On a WebSocket each goes out by itself. Over HTTP the response waits for the slowest."""

    def __init__(self, outlet: Outlet, count: int, late: bool) -> None:
        self._outlet = outlet
        self._missing = count
        self._late = late
        self._lines: list[str] = []

    def add(self, *lines: str) -> None:
        """The reply to one request, which may be no line at all."""
        if self._outlet.kind == "HTTP":
            self._lines += lines
            self._missing -= 1
            if self._missing == 0:
                self._outlet.send(*self._lines)
                self._outlet.finish()
        elif self._late:
            asyncio.get_running_loop().call_later(LATE_ACK_SECONDS, self._outlet.send, *lines)
        else:
            self._outlet.send(*lines)

    def fail(self, text: str) -> None:
        """Over HTTP this replaces the whole response, although the other requests are still carried out."""
        self._outlet.send(text)
        if self._outlet.kind == "HTTP":
            self._outlet.finish()
