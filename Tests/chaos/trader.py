"""An app that reads numbered events and sends numbered orders, whatever happens to its daemon."""

import asyncio
import contextlib
import itertools
import json
import time
from dataclasses import dataclass
from pathlib import Path

from harness import Line
from harness.schema import parse_line
from harness.vendors import SERVER

SUBSCRIPTIONS: dict[str, Line] = {"trades": {"mode": "DISTINCT"}, "price": {"maxFrequency": "unfiltered"}}
SECONDS_BETWEEN_SENDS = 0.05
# The outcome of a send whose daemon went away first.
ORPHANED = "orphaned"


@dataclass
class Heard:
    time: float
    event: Line


class Trader:
    """It runs on an event loop, and other threads read its records."""

    def __init__(self, name: str, socket_path: Path) -> None:
        self.name = name
        self.heard: dict[str, list[Heard]] = {item: [] for item in SUBSCRIPTIONS}
        self.outcomes: dict[
            str, str | None
        ] = {}  # "ok" or an error's code, by the send's text, in the order of sending
        self.last_accepted = 0  # how many sends there had been up to the latest that was `ok`
        self.is_sending = True
        self._socket_path = socket_path
        self._cursor: str | None = None
        self._task = asyncio.create_task(self._run())

    def check_alive(self) -> None:
        if self._task.done():
            self._task.result()

    async def _run(self) -> None:
        while True:
            with contextlib.suppress(OSError):
                await self._trade(*await asyncio.open_unix_connection(self._socket_path))
            self.outcomes = {text: outcome or ORPHANED for text, outcome in self.outcomes.items()}
            await asyncio.sleep(0.1)

    async def _trade(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        for item, keys in SUBSCRIPTIONS.items():
            since = {"since": self._cursor} if item == "trades" and self._cursor else {}
            _write(writer, id=item, op="subscribe", items=[item], fields=["n"], **keys, **since)
        # MERGE has no cursors, so the app knows by itself that it has missed something.
        self.heard["price"].append(Heard(time.monotonic(), {"event": "gap", "reason": "own"}))
        sender = asyncio.create_task(self._send(writer))
        items: dict[int, str] = {}
        try:
            while (raw := await reader.readline()).endswith(b"\n"):
                line = parse_line(raw[:-1])
                if "event" in line:
                    if item := items.get(line.get("sub", -1), ""):
                        self.heard[item].append(Heard(time.monotonic(), line))
                        self._cursor = line.get("cursor", self._cursor)
                elif line["id"] in SUBSCRIPTIONS:
                    assert line["ok"], line
                    items[line["sub"]] = line["id"]
                else:
                    self.outcomes[line["id"]] = "ok" if line["ok"] else line["error"]["code"]
                    if line["ok"]:
                        self.last_accepted = int(line["id"].split()[1])
        finally:
            sender.cancel()
            writer.close()

    async def _send(self, writer: asyncio.StreamWriter) -> None:
        for number in itertools.count(len(self.outcomes) + 1):
            await asyncio.sleep(SECONDS_BETWEEN_SENDS)
            if not self.is_sending:
                return
            text = f"{self.name} {number}"
            self.outcomes[text] = None
            _write(writer, id=text, op="send", data=text, queue=number % 2 == 0, timeout=4)


def _write(writer: asyncio.StreamWriter, **request: object) -> None:
    writer.write(json.dumps({"server": SERVER, **request}).encode() + b"\n")
