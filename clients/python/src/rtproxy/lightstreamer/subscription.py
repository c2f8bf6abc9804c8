"""The vendor's `Subscription`."""

from __future__ import annotations

from collections.abc import Iterable

from . import _events
from ._feed import Feeds
from ._items import Items
from ._tables import Tables
from ._terms import Level, Terms, as_text, checked_fields, checked_items, checked_name, word_or_count, word_or_number
from .errors import IllegalArgumentException, IllegalStateException
from .update import Layout

_MODES = ("MERGE", "DISTINCT", "RAW", "COMMAND")


class SubscriptionState:
    """Kept apart from `Subscription`, whose subclasses in users' programs may use any name."""

    def __init__(self, mode: str) -> None:
        self.terms = Terms(mode, snapshot=None if mode == "RAW" else "yes")
        self._items: Items | None = None

    @property
    def items(self) -> Items | None:
        """Only while the subscription is active."""
        items = self._items
        return items if items and items.is_active else None

    def caught_up_items(self) -> Items | None:
        """For a getter, which must not stand still while a listener runs. Call it under the lock."""
        if items := self.items:
            items.feeds.catch_up()
        return self.items

    def activate(self, owner: Subscription, feeds: Feeds) -> None:
        terms = self.terms
        if self.items:
            raise IllegalStateException("the subscription is active already")
        if not (terms.items or terms.group):
            raise IllegalArgumentException("the subscription has neither items nor an item group")
        if not terms.first_level.is_given:
            raise IllegalArgumentException("the subscription has neither fields nor a field schema")
        self._items = (Tables if terms.mode == "COMMAND" else Items)(terms, feeds)
        self._items.feed.open(owner)

    def terms_to_change(self) -> Terms:
        if self.items:
            raise IllegalStateException("the subscription is active; unsubscribe before changing it")
        return self.terms

    def second_level_to_change(self) -> Level:
        self.require_command()
        return self.terms_to_change().second_level

    def require_command(self) -> None:
        if self.terms.mode != "COMMAND":
            raise IllegalStateException("the subscription's mode is not COMMAND")

    def position(self, name: str) -> int:
        self.require_command()
        with _events.lock:
            if isinstance(tables := self.items, Tables) and name in tables.positions:
                return tables.positions[name]
        raise IllegalStateException(f"the position of the field {name!r} is not known yet")

    def find_item(self, item: str | int) -> str:
        """The name that the daemon has for it."""
        names = self.terms.items
        if isinstance(item, int) and item >= 1 and (not names or item <= len(names)):
            return names[item - 1] if names else str(item)
        if names and item in names:
            return str(item)
        raise IllegalArgumentException(f"the subscription has no item {item!r}")

    def expected_layout(self) -> Layout:
        """For checking a field's name while the subscription is not active."""
        first, second = self.terms.first_level, self.terms.second_level
        layout = Layout.of(first.fields)
        return layout.joined(Layout.of(second.fields)) if first.fields and second.is_given else layout


class Subscription:
    """Items and fields to give to `LightstreamerClient.subscribe`. Only its frequency can change while it is active."""

    def __init__(self, mode: str, items: Iterable[str] | None = None, fields: Iterable[str] | None = None) -> None:
        if mode not in _MODES:
            raise IllegalArgumentException(f"the mode {mode!r} is none of {', '.join(_MODES)}")
        if (items is None) != (fields is None):
            raise IllegalArgumentException("give both items and fields, or neither")
        self._rtproxy = SubscriptionState(mode)
        # A subclass may override these, and is not set up yet.
        Subscription.setItems(self, items)
        Subscription.setFields(self, fields)

    def addListener(self, listener: object) -> None:
        self._rtproxy.terms.listeners.add(listener)

    def removeListener(self, listener: object) -> None:
        self._rtproxy.terms.listeners.remove(listener)

    def getListeners(self) -> list[object]:
        return list(self._rtproxy.terms.listeners.all)

    def isActive(self) -> bool:
        """From `subscribe` until `unsubscribe` or an error."""
        return self._rtproxy.items is not None

    def isSubscribed(self) -> bool:
        """From `onSubscription` until `onUnsubscription`."""
        with _events.lock:
            items = self._rtproxy.caught_up_items()
            return items is not None and items.feed.is_subscribed

    def getMode(self) -> str:
        return self._rtproxy.terms.mode

    def getItems(self) -> list[str] | None:
        return _copied(self._rtproxy.terms.items)

    def setItems(self, items: Iterable[str] | None) -> None:
        terms = self._rtproxy.terms_to_change()
        terms.items, terms.group = checked_items(items), None

    def getItemGroup(self) -> str | None:
        return self._rtproxy.terms.group

    def setItemGroup(self, group: str | None) -> None:
        terms = self._rtproxy.terms_to_change()
        terms.items, terms.group = None, checked_name(group)

    def getFields(self) -> list[str] | None:
        return _copied(self._rtproxy.terms.first_level.fields)

    def setFields(self, fields: Iterable[str] | None) -> None:
        terms, names = self._rtproxy.terms_to_change(), checked_fields(fields)
        if terms.mode == "COMMAND" and names and not {"key", "command"} <= set(names):
            raise IllegalArgumentException("the mode COMMAND needs the fields 'key' and 'command'")
        terms.first_level.fields, terms.first_level.schema = names, None

    def getFieldSchema(self) -> str | None:
        return self._rtproxy.terms.first_level.schema

    def setFieldSchema(self, schema: str | None) -> None:
        level = self._rtproxy.terms_to_change().first_level
        level.fields, level.schema = None, checked_name(schema)

    def getDataAdapter(self) -> str | None:
        return self._rtproxy.terms.first_level.adapter

    def setDataAdapter(self, dataAdapter: str | None) -> None:
        self._rtproxy.terms_to_change().first_level.adapter = checked_name(dataAdapter)

    def getSelector(self) -> str | None:
        return self._rtproxy.terms.selector

    def setSelector(self, selector: str | None) -> None:
        self._rtproxy.terms_to_change().selector = checked_name(selector)

    def getRequestedBufferSize(self) -> str | None:
        return as_text(self._rtproxy.terms.buffer_size)

    def setRequestedBufferSize(self, size: str | int | None) -> None:
        """A number of updates, or "unlimited"."""
        terms = self._rtproxy.terms_to_change()
        terms.buffer_size = None if size is None else word_or_count(size, "unlimited")

    def getRequestedSnapshot(self) -> str | None:
        return as_text(self._rtproxy.terms.snapshot)

    def setRequestedSnapshot(self, snapshot: str | int | None) -> None:
        """Takes "yes" or "no", and in DISTINCT mode also a number of events."""
        terms = self._rtproxy.terms_to_change()
        wanted = None if snapshot is None else word_or_count(snapshot, "yes", "no")
        if terms.mode == "RAW" and wanted is not None:
            raise IllegalArgumentException("the mode RAW has no snapshot")
        if terms.mode != "DISTINCT" and isinstance(wanted, int):
            raise IllegalArgumentException("only a DISTINCT snapshot has a length")
        terms.snapshot = wanted

    def getRequestedMaxFrequency(self) -> str | None:
        return as_text(self._rtproxy.terms.frequency)

    def setRequestedMaxFrequency(self, freq: str | float | None) -> None:
        """Updates a second for each item, "unlimited" or "unfiltered"."""
        terms, wanted = self._rtproxy.terms, None if freq is None else word_or_number(freq, "unlimited", "unfiltered")
        if terms.mode == "RAW":
            raise IllegalArgumentException("the mode RAW has no frequency")
        with _events.lock:
            if items := self._rtproxy.items:
                if wanted is None or "unfiltered" in (wanted, terms.frequency):
                    raise IllegalArgumentException("an active subscription cannot go to None, or to or from unfiltered")
                if wanted != (terms.frequency or "unlimited"):
                    items.feed.change_frequency(wanted)
            terms.frequency = wanted

    def getKeyPosition(self) -> int:
        return self._rtproxy.position("key")

    def getCommandPosition(self) -> int:
        return self._rtproxy.position("command")

    def getCommandSecondLevelFields(self) -> list[str] | None:
        return _copied(self._rtproxy.terms.second_level.fields)

    def setCommandSecondLevelFields(self, fields: Iterable[str] | None) -> None:
        """Each row's key is then subscribed to as a MERGE item, and these of its fields follow the row's own."""
        level = self._rtproxy.second_level_to_change()
        level.fields, level.schema = checked_fields(fields), None

    def getCommandSecondLevelFieldSchema(self) -> str | None:
        return self._rtproxy.terms.second_level.schema

    def setCommandSecondLevelFieldSchema(self, schema: str | None) -> None:
        level = self._rtproxy.second_level_to_change()
        level.fields, level.schema = None, checked_name(schema)

    def getCommandSecondLevelDataAdapter(self) -> str | None:
        return self._rtproxy.terms.second_level.adapter

    def setCommandSecondLevelDataAdapter(self, dataAdapter: str | None) -> None:
        level = self._rtproxy.second_level_to_change()
        level.adapter = checked_name(dataAdapter)

    def getValue(self, itemNameOrPos: str | int, fieldNameOrPos: str | int) -> str | None:
        """The latest value, or None."""
        state = self._rtproxy
        with _events.lock:
            item, items = state.find_item(itemNameOrPos), state.caught_up_items()
            key = (items.layout if items else state.expected_layout()).find(fieldNameOrPos)
            return items.latest.get(item, {}).get(key) if items else None

    def getCommandValue(self, itemNameOrPos: str | int, keyValue: str, fieldNameOrPos: str | int) -> str | None:
        """Likewise for a row, of either level."""
        state = self._rtproxy
        state.require_command()
        with _events.lock:
            item = state.find_item(itemNameOrPos)
            if not isinstance(tables := state.caught_up_items(), Tables):
                state.expected_layout().find(fieldNameOrPos)
                return None
            key, row = tables.row_layout.find(fieldNameOrPos), tables.rows.get(item, {}).get(keyValue)
            return row.values.get(key) if row else None


def _copied(names: list[str] | None) -> list[str] | None:
    return names and list(names)
