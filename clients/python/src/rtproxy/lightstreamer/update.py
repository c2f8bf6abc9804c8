"""What `onItemUpdate` gets."""

from __future__ import annotations

from collections.abc import Sequence

from .errors import IllegalArgumentException, IllegalStateException

Values = dict[str, str | None]
"""Never changed once an update has it, since programs hand updates to other threads."""


class Layout:
    """Where each field of a subscription is found among an update's values."""

    def __init__(self, keys: Sequence[str], names: Sequence[str | None], *, is_complete: bool = True) -> None:
        """Both go by position. The fields of a schema have no names, and it is complete once their number is known."""
        self.keys, self.names, self._is_complete = keys, names, is_complete
        self.has_all_names = is_complete and None not in names
        self.key_by_name: dict[str, str] = {}
        for name, key in zip(names, keys, strict=True):
            if name is not None:
                self.key_by_name.setdefault(name, key)
        self.key_of: dict[str | int, str] = {**dict(enumerate(keys, 1)), **self.key_by_name}  # type: ignore[dict-item]

    @classmethod
    def of(cls, fields: Sequence[str] | None, count: int = 0) -> Layout:
        """For a list of fields, or else for a schema, whose `count` of fields comes with its confirmation."""
        if fields:
            return cls(fields, fields)
        return cls([str(position) for position in range(1, count + 1)], [None] * count, is_complete=count > 0)

    def joined(self, second_level: Layout) -> Layout:
        keys = [*self.keys, *map(second_level_key, second_level.keys)]
        return Layout(keys, [*self.names, *second_level.names], is_complete=second_level._is_complete)

    def find(self, field: str | int) -> str:
        """The key, which for a position of a schema that is not confirmed yet leads to none."""
        if (key := self.key_of.get(field)) is not None:
            return key
        if isinstance(field, int):
            if field >= 1 and not self._is_complete:
                return ""
            raise IllegalArgumentException(f"the subscription has no field at position {field}")
        if not self.key_by_name:
            raise IllegalStateException("the fields of a schema have no names; give a position")
        raise IllegalArgumentException(f"the subscription has no field {field!r}")


def second_level_key(key: str) -> str:
    """Both levels may have a field of the same name, and no name has a space."""
    return f" {key}"


class ItemUpdate:
    """All values of an item, or of a row in COMMAND mode. A field is given by its name, or its position from 1."""

    __slots__ = ("_layout", "_item", "_values", "_before", "_is_snapshot")

    def __init__(
        self, layout: Layout, item: tuple[str | None, int], values: Values, before: Values, is_snapshot: bool
    ) -> None:
        self._layout = layout
        self._item = item
        self._values = values
        self._before = before
        self._is_snapshot = is_snapshot

    def getItemName(self) -> str | None:
        """None for the items of a group."""
        return self._item[0]

    def getItemPos(self) -> int:
        return self._item[1]

    def isSnapshot(self) -> bool:
        return self._is_snapshot

    def getValue(self, fieldNameOrPos: str | int) -> str | None:
        return self._values.get(self._layout.key_of.get(fieldNameOrPos) or self._layout.find(fieldNameOrPos))

    def isValueChanged(self, fieldNameOrPos: str | int) -> bool:
        """Since the update before, of the same item or row. In the first one all fields have changed."""
        key = self._layout.find(fieldNameOrPos)
        return key in self._values and self._values[key] != self._before.get(key, ...)

    def getValueAsJSONPatchIfAvailable(self, fieldNameOrPos: str | int) -> str | None:
        """Always None, since the daemon has applied the patch. `getValue` has the result."""
        self._layout.find(fieldNameOrPos)
        return None

    def getFields(self) -> Values:
        values = self._values
        return {name: values[key] for name, key in self._named_keys().items() if key in values}

    def getChangedFields(self) -> Values:
        values, before = self._values, self._before
        return {
            name: values[key]
            for name, key in self._named_keys().items()
            if key in values and values[key] != before.get(key, ...)
        }

    def getFieldsByPosition(self) -> dict[int, str | None]:
        values = self._values
        return {position: values[key] for position, key in enumerate(self._layout.keys, 1) if key in values}

    def getChangedFieldsByPosition(self) -> dict[int, str | None]:
        fields = self.getFieldsByPosition()
        return {position: value for position, value in fields.items() if self.isValueChanged(position)}

    def _named_keys(self) -> dict[str, str]:
        if not self._layout.has_all_names:
            raise IllegalStateException("the fields of a schema have no names; ask for them by position")
        return self._layout.key_by_name

    def __repr__(self) -> str:
        fields = self.getFields() if self._layout.has_all_names else self.getFieldsByPosition()
        return f"<ItemUpdate of {self._item[0] or self._item[1]!r}: {fields}>"
