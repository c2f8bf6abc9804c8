"""The stand-in's plain data."""

import time
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass, field
from enum import IntEnum
from typing import Any

Json = dict[str, Any]

HAS_PRESENCE, HAS_BACKLOG, RESUMED = 1, 2, 4
MODES = {"presence": 1 << 16, "publish": 1 << 17, "subscribe": 1 << 18 | 1 << 19}
MODE_NAMES = {"presence": 1 << 16, "publish": 1 << 17, "subscribe": 1 << 18, "presence_subscribe": 1 << 19}
ALL_MODES = sum(MODES.values())
PRESENT, ENTER, LEAVE, UPDATE = 1, 2, 3, 4


class Action(IntEnum):
    HEARTBEAT = 0
    ACK = 1
    NACK = 2
    CONNECTED = 4
    DISCONNECTED = 6
    CLOSE = 7
    CLOSED = 8
    ERROR = 9
    ATTACH = 10
    ATTACHED = 11
    DETACH = 12
    DETACHED = 13
    PRESENCE = 14
    MESSAGE = 15
    SYNC = 16
    AUTH = 17


def now_ms() -> int:
    return int(time.time() * 1000)


class Refusal(Exception):
    """One of Ably's errors. The HTTP status is the code's first three digits unless given."""

    def __init__(self, code: int, message: str, status: int | None = None) -> None:
        super().__init__(message)
        self.status = status or (code // 100 if code < 60000 else 400)
        self.info: Json = {"code": code, "statusCode": self.status, "message": message}


class RateWindow:
    """Counts what happened in the last second."""

    def __init__(self) -> None:
        self._times: deque[int] = deque()

    def admits(self, limit: int) -> bool:
        while self._times and self._times[0] <= now_ms() - 1000:
            self._times.popleft()
        if len(self._times) >= limit:
            return False
        self._times.append(now_ms())
        return True


@dataclass
class Limits:
    """What the server announces and enforces. Times are in milliseconds."""

    max_message_size: int = 65536
    max_inbound_rate: int = 50
    connection_state_ttl: int = 120_000
    max_idle_interval: int = 15_000
    max_frame_rate: int = 2000  # Frames of any kind; past it the connection is closed.
    max_request_rate: int = 50  # REST requests, and token requests apart from them.
    max_channels: int = 200
    max_members: int = 200
    remain_present_for: int = 15_000
    page_size: int = 1000
    sync_page_size: int = 2


@dataclass
class Faults:
    """Each field may be changed at any time."""

    refuse_sockets: bool = False  # The upgrade is answered with 503.
    refuse_connections: Refusal | None = None  # ERROR in place of CONNECTED.
    refuse_resume: bool = False
    lose_continuity: bool = False  # No ATTACHED carries RESUMED.
    silent: bool = False  # Sockets stay open and nothing is written to them.
    ignore_attach: bool = False
    ignore_detach: bool = False
    refuse_attach: Refusal | None = None  # ERROR in place of ATTACHED.
    ignore_publishes: bool = False  # Lost on the way in.
    withhold_acks: bool = False  # Published, but the ACK is lost.
    refuse_publishes: Refusal | None = None
    refuse_history: Refusal | None = None
    refuse_from_serial: bool = False
    refuse_tokens: Refusal | None = None
    drop_deliveries: bool = False  # As when a connection is past its delivery rate.
    wrong_delta_base: bool = False  # For the next delta only.
    clock_offset: int = 0
    internet_down: bool = False
    forbidden_channels: set[str] = field(default_factory=set)


@dataclass
class Identity:
    client_id: str | None
    capability: dict[str, list[str]]
    expires: int | None = None

    def may(self, operation: str, channel: str) -> bool:
        for pattern, operations in self.capability.items():
            matches = channel.startswith(pattern[:-1]) if pattern.endswith("*") else channel == pattern
            if matches and {"*", operation} & set(operations):
                return True
        return False


@dataclass
class Attachment:
    modes: int
    wants_deltas: bool
    delta_base: tuple[str, bytes] | None = None
    dropped: bool = False


@dataclass(eq=False)
class Socket:
    send: Callable[[Json], None]
    close: Callable[[], None]  # After what was already sent.
    cut: Callable[[], None]  # At once.


@dataclass(eq=False)
class Connection:
    id: str
    identity: Identity
    key: str = ""
    echo: bool = True
    socket: Socket | None = None
    lost_at: int = 0
    next_serial: int = 0
    attachments: dict[str, Attachment] = field(default_factory=dict)
    publishes: RateWindow = field(default_factory=RateWindow)
    frames: RateWindow = field(default_factory=RateWindow)

    def send(self, frame: Json) -> None:
        if self.socket:
            self.socket.send(frame)


@dataclass
class Channel:
    name: str
    position: int = 0
    log: deque[tuple[int, Json]] = field(default_factory=lambda: deque(maxlen=100_000))
    members: dict[tuple[str, str], Json] = field(default_factory=dict)
    seen_ids: dict[str, int] = field(default_factory=dict)


def serial_of(position: int) -> str:
    return f"e1@{position:x}"


def position_of(serial: str) -> int:
    return int(serial.rpartition("@")[2], 16)
