"""The apps: each subscribes, checks all that it reads, and after a while gives its place to another."""

import asyncio
import itertools
import json
import random
from collections import Counter, deque
from pathlib import Path

from harness import Line

from soak.promises import Broken, InOrderOnceOrTold, LatestValue, Promise, SameEntries
from soak.servers import BULK, NAMES, Servers

MEAN_LIFE_SECONDS = 60
STALL_SECONDS = 12
PLACES_PER_STALLER = 200


class App(asyncio.Protocol):
    transport: asyncio.Transport

    def __init__(self, crowd: "Crowd", request: Line, promise: Promise) -> None:
        self.crowd, self.request, self.promise = crowd, request, promise
        self.recent: deque[bytes] = deque(maxlen=8)
        self.is_leaving = False
        self.unanswered: set[str] = set()
        self._partial = b""

    def __str__(self) -> str:
        return "\n  ".join([json.dumps(self.request), *(line[:240].decode() for line in self.recent)])

    def post(self, request: Line) -> None:
        self.transport.write(json.dumps(request).encode() + b"\n")

    def leave(self) -> None:
        self.is_leaving = True
        self.transport.abort()

    def data_received(self, data: bytes) -> None:
        *lines, self._partial = (self._partial + data).split(b"\n")
        for text in lines:
            self.recent.append(text)
            try:
                self._hear(json.loads(text))
            except (Broken, ValueError, KeyError) as problem:
                self.crowd.problems.append(f"{problem!r}: {self}")

    def connection_lost(self, exc: Exception | None) -> None:
        if not self.is_leaving:
            self.crowd.problems.append(f"the daemon closed the connection: {self}")

    def _hear(self, line: Line) -> None:
        if "event" in line:
            self.crowd.tally[f"gap: {line['reason']}" if line["event"] == "gap" else line["event"]] += 1
            self.promise.hear(line)
            if line.get("reason") == "slow" and self.request.get("items") != [BULK]:
                raise Broken("an app that keeps reading has lost events")
        elif line.get("error", {}).get("code") == "limit":
            raise Broken("a modest app has met a limit")
        elif "id" in line:
            self.unanswered.remove(line["id"])
            self.crowd.replies[line["id"]] = line
            self.crowd.tally["send: " + ("ok" if line["ok"] else line["error"]["code"])] += 1
        elif not line["ok"]:
            raise Broken("a good request was refused")


class Crowd:
    def __init__(self, socket: Path, servers: Servers, dice: random.Random) -> None:
        self.apps: set[App] = set()
        self.problems: list[str] = []
        self.tally: Counter[str] = Counter()
        self.replies: dict[str, Line] = {}
        self._socket, self._servers, self._dice = socket, servers, dice
        self._serials = itertools.count()

    async def hold_place(self, place: int, until: float) -> None:
        """The last app in the place stays connected."""
        loop = asyncio.get_running_loop()
        await asyncio.sleep(self._dice.uniform(0, 5))
        stalls = place % PLACES_PER_STALLER == 0
        app = await self._join(*self._choose(stalls))
        while (end := loop.time() + self._dice.expovariate(1 / MEAN_LIFE_SECONDS)) < until:
            while stalls and loop.time() < end:
                app.transport.pause_reading()
                await asyncio.sleep(STALL_SECONDS)
                app.transport.resume_reading()
                await asyncio.sleep(2)
            await asyncio.sleep(end - loop.time())
            app = await self._replace(app, stalls)

    async def keep_visiting(self, until: float) -> None:
        """Names that are asked for once, so that whatever is kept for a departed one adds up."""
        while asyncio.get_running_loop().time() < until:
            kind = self._dice.choice(list(NAMES))
            app = await self._join(*self._subscription(f"{kind}-once{next(self._serials)}"))
            await asyncio.sleep(self._dice.uniform(0, 0.5))
            self._dismiss(app)

    async def keep_sending(self, server: str, until: float) -> None:
        app = await self._join(*self._subscription("merge-0"))
        place = {} if server == "prices" else {"channel": "orders", "name": "order"}
        while asyncio.get_running_loop().time() < until:
            text = f"order{next(self._serials)}"
            app.unanswered.add(text)
            options = {"queue": self._dice.random() < 0.5, "timeout": self._dice.choice([1, 10])}
            app.post({"id": text, "op": "send", "server": server, "data": text, **place, **options})
            await asyncio.sleep(self._dice.uniform(0, 1))

    def behind(self) -> list[App]:
        return [app for app in self.apps if app.unanswered or not app.promise.is_current]

    def disperse(self) -> None:
        for app in list(self.apps):
            self._dismiss(app)

    async def _replace(self, app: App, stalls: bool) -> App:
        self._dismiss(app)
        if isinstance(app.promise, InOrderOnceOrTold) and app.promise.cursor and self._dice.random() < 0.3:
            await asyncio.sleep(self._dice.uniform(0, 2))
            self.tally["resumed from a cursor"] += 1
            return await self._join(app.request | app.promise.resume(), app.promise)
        return await self._join(*self._choose(stalls))

    async def _join(self, request: Line, promise: Promise) -> App:
        app = App(self, request, promise)
        app.transport, _ = await asyncio.get_running_loop().create_unix_connection(lambda: app, str(self._socket))
        app.post(request)
        self.apps.add(app)
        self.tally["connections"] += 1
        return app

    def _dismiss(self, app: App) -> None:
        self.apps.remove(app)
        app.leave()

    def _choose(self, stalls: bool) -> tuple[Line, Promise]:
        kind = self._dice.choice(list(NAMES))
        return self._subscription(BULK if stalls else f"{kind}-{self._dice.randrange(NAMES[kind])}")

    def _subscription(self, name: str) -> tuple[Line, Promise]:
        truth = self._servers.truths[name]
        table: Line = {"op": "subscribe", "server": "prices", "items": [name]}
        fields = self._dice.choice([["n"], ["n", "copy"], ["copy", "n"]])
        match kind := name.partition("-")[0]:
            case "merge":
                frequency = self._dice.choice(["unlimited", "unlimited", "unfiltered", 0.5])
                return table | {"fields": fields, "maxFrequency": frequency}, LatestValue(truth)
            case "distinct" | "raw":
                return table | {"fields": fields, "mode": kind}, InOrderOnceOrTold(truth)
            case "bulk":
                return table | {"fields": ["n", "padding"], "mode": "DISTINCT"}, InOrderOnceOrTold(truth)
            case "table":
                return table | {"fields": ["key", "command", "n"], "mode": "COMMAND"}, SameEntries(truth)
            case "room":
                return {"op": "subscribe", "server": "chat", "channel": name, "presence": True}, SameEntries(truth)
            case _:
                return {"op": "subscribe", "server": kind, "channel": name}, InOrderOnceOrTold(truth)
