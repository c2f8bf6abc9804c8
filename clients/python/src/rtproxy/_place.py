"""What a consumer's handler has had, and how much of it the daemon has on disk, without I/O."""

from collections import deque

from .events import Object


def _subject(line: Object) -> tuple[object, ...]:
    return tuple(map(line.get, ("event", "item", "key", "member", "connectionId", "sessionId")))


class Place:
    """A new connection starts after the last ack, and so may repeat events.

    Cursors are opaque and cannot be compared, so those that could come again are kept.
    """

    def __init__(self) -> None:
        self.unsent: str | None = None
        """The cursor for the next ack."""
        self.handled: deque[str] = deque()
        """In order, from the last one that the daemon has confirmed."""
        self._last: str | None = None
        self._to_confirm: str | None = None
        self._confirmed: str | None = None
        self._repeatable: set[str] = set()
        self._is_at_start = True
        # The snapshot at a starting place is many lines with one cursor, told apart by what they are about.
        self._subjects_at_start: set[tuple[object, ...]] | None = None

    @property
    def is_confirmed(self) -> bool:
        return self._to_confirm == self._confirmed

    def connected(self) -> None:
        self._repeatable, self._is_at_start = set(self.handled), True
        self.unsent = None if self.is_confirmed else self._to_confirm

    def is_new(self, line: Object) -> bool:
        """False for a line that the handler has had. States are told again, since it heard `stale` meanwhile."""
        if not self._repeatable or line["event"] in ("subscription", "end"):
            return True
        if (cursor := line.get("cursor")) not in self._repeatable:
            if line["event"] in ("update", "message", "presence"):
                self._repeatable = set()
            return True
        if cursor != self._last:
            return False
        if self._subjects_at_start is None:
            return bool(line["event"] == "gap" and cursor != self._to_confirm)
        return _subject(line) not in self._subjects_at_start

    def was_handled(self, line: Object) -> None:
        if (cursor := line.get("cursor")) is None:
            return
        if cursor != self._last and cursor not in self._repeatable:
            self.handled.append(cursor)
            self._last, self._subjects_at_start = cursor, set() if self._is_at_start else None
        self._is_at_start = False
        # A state needs no ack, and one would also cover a gap that follows with the same cursor.
        if cursor != self._last or line["event"] == "subscription":
            return
        if cursor != self._to_confirm:
            self._to_confirm = self.unsent = cursor
        if line["event"] == "gap" and line["reason"] in ("expired", "disk"):
            self._subjects_at_start = set()
        if self._subjects_at_start is not None:
            self._subjects_at_start.add(_subject(line))
            if line["event"] != "gap":  # Rows that are not handed out again must not be cleared.
                self._subjects_at_start.add(_subject({"event": "snapshot-clear", "item": line.get("item")}))

    def was_confirmed(self, cursor: str) -> None:
        if cursor in self.handled:
            while self.handled[0] != cursor:
                self.handled.popleft()
            self._confirmed = cursor
