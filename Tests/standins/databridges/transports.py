"""Socket.IO for the router, in both revisions.

python-socketio 5 serves Engine.IO 4 only. The vendor's Python libraries speak 3, so that revision's few differences are
written out here, around python-socketio's packet codec.
"""

import asyncio
import json
from collections.abc import Awaitable, Callable
from typing import Any
from urllib.parse import parse_qsl

import socketio  # type: ignore[import-untyped]
from aiohttp import WSMsgType, web

from .message import Message
from .router import Router
from .session import Session

MAX_PAYLOAD = 1_000_000
Admit = Callable[[dict[str, str]], bool | None]
"""Given the query: True for a server library, False for a client, None for an unknown session key."""


class Outbox:
    """Writes one message at a time, so that no event comes between another and its attachment."""

    def __init__(self, write: Callable[[Message], Awaitable[None]]) -> None:
        self._queue: asyncio.Queue[Message] = asyncio.Queue()
        self._task = asyncio.create_task(self._drain(write))

    def put(self, message: Message) -> None:
        self._queue.put_nowait(message)

    async def flush(self) -> None:
        await self._queue.join()

    def close(self) -> None:
        self._task.cancel()

    async def _drain(self, write: Callable[[Message], Awaitable[None]]) -> None:
        while True:
            await write(await self._queue.get())
            self._queue.task_done()


class Revision4:
    def __init__(self, router: Router, admit: Admit, ping_interval: float, ping_timeout: float) -> None:
        self._router = router
        self._admit = admit
        self._links: dict[str, tuple[Session, Outbox]] = {}
        self._server = socketio.AsyncServer(
            async_mode="aiohttp",
            async_handlers=False,
            transports=["websocket"],
            ping_interval=ping_interval,
            ping_timeout=ping_timeout,
            max_http_buffer_size=MAX_PAYLOAD,
        )
        self._server.on("connect", self._connected)
        self._server.on("disconnect", self._disconnected)
        self._server.on("db", self._event)

    async def serve(self, request: web.Request) -> web.StreamResponse:
        response: web.StreamResponse = await self._server.handle_request(request)
        return response

    async def dismiss(self) -> None:
        for sid in list(self._links):
            await self._server.disconnect(sid)

    async def _connected(self, sid: str, environ: dict[str, Any], auth: object = None) -> None:
        query = dict(parse_qsl(environ["QUERY_STRING"]))
        is_server = self._admit(query)
        if is_server is None:
            raise socketio.exceptions.ConnectionRefusedError("unknown session key")
        outbox = Outbox(lambda message: self._server.emit("db", tuple(message), to=sid))
        session = self._router.open(outbox.put, query, is_server)
        self._links[sid] = (session, outbox)
        if session.is_turned_away:
            self._server.start_background_task(self._turn_away, sid, outbox)

    async def _turn_away(self, sid: str, outbox: Outbox) -> None:
        await outbox.flush()
        await self._server.disconnect(sid)

    async def _disconnected(self, sid: str, reason: object = None) -> None:
        session, outbox = self._links.pop(sid)
        outbox.close()
        self._router.close(session)

    async def _event(self, sid: str, *arguments: Any) -> None:
        self._router.receive(self._links[sid][0], _message(list(arguments)))


class Revision3:
    def __init__(self, router: Router, admit: Admit, ping_interval: float, ping_timeout: float) -> None:
        self._router = router
        self._admit = admit
        self._ping_interval = ping_interval
        self._ping_timeout = ping_timeout
        self._sockets: set[web.WebSocketResponse] = set()

    async def dismiss(self) -> None:
        for socket in list(self._sockets):
            await socket.send_str("41")

    async def serve(self, request: web.Request) -> web.StreamResponse:
        socket = web.WebSocketResponse(max_msg_size=MAX_PAYLOAD)
        await socket.prepare(request)
        times = {"pingInterval": int(self._ping_interval * 1000), "pingTimeout": int(self._ping_timeout * 1000)}
        await socket.send_str("0" + json.dumps({"sid": f"{id(socket):x}", "upgrades": [], **times}))
        is_server = self._admit(dict(request.query))
        if is_server is None:
            await socket.send_str('44"unknown session key"')
            return socket
        await socket.send_str("40")
        outbox = Outbox(lambda message: self._write(socket, message))
        session = self._router.open(outbox.put, dict(request.query), is_server)
        self._sockets.add(socket)
        try:
            await (outbox.flush() if session.is_turned_away else self._read(socket, session))
        except (asyncio.TimeoutError, ConnectionError):
            pass
        finally:
            self._sockets.discard(socket)
            outbox.close()
            self._router.close(session)
        return socket

    async def _write(self, socket: web.WebSocketResponse, message: Message) -> None:
        encoded = socketio.packet.Packet(socketio.packet.EVENT, ["db", *message]).encode()
        header, *attachments = encoded if isinstance(encoded, list) else [encoded]
        await socket.send_str("4" + header)
        for attachment in attachments:
            await socket.send_bytes(b"\x04" + attachment)

    async def _read(self, socket: web.WebSocketResponse, session: Session) -> None:
        packet: Any = None
        while True:
            frame = await socket.receive(timeout=self._ping_interval + self._ping_timeout)
            if frame.type == WSMsgType.BINARY and frame.data[:1] == b"\x04":
                if packet.add_attachment(frame.data[1:]):
                    self._router.receive(session, _message(packet.data[1:]))
            elif frame.type != WSMsgType.TEXT or frame.data in ("1", "41"):
                return
            elif frame.data.startswith("2"):
                await socket.send_str("3" + frame.data[1:])
            elif frame.data.startswith(("42", "45")):
                packet = socketio.packet.Packet(encoded_packet=frame.data[1:])
                if not packet.attachment_count:
                    self._router.receive(session, _message(packet.data[1:]))


def _message(arguments: list[Any]) -> Message:
    return Message._make(arguments)  # Raises unless there are exactly sixteen.
