"""Readers whose place the daemon keeps."""

from harness import server_table, wait_until
from harness.fake_systemd import FakeSystemd
from harness.tables import numbered, numbers, settle
from journal_steps import STATE, counted, crash, described, read, recording, trades, words, written


def consumer(app):
    (only,) = app.ok("consumers")["consumers"]
    return only


def test_a_consumer_goes_on_after_its_last_ack_whatever_from_says(lightstreamer, start_prices):
    daemon = start_prices(STATE + trades())
    app = recording(daemon)
    sub = app.ok("subscribe", stream="trades", consumer="bot")["sub"]
    assert daemon.app().error("subscribe", stream="trades", consumer="bot")["code"] == "in_use"
    lightstreamer.publish_all("trades", numbered(0, 5))
    updates = app.events(5, "update")
    app.ok("ack", sub=sub, cursor=updates[2]["cursor"])
    app.ok("ack", sub=sub, cursor=updates[0]["cursor"])
    assert app.error("ack", sub=sub, cursor=updates[4]["cursor"] + "0")["code"] == "bad_request"
    assert consumer(app)["lag"] == 2
    assert 'rtproxy_consumer_lag{stream="trades",consumer="bot"} 2' in app.ok("metrics")["text"]
    crash(daemon, lightstreamer)
    assert words(read(recording(daemon), consumer="bot")) == ["3", "4", "gap restart"]


def test_a_consumer_that_has_never_acked_keeps_its_start(lightstreamer, start_prices):
    daemon = start_prices(STATE + trades())
    app = recording(daemon)
    lightstreamer.publish("trades", n="0")
    settle(app)
    with daemon.app() as bot:
        bot.ok("subscribe", stream="trades", consumer="bot")
        bot.event("subscription", state="live")
    lightstreamer.publish("trades", n="1")
    written(app)
    crash(daemon, lightstreamer)
    assert words(read(recording(daemon), start="now", consumer="bot")) == ["1", "gap restart"]


def test_reset_and_remove(lightstreamer, start_prices):
    app = recording(start_prices(STATE + trades()))
    lightstreamer.publish_all("trades", numbered(0, 3))
    settle(app)
    sub = read(app, start="now", consumer="bot")[0]["sub"]
    assert app.error("consumer-reset", stream="trades", consumer="bot", **{"from": "1h"})["code"] == "in_use"
    app.ok("unsubscribe", sub=sub)
    app.ok("consumer-reset", stream="trades", consumer="bot", **{"from": "1h"})
    events = read(app, start="now", consumer="bot")
    assert words(events) == counted(0, 3)
    app.ok("ack", sub=events[-1]["sub"], cursor=events[-1]["cursor"])
    assert consumer(app)["lag"] == 0
    app.ok("unsubscribe", sub=events[-1]["sub"])
    app.ok("consumer-remove", stream="trades", consumer="bot")
    assert app.ok("consumers")["consumers"] == []


def test_a_consumer_that_was_overtaken_or_purged_gets_a_gap(lightstreamer, start_prices):
    daemon = start_prices(STATE + trades(fields=["n", "pad"], keepSize="64KiB"))
    app = recording(daemon)
    app.ok("unsubscribe", sub=read(app, consumer="bot")[0]["sub"])
    lightstreamer.publish_all("trades", [{"n": str(n), "pad": str(n) * 50} for n in range(2000)])
    written(app)
    wait_until(lambda: described(app)["size"] <= 64 << 10, "the deletion")
    assert consumer(app)["expired"]
    events = read(app, consumer="bot")
    gap, *rest = words(events)
    assert (gap, rest) == ("gap expired", counted(int(rest[0]), 2000))
    app.ok("ack", sub=events[-1]["sub"], cursor=events[-1]["cursor"])
    app.ok("unsubscribe", sub=events[-1]["sub"])
    app.ok("purge", stream="trades")
    app = recording(daemon)
    lightstreamer.publish("trades", n="2000")
    settle(app)
    assert words(read(app, consumer="bot")) == ["gap expired", "2000"]


def test_a_hand_over_leaves_no_gap_and_keeps_the_readers(lightstreamer, folder):
    # A server conflates filtered MERGE updates that come between two connections.
    quotes = trades(mode="MERGE", items=["quote"], maxFrequency="unfiltered")
    streams = trades() + quotes.replace("streams.trades", "streams.quotes")
    systemd = FakeSystemd(
        folder, STATE + streams + server_table("prices", protocol="lightstreamer", address=lightstreamer.address)
    )
    try:
        systemd.start()
        app = recording(systemd)
        recording(systemd, "quotes")
        subs = [app.ok("subscribe", stream=name, consumer="bot")["sub"] for name in ("trades", "quotes")]
        for start in (0, 100, 200):
            for item in ("trades", "quote"):
                lightstreamer.publish_all(item, numbered(start, start + 100))
            systemd.restart()
        for sub in subs:
            updates = app.events(300, "update", sub=sub, snapshot=False)
            assert numbers(updates) == list(range(300))
            app.ok("ack", sub=sub, cursor=updates[-1]["cursor"])
        assert not app.drain("gap")
        assert len(lightstreamer.session_ids()) == 1
    finally:
        systemd.close()
