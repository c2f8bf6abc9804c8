"""The rows of the tables. Each kind gives an item's fields in one round of updates."""

from collections.abc import Callable

from bench.feeds import compact, payloads

Row = dict[str, str]
Rows = Callable[[int, int], Row]
"""From the item's number and the round."""

LINE_SIZE = 250
"""About the size of the `update` event of a plain quote."""


def plain(item: int, turn: int) -> Row:
    """Eight fields in ASCII, of which four change in each round."""
    cents = 1000 + item % 70 * 100 + turn % 1000
    return {
        "name": f"Stock {item}",
        "last": f"{cents / 100:.2f}",
        "time": f"{9 + turn // 3600:02}:{turn // 60 % 60:02}:{turn % 60:02}",
        "change": "0.65",
        "bid": f"{(cents - 1) / 100:.2f}",
        "ask": f"{(cents + 1) / 100:.2f}",
        "min": "9.50",
        "max": "99.50",
    }


def ascii_only(size: int) -> Rows:
    """The name, which never changes, fills the event up to `size`."""
    return lambda item, turn: plain(item, turn) | {"name": f"Stock {item}" + "x" * (size - LINE_SIZE)}


def accented(size: int) -> Rows:
    """The name, which never changes, has accents and fills the event up to `size`."""
    name = "Société Générale" + (payloads.text(size - LINE_SIZE, 0) if size > LINE_SIZE else "")
    return lambda item, turn: plain(item, turn) | {"name": name}


def mixed(size: int) -> Rows:
    """An accented name that stays and a JSON value that changes, which share what `size` leaves."""
    half = (size - LINE_SIZE) // 2
    named = accented(LINE_SIZE + half)

    def row(item: int, turn: int) -> Row:
        return named(item, turn) | {"ask": payloads.document(half, turn) if half else compact({"px": [turn]})}

    return row


def documents(size: int) -> Rows:
    return lambda item, turn: {"book": payloads.document(size, turn * 1000 + turn + item)}
