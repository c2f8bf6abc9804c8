"""What one program spends on an update on Lightstreamer's SDK, and unchanged through rtproxyd."""

import contextlib
import statistics
import subprocess
import sys
import tempfile
import threading
import time
from dataclasses import dataclass
from pathlib import Path

from harness import ROOT, Daemon, clean_environment
from harness.vendors import table_for
from standins.background import Background
from standins.lightstreamer import LightstreamerServer

from bench.paths import COST
from bench.rig import PATIENCE, RigError
from bench.rows import Figures

VENDORS, OURS = "SDK", "rtproxy"
_ITEMS = [f"item{number}" for number in range(100)]
_STEADY = {"name": "Acme Holdings plc", "change": "-0.65", "min": "9.50", "max": "99.50"}


@dataclass(frozen=True)
class Bursts:
    title: str
    size: int
    count: int
    pause_seconds: float


SDK_ROWS = {
    "sdk": Bursts("Bursts of 1,000 updates", 1000, 10, 0.5),
    "sdk-100": Bursts("Bursts of 100", 100, 50, 0.1),
    "sdk-1": Bursts("One update at a time", 1, 2000, 0.002),
}


def _quote(number: int) -> dict[str, str]:
    return {
        "last": str(number),
        "time": f"09:30:{number % 59:02}",
        "bid": f"10.{number % 97}",
        "ask": f"11.{number % 89}",
    }


def _publish(server: LightstreamerServer, numbers: range) -> None:
    for number in numbers:
        server.publish(_ITEMS[number % len(_ITEMS)], _STEADY | _quote(number))


def microseconds(sdk: str, bursts: Bursts) -> float:
    with contextlib.ExitStack() as stack:
        background = stack.enter_context(Background())
        server = background.call(LightstreamerServer)
        address = background.call(server.start)
        stack.callback(background.call, server.stop)
        background.call(_publish, server, range(-len(_ITEMS), 0))

        command: list[str | Path] = [sys.executable]
        if sdk == OURS:
            folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="rtb")))
            daemon = Daemon(folder, table_for("lightstreamer", address, "prices"))
            stack.callback(daemon.finish)
            daemon.start()
            command += ["-m", "rtproxy.run", "--socket", daemon.socket_path]
        updates, fields = bursts.size * bursts.count, ",".join(_STEADY | _quote(0))
        command += [ROOT / "Benchmarks/clients/sdk_reader.py", address, str(updates), fields, *_ITEMS]
        env = clean_environment({"PYTHONPATH": str(ROOT / "clients/python/src"), "RTPROXY_SERVER": "prices"})
        log = stack.enter_context(tempfile.NamedTemporaryFile())
        program = stack.enter_context(subprocess.Popen(command, stdout=subprocess.PIPE, stderr=log, text=True, env=env))
        stack.callback(program.kill)
        watchdog = threading.Timer(PATIENCE, program.kill)
        watchdog.start()
        stack.callback(watchdog.cancel)

        assert program.stdout
        program.stdout.readline()
        for first in range(0, updates, bursts.size):
            background.call(_publish, server, range(first, first + bursts.size))
            time.sleep(bursts.pause_seconds)
        result = program.stdout.readline().split()
        if result[1:] != [str(sum(range(updates)))]:
            raise RigError(f"the program on {sdk} did not get each update once: {Path(log.name).read_text()[-2000:]}")
        return float(result[0]) / updates * 1e6


def measure_sdks(bursts: Bursts, rounds: int) -> dict[str, Figures]:
    """The two take turns, so that a disturbance does not fall on one of them alone."""
    runs = [{sdk: microseconds(sdk, bursts) for sdk in (VENDORS, OURS)} for _ in range(rounds)]
    return {sdk: {COST: statistics.median(run[sdk] for run in runs)} for sdk in (VENDORS, OURS)}
