"""A cluster of Debian's etcd, and the test's own way into it."""

import base64
import contextlib
import http.client
import json
import signal
import subprocess
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from harness.authority import Authority
from harness.hosts import Host
from harness.ports import free_port
from harness.programs import ROOT, clean_environment
from harness.waiting import wait_until

PROGRAM = ROOT / ".build/etcd-server/usr/bin/etcd"
ANSWER_SECONDS = 10
ROOT_LOGIN = {"name": "root", "password": "root-password"}


def _encoded(text: str) -> str:
    return base64.b64encode(text.encode()).decode()


def _decoded(entry: dict[str, str], name: str) -> str:
    return base64.b64decode(entry.get(name, "")).decode(errors="replace")


def _prefix(text: str) -> dict[str, str]:
    return {"key": _encoded(text), "range_end": _encoded(text[:-1] + chr(ord(text[-1]) + 1))}


class Node:
    def __init__(self, folder: Path, name: str, host: Host, authority: Authority | None) -> None:
        self.name, self.host, self.port = name, host, free_port()
        self.url = f"{'https' if authority else 'http'}://{host.address}:{self.port}"
        self.peer_url = f"http://{host.address}:{free_port()}"
        self.log_path, self.data = folder / f"{name}.log", folder / name
        self.options = [
            f"--name={name}",
            f"--data-dir={self.data}",
            f"--listen-client-urls={self.url}",
            f"--advertise-client-urls={self.url}",
            f"--listen-peer-urls={self.peer_url}",
            f"--initial-advertise-peer-urls={self.peer_url}",
            # The default from etcd 3.5 on. Without it, a node that returns from a partition forces an election.
            "--pre-vote",
            # The nodes share one disk with everything else, and only processes are killed here, never the machine.
            "--unsafe-no-fsync",
            "--bcrypt-cost=4",
        ]
        if authority:
            certificate, key = authority.issue(host.address, folder, name)
            self.options += [f"--cert-file={certificate}", f"--key-file={key}"]
        self._tls = authority.client_context() if authority else None
        self._process: subprocess.Popen[bytes] | None = None

    def start(self) -> None:
        if not PROGRAM.exists():
            raise FileNotFoundError(f"{PROGRAM} is missing: run `make fleet-tools`")
        with self.log_path.open("ab") as log:
            command = [*self.host.launcher, str(PROGRAM), *self.options]
            self._process = subprocess.Popen(command, stdout=log, stderr=log, env=clean_environment())

    def signal(self, number: int) -> None:
        assert self._process
        self._process.send_signal(number)

    def kill(self) -> None:
        if self._process:
            self.signal(signal.SIGKILL)
            self._process.wait()

    @contextlib.contextmanager
    def post(self, path: str, body: object, token: str = "") -> Iterator[http.client.HTTPResponse]:
        connection = (
            http.client.HTTPSConnection(self.host.address, self.port, timeout=ANSWER_SECONDS, context=self._tls)
            if self._tls
            else http.client.HTTPConnection(self.host.address, self.port, timeout=ANSWER_SECONDS)
        )
        with contextlib.closing(connection):
            connection.request("POST", f"/v3/{path}", json.dumps(body), {"Authorization": token} if token else {})
            with connection.getresponse() as response:
                yield response

    def ask(self, path: str, body: object, token: str = "") -> Any:
        """The answer, or None if the node is away or refuses."""
        with contextlib.suppress(OSError, http.client.HTTPException), self.post(path, body, token) as response:
            return json.load(response) if response.status == 200 else None


class Etcd:
    """One node on each host. With an `authority`, clients need TLS. `options` are further ones of etcd."""

    def __init__(
        self, folder: Path, hosts: Sequence[Host], authority: Authority | None = None, options: Sequence[str] = ()
    ) -> None:
        self.nodes = [Node(folder, f"etcd{number}", host, authority) for number, host in enumerate(hosts, 1)]
        self.urls = [node.url for node in self.nodes]
        self._token = ""
        cluster = ",".join(f"{node.name}={node.peer_url}" for node in self.nodes)
        for node in self.nodes:
            node.options += [f"--initial-cluster={cluster}", *options]

    def start(self) -> None:
        for node in self.nodes:
            node.start()
        self.wait_until_whole()

    def close(self) -> None:
        for node in self.nodes:
            node.kill()

    def wait_until_whole(self) -> None:
        for node in self.nodes:
            self._ask("kv/range", _prefix("/") | {"count_only": True}, node)

    def leader(self) -> Node:
        """The node that leads etcd itself."""

        def leads(node: Node) -> bool:
            status = node.ask("maintenance/status", {}, self._token)
            return bool(status and status.get("leader") == status["header"]["member_id"])

        return wait_until(lambda: next(filter(leads, self.nodes), None), "a leader of etcd")

    def require_login(self, user: str, password: str, prefix: str) -> None:
        """That user may then use the keys with that prefix, and no others."""
        for login in (ROOT_LOGIN, {"name": user, "password": password}):
            self._ask("auth/user/add", login)
            self._ask("auth/role/add", {"name": login["name"]})
            self._ask("auth/user/grant", {"user": login["name"], "role": login["name"]})
        self._ask("auth/role/grant", {"name": user, "perm": {"permType": "READWRITE", **_prefix(prefix)}})
        self._enable_logins()

    def add_user(self, name: str) -> None:
        self._ask("auth/user/add", {"name": name, "password": name})

    def forget_logins(self) -> None:
        """Voids the tokens that etcd has given out."""
        self._ask("auth/disable", {})
        self._token = ""
        self._enable_logins()

    def contents(self) -> dict[str, str]:
        entries = self._ask("kv/range", _prefix("/")).get("kvs", [])
        return {_decoded(entry, "key"): _decoded(entry, "value") for entry in entries}

    def history(self) -> list[tuple[str, str]]:
        """Every key and value that was ever written, oldest first."""
        last = int(self._ask("kv/put", {"key": _encoded("/test/end-of-history")})["header"]["revision"])
        written: list[tuple[str, str]] = []
        watch = {"create_request": _prefix("/") | {"start_revision": 1, "filters": ["NODELETE"]}}
        with self.nodes[0].post("watch", watch, self._token) as response:
            for line in response:
                for event in json.loads(line)["result"].get("events", []):
                    if int(event["kv"]["mod_revision"]) >= last:
                        return written
                    written.append((_decoded(event["kv"], "key"), _decoded(event["kv"], "value")))
        raise AssertionError("etcd ended the watch early")

    def _enable_logins(self) -> None:
        self._ask("auth/enable", {})
        self._token = self._ask("auth/authenticate", ROOT_LOGIN)["token"]

    def _ask(self, path: str, body: object, node: Node | None = None) -> Any:
        asked = node or self.nodes[0]
        return wait_until(lambda: asked.ask(path, body, self._token), f"{asked.name} to answer {path}")
