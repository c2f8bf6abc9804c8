"""What a stream must remember to carry on over a new connection, without I/O."""

import random
from collections import deque

from ._times import pinned
from .errors import Error, Unreachable, error_in
from .events import Event, Object, event_in, update_in

_FIRST_DELAY_SECONDS = 0.05
_LONGEST_DELAY_SECONDS = 2.0


def worth_retrying(error: Error) -> bool:
    return isinstance(error, Unreachable) or error.code in ("outcome_unknown", "limit", "session_limit", "disk")


class Backoff:
    """The pauses between attempts to subscribe again."""

    def __init__(self) -> None:
        self._delay = _FIRST_DELAY_SECONDS

    def next(self) -> float:
        delay, self._delay = self._delay, min(self._delay * 2, _LONGEST_DELAY_SECONDS)
        return delay * random.uniform(0.5, 1)


class Resume:
    def __init__(self, request: Object) -> None:
        self.cursor: str | None = request.get("since")
        self.ready: deque[Object] = deque()
        """Lines from the daemon, or notices of our own, that the application gets next."""
        self.has_ended = False
        self.backoff = Backoff()
        self._reads_journal = "stream" in request
        self._request = pinned(request) if self._reads_journal else request
        has_mode = "channel" not in request and not self._reads_journal
        self._mode = str(request.get("mode", "MERGE")).upper() if has_mode else None
        self._channel_with_members: str | None = request.get("channel") if request.get("presence") else None
        self._items_with_rows: dict[str, None] = {}

    def deliver(self) -> Event:
        """Hands out the first of `ready`. Only what the application has been handed moves the cursor."""
        line = self.ready.popleft()
        if line["event"] == "subscription" and line["state"] == "failed":
            raise error_in(line)
        if "cursor" in line:
            self.cursor = line["cursor"]
        if line["event"] != "update":
            self.has_ended = line["event"] == "end"
            if line["event"] == "presence":
                self._channel_with_members = line["channel"]
            return event_in(line)
        if self._mode == "COMMAND" or self._reads_journal and "command" in line:
            self._items_with_rows[line["item"]] = None
        return update_in(line)

    def connection_lost(self) -> None:
        if self._request["op"] == "subscribe":
            self.ready.append({"event": "subscription", "state": "stale"})
        else:
            self.ready.append({"event": "gap", "lost": None, "reason": "restart"})

    def request(self) -> Object:
        """The request for a new connection. It asks for nothing that would bring an old event again."""
        request = dict(self._request)
        if self._request["op"] == "subscribe" and self._mode not in ("MERGE", "COMMAND"):
            request.pop("rewind", None)
            request.pop("snapshot", None)
            if self.cursor is not None:
                request["since"] = self.cursor
        return request

    def resumed(self) -> None:
        self.backoff = Backoff()
        # With a cursor, the daemon knows whether anything is missing and says so itself.
        if self._request["op"] == "subscribe" and "since" not in self.request() and not self._reads_journal:
            self.ready.append({"event": "gap", "lost": None, "reason": "restart"})
        self.ready.extend({"event": "snapshot-clear", "item": item} for item in self._items_with_rows)
        self._items_with_rows.clear()
        if self._channel_with_members is not None:
            self.ready.append({"event": "snapshot-clear", "channel": self._channel_with_members})
