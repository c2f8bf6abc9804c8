"""Builds the native tools, and says how to start each program in the middle."""

import getpass
import os
import socket
import subprocess
from dataclasses import dataclass
from pathlib import Path

from bench.feeds import SERVER, STREAM, Feed

SOURCES = Path(__file__).resolve().parents[1]
PEERS = ("redis", "valkey", "nats", "mosquitto")
PROGRAMS = ("rtproxyd", *PEERS, "copy")
TITLES = {
    "rtproxyd": "rtproxyd",
    "redis": "Redis",
    "valkey": "Valkey",
    "nats": "NATS",
    "mosquitto": "mosquitto",
    "copy": "copy loop",
}


@dataclass(frozen=True)
class Tools:
    """`folder` holds the native tools, and the peers in its subfolder `peers`."""

    folder: Path
    daemon: Path

    def build(self) -> None:
        self.folder.mkdir(parents=True, exist_ok=True)
        self._compile("load", sorted(SOURCES.glob("load/*.c")), "-lcrypto")
        self._compile("copy-loop", [SOURCES / "copy-loop.c"])
        self._compile("count-allocations.so", [SOURCES / "count-allocations.c"], "-shared", "-fPIC")

    def peer(self, name: str) -> Path:
        return self.folder / "peers" / (name if name == "mosquitto" else f"{name}-server")

    def has(self, program: str) -> bool:
        """Valkey is the only one that a machine may be unable to install."""
        return program != "valkey" or self.peer(program).exists()

    def _compile(self, name: str, sources: list[Path], *flags: str) -> None:
        output = self.folder / name
        newest = max(path.stat().st_mtime for path in SOURCES.glob("**/*.[ch]"))
        if not output.exists() or output.stat().st_mtime < newest:
            compiler = os.environ.get("CC", "clang")
            subprocess.run([compiler, "-O2", "-Wall", "-Wextra", "-o", output, *sources, *flags], check=True)


@dataclass(frozen=True)
class Launch:
    command: list[str | Path]
    address: str
    """The path of a Unix socket, or a port on loopback."""


def prepare(program: str, feed: Feed, tools: Tools, folder: Path, upstream_port: int) -> Launch:
    """Writes the program's configuration. The peers store only streams, and their limits let them lose nothing."""
    path = str(folder / "socket")
    config = folder / "config"
    match program:
        case "rtproxyd":
            stream = f'stateDirectory = "{folder}/state"\n[streams.{STREAM}]\nkeepSize = "64GiB"\n{feed.stream}'
            config.write_text((stream if feed.stream else "") + _daemon_configuration(feed, folder, upstream_port))
            return Launch([tools.daemon, "--config", config, "--socket", path], path)
        case "redis" | "valkey":
            # A rewrite of the file would run in another process, whose time is not counted.
            synced = "appendonly yes\nappendfsync always\nauto-aof-rewrite-percentage 0\n"
            config.write_text(
                f'port 0\nunixsocket {path}\nsave ""\ndir {folder}\nclient-output-buffer-limit pubsub 0 0 0\n'
                # A hash then stays in its compact form, which is the fastest to read whole.
                f"hash-max-listpack-value 4096\n{synced if feed.protocol == 'redis-stream' else ''}"
            )
            return Launch([tools.peer(program), config], path)
        case "nats":
            port = _free_port()
            config.write_text(f'listen: 127.0.0.1:{port}\nmax_pending: 1GB\nwrite_deadline: "120s"\n')
            return Launch([tools.peer(program), "--config", config], str(port))
        case "mosquitto":
            config.write_text(
                f"listener 0 {path}\nallow_anonymous true\nuser {getpass.getuser()}\n"
                "max_queued_messages 0\nsys_interval 0\nconnection_messages false\n"
            )
            return Launch([tools.peer(program), "-c", config], path)
        case _:
            return Launch([tools.folder / "copy-loop", path], path)


def _daemon_configuration(feed: Feed, folder: Path, upstream_port: int) -> str:
    server = f'[servers.{SERVER}]\nprotocol = "{feed.protocol}"\n'
    address = f'address = "http://127.0.0.1:{upstream_port}"\n'
    match feed.protocol:
        case "lightstreamer":
            return f'{server}{address}forcedTransport = "WS-STREAMING"\nconnectTimeout = 120\n'
        case "ably":
            return f'{server}{address}token = "benchmark"\nrealtimeRequestTimeout = 120\n'
        case "databridges":
            return f'{server}{address}appKey = "benchmark"\nconnectionTimeout = 120\nminUptime = 0\nmaxSendRate = 1e6\n'
        case _:
            (folder / "recording").write_text(feed.recording, encoding="utf-8")
            return f'{server}file = "recording"\nspeed = "max"\nstartDelay = 0\nloop = {str(feed.loops).lower()}\n'


def _free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return int(probe.getsockname()[1])
