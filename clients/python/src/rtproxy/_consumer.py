"""One run of `consume`, short of waiting: the blocking and the asyncio client each add their own."""

import contextlib
import math
import time
from collections import deque
from collections.abc import Callable
from typing import Generic, Protocol, TypeVar

from ._place import Place
from ._resume import Backoff, worth_retrying
from ._times import pinned
from ._wire import Pending, Wire
from .errors import Error, OutcomeUnknown, Unreachable, error_in
from .events import Event, Object, event_in

PATIENCE_SECONDS = 10.0
"""How long a name may be `in_use`, and how long the last ack may take."""
STOP_CHECK_SECONDS = 0.1

# A reply waits behind the unread events, which a slow handler takes long to get through. So the next ack goes out
# after this time even without one, lest a crash repeat much work.
_LONGEST_ACK_WAIT_SECONDS = 0.05
# With this many events unconfirmed the disk has stopped, and handling stops too, or their cursors would fill memory.
_MOST_UNCONFIRMED = 500_000


class _Link(Protocol):
    wire: Wire

    def write(self, request: Object) -> Pending: ...
    def close(self) -> None: ...


Link = TypeVar("Link", bound=_Link)


class Consumer(Generic[Link]):
    """Keeps a connection, hands out new events and acknowledges the handled ones.

    When `take` or `settle` has nothing, wait on `connection` for `has_news`, until `wake_at` at most.
    """

    def __init__(self, connect: Callable[[], Link], request: Object) -> None:
        self.connection: Link | None = None
        self.has_ended = False
        self._connect = connect
        self._later_request = pinned(request)
        self._place = Place()
        self._backoff = Backoff()
        self._lines: deque[Object] = deque()
        self._taken: Object = {}
        self._sub: int | None = None
        self._opening: Pending | None = None
        self._acks: list[tuple[Pending, str]] = []
        self._acked_at = 0.0
        self._retry_at = math.inf  # Of connecting, or with a connection of an ack that the disk did not take.
        self._in_use_until = self._settle_until = math.inf
        self._subscribe(request)

    @property
    def wake_at(self) -> float:
        return min(self._retry_at, self._settle_until)

    def has_news(self) -> bool:
        if self._opening:
            return bool(self._opening.answers)
        return bool(self.connection and self.connection.wire.events) or any(ack.answers for ack, _ in self._acks)

    def take(self) -> Event | None:
        """The next event for the handler, if one has been read."""
        while self._lines or self._look():
            line = self._taken = self._lines.popleft()
            if line["event"] == "subscription" and line["state"] == "failed":
                self._lose_connection(error_in(line))
            elif self._place.is_new(line):
                return event_in(line)
        return None

    def handled(self) -> None:
        self._place.was_handled(self._taken)
        self.has_ended = self._taken["event"] == "end"
        if len(self._place.handled) > _MOST_UNCONFIRMED and self._sub is not None:
            self._acknowledge(at_once=True)
            self._lose_connection()
        else:
            self._acknowledge()

    def settle(self) -> bool:
        """Whether all that was handled is acknowledged on disk. New events are left for the next run."""
        if self._settle_until == math.inf:
            self._settle_until = time.monotonic() + PATIENCE_SECONDS
            self._acknowledge(at_once=True)
        while not self._place.is_confirmed and self.take():
            pass
        if not self._place.is_confirmed and time.monotonic() >= self._settle_until:
            raise OutcomeUnknown("outcome_unknown", "the last ack was not answered, so its events may come again")
        return self._place.is_confirmed

    def close(self) -> None:
        if self.connection:
            self.connection.close()
        self.connection = self._sub = self._opening = None
        self._acks.clear()
        self._lines.clear()

    def _look(self) -> bool:
        """Does what is due. True if there are lines now."""
        try:
            if self.connection is None and time.monotonic() >= self._retry_at:
                self._subscribe(self._later_request)
            if self.connection and self._opening and (self._opening.answers or self.connection.wire.ended):
                self._sub = self.connection.wire.take_answer(self._opening)["sub"]
                self._opening, self._in_use_until = None, math.inf
                self._place.connected()
        except Error as error:
            self._lose_connection(error)
        if self.connection and not self._opening:
            self._read_replies(self.connection.wire)
            self._acknowledge()
            self._lines = self.connection.wire.take_events()
            if not self._lines and self.connection.wire.ended:
                self._lose_connection()
        return bool(self._lines)

    def _subscribe(self, request: Object) -> None:
        self.connection, self._retry_at = self._connect(), math.inf
        self._opening = self.connection.write(request)

    def _lose_connection(self, error: Error | None = None) -> None:
        was_subscribed, now = self._sub is not None, time.monotonic()
        self.close()
        self._retry_at = now + self._backoff.next()
        is_in_use = error is not None and error.code == "in_use"
        self._in_use_until = min(self._in_use_until, now + PATIENCE_SECONDS) if is_in_use else math.inf
        if error and not (worth_retrying(error) or is_in_use and now < self._in_use_until):
            raise error
        if was_subscribed:
            self._lines.append({"event": "subscription", "state": "stale"})

    def _acknowledge(self, at_once: bool = False) -> None:
        now = time.monotonic()
        if self._acks and not at_once and now < self._acked_at + _LONGEST_ACK_WAIT_SECONDS:
            return
        if self.connection is None or self._sub is None or now < self._retry_at < math.inf:
            return
        self._retry_at = math.inf
        if (cursor := self._place.unsent) is not None:
            self._place.unsent, self._acked_at = None, now
            with contextlib.suppress(Unreachable):  # The next read says that the daemon has gone.
                self._acks.append((self.connection.write({"op": "ack", "sub": self._sub, "cursor": cursor}), cursor))

    def _read_replies(self, wire: Wire) -> None:
        for ack, cursor in [entry for entry in self._acks if entry[0].answers]:
            was_last = self._acks[-1][0] is ack
            self._acks.remove((ack, cursor))
            wire.forget(ack)
            try:
                wire.take_answer(ack)
            except Error as error:
                if worth_retrying(error):
                    self._place.unsent = self._place.unsent or (cursor if was_last else None)
                    self._retry_at = time.monotonic() + self._backoff.next()
                elif error.code == "bad_request":  # The stream has started anew, and will not give that event again.
                    self._place.was_confirmed(cursor)
                elif error.code != "unknown_sub":  # A subscription that is over says why in an event.
                    raise
            else:
                self._backoff = Backoff()
                self._place.was_confirmed(cursor)
