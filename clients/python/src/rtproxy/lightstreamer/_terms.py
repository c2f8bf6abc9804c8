"""What a subscription asks for, and the checks of the values that programs give."""

import math
from collections.abc import Iterable
from dataclasses import dataclass, field

from ..events import Object
from ._events import Listeners
from .errors import IllegalArgumentException


@dataclass
class Level:
    """The fields of a subscription, or of the second level of its rows."""

    fields: list[str] | None = None
    schema: str | None = None
    adapter: str | None = None

    @property
    def is_given(self) -> bool:
        return bool(self.fields or self.schema)

    def request(self) -> Object:
        return {"fields": _without_repeats(self.fields), "schema": self.schema, "dataAdapter": self.adapter}


@dataclass
class Terms:
    mode: str
    items: list[str] | None = None
    group: str | None = None
    first_level: Level = field(default_factory=Level)
    second_level: Level = field(default_factory=Level)
    selector: str | None = None
    snapshot: str | int | None = None
    frequency: str | float | None = None
    buffer_size: str | int | None = None
    listeners: Listeners = field(default_factory=Listeners)

    def request(self) -> Object:
        # A server ignores a buffer size where it has no use, and the daemon would refuse it.
        has_buffer = self.mode in ("MERGE", "DISTINCT") and self.frequency != "unfiltered"
        return self.first_level.request() | {
            "mode": self.mode,
            "items": _without_repeats(self.items),
            "group": self.group,
            "selector": self.selector,
            "snapshot": self.snapshot if isinstance(self.snapshot, int) else self.snapshot == "yes",
            "maxFrequency": self.frequency,
            "bufferSize": self.buffer_size if has_buffer else None,
        }

    def row_request(self, key: str) -> Object:
        request = {"mode": "MERGE", "items": [key], "snapshot": True, "maxFrequency": self.frequency}
        return self.second_level.request() | request


def _without_repeats(names: list[str] | None) -> list[str] | None:
    return names and list(dict.fromkeys(names))


def is_field_name(name: object) -> bool:
    return isinstance(name, str) and name != "" and " " not in name


def is_item_name(name: object) -> bool:
    return is_field_name(name) and not str(name).isdecimal()


def checked_items(items: Iterable[str] | None) -> list[str] | None:
    names = checked_fields(items, "item")
    for name in names or ():
        if not is_item_name(name):
            raise IllegalArgumentException(f"the item name {name!r} is a number")
    return names


def checked_fields(fields: Iterable[str] | None, kind: str = "field") -> list[str] | None:
    if fields is None:
        return None
    if not (names := list(fields)):
        raise IllegalArgumentException(f"the list of {kind}s is empty")
    for name in names:
        if not is_field_name(name):
            raise IllegalArgumentException(f"{name!r} is no {kind} name: a name is text, not empty, and has no space")
    return names


def checked_name(name: str | None) -> str | None:
    if name == "":
        raise IllegalArgumentException("the name is empty; use None for the default")
    return name


def word_or_number(value: object, *words: str) -> str | float:
    """One of the words, in any letter case, or a positive number, which may be given as text."""
    text = str(value).strip().lower()
    if text in words:
        return text
    try:
        if 0 < (number := float(text)) < math.inf:
            return number
    except ValueError:
        pass
    raise IllegalArgumentException(f"{value!r} is neither a positive number nor {' or '.join(map(repr, words))}")


def word_or_count(value: object, *words: str) -> str | int:
    if isinstance(given := word_or_number(value, *words), str):
        return given
    if given < 1:
        raise IllegalArgumentException(f"{value!r} is less than 1")
    return int(given)


def as_text(value: str | float | None) -> str | None:
    """The API gives numbers as text, and whole ones without a point."""
    if isinstance(value, float):
        return "unlimited" if value == math.inf else str(value).removesuffix(".0")
    return None if value is None else str(value)
