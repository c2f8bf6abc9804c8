"""The blocking client. It starts no thread, and may be used from several."""

from __future__ import annotations

import contextlib
import os
import select
import socket
import threading
import time
from collections import deque
from collections.abc import Callable, Coroutine, Iterator, Sequence
from typing import Any

from ._consumer import STOP_CHECK_SECONDS, Consumer
from ._resume import Resume, worth_retrying
from ._times import When, journal_request
from ._wire import READ_SIZE, Pending, Wire, make_request, socket_path
from .errors import Error, unreachable
from .events import Call, Event, Object, Update, update_in


def _seconds_until(deadline: float | None) -> float | None:
    return None if deadline is None else max(0, deadline - time.monotonic())


class _Connection:
    """Reads only while someone waits, so a slow application pushes back on the daemon."""

    def __init__(self, path: str, name: str | None) -> None:
        self.wire = Wire()
        self._path = path
        self._changed = threading.Condition()
        self._writing = threading.Lock()
        self._someone_reads = False
        self._socket = socket.socket(socket.AF_UNIX)
        self._socket.settimeout(None)
        try:
            self._socket.connect(path)
        except OSError as cause:
            self._socket.close()
            raise unreachable(path, cause) from None
        self._readable = select.poll()
        self._readable.register(self._socket, select.POLLIN)
        if name is not None:
            self.wire.forget(self.write({"op": "hello", "name": name}))

    def write(self, request: Object) -> Pending:
        with self._changed:
            pending = self.wire.begin(request)
        try:
            with self._writing:
                self._socket.sendall(pending.line, socket.MSG_NOSIGNAL)
        except OSError as cause:
            self.wire.forget(pending)
            raise unreachable(self._path, cause) from None
        except BaseException:
            self.close()  # An interrupt may have left half a line, which would spoil the next request.
            raise
        return pending

    def answers(self, pending: Pending) -> Iterator[Object]:
        try:
            while True:
                self.wait(lambda: bool(pending.answers))
                answer = self.wire.take_answer(pending)
                yield answer
                if not answer.get("more"):
                    return
        finally:
            with self._changed:
                self.wire.forget(pending)

    def reply(self, pending: Pending) -> Object:
        *parts, reply = self.answers(pending)
        return reply | {"parts": [part.get("data") for part in parts]} if parts else reply

    def take_events(self) -> deque[Object]:
        with self._changed:
            return self.wire.take_events()

    def wait(self, ready: Callable[[], bool], deadline: float | None = None) -> None:
        """Returns when `ready()` holds or the connection has ended. One waiter reads for all."""
        with self._changed:
            while not ready() and not self.wire.ended:
                if not self._someone_reads:
                    self._read(deadline)
                elif not self._changed.wait(_seconds_until(deadline)):
                    raise TimeoutError("no event in time")

    def _read(self, deadline: float | None) -> None:
        self._someone_reads = True
        self._changed.release()
        try:
            seconds = _seconds_until(deadline)
            data = None
            if self._readable.poll(None if seconds is None else seconds * 1000):
                data = self._socket.recv(READ_SIZE)
        except OSError:
            data = b""
        finally:
            self._changed.acquire()
            self._someone_reads = False
            self._changed.notify_all()
        if data is None:
            raise TimeoutError("no event in time")
        self.wire.received(data)

    def close(self) -> None:
        with contextlib.suppress(OSError):
            self._socket.shutdown(socket.SHUT_RDWR)
        with self._changed:
            self.wire.ended = True
            self._changed.wait_for(lambda: not self._someone_reads, timeout=1)
            self._socket.close()

    def __del__(self) -> None:
        self._socket.close()


class Stream:
    """The events of one `subscribe`, `watch` or `register`, on a connection of its own. Closing it unsubscribes."""

    def __init__(self, connect: Callable[[], _Connection], request: Object) -> None:
        self._connect = connect
        self._resume = Resume(request)
        self._closed = threading.Event()
        self._retry_at: float | None = None
        self._connection = connect()
        self._opening: Pending | None = None
        try:
            self._connection.reply(self._connection.write(request))
        except BaseException:
            self.close()
            raise

    @property
    def cursor(self) -> str | None:
        """The last cursor handed out, also with `live` or a gap. Give it as `since` to carry on in another process."""
        return self._resume.cursor

    def next(self, timeout: float | None = None) -> Event | None:
        """The next event, or None once closed. Raises TimeoutError after `timeout` seconds, and loses nothing."""
        deadline = None if timeout is None else time.monotonic() + timeout
        try:
            while not self._closed.is_set():
                if self._resume.ready:
                    return self._resume.deliver()
                wire = self._connection.wire
                if self._resume.has_ended:
                    self.close()
                elif self._retry_at is not None:
                    self._reopen(self._retry_at, deadline)
                elif wire.events:
                    self._resume.ready = self._connection.take_events()
                elif wire.ended:
                    self._resume.connection_lost()
                    self._retry_later()
                else:
                    self._connection.wait(lambda: bool(self._connection.wire.events), deadline)
        except Error:
            self.close()
            raise
        return None

    def _retry_later(self) -> None:
        self._connection.close()
        self._opening = None
        self._retry_at = time.monotonic() + self._resume.backoff.next()

    def _reopen(self, retry_at: float, deadline: float | None) -> None:
        if self._closed.wait(_seconds_until(min(retry_at, deadline or retry_at))):
            return
        if deadline is not None and deadline < retry_at:
            raise TimeoutError("no event in time")
        try:
            if self._opening is None:
                self._connection = self._connect()
                self._opening = self._connection.write(self._resume.request())
            opening = self._opening
            self._connection.wait(lambda: bool(opening.answers), deadline)
            self._connection.reply(opening)
        except Error as error:
            if not worth_retrying(error):
                raise
            self._retry_later()
        else:
            self._retry_at = self._opening = None
            self._resume.resumed()

    def request(self, op: str, **options: Any) -> Object:
        """A request on this stream's own connection, such as a `send` that `echo=False` should leave out."""
        connection = self._connection
        return connection.reply(connection.write(make_request(op, options)))

    def respond(self, call: Call, data: Any = None, **options: Any) -> None:
        self.request("respond", call=call.call, data=data, **options)

    def close(self) -> None:
        self._closed.set()
        self._connection.close()

    def __iter__(self) -> Stream:
        return self

    def __next__(self) -> Event:
        if (event := self.next()) is None:
            raise StopIteration
        return event

    def __enter__(self) -> Stream:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


def _wait_for_news(consumer: Consumer[_Connection]) -> None:
    deadline = min(consumer.wake_at, time.monotonic() + STOP_CHECK_SECONDS)
    if consumer.connection is None:
        time.sleep(max(0, deadline - time.monotonic()))
    else:
        with contextlib.suppress(TimeoutError):
            consumer.connection.wait(consumer.has_news, deadline)


def _settle(consumer: Consumer[_Connection]) -> None:
    with contextlib.closing(consumer):
        while not consumer.settle():
            _wait_for_news(consumer)


class Client:
    """Talks to rtproxyd at `path`, else $RTPROXY_SOCKET, else /run/rtproxy.sock. Operators see `name`.

    Options are the protocol's own keys, such as `maxFrequency=2`. It connects when first needed.
    """

    def __init__(self, path: str | os.PathLike[str] | None = None, *, name: str | None = None) -> None:
        self._path = socket_path(path)
        self._name = name
        self._connection: _Connection | None = None
        self._connecting = threading.Lock()

    def _connect(self) -> _Connection:
        return _Connection(self._path, self._name)

    def _write(self, request: Object) -> tuple[_Connection, Pending]:
        with self._connecting:
            if self._connection and not self._connection.wire.ended:
                # A write fails only if the daemon has gone and the line never reached it whole.
                with contextlib.suppress(Error):
                    return self._connection, self._connection.write(request)
            self._connection = self._connect()
            self._connection.wire.keeps_events = False  # Nobody would take the outcomes of durable sends.
            return self._connection, self._connection.write(request)

    def request(self, op: str, **options: Any) -> Object:
        """Any operation. Returns its reply, with the data of any parts in `parts`."""
        connection, pending = self._write(make_request(op, options))
        return connection.reply(pending)

    def parts(self, op: str, **options: Any) -> Iterator[Object]:
        """An operation such as `history` or `call`: each part as it is wanted, and the reply last."""
        with contextlib.closing(self._connect()) as connection:
            yield from connection.answers(connection.write(make_request(op, options)))

    def status(self) -> Object:
        return self.request("status")

    def get(self, server: str, items: Sequence[str], fields: Sequence[str], **options: Any) -> list[Update]:
        """The current values, once."""
        reply = self.request("get", server=server, items=items, fields=fields, **options)
        return [update_in(row) for row in reply["updates"]]

    def send(self, server: str, data: Any, **options: Any) -> Object:
        """Returns once the upstream has accepted `data`. It is never sent twice.

        With `durable=True` and a `timeout` it returns a `sendId`, once the daemon has it on disk.
        """
        return self.request("send", server=server, data=data, **options)

    def send_status(self, send_id: str, *, wait: bool = False) -> Object:
        """A durable send's `state` and `error`. With `wait`, returns once it is "sent" or "failed"."""
        return self.request("send-status", sendId=send_id, wait=wait)

    def subscribe(
        self, server: str, items: Sequence[str] | None = None, fields: Sequence[str] | None = None, **options: Any
    ) -> Stream:
        """Subscribes to `items` and `fields`, or to `channel=`."""
        options |= {"server": server, "items": items, "fields": fields}
        return Stream(self._connect, make_request("subscribe", options))

    def read(self, stream: str, *, from_: When = "now", until: When | None = None, **options: Any) -> Stream:
        """Reads a stream of the journal. With `until`, the last event is `End`."""
        return Stream(self._connect, journal_request(stream, from_, until, options))

    def consume(
        self,
        stream: str,
        consumer: str,
        handler: Callable[[Event], object],
        *,
        from_: When = "now",
        until: When | None = None,
        stop: threading.Event | None = None,
        **options: Any,
    ) -> None:
        """Gives each event of a stream to `handler`, and acknowledges it once that has returned.

        The next run with the same `consumer` goes on from there, so `from_` counts only the first time. It ends at
        `until`, once `stop` is set, or with what the handler raises; that event then comes again in the next run. It
        first waits until the last ack is on disk. It outlasts restarts of the daemon, and repeats no event after them.
        """
        run = Consumer(self._connect, journal_request(stream, from_, until, options | {"consumer": consumer}))
        try:
            while not (run.has_ended or stop and stop.is_set()):
                if (event := run.take()) is None:
                    _wait_for_news(run)
                    continue
                if isinstance(result := handler(event), Coroutine):
                    result.close()
                    raise TypeError("the handler is async, so use AsyncClient.consume")
                run.handled()
        except BaseException:
            with contextlib.suppress(Error):
                _settle(run)
            raise
        _settle(run)

    def watch(self, server: str | None = None) -> Stream:
        """The states of one server or all, the current ones first."""
        return Stream(self._connect, make_request("watch", {"server": server}))

    def register(self, server: str, function: str) -> Stream:
        """Owns a client function, and gives its calls."""
        return Stream(self._connect, make_request("register", {"server": server, "function": function}))

    def close(self) -> None:
        """Closes the connection that carries requests. Streams are closed on their own."""
        if self._connection:
            self._connection.close()

    def __enter__(self) -> Client:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()
