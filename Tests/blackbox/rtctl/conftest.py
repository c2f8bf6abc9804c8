import contextlib
import shlex
import subprocess

import pytest
from harness import PATIENCE, binary, clean_environment, server_table, wait_until
from harness.streams import Journal
from standins.ably.server import AblyStandIn
from standins.databridges import StandIn


@pytest.fixture
def start_rtctl():
    """Starts rtctl with pipes, for a test that reads it while it runs."""
    with contextlib.ExitStack() as cleanup:

        def start(daemon, *arguments):
            command = [binary("rtctl"), "--socket", daemon.socket_path, *map(str, arguments)]
            pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
            process = subprocess.Popen(command, **pipes, encoding="utf-8", env=clean_environment())
            cleanup.callback(process.wait)
            cleanup.callback(process.kill)
            return process

        yield start


@pytest.fixture
def ably():
    with AblyStandIn() as running:
        yield running


@pytest.fixture
def chat(ably, start_daemon):
    daemon = start_daemon(server_table("chat", protocol="ably", address=ably.address, key=ably.key))
    daemon.wait_for_state("chat")
    return daemon


@pytest.fixture
def router():
    with StandIn() as running:
        yield running


@pytest.fixture
def jobs(router, start_daemon):
    keys = {"appKey": router.router.app_key, "appSecret": router.router.app_secret, "maxSendRate": 1000}
    daemon = start_daemon(server_table("jobs", protocol="databridges", address=router.address, **keys))
    daemon.wait_for_state("jobs")
    return daemon


@pytest.fixture
def journal(start_prices, lightstreamer, folder):
    (folder / "state").mkdir()
    return Journal(start_prices, lightstreamer, folder / "state")


class Terminal:
    """A tmux server of its own, with one pane."""

    def __init__(self, folder):
        self.socket = folder / "tmux"

    def tmux(self, *arguments, check=True):
        command = ["tmux", "-u", "-f", "/dev/null", "-S", self.socket, *map(str, arguments)]
        env = clean_environment({"LC_ALL": "C.UTF-8", "NO_COLOR": "", "SHELL": "/bin/sh", "LINES": "7"})
        return subprocess.run(command, env=env, capture_output=True, encoding="utf-8", timeout=PATIENCE, check=check)

    def run(self, daemon, *arguments, env=()):
        """Runs rtctl, and then shows its exit status and whether the terminal echoes again."""
        command = shlex.join(["env", *env, binary("rtctl"), "--socket", str(daemon.socket_path), *arguments])
        script = f"trap : INT; {command}; echo exit=$? $(stty -a | grep -ow -- '-\\?echo'); exec cat"
        self.tmux("new-session", "-d", "-x", 100, "-y", 30, script)

    def screen(self, styled=False):
        return self.tmux("capture-pane", "-p", *(["-e"] if styled else [])).stdout

    def wait_for(self, *texts, styled=False):
        def shown():
            self.last = self.screen(styled)
            return self.last if all(text in self.last for text in texts) else None

        try:
            return wait_until(shown, repr(texts))
        except AssertionError as error:
            raise AssertionError(f"{error}; the screen:\n{self.last}") from None


@pytest.fixture
def terminal(folder):
    terminal = Terminal(folder)
    yield terminal
    terminal.tmux("kill-server", check=False)
