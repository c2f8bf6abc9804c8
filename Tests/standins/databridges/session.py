"""One connected library, as the router knows it."""

from collections import deque
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from .message import Message


@dataclass
class Seat:
    """A session's place in a channel."""

    sid: str
    listens: bool
    may_publish: bool
    info: dict[str, Any]

    @property
    def sysid(self) -> str:
        return str(self.info.get("sysid", ""))


@dataclass(eq=False)
class Session:
    id: str
    emit: Callable[[Message], None]
    query: dict[str, str]
    is_server: bool
    seats: dict[str, Seat] = field(default_factory=dict)
    rpc_servers: set[str] = field(default_factory=set)
    joining: set[tuple[bool, str]] = field(default_factory=set)  # Whether it is an RPC server, and the name.
    is_turned_away: bool = False
    recent: deque[float] = field(default_factory=deque)

    @property
    def description(self) -> str:
        return f"{self.id}#{self.query.get('libtype')}#127.0.0.1#::1"

    @property
    def has_functions(self) -> bool:
        return self.query.get("cf", "").lower() in ("true", "1")

    def answer(self, request: Message, result: str) -> None:
        self.emit(Message(request.kind, result, sid=request.sid, fenceid=request.fenceid))
