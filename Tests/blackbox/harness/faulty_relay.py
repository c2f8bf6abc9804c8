"""What can stand between the daemon and a server, on loopback: a relay with faults, and two kinds of proxy."""

import asyncio
import base64
import contextlib
import socket
import ssl
import struct
from collections.abc import Awaitable, Callable
from urllib.parse import urlsplit

Reader = asyncio.StreamReader
Writer = asyncio.StreamWriter
Pump = Callable[[Reader, Writer], Awaitable[None]]


async def copy(source: Reader, sink: Writer) -> None:
    while data := await source.read(1 << 16):
        sink.write(data)
        await sink.drain()


async def trickle(source: Reader, sink: Writer) -> None:
    """A byte at a time."""
    while data := await source.read(1):
        sink.write(data)
        await asyncio.sleep(0.0002)


async def fragment(source: Reader, sink: Writer) -> None:
    """Cuts each WebSocket message into frames of three bytes, with a ping after each."""
    sink.write(await source.readuntil(b"\r\n\r\n"))
    while True:
        first, length = await source.readexactly(2)
        if length >= 126:
            length = int.from_bytes(await source.readexactly(2 if length == 126 else 8), "big")
        payload = await source.readexactly(length)
        if first & 8:
            sink.write(bytes([first, length]) + payload)
            continue
        for start in range(0, length or 1, 3):
            piece = payload[start : start + 3]
            sink.write(bytes([0 if start else first & 15, len(piece)]) + piece + b"\x89\x02hi")
        sink.write(b"\x80\x00")


async def flood(source: Reader, sink: Writer) -> None:
    """Answers the WebSocket upgrade, then sends pongs as fast as they are read, for ever."""
    sink.write(await source.readuntil(b"\r\n\r\n"))
    while True:
        sink.write(b"\x8a\x00" * 500_000)
        await sink.drain()
        await asyncio.sleep(0)


class Relay:
    """Passes connections on to `target`, a port on loopback. `answer`, if set, is sent instead."""

    def __init__(self, target: int = 0, downstream: Pump = copy, answer: bytes | None = None) -> None:
        self.target = target
        self.downstream = downstream
        self.answer = answer
        self.black_hole = False  # swallows what new connections send
        self.port = 0
        self.connections = 0
        self._writers: list[Writer] = []

    async def start(self, tls: ssl.SSLContext | None = None) -> None:
        self._server = await asyncio.start_server(self._serve, "127.0.0.1", 0, ssl=tls)
        self.port = self._server.sockets[0].getsockname()[1]

    def stop(self) -> None:
        self._server.close()
        self.reset()

    def reset(self) -> None:
        for writer in [writer for writer in self._writers if not writer.is_closing()]:
            with contextlib.suppress(OSError):
                writer.get_extra_info("socket").setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
            writer.transport.abort()
        self._writers = []

    async def greet(self, reader: Reader, writer: Writer) -> bytes | None:
        """Returns the first bytes for the server, or None to end the connection."""
        if self.answer is None and not self.black_hole:
            return b""
        await reader.read(1 << 16)
        writer.write(self.answer or b"")
        while await reader.read(1 << 16):
            pass
        return None

    async def _serve(self, reader: Reader, writer: Writer) -> None:
        self.connections += 1
        self._writers.append(writer)
        with contextlib.suppress(OSError, EOFError, asyncio.CancelledError), contextlib.closing(writer):
            if (opening := await self.greet(reader, writer)) is None:
                return
            server_reader, server_writer = await asyncio.open_connection("127.0.0.1", self.target)
            with contextlib.closing(server_writer):
                server_writer.write(opening)
                pumps = [copy(reader, server_writer), self.downstream(server_reader, writer)]
                tasks = [asyncio.ensure_future(pump) for pump in pumps]
                await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
                for task in tasks:
                    task.cancel()
                await asyncio.gather(*tasks, return_exceptions=True)


class HTTPProxy(Relay):
    """Demands Basic authentication. `asked` holds the ports that clients wanted; all lead to `target`."""

    def __init__(self, target: int, login: str) -> None:
        super().__init__(target)
        self.asked: list[int | None] = []
        self._authorization = b"Basic " + base64.b64encode(login.encode())

    async def greet(self, reader: Reader, writer: Writer) -> bytes | None:
        head = await reader.readuntil(b"\r\n\r\n")
        if self._authorization not in head:
            writer.write(
                b'HTTP/1.1 407 Login\r\nProxy-Authenticate: Basic realm="test"\r\n'
                b"Content-Length: 2\r\nConnection: close\r\n\r\nno"
            )
            writer.write_eof()
            await reader.read()
            return None
        method, place = head.decode().split()[:2]
        self.asked.append(urlsplit("//" + place if method == "CONNECT" else place).port)
        if method != "CONNECT":
            return head
        writer.write(b"HTTP/1.1 200 OK\r\n\r\n")
        return b""


class SOCKSProxy(Relay):
    """SOCKS5 with a password, RFC 1928 and 1929, for IPv4 addresses."""

    def __init__(self, target: int, login: str) -> None:
        super().__init__(target)
        self.asked: list[int] = []
        self._login = login.encode()

    async def greet(self, reader: Reader, writer: Writer) -> bytes | None:
        async def counted() -> bytes:
            return await reader.readexactly((await reader.readexactly(1))[0])

        await reader.readexactly(1)
        await counted()
        writer.write(b"\x05\x02")
        await reader.readexactly(1)
        if await counted() + b":" + await counted() != self._login:
            writer.write(b"\x01\x01")
            return None
        writer.write(b"\x01\x00")
        if (await reader.readexactly(4))[3] == 1:
            await reader.readexactly(4)
        else:
            await counted()
        self.asked.append(int.from_bytes(await reader.readexactly(2), "big"))
        writer.write(b"\x05\x00\x00\x01" + bytes(6))
        return b""


class SOCKS4Proxy(Relay):
    """SOCKS4 and 4a, which know a user but no password. `hosts` holds the addresses or names that clients wanted."""

    def __init__(self, target: int, login: str) -> None:
        super().__init__(target)
        self.asked: list[int] = []
        self.hosts: set[str] = set()
        self._user = login.partition(":")[0].encode()

    async def greet(self, reader: Reader, writer: Writer) -> bytes | None:
        version, command, port, address = struct.unpack(">BBH4s", await reader.readexactly(8))
        user = (await reader.readuntil(b"\0"))[:-1]
        is_name = address.startswith(bytes(3))
        self.hosts.add((await reader.readuntil(b"\0"))[:-1].decode() if is_name else socket.inet_ntoa(address))
        if (version, command, user) != (4, 1, self._user):
            writer.write(b"\x00\x5d" + bytes(6))
            return None
        self.asked.append(port)
        writer.write(b"\x00\x5a" + bytes(6))
        return b""
