"""The eight states, heartbeats, fallback hosts and authentication."""

import json
import socket
import ssl
import subprocess
import sys

import pytest
from ably_steps import heard, outage
from harness import server_table, wait_until
from standins.ably import KEY, AblyStandIn, Refusal
from standins.ably.model import Action

SECRET = KEY.partition(":")[2]


def test_all_eight_states(ably, start):
    ably.limits.connection_state_ttl = 500
    daemon = start("initialized", connect="on-demand", suspendedRetryTimeout=0.3)
    app = daemon.app()
    app.ok("watch", server="chat")
    sub = app.subscribe("chat", channel="room")
    with outage(ably, daemon, "suspended"):
        app.event("subscription", sub=sub, state="stale")
        assert app.error("send", server="chat", channel="room", data="x")["code"] == "not_connected"
    app.event("subscription", sub=sub, state="live")
    assert ably.attached() == ["room"]

    ably.disconnect(Refusal(40101, "key withdrawn"), Action.ERROR)
    assert app.event("state", state="failed")["error"]["upstream"]["code"] == 40101
    app.ok("connect", server="chat")
    daemon.wait_for_state("chat")
    app.ok("disconnect", server="chat")
    app.event("state", state="closed")
    assert len(ably.frames(Action.CLOSE)) == 1

    states = [event["state"] for event in app.seen("state")]
    assert states[:5] == ["initialized", "connecting", "connected", "disconnected", "connecting"]
    assert states[-6:] == ["connected", "failed", "connecting", "connected", "closing", "closed"]
    assert all(state != after for state, after in zip(states, states[1:], strict=False))
    assert app.seen("state", state="suspended")[0]["retryIn"] > 0


def test_a_silent_server_is_dropped_and_resumed(ably, start):
    ably.limits.max_idle_interval = 300
    daemon = start(realtimeRequestTimeout=1.5)
    app = daemon.app()
    assert app.ok("ping", server="chat")["rtt"] >= 0
    sub = app.subscribe("chat", channel="room")
    ably.faults.silent = True
    ably.publish("room", "unheard")
    app.event("subscription", sub=sub, state="stale")
    ably.faults.silent = False
    assert heard(app, 1) == ["unheard"]
    assert app.status("chat")["connectionId"] == "conn1"


def test_fallback_hosts_are_used_once_the_internet_is_up(ably, start):
    with socket.socket() as dead:
        dead.bind(("127.0.0.1", 0))
        ably.faults.internet_down = True
        daemon = start(
            "disconnected",
            address=f"http://127.0.0.1:{dead.getsockname()[1]}",
            fallbackHosts=[f"127.0.0.1:{ably.port}"],
            connectivityCheckUrl=f"{ably.address}/up",
        )
        assert ably.requests("/up") and not ably.requests("/")
        ably.faults.internet_down = False
        daemon.wait_for_state("chat")
        assert daemon.app().status("chat")["host"] == f"127.0.0.1:{ably.port}"


@pytest.mark.parametrize("code", [40104, 40111, 40112, 50000, 80016])
def test_what_time_cures_is_retried_even_at_the_first_login(ably, start, code):
    ably.faults.refuse_connections = Refusal(code, "not now")
    daemon = start(None)
    assert daemon.wait_for_state("chat", "disconnected")["error"]["upstream"]["code"] == code
    ably.faults.refuse_connections = None
    daemon.wait_for_state("chat")


def test_over_plain_http_the_key_is_never_sent_even_with_a_wrong_clock(ably, start):
    ably.faults.clock_offset = 3_600_000
    app = start().app()
    app.ok("history", server="chat", channel="room")
    assert app.status("chat")["clientId"] == "*"
    for request in ably.requests():
        assert "key" not in request.query and not request.headers.get("Authorization", "").startswith("Basic")


def test_over_tls_the_key_is_used_as_it_is(start, folder):
    certificate, key = folder / "cert.pem", folder / "key.pem"
    options = "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=standin -addext"
    subprocess.run(
        ["openssl", *options.split(), "subjectAltName=IP:127.0.0.1", "-keyout", key, "-out", certificate],
        check=True,
        capture_output=True,
    )
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(certificate, key)
    with AblyStandIn(tls=tls) as secure:
        daemon = start(address=None, endpoint="127.0.0.1", tlsPort=secure.port, caFile=certificate, clientId="me")
        daemon.app().ok("history", server="chat", channel="room")
        upgrade, history = secure.requests()
        assert (upgrade.query["key"], upgrade.query["clientId"]) == (KEY, "me")
        assert history.headers["Authorization"].startswith("Basic")


@pytest.mark.parametrize("source", ["key", "text", "details", "request", "command"])
def test_tokens_are_renewed_in_place_again_and_again(ably, start, source):
    fetch = "import sys, urllib.request as web; print(web.urlopen(sys.argv[1]).read().decode())"
    options = {
        "key": {},
        "command": dict(key=None, credentialsCommand=[sys.executable, "-c", fetch, f"{ably.address}/auth/details"]),
    }.get(source, dict(key=None, authUrl=f"{ably.address}/auth/{source}"))
    app = start(**options).app()
    app.subscribe("chat", channel="room")
    for renewals in (1, 2, 3):
        ably.ask_for_new_token()
        wait_until(lambda renewals=renewals: len(ably.frames(Action.AUTH)) == renewals)
    assert len({frame["auth"]["accessToken"] for frame in ably.frames(Action.AUTH)}) == 3
    assert (len(ably.requests("/")), len(ably.frames(Action.ATTACH))) == (1, 1)

    ably.expire_tokens()
    app.event("subscription", state="stale")
    ably.publish("room", "after expiry")
    assert heard(app, 1) == ["after expiry"]


def test_credentials_that_cannot_work_fail_without_showing_a_secret(ably, start):
    assert start("failed", key="testapp.testkey:wrong").app().status("chat")["error"]["upstream"]["code"] == 40101

    token = ably.authority.issue()["token"]
    daemon = start(key=None, token=token)
    app = daemon.app()
    app.ok("log-level", level="debug")
    connection_key = ably.connected()[0].key
    ably.disconnect(Refusal(40142, f"{token} expired on {connection_key}"))
    assert daemon.wait_for_state("chat", "failed")["error"]["upstream"]["code"] == 40171
    shown = json.dumps(app.ok("status")) + daemon.log
    assert not any(secret in shown for secret in (token, connection_key, SECRET))


def test_a_second_connection_to_one_application_is_held_back(ably, start_daemon):
    table = dict(protocol="ably", address=ably.address, key=KEY)
    daemon = start_daemon(server_table("a", **table) + server_table("b", **table))
    daemon.wait_for_state("a")
    assert daemon.wait_for_state("b", "failed")["error"]["code"] == "session_limit"
    assert len(ably.authority.tokens) == 1
    daemon.app().ok("disconnect", server="a")
    daemon.wait_for_state("b")
