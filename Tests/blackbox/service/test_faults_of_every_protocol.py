"""The faults of the network and the machine, for each protocol. `rtctl status` must name the cause."""

import datetime
import os
import re
import resource
import ssl

import pytest
import trustme
from harness import run, wait_until
from harness.faulty_relay import HTTPProxy, copy, fragment, trickle
from harness.vendors import SERVER, running, table_for
from standins.certificates import self_signed

CHANNELS = pytest.mark.parametrize("protocol", ["ably", "databridges"])
PAGE = b"HTTP/1.1 503 Busy\r\nContent-Type: text/html\r\nContent-Length: 6\r\nConnection: close\r\n\r\n<html>"
HASTY = {
    "lightstreamer": {"connectTimeout": 0.3},
    "ably": {"realtimeRequestTimeout": 0.3},
    "databridges": {"connectionTimeout": 0.3},
}
NO_ANSWER = "no answer|not answer|timed out"


def await_status(socket_path, cause):
    printed = []

    def is_named():
        printed[:] = run("rtctl", "--socket", socket_path, "status").stdout.split()
        return re.search(cause, " ".join(printed))

    try:
        wait_until(is_named, cause)
    except AssertionError as error:
        raise AssertionError(f"{error} in: {' '.join(printed)}") from None


def through(relay, upstream):
    return upstream.server.address.replace(f":{upstream.server.port}", f":{relay.port}")


def server_context(issuer, name="127.0.0.1", **options):
    context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    issuer.issue_cert(name, **options).configure_cert(context)
    return context


def assert_works(daemon, upstream):
    app = daemon.app()
    upstream.subscribe(app)
    upstream.assert_delivers(app)
    return app


@CHANNELS
def test_over_tls(start_daemon, authority, trusting, protocol):
    with running(protocol, server_context(authority)) as upstream:
        app = assert_works(start_daemon(upstream.table(caFile="ca.pem"), files=trusting["files"]), upstream)
        upstream.assert_delivers(app, "0123456789" * 90_000)
        app.ok(**upstream.send_request("x" * 60_000))


@pytest.mark.parametrize("flaw", ["expired", "subject name", "self.signed"])
def test_a_bad_certificate(start_daemon, authority, trusting, folder, protocol, flaw):
    context = {
        "expired": lambda: server_context(authority, not_after=datetime.datetime(2001, 1, 1)),
        "subject name": lambda: server_context(authority, "other.invalid"),
        "self.signed": lambda: self_signed(folder)[0],
    }[flaw]()
    with running(protocol, context) as upstream:
        daemon = start_daemon(upstream.table(caFile="ca.pem"), files=trusting["files"])
        await_status(daemon.socket_path, f"certificate.*{flaw}")
        assert daemon.app().status(SERVER)["state"] != "failed"


def test_the_router_needs_a_good_certificate_of_its_own(start_daemon, authority, trusting):
    with running("databridges", server_context(authority)) as upstream:
        with running("databridges", server_context(trustme.CA())) as impostor:
            upstream.server.router_port = impostor.server.port
            daemon = start_daemon(upstream.table(caFile="ca.pem"), files=trusting["files"])
            await_status(daemon.socket_path, "router.*certificate")


@CHANNELS
@pytest.mark.parametrize("pump", [trickle, fragment, copy], ids=["a-byte-at-a-time", "fragments-and-pings", "plain"])
def test_a_relay_that_cuts_up_and_then_resets(start_daemon, start_relay, upstream, pump):
    relay = start_relay(upstream.server.port, pump)
    if upstream.protocol == "ably":
        table = upstream.table(
            address=through(relay, upstream), key=None, token=upstream.server.authority.issue()["token"]
        )
    else:
        upstream.server.router_port = relay.port
        table = upstream.table()
    app = assert_works(start_daemon(table), upstream)
    assert relay.connections == 1
    relay.reset()
    app.event("subscription", state="stale")
    app.event("subscription", state="live")
    upstream.assert_delivers(app)


@CHANNELS
def test_an_error_page(start_daemon, start_relay, upstream):
    relay = start_relay(upstream.server.port, answer=PAGE)
    daemon = start_daemon(upstream.table(address=through(relay, upstream)))
    await_status(daemon.socket_path, "503")
    relay.answer = None
    assert_works(daemon, upstream)


@CHANNELS
def test_a_redirect(start_daemon, start_relay, upstream):
    elsewhere = start_relay(upstream.server.port)
    answer = f"HTTP/1.1 307 Moved\r\nLocation: {through(elsewhere, upstream)}\r\nContent-Length: 0\r\n\r\n"
    daemon = start_daemon(upstream.table(address=through(start_relay(answer=answer.encode()), upstream)))
    await_status(daemon.socket_path, "307")
    assert elsewhere.connections == 0


def test_a_black_hole(start_daemon, start_relay, upstream):
    relay = start_relay(upstream.server.port)
    relay.black_hole = True
    daemon = start_daemon(upstream.table(address=through(relay, upstream), **HASTY[upstream.protocol]))
    await_status(daemon.socket_path, NO_ANSWER)
    seen = relay.connections
    wait_until(lambda: relay.connections > seen, "another attempt")


@pytest.mark.parametrize("hanging", ["resolver", "command"])
def test_the_watchdog_is_fed_while_something_hangs(systemd, machine_faults, protocol, hanging):
    options = dict(HASTY[protocol])
    if hanging == "command":
        options |= {"credentialsCommand": ["sleep", "60"], "credentialsTimeout": 0.2}
    manager = systemd(table_for(protocol, "http://hangs.invalid", **options))
    manager.start(machine_faults | {"WATCHDOG_USEC": "400000"})
    app = manager.app()
    app.ok("watch")
    wait_until(lambda: manager.heard() and app.status(SERVER)["error"], "an error")
    await_status(manager.socket_path, NO_ANSWER)
    meals = manager.heard().count("WATCHDOG=1")
    wait_until(lambda: manager.heard().count("WATCHDOG=1") >= meals + 3, "the watchdog's food")
    assert manager.stop() == 0


def test_no_descriptor_for_a_new_connection(start_daemon, upstream):
    daemon = start_daemon(upstream.table())
    app = assert_works(daemon, upstream)
    app.ok("watch")
    original = resource.prlimit(daemon.process.pid, resource.RLIMIT_NOFILE)
    resource.prlimit(daemon.process.pid, resource.RLIMIT_NOFILE, (3, original[1]))
    upstream.server.cut()
    app.event("state", lambda event: "LimitNOFILE" in str(event.get("error")))
    resource.prlimit(daemon.process.pid, resource.RLIMIT_NOFILE, original)
    app.event("subscription", state="live")
    upstream.assert_delivers(app)


@CHANNELS
def test_a_jump_of_the_wall_clock(start_daemon, upstream, machine_faults, folder):
    offset = folder / "offset"
    offset.touch()
    os.utime(offset, (0, 0))
    app = assert_works(start_daemon(upstream.table(), env=machine_faults | {"CLOCK_OFFSET": str(offset)}), upstream)
    for seconds in (86400, -86400):
        os.utime(offset, (seconds, seconds))
        upstream.assert_delivers(app)
        assert not app.drain("subscription", state="stale")
        if upstream.protocol == "ably":
            upstream.server.expire_tokens()  # The next one is signed with the wrong time.
        else:
            upstream.server.cut()
        app.event("subscription", state="stale")
        app.event("subscription", state="live")
        upstream.assert_delivers(app)
        app.drain("subscription")


def test_ca_file_also_vouches_for_an_https_proxy(start_daemon, background, authority, trusting):
    with running("lightstreamer") as upstream:
        proxy = background.host(HTTPProxy, upstream.server.port, "me:secret")
        proxy.start(server_context(authority))
        url = f"https://me:secret@127.0.0.1:{proxy.port}"
        await_status(start_daemon(upstream.table(proxy=url)).socket_path, "certificate of .*the proxy")
        assert_works(start_daemon(upstream.table(proxy=url, caFile="ca.pem"), files=trusting["files"]), upstream)
        proxy.stop()


def test_a_dead_proxy_from_the_environment_is_named(start_daemon, start_relay):
    proxy = start_relay()
    proxy.stop()
    with running("lightstreamer") as upstream:
        daemon = start_daemon(upstream.table(), env={"http_proxy": f"http://127.0.0.1:{proxy.port}"})
        await_status(daemon.socket_path, r"\$http_proxy.*refused")


@pytest.mark.parametrize("channel", [".", ".."])
def test_a_name_of_dots_stays_in_the_path(start_daemon, channel):
    with running("ably") as upstream:
        start_daemon(upstream.table()).app().request("history", server=SERVER, channel=channel)
        assert upstream.server.requests(f"/channels/{channel}/messages")
