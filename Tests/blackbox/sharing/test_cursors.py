"""An app that restarts misses no event and sees none twice, or is told."""

import pytest
from harness import wait_until
from harness.tables import distinct, merge, numbered, numbers, settle, story, updates_so_far


def cursor_after(lightstreamer, prices, count, mode="DISTINCT"):
    """An app receives events 0 to `count` - 1 and ends."""
    with prices.app() as app:
        merge(app, "trades", mode=mode)
        settle(app)
        lightstreamer.publish_all("trades", numbered(0, count))
        return app.events(count, "update")[-1]["cursor"]


@pytest.mark.parametrize("mode", ["DISTINCT", "RAW"])
def test_since_gives_exactly_what_followed(lightstreamer, prices, mode):
    cursor = cursor_after(lightstreamer, prices, 3, mode)
    lightstreamer.publish_all("trades", numbered(3, 6))
    app = prices.app()
    settle(app)
    sub = merge(app, "trades", mode=mode, since=cursor)
    lightstreamer.publish("trades", n="6")
    updates = updates_so_far(app)
    assert story(app, sub) == ["live", "3", "4", "5", "6"]
    assert not any(update["snapshot"] for update in updates)

    again = prices.app()
    merge(again, "trades", mode=mode, since=updates[1]["cursor"])
    assert numbers(updates_so_far(again)) == [5, 6]


def test_since_the_newest_event_gives_nothing_even_with_a_snapshot(lightstreamer, prices):
    cursor = cursor_after(lightstreamer, prices, 3)
    app = prices.app()
    distinct(app, since=cursor, snapshot=True)
    assert not app.seen("update") and not app.seen("gap")


@pytest.mark.parametrize("together", [True, False], ids=["one-upstream", "two-upstreams"])
def test_one_cursor_covers_all_items_of_a_subscription(lightstreamer, prices, together):
    if not together:
        distinct(prices.app(), "a")
        distinct(prices.app(), "b")
    first, second = prices.app(), prices.app()
    distinct(first, "a b")
    for n, item in enumerate("abbaab"):
        lightstreamer.publish(item, n=str(n))
    cursor = first.events(6, "update")[2]["cursor"]
    first.close()
    distinct(second, "a b", since=cursor)
    assert numbers(second.seen("update")) == [3, 4, 5]


@pytest.mark.parametrize(("missed", "has_gap"), [(1000, False), (1001, True)])
def test_a_thousand_events_are_kept(lightstreamer, prices, missed, has_gap):
    cursor = cursor_after(lightstreamer, prices, 1)
    lightstreamer.publish_all("trades", numbered(1, missed + 1))
    app = prices.app()
    settle(app)
    sub = distinct(app, since=cursor)
    app.event("update", fields={"n": str(missed)})
    told = [word for word in story(app, sub) if word != "live"]
    assert told == ["gap"] * has_gap + [str(n) for n in range(missed - 999, missed + 1)]
    assert len(app.seen("gap", reason="expired")) == has_gap


def test_kept_events_are_bounded_in_bytes(lightstreamer, prices):
    first, second = prices.app(), prices.app()
    distinct(first, fields="n text")
    lightstreamer.publish_all("trades", [{"n": str(n), "text": f"{n}" + "x" * 100_000} for n in range(30)])
    distinct(second, fields="n text", since=first.events(30, "update")[0]["cursor"])
    second.event("gap", reason="expired")
    second.event("update", lambda update: update["fields"]["n"] == "29")
    assert numbers(second.seen("update")) in (list(range(20, 30)), list(range(21, 30)))


def test_a_released_stream_gives_a_gap_and_no_old_event(lightstreamer, start_prices):
    prices = start_prices(linger=0)
    cursor = cursor_after(lightstreamer, prices, 3)
    wait_until(lambda: not lightstreamer.subscriptions(), "the release")
    lightstreamer.publish("trades", n="3")
    app = prices.app()
    sub = distinct(app, since=cursor)
    lightstreamer.publish("trades", n="4")
    settle(app)
    assert [word for word in story(app, sub) if word != "live"] == ["gap", "4"]


def test_a_gap_that_fell_while_the_app_was_away_is_replayed_in_its_place(lightstreamer, prices):
    cursor = cursor_after(lightstreamer, prices, 1)
    witness = prices.app()
    distinct(witness)
    lightstreamer.publish("trades", n="1")
    witness.event("update")
    lightstreamer.lose_sessions()
    witness.event("gap")
    wait_until(lightstreamer.subscriptions)
    settle(witness)
    lightstreamer.publish("trades", n="2")
    witness.event("update")

    app = prices.app()
    assert story(app, distinct(app, since=cursor)) == ["live", "1", "gap", "2"]


def test_a_cursor_from_before_a_restart_gives_a_gap(lightstreamer, prices):
    lightstreamer.configure(one_session_per_user=False)
    cursor = cursor_after(lightstreamer, prices, 1)
    prices.stop()
    prices.start()
    cursor_after(lightstreamer, prices, 5)
    app = prices.app()
    distinct(app, since=cursor)
    assert app.event("gap")["reason"] in ("restart", "expired")


@pytest.mark.parametrize("since", ["", "nonsense", "-" * 10_000, 7, ["1"]], ids=lambda value: repr(value)[:12])
def test_something_that_is_no_cursor_is_refused(prices, since):
    request = {"server": "prices", "items": ["trades"], "fields": ["n"], "mode": "DISTINCT"}
    assert prices.app().error("subscribe", since=since, **request)["code"] == "bad_request"


def test_since_while_the_server_is_away(lightstreamer, prices):
    cursor = cursor_after(lightstreamer, prices, 1)
    lightstreamer.publish("trades", n="1")
    app = prices.app()
    settle(app)
    lightstreamer.configure(down=True)
    lightstreamer.cut()
    lightstreamer.publish("trades", n="2")
    prices.wait_for_state("prices", "disconnected")
    sub = distinct(app, since=cursor, live=False)
    app.event("update")
    lightstreamer.configure(down=False)
    app.event("update")
    assert story(app, sub) == ["stale", "1", "live", "2"]


def test_an_app_that_comes_back_with_more_fields_is_told_what_it_missed(lightstreamer, prices):
    cursor = cursor_after(lightstreamer, prices, 2)
    lightstreamer.publish("trades", n="2")
    app = prices.app()
    settle(app)
    sub = distinct(app, fields="n extra", since=cursor)
    lightstreamer.publish("trades", n="3")
    settle(app)
    assert [word for word in story(app, sub) if word != "live"] == ["gap", "3"]


def test_a_cursor_from_a_snapshot_gives_the_rest_of_it(lightstreamer, prices):
    lightstreamer.publish_all("trades", numbered(0, 4))
    first, second = prices.app(), prices.app()
    distinct(first, snapshot=True)
    distinct(second, since=first.seen("update")[1]["cursor"])
    assert numbers(second.seen("update")) == [2, 3] and not second.seen("gap")
