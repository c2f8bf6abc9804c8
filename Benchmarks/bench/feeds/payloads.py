"""Contents of about `size` bytes, which differ with `number`."""

import base64
import functools
import random
from typing import Any

from bench.feeds import compact

_PROSE = 'Société Générale rose 2.4% in early trading, after the bank called its third quarter "solid" in Zürich. '


def text(size: int, number: int) -> str:
    whole = f"{number} {_PROSE * (size // len(_PROSE) + 1)}"
    return whole.encode()[:size].decode(errors="ignore")


def book(size: int, number: int) -> dict[str, Any]:
    """An order book. Only `seq` and `last.price` depend on the number."""
    head = {"seq": number, "last": {"price": 1000 + number % 1000, "venue": "XPAR"}}
    return head | {"issuer": 'Société Générale "A"', "levels": _levels(size - 100)}


def document(size: int, number: int) -> str:
    return compact(book(size, number))


def base64_text(size: int, number: int) -> str:
    return base64.b64encode(random.Random(number).randbytes(size // 4 * 3)).decode()


@functools.cache
def _levels(size: int) -> list[object]:
    def level(depth: int) -> object:
        return {"price": 101.25 + depth, "sizes": [100 + depth, 250], "venue": "Zürich" if depth % 4 == 0 else "XPAR"}

    return [level(depth) for depth in range(size // len(compact(level(0))))]
