"""Apps that take all they may, one kind after another. Their connections' share is small, so each reaches it."""

import asyncio
import contextlib
import itertools
import json
from collections import Counter
from collections.abc import Callable
from pathlib import Path

from harness import Line

from soak.servers import BULK

REQUESTS = 600
SECONDS = 4

_TABLE: Line = {"items": ["table-0"], "fields": ["key", "command", "n"], "mode": "COMMAND"}
_ITEM: Line = {"op": "subscribe", "items": ["merge-0"], "fields": ["n"]}
_STREAM: Line = {"op": "subscribe", "items": [BULK], "fields": ["n", "padding"], "mode": "DISTINCT", "snapshot": True}
KINDS: dict[str, Callable[[int], Line]] = {
    "gets": lambda _: _TABLE | {"op": "get"},
    "status requests": lambda _: {"op": "status"},
    "subscriptions": lambda _: _ITEM,
    "paced tables": lambda _: _TABLE | {"op": "subscribe", "maxFrequency": 0.01},
    "unread snapshots": lambda _: _STREAM,
    "field lists": lambda number: _ITEM | {"fields": ["n", f"f{number % 30}"]},
    "refused gets": lambda _: {"op": "get", "items": ["bad"], "fields": ["n"], "mode": "DISTINCT"},
    "open calls": lambda _: {"op": "call", "server": "jobs", "target": "absent", "function": "f", "queue": True},
}


async def keep_grabbing(socket: Path, tally: Counter[str], until: float) -> None:
    for name, request in itertools.cycle(KINDS.items()):
        if asyncio.get_running_loop().time() + SECONDS > until:
            return
        reader, writer = await asyncio.open_unix_connection(socket)
        writer.writelines(json.dumps({"server": "prices"} | request(n)).encode() + b"\n" for n in range(REQUESTS))
        tally[f"greedy app: {name}"] += 1
        with contextlib.suppress(asyncio.TimeoutError, ConnectionError):
            await asyncio.wait_for(asyncio.Event().wait() if name.startswith("unread") else _discard(reader), SECONDS)
        writer.transport.abort()


async def _discard(reader: asyncio.StreamReader) -> None:
    while await reader.read(1 << 16):
        pass
