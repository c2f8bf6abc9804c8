"""The rows of a COMMAND subscription, and their second levels. Use them under the lock."""

from __future__ import annotations

from ..events import Object
from ._feed import Feed, Feeds, Receiver
from ._items import NO_VALUES, Items
from ._terms import Terms, is_item_name
from .update import Layout, Values, second_level_key

_KEY_IS_NO_ITEM = 14
"""The vendor's code for a key that cannot be subscribed to."""
_SPECIAL_FIELDS = ("key", "command")


class Tables(Items):
    def __init__(self, terms: Terms, feeds: Feeds) -> None:
        super().__init__(terms, feeds)
        self.rows: dict[str, dict[str, Row]] = {}
        """By item and key."""
        self.second_layout = Layout.of(terms.second_level.fields)
        self.row_layout = self._joined_layout()
        fields = terms.first_level.fields or []
        self.positions = {name: fields.index(name) + 1 for name in _SPECIAL_FIELDS if fields}

    def shaped(self, shape: Object) -> None:
        super().shaped(shape)
        if not self.terms.first_level.fields:
            self.positions = {name: shape[name] for name in _SPECIAL_FIELDS}
            self.row_layout = self._joined_layout()

    def ended(self) -> None:
        for item in list(self.rows):
            self._drop_rows(item)
        super().ended()

    def cleared(self, item: str) -> None:
        # The daemon clears a table before it sends it again, which a new subscription has said already.
        if item in self.rows or self.terms.snapshot != "yes":
            self._drop_rows(item)
            super().cleared(item)
        self.rows[item] = {}

    def snapshot_ended(self, item: str) -> None:
        self.rows.setdefault(item, {})
        super().snapshot_ended(item)

    def _drop_rows(self, item: str) -> None:
        for row in self.rows.pop(item, {}).values():
            row.close()

    def updated(self, line: Object) -> None:
        item, key, values, is_snapshot = line["item"], line["key"], line["fields"], line["snapshot"]
        self.latest[item] = values
        rows = self.rows.setdefault(item, {})
        if line["command"] == "DELETE":
            before = NO_VALUES
            if row := rows.pop(key, None):
                row.close()
                values, before = dict.fromkeys(row.values) | values, {self.key_of("key"): key}
            self.tell_update(self.row_layout, item, values, before, is_snapshot)
        elif row := rows.get(key):
            row.change(values, is_snapshot)
        else:
            row = rows[key] = Row(self, item, key)
            row.change(values, is_snapshot)
            if self.terms.second_level.is_given:
                row.open_second_level()

    def key_of(self, name: str) -> str:
        """Where the field "key" or "command" is among a row's values."""
        return self.layout.keys[self.positions[name] - 1]

    def second_level_shaped(self, shape: Object) -> None:
        self.second_layout = Layout.of(self.terms.second_level.fields, shape["fields"])
        self.row_layout = self._joined_layout()

    def _joined_layout(self) -> Layout:
        is_joined = self.terms.second_level.is_given and self.layout.keys
        return self.layout.joined(self.second_layout) if is_joined else self.layout


class Row(Receiver):
    """It subscribes to its own second level, since the daemon's join takes no schema and no field name twice."""

    __slots__ = ("values", "_tables", "_item", "_key", "_feed", "_has_begun")

    def __init__(self, tables: Tables, item: str, key: str) -> None:
        self.values = NO_VALUES
        self._tables, self._item, self._key = tables, item, key
        self._feed: Feed | None = None
        self._has_begun = False

    def change(self, values: Values, is_snapshot: bool) -> None:
        before, self.values = self.values, self.values | values
        self._tables.tell_update(self._tables.row_layout, self._item, self.values, before, is_snapshot)

    def open_second_level(self) -> None:
        if is_item_name(self._key):
            self._feed = Feed(self._tables.feeds, self._tables.terms.row_request(self._key), self)
            self._feed.open(self)
        else:
            self.failed(_KEY_IS_NO_ITEM, "the key is no valid item name")

    def close(self) -> None:
        if self._feed:
            self._feed.close()

    def shaped(self, shape: Object) -> None:
        self._tables.second_level_shaped(shape)

    def updated(self, line: Object) -> None:
        values = {second_level_key(key): value for key, value in line["fields"].items()}
        is_snapshot, self._has_begun = line["snapshot"] and not self._has_begun, True
        self.change(values | {self._tables.key_of("command"): "UPDATE"}, is_snapshot)

    def failed(self, code: int, message: str) -> None:
        self._tables.tell("onCommandSecondLevelSubscriptionError", code, message, self._key)

    def lost(self, item: str, count: int) -> None:
        self._tables.tell("onCommandSecondLevelItemLostUpdates", count, self._key)
