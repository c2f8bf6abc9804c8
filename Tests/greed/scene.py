"""A daemon under a stand-in for systemd, with a Lightstreamer stand-in as its server "prices"."""

import contextlib
import json
import tempfile
import threading
import time
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from harness import Line, server_table, wait_until
from harness.fake_systemd import FakeSystemd
from harness.programs import resident_bytes
from standins.ably import AblyStandIn, Limits
from standins.background import Background
from standins.lightstreamer import LightstreamerServer

from greed.hog import PATIENCE, Hog

MIB = 1 << 20


class _AttentiveSystemd(FakeSystemd):
    """Keeps reading the daemon's status lines, which would otherwise block it after a few seconds."""

    def __init__(self, folder: Path, config: str) -> None:
        super().__init__(folder, config)
        self._lock, self._is_closed = threading.Lock(), threading.Event()
        self._listener = threading.Thread(target=self._listen, daemon=True)
        self._listener.start()

    def heard(self) -> list[str]:
        with self._lock:
            return super().heard()

    def close(self) -> None:
        self._is_closed.set()
        self._listener.join()
        super().close()

    def _listen(self) -> None:
        while not self._is_closed.wait(0.2):
            self.heard()


class Scene:
    def __init__(self, manager: FakeSystemd, server: Any, cleanup: contextlib.ExitStack) -> None:
        self.manager, self.server, self._cleanup = manager, server, cleanup
        self.operator = manager.app()
        self.hogs: list[Hog] = []

    def hog(self) -> Hog:
        self.hogs.append(self._cleanup.enter_context(contextlib.closing(Hog(self.manager.socket_path))))
        return self.hogs[-1]

    def add_recording(self, name: str, header: Line, events: Iterable[Line]) -> None:
        """Serves the events under that name."""
        with self.manager.config_path.with_name(name).open("w") as file:
            print(json.dumps({"format": "rtproxy-recording", "version": 1} | header), file=file)
            file.writelines(json.dumps({"event": "update"} | event) + "\n" for event in events)
        self._add_server(name, protocol="replay", file=name)

    def add_ably(self, name: str, limits: Limits) -> AblyStandIn:
        ably = self._cleanup.enter_context(AblyStandIn(limits=limits))
        self._add_server(name, protocol="ably", address=ably.address, key=ably.key)
        wait_until(lambda: self.operator.status(name)["state"] == "connected", "Ably's connection")
        return ably

    def inject(self, lines: Iterable[str]) -> None:
        """Has the server send these lines, a MiB at a time, and returns when the daemon has handled them."""
        batch: list[str] = []
        size = 0
        for line in lines:
            batch.append(line)
            size += len(line)
            if size >= MIB:
                self._send(batch)
                batch, size = [], 0
        self._send(batch)

    def settle(self) -> None:
        self.operator.reply(self.operator.post("ping", server="prices"), PATIENCE)

    def dismiss_last_hog(self) -> None:
        """Returns when the daemon has let go of its subscriptions."""
        apps = self.operator.ok("status")["clients"]
        self.hogs.pop().close()
        wait_until(lambda: self.operator.ok("status")["clients"] < apps, "its connection to end")
        wait_until(self._has_only_present_apps_subscriptions, "its subscriptions to end")
        self.settle()

    def cpu_seconds(self) -> float:
        return time.clock_gettime(~self.manager.pid << 3 | 2)

    def memory(self, measure: str = "VmRSS") -> int:
        return resident_bytes(self.manager.pid, measure)

    def forget_peak(self) -> None:
        Path(f"/proc/{self.manager.pid}/clear_refs").write_text("5")

    def _add_server(self, name: str, **options: Any) -> None:
        with self.manager.config_path.open("a") as config:
            config.write(server_table(name, **options))
        self.operator.ok("reload")

    def _has_only_present_apps_subscriptions(self) -> bool:
        apps = self.operator.ok("clients")["clients"]
        at_servers = sum(server["subscriptions"] for server in self.operator.ok("status")["servers"])
        return bool(at_servers == sum(app["subscriptions"] for app in apps))

    def _send(self, lines: list[str]) -> None:
        self.server.inject(*lines, counted=True)
        self.settle()


@contextlib.contextmanager
def running(top: str = "") -> Iterator[Scene]:
    """`top` is TOML for the top of the file."""
    with contextlib.ExitStack() as cleanup:
        folder = Path(cleanup.enter_context(tempfile.TemporaryDirectory(prefix="rtg")))
        server = cleanup.enter_context(Background()).host(LightstreamerServer, orphan_seconds=120, unbound_seconds=120)
        server.start()
        cleanup.callback(server.stop)
        patient = {"connectTimeout": 100, "stalledTimeout": 100, "reconnectTimeout": 100}
        table = server_table("prices", protocol="lightstreamer", address=server.address, **patient)
        manager = _AttentiveSystemd(folder, f'logLevel = "error"\n{top}\n{table}')
        cleanup.callback(manager.close)
        manager.start()
        scene = Scene(manager, server, cleanup)
        wait_until(lambda: scene.operator.status("prices")["state"] == "connected", "the session")
        yield scene
