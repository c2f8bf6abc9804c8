"""What has worked is retried, and apps are told why they wait."""

import pytest
from ably_steps import heard
from harness import wait_until
from standins.ably import KEY, Refusal
from standins.ably.model import Action

ROOM = dict(server="chat", channel="room")


def code_of(line):
    return line.get("error", {}).get("upstream", {}).get("code")


def live_app(ably, daemon):
    app = daemon.app()
    app.subscribe(**ROOM)
    ably.publish("room", "before")
    assert heard(app, 1) == ["before"]
    return app


@pytest.mark.parametrize("code", [50000, 80016, 40112])
def test_a_passing_error_on_the_connection_loses_nothing(ably, start, code):
    app = live_app(ably, start())
    logins = len(ably.requests("/"))
    ably.faults.refuse_connections = Refusal(code, "not now")
    ably.disconnect(ably.faults.refuse_connections, Action.ERROR)
    ably.publish("room", "meanwhile")
    app.event("subscription", lambda event: code_of(event) == code, state="stale")
    wait_until(lambda: len(ably.requests("/")) > logins + 5, "more logins than a refusal would get")
    ably.faults.refuse_connections = None
    assert heard(app, 1) == ["meanwhile"]


def test_a_login_that_has_worked_is_retried_and_then_slowed_down(ably, start):
    daemon = start()
    app = live_app(ably, daemon)
    app.ok("watch", server="chat")
    ably.faults.refuse_connections = Refusal(40120, "application disabled")
    ably.disconnect(ably.faults.refuse_connections, Action.ERROR)
    ably.publish("room", "meanwhile")
    assert code_of(app.event("state", lambda event: (event.get("retryIn") or 0) > 890)) == 40120
    assert not app.seen("state", state="failed")
    ably.faults.refuse_connections = None
    app.ok("connect", server="chat")
    assert heard(app, 1) == ["meanwhile"]


def test_a_login_that_never_worked_fails_at_once(ably, start):
    ably.faults.refuse_connections = Refusal(40120, "application disabled")
    assert code_of(start("failed").app().status("chat")) == 40120


@pytest.mark.parametrize(("source", "code"), [("key", 40115), ("key", 40120), ("authUrl", 40300)])
def test_a_refused_renewal_is_retried(ably, start, source, code):
    options = dict(key=None, authUrl=f"{ably.address}/auth/text") if source == "authUrl" else {}
    app = live_app(ably, start(disconnectedRetryTimeout=1, **options))
    app.ok("watch", server="chat")
    ably.faults.refuse_tokens = Refusal(code, "not now")
    ably.expire_tokens()
    app.event("state", lambda event: code_of(event) in (code, 80019), state="disconnected")
    ably.faults.refuse_tokens = None
    ably.publish("room", "meanwhile")
    assert heard(app, 1) == ["meanwhile"]


@pytest.mark.parametrize(("code", "action"), [(50000, Action.ERROR), (40114, Action.ERROR), (90021, Action.DETACHED)])
@pytest.mark.parametrize("is_resumed", [True, False], ids=["resumed", "from-history"])
def test_a_passing_error_on_a_channel_loses_nothing(ably, start, code, action, is_resumed):
    app = live_app(ably, start(channelRetryTimeout=0.05))
    ably.faults.lose_continuity = not is_resumed
    ably.faults.refuse_attach = Refusal(code, "not now")
    ably.fail_channel("room", ably.faults.refuse_attach, action)
    ably.publish("room", "meanwhile")
    assert code_of(app.event("subscription", state="stale")) == code
    wait_until(lambda: len(ably.frames(Action.ATTACH)) > 5)
    ably.faults.refuse_attach = None
    assert heard(app, 1) == ["meanwhile"]


def test_a_first_attach_waits_out_a_passing_error(ably, start):
    ably.faults.refuse_attach = Refusal(50001, "internal channel error")
    app = start(channelRetryTimeout=0.05).app()
    app.subscribe(**ROOM, live=False)
    app.event("subscription", lambda event: code_of(event) == 50001, state="pending")
    ably.faults.refuse_attach = None
    app.event("subscription", state="live")


def test_a_channel_that_has_worked_comes_back_with_its_capability(ably, start):
    app = live_app(ably, start())
    ably.authority.key_capability = {"other": ["*"]}
    ably.ask_for_new_token()
    app.event("subscription", lambda event: code_of(event) == 40160, state="stale")
    # A request for a token that comes while the last renewal is unanswered would be taken as the same one.
    app.ok("ping", server=ROOM["server"])
    ably.authority.key_capability = {"*": ["*"]}
    ably.ask_for_new_token()
    assert app.event("gap")["lost"] is None
    app.event("subscription", state="live")
    ably.publish("room", "after")
    assert heard(app, 1) == ["after"]


@pytest.mark.parametrize("source", ["key", "text", "request"])
def test_the_debug_log_shows_the_traffic_and_no_secret(ably, start, source):
    by_url = dict(key=None, authUrl=f"{ably.address}/auth/{source}?pass=hunter2", authHeaders={"X-Pass": "hunter2"})
    daemon = start(top='logLevel = "debug"\n', **({} if source == "key" else by_url))
    app = live_app(ably, daemon)
    keys = [ably.connected()[0].key]
    ably.ask_for_new_token()
    wait_until(lambda: ably.frames(Action.AUTH))
    ably.cut()
    app.event("subscription", state="stale")
    app.event("subscription", state="live")
    app.ok("history", **ROOM)
    keys.append(ably.connected()[0].key)

    shown = ["received CONNECTED", "sent AUTH", '"resume":"[secret]"', 'sent ATTACH {"action":10,"channel":"room"']
    shown += [f"GET {ably.address}/channels/room/messages?", "HTTP 200", '"data":"before"']
    shown += ["GET authUrl"] * (source != "key") + ['"mac":"[secret]"'] * (source != "text")
    wait_until(lambda: all(part in daemon.log for part in shown), "the traffic in the log")
    secrets = [KEY.partition(":")[2], "hunter2", "token-", "Bearer", *keys, *ably.authority.nonces]
    assert [secret for secret in secrets if secret in daemon.log] == []
