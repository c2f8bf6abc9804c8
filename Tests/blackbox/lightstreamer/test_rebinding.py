"""Moving a session to another connection or process loses nothing, although the server keeps little for recovery."""

import pytest
from harness import wait_until
from harness.tables import distinct, merge
from lightstreamer_steps import TRANSPORTS, await_transport, busy_feed


def assert_moved_safely(lightstreamer):
    assert len(lightstreamer.session_ids()) == 1
    rebinds = lightstreamer.requests(op="force_rebind")
    assert all(rebind.get("close_socket") == "true" for rebind in rebinds if rebind.transport == "WS")


@pytest.mark.parametrize(
    ("transport", "change"),
    [
        ("WS-STREAMING", {"keepaliveInterval": 7}),
        ("WS-STREAMING", {"reverseHeartbeatInterval": 20}),
        ("WS-STREAMING", {"forcedTransport": "WS-POLLING"}),
        ("WS-STREAMING", {"forcedTransport": "HTTP-STREAMING"}),
        ("HTTP-STREAMING", {"forcedTransport": "WS-STREAMING"}),
    ],
    ids=str,
)
def test_a_changed_option_keeps_the_session(lightstreamer, start_prices, transport, change):
    app = start_prices(forcedTransport=transport, reverseHeartbeatInterval=10).app()
    distinct(app, fields="n pad")
    await_transport(lightstreamer, transport)
    with busy_feed(lightstreamer, app):
        app.ok("set", server="prices", options=change)
        await_transport(lightstreamer, change.get("forcedTransport", transport))
        app.ok("send", server="prices", data="x", queue=True)
    assert_moved_safely(lightstreamer)


def test_a_waiting_poll_on_a_websocket_gives_way_to_a_stream(lightstreamer, start_prices):
    app = start_prices(forcedTransport="WS-POLLING").app()
    merge(app)
    app.event("update")
    wait_until(lambda: lightstreamer.sessions()[0].bind, "a poll")
    app.ok("set", server="prices", options={"forcedTransport": "WS-STREAMING"})
    await_transport(lightstreamer, "WS-STREAMING")
    assert_moved_safely(lightstreamer)


def test_a_force_rebind_that_arrives_late_ends_a_later_poll_and_not_the_session(lightstreamer, start_prices):
    app = start_prices(forcedTransport="HTTP-STREAMING").app()
    distinct(app)
    lightstreamer.hold_requests()
    app.ok("set", server="prices", options={"forcedTransport": "WS-POLLING"})
    [request] = wait_until(lambda: lightstreamer.requests(op="force_rebind"))
    lightstreamer.force_rebind()
    await_transport(lightstreamer, "WS-POLLING")
    lightstreamer.resume()
    wait_until(lambda: len([bind for bind in lightstreamer.requests("bind_session") if bind.time > request.time]) >= 2)
    lightstreamer.publish("trades", n="1")
    app.event("update")
    assert_moved_safely(lightstreamer)


def test_requests_made_during_a_rebind_are_carried_out_once(lightstreamer, prices):
    app = prices.app()
    for turn in range(10):
        app.post("set", server="prices", options={"keepaliveInterval": 6 + turn})
        send = app.post("send", server="prices", data=str(turn), queue=True)
        merge(app, f"item{turn}")
        assert app.reply(send)["ok"]
    assert lightstreamer.messages() == list(map(str, range(10))) and len(lightstreamer.subscriptions()) == 10
    assert_moved_safely(lightstreamer)


@pytest.mark.parametrize(("transport", "lag"), [("WS", 9), ("WS", 15), ("HTTP", 15)])
def test_a_late_stream_changes_to_polling_in_the_same_session(lightstreamer, start_prices, transport, lag):
    app = start_prices(forcedTransport=transport).app()
    distinct(app, fields="n pad")
    await_transport(lightstreamer, f"{transport}-STREAMING")
    with busy_feed(lightstreamer, app):
        # These show the lag at once; the server's own SYNC lines would take a minute over it.
        lightstreamer.hold_requests()
        lightstreamer.inject(f"SYNC,{lag}", *["SYNC,0"] * 4)
        lightstreamer.lag(lag)
        lightstreamer.resume()
        wait_until(lambda: app.barrier() or lightstreamer.requests("bind_session", polling="true"), "a poll", lag + 30)
    await_transport(lightstreamer, f"{transport}-POLLING")
    assert_moved_safely(lightstreamer)


@pytest.mark.parametrize("recovery_bytes", [1600, 0])
@pytest.mark.parametrize("transport", TRANSPORTS)
def test_a_restart_on_a_busy_feed(lightstreamer, start_managed, transport, recovery_bytes):
    lightstreamer.configure(recovery_bytes=recovery_bytes)
    manager = start_managed(forcedTransport=transport)
    app = manager.app()
    distinct(app, fields="n pad")
    with busy_feed(lightstreamer, app) as published:
        for _ in range(3):
            # Events are on the way at the moment of the restart, unless no poll is open.
            lightstreamer.lag(0.3)
            goal = len(published) + 3
            wait_until(lambda goal=goal: app.barrier() or len(published) >= goal)
            manager.restart()
            app.ok("send", server="prices", data="x", queue=True)
    assert_moved_safely(lightstreamer)


def test_a_restart_that_gets_no_loop_falls_back_on_recovery(lightstreamer, start_managed):
    manager = start_managed()
    app = manager.app()
    distinct(app)
    lightstreamer.silence()
    lightstreamer.publish("trades", n="1")
    manager.restart()
    assert app.event("update")["fields"] == {"n": "1"}
    assert not app.seen("gap") and len(lightstreamer.session_ids()) == 1


@pytest.mark.parametrize("recovery_bytes", [1600, 0])
def test_a_cut_that_loses_more_than_the_server_keeps_is_a_gap(lightstreamer, prices, recovery_bytes):
    lightstreamer.configure(recovery_bytes=recovery_bytes)
    app = prices.app()
    distinct(app)
    lightstreamer.silence()
    lightstreamer.publish("trades", n="1" * 2000)
    lightstreamer.cut()
    app.event("gap", reason="reconnect")
    assert not app.seen("update")
