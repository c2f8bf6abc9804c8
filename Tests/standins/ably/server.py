"""The listening server. It runs on a thread of its own, so that tests can stay synchronous."""

import asyncio
import base64
import contextlib
import json
import ssl
import threading
from collections import deque
from collections.abc import Callable, Coroutine, Iterator
from dataclasses import dataclass
from typing import Any, TypeVar

from aiohttp import WSMsgType, web

from .auth import KEY, Authority
from .channels import Channels
from .model import ENTER, Action, Connection, Faults, Json, Limits, Refusal, Socket
from .realtime import Realtime
from .rest import Rest, refusals

T = TypeVar("T")


@dataclass
class SeenRequest:
    method: str
    path: str
    query: dict[str, str]
    headers: dict[str, str]
    status: int


class AblyStandIn:
    """`with AblyStandIn() as ably:` listens on loopback at `ably.address`."""

    def __init__(
        self, port: int = 0, key: str = KEY, limits: Limits | None = None, tls: ssl.SSLContext | None = None
    ) -> None:
        self.port, self.key, self.limits, self.faults = port, key, limits or Limits(), Faults()
        self.authority = Authority(key, self.faults)
        self.channels = Channels(self.authority, self.limits, self.faults)
        self.realtime = Realtime(self.channels)
        self._requests: deque[SeenRequest] = deque(maxlen=100_000)
        self._tls = tls
        self._loop = asyncio.new_event_loop()
        self._thread = threading.Thread(target=self._loop.run_forever, daemon=True)

    @property
    def address(self) -> str:
        return f"{'https' if self._tls else 'http'}://127.0.0.1:{self.port}"

    @contextlib.contextmanager
    def frozen(self) -> Iterator[None]:
        """It answers nothing inside the block."""
        thawed = threading.Event()
        self._loop.call_soon_threadsafe(thawed.wait)
        try:
            yield
        finally:
            thawed.set()

    def __enter__(self) -> "AblyStandIn":
        self._thread.start()
        self._run(self._start())
        return self

    def __exit__(self, *_: object) -> None:
        self.cut()
        self._run(self._stop())
        self._loop.call_soon_threadsafe(self._loop.stop)
        self._thread.join()
        self._loop.close()

    def call(self, action: Callable[[], T]) -> T:
        """Runs `action` on the server's thread."""

        async def run() -> T:
            return action()

        return self._run(run())

    # What other clients do.

    def publish(self, channel: str, data: Any, name: str | None = None, **fields: Any) -> None:
        message: Json = {"name": name, "data": data}
        if isinstance(data, bytes):
            message |= {"data": base64.b64encode(data).decode(), "encoding": "base64"}
        elif isinstance(data, dict | list):
            message |= {"data": json.dumps(data), "encoding": "json"}
        self.call(lambda: self.channels.publish(channel, [message | fields], sender="other"))

    def presence(self, channel: str, client_id: str, action: int = ENTER, data: str | None = None) -> None:
        member = {"action": action, "clientId": client_id, "connectionId": "other", "data": data}
        state = self.channels.named
        self.call(lambda: self.channels.change_presence(channel, member | {"id": f"other:{state(channel).position}:0"}))

    # Faults that are events; the lasting ones are in `faults`.

    def cut(self) -> None:
        self._each(lambda connection: connection.socket.cut() if connection.socket else None)

    def inject(self, frame: Json) -> None:
        self._each(lambda connection: connection.send(frame))

    def disconnect(self, refusal: Refusal, action: Action = Action.DISCONNECTED) -> None:
        self._each(lambda connection: self.realtime.end(connection, {"action": action, "error": refusal.info}))

    def fail_channel(self, channel: str, refusal: Refusal, action: Action = Action.ERROR) -> None:
        self._each(lambda connection: self.channels.fail(connection, channel, refusal, action))

    def announce_limits(self) -> None:
        """Sends CONNECTED again, with `limits` as they are now."""
        self._each(self.realtime.confirm)

    def ask_for_new_token(self) -> None:
        self.inject({"action": Action.AUTH})

    def expire_tokens(self) -> None:
        def expire() -> None:
            for identity in [*self.authority.tokens.values(), *(c.identity for c in self.channels.connections)]:
                identity.expires = 0

        self.call(expire)

    def forget_history(self, channel: str) -> None:
        self.call(lambda: self.channels.named(channel).log.clear())

    def stop_dropping(self) -> None:
        """Ends `faults.drop_deliveries` and tells each channel that lost something."""
        self.faults.drop_deliveries = False
        self.call(self.channels.report_drops)

    # What the server saw.

    def frames(self, action: Action) -> list[Json]:
        return self.call(lambda: [frame for frame in self.realtime.received if frame.get("action") == action])

    def requests(self, path: str | None = None) -> list[SeenRequest]:
        return self.call(lambda: [request for request in self._requests if path in (None, request.path)])

    def connected(self) -> list[Connection]:
        return self.call(lambda: [connection for connection in self.channels.connections if connection.socket])

    def attached(self) -> list[str]:
        return self.call(lambda: sorted(n for c in self.channels.connections if c.socket for n in c.attachments))

    def messages(self, channel: str) -> list[Json]:
        return self.call(lambda: [message for _, message in self.channels.named(channel).log])

    def members(self, channel: str) -> list[Json]:
        return self.call(lambda: list(self.channels.named(channel).members.values()))

    def _each(self, action: Callable[[Connection], object]) -> None:
        self.call(lambda: [action(connection) for connection in list(self.channels.connections)])

    def _run(self, work: Coroutine[Any, Any, T]) -> T:
        return asyncio.run_coroutine_threadsafe(work, self._loop).result(60)

    async def _start(self) -> None:
        app = web.Application(middlewares=[refusals])
        app.add_routes([web.get("/", self._websocket), *Rest(self.channels).routes()])
        app.on_response_prepare.append(self._record)
        self._runner = web.AppRunner(app, access_log=None, shutdown_timeout=0.1)
        await self._runner.setup()
        await web.TCPSite(self._runner, "127.0.0.1", self.port, ssl_context=self._tls).start()
        self.port = self._runner.addresses[0][1]
        self._clock = asyncio.create_task(self._keep_time())

    async def _stop(self) -> None:
        self._clock.cancel()
        await self._runner.cleanup()

    async def _keep_time(self) -> None:
        while True:
            await asyncio.sleep(0.1)
            self.realtime.expire()

    async def _record(self, request: web.Request, response: web.StreamResponse) -> None:
        seen = SeenRequest(request.method, request.path, dict(request.query), dict(request.headers), response.status)
        self._requests.append(seen)

    async def _websocket(self, request: web.Request) -> web.StreamResponse:
        if self.faults.refuse_sockets:
            raise Refusal(50300, "service unavailable")
        websocket = web.WebSocketResponse(compress=False)
        await websocket.prepare(request)
        outbox: asyncio.Queue[Json | None] = asyncio.Queue()
        socket = Socket(
            send=lambda frame: None if self.faults.silent else outbox.put_nowait(frame),
            close=lambda: outbox.put_nowait(None),
            cut=lambda: request.transport.abort() if request.transport else None,
        )
        writer = asyncio.create_task(self._write(websocket, outbox))
        connection = self.realtime.open(socket, request.query, request.secure)
        try:
            async for message in websocket:
                if connection and connection.socket is socket and message.type == WSMsgType.TEXT:
                    self.realtime.receive(connection, json.loads(message.data))
        finally:
            writer.cancel()
            if connection:
                self.realtime.socket_ended(connection, socket)
        return websocket

    async def _write(self, websocket: web.WebSocketResponse, outbox: asyncio.Queue[Json | None]) -> None:
        with contextlib.suppress(ConnectionError):
            while True:
                try:
                    frame = await asyncio.wait_for(outbox.get(), self.limits.max_idle_interval / 1500 or None)
                except asyncio.TimeoutError:
                    if self.faults.silent:
                        continue
                    frame = {"action": Action.HEARTBEAT}
                if frame is None:
                    await websocket.close()
                    return
                await websocket.send_json(frame)
