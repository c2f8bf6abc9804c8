"""One program in the middle, with the load generator on both sides of it."""

import contextlib
import json
import re
import resource
import socket
import subprocess
import tempfile
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from bench.feeds import WINDOW, Feed
from bench.programs import TOKEN, Door, Launch, Tools, prepare, prepare_relay

PATIENCE = 120
BURST = 100


class RigError(Exception):
    pass


@dataclass(frozen=True)
class Shape:
    readers: int
    items_per_reader: int | None = None
    """All of the feed's, unless it is given."""
    door: Door | None = None
    relays: int = 0
    """So many daemons come in by `door`, and the readers are dealt out among them."""


@dataclass(frozen=True)
class Step:
    """What one command of the load generator did, and the processor time that it cost the program in the middle."""

    cpu_seconds: float
    seconds: float
    updates: int
    deliveries: int
    microseconds: list[float] = field(default_factory=list)


class Rig:
    def __init__(self, program: str, pid: int, address: str, load: subprocess.Popen[str]) -> None:
        self.program = program
        self.pid = pid
        self.address = address
        self.relay_pids: list[int] = []
        self._load = load
        self._answer()
        self._descriptors = 0

    def join(self) -> Step:
        self._descriptors = self._open_descriptors()
        return self._command("join")

    def feed(self, updates: int, seconds: float = PATIENCE, window: int = WINDOW, burst: int = BURST) -> Step:
        return self._command(f"feed {updates} {seconds} {window} {burst}")

    def latency(self, updates: int, seconds: float) -> Step:
        return self._command(f"latency {updates} {seconds}")

    def pour(self, updates: int) -> None:
        self._command(f"pour {updates}")

    def leave(self) -> None:
        self._command("leave")
        wait_until(lambda: self._open_descriptors() <= self._descriptors, "the readers' sockets to be closed")

    def cpu_seconds(self) -> float:
        return _cpu_seconds(self.pid)

    def relays_cpu_seconds(self) -> float:
        return sum(map(_cpu_seconds, self.relay_pids))

    def mebibytes(self, measure: str) -> float:
        """A size from /proc/PID/status, such as VmRSS for now or VmHWM for the peak."""
        return _number(Path(f"/proc/{self.pid}/status"), measure) / 1024

    def wake_ups(self) -> int:
        return sum(_number(task, "voluntary_ctxt_switches") for task in Path(f"/proc/{self.pid}").glob("task/*/status"))

    def _open_descriptors(self) -> int:
        return sum(1 for _ in Path(f"/proc/{self.pid}/fd").iterdir())

    def _command(self, command: str) -> Step:
        before = self.cpu_seconds()
        print(command, file=self._load.stdin, flush=True)
        answer = self._answer()
        return Step(self.cpu_seconds() - before, **json.loads(answer))

    def _answer(self) -> str:
        assert self._load.stdout and self._load.stderr
        answer: str = self._load.stdout.readline()
        if not answer.endswith("\n"):
            raise RigError(self._load.stderr.read().strip())
        return answer


@contextlib.contextmanager
def running(
    program: str,
    feed: Feed,
    shape: Shape,
    tools: Tools,
    env: Mapping[str, str] | None = None,
    wrapper: Sequence[str] = (),
) -> Iterator[Rig]:
    """`env` is the program's whole environment, and `wrapper` a command to run it under."""
    most_files = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    resource.setrlimit(resource.RLIMIT_NOFILE, (most_files, most_files))
    with contextlib.ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="rtb")))
        upstream = stack.enter_context(socket.create_server(("127.0.0.1", 0)))
        launch = prepare(program, feed, tools, folder, upstream.getsockname()[1], shape.door)
        log = stack.enter_context((folder / "log").open("w"))
        relays = [prepare_relay(tools, folder / f"relay{number}", launch) for number in range(shape.relays)]

        def start(launch: Launch) -> int:
            process = subprocess.Popen([*wrapper, *launch.command], stdout=log, stderr=log, env=env or {})
            stack.enter_context(process)
            # A profiler writes its results only if it is asked to stop.
            stack.callback(process.terminate if wrapper else process.kill)
            wait_until(lambda: process.poll() is not None or _listens(launch.address), "it to listen")
            if process.returncode is not None:
                raise RigError(f"it ended with status {process.returncode}")
            return process.pid

        try:
            pid = start(launch)
            feed.write(folder / "feed")
            protocol = feed.protocol or ("redis" if program == "valkey" else program)
            items_per_reader = shape.items_per_reader or len(feed.snapshots)
            addresses = ",".join(place.address for place in relays or [launch])
            arguments = [protocol, addresses, upstream.fileno(), folder / "feed", shape.readers, items_per_reader]
            load = subprocess.Popen(
                [tools.folder / "load", *map(str, arguments), *([launch.url] if launch.url and not relays else [])],
                env={"TOKEN": TOKEN} if program == "rtproxyd" else {},
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=subprocess.PIPE,
                text=True,
                pass_fds=[upstream.fileno()],
            )
            stack.enter_context(load)
            stack.callback(load.kill)
            rig = Rig(program, pid, launch.address, load)
            # The hub has its session by now, so that no reader hears of an outage.
            rig.relay_pids = list(map(start, relays))
            yield rig
        except RigError as error:
            raise RigError(f"{program}: {error}\n{(folder / 'log').read_text()[-2000:]}") from None


def _cpu_seconds(pid: int) -> float:
    """User and system time of all threads, from the clock that clock_getcpuclockid(3) would give."""
    return time.clock_gettime(~pid << 3 | 2)


def _number(status: Path, key: str) -> int:
    return int(re.findall(rf"^{key}:\s*(\d+)", status.read_text(), re.MULTILINE)[0])


def _listens(address: str) -> bool:
    is_path = address.startswith("/")
    with socket.socket(socket.AF_UNIX if is_path else socket.AF_INET) as probe:
        return probe.connect_ex(address if is_path else ("127.0.0.1", int(address))) == 0


def wait_until(condition: Callable[[], bool], what: str) -> None:
    deadline = time.monotonic() + PATIENCE
    while not condition():
        if time.monotonic() > deadline:
            raise RigError(f"waited in vain for {what}")
        time.sleep(0.01)
