"""One `add` request: its checks, its snapshot and the filtering of its updates."""

import asyncio
import itertools
import math
from typing import TYPE_CHECKING

from standins.lightstreamer.feed import Feed, Item
from standins.lightstreamer.wire import Refusal, Request, Values, encode_values, line

if TYPE_CHECKING:
    from standins.lightstreamer.session import Session

Row = list[str | None]


class Subscription:
    def __init__(self, session: "Session", request: Request) -> None:
        settings = session.settings
        self.session = session
        self.id = request.number("subId", least=1)
        self.mode = request["mode"]
        self.adapter = request.get("data_adapter", "DEFAULT")
        self.items = settings.groups.get(request["group"]) or request["group"].split(" ")
        self.fields = settings.schemas.get(request["schema"]) or request["schema"].split(" ")
        self.selector = request.get("selector")
        self.snapshot = request.get("snapshot", "false")
        self.unfiltered = request.get("requested_max_frequency") == "unfiltered"
        self.frequency = None if self.unfiltered else request.rate("requested_max_frequency")
        self.buffer_size = request.number("requested_buffer_size", 1 if self.mode == "MERGE" else 0) or None
        formats = (settings.diff_formats.get(name, "") for name in self.fields)
        self.diff_formats = [f if f in session.diff_formats else "" for f in formats]
        self._streams: list[ItemStream] = []

    def granted_frequency(self, item: str) -> float | None:
        limits = (self.frequency, self.session.settings.frequency_limits.get(item))
        return None if self.mode == "RAW" else min(filter(None, limits), default=None)

    def start(self, feed: Feed) -> None:
        counts = (self.id, len(self.items), len(self.fields))
        if self.mode == "COMMAND":
            positions = (self.fields.index("key") + 1, self.fields.index("command") + 1)
            self.session.emit(line("SUBCMD", *counts, *positions))
        else:
            self.session.emit(line("SUBOK", *counts))
        self._report_frequency()
        for position, name in enumerate(self.items, 1):
            item = feed.item(name, self.adapter)
            # For an item that is live in another mode, the real server just stays silent.
            if item.serves(self.mode):
                self._streams.append(ItemStream(self, position, item))

    def reconfigure(self, request: Request) -> None:
        if self.unfiltered:
            raise Refusal(13, "Illegal Unfiltered to Filtered switch")
        self.frequency = request.rate("requested_max_frequency")
        self._report_frequency()

    def release_held_updates(self) -> None:
        for stream in self._streams:
            stream.release()

    def stop(self) -> None:
        for stream in self._streams:
            stream.stop()

    def _report_frequency(self) -> None:
        kind = "unfiltered" if self.unfiltered and self.mode != "RAW" else "filtered"
        # One number stands for all items: that of the fastest.
        fastest = max(self.granted_frequency(item) or math.inf for item in self.items)
        self.session.emit(line("CONF", self.id, "unlimited" if fastest == math.inf else fastest, kind))

    def check(self) -> None:
        settings = self.session.settings
        if self.mode not in ("MERGE", "DISTINCT", "COMMAND", "RAW"):
            raise Refusal(65, "Invalid LS_mode value")
        if self.snapshot not in ("true", "false") and not (self.mode == "DISTINCT" and self.snapshot.isdecimal()):
            raise Refusal(65, "Invalid LS_snapshot value")
        if settings.data_adapters is not None and self.adapter not in settings.data_adapters:
            raise Refusal(17, "Data Adapter not found")
        if any(not name or name.startswith("bad") for name in self.items):
            raise Refusal(21, "Invalid group")
        if settings.one_item_type and len({name.partition(":")[0] for name in self.items}) > 1:
            raise Refusal(21, "Invalid group")
        if any(not name or name.startswith("bad") for name in self.fields):
            raise Refusal(23, "Invalid schema")
        for name in self.items:
            if name in settings.item_errors:
                raise Refusal(*settings.item_errors[name])
            if settings.item_modes.get(name, self.mode) != self.mode:
                raise Refusal(24, "Invalid mode for these items")
        for code, name in ((15, "key"), (16, "command")):
            if self.mode == "COMMAND" and name not in self.fields:
                raise Refusal(code, f"Missing {name} field in COMMAND subscription")
        if self.selector and self.selector not in settings.selectors:
            raise Refusal(25, "Invalid selector")
        if self.unfiltered and any(map(self.granted_frequency, self.items)):
            raise Refusal(26, "User frequency limit prevents unfiltered")


class ItemStream:
    """One item of one subscription.

    Filtered updates are held, and so conflated, only under a frequency limit or between binds.
    The real server also conflates bursts, which would leave tests guessing.
    """

    def __init__(self, subscription: Subscription, position: int, item: Item) -> None:
        self._subscription = subscription
        self._session = subscription.session
        self._mode = subscription.mode
        self._filtered = not subscription.unfiltered and self._mode != "RAW"
        self._position = position
        self._name = subscription.items[position - 1]
        self._item = item
        self._last_sent: Row | None = None
        self._held: dict[object, Row] = {}
        self._serials = itertools.count()
        self._pause: asyncio.TimerHandle | None = None
        item.listeners[self] = self._mode
        if subscription.snapshot != "false" and self._session.settings.send_snapshots:
            self._send_snapshot()

    def published(self, event: Values) -> None:
        if not self._selected(event):
            return
        row = self._row(self._values_after(event))
        if not self._filtered:
            self._send(row)
            return
        updates_a_row = self._mode == "COMMAND" and event.get("command") == "UPDATE"
        if self._mode == "COMMAND" and not updates_a_row and event.get("key") in self._held:
            self._send(self._held.pop(event["key"]))
        self._held[event["key"] if updates_a_row else next(self._serials)] = row
        size = self._subscription.buffer_size
        if self._mode != "COMMAND" and size and len(self._held) > size:
            del self._held[next(iter(self._held))]
        self.release()

    def cleared(self) -> None:
        self._held.clear()
        if self._mode == "MERGE":
            self._send(self._row({}))
        elif self._mode != "RAW":
            self.notify("CS")

    def notify(self, tag: str, rest: str = "") -> None:
        self._session.emit(f"{tag},{self._subscription.id},{self._position}" + (rest and f",{rest}"))

    def release(self) -> None:
        while self._held and not self._pause and self._session.bind:
            for key in list(self._held) if self._mode == "COMMAND" else [next(iter(self._held))]:
                self._send(self._held.pop(key))
            self._start_pause()

    def stop(self) -> None:
        del self._item.listeners[self]
        self._held.clear()

    def _start_pause(self) -> None:
        if frequency := self._subscription.granted_frequency(self._name):
            self._pause = asyncio.get_running_loop().call_later(1 / frequency, self._end_pause)

    def _end_pause(self) -> None:
        self._pause = None
        self.release()

    def _send_snapshot(self) -> None:
        if self._mode == "MERGE":
            if not self._name.startswith("mute") and (not self._item.merged or self._selected(self._item.merged)):
                self._send(self._row(self._item.merged))
                self._start_pause()
        elif self._mode == "DISTINCT":
            length = self._session.settings.distinct_snapshot_length
            if self._subscription.snapshot.isdecimal():
                length = min(length, int(self._subscription.snapshot))
            events = list(filter(self._selected, self._item.events))
            for event in events[max(0, len(events) - length) :]:
                self._send(self._row(event))
            self.notify("EOS")
        elif self._mode == "COMMAND":
            for values in self._item.rows.values():
                self._send(self._row(values | {"command": "ADD"}))
            self.notify("EOS")

    def _selected(self, event: Values) -> bool:
        selector = self._subscription.selector
        return not selector or self._session.settings.selectors[selector](event)

    def _values_after(self, event: Values) -> Values:
        if self._mode == "MERGE":
            return self._item.merged
        return self._item.rows.get(event.get("key"), event) if self._mode == "COMMAND" else event

    def _row(self, values: Values) -> Row:
        return [values.get(name) for name in self._subscription.fields]

    def _send(self, row: Row) -> None:
        if self._mode == "MERGE" and self._filtered and row == self._last_sent:
            return
        values = encode_values(self._last_sent, row, self._subscription.diff_formats)
        self._last_sent = row
        self._session.emit(f"U,{self._subscription.id},{self._position},{values}")
