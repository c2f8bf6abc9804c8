"""One run: trouble, then calm in which every app must catch up, then an empty daemon."""

import asyncio
import contextlib
import os
import random
import signal
from collections.abc import Callable
from pathlib import Path

from harness import PATIENCE, Daemon, Line
from standins.ably import AblyStandIn
from standins.ably.model import Limits
from standins.databridges import StandIn
from standins.lightstreamer import LightstreamerServer

from soak.apps import Crowd
from soak.greed import keep_grabbing
from soak.promises import Broken, check_send
from soak.servers import Servers
from soak.usage import MIB, Sample, check_flat, quarters

SERVERS = ("prices", "chat", "jobs")
# Small, so that buffers fill within the first minutes and any later growth is a leak.
SETTINGS = 'clientBuffer = "64KiB"\nmaxKeptEvents = 100\nmaxMemoryPerConnection = "1MiB"\nmaxWaitingSends = 500\n'
SAMPLES = 240


class Soak:
    def __init__(self, daemon: Daemon, servers: Servers, crowd: Crowd) -> None:
        self.daemon, self.servers, self.crowd = daemon, servers, crowd
        self.samples: list[Sample] = []

    async def endure(self, seconds: float, apps: int) -> None:
        until = asyncio.get_running_loop().time() + seconds
        publishing = asyncio.create_task(self.servers.keep_publishing())
        jobs = [self._keep_sampling(seconds), self.crowd.keep_visiting(until)]
        jobs += [keep_grabbing(self.daemon.socket_path, self.crowd.tally, until)]
        jobs += [self.servers.keep_failing(server, until) for server in SERVERS]
        jobs += [self.crowd.keep_sending(server, until) for server in SERVERS]
        jobs += [self.crowd.hold_place(place, until) for place in range(apps)]
        tasks = [asyncio.create_task(job) for job in jobs]
        try:
            await asyncio.gather(*tasks)
            if publishing.done():
                publishing.result()
        finally:
            for task in [publishing, *tasks]:
                task.cancel()

    async def catch_up(self) -> None:
        for _ in range(int(PATIENCE / 4)):
            # A stream's loss shows only at its next event.
            self.servers.publish_everywhere()
            if await _becomes(lambda: not self.crowd.behind(), 4):
                return
        behind = self.crowd.behind()
        raise Broken(f"{len(behind)} apps never caught up, such as {behind[0]}")

    def check_sends(self) -> None:
        arrivals = self.servers.arrivals()
        for text, reply in self.crowd.replies.items():
            check_send(text, reply, arrivals[text])

    async def empty(self) -> None:
        def is_empty() -> bool:
            status = self._status()
            held = [server[key] for server in status["servers"] for key in ("upstreamSubscriptions", "waitingSends")]
            upstream = self.servers.prices.subscriptions() or self.servers.chat.attached()
            return status["clients"] == 1 and not any(held) and not upstream

        self.crowd.disperse()
        if not await _becomes(is_empty, PATIENCE):
            raise Broken(f"something remains after the last app: {self._status()}")

    def report(self) -> str:
        parts = quarters(self.samples)
        rows = [*sorted(self.servers.faults.items()), *sorted(self.crowd.tally.items())]
        return "\n".join(
            [
                *(f"{count:>10,} {name}" for name, count in rows),
                f"faults: {self.servers.faults.total()}",
                "heap by quarter, MiB: " + ", ".join(f"{part.heap / MIB:.2f}" for part in parts),
                "descriptors besides apps: " + ", ".join(f"{part.descriptors:g}" for part in parts),
                f"peak resident memory: {self.daemon.memory('VmHWM') / MIB:.1f} MiB",
            ]
        )

    def _status(self) -> Line:
        with self.daemon.app() as app:
            return app.ok("status")

    async def _keep_sampling(self, seconds: float) -> None:
        loop = asyncio.get_running_loop()
        start = loop.time()
        for index in range(1, SAMPLES + 1):
            await asyncio.sleep(start + seconds * index / SAMPLES - loop.time())
            if self.crowd.problems:
                raise Broken("\n".join(self.crowd.problems[:3]))
            descriptors = len(os.listdir(f"/proc/{self.daemon.process.pid}/fd")) - len(self.crowd.apps)
            self.samples.append(Sample(self.daemon.memory("RssAnon"), descriptors))
            if index % (SAMPLES // 20) == 0:
                self.daemon.process.send_signal(signal.SIGHUP)
                print(
                    f"{loop.time() - start:5.0f} s: {len(self.crowd.apps)} apps, {self.servers.faults.total()} faults,"
                    f" heap {self.samples[-1].heap / MIB:.2f} MiB, {descriptors} other descriptors",
                    flush=True,
                )


async def soak(folder: Path, seconds: float, apps: int, seed: int) -> None:
    """Raises `Broken` if a promise is not kept."""
    dice = random.Random(seed)
    async with contextlib.AsyncExitStack() as cleanup:
        prices = LightstreamerServer()
        await prices.start()
        cleanup.push_async_callback(prices.stop)
        chat = cleanup.enter_context(AblyStandIn(limits=Limits(max_idle_interval=2000, sync_page_size=5)))
        jobs = cleanup.enter_context(StandIn(ping_interval=2, ping_timeout=3))
        servers = Servers(prices, chat, jobs, dice)
        daemon = Daemon(folder, SETTINGS + servers.tables())
        cleanup.callback(daemon.finish)
        daemon.start()
        crowd = Crowd(daemon.socket_path, servers, dice)
        cleanup.callback(crowd.disperse)

        run = Soak(daemon, servers, crowd)
        await run.endure(seconds, apps)
        print(run.report(), flush=True)
        await run.catch_up()
        if crowd.problems:
            raise Broken("\n".join(crowd.problems[:3]))
        run.check_sends()
        await run.empty()
        check_flat(run.samples)


async def _becomes(condition: Callable[[], bool], seconds: float) -> bool:
    for _ in range(int(seconds * 10)):
        if condition():
            return True
        await asyncio.sleep(0.1)
    return False
