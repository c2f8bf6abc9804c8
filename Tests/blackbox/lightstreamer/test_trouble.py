"""Stalls, refusals and nonsense from the server, and what the daemon does about each."""

import itertools

import pytest
from harness import wait_until
from harness.tables import distinct, merge, numbered, numbers, settle, story


def watching(prices):
    app = prices.app()
    app.ok("watch")
    return app


def test_a_stall_is_stale_until_the_server_speaks(lightstreamer, start_prices):
    lightstreamer.configure(min_keepalive_ms=100)
    app = watching(start_prices(keepaliveInterval="100ms", stalledTimeout="700ms", reconnectTimeout=600))
    sub = merge(app, snapshot=False)
    lightstreamer.silence()
    lightstreamer.publish("item", n="1")
    app.event("state", detail="STALLED")
    app.event("subscription", state="stale")
    assert app.error("get", server="prices", items=["item"], fields=["n"])["code"] == "not_connected"
    lightstreamer.resume()
    app.event("update", fields={"n": "1"})
    assert story(app, sub)[-3:] == ["stale", "live", "1"]
    assert len(lightstreamer.arrivals()) == 1


def test_a_long_stall_is_recovered_on_a_new_connection(lightstreamer, start_prices):
    lightstreamer.configure(min_keepalive_ms=100)
    app = start_prices(keepaliveInterval="100ms", stalledTimeout="700ms", reconnectTimeout="200ms").app()
    distinct(app)
    lightstreamer.silence()
    lightstreamer.publish_all("trades", numbered(0, 5))
    assert numbers(app.events(5, "update")) == list(range(5))
    assert not app.seen("gap") and len(lightstreamer.session_ids()) == 1


def test_requests_lost_in_a_cut_are_sent_again(lightstreamer, prices):
    app = prices.app()
    old = merge(app, "old")
    lightstreamer.silence(deaf=True)
    app.ok("unsubscribe", sub=old)
    merge(app, "new", live=False)
    send = app.post("send", server="prices", data="order")
    app.barrier()
    lightstreamer.cut()
    app.event("update", item="new")
    assert app.reply(send)["ok"] and lightstreamer.messages() == ["order"]
    wait_until(lambda: [subscription.items for subscription in lightstreamer.subscriptions()] == [["new"]])


def test_a_refusal_lost_in_a_cut_still_arrives(lightstreamer, prices):
    app = prices.app()
    lightstreamer.silence()
    merge(app, "bad1", live=False)
    wait_until(lambda: lightstreamer.requests(op="add"))
    lightstreamer.cut()
    assert app.event("subscription", state="failed")["error"]["upstream"]["code"] == 21


@pytest.mark.parametrize("cause", ["refused", "switched off", "too late"])
def test_without_recovery_a_new_session_replaces_the_old(lightstreamer, start_prices, cause):
    timeout = {"refused": 60, "switched off": 0, "too late": "300ms"}[cause]
    app = start_prices(sessionRecoveryTimeout=timeout).app()
    merge(app)
    lightstreamer.configure(refuse_recovery=cause == "refused", down=cause == "too late")
    lightstreamer.cut()
    app.event("gap", reason="reconnect") if cause != "too late" else app.event("subscription", state="stale")
    wait_until(lambda: cause != "too late" or app.status("prices")["detail"] == "DISCONNECTED:WILL-RETRY")
    lightstreamer.configure(down=False)
    app.events(2, "update", snapshot=True)
    old, new = lightstreamer.session_ids()
    assert lightstreamer.requests("create_session")[-1]["old_session"] == old
    assert [session.id for session in lightstreamer.sessions()] == [new]
    assert cause == "refused" or not lightstreamer.requests("bind_session", session=old)


@pytest.mark.parametrize("code", [5, 6, 7, 8, 9, 10])
def test_overload_and_quotas_are_retried(lightstreamer, start_prices, code):
    lightstreamer.configure(refuse_sessions=(code, "Not now"))
    prices = start_prices(wait=False)
    app = watching(prices)
    state = app.event("state", lambda event: event.get("error") and event.get("retryIn") is not None)
    assert state["error"]["upstream"] == {"code": code, "message": "Not now"}
    lightstreamer.configure(refuse_sessions=None)
    assert not app.event("state", state="connected").get("error")
    assert not app.seen("state", state="failed")


@pytest.mark.parametrize(("code", "word"), [(1, "password"), (2, "adapterSet"), (60, "client"), (-7, "Go away")])
def test_a_refusal_that_retrying_cannot_help_is_failed(lightstreamer, start_prices, code, word):
    lightstreamer.configure(refuse_sessions=(code, "Go away"))
    prices = start_prices(wait=False)
    state = prices.wait_for_state("prices", "failed")
    assert (state["error"]["code"], state["error"]["upstream"]["code"]) == ("refused", code)
    assert word in state["error"]["message"] and state.get("retryIn") is None
    assert len(lightstreamer.requests("create_session")) == 1

    lightstreamer.configure(refuse_sessions=None)
    prices.app().ok("connect", server="prices")
    prices.wait_for_state("prices")


def test_being_ousted_is_failed_and_keeps_the_subscriptions_for_later(lightstreamer, prices):
    app = watching(prices)
    sub = merge(app, snapshot=False)
    lightstreamer.end(35, "Another login")
    assert app.event("state", state="failed")["error"]["upstream"]["code"] == 35
    assert app.error("send", server="prices", data="x")["code"] == "not_connected"
    assert story(app, sub)[:2] == ["live", "stale"] and len(lightstreamer.session_ids()) == 1
    app.ok("connect", server="prices")
    wait_until(lambda: app.barrier() or story(app, sub)[-1] == "live")


@pytest.mark.parametrize("code", [32, 33, 41, 48])
def test_an_ended_session_is_replaced(lightstreamer, prices, code):
    app = prices.app()
    merge(app)
    lightstreamer.end(code)
    app.event("gap", reason="reconnect")
    app.events(2, "update", snapshot=True)


@pytest.mark.parametrize(
    "fault",
    [{"down": True}, {"http_reply": (503, "Busy")}, {"http_reply": (200, "<html>\r\nPlease log in to the Wi-Fi\r\n")}],
    ids=["reset", "503", "captive portal"],
)
def test_it_keeps_trying_and_returns_to_websockets(lightstreamer, start_prices, fault):
    lightstreamer.configure(**fault)
    prices = start_prices(wait=False, retryDelay="100ms")
    app = watching(prices)
    for event in app.events(3, "state", lambda event: event.get("retryIn") is not None):
        assert event["error"]["message"] and event["detail"] == "DISCONNECTED:WILL-RETRY"
    lightstreamer.configure(down=False, http_reply=None)
    prices.wait_for_state("prices", detail="CONNECTED:WS-STREAMING")


def test_retries_back_off(lightstreamer, start_prices):
    lightstreamer.configure(down=True)
    app = watching(start_prices(wait=False, retryDelay="20ms"))
    app.event("state", lambda event: (event.get("retryIn") or 0) > 0.2)
    assert len(lightstreamer.arrivals()) < 60


def test_a_server_that_ends_every_session_at_once_is_not_hammered(lightstreamer, start_prices):
    app = watching(start_prices(retryDelay=60, firstRetryMaxDelay="1ms"))
    for count in itertools.count(1):
        wait_until(lambda count=count: len(lightstreamer.session_ids()) == count)
        lightstreamer.end(32)
        if app.event("state", lambda event: event.get("retryIn") is not None)["retryIn"] > 1:
            break
        assert count < 20


def test_connect_timeout_ends_an_attempt_that_gets_no_answer(lightstreamer, start_prices):
    lightstreamer.configure(ignore_new_requests=True)
    prices = start_prices(wait=False, connectTimeout="300ms")
    wait_until(lambda: len(lightstreamer.arrivals()) >= 3, "more attempts")
    lightstreamer.configure(ignore_new_requests=False)
    prices.wait_for_state("prices")


@pytest.mark.parametrize("code", [65, 67, 66])
def test_one_bad_request_never_ends_the_session(lightstreamer, prices, code):
    lightstreamer.configure(item_errors={"odd": (code, "Bad value")})
    app = prices.app()
    sub = merge(app, snapshot=False)
    merge(app, "odd", live=False)
    assert app.event("subscription", state="failed")["error"]["upstream"]["code"] == code
    lightstreamer.inject("ERROR,67,Malformed request")
    lightstreamer.publish("item", n="1")
    settle(app)
    assert story(app, sub) == ["live", "1"] and len(lightstreamer.arrivals()) == 1


def test_lines_that_mean_nothing_here_are_ignored(lightstreamer, prices):
    app = prices.app()
    sub = merge(app, snapshot=False)
    lightstreamer.inject("FUTURE,1,2", "", "NOOP,x", "REQOK,99999", "REQERR,99999,19,What")
    strays = ["U,999,1,x", "EOS,999,1", "UNSUB,999", "SUBOK,999,1,1", "MSGDONE,nobody,1,", "MPNDEL,x"]
    lightstreamer.inject(*strays, counted=True)
    lightstreamer.publish("item", n="1")
    app.event("update")
    lightstreamer.cut()
    lightstreamer.publish("item", n="2")
    app.event("update")
    assert story(app, sub) == ["live", "1", "stale", "live", "2"]


def test_broken_lines_never_end_the_daemon_or_give_wrong_data(lightstreamer, start_prices):
    # Each broken greeting leaves an orphan, which is not the subject here.
    lightstreamer.configure(one_session_per_user=False)
    prices = start_prices(retryDelay="1ms", firstRetryMaxDelay="1ms")
    app = prices.app()
    merge(app, fields="a b")
    huge = "9" * 30
    lines = ["U", "U,{0}", "U,{0},0,x|y", "U,{0},2,x|y", "U,{0},-1,x|y", "U,{0},1,x|y|z", "U,{0},1,x", "U,{0},1,^0|x"]
    lines += [f"U,{{0}},1,^{huge}", "U,{0},1,^9223372036854775807", f"U,{huge},1,x|y", f"U,{{0}},1,^T{'Z' * 40}a|"]
    lines += [f"OV,{{0}},1,{huge}", "OV,{0},1,-1", "EOS,{0},7", "CS,{0},0", "CONF,{0},1e999,filtered", "CONF,{0},nan,"]
    lines += [
        f"SUBOK,{{0}},{huge},2",
        "SUBOK,{0},2000000000,2",
        "SUBCMD,{0},1,2,7,0",
        "MSGFAIL,s,1,39,9223372036854775807",
    ]
    lines += [f"PROG,{huge}", "PROG,-1", "SYNC,9223372036854775807", "LOOP,-1", "END,x", "CONOK", "CONS,nan"]
    for number, text in enumerate(lines):
        lightstreamer.inject(text.format(wait_until(lightstreamer.subscriptions, "a subscription")[0].id))
        app.request("ping", server="prices")
        if app.seen("subscription", state="failed"):
            app = prices.app()
            merge(app, fields="a b", live=False)
        # Skips the backoff, which would grow with each line.
        app.ok("reconnect", server="prices")
        prices.wait_for_state("prices")
        lightstreamer.publish("item", a=f"good{number}", b="good")
        app.event("update", fields={"a": f"good{number}", "b": "good"})
        assert not [u for u in app.seen("update") if {"x", "y"} & set(u["fields"].values())], text


@pytest.mark.parametrize("transport", ["WS-STREAMING", "HTTP-STREAMING"])
def test_bytes_that_are_not_utf8_never_reach_an_app(lightstreamer, start_prices, transport):
    app = start_prices(forcedTransport=transport).app()
    merge(app)
    for token in ("%FF%C3", "%ED%A0%80", "50%", "\udcff"):
        wait_until(lightstreamer.subscriptions)
        lightstreamer.notify("item", "U", token)
        lightstreamer.publish("item", n=ascii(token))
        app.event("update", fields={"n": ascii(token)})


def test_the_servers_text_stays_text_in_the_log(lightstreamer, prices):
    lightstreamer.end(35, "bye\r\nforged line\x1b[2J")
    prices.wait_for_state("prices", "failed")
    wait_until(lambda: "bye" in prices.log)
    assert "\x1b" not in prices.log and "\nforged" not in prices.log


@pytest.mark.parametrize("transport", ["WS-POLLING", "HTTP-POLLING"])
def test_a_poll_that_never_returns_is_recovered(lightstreamer, start_prices, transport):
    app = start_prices(forcedTransport=transport, idleTimeout="300ms", connectTimeout=1).app()
    merge(app, "trades", mode="RAW")
    lightstreamer.configure(ignore_new_requests=True)
    lightstreamer.silence()
    lightstreamer.publish_all("trades", numbered(0, 5))
    app.event("subscription", state="stale")
    lightstreamer.configure(ignore_new_requests=False)
    assert numbers(app.events(5, "update")) == list(range(5))
    assert not app.seen("gap")


def test_a_control_request_that_fails_is_repeated(lightstreamer, start_prices):
    prices = start_prices(forcedTransport="HTTP-STREAMING")
    prices.wait_for_state("prices", detail="CONNECTED:HTTP-STREAMING")
    lightstreamer.configure(http_reply=(502, "Bad gateway"))
    app = prices.app()
    merge(app, live=False)
    request = app.post("send", server="prices", data="order")
    wait_until(lambda: [arrival for arrival in lightstreamer.arrivals() if "control" in arrival.path])
    lightstreamer.configure(http_reply=None)
    app.event("update")
    assert app.reply(request)["ok"] and lightstreamer.messages() == ["order"]
