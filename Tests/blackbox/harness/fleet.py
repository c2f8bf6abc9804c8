"""Daemons that form a fleet."""

import contextlib
import json
import signal
import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from harness.app import App, Line
from harness.authority import Authority
from harness.daemon import Daemon
from harness.etcd import Etcd
from harness.hosts import LOOPBACK, Host
from harness.ports import free_port
from harness.toml import toml_table
from harness.vendors import SERVER
from harness.waiting import wait_until

NAME = "lab"
TOKEN = "fleet-token-0123456789abcdef0123456789"


class Member(Daemon):
    name: str  # its `advertise`
    host: Host
    fleet_table: str  # the part of its configuration that makes it a member

    def __repr__(self) -> str:
        return self.name

    def ask(self, op: str, **keys: Any) -> Line:
        with App(self.socket_path) as app:
            return app.ok(op, **keys)

    def status(self, server: str = SERVER) -> Line:
        with App(self.socket_path) as app:
            return app.status(server)

    @contextlib.contextmanager
    def frozen(self) -> Iterator[None]:
        self.process.send_signal(signal.SIGSTOP)
        try:
            yield
        finally:
            self.process.send_signal(signal.SIGCONT)


class Fleet:
    """With an `authority`, members trust it, and speak TLS with each other."""

    def __init__(self, folder: Path, etcd: Etcd, authority: Authority | None = None) -> None:
        self.etcd = etcd
        self.members: list[Member] = []
        self._folder, self._authority = folder, authority

    def plan(self, config: str, host: Host = LOOPBACK, **options: object) -> Member:
        """A member that has not started. `config` is all but `[http]` and `[fleet]`, which takes the options."""
        folder = Path(tempfile.mkdtemp(dir=self._folder))
        listen = f"{host.address}:{free_port()}"
        http: dict[str, object] = {"listen": listen}
        fleet: dict[str, object] = {"name": NAME, "etcd": self.etcd.urls, "token": TOKEN}
        if self._authority:
            http["certFile"], http["keyFile"] = self._authority.issue(host.address, folder, "door")
            fleet["caFile"] = self._authority.file
        fleet |= {"advertise": f"{'https' if self._authority else 'http'}://{listen}"} | options
        fleet_table = toml_table("fleet", fleet)
        text = f"{config}\n{toml_table('http', http)}{fleet_table}"
        member = Member(folder, text, env={"STATE_DIRECTORY": str(folder)}, launcher=host.launcher)
        member.name, member.host, member.fleet_table = str(fleet["advertise"]), host, fleet_table
        self.members.append(member)
        return member

    def add(self, config: str, host: Host = LOOPBACK, **options: object) -> Member:
        member = self.plan(config, host, **options)
        member.start()
        return member

    def form(self, *configs: str, server: str = SERVER, state: str = "connected", **options: Any) -> list[Member]:
        """Starts a member for each configuration. The first one leads."""
        members = [self.add(configs[0], **options)]
        leader_among(members, server, state)
        members += [self.add(config, **options) for config in configs[1:]]
        assert leader_among(members, server, state) is members[0], "a newcomer took the lead"
        return members

    def leaders(self, server: str = SERVER) -> list[Member]:
        """Each member that etcd has ever named as that server's leader, in order and as often."""
        values = [value for key, value in self.etcd.history() if key == f"/rtproxy/{NAME}/leaders/{server}"]
        by_name = {member.name: member for member in self.members}
        return [by_name[json.loads(value)["member"]] for value in values]

    def close(self) -> None:
        """Checks that the members which should run do, and that they stop cleanly."""
        with contextlib.ExitStack() as each:
            for member in self.members:
                each.callback(member.finish)


def leader_among(members: Sequence[Member], server: str = SERVER, state: str = "connected") -> Member:
    """Waits until these agree on one of them, show the server in that state, and know that all of them can lead."""
    views: list[tuple[str | None, str, set[str]]] = []

    def view(member: Member) -> tuple[str | None, str, set[str]]:
        with App(member.socket_path) as app:
            status, known = app.status(server), app.ok("fleet")["members"]
        return status["leader"], status["state"], {entry["member"] for entry in known if server in entry["servers"]}

    def agreed() -> Member | None:
        views[:] = map(view, members)
        names = {member.name for member in members}
        if all((leader, shown) == (views[0][0], state) and names <= ready for leader, shown, ready in views):
            return next((member for member in members if member.name == views[0][0]), None)
        return None

    try:
        return wait_until(agreed, f"a leader of {server} among {members}", longest_pause=0.2)
    except AssertionError as error:
        raise AssertionError(f"{error}; their views: {views}") from None
