"""What a stream must remember to carry on over a new connection, without I/O."""

import random
from collections import deque

from .errors import Error, Unreachable, error_in
from .events import Event, Object, event_in, update_in

_FIRST_DELAY_SECONDS = 0.05
_LONGEST_DELAY_SECONDS = 2.0


def worth_retrying(error: Error) -> bool:
    return isinstance(error, Unreachable) or error.code in ("outcome_unknown", "limit", "session_limit")


class Resume:
    def __init__(self, request: Object) -> None:
        self.cursor: str | None = request.get("since")
        self.ready: deque[Object] = deque()
        """Lines from the daemon, or notices of our own, that the application gets next."""
        self._request = request
        self._mode = str(request.get("mode", "MERGE")).upper() if "channel" not in request else "CHANNEL"
        self._delay = _FIRST_DELAY_SECONDS
        self._items_with_rows: dict[str, None] = {}

    def deliver(self) -> Event:
        """Hands out the first of `ready`. Only what the application has been handed moves the cursor."""
        line = self.ready.popleft()
        if line["event"] == "subscription" and line["state"] == "failed":
            raise error_in(line)
        if "cursor" in line:
            self.cursor = line["cursor"]
        if line["event"] != "update":
            return event_in(line)
        if self._mode == "COMMAND":
            self._items_with_rows[line["item"]] = None
        return update_in(line)

    def connection_lost(self) -> None:
        if self._request["op"] == "subscribe":
            self.ready.append({"event": "subscription", "state": "stale"})
        else:
            self.ready.append({"event": "gap", "lost": None, "reason": "restart"})

    def next_delay(self) -> float:
        delay, self._delay = self._delay, min(self._delay * 2, _LONGEST_DELAY_SECONDS)
        return delay * random.uniform(0.5, 1)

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
        self._delay = _FIRST_DELAY_SECONDS
        # With a cursor, the daemon knows whether anything is missing and says so itself.
        if self._request["op"] == "subscribe" and "since" not in self.request():
            self.ready.append({"event": "gap", "lost": None, "reason": "restart"})
        self.ready.extend({"event": "snapshot-clear", "item": item} for item in self._items_with_rows)
        self._items_with_rows.clear()
        if self._request.get("presence"):
            self.ready.append({"event": "snapshot-clear", "channel": self._request["channel"]})
