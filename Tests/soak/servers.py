"""The three stand-ins, what they publish and how they fail."""

import asyncio
import contextlib
import random
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any

from harness import server_table
from standins.ably import KEY, AblyStandIn
from standins.ably.model import ENTER, LEAVE, Refusal
from standins.databridges import APP_KEY, APP_SECRET, StandIn
from standins.databridges.message import Kind
from standins.lightstreamer import LightstreamerServer

from soak.promises import Truth

NAMES = {"merge": 20, "distinct": 4, "raw": 4, "table": 4, "chat": 6, "room": 3, "jobs": 6}
ENTRIES = 12
TICK_SECONDS = 0.1
BULK = "bulk"


@dataclass
class Fault:
    """`settings` hold from `begin` until `end`."""

    name: str
    begin: Callable[[], object]
    settings: dict[str, Any] = field(default_factory=dict)
    end: Callable[[], object] = lambda: None


@contextlib.contextmanager
def changed(target: object, settings: dict[str, Any]) -> Iterator[None]:
    before = {name: getattr(target, name) for name in settings}
    for name, value in settings.items():
        setattr(target, name, value)
    try:
        yield
    finally:
        for name, value in before.items():
            setattr(target, name, value)


class Servers:
    def __init__(self, prices: LightstreamerServer, chat: AblyStandIn, jobs: StandIn, dice: random.Random) -> None:
        self.prices, self.chat, self.jobs, self._dice = prices, chat, jobs, dice
        self.truths: defaultdict[str, Truth] = defaultdict(Truth)
        self.faults: Counter[str] = Counter()
        self._names = [f"{kind}-{number}" for kind, count in NAMES.items() for number in range(count)]

    def tables(self) -> str:
        prices: dict[str, Any] = {"retryDelay": 0.5, "keepaliveInterval": 1, "stalledTimeout": 1, "reconnectTimeout": 2}
        chat: dict[str, Any] = {"key": KEY, "disconnectedRetryTimeout": 0.5, "realtimeRequestTimeout": 3}
        chat |= {"channelRetryTimeout": 1, "channels": {"chat-0": {"params": {"delta": "vcdiff"}}}}
        jobs: dict[str, Any] = {"appKey": APP_KEY, "appSecret": APP_SECRET, "minReconnectionDelay": 0.3}
        return (
            server_table("prices", protocol="lightstreamer", address=self.prices.address, linger=3, **prices)
            + server_table("chat", protocol="ably", address=self.chat.address, linger=3, **chat)
            + server_table("jobs", protocol="databridges", address=self.jobs.address, linger=3, **jobs)
        )

    async def keep_publishing(self) -> None:
        while True:
            self.publish(BULK)
            for name in self._dice.sample(self._names, 4):
                self.publish(name)
            await asyncio.sleep(TICK_SECONDS)

    def publish_everywhere(self) -> None:
        for name in [BULK, *self._names]:
            self.publish(name)

    def publish(self, name: str) -> None:
        truth = self.truths[name]
        truth.count += 1
        number = str(truth.count)
        match name.partition("-")[0]:
            case "chat":
                self.chat.publish(name, number, "tick")
            case "jobs":
                self.jobs.publish(name, "tick", number)
            case "table":
                key, command = self._change_entry(truth)
                self.prices.publish(name, key=key, command=command, n=number)
            case "room":
                key, command = self._change_entry(truth)
                self.chat.presence(name, key, LEAVE if command == "DELETE" else ENTER, number)
            case "bulk":
                self.prices.publish(name, n=number, padding=number.ljust(4000, "."))
            case _:
                self.prices.publish(name, n=number, copy=number)

    def arrivals(self) -> Counter[str]:
        """How often each send reached its server."""
        return Counter(
            self.prices.messages()
            + [message["data"] for message in self.chat.messages("orders")]
            + [message.text for message in self.jobs.router.messages(Kind.PUBLISH)]
        )

    async def keep_failing(self, server: str, until: float) -> None:
        target, faults = self._faults_of(server)
        while asyncio.get_running_loop().time() < until:
            await asyncio.sleep(self._dice.uniform(2, 8))
            fault = self._dice.choice(faults)
            self.faults[f"{server}: {fault.name}"] += 1
            with changed(target, fault.settings):
                fault.begin()
                await asyncio.sleep(self._dice.uniform(0.2, 8 if fault.name == "silence" else 3))
            fault.end()

    def _faults_of(self, server: str) -> tuple[object, list[Fault]]:
        prices, chat, jobs = self.prices, self.chat, self.jobs
        if server == "prices":
            return prices.settings, [
                Fault("cut", prices.cut),
                Fault("cut with overlap", prices.cut, {"recovery_overlap": 5, "recovery_bytes": 1 << 24}),
                Fault("outage", prices.cut, {"down": True}),
                Fault("error page", prices.cut, {"http_reply": (503, "<html>Back soon</html>")}),
                Fault("no WebSocket", prices.cut, {"refuse_websocket": True}),
                Fault("refused recovery", prices.cut, {"refuse_recovery": True}),
                Fault("server restart", prices.lose_sessions),
                Fault("session too old", lambda: prices.end(48)),
                Fault("rebind", prices.force_rebind),
                Fault("silence", prices.silence, end=prices.resume),
            ]
        if server == "chat":
            return chat.faults, [
                Fault("cut", chat.cut),
                Fault("outage", chat.cut, {"refuse_sockets": True}),
                Fault("refused resume", chat.cut, {"refuse_resume": True, "lose_continuity": True}),
                Fault("disconnected", lambda: chat.disconnect(Refusal(80003, "moving", 503))),
                Fault("expired token", chat.expire_tokens),
                Fault("new token", chat.ask_for_new_token),
                Fault("dropped deliveries", lambda: None, {"drop_deliveries": True}, chat.stop_dropping),
                # These two swallow frames, which only the end of the connection can explain.
                Fault("lost acks", lambda: None, {"withhold_acks": True}, chat.cut),
                Fault("silence", lambda: None, {"silent": True}, chat.cut),
            ]
        return jobs, [
            Fault("cut", jobs.cut),
            Fault("outage", jobs.cut, {"auth_status": 503}),
            Fault("dismissed", jobs.dismiss),
            Fault("silence", jobs.silence),
        ]

    def _change_entry(self, truth: Truth) -> tuple[str, str]:
        """Keys are never used again, so that whatever is kept for a departed one adds up."""
        if len(truth.entries) < ENTRIES:
            key, command = f"key{truth.count}", "ADD"
        else:
            key, command = self._dice.choice(list(truth.entries)), self._dice.choice(["UPDATE", "DELETE"])
        truth.entries[key] = str(truth.count)
        if command == "DELETE":
            del truth.entries[key]
        return key, command
