"""One connection's lines, without I/O: all the clients share this."""

import base64
import io
import json
import os
from collections import deque
from dataclasses import dataclass, field
from datetime import timedelta
from typing import Any

from .errors import OutcomeUnknown, error_in
from .events import Object

READ_SIZE = 1 << 16
_decode_prefix = json.JSONDecoder().raw_decode


def socket_path(path: str | os.PathLike[str] | None) -> str:
    return os.fspath(path or os.environ.get("RTPROXY_SOCKET") or "/run/rtproxy.sock")


def make_request(op: str, options: dict[str, Any]) -> Object:
    """Leaves out options that are None, and puts bytes and durations in the protocol's form."""
    request: Object = {"op": op} | {key: value for key, value in options.items() if value is not None}
    request |= {key: value.total_seconds() for key, value in request.items() if isinstance(value, timedelta)}
    if isinstance(request.get("data"), bytes | bytearray):
        request |= {"data": base64.b64encode(request["data"]).decode(), "encoding": "base64"}
    return request


@dataclass
class Pending:
    """A request that has been written, and the parts and reply that have come for it."""

    id: int
    line: bytes
    answers: deque[Object] = field(default_factory=deque)


class Wire:
    def __init__(self) -> None:
        self.events: deque[Object] = deque()
        self.ended = False
        self.keeps_events = True
        self._pending: dict[int, Pending] = {}
        self._last_id = 0
        self._partial = bytearray()

    def begin(self, request: Object) -> Pending:
        self._last_id += 1
        text = json.dumps(request | {"id": self._last_id}, ensure_ascii=False, allow_nan=False, separators=(",", ":"))
        pending = self._pending[self._last_id] = Pending(self._last_id, text.encode() + b"\n")
        return pending

    def forget(self, pending: Pending) -> None:
        self._pending.pop(pending.id, None)

    def take_answer(self, pending: Pending) -> Object:
        """The next part or the reply. Call it once there is one, or the connection has ended."""
        if not pending.answers:
            raise OutcomeUnknown("outcome_unknown", "the connection to rtproxyd ended before its reply")
        answer = pending.answers.popleft()
        if answer.get("ok") is False:
            raise error_in(answer)
        return answer

    def take_events(self) -> deque[Object]:
        events, self.events = self.events, deque()
        return events

    def received(self, data: bytes) -> None:
        """Takes what a read gave. No bytes means the end, and half a line is then dropped."""
        if not data:
            self.ended = True
        self._partial += data
        if b"\n" not in data:
            return
        lines = io.BytesIO(self._partial).readlines()
        self._partial = bytearray() if data.endswith(b"\n") else bytearray(lines.pop())
        for encoded in lines:
            # `json.loads` spends a third of its time on encodings and white space, so it gets only unusual lines.
            try:
                text = encoded.decode()
                line, end = _decode_prefix(text)
                is_usual = end == len(text) - 1
            except ValueError:
                is_usual = False
            if not is_usual:
                line = json.loads(encoded)
            if "event" in line:
                if self.keeps_events:
                    self.events.append(line)
            elif line.get("id") is None:
                self._refused_unread(line)
            elif pending := self._pending.get(line["id"]):
                self.answered(pending, line)

    def answered(self, pending: Pending, answer: Object) -> None:
        pending.answers.append(answer)

    def _refused_unread(self, refusal: Object) -> None:
        """A line that the daemon could not read is refused without an id. Never blame a request that went through."""
        waiting = [pending for pending in self._pending.values() if not pending.answers]
        if waiting and (len(waiting) == 1 or refusal["error"]["code"] == "too_large"):
            self.answered(max(waiting, key=lambda pending: len(pending.line)), refusal)
        else:
            self.ended = True
