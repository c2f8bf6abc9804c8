"""Clients of the front door, which read as `App` does."""

import contextlib
import http.client
import json
import socket
import ssl
import time
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any
from urllib.parse import urlencode

import h11
import jwt
from harness import PATIENCE, App
from websockets.client import ClientProtocol
from websockets.frames import Frame, Opcode
from websockets.uri import parse_uri

TOKEN = "dashboard-0123456789abcdef0123456789"
OTHER_TOKEN = "stranger-0123456789abcdef0123456789"


def bearer(token: str = TOKEN) -> dict[str, str]:
    return {"Authorization": f"Bearer {token}"}


def ticket(key: str = TOKEN, lifetime: float = 60, algorithm: str = "HS256", **claims: Any) -> str:
    claims = {"sub": "dashboard", "exp": int(time.time() + lifetime)} | claims
    return jwt.encode({name: value for name, value in claims.items() if value is not None}, key, algorithm)


class WebSocketApp(App):
    """`messages` are the text messages read so far."""

    def __init__(self, connection: socket.socket, url: str, headers: Mapping[str, str]) -> None:
        super().__init__(connection)
        self.protocol = ClientProtocol(parse_uri(url), max_size=None)
        self.messages: list[bytes] = []
        self.pongs: list[bytes] = []
        self._fragments = b""
        request = self.protocol.connect()
        request.headers.update(headers)
        self.protocol.send_request(request)
        self.flush()
        while self.protocol.state.name == "CONNECTING" and not self.protocol.handshake_exc:
            self._read(time.monotonic() + PATIENCE, "the handshake")
        assert not self.protocol.handshake_exc, self.protocol.handshake_exc

    @property
    def close_code(self) -> int | None:
        return self.protocol.close_rcvd.code if self.protocol.close_rcvd else None

    def write(self, data: bytes | str) -> None:
        self.protocol.send_text(data.encode() if isinstance(data, str) else data)
        self.flush()

    def flush(self) -> None:
        self.socket.settimeout(PATIENCE)
        self.socket.sendall(b"".join(self.protocol.data_to_send()))

    def _unwrap(self, data: bytes) -> bytes:
        self.protocol.receive_data(data) if data else self.protocol.receive_eof()
        assert self.protocol.parser_exc is None or not data, self.protocol.parser_exc
        first = len(self.messages)
        for frame in self.protocol.events_received():
            if isinstance(frame, Frame) and frame.opcode is Opcode.PONG:
                self.pongs.append(bytes(frame.data))
            elif isinstance(frame, Frame) and frame.opcode in (Opcode.TEXT, Opcode.CONT):
                self._fragments += frame.data
                if frame.fin:
                    assert self._fragments.endswith(b"\n"), "a message holds whole lines"
                    self.messages.append(self._fragments)
                    self._fragments = b""
        with contextlib.suppress(OSError):
            self.flush()
        return b"".join(self.messages[first:])


class EventApp(App):
    """It checks that each event's id is its line's cursor. `is_whole` says whether the response has ended properly."""

    def __init__(self, connection: socket.socket, host: str, target: str, headers: Mapping[str, str]) -> None:
        super().__init__(connection)
        self.response: h11.Response | None = None
        self.last_id: str | None = None
        self.is_whole = False
        self._http = h11.Connection(h11.CLIENT)
        self._text = b""
        self.write(
            self._http.send(h11.Request(method="GET", target=target, headers=[("Host", host), *headers.items()]))
        )
        while not self.response:
            self._read(time.monotonic() + PATIENCE, "the response")
        assert self.response.status_code == 200, self._text

    def _unwrap(self, data: bytes) -> bytes:
        self._http.receive_data(data)
        while not self.is_whole and (part := self._http.next_event()) is not h11.NEED_DATA:
            self.response = part if isinstance(part, h11.Response) else self.response
            self._text += part.data if isinstance(part, h11.Data) else b""
            self.is_whole = isinstance(part, h11.EndOfMessage)
        *events, self._text = self._text.split(b"\n\n")
        lines = b""
        for event in events:
            fields = dict(line.partition(b": ")[::2] for line in event.split(b"\n"))
            if b"data" in fields:
                assert fields.get(b"id", b"").decode() == json.loads(fields[b"data"]).get("cursor", ""), event
                self.last_id = fields.get(b"id", b"").decode() or self.last_id
                lines += fields[b"data"] + b"\n"
        return lines


@dataclass
class Door:
    """Where a daemon listens. Its clients are closed with `cleanup`."""

    port: int
    cleanup: contextlib.ExitStack
    tls: ssl.SSLContext | None = None
    prefix: str = ""
    daemon: Any = field(default=None, repr=False)

    def connect(self) -> socket.socket:
        connection = self.cleanup.enter_context(socket.create_connection(("127.0.0.1", self.port), PATIENCE))
        if self.tls:
            return self.cleanup.enter_context(self.tls.wrap_socket(connection, server_hostname="localhost"))
        return connection

    def socket(self, headers: Mapping[str, str] | None = None, query: str = "") -> WebSocketApp:
        url = f"ws://localhost:{self.port}{self.prefix}/v1/socket{query}"
        return WebSocketApp(self.connect(), url, bearer() if headers is None else headers)

    def events(self, headers: Mapping[str, str] | None = None, **keys: object) -> EventApp:
        target = f"{self.prefix}/v1/events?{urlencode(keys)}"
        return EventApp(self.connect(), f"localhost:{self.port}", target, bearer() if headers is None else headers)

    def get(self, target: str, headers: Mapping[str, str] | None = None, method: str = "GET") -> Any:
        """The response, with its `body`."""
        sent = {"Host": f"localhost:{self.port}", **(headers or {})}
        lines = "".join(f"{name}: {value}\r\n" for name, value in sent.items())
        return self.ask(f"{method} {self.prefix}{target} HTTP/1.1\r\n{lines}\r\n", method)

    def ask(self, request: str, method: str = "GET") -> Any:
        with self.connect() as connection:
            connection.sendall(request.encode())
            response: Any = http.client.HTTPResponse(connection, method=method)
            response.begin()
            response.body = response.read().decode()
        return response
