"""One subscription at the daemon, whose states and gaps become the vendor's callbacks. Use it under the lock."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from dataclasses import dataclass

from ..events import Object
from ._link import Link
from .errors import code_and_message
from .logs import Log

_log = Log("subscriptions")


class Receiver:
    """Hears what happens to a feed, and ignores what it does not override."""

    __slots__ = ()

    def shaped(self, shape: Object) -> None: ...
    def began(self) -> None: ...
    def ended(self) -> None: ...
    def failed(self, code: int, message: str) -> None: ...
    def paced(self, frequency: float) -> None: ...
    def updated(self, line: Object) -> None: ...
    def snapshot_ended(self, item: str) -> None: ...
    def cleared(self, item: str) -> None: ...
    def lost(self, item: str, count: int) -> None: ...


@dataclass
class _Attempt:
    changes: Object
    replaces_another: bool


class Feeds:
    """Those of one client, which outlast its connections."""

    def __init__(self, catch_up: Callable[[], None]) -> None:
        self.catch_up = catch_up
        self.all: dict[Feed, object] = {}
        """Each with what it serves: a subscription, or a row's second level."""
        self.stale: set[Feed] = set()
        """Those that the program takes for subscribed, while their data is old."""
        self.link: Link | None = None
        self.server = ""

    def attach(self, link: Link, server: str) -> None:
        if self.link is None:
            self.link, self.server = link, server
            for feed in list(self.all):
                feed.subscribe()

    def interrupt(self) -> None:
        for feed in list(self.all):
            feed.interrupt()


class Feed:
    def __init__(self, feeds: Feeds, request: Object, receiver: Receiver) -> None:
        """`request` has the keys of `subscribe`."""
        self.is_subscribed = False
        """Between the receiver's `began` and `ended`."""
        self._feeds, self._request, self._receiver = feeds, request, receiver
        self._attempt: _Attempt | None = None
        self._sub: tuple[Link, int] | None = None
        self._passes_data = False
        self._has_missed_data = False
        self._cursor: str | None = None
        self._resumes = False
        self._is_live = False
        self._granted_frequency = math.inf
        self._told_frequency: float | None = None

    def open(self, owner: object) -> None:
        self._feeds.all[self] = owner
        self.subscribe()

    def close(self) -> None:
        self._feeds.all.pop(self, None)
        self._unsubscribe()
        self.interrupt()

    def subscribe(self, **changes: object) -> None:
        """Asks the daemon, in place of any earlier request."""
        self._passes_data = self._has_missed_data = self._is_live = False
        self._resumes = "since" in changes
        if not self._resumes:
            self._cursor = None
        attempt = _Attempt(changes, replaces_another=self._sub is not None)
        if link := self._feeds.link:
            request = self._request | changes | {"server": self._feeds.server}
            link.request("subscribe", request, functools.partial(self._answered, link, attempt))
        # The old one ends second, so that the daemon keeps its cache and its subscription at the server.
        self._unsubscribe()
        self._attempt = attempt

    def change_frequency(self, frequency: float | str) -> None:
        """The daemon cannot change a subscription, so another one takes over where this one stands."""
        self._request["maxFrequency"] = frequency
        if not self.is_subscribed:
            self.subscribe()
        elif self._request["mode"] == "MERGE":
            self.subscribe(snapshot=True)
        elif self._cursor:
            self.subscribe(snapshot=None, since=self._cursor)
        else:
            self._start_again()

    def interrupt(self) -> None:
        """Tells the receiver that data has stopped. It begins again when the daemon has a new snapshot."""
        self._feeds.stale.discard(self)
        self._passes_data = False
        if self.is_subscribed:
            self.is_subscribed, self._has_missed_data, self._told_frequency = False, True, None
            self._receiver.ended()

    def _unsubscribe(self) -> None:
        if self._sub:
            link, sub = self._sub
            del link.subscribers[sub]
            if link is self._feeds.link:
                link.request("unsubscribe", {"sub": sub})
        self._sub = self._attempt = None

    def _answered(self, link: Link, attempt: _Attempt, reply: Object) -> None:
        if attempt is not self._attempt:
            if reply["ok"]:
                link.request("unsubscribe", {"sub": reply["sub"]})
        elif reply["ok"]:
            self._sub = (link, reply["sub"])
            link.subscribers[reply["sub"]] = self._heard
        elif attempt.replaces_another and reply["error"]["code"] == "limit":
            self.subscribe(**attempt.changes)  # The old one has made room by now.
        else:
            self._fail(reply["error"])

    def _heard(self, line: Object) -> None:
        event = line["event"]
        if event == "subscription":
            self._state_changed(line)
        elif event == "gap":
            self._gap(line)
        elif not self._passes_data:
            # The vendor's API has no way to mark the daemon's cached values as old.
            self._has_missed_data = True
        elif event == "update":
            self._receiver.updated(line)
        elif event == "snapshot-end":
            self._receiver.snapshot_ended(line["item"])
        elif event == "snapshot-clear":
            self._receiver.cleared(line["item"])
        if "cursor" in line and self._passes_data:
            self._cursor = line["cursor"]

    def _state_changed(self, line: Object) -> None:
        self._is_live = line["state"] == "live"
        if "shape" in line:
            self._receiver.shaped(line["shape"])
        if line["state"] == "failed":
            self._fail(line["error"])
        elif not self._is_live:
            if self.is_subscribed:
                self._feeds.stale.add(self)
            if (error := line.get("error")) and error["code"] in ("refused", "limit"):
                _log.warn(f"{self._name} has no data while rtproxyd tries again: {error['message']}")
        elif self._has_missed_data:
            self._start_again()
        else:
            self._feeds.stale.discard(self)
            self._granted_frequency = line.get("frequency", math.inf)
            self._begin()

    def _gap(self, line: Object) -> None:
        count, reason, items = line.get("lost"), line["reason"], self._request.get("items") or []
        item = line.get("item", items[0] if len(items) == 1 else None)
        if reason == "expired" and not self._resumes:
            return  # The snapshot is shorter than was asked for, which the vendor's API allows.
        if count and not self._passes_data:
            self._has_missed_data = True
            return
        if count and item:
            self._receiver.lost(item, count)
            return
        if self.is_subscribed:
            _log.warn(f"{self._name} has missed {count or 'some'} updates ({reason}), and starts again")
        # After a new session the daemon sends MERGE and COMMAND snapshots again by itself, but no others.
        if self._request.get("snapshot") and (reason != "reconnect" or self._request["mode"] == "DISTINCT"):
            self._start_again()
        else:
            self.interrupt()
            self._begin()

    def _begin(self) -> None:
        self._passes_data, self._has_missed_data = True, False
        if not self._is_live:
            self._feeds.stale.add(self)
        if not self.is_subscribed:
            self.is_subscribed = True
            self._receiver.began()
        asked = self._request.get("maxFrequency")
        frequency = min(self._granted_frequency, asked if isinstance(asked, float) else math.inf)
        if frequency != self._told_frequency:
            self._told_frequency = frequency
            self._receiver.paced(frequency)

    def _start_again(self) -> None:
        self.interrupt()
        self.subscribe()

    def _fail(self, error: Object) -> None:
        _log.warn(f"{self._name} has failed: {error['message']}")
        self.close()
        self._receiver.failed(*code_and_message(error))

    @property
    def _name(self) -> str:
        first, *others = self._request.get("items") or [self._request["group"]]
        return f"the subscription to {first!r}" + (f" and {len(others)} more" if others else "")
