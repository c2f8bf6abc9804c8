"""One running rtproxyd, in a folder of its own."""

import signal
import subprocess
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from harness.app import App, Line
from harness.programs import binary, clean_environment, resident_bytes, run
from harness.waiting import PATIENCE, wait_until


class Daemon:
    """`files` are written beside the configuration, which is also $CREDENTIALS_DIRECTORY.

    `launcher` is a command that replaces itself with the daemon, such as `nsenter`.
    """

    def __init__(
        self,
        folder: Path,
        config: str = "",
        *,
        files: Mapping[str, str] | None = None,
        env: Mapping[str, str] | None = None,
        arguments: Sequence[str] = (),
        launcher: Sequence[str] = (),
    ) -> None:
        self.folder = folder
        self.socket_path = folder / "s.sock"
        self.config_path = folder / "rtproxy.toml"
        self.log_path = folder / "log"
        for name, text in {self.config_path.name: config, **(files or {})}.items():
            (folder / name).touch(0o600)
            (folder / name).write_bytes(text.encode())
        self._environment = clean_environment({"CREDENTIALS_DIRECTORY": str(folder), **(env or {})})
        self._arguments = ["--config", str(self.config_path), "--socket", str(self.socket_path)]
        self._arguments += arguments
        self._launcher = launcher
        self._apps: list[App] = []
        self._process: subprocess.Popen[bytes] | None = None
        self._should_be_running = False

    @property
    def process(self) -> subprocess.Popen[bytes]:
        assert self._process, "the daemon was never started"
        return self._process

    @property
    def log(self) -> str:
        return self.log_path.read_text(errors="replace") if self.log_path.exists() else ""

    def start(self) -> None:
        """Starts the daemon, again after `stop` if need be, and waits until it answers."""
        with self.log_path.open("ab") as log:
            self._process = subprocess.Popen(
                [*self._launcher, binary("rtproxyd"), *self._arguments],
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                env=self._environment,
                cwd=self.folder,
            )
        wait_until(self._answers, "the daemon's socket")
        self._should_be_running = True

    def stop(self, signal_number: int = signal.SIGTERM) -> int:
        """Signals the daemon and returns its exit status."""
        self._should_be_running = False
        self.process.send_signal(signal_number)
        try:
            return self.process.wait(PATIENCE)
        finally:
            self.process.kill()
            self.process.wait()

    def app(self) -> App:
        """A new connection, closed at the end of the test."""
        self._apps.append(App(self.socket_path))
        return self._apps[-1]

    def rtctl(self, *arguments: object, **options: Any) -> subprocess.CompletedProcess[str]:
        """Runs rtctl against this daemon to its end. Options are those of `run`."""
        return run("rtctl", "--socket", self.socket_path, *arguments, **options)

    def reload_with(self, old: str, new: str) -> None:
        """Replaces that text in the configuration, and reloads it."""
        self.config_path.write_text(self.config_path.read_text().replace(old, new))
        self.app().ok("reload")

    def wait_for_state(self, server: str, state: str = "connected", **keys: Any) -> Line:
        """Waits until the server is in that state, and returns the `state` event."""
        with App(self.socket_path) as app:
            app.ok("watch", server=server)
            return app.event("state", server=server, state=state, **keys)

    def memory(self, measure: str = "VmRSS") -> int:
        return resident_bytes(self.process.pid, measure)

    def finish(self) -> None:
        """Checks that the daemon outlived the test and that it stops cleanly."""
        for app in self._apps:
            app.close()
        if self._should_be_running:
            status = self.process.poll()
            assert status is None, f"the daemon ended with {status} during the test"
            status = self.stop()
            assert status == 0, f"the daemon ended with {status} on SIGTERM"
        elif self._process:
            self.stop(signal.SIGKILL)

    def _answers(self) -> bool:
        status = self.process.poll()
        assert status is None, f"the daemon ended with {status} at its start:\n{self.log}"
        try:
            with App(self.socket_path) as app:
                app.barrier()
        except (FileNotFoundError, ConnectionRefusedError):
            return False
        return True
