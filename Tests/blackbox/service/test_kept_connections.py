"""Idle HTTP connections are used again for as long as they are good, and names are looked up again."""

import contextlib
import http.server
import socket
import ssl
import threading
import time

import pytest
from harness import wait_until
from harness.vendors import SERVER, table_for
from service_checks import assert_flowing


class Busy(http.server.BaseHTTPRequestHandler):
    """Answers each login with 503, and notes the client's port, which tells the connections apart."""

    protocol_version = "HTTP/1.1"

    def do_POST(self):
        self.rfile.read(int(self.headers["Content-Length"]))
        self.server.requests.append(self.client_address[1])
        self.wfile.write(f"HTTP/1.1 503 Busy\r\n{self.server.extra_header}Content-Length: 0\r\n\r\n".encode())
        self.close_connection = self.server.hangs_up

    def finish(self):
        if isinstance(self.connection, ssl.SSLSocket):
            self.connection.setblocking(False)
            with contextlib.suppress(OSError):
                self.connection.unwrap()
        with contextlib.suppress(OSError):
            self.connection.shutdown(socket.SHUT_WR)
        self.server.closed += 1


@pytest.fixture(params=["http", "https"])
def busy(request, authority):
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Busy) as server:
        server.requests, server.closed, server.extra_header, server.hangs_up = [], 0, "", False
        server.address = f"{request.param}://127.0.0.1:{server.server_port}"
        if request.param == "https":
            context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
            authority.issue_cert("127.0.0.1").configure_cert(context)
            server.socket = context.wrap_socket(server.socket, server_side=True)
        threading.Thread(target=server.serve_forever).start()
        yield server
        server.shutdown()


@pytest.fixture
def ask_every(busy, start_daemon, trusting):
    """Starts a daemon that makes a request at that interval."""

    def start(seconds, **options):
        waits = {"minReconnectionDelay": seconds, "maxReconnectionDelay": seconds}
        table = table_for("databridges", busy.address, caFile="ca.pem", **waits, **options)
        return start_daemon(table, files=trusting["files"])

    return start


def test_requests_that_are_seconds_apart_share_one_connection(busy, ask_every):
    ask_every(3)
    wait_until(lambda: len(busy.requests) >= 3, "three requests")
    assert len(set(busy.requests)) == 1


def test_a_connection_is_not_used_when_the_server_is_about_to_close_it(busy, ask_every):
    busy.extra_header = "Keep-Alive: timeout=2, max=100\r\n"
    ask_every(1.2)
    wait_until(lambda: len(busy.requests) >= 2, "two requests")
    assert len(set(busy.requests[:2])) == 2


def test_no_request_is_lost_or_doubled_on_a_connection_that_the_server_has_closed(busy, ask_every):
    busy.hangs_up = True
    app = ask_every(1, autoReconnect=False).app()
    for count in range(1, 6):
        wait_until(lambda: busy.closed == count and app.status(SERVER)["state"] == "failed", "the close")  # noqa: B023
        assert app.status(SERVER)["error"]["upstream"]["code"] == "HTTP_503"
        assert len(busy.requests) == count
        app.ok("connect", server=SERVER)


def test_reverse_heartbeats_that_are_seconds_apart_open_no_connection(lightstreamer, start_relay, start_prices):
    relay = start_relay(lightstreamer.port)
    address = f"http://127.0.0.1:{relay.port}"
    app = start_prices(address=address, forcedTransport="HTTP-STREAMING", reverseHeartbeatInterval=2.5).app()
    app.ok("send", server="prices", data="first")
    connections = relay.connections
    wait_until(lambda: len(lightstreamer.requests("heartbeat")) >= 2, "two heartbeats")
    app.ok("send", server="prices", data="second")
    assert relay.connections == connections


def test_a_retry_does_not_wait_on_an_idle_connection_that_died_with_the_stream(
    lightstreamer, start_relay, start_prices
):
    sinks, dead = [], []

    async def copy_unless_dead(source, sink):
        sinks.append(sink)
        while data := await source.read(1 << 16):
            if sink not in dead:
                sink.write(data)

    relay = start_relay(lightstreamer.port, copy_unless_dead)
    waits = {"keepaliveInterval": 1, "stalledTimeout": 1, "reconnectTimeout": 0.1, "connectTimeout": "10m"}
    app = start_prices(address=f"http://127.0.0.1:{relay.port}", forcedTransport="HTTP-STREAMING", **waits).app()
    sub = assert_flowing(app, lightstreamer)
    app.ok("send", server="prices", data="x")
    dead += sinks
    assert len(dead) >= 2
    assert_flowing(app, lightstreamer, sub)


@pytest.mark.parametrize(
    ("protocol", "options"),
    [
        ("lightstreamer", {"forcedTransport": "WS-STREAMING"}),
        ("lightstreamer", {"forcedTransport": "HTTP-STREAMING"}),
        ("databridges", {}),
    ],
)
def test_a_server_that_has_moved_is_found_at_the_next_attempt(upstream, options, start_daemon, machine_faults, folder):
    record = folder / "address"
    record.write_text("127.0.0.2")
    with socket.socket() as old_home:
        old_home.bind(("127.0.0.2", upstream.server.port))
        table = upstream.table(address=upstream.server.address.replace("127.0.0.1", "moves.invalid"), **options)
        daemon = start_daemon(table, env=machine_faults | {"HOST_ADDRESS": str(record)})
        app = daemon.app()
        app.ok("watch")
        app.event("state", lambda event: "Connection refused" in str(event.get("error")))
        assert app.ok("probe", server=SERVER)["failure"]
        record.write_text("127.0.0.1")
        moved = time.monotonic()
        daemon.wait_for_state(SERVER)
        assert app.ok("probe", server=SERVER)["failure"] is None
        assert time.monotonic() - moved < 30  # libcurl's cache would last 60 s.
