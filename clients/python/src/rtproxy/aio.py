"""The asyncio client. Cancelling a wait loses no event and cuts no request in half."""

from __future__ import annotations

import asyncio
import contextlib
import inspect
import os
import socket
import time
from collections.abc import AsyncIterator, Callable, Generator, Sequence
from typing import Any

from ._consumer import STOP_CHECK_SECONDS, Consumer
from ._resume import Resume, worth_retrying
from ._times import When, journal_request
from ._wire import READ_SIZE, Pending, Wire, make_request, socket_path
from .errors import Error, unreachable
from .events import Call, Event, Object, Update, update_in


class _Connection:
    """Reads only while someone waits, so a slow application pushes back on the daemon."""

    def __init__(self, path: str, name: str | None) -> None:
        self.wire = Wire()
        self._path = path
        self._loop = asyncio.get_running_loop()
        self._waiters: set[asyncio.Future[None]] = set()
        self._is_watched = False
        self._unwritten = bytearray()
        self._socket = socket.socket(socket.AF_UNIX)
        self._socket.setblocking(False)
        try:
            self._socket.connect(path)  # A Unix socket connects or fails at once.
        except OSError as cause:
            self._socket.close()
            raise unreachable(path, cause) from None
        if name is not None:
            self.wire.forget(self.write({"op": "hello", "name": name}))

    def write(self, request: Object) -> Pending:
        pending = self.wire.begin(request)
        written = 0
        try:
            if not self._unwritten:
                with contextlib.suppress(BlockingIOError):
                    written = self._socket.send(pending.line, socket.MSG_NOSIGNAL)
        except OSError as cause:
            self.wire.forget(pending)
            raise unreachable(self._path, cause) from None
        if written < len(pending.line):
            self._unwritten += pending.line[written:]
            self._loop.add_writer(self._socket, self._writable)
        return pending

    def _writable(self) -> None:
        try:
            del self._unwritten[: self._socket.send(self._unwritten, socket.MSG_NOSIGNAL)]
        except BlockingIOError:
            return
        except OSError:
            self._unwritten.clear()  # The reading side reports the end.
        if not self._unwritten:
            self._loop.remove_writer(self._socket)

    async def answers(self, pending: Pending) -> AsyncIterator[Object]:
        try:
            while True:
                await self.wait(lambda: bool(pending.answers))
                answer = self.wire.take_answer(pending)
                yield answer
                if not answer.get("more"):
                    return
        finally:
            self.wire.forget(pending)

    async def reply(self, pending: Pending) -> Object:
        *parts, reply = [answer async for answer in self.answers(pending)]
        return reply | {"parts": [part.get("data") for part in parts]} if parts else reply

    async def wait_until(self, ready: Callable[[], bool], deadline: float) -> None:
        """Like `wait`, and also returns at that time. `asyncio.wait_for` can swallow a cancellation before 3.12."""
        timer = self._loop.call_later(deadline - time.monotonic() + 0.001, self._wake)
        try:
            await self.wait(lambda: ready() or time.monotonic() >= deadline)
        finally:
            timer.cancel()

    async def wait(self, ready: Callable[[], bool]) -> None:
        """Returns when `ready()` holds or the connection has ended."""
        while not ready() and not self.wire.ended:
            waiter = self._loop.create_future()
            if not self._is_watched:
                self._loop.add_reader(self._socket, self._readable)
                self._is_watched = True
            self._waiters.add(waiter)
            try:
                await waiter
            finally:
                self._waiters.remove(waiter)
                if waiter.cancelled():
                    self._unwatch_if_idle()

    def _unwatch_if_idle(self) -> None:
        if self._is_watched and not self._waiters and self._socket.fileno() >= 0:
            self._loop.remove_reader(self._socket)
            self._is_watched = False

    def _readable(self) -> None:
        try:
            self.wire.received(self._socket.recv(READ_SIZE))
        except BlockingIOError:
            return
        except OSError:
            self.wire.ended = True
        self._wake()
        # This runs after the woken tasks. One that waits again at once is spared registering the socket anew.
        self._loop.call_soon(self._unwatch_if_idle)

    def _wake(self) -> None:
        for waiter in self._waiters:
            if not waiter.done():
                waiter.set_result(None)

    def close(self) -> None:
        if self._socket.fileno() >= 0:
            self._loop.remove_reader(self._socket)
            self._loop.remove_writer(self._socket)
        self._socket.close()
        self._unwritten.clear()
        self.wire.ended = True
        self._wake()

    def __del__(self) -> None:
        self._socket.close()


class AsyncStream:
    """The events of one `subscribe`, `watch` or `register`, on a connection of its own. Closing it unsubscribes.

    It opens when awaited, entered with `async with`, or first read.
    """

    def __init__(self, connect: Callable[[], _Connection], request: Object) -> None:
        self._connect = connect
        self._request = request
        self._resume = Resume(request)
        self._closed = False
        self._retry_at: float | None = None
        self._connection: _Connection | None = None
        self._opening: Pending | None = None

    @property
    def cursor(self) -> str | None:
        """The last cursor handed out, also with `live` or a gap. Give it as `since` to carry on in another process."""
        return self._resume.cursor

    async def _opened(self) -> _Connection:
        if self._connection is None:
            self._connection = self._connect()
            self._opening = self._connection.write(self._request)
        if self._retry_at is None:
            await self._accepted(self._connection)
        return self._connection

    async def _accepted(self, connection: _Connection) -> None:
        await connection.wait(lambda: self._opening is None or bool(self._opening.answers))
        if opening := self._opening:
            self._opening = None
            await connection.reply(opening)

    async def next(self) -> Event | None:
        """The next event, or None once closed."""
        try:
            return await self.__anext__()
        except StopAsyncIteration:
            return None

    async def __anext__(self) -> Event:
        try:
            while not self._closed:
                if self._resume.ready:
                    return self._resume.deliver()
                connection = await self._opened()
                if self._resume.has_ended:
                    self.close()
                elif self._retry_at is not None:
                    await self._reopen(connection, self._retry_at)
                elif connection.wire.events:
                    self._resume.ready = connection.wire.take_events()
                elif connection.wire.ended:
                    self._resume.connection_lost()
                    self._retry_later(connection)
                else:
                    await self._more_events(connection)
        except Error:
            self.close()
            raise
        raise StopAsyncIteration

    @staticmethod
    async def _more_events(connection: _Connection) -> None:
        await connection.wait(lambda: bool(connection.wire.events))

    def _retry_later(self, connection: _Connection) -> None:
        connection.close()
        self._opening = None
        self._retry_at = time.monotonic() + self._resume.backoff.next()

    async def _reopen(self, connection: _Connection, retry_at: float) -> None:
        await asyncio.sleep(retry_at - time.monotonic())
        if self._closed:
            return
        try:
            if self._opening is None:
                connection = self._connection = self._connect()
                self._opening = connection.write(self._resume.request())
            await self._accepted(connection)
        except Error as error:
            if not worth_retrying(error):
                raise
            self._retry_later(connection)
        else:
            self._retry_at = None
            self._resume.resumed()

    async def request(self, op: str, **options: Any) -> Object:
        """A request on this stream's own connection, such as a `send` that `echo=False` should leave out."""
        connection = await self._opened()
        return await connection.reply(connection.write(make_request(op, options)))

    async def respond(self, call: Call, data: Any = None, **options: Any) -> None:
        await self.request("respond", call=call.call, data=data, **options)

    def close(self) -> None:
        self._closed = True
        if self._connection:
            self._connection.close()

    def __aiter__(self) -> AsyncStream:
        return self

    def __await__(self) -> Generator[Any, None, AsyncStream]:
        return self.__aenter__().__await__()

    async def __aenter__(self) -> AsyncStream:
        try:
            await self._opened()
        except BaseException:
            self.close()
            raise
        return self

    async def __aexit__(self, *_: object) -> None:
        self.close()


async def _wait_for_news(consumer: Consumer[_Connection]) -> None:
    deadline = min(consumer.wake_at, time.monotonic() + STOP_CHECK_SECONDS)
    if consumer.connection is None:
        await asyncio.sleep(deadline - time.monotonic())
    else:
        await consumer.connection.wait_until(consumer.has_news, deadline)


async def _settle(consumer: Consumer[_Connection]) -> None:
    with contextlib.closing(consumer):
        while not consumer.settle():
            await _wait_for_news(consumer)


class AsyncClient:
    """Talks to rtproxyd at `path`, else $RTPROXY_SOCKET, else /run/rtproxy.sock. Operators see `name`.

    Options are the protocol's own keys, such as `maxFrequency=2`. It connects when first needed.
    """

    def __init__(self, path: str | os.PathLike[str] | None = None, *, name: str | None = None) -> None:
        self._path = socket_path(path)
        self._name = name
        self._connection: _Connection | None = None

    def _connect(self) -> _Connection:
        return _Connection(self._path, self._name)

    def _write(self, request: Object) -> tuple[_Connection, Pending]:
        if self._connection and not self._connection.wire.ended:
            # A write fails only if the daemon has gone and the line never reached it.
            with contextlib.suppress(Error):
                return self._connection, self._connection.write(request)
        self._connection = self._connect()
        self._connection.wire.keeps_events = False  # Nobody would take the outcomes of durable sends.
        return self._connection, self._connection.write(request)

    async def request(self, op: str, **options: Any) -> Object:
        """Any operation. Returns its reply, with the data of any parts in `parts`."""
        connection, pending = self._write(make_request(op, options))
        return await connection.reply(pending)

    async def parts(self, op: str, **options: Any) -> AsyncIterator[Object]:
        """An operation such as `history` or `call`: each part as it is wanted, and the reply last."""
        with contextlib.closing(self._connect()) as connection:
            async for answer in connection.answers(connection.write(make_request(op, options))):
                yield answer

    async def status(self) -> Object:
        return await self.request("status")

    async def get(self, server: str, items: Sequence[str], fields: Sequence[str], **options: Any) -> list[Update]:
        """The current values, once."""
        reply = await self.request("get", server=server, items=items, fields=fields, **options)
        return [update_in(row) for row in reply["updates"]]

    async def send(self, server: str, data: Any, **options: Any) -> Object:
        """Returns once the upstream has accepted `data`. It is never sent twice.

        With `durable=True` and a `timeout` it returns a `sendId`, once the daemon has it on disk.
        """
        return await self.request("send", server=server, data=data, **options)

    async def send_status(self, send_id: str, *, wait: bool = False) -> Object:
        """A durable send's `state` and `error`. With `wait`, returns once it is "sent" or "failed"."""
        return await self.request("send-status", sendId=send_id, wait=wait)

    def subscribe(
        self, server: str, items: Sequence[str] | None = None, fields: Sequence[str] | None = None, **options: Any
    ) -> AsyncStream:
        """Subscribes to `items` and `fields`, or to `channel=`."""
        options |= {"server": server, "items": items, "fields": fields}
        return AsyncStream(self._connect, make_request("subscribe", options))

    def read(self, stream: str, *, from_: When = "now", until: When | None = None, **options: Any) -> AsyncStream:
        """Reads a stream of the journal. With `until`, the last event is `End`."""
        return AsyncStream(self._connect, journal_request(stream, from_, until, options))

    async def consume(
        self,
        stream: str,
        consumer: str,
        handler: Callable[[Event], object],
        *,
        from_: When = "now",
        until: When | None = None,
        stop: asyncio.Event | None = None,
        **options: Any,
    ) -> None:
        """As `Client.consume`, with a handler that may be async. Cancelling it also waits for the last ack."""
        run = Consumer(self._connect, journal_request(stream, from_, until, options | {"consumer": consumer}))
        try:
            while not (run.has_ended or stop and stop.is_set()):
                if (event := run.take()) is None:
                    await _wait_for_news(run)
                    continue
                if (result := handler(event)) is not None and inspect.isawaitable(result):
                    await result
                run.handled()
        except (Exception, asyncio.CancelledError, KeyboardInterrupt, SystemExit):
            with contextlib.suppress(Error):
                await _settle(run)
            raise
        await _settle(run)

    def watch(self, server: str | None = None) -> AsyncStream:
        """The states of one server or all, the current ones first."""
        return AsyncStream(self._connect, make_request("watch", {"server": server}))

    def register(self, server: str, function: str) -> AsyncStream:
        """Owns a client function, and gives its calls."""
        return AsyncStream(self._connect, make_request("register", {"server": server, "function": function}))

    def close(self) -> None:
        """Closes the connection that carries requests. Streams are closed on their own."""
        if self._connection:
            self._connection.close()

    async def __aenter__(self) -> AsyncClient:
        return self

    async def __aexit__(self, *_: object) -> None:
        self.close()
