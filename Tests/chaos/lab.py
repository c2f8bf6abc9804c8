"""One fleet: three members and three nodes of etcd on six hosts, a vendor, and a trader on each member."""

import asyncio
import contextlib
import time
from collections.abc import Iterator, Sequence
from pathlib import Path

from harness import server_table, wait_until
from harness.authority import Authority
from harness.etcd import Etcd
from harness.fleet import Fleet, Member, leader_among
from harness.vendors import SERVER
from standins.background import Background
from standins.lightstreamer import LightstreamerServer

from chaos import checks
from chaos.network import Network
from chaos.trader import SUBSCRIPTIONS, Heard, Trader

SECONDS_BETWEEN_EVENTS = 0.05


class Lab:
    def __init__(self, folder: Path, cleanup: contextlib.ExitStack) -> None:
        self.network = Network()
        self.published = 0
        self._background = cleanup.enter_context(Background())
        self._vendor: LightstreamerServer = self._background.call(LightstreamerServer)
        self._background.call(self._vendor.start)
        port = self._background.call(self._vendor.listen, host=self.network.here.address)
        self._market = asyncio.run_coroutine_threadsafe(self._publish(), self._background.loop)

        authority = Authority(folder)
        self.etcd = Etcd(folder, [self.network.add_host() for _ in range(3)], authority)
        cleanup.callback(self.etcd.close)
        self.etcd.start()
        self._fleet = cleanup.enter_context(contextlib.closing(Fleet(folder, self.etcd, authority)))
        address = f"http://{self.network.here.address}:{port}"
        config = server_table(SERVER, protocol="lightstreamer", address=address, shared=True)
        self.members = [self._fleet.add(config, self.network.add_host()) for _ in range(3)]
        self.traders: dict[Member, Trader] = {
            member: self._background.call(Trader, member.host.address, member.socket_path) for member in self.members
        }
        self.leader = self.members[0]
        self.settle()
        self._checked_until, self._checked_terms = time.monotonic(), len(self._fleet.leaders())

    @property
    def followers(self) -> list[Member]:
        return [member for member in self.members if member is not self.leader]

    def settle(self) -> None:
        """Waits until all agree on a leader, and every trader has had a new event and a new send accepted."""
        self.etcd.wait_until_whole()
        leader_among(self.members)
        published, sent = self.published, {trader: len(trader.outcomes) for trader in self.traders.values()}

        def is_trading(trader: Trader) -> bool:
            trader.check_alive()
            latest = [heard[-1].event if heard else {} for heard in trader.heard.values()]
            is_fed = all(int(event.get("fields", {}).get("n", -1)) > published for event in latest)
            return is_fed and trader.last_accepted > sent[trader]

        wait_until(lambda: all(map(is_trading, sent)), "every app to have events and sends again")
        self.leader = leader_among(self.members)

    def heard_since(self, start: float, member: Member, item: str) -> list[Heard]:
        return [heard for heard in self.traders[member].heard[item] if heard.time >= start]

    def live_again(self, start: float, members: Sequence[Member]) -> float | None:
        """The seconds after which the apps of these members had last turned live, or None unless all have."""
        states = [
            [heard for heard in self.heard_since(start, member, item) if heard.event["event"] == "subscription"]
            for member in members
            for item in SUBSCRIPTIONS
        ]
        if not all(each and each[-1].event["state"] == "live" for each in states):
            return None
        return max(each[-1].time for each in states) - start

    def check_leaders(self) -> Iterator[str]:
        """For the time since the last call. The fleet must have settled."""
        start, self._checked_until = self._checked_until, time.monotonic()
        leaders = [member.host.address for member in self._fleet.leaders()]
        first, self._checked_terms = self._checked_terms - 1, len(leaders)
        acts = [act for act in self._background.call(self._acts) if start <= act.time < self._checked_until]
        assert acts, "the vendor has recorded nothing"
        return checks.one_acting_leader(acts, leaders[first:])

    def check_apps(self) -> Iterator[str]:
        """For the whole run, which it ends."""
        for trader in self.traders.values():
            trader.is_sending = False
        with contextlib.suppress(AssertionError):
            wait_until(lambda: all(all(list(trader.outcomes.values())) for trader in self.traders.values()))
        carried_out = self._background.call(self._vendor.messages)
        for trader in self.traders.values():
            yield from checks.sends_tell_the_truth(trader.outcomes, carried_out)
            for item, heard in trader.heard.items():
                problems = checks.nothing_lost_unannounced(entry.event for entry in heard)
                yield from (f"{item} at {trader.name}: {problem}" for problem in problems)

    def _acts(self) -> list[checks.Act]:
        openings = self._vendor.requests("create_session") + self._vendor.requests("bind_session")
        return [checks.Act(r.time, r.client_host, r.name == "msg") for r in openings + self._vendor.processed()]

    async def _publish(self) -> None:
        while True:
            self.published += 1
            for item in SUBSCRIPTIONS:
                self._vendor.publish(item, n=str(self.published))
            await asyncio.sleep(SECONDS_BETWEEN_EVENTS)
