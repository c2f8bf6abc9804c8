"""A hub and a relay, the wire between them, and two apps that must see the same."""

import asyncio
import contextlib
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from harness import App, Daemon, Line, server_table, wait_until
from harness.faulty_relay import Reader, Relay, Writer
from harness.vendors import SERVER

TOKEN = "S3CRET-of-the-relay-0123456789-S3CRET"
EVERYTHING = {"token": "relay", "grant": ["subscribe", "send", "register"]}


def door(port: int, more: str = "") -> str:
    """The tables that let a relay in."""
    return f'[http]\nlisten = "127.0.0.1:{port}"\n{more}\n[tokens.relay]\ntoken = "{TOKEN}"\n'


def relay_table(port: int, name: str = SERVER, **options: object) -> str:
    usual = {"protocol": "rtproxy", "address": f"http://127.0.0.1:{port}", "token": TOKEN}
    return server_table(name, **usual | options)


class Wire(Relay):
    """The network between a relay and its hub."""

    def __init__(self, target: int) -> None:
        super().__init__(target, downstream=self._pass_down)
        self.is_down = False
        self._flowing = asyncio.Event()
        self._flowing.set()

    def hold(self) -> None:
        """What the hub says waits for `release`, and is lost in a cut."""
        self._flowing.clear()

    def release(self) -> None:
        self._flowing.set()

    def cut(self, stay_down: bool = False) -> None:
        self.is_down = stay_down
        self.reset()
        self._flowing.set()

    async def greet(self, reader: Reader, writer: Writer) -> bytes | None:
        return None if self.is_down else await super().greet(reader, writer)

    async def _pass_down(self, source: Reader, sink: Writer) -> None:
        while data := await source.read(1 << 16):
            await self._flowing.wait()
            sink.write(data)
            await sink.drain()


def wait_for_state(daemon: Daemon, state: str = "connected", server: str = SERVER) -> Line:
    """Also for a daemon under `FakeSystemd`. Returns the server's `status`."""
    with App(daemon.socket_path) as app:
        return wait_until(lambda: entry if (entry := app.status(server))["state"] == state else None, state)


def settle(app: App) -> None:
    """Returns once all that the vendor has sent has gone through to this app."""
    app.ok("ping", server=SERVER)


def told(app: App, sub: int, *without: str) -> list[Line]:
    """That subscription's events so far, less what is a daemon's own: its numbers, and the text of its cursors."""
    events = [event for event in app.seen(sub=sub) if event.get("state") != "pending"]
    return [
        {key: key == "cursor" or value for key, value in event.items() if key not in ("sub", *without)}
        for event in events
    ]


def texts(app: App, sub: int) -> list[str]:
    """What `Vendor.publish` has sent to that subscription so far, with each gap in its place."""
    return [
        f"gap:{event['reason']}" if event["event"] == "gap" else event.get("data") or event["fields"]["text"]
        for event in app.seen(sub=sub)
        if event["event"] in ("update", "message", "gap")
    ]


class Twins:
    """One app on the hub and one on the relay, which do the same."""

    def __init__(self, near: App, far: App) -> None:
        self.near, self.far = near, far
        self.subs: dict[App, int] = {}

    def __iter__(self) -> Iterator[App]:
        return iter((self.far, self.near))

    def subscribe(self, **keys: Any) -> "Twins":
        """The relay's app is first, so that the other cannot have prepared the hub for it."""
        for app in self:
            self.subs[app] = app.subscribe(SERVER, **keys)
            if keys.get("live", True):
                settle(app)
        return self

    def event(self, kind: str, *where: Any, **keys: Any) -> Line:
        far, _ = (app.event(kind, *where, sub=self.subs[app], **keys) for app in self)
        return far

    def same_so_far(self, *without: str) -> list[Line]:
        far, near = (told(app, self.subs[app], *without) for app in self)
        assert far == near
        return far

    def same_events(self, *without: str) -> list[Line]:
        for app in self:
            settle(app)
        return self.same_so_far(*without)

    def same_reply(self, op: str, *without: str, **keys: Any) -> Line:
        """With its `parts`."""

        def ask(app: App) -> Line:
            request = app.post(op, server=SERVER, **keys)
            reply = app.reply(request) | {"parts": app.parts(request)}
            return {key: value for key, value in reply.items() if key not in ("id", *without)}

        far, near = map(ask, self)
        assert far == near
        return far


@dataclass
class Pair:
    hub: Daemon
    relay: Daemon
    wire: Any
    """A hosted `Wire`."""

    def twins(self, **subscription: Any) -> Twins:
        twins = Twins(self.hub.app(), self.relay.app())
        return twins.subscribe(**subscription) if subscription else twins

    def at_hub(self, key: str = "subscriptions") -> Any:
        with App(self.hub.socket_path) as app:
            return app.status(SERVER)[key]

    @contextlib.contextmanager
    def outage(self) -> Iterator[None]:
        """The hub cannot be reached inside the block. Afterwards the relay is connected again."""
        with App(self.relay.socket_path) as app:
            self.wire.cut(stay_down=True)
            wait_until(lambda: app.status(SERVER)["stale"], "the relay to notice")
            yield
            self.wire.is_down = False
        wait_for_state(self.relay)
