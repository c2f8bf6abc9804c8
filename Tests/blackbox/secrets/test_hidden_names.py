"""An app that is granted only `public*` is told no other name."""

import json
import os

import pytest
from harness import server_table, wait_until
from harness.users import as_nobody
from harness.vendors import SERVER

pytestmark = pytest.mark.skipif(os.geteuid() != 0, reason="only root can connect as another user")

ALLOW = [{"user": "nobody", "grant": ["subscribe", "send", "register"], "patterns": ["public*"]}]


def limited_app(daemon, folder):
    for path in (folder, daemon.folder):
        path.chmod(0o755)
    with as_nobody():
        return daemon.app()


def told(app):
    app.ok("status")
    app.ok("metrics")
    return b"\n".join(app.raw_history).decode()


@pytest.mark.parametrize("protocol", ["databridges"])
def test_channels_servers_and_functions(upstream, start_daemon, folder):
    daemon = start_daemon(upstream.table(allow=ALLOW))
    trusted, limited = daemon.app(), limited_app(daemon, folder)
    for app in (trusted, limited):
        app.ok("watch")
    for name in ("public1", "hidden1"):
        upstream.subscribe(trusted, name)
        trusted.ok("register", server=SERVER, function=name + "fn")
        trusted.request("call", server=SERVER, target=name + "rpc", function="f")
    assert all(f"hidden1{kind}" in told(trusted) for kind in ('"', "fn", "rpc"))
    assert all(f"public1{kind}" in told(limited) for kind in ('"', "fn", "rpc"))
    assert "hidden" not in told(limited)


@pytest.mark.parametrize("protocol", ["ably"])
def test_the_busiest_channels(upstream, start_daemon, folder):
    daemon = start_daemon(upstream.table(allow=ALLOW))
    trusted, limited = daemon.app(), limited_app(daemon, folder)
    for name in ("public1", "hidden1"):
        upstream.subscribe(trusted, name)
        upstream.assert_delivers(trusted, stream=name)
    upstream.server.faults.drop_deliveries = True
    upstream.publish("lost", "public1")
    upstream.server.stop_dropping()
    wait_until(lambda: "rateLimited" in trusted.status(SERVER))
    assert "hidden1" in told(trusted)
    assert [entry["channel"] for entry in limited.status(SERVER)["rateLimited"]["busiestChannels"]] == ["public1"]
    assert "hidden" not in told(limited)


@pytest.mark.parametrize("subject", [{"items": ["public1", "hidden1"], "fields": ["n"]}, {"channel": "hidden1"}])
def test_a_recordings_hints_and_complaints(start_daemon, folder, subject):
    header = {"format": "rtproxy-recording", "version": 1} | subject
    stray = {"at": 0, "event": "update", "item": "hidden2", "fields": {"n": "1"}}
    table = server_table("tape", protocol="replay", file="tape", allow=ALLOW)
    daemon = start_daemon(table, files={"tape": f"{json.dumps(header)}\n{json.dumps(stray)}\n"})
    trusted, limited = daemon.app(), limited_app(daemon, folder)
    trusted.subscribe("tape", **subject)
    wait_until(lambda: "warning" in trusted.status("tape"))
    for app in (trusted, limited):
        for wish in ({"items": ["publicationsofthatday"], "fields": ["n"]}, {"channel": "publicationsofthatday"}):
            app.event("subscription", sub=app.subscribe("tape", live=False, **wish), state="failed")
            app.error("get", server="tape", **wish)
    assert "hidden1" in told(trusted)
    assert "hidden" not in told(limited)


@pytest.mark.parametrize("protocol", ["lightstreamer"])
def test_the_server_that_holds_the_session(upstream, start_daemon, folder):
    daemon = start_daemon(upstream.table(name="hidden", allow=[]) + upstream.table())
    daemon.wait_for_state(SERVER, "failed")
    limited = limited_app(daemon, folder)
    assert limited.error("subscribe", server=SERVER, items=["a"], fields=["n"])["code"] == "session_limit"
    assert "hidden" not in told(limited)
