"""A send tells the truth."""

import pytest
from harness import wait_until
from harness.tables import settle


def send(app, data, **keys):
    return app.post("send", server="prices", data=data, **keys)


def test_processed_denied_and_failed(prices):
    app = prices.app()
    processed, denied, failed = (app.reply(send(app, data)) for data in ("echo filled, at 1%", "deny", "fail"))
    assert (processed["ok"], processed["outcome"], processed["response"]) == (True, "processed", "filled, at 1%")
    assert (denied["ok"], denied["outcome"], denied["error"]["code"]) == (False, "denied", "refused")
    assert denied["error"]["upstream"] == {"code": -5, "message": "No, not 100% |ok|"}
    assert (failed["ok"], failed["outcome"], failed["error"]["upstream"]["code"]) == (False, "failed", 34)


def test_discarded_singly_and_in_a_run(lightstreamer, prices):
    app = prices.app()
    requests = [send(app, "hang") for _ in range(4)]
    wait_until(lambda: len(lightstreamer.messages()) == 4)
    sequence = lightstreamer.requests("msg")[0]["sequence"]
    lightstreamer.inject(f"MSGFAIL,{sequence},1,38,Ignored", f"MSGFAIL,{sequence},4,39,3", counted=True)
    assert [(reply["ok"], reply["outcome"]) for reply in map(app.reply, requests)] == [(False, "discarded")] * 4


def test_a_lost_session_leaves_the_outcome_unknown_and_resends_nothing(lightstreamer, prices):
    app = prices.app()
    request = send(app, "hang", queue=True)
    wait_until(lightstreamer.messages)
    lightstreamer.lose_sessions()
    reply = app.reply(request)
    assert (reply["outcome"], reply["error"]["code"]) == ("aborted", "outcome_unknown")
    assert app.reply(send(app, "next", queue=True))["ok"]
    assert lightstreamer.messages() == ["hang", "next"]


def test_no_answer_in_time_is_unknown_and_has_one_reply(lightstreamer, prices):
    app = prices.app()
    lightstreamer.silence()
    request = send(app, "order", timeout="200ms")
    assert app.reply(request)["error"]["code"] == "outcome_unknown"
    lightstreamer.resume()
    settle(app)
    assert len([line for line in app.history if line.get("id") == request]) == 1


@pytest.mark.parametrize("transport", ["WS-STREAMING", "HTTP-STREAMING"])
@pytest.mark.parametrize("sequence", [{}, {"sequence": "UNORDERED_MESSAGES"}], ids=["ordered", "unordered"])
def test_an_outcome_lost_in_a_cut_is_recovered_and_nothing_is_done_twice(
    lightstreamer, start_prices, transport, sequence
):
    prices = start_prices(forcedTransport=transport)
    prices.wait_for_state("prices", detail=f"CONNECTED:{transport}")
    app = prices.app()
    lightstreamer.silence()
    request = send(app, "order", **sequence)
    wait_until(lightstreamer.messages)
    lightstreamer.cut()
    assert app.reply(request)["ok"]
    app.ok("send", server="prices", data="next", queue=True)
    assert lightstreamer.messages() == ["order", "next"]


def test_what_was_not_sent_never_will_be(lightstreamer, start_prices):
    lightstreamer.configure(down=True)
    app = start_prices(wait=False).app()
    assert app.reply(send(app, "unqueued"))["error"]["code"] == "not_connected"
    before, expired, after = (
        send(app, text, queue=True, timeout=t) for text, t in (("a", 600), ("b", 0.1), ("c", 600))
    )
    assert app.reply(expired)["error"]["code"] == "timeout"
    lightstreamer.configure(down=False)
    assert app.reply(before)["ok"] and app.reply(after)["ok"]
    assert lightstreamer.messages() == ["a", "c"]


@pytest.mark.parametrize("transport", ["WS-STREAMING", "HTTP-POLLING"])
def test_each_apps_sends_arrive_in_order(lightstreamer, start_prices, transport):
    lightstreamer.configure(request_limit=5000)
    prices = start_prices(forcedTransport=transport)
    apps = {"a": prices.app(), "b": prices.app()}
    requests = [(app, send(app, f"{name} {n}")) for n in range(200) for name, app in apps.items()]
    assert all(app.reply(request)["ok"] for app, request in requests)
    for name in apps:
        assert [text for text in lightstreamer.messages() if text[0] == name] == [f"{name} {n}" for n in range(200)]
    assert lightstreamer.oversized_requests() == 0


def test_sequences_are_private_to_each_app(lightstreamer, prices):
    for app in (prices.app(), prices.app()):
        app.ok("send", server="prices", data="x", sequence="orders", delayTimeout="1500ms")
    first, second = lightstreamer.requests("msg")
    assert first["sequence"] != second["sequence"]
    assert first["max_wait"] == "1500"


def test_short_lived_apps_do_not_pile_up_sequences(lightstreamer, prices):
    observer = prices.app()
    for n in range(20):
        with prices.app() as app:
            app.ok("send", server="prices", data=str(n), sequence=f"own_{n}")
        wait_until(lambda: observer.ok("status")["clients"] == 1)
    assert len({request["sequence"] for request in lightstreamer.requests("msg")}) == 1
    assert len(lightstreamer.messages()) == 20


def test_unordered_and_fire_and_forget(lightstreamer, prices):
    app = prices.app()
    assert app.ok("send", server="prices", data="a", sequence="UNORDERED_MESSAGES")["outcome"] == "processed"
    reply = app.ok("send", server="prices", data="hang", fireAndForget=True)
    assert reply["acknowledged"] is False
    settle(app)
    unordered, forgotten = lightstreamer.requests("msg")
    assert "sequence" not in unordered and "sequence" not in forgotten
    assert forgotten["outcome"] == "false" and "msg_prog" not in forgotten


def test_any_text_arrives_as_it_was_sent(lightstreamer, prices):
    texts = ["a\r\nLS_reqId=9&LS_op=destroy", "1+1=2 & 50%25", " é😀\x00\u2028 ", ""]
    app = prices.app()
    for text in texts:
        app.ok("send", server="prices", data=text)
    assert lightstreamer.messages() == texts


@pytest.mark.parametrize("transport", ["WS-STREAMING", "HTTP-STREAMING"])
def test_a_message_over_the_request_limit_is_refused_here(lightstreamer, start_prices, transport):
    lightstreamer.configure(request_limit=1000)
    app = start_prices(forcedTransport=transport).app()
    replies = [app.reply(send(app, "x" * size)) for size in range(820, 1001, 3)]
    assert replies[0]["ok"] and {reply["error"]["code"] for reply in replies if not reply["ok"]} == {"too_large"}
    for data in ("%" * 400, "x" * 900_000):
        assert app.reply(send(app, data))["error"]["code"] == "too_large"
    app.ok("send", server="prices", data="the sequence has no hole")
    assert lightstreamer.oversized_requests() == 0 and len(lightstreamer.session_ids()) == 1


def test_sigterm_answers_what_is_still_waiting(lightstreamer, prices):
    app = prices.app()
    request = send(app, "hang")
    wait_until(lightstreamer.messages)
    assert prices.stop() == 0
    assert app.reply(request)["error"]["code"] == "outcome_unknown"


@pytest.mark.parametrize("sequence", [{}, {"sequence": "orders"}], ids=["default", "named"])
def test_a_send_that_timed_out_on_a_dead_link_does_not_hold_up_the_next(lightstreamer, prices, sequence):
    app = prices.app()
    app.ok("send", server="prices", data="before", **sequence)
    lightstreamer.silence(deaf=True)
    assert app.reply(send(app, "lost", timeout="200ms", **sequence))["error"]["code"] == "outcome_unknown"
    lightstreamer.cut()
    # The server would wait 30 s for the missing one.
    app.ok("send", server="prices", data="after", queue=True, timeout=15, **sequence)
    assert lightstreamer.messages() == ["before", "after"] and len(lightstreamer.session_ids()) == 1


def test_nor_the_next_apps(lightstreamer, prices):
    observer = prices.app()
    lightstreamer.silence(deaf=True)
    with prices.app() as app:
        assert app.reply(send(app, "lost", timeout="200ms"))["error"]["code"] == "outcome_unknown"
    wait_until(lambda: observer.ok("status")["clients"] == 1)
    lightstreamer.cut()
    observer.ok("send", server="prices", data="after", queue=True, timeout=15)
    assert lightstreamer.messages() == ["after"]


def test_overtaken_messages_get_their_true_outcomes(lightstreamer, prices):
    app = prices.app()
    requests = [send(app, str(n), delayTimeout=0) for n in range(100)]
    outcomes = [app.reply(request)["outcome"] for request in requests]
    assert set(outcomes) <= {"processed", "discarded"}
    assert lightstreamer.messages() == [str(n) for n, outcome in enumerate(outcomes) if outcome == "processed"]


@pytest.mark.parametrize("key", ["queue", "enqueueWhileDisconnected"])
def test_a_send_that_wakes_the_server_may_say_whether_it_waits(lightstreamer, start_prices, key):
    lightstreamer.configure(one_session_per_user=False)
    patient, hasty = (start_prices(connect="on-demand", wait=False).app() for _ in range(2))
    assert patient.ok("send", server="prices", data="waits", **{key: True})["outcome"] == "processed"
    assert hasty.error("send", server="prices", data="does not wait", **{key: False})["code"] == "not_connected"
    assert len(lightstreamer.messages()) == 1
