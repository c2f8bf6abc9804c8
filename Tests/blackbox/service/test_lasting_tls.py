"""What libcurl keeps from one request to the next must not outlast its use."""

import contextlib
import http.server
import ssl
import threading

import trustme
from harness import wait_until
from harness.vendors import SERVER, table_for
from service_checks import assert_flowing, await_cause


class Overloaded(http.server.BaseHTTPRequestHandler):
    """Keeps a connection for three idle seconds, and then ends it in good order."""

    protocol_version = "HTTP/1.1"
    timeout = 3

    def do_POST(self):
        self.rfile.read(int(self.headers["Content-Length"]))
        self.server.story.append("request")
        self.wfile.write(b"HTTP/1.1 503 Busy\r\nContent-Length: 0\r\n\r\n")

    def finish(self):
        self.connection.setblocking(False)
        with contextlib.suppress(OSError):
            self.connection.unwrap()
        self.server.story.append("closed")


def test_a_connection_that_the_server_closed_while_idle_is_not_used(start_daemon, authority, trusting):
    context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    authority.issue_cert("127.0.0.1").configure_cert(context)
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Overloaded) as server, contextlib.ExitStack() as cleanup:
        server.socket, server.story = context.wrap_socket(server.socket, server_side=True), []
        threading.Thread(target=server.serve_forever).start()
        cleanup.callback(server.shutdown)
        address = f"https://127.0.0.1:{server.server_port}"
        table = table_for("databridges", address, caFile="ca.pem", autoReconnect=False)
        app = start_daemon(table, files=trusting["files"]).app()
        wait_until(lambda: server.story == ["request", "closed"], "the idle close")
        app.ok("connect", server=SERVER)
        wait_until(lambda: server.story.count("request") == 2, "a second request")


def test_a_corrected_ca_file_takes_effect(start_prices, start_secure, trusting):
    server = start_secure()
    wrong = {"ca.pem": trustme.CA().cert_pem.bytes().decode()}
    daemon = start_prices(address=server.address, caFile="ca.pem", files=wrong, wait=False)
    await_cause(daemon, "certificate")
    (daemon.config_path.parent / "ca.pem").write_text(trusting["files"]["ca.pem"])
    assert_flowing(daemon.app(), server)
