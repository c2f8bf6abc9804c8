"""The sending side of one WebSocket or one HTTP response."""

import asyncio
import time
from collections.abc import AsyncIterator

CLOSING_SECONDS = 1


class Outlet:
    def __init__(self, kind: str, transport: asyncio.Transport | None) -> None:
        self.kind = kind  # "WS" or "HTTP"
        self.closed = False
        self.closing = False  # after force_rebind; a bind here ends its session
        self.finished = False
        self.deaf = False
        self.lag_seconds = 0.0
        self.session_id = ""  # the last one bound here
        self.flowing = asyncio.Event()
        self.flowing.set()
        self._transport = transport
        self._queue: asyncio.Queue[tuple[float, str | None]] = asyncio.Queue()

    def send(self, *lines: str) -> None:
        if lines:
            self._queue.put_nowait((time.monotonic() + self.lag_seconds, "\r\n".join(lines) + "\r\n"))

    def finish(self) -> None:
        """Ends in good order, after what was sent."""
        self.finished = True
        self._queue.put_nowait((time.monotonic() + self.lag_seconds, None))

    def begin_closing(self) -> None:
        self.closing = True
        asyncio.get_running_loop().call_later(CLOSING_SECONDS, self.finish)

    def cut(self) -> None:
        self.closed = True
        if self._transport:
            self._transport.abort()

    async def texts(self) -> AsyncIterator[str]:
        while True:
            due, text = await self._queue.get()
            if (wait := due - time.monotonic()) > 0:
                await asyncio.sleep(wait)
            await self.flowing.wait()
            if text is None:
                return
            yield text
