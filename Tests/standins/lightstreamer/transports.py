"""TLCP over WebSocket and HTTP, and the faults of the network in between."""

import asyncio
import contextlib
import re
from collections.abc import Iterator
from dataclasses import dataclass

from aiohttp import WSMsgType, web

from standins.lightstreamer.dispatch import Dispatcher
from standins.lightstreamer.outlet import Outlet
from standins.lightstreamer.wire import Request, parse_parameter_lines


@dataclass
class Arrival:
    """An HTTP request or upgrade, whether or not a fault then swallowed it."""

    path: str
    headers: dict[str, str]  # names in lower case
    port: int
    client_host: str
    client_port: int  # the same for requests that share a connection
    time: float


class Transports:
    def __init__(self, dispatcher: Dispatcher) -> None:
        self.outlets: list[Outlet] = []
        self.arrivals: list[Arrival] = []
        self.oversized_requests = 0
        self._dispatcher = dispatcher
        self._settings = dispatcher.settings

    async def serve(self, http: web.BaseRequest) -> web.StreamResponse:
        headers = {name.lower(): value for name, value in http.headers.items()}
        port = http.get_extra_info("sockname", ("", 0))[1]
        client_host, client_port = http.get_extra_info("peername", ("", 0))[:2]
        arrival = Arrival(http.path, headers, port, client_host, client_port, asyncio.get_running_loop().time())
        self.arrivals.append(arrival)
        with self._outlet("WS" if self._path(http) == "/lightstreamer" else "HTTP", http) as outlet:
            if self._settings.down:
                outlet.cut()
                return web.Response()
            if self._settings.ignore_new_requests:
                await asyncio.Future()
            if reply := self._settings.http_reply:
                return web.Response(status=reply[0], text=reply[1], content_type="text/html")
            if outlet.kind == "WS":
                return await self._serve_websocket(http, arrival, outlet)
            return await self._serve_http(http, arrival, outlet)

    @contextlib.contextmanager
    def _outlet(self, kind: str, http: web.BaseRequest) -> Iterator[Outlet]:
        outlet = Outlet(kind, http.transport)
        self.outlets.append(outlet)
        try:
            yield outlet
        finally:
            outlet.closed = True
            self.outlets.remove(outlet)
            if session := self._dispatcher.sessions.get(outlet.session_id):
                session.connection_lost(outlet)

    async def _serve_websocket(self, http: web.BaseRequest, arrival: Arrival, outlet: Outlet) -> web.StreamResponse:
        offer = re.match(r"TLCP-([\d.]+)\.lightstreamer\.com", arrival.headers.get("sec-websocket-protocol", ""))
        if not offer or self._settings.refuse_websocket:
            return web.Response(status=403, text="Forbidden")
        socket = web.WebSocketResponse(protocols=[offer[0]], compress=False, max_msg_size=0)
        socket.headers.update(self._cookie_header())
        await socket.prepare(http)
        tasks = [asyncio.create_task(self._write_websocket(socket, outlet))]
        try:
            async for message in socket:
                if message.type != WSMsgType.TEXT or outlet.deaf or outlet.closed or outlet.finished:
                    continue
                name, _, body = message.data.partition("\r\n")
                if len(message.data.encode()) > self._settings.request_limit:
                    self.oversized_requests += 1
                    if session := self._dispatcher.sessions.get(outlet.session_id):
                        session.close()
                    await socket.close(code=1009)
                elif name == "wsok" and offer[1] == "2.1.0":
                    await socket.close(code=1011, message=b"Cannot continue due to an unexpected error")
                elif name == "wsok":
                    outlet.send("WSOK")
                else:
                    requests = _requests(name, body, offer[1], "WS", arrival)
                    if self._dispatcher.accepting.is_set():
                        await self._dispatcher.handle(requests, outlet)
                    else:
                        tasks.append(asyncio.create_task(self._dispatcher.handle(requests, outlet)))
        finally:
            for task in tasks:
                task.cancel()
        return socket

    async def _write_websocket(self, socket: web.WebSocketResponse, outlet: Outlet) -> None:
        with contextlib.suppress(ConnectionError):
            async for text in outlet.texts():
                text = text[:-2] if self._settings.omit_last_crlf else text
                await socket.send_frame(_bytes(text), WSMsgType.TEXT)
            await socket.close(message=b"Processing done")

    async def _serve_http(self, http: web.BaseRequest, arrival: Arrival, outlet: Outlet) -> web.StreamResponse:
        name = re.fullmatch(r"/lightstreamer/(\w+)\.txt", self._path(http))
        if not name or http.method != "POST":
            return web.Response(status=404)
        body = await http.content.read()
        if len(body) > self._settings.request_limit:
            self.oversized_requests += 1
            return web.Response(status=413)
        version = http.query.get("LS_protocol", "").removeprefix("TLCP-")
        requests = _requests(name[1], body.decode(), version, "HTTP", arrival)
        for request in requests:
            request.parameters = dict(http.query) | request.parameters
        await self._dispatcher.handle(requests, outlet)

        headers = {"Content-Type": "text/enriched; charset=UTF-8", "Cache-Control": "no-store", **self._cookie_header()}
        streams = outlet.session_id and requests[0].get("polling") != "true"
        if not streams or self._settings.buffer_http_streams:
            return web.Response(body=b"".join([_bytes(text) async for text in outlet.texts()]), headers=headers)
        response = web.StreamResponse(headers=headers)
        with contextlib.suppress(ConnectionError):
            await response.prepare(http)
            async for text in outlet.texts():
                data = _bytes(text)
                size = self._settings.http_chunk_bytes or len(data)
                for start in range(0, len(data), size):
                    await response.write(data[start : start + size])
        return response

    def _path(self, http: web.BaseRequest) -> str:
        return http.path.removeprefix(self._settings.path_prefix)

    def _cookie_header(self) -> dict[str, str]:
        return {"Set-Cookie": self._settings.set_cookie} if self._settings.set_cookie else {}


def _requests(name: str, body: str, version: str, transport: str, arrival: Arrival) -> list[Request]:
    return [
        Request(name, parameters, version, transport, arrival.headers, arrival.port, arrival.client_host)
        for parameters in parse_parameter_lines(body)
    ]


def _bytes(text: str) -> bytes:
    """Lets a test send the invalid byte FF as "\\udcff"."""
    return text.encode(errors="surrogateescape")
