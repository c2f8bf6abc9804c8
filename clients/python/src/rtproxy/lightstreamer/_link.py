"""One connection to the daemon, which never blocks. Use it under the lock."""

import contextlib
import socket
from collections.abc import Callable

from .._wire import READ_SIZE, Pending, Wire, make_request
from ..errors import unreachable
from ..events import Object
from . import _events

Handler = Callable[[Object], None]


class _OrderedWire(Wire):
    """Leaves replies among the events, since the order of callbacks depends on both."""

    def answered(self, pending: Pending, answer: Object) -> None:
        self.forget(pending)
        self.events.append(answer | {"id": pending.id})


class Link:
    def __init__(self, path: str, on_event: Handler, on_pause: Callable[[], None], on_end: Callable[[], None]) -> None:
        """`on_pause` follows the lines of each read, and `on_end` the daemon's closing."""
        self.subscribers: dict[int, Handler] = {}
        """By `sub`. Other events go to `on_event`."""
        self._on_event, self._on_pause, self._on_end = on_event, on_pause, on_end
        self._wire = _OrderedWire()
        self._awaiting: dict[int, Handler] = {}
        self._unwritten = bytearray()
        self._is_open = True
        self._socket = socket.socket(socket.AF_UNIX)
        self._socket.setblocking(False)
        try:
            self._socket.connect(path)
        except OSError as cause:
            self._socket.close()
            raise unreachable(path, cause) from None
        self._loop = _events.loop()
        self._loop.call_soon_threadsafe(self._loop.add_reader, self._socket, _events.run, self.read)

    def request(self, op: str, options: Object, on_reply: Handler | None = None) -> None:
        """Writes at once if it can, so that a request leaves even if its caller then sleeps or exits."""
        pending = self._wire.begin(make_request(op, options))
        if on_reply:
            self._awaiting[pending.id] = on_reply
        was_idle = not self._unwritten
        self._unwritten += pending.line
        self._write()
        if was_idle and self._unwritten:
            self._loop.call_soon_threadsafe(self._loop.add_writer, self._socket, self._writable)

    def _write(self) -> None:
        try:
            del self._unwritten[: self._socket.send(self._unwritten, socket.MSG_NOSIGNAL)]
        except BlockingIOError:
            pass
        except OSError:
            self._unwritten.clear()  # The reading side reports the end.

    def _writable(self) -> None:
        with _events.lock:
            self._write()
            if not self._unwritten:
                self._loop.remove_writer(self._socket)

    def read(self) -> None:
        if not self._is_open:
            return
        try:
            self._wire.received(self._socket.recv(READ_SIZE))
        except BlockingIOError:
            return
        except OSError:
            self._wire.ended = True
        lines, subscribers = self._wire.events, self.subscribers
        while lines:
            line = lines.popleft()
            if "event" not in line:
                if on_reply := self._awaiting.pop(line["id"], None):
                    on_reply(line)
            elif (sub := line.get("sub")) is None:
                self._on_event(line)
            elif subscriber := subscribers.get(sub):
                subscriber(line)
        if self._is_open:
            (self._on_end if self._wire.ended else self._on_pause)()

    def close(self) -> None:
        """No handler is called after this."""
        self._is_open = False
        self._wire.events.clear()
        with contextlib.suppress(OSError):
            self._socket.shutdown(socket.SHUT_RDWR)
        self._loop.call_soon_threadsafe(self._release)

    def _release(self) -> None:
        self._loop.remove_reader(self._socket)
        self._loop.remove_writer(self._socket)
        self._socket.close()
