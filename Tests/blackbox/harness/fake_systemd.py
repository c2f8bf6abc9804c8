"""systemd's side of socket activation, sd_notify and the fd store, for tests that need no root."""

import fcntl
import os
import signal
import socket
import sys
from collections.abc import Mapping
from pathlib import Path

from harness.app import App
from harness.programs import binary, clean_environment
from harness.waiting import wait_until


class FakeSystemd:
    def __init__(self, folder: Path, config: str, *, socket_unit: bool = True) -> None:
        self.config_path = folder / "rtproxy.toml"
        self.config_path.write_text(config)
        self.socket_path = folder / "s.sock"
        self.log_path = folder / "log"
        self.pid = 0
        self.store: list[tuple[str, int]] = []
        self._heard: list[str] = []
        self._notify = socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM)
        self._notify.bind(str(folder / "notify"))
        self._notify.setblocking(False)
        self._sockets = [socket.create_server(str(self.socket_path), family=socket.AF_UNIX)] if socket_unit else []
        self._apps: list[App] = []

    def spawn(self, env: Mapping[str, str] | None = None) -> None:
        passed = [("listener", listener.fileno()) for listener in self._sockets] + self.store
        # Above the numbers that they are about to get.
        copies = [fcntl.fcntl(descriptor, fcntl.F_DUPFD_CLOEXEC, 100) for _, descriptor in passed]
        variables = {
            "NOTIFY_SOCKET": self._notify.getsockname(),
            "LISTEN_FDS": str(len(passed)),
            "LISTEN_FDNAMES": ":".join(name for name, _ in passed),
            **(env or {}),
        }
        command = [binary("rtproxyd"), "--config", str(self.config_path), "--socket", str(self.socket_path)]
        self._heard = []
        self.pid = os.posix_spawn(
            "/bin/sh",
            ["sh", "-c", 'LISTEN_PID=$$ exec "$@" 2>>"$0"', str(self.log_path), *command],
            clean_environment(variables),
            file_actions=[(os.POSIX_SPAWN_DUP2, copy, 3 + index) for index, copy in enumerate(copies)],
        )
        for copy in copies:
            os.close(copy)

    def start(self, env: Mapping[str, str] | None = None) -> None:
        self.spawn(env)
        wait_until(lambda: "READY=1" in self.heard(), "READY=1")

    def stop(self, signal_number: int = signal.SIGTERM) -> int:
        os.kill(self.pid, signal_number)
        return self.wait()

    def wait(self) -> int:
        def ended() -> tuple[int] | None:
            self.heard()
            pid, status = os.waitpid(self.pid, os.WNOHANG)
            return (os.waitstatus_to_exitcode(status),) if pid else None

        (status,) = wait_until(ended, "the daemon's exit")
        self.pid = 0
        self.heard()
        return status

    def restart(self) -> None:
        assert self.stop(signal.SIGUSR2) == 0
        self.start()

    def heard(self) -> list[str]:
        """Every assignment that the current process has sent."""
        while True:
            try:
                message, descriptors, _, _ = socket.recv_fds(self._notify, 4096, 16)
            except BlockingIOError:
                return self._heard
            lines = message.decode().split("\n")
            self._heard += lines
            name = next((line.removeprefix("FDNAME=") for line in lines if line.startswith("FDNAME=")), "")
            for descriptor in descriptors:
                os.set_inheritable(descriptor, False)
                self.store.append((name, descriptor))
            if "FDSTOREREMOVE=1" in lines:
                self.drop(name)

    def drop(self, name: str) -> None:
        for entry in [entry for entry in self.store if entry[0] == name]:
            self.store.remove(entry)
            os.close(entry[1])

    def app(self) -> App:
        self._apps.append(App(self.socket_path))
        return self._apps[-1]

    def close(self) -> None:
        if self.pid:
            self.stop(signal.SIGKILL)
        for name, _ in list(self.store):
            self.drop(name)
        for app in self._apps:
            app.close()
        for owned in [self._notify, *self._sockets]:
            owned.close()
        print(self.log_path.read_text(), end="", file=sys.stderr)
