"""What the router does with each message: sessions, channels, presence and the rate limit."""

import asyncio
import itertools
import json
import time
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import jwt

from .calls import Calls
from .message import Kind, Message, now_ms
from .session import Seat, Session

APP_KEY = "stand-in-app-key"
APP_SECRET = "test-secret-0123456789abcdef0123456789"

RATE_LIMITED = (Kind.PUBLISH, Kind.RPC_CALL, Kind.CHANNEL_CALL)
JOINS = (Kind.SUBSCRIBE, Kind.CONNECT, Kind.RPC_CONNECT)
SERVERS_ONLY = (Kind.RPC_REGISTER, Kind.SERVER_SUBSCRIBE, Kind.SERVER_PUBLISH, Kind.SERVER_SEND, Kind.FUNCTION_CALL)


def has_presence(name: str) -> bool:
    return name.lower().startswith(("prs:", "sys:"))


@dataclass
class Router:
    """Tests change the settings at any time, and read `received` and `discarded`."""

    app_key: str = APP_KEY
    app_secret: str = APP_SECRET
    rate_limit: int | None = 10
    # Clients of the account at a time. A session whose link has died counts until its heartbeat is overdue.
    connection_limit: int | None = None
    # Seconds that a client's join takes. The same join again meanwhile gets `fail_error`.
    join_delay: float = 0.02
    refused_names: set[str] = field(default_factory=set)
    failing_names: set[str] = field(default_factory=set)  # They get `fail_error`, the fault in the vendor's network.
    ignored_kinds: set[int] = field(default_factory=set)
    sessions: dict[str, Session] = field(default_factory=dict)
    received: deque[tuple[str, Message]] = field(default_factory=lambda: deque(maxlen=100_000))
    discarded: int = 0

    def __post_init__(self) -> None:
        self.calls = Calls(self.sessions)
        self._numbers = itertools.count(1)

    def open(self, emit: Callable[[Message], None], query: dict[str, str], is_server: bool) -> Session:
        session = Session(f"session{next(self._numbers)}", emit, query, is_server)
        clients = sum(not other.is_server for other in self.sessions.values())
        if not is_server and self.connection_limit is not None and clients >= self.connection_limit:
            emit(Message(Kind.SYSTEM, "concurrent_connection_limit"))
            session.is_turned_away = True
            return session
        self.sessions[session.id] = session
        emit(Message(Kind.SYSTEM, "connection:success", payload=session.id.encode(), t1=now_ms()))
        return session

    def close(self, session: Session) -> None:
        for name in list(session.seats):
            self._unseat(session, name)
        self.sessions.pop(session.id, None)
        self.calls.session_closed(session)

    def receive(self, session: Session, message: Message) -> None:
        self.received.append((session.id, message))
        if session.is_turned_away:
            return
        if message.kind in self.ignored_kinds or (message.kind in SERVERS_ONLY and not session.is_server):
            return
        if message.kind in RATE_LIMITED and self._is_too_fast(session):
            self.discarded += 1
            session.emit(Message(Kind.SYSTEM, "socket_ratelimit_exceeded", payload=b"too fast"))
            return
        if message.kind in JOINS and self.join_delay:
            self._start_join(session, message)
        else:
            self._handle(session, message)

    def _start_join(self, session: Session, request: Message) -> None:
        key = (request.kind == Kind.RPC_CONNECT, request.fenceid)
        if key in session.joining:
            return session.answer(request, "fail_error")

        def finish() -> None:
            session.joining.remove(key)
            if session.id in self.sessions:
                self._handle(session, request)

        session.joining.add(key)
        asyncio.get_running_loop().call_later(self.join_delay, finish)

    def _handle(self, session: Session, message: Message) -> None:
        match message.kind:
            case kind if kind in JOINS and message.fenceid in self.failing_names:
                session.answer(message, "fail_error")
            case Kind.SYSTEM if message.subject == "rttping":
                session.emit(Message(Kind.SYSTEM, "rttpong", t1=message.t1))
            case Kind.SUBSCRIBE | Kind.CONNECT | Kind.SERVER_SUBSCRIBE:
                self._join(session, message)
            case Kind.LEAVE | Kind.SERVER_LEAVE:
                self._leave(session, message)
            case Kind.PUBLISH:
                self._client_publish(session, message)
            case Kind.SERVER_PUBLISH:
                self._deliver(message, lambda other: other.id != message.sid)
            case Kind.SERVER_SEND:
                self._deliver(message, lambda other: other.id == message.sid)
            case Kind.RPC_CONNECT:
                admitted = self._claims(session, message) is not None
                if admitted:
                    session.rpc_servers.add(message.fenceid)
                session.answer(message, "success" if admitted else "access_denied")
            case Kind.CHANNEL_CALL:
                self._channel_call(session, message)
            case _:
                self.calls.receive(session, message)

    def publish(self, channel: str, event: str, data: str | bytes, seqno: str | None = None) -> None:
        payload = data.encode() if isinstance(data, str) else data
        self._deliver(Message(Kind.PUBLISH, event, payload=payload, fenceid=channel, seqno=seqno), lambda _: True)

    def notify(self, subject: str, text: str = "") -> None:
        for session in self.sessions.values():
            session.emit(Message(Kind.SYSTEM, subject, payload=text.encode()))

    def messages(self, *kinds: int) -> list[Message]:
        return [message for _, message in self.received.copy() if message.kind in kinds]

    def _is_too_fast(self, session: Session) -> bool:
        now = time.monotonic()
        while session.recent and now - session.recent[0] >= 1:
            session.recent.popleft()
        if self.rate_limit is not None and len(session.recent) >= self.rate_limit:
            return True
        session.recent.append(now)
        return False

    def _claims(self, session: Session, request: Message) -> dict[str, Any] | None:
        """The rights that the request's token gives, or None if it is refused."""
        if request.fenceid in self.refused_names:
            return None
        if session.is_server or ":" not in request.fenceid:
            return {"pub": True}
        try:
            claims: dict[str, Any] = jwt.decode(request.text, self.app_secret, algorithms=["HS256"])
        except jwt.InvalidTokenError:
            return None
        return claims if (claims.get("sid"), claims.get("cname")) == (session.id, request.fenceid) else None

    def _join(self, session: Session, request: Message) -> None:
        name = request.fenceid
        claims = self._claims(session, request)
        if claims is None:
            return session.answer(request, "access_denied")
        if name in session.seats or (request.kind == Kind.CONNECT and name.lower().startswith("sys:")):
            return session.answer(request, "fail_error")
        seat = Seat(request.sid, request.kind != Kind.CONNECT, bool(claims.get("pub")), claims.get("conn_info") or {})
        session.answer(request, "success")
        for other, other_seat in self._seated(name):
            self._announce(Kind.JOINED, name, about=(other, other_seat), to=(session, seat))
            self._announce(Kind.JOINED, name, about=(session, seat), to=(other, other_seat))
        session.seats[name] = seat

    def _leave(self, session: Session, request: Message) -> None:
        seat = session.seats.get(request.fenceid)
        if seat is None or seat.sid != request.sid:
            return session.answer(request, "fail_error")
        self._unseat(session, request.fenceid)
        session.answer(request, "success")

    def _unseat(self, session: Session, name: str) -> None:
        seat = session.seats.pop(name)
        for other in self._seated(name):
            self._announce(Kind.LEFT, name, about=(session, seat), to=other)

    def _seated(self, name: str) -> list[tuple[Session, Seat]]:
        return [(session, session.seats[name]) for session in self.sessions.values() if name in session.seats]

    def _announce(self, kind: Kind, name: str, about: tuple[Session, Seat], to: tuple[Session, Seat]) -> None:
        member, seat = about
        if has_presence(name) and not member.is_server:
            source = f"{member.description}#{seat.sysid}"
            info = json.dumps(seat.info, separators=(",", ":"))
            to[0].emit(Message(kind, sid=to[1].sid, fenceid=name, sourceid=source, sourceip=info))

    def _client_publish(self, session: Session, message: Message) -> None:
        seat = session.seats.get(message.fenceid)
        if seat is None or not seat.may_publish:
            self.discarded += 1
            return
        if has_presence(message.fenceid):
            message = message._replace(sourceid=seat.sysid, sourceip=session.id)
        self._deliver(message, lambda _: True)

    def _deliver(self, message: Message, is_addressed: Callable[[Session], bool]) -> None:
        listeners = self._seated(message.fenceid)
        if message.fenceid.lower().startswith("sys:"):
            listeners += self._seated("sys:*")
        for session, seat in listeners:
            if seat.listens and is_addressed(session):
                session.emit(message._replace(kind=Kind.PUBLISH, sid=seat.sid, t1=now_ms()))

    def _channel_call(self, session: Session, call: Message) -> None:
        if call.fenceid not in session.seats or call.subject != "channelMemberList":
            return session.emit(Message(Kind.RPC_REPLY, rsub="AD_48621", sid=call.sid, rspend=True))
        members = json.dumps([seat.sysid for _, seat in self._seated(call.fenceid)])
        session.emit(Message(Kind.RPC_REPLY, sid=call.sid, payload=members.encode(), rspend=True))
