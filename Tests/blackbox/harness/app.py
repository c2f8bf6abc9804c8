"""A local program on the daemon's socket."""

import itertools
import json
import socket
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

from harness.schema import parse_line
from harness.waiting import PATIENCE

Line = dict[str, Any]
Predicate = Callable[[Line], object]


class App:
    """Reads only while a test waits for something, so an idle App is also a stuck one.

    `history` holds every line read so far. Each waiting method takes the lines that it returns,
    so that the next call finds the next match; lines that did not match stay for later calls.
    Keyword arguments match a line's keys: `app.event("update", sub=4, item="item1")`.
    """

    def __init__(self, path: Path | str | socket.socket) -> None:
        if isinstance(path, socket.socket):
            self.socket = path
        else:
            self.socket = socket.socket(socket.AF_UNIX)
            try:
                self.socket.connect(str(path))
            except OSError:
                self.socket.close()
                raise
        self.history: list[Line] = []
        self.raw_history: list[bytes] = []
        self.at_end = False
        self._untaken: list[Line] = []
        self._partial = b""
        self._ids = itertools.count(1)

    def write(self, data: bytes | str) -> None:
        """Writes exactly these bytes; no newline is added."""
        self.socket.settimeout(PATIENCE)
        self.socket.sendall(data.encode() if isinstance(data, str) else data)

    def post(self, op: str, **keys: Any) -> Any:
        """Writes a request and returns its id, without waiting for the reply."""
        request = {"id": next(self._ids), "op": op, **keys}
        self.write(json.dumps(request) + "\n")
        return request["id"]

    def reply(self, request_id: object = None, timeout: float = PATIENCE) -> Line:
        """The last reply to that request; with no id, the next reply that has none."""
        return self.take(
            lambda line: "event" not in line and line.get("id") == request_id and not line.get("more"),
            f"the reply to request {request_id}",
            timeout,
        )

    def parts(self, request_id: object) -> list[Any]:
        """The `data` of the parts read so far for that request."""
        return [x["data"] for x in self.history if x.get("more") and x.get("id") == request_id]

    def request(self, op: str, **keys: Any) -> Line:
        return self.reply(self.post(op, **keys))

    def ok(self, op: str, **keys: Any) -> Line:
        """The reply to a request that must succeed."""
        reply = self.request(op, **keys)
        assert reply["ok"] is True, f"{op} failed: {reply}"
        return reply

    def error(self, op: str, **keys: Any) -> Line:
        """The `error` of a request that must fail."""
        reply = self.request(op, **keys)
        assert reply["ok"] is False, f"{op} should have failed: {reply}"
        error: Line = reply["error"]
        return error

    def subscribe(self, server: str, *, live: bool = True, **keys: Any) -> int:
        """Subscribes and returns `sub`, by default once the subscription is live."""
        sub: int = self.ok("subscribe", server=server, **keys)["sub"]
        if live:
            settled = self.event("subscription", lambda e: e["state"] in ("live", "failed"), sub=sub)
            assert settled["state"] == "live", settled
        return sub

    def event(self, kind: str, where: Predicate | None = None, /, timeout: float = PATIENCE, **keys: Any) -> Line:
        """Waits for the next such event."""
        return self.take(_matcher(kind, where, keys), f"event {kind} {keys or ''}", timeout)

    def events(self, count: int, kind: str, where: Predicate | None = None, /, **keys: Any) -> list[Line]:
        """Waits for the next `count` such events."""
        return self._take(count, _matcher(kind, where, keys), f"event {kind} {keys}", PATIENCE)

    def take(self, where: Predicate, what: str = "a line", timeout: float = PATIENCE) -> Line:
        """Waits for the next line of any kind for which `where` holds."""
        return self._take(1, where, what, timeout)[0]

    def barrier(self) -> None:
        """Returns once everything that the daemon had queued for this app has been read."""
        self.ok("ping")

    def drain(self, kind: str | None = None, /, **keys: Any) -> list[Line]:
        """Takes all such events that the daemon has queued by now, which may be none."""
        self.barrier()
        matches = _matcher(kind, None, keys)
        found = [line for line in self._untaken if matches(line)]
        self._untaken = [line for line in self._untaken if not matches(line)]
        return found

    def seen(self, kind: str | None = None, /, **keys: Any) -> list[Line]:
        """All such events read so far, taken or not. Reads nothing."""
        return list(filter(_matcher(kind, None, keys), self.history))

    def status(self, server: str) -> Line:
        """That server's entry in `status`."""
        entry: Line = next(s for s in self.ok("status")["servers"] if s["name"] == server)
        return entry

    def finish_writing(self) -> None:
        self.socket.shutdown(socket.SHUT_WR)

    def read_to_end(self) -> list[Line]:
        """Waits for the daemon to close the connection, and takes all remaining lines."""
        deadline = time.monotonic() + PATIENCE
        while not self.at_end:
            self._read(deadline, "the end of the connection")
        rest, self._untaken = self._untaken, []
        return rest

    def close(self) -> None:
        self.socket.close()

    def __enter__(self) -> "App":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _take(self, count: int, where: Predicate, what: str, timeout: float) -> list[Line]:
        deadline = time.monotonic() + timeout
        found: list[Line] = []
        passed: list[Line] = []
        position = 0
        try:
            while len(found) < count:
                if position == len(self._untaken):
                    self._read(deadline, f"{what} ({len(found)} of {count} came)")
                    continue
                line = self._untaken[position]
                position += 1
                (found if where(line) else passed).append(line)
        finally:
            self._untaken[:position] = passed
        return found

    def _read(self, deadline: float, what: str) -> None:
        if self.at_end:
            raise self._failure(f"the daemon closed the connection before {what}")
        if (remaining := deadline - time.monotonic()) <= 0:
            raise self._failure(f"waited in vain for {what}")
        self.socket.settimeout(remaining)
        try:
            data = self.socket.recv(1 << 18)
        except TimeoutError:
            raise self._failure(f"waited in vain for {what}") from None
        except ConnectionResetError:
            data = b""
        self.at_end = not data
        *complete, self._partial = (self._partial + self._unwrap(data)).split(b"\n")
        lines = list(map(parse_line, complete))
        self.raw_history += complete
        self.history += lines
        self._untaken += lines

    def _unwrap(self, data: bytes) -> bytes:
        """The lines within the bytes that have come, or within their end if there are none."""
        return data

    def _failure(self, problem: str) -> AssertionError:
        tail = "\n".join(f"  {raw[:300].decode(errors='replace')}" for raw in self.raw_history[-12:])
        return AssertionError(f"{problem}; the last of {len(self.history)} lines:\n{tail}")


def _matcher(kind: str | None, where: Predicate | None, keys: Line) -> Predicate:
    def matches(line: Line) -> object:
        return (
            "event" in line
            and kind in (None, line["event"])
            and all(line.get(key) == value for key, value in keys.items())
            and (where is None or where(line))
        )

    return matches
