"""A router that is slow, full or failing for a while costs a subscription no more than that while."""

import signal
from contextlib import closing

import pytest
from harness import wait_until
from harness.fake_systemd import FakeSystemd
from standins.databridges import Kind


def stale_with(app, sub, code):
    def has_code(event):
        return ((event.get("error") or {}).get("upstream") or {}).get("code") == code

    return app.event("subscription", has_code, sub=sub, state="stale")


def assert_back_after_a_gap(app, stand_in, sub, channel="news"):
    app.event("subscription", sub=sub, state="live")
    stand_in.publish(channel, "after", "x")
    app.event("message", sub=sub)
    assert app.seen("gap") and not app.seen("subscription", state="failed")


@pytest.mark.parametrize(
    ("names", "code"), [("failing_names", "ERR_FAIL_ERROR"), ("refused_names", "ERR_ACCESS_DENIED")]
)
def test_a_channel_that_has_worked_outlasts_a_refusal(bridge, stand_in, router, names, code):
    daemon = bridge()
    app = daemon.app()
    sub = app.subscribe("jobs", channel="news")
    getattr(router, names).add("news")
    stand_in.cut()
    stale_with(app, sub, code)
    assert code in daemon.rtctl("doctor", "--text").stdout
    getattr(router, names).clear()
    assert_back_after_a_gap(app, stand_in, sub)


def test_members_who_left_during_a_refusal_are_gone_afterwards(bridge, stand_in, router, vendor):
    alice, bob = vendor("client", "alice"), vendor("client", "bob")
    for member in (alice, bob):
        member.subscribe("prs:room")
    app = bridge().app()
    sub = app.subscribe("jobs", channel="prs:room", presence=True)
    app.events(2, "presence")
    router.refused_names.add("prs:room")
    app.ok("reconnect", server="jobs")
    stale_with(app, sub, "ERR_ACCESS_DENIED")
    alice.stop()
    wait_until(lambda: alice.session_id not in router.sessions, "the end of alice's session")
    router.refused_names.clear()
    assert_back_after_a_gap(app, stand_in, sub, "prs:room")
    members = set()
    for line in app.history:
        if line.get("event") == "snapshot-clear":
            members.clear()
        elif line.get("event") == "presence":
            (members.discard if line["action"] == "leave" else members.add)(line["member"])
    assert members == {"bob"}


def test_a_token_service_that_is_down_only_delays_a_new_subscription(bridge, stand_in):
    stand_in.token_status = 503
    app = bridge(appSecret=None, tokenUrl=stand_in.token_url).app()
    sub = app.subscribe("jobs", channel="pvt:news", live=False)
    app.event("subscription", lambda event: "HTTP 503" in str(event.get("error")), sub=sub, state="pending")
    stand_in.token_status = 200
    app.event("subscription", sub=sub, state="live")


@pytest.mark.parametrize("revision", [3, 4])
def test_our_own_dead_session_holds_the_only_connection_for_a_while(bridge, stand_in, router, revision):
    router.connection_limit = 1
    app = bridge(engineIO=revision).app()
    sub = app.subscribe("jobs", channel="news")
    stand_in.silence()
    app.ok("reconnect", server="jobs")
    stale_with(app, sub, "ERR_CONCURRENT_CONNECTION_LIMIT")
    wait_until(lambda: stand_in.auth_requests > 5, "more attempts than a wrong key gets")
    stand_in.cut()
    assert_back_after_a_gap(app, stand_in, sub)


def test_a_join_that_is_slower_than_the_timeout_succeeds(bridge, stand_in, router):
    router.join_delay = 3.5
    app = bridge(connectionTimeout=1).app()
    sub = app.subscribe("jobs", channel="news")
    stand_in.publish("news", "after", "x")
    app.event("message", sub=sub)
    joins = router.messages(Kind.SUBSCRIBE)
    assert len(joins) > 1 and len({join.sid for join in joins}) == 1


def test_a_key_that_worked_before_a_restart_is_retried(folder, table, stand_in):
    with closing(FakeSystemd(folder, table(minReconnectionDelay=2))) as manager:
        manager.start()
        app = manager.app()
        sub = app.subscribe("jobs", channel="news")
        app.ok("register", server="jobs", function="status")
        stand_in.auth_status = 401
        manager.restart()
        stale_with(app, sub, "HTTP_401")
        stand_in.auth_status = 200
        assert_back_after_a_gap(app, stand_in, sub)
        assert app.status("jobs")["functions"] == ["status"]


@pytest.mark.parametrize("ending", [signal.SIGKILL, signal.SIGUSR2], ids=["crash", "restart"])
@pytest.mark.parametrize(("change", "state"), [({"sysid": "new"}, "disconnected"), ({"appKey": "new"}, "failed")])
def test_the_next_process_knows_which_key_has_worked(folder, table, stand_in, ending, change, state):
    with closing(FakeSystemd(folder, table())) as manager:
        manager.start()
        manager.app().subscribe("jobs", channel="news")
        stand_in.auth_status = 401
        manager.config_path.write_text(table(**change))
        manager.stop(ending)
        manager.start()
        app = manager.app()
        app.ok("watch")
        refusal = app.event("state", lambda event: event["state"] != "connecting" and "401" in str(event["error"]))
        assert refusal["state"] == state
