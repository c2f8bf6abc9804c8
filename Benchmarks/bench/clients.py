"""What a client spends on one event. A minimal server pours out the daemon's lines faster than any client reads."""

import contextlib
import functools
import json
import os
import socket
import subprocess
import sys
import tempfile
import threading
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path

from bench.rig import PATIENCE, RigError

_ROOT = Path(__file__).resolve().parents[2]
_FIELDS = ("name", "last", "time", "change", "bid", "ask", "min", "max")
_PERIOD = 3000

Command = Callable[[Path, int], list[str | Path]]
"""From the folder of the binaries and a number of updates. Its last line of output shows the last update's `last`."""


@dataclass(frozen=True)
class Feed:
    """Stock quotes. Their names are plain, accented and JSON in turn, and make up the size of a line."""

    line_bytes: int
    updates: int

    def line(self, number: int, last: str) -> bytes:
        values = ("", last, f"09:30:{number % 60:02}", "-0.65", "10.24", "10.26", "9.50", "99.50")
        fields = dict(zip(_FIELDS, values, strict=True))
        update = {"event": "update", "sub": 1, "item": f"item{number % 100}", "snapshot": False}
        update |= {"time": 1_700_000_000_000 + number, "fields": fields, "changed": ["last", "time", "bid", "ask"]}
        piece = ("Acme Holdings plc ", "Société Générale ", '{"bid":10.24,"venue":"XPAR"}')[number % 3]
        repeats = max(1, round((self.line_bytes - len(_encoded(update))) / len(_encoded(piece)[1:-2])))
        fields["name"] = f"[{','.join([piece] * repeats)}]" if piece.startswith("{") else (piece * repeats).strip()
        return _encoded(update)

    def chunks(self, updates: int) -> list[bytes]:
        """Only the final update has `_last_value`, so a client that skips or repeats one does not end on it."""
        period = [self.line(number, f"10.{number % 100:02}") for number in range(min(updates, _PERIOD))]
        rounds, rest = divmod(updates - 1, _PERIOD)
        return [b"".join(period)] * rounds + [b"".join(period[:rest]) + self.line(rest, _last_value(updates))]


def _encoded(value: object) -> bytes:
    return json.dumps(value, ensure_ascii=False, separators=(",", ":")).encode() + b"\n"


def _last_value(updates: int) -> str:
    return f"{updates}.125"


def _serve(listener: socket.socket, chunks: list[bytes]) -> None:
    with contextlib.suppress(OSError), listener.accept()[0] as peer, peer.makefile("rb") as requests:
        for request in map(json.loads, requests):
            peer.sendall(_encoded({"id": request.get("id"), "ok": True, "sub": 1}))
            for chunk in chunks if request["op"] == "subscribe" else ():
                peer.sendall(chunk)


@contextlib.contextmanager
def _serving(chunks: list[bytes]) -> Iterator[str]:
    with tempfile.TemporaryDirectory(prefix="rtb") as folder, socket.socket(socket.AF_UNIX) as listener:
        listener.bind(f"{folder}/socket")
        listener.listen()
        threading.Thread(target=_serve, args=(listener, chunks), daemon=True).start()
        yield listener.getsockname()
        listener.shutdown(socket.SHUT_RDWR)


def _cpu_seconds(command: list[str | Path], feed: Feed, updates: int) -> tuple[float, int]:
    """User and system time of all the client's threads, and the number of lines that it printed."""
    with _serving(feed.chunks(updates)) as path:
        env = {"RTPROXY_SOCKET": path, "PYTHONPATH": str(_ROOT / "clients/python/src")}
        with subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, env=env) as client:
            assert client.stdout
            watchdog = threading.Timer(PATIENCE, client.kill)
            watchdog.start()
            try:
                lines, tail = 0, b""
                while output := os.read(client.stdout.fileno(), 1 << 20):
                    lines, tail = lines + output.count(b"\n"), tail[-2 * feed.line_bytes :] + output
                _, status, usage = os.wait4(client.pid, 0)
            finally:
                watchdog.cancel()
                client.kill()
    if status != 0 or _last_value(updates).encode() not in tail.rstrip().rpartition(b"\n")[2]:
        raise RigError(f"{command} did not end on update {updates}: wait status {status}, output {tail[-300:]!r}")
    return usage.ru_utime + usage.ru_stime, lines


def _microseconds(command: Command, feed: Feed, binaries: Path) -> float:
    """A run of one update gives the cost of starting, which is left out."""
    starting, first_lines = _cpu_seconds(command(binaries, 1), feed, 1)
    total, lines = _cpu_seconds(command(binaries, feed.updates + 1), feed, feed.updates + 1)
    if lines - first_lines != (feed.updates if command in (_CSV, _TEXT) else 0):
        raise RigError(f"{command(binaries, feed.updates + 1)} printed {lines} lines")
    return (total - starting) / feed.updates * 1e6


def _python(style: str) -> Command:
    return lambda _, updates: [sys.executable, _ROOT / "Benchmarks/clients/readers.py", style, str(updates)]


def _swift(binaries: Path, updates: int) -> list[str | Path]:
    return [binaries / "bench-client", str(updates)]


def _rtctl(style: str) -> Command:
    subscribe = ["subscribe", "prices", "item0", "--fields", ",".join(_FIELDS), style]
    return lambda binaries, updates: [binaries / "rtctl", *subscribe, "--count", str(updates)]


_CSV, _TEXT = _rtctl("--csv"), _rtctl("--text")
_COMMANDS = {
    "bare": ("Bare Python loop", _python("bare")),
    "python": ("Python, blocking", _python("blocking")),
    "asyncio": ("Python, asyncio", _python("asyncio")),
    "swift": ("Swift", _swift),
    "csv": ("`rtctl subscribe --csv`", _CSV),
    "text": ("`rtctl subscribe --text`", _TEXT),
}
_FEEDS = {"": Feed(250, 240_000), "-x10": Feed(2500, 90_000)}

CLIENTS: dict[str, tuple[str, Callable[[Path], float]]] = {
    f"client-{name}{suffix}": (f"{title}, {feed.line_bytes:,} bytes", functools.partial(_microseconds, command, feed))
    for suffix, feed in _FEEDS.items()
    for name, (title, command) in _COMMANDS.items()
}
"""By row: its title, and its CPU µs per event given the folder of the binaries. Each size begins with its baseline."""
