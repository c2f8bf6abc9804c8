import json
import signal
import sys

import pytest
import trustme
from harness import ROOT, run, wait_until
from standins.databridges import APP_KEY, APP_SECRET, Kind

both_revisions = pytest.mark.parametrize("revision", [3, 4])


def watcher(daemon):
    app = daemon.app()
    app.ok("watch", server="jobs")
    app.event("state")
    return app


@both_revisions
def test_connects_pings_and_reports_its_status(bridge, router, revision):
    app = bridge(engineIO=revision).app()
    (session,) = router.sessions.values()
    assert (session.query["EIO"], session.query["cf"]) == (str(revision), "true")
    assert wait_until(lambda: app.status("jobs")["rtt"], "the first round trip, which nobody asked for") > 0
    rtt = app.ok("ping", server="jobs")["rtt"]
    assert [message.subject for message in router.messages(Kind.SYSTEM)] == ["rttpong", "rttping", "rttping"]
    status = app.status("jobs")
    assert (status["detail"], status["reconnectAttempt"]) == ("connected", 0)
    assert (status["rtt"], status["sessionId"]) == (rtt, session.id)


@both_revisions
@pytest.mark.parametrize("stand_in", [{"ping_interval": 0.1, "ping_timeout": 1.5}], indirect=True)
def test_a_silent_router_misses_the_heartbeat_deadline(bridge, stand_in, revision):
    app = watcher(bridge(engineIO=revision))
    stand_in.silence()
    assert "heartbeat" in app.event("state", state="disconnected", detail="connection_break")["error"]["message"]
    app.event("state", state="connected")


@both_revisions
def test_every_kind_of_loss_gives_a_gap_and_watchers_hear_of_the_channel(bridge, stand_in, revision):
    daemon = bridge(engineIO=revision)
    app, watch = daemon.app(), watcher(daemon)
    sub = app.subscribe("jobs", channel="pvt:news")
    losses = [
        (stand_in.cut, "connection_break", "NETWORK_DISCONNECTED"),
        (stand_in.dismiss, "connect_error", "DISCONNECT_REQUEST"),
        (lambda: stand_in.notify("reconnect"), "connection_break", "RECONNECT_REQUEST"),
    ]
    for lose, detail, code in losses:
        assert watch.event("property", name="channel")["value"]["online"] is True
        start = len(app.history)
        lose()
        state = watch.event("state", state="disconnected")
        assert (state["detail"], state["error"]["upstream"]["code"]) == (detail, code)
        offline = watch.event("property", name="channel")["value"]
        assert offline == {"name": "pvt:news", "type": "subscribe", "online": False}
        watch.event("state", detail="reconnecting")
        app.event("subscription", sub=sub, state="live")
        stand_in.publish("pvt:news", "after", code)
        app.event("message", data=code)
        story = [line.get("state") or line.get("reason") or line["event"] for line in app.history[start:]]
        assert sorted(story[:3]) == ["live", "reconnect", "stale"] and story[3:] == ["message"]


def test_gives_up_after_max_retries_until_told_to_connect(bridge, stand_in):
    app = watcher(bridge(maxReconnectionRetries=2))
    stand_in.auth_status = 503
    stand_in.cut()
    assert app.event("state", state="failed")["detail"] == "reconnect_failed"
    assert (stand_in.auth_requests, app.status("jobs")["reconnectAttempt"]) == (3, 2)
    stand_in.auth_status = 200
    app.ok("connect", server="jobs")
    app.event("state", state="connected")


def test_auto_reconnect_can_be_turned_off(bridge, stand_in):
    app = watcher(bridge(autoReconnect=False))
    stand_in.cut()
    assert "autoReconnect" in app.event("state", state="failed")["error"]["message"]
    assert app.error("send", server="jobs", channel="news", data="x")["code"] == "not_connected"


def test_a_wrong_key_is_named_as_the_cause(start_daemon, table):
    error = start_daemon(table(appKey="wrong")).wait_for_state("jobs", "failed")["error"]
    assert "appKey" in error["message"] and error["upstream"]["code"] == "HTTP_401"


def test_credentials_command_supplies_the_login(bridge, stand_in):
    answer = json.dumps({"address": stand_in.address + "/", "appKey": APP_KEY, "appSecret": APP_SECRET})
    command = [sys.executable, "-c", f"print({answer!r})"]
    app = bridge(address=None, appKey=None, appSecret=None, credentialsCommand=command).app()
    app.subscribe("jobs", channel="pvt:news")


def test_one_session_per_application(start_daemon, table, router):
    daemon = start_daemon(table() + table("twin") + table("other", appKey="another"))
    daemon.wait_for_state("jobs")
    assert daemon.wait_for_state("twin", "failed")["error"]["code"] == "session_limit"
    assert daemon.wait_for_state("other", "failed")["error"]["upstream"]["code"] == "HTTP_401"
    daemon.app().ok("disconnect", server="jobs")
    daemon.wait_for_state("twin")
    wait_until(lambda: list(router.sessions) == ["session2"], "only the twin's session")


@pytest.mark.parametrize("change", ["engineIO", "caFile"])
def test_reload_reconnects_only_for_a_change_that_needs_it(bridge, table, change):
    daemon = bridge()
    trustme.CA().cert_pem.write_to_path(daemon.folder / "ca.pem")
    app = daemon.app()
    app.subscribe("jobs", channel="news")
    app.ok("register", server="jobs", function="status")
    daemon.config_path.write_text(table(maxSendRate=5))
    app.ok("reload")
    assert app.status("jobs")["sessionId"] == "session1"
    daemon.config_path.write_text(table(**{change: {"engineIO": 3, "caFile": daemon.folder / "ca.pem"}[change]}))
    daemon.process.send_signal(signal.SIGHUP)
    app.event("gap", reason="reconnect")
    app.event("property", name="sessionId", value="session2")
    app.event("subscription", state="live")
    assert app.status("jobs")["functions"] == ["status"]


def test_the_debug_log_shows_only_the_host_of_token_url(bridge, stand_in):
    daemon = bridge(appSecret=None, tokenUrl=stand_in.token_url)
    app = daemon.app()
    app.ok("log-level", category="protocol", level="debug")
    app.subscribe("jobs", channel="prs:room")
    wait_until(lambda: "channel.subscribe" in daemon.log, "the token request in the log")
    assert stand_in.token_url.removesuffix("/token") in daemon.log and stand_in.token_url not in daemon.log


def test_no_key_or_token_reaches_an_app_or_the_log(bridge, stand_in, router):
    daemon = bridge()
    app = watcher(daemon)
    app.subscribe("jobs", channel="prs:room")
    session_key = router.sessions["session1"].query["sessionkey"]
    router.refused_names.add("pvt:no")
    app.error("send", server="jobs", channel="pvt:no", data="x")
    stand_in.notify("odd", f"your key is {session_key}")
    app.event("property", name="notice")
    stand_in.cut()
    app.event("state", detail="reconnected")
    app.status("jobs")
    tokens = [message.text for message in router.messages(Kind.SUBSCRIBE, Kind.CONNECT)]
    for secret in [APP_KEY, APP_SECRET, session_key[-16:], *tokens]:
        assert secret not in daemon.log + json.dumps(app.history)


def test_the_example_configuration_is_valid(folder):
    (folder / "databridges-key").write_text(APP_KEY + "\n")
    example = ROOT / "config/examples/databridges.toml"
    result = run("rtproxyd", "--check", "--config", example, env={"CREDENTIALS_DIRECTORY": str(folder)})
    assert result.returncode == 0, result.stderr


def test_the_gap_comes_before_a_message_that_does_not_wait_for_min_uptime(bridge, table, stand_in, router):
    daemon = bridge()
    app = daemon.app()
    app.subscribe("jobs", channel="news")
    daemon.config_path.write_text(table(minUptime=600))
    app.ok("reload")
    stand_in.cut()
    wait_until(lambda: "session2" in router.sessions and router.sessions["session2"].seats, "the resubscription")
    stand_in.publish("news", "early", "x")
    app.event("message")
    assert [line["reason"] for line in app.seen("gap")] == ["reconnect"]
    assert app.status("jobs")["detail"] == "reconnecting"
