"""Builds the native tools, and says how to start each program in the middle."""

import enum
import getpass
import os
import subprocess
from dataclasses import dataclass
from pathlib import Path

from harness.ports import free_port
from standins.certificates import self_signed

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
TOKEN = "the-benchmarks-own-token-0123456789"


class Door(enum.Enum):
    """How readers come in over HTTP."""

    WEBSOCKET = "WebSocket"
    TLS = "WebSocket over TLS"
    EVENTS = "Server-Sent Events"


@dataclass(frozen=True)
class Tools:
    """`folder` holds the native tools, and the peers in its subfolder `peers`."""

    folder: Path
    daemon: Path

    def build(self) -> None:
        self.folder.mkdir(parents=True, exist_ok=True)
        self._compile("load", sorted(SOURCES.glob("load/*.c")), "-lssl", "-lcrypto")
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
    url: str = ""
    """Where the readers come in, if not at `address`."""


def prepare(
    program: str, feed: Feed, tools: Tools, folder: Path, upstream_port: int, door: Door | None = None
) -> Launch:
    """Writes the program's configuration. The peers store only streams, and their limits let them lose nothing."""
    path = str(folder / "socket")
    config = folder / "config"
    match program:
        case "rtproxyd":
            stream = f'stateDirectory = "{folder}/state"\n[streams.{STREAM}]\nkeepSize = "64GiB"\n{feed.stream}'
            listener, url = _daemon_listener(door, folder) if door else ("", "")
            server = _daemon_configuration(feed, folder, upstream_port)
            config.write_text((stream if feed.stream else "") + server + listener)
            config.chmod(0o600)
            return Launch([tools.daemon, "--config", config, "--socket", path], path, url)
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
            port = free_port()
            listener, url = _nats_listener(door, folder) if door else ("", "")
            config.write_text(f'listen: 127.0.0.1:{port}\nmax_pending: 1GB\nwrite_deadline: "120s"\n{listener}')
            return Launch([tools.peer(program), "--config", config], str(port), url)
        case "mosquitto":
            config.write_text(
                f"listener 0 {path}\nallow_anonymous true\nuser {getpass.getuser()}\n"
                "max_queued_messages 0\nsys_interval 0\nconnection_messages false\n"
            )
            return Launch([tools.peer(program), "-c", config], path)
        case _:
            return Launch([tools.folder / "copy-loop", path], path)


def prepare_relay(tools: Tools, path: Path, hub: Launch) -> Launch:
    """A daemon that reads the feed at the hub's WebSocket, and whose own socket is `path`."""
    config = path.with_suffix(".toml")
    address = hub.url.removesuffix("/v1/socket")
    config.write_text(f'[servers.{SERVER}]\nprotocol = "rtproxy"\naddress = "{address}"\ntoken = "{TOKEN}"\n')
    config.chmod(0o600)
    return Launch([tools.daemon, "--config", config, "--socket", path], str(path))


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


def _daemon_listener(door: Door, folder: Path) -> tuple[str, str]:
    """What follows the server's table, and the readers' URL."""
    port = free_port()
    text = f'allow = [{{ token = "reader", grant = ["subscribe"] }}]\n[tokens.reader]\ntoken = "{TOKEN}"\n'
    text += f'[http]\nlisten = "127.0.0.1:{port}"\n'
    if door is Door.TLS:
        return text + 'certFile = "{}"\nkeyFile = "{}"\n'.format(
            *_certificate(folder)
        ), f"wss://127.0.0.1:{port}/v1/socket"
    return text, f"http://127.0.0.1:{port}/v1/events" if door is Door.EVENTS else f"ws://127.0.0.1:{port}/v1/socket"


def _nats_listener(door: Door, folder: Path) -> tuple[str, str]:
    """NATS has no Server-Sent Events, so its WebSocket stands in for them."""
    port, scheme, tls = free_port(), "ws", "no_tls: true"
    if door is Door.TLS:
        scheme, tls = "wss", 'tls {{ cert_file: "{}", key_file: "{}" }}'.format(*_certificate(folder))
    return f"websocket {{\nlisten: 127.0.0.1:{port}\n{tls}\n}}\n", f"{scheme}://127.0.0.1:{port}/"


def _certificate(folder: Path) -> tuple[Path, Path]:
    """The files of a certificate and of its key."""
    return self_signed(folder)[1], folder / "key.pem"
