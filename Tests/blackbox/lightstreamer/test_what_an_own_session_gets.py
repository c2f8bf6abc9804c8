"""Snapshots, buffers and frequencies are those that the app would get from the server by itself."""

import pytest
from harness import wait_until
from harness.tables import distinct, merge, numbered, numbers, settle, subscription_error, updates_so_far
from lightstreamer_steps import STREAMS, adds


def publish_apart(lightstreamer, app, item, values):
    for value in values:
        lightstreamer.publish(item, n=str(value))
        settle(app)


def test_no_live_update_is_taken_for_the_snapshot_that_the_adapter_never_sent(lightstreamer, prices):
    app = prices.app()
    merge(app, "mute", snapshot=False)
    publish_apart(lightstreamer, app, "mute", [2, 4])
    assert [(u["fields"]["n"], u["snapshot"]) for u in app.seen("update")] == [("2", False), ("4", False)]


def test_nor_for_one_that_the_selector_rejected(lightstreamer, prices):
    lightstreamer.configure(selectors={"even": lambda event: int(event["n"]) % 2 == 0})
    lightstreamer.publish("item", n="1")
    app = prices.app()
    merge(app, selector="even", snapshot=False)
    publish_apart(lightstreamer, app, "item", [2, 3, 4])
    assert numbers(app.seen("update")) == [2, 4]


@pytest.mark.parametrize("wants_snapshot", [(True, False), (False, True)])
def test_nor_for_the_snapshot_that_another_app_asked_for(lightstreamer, prices, wants_snapshot):
    app = prices.app()
    subs = [merge(app, "mute", snapshot=wanted) for wanted in wants_snapshot]
    publish_apart(lightstreamer, app, "mute", [2, 4])
    assert [numbers(app.seen("update", sub=sub)) for sub in subs] == [[2, 4], [2, 4]]


@pytest.mark.parametrize("is_shared", [False, True])
def test_nor_for_the_snapshot_of_a_new_session(lightstreamer, prices, is_shared):
    app = prices.app()
    if is_shared:
        merge(app, "mute")
        publish_apart(lightstreamer, app, "mute", [0])
    sub = merge(app, "mute", snapshot=False)
    lightstreamer.lose_sessions()
    app.event("gap", sub=sub)
    app.event("subscription", sub=sub, state="live")
    publish_apart(lightstreamer, app, "mute", [2, 4])
    assert numbers(app.seen("update", sub=sub)) == [2, 4]


def test_a_snapshot_still_reaches_only_those_who_asked(lightstreamer, prices):
    lightstreamer.publish("item", n="0")
    app = prices.app()
    subs = [merge(app, snapshot=wanted) for wanted in (False, True, False)]
    publish_apart(lightstreamer, app, "item", [1])
    assert [numbers(app.seen("update", sub=sub)) for sub in subs] == [[1], [0, 1], [1]]
    assert len(adds(lightstreamer)) <= 2


@pytest.mark.parametrize("transport", STREAMS)
@pytest.mark.parametrize("mode", ["MERGE", "DISTINCT"])
def test_a_long_list_asked_for_before_the_server_names_its_limit(lightstreamer, start_prices, transport, mode):
    lightstreamer.configure(request_limit=5000, down=True)
    app = start_prices(forcedTransport=transport, wait=False).app()
    items = [f"instrument{n}" for n in range(800)]
    sub = app.subscribe("prices", items=items, fields=["n"], mode=mode, snapshot=False, live=False)
    lightstreamer.configure(down=False)
    assert app.event("subscription", lambda event: event["state"] in ("live", "failed"))["state"] == "live"
    for item in items:
        lightstreamer.publish(item, n="1")
    assert sorted(update["item"] for update in app.events(800, "update", sub=sub)) == sorted(items)
    assert lightstreamer.oversized_requests() == 0


def test_a_long_list_outlives_a_move_to_a_server_with_a_smaller_limit(lightstreamer, prices):
    app = prices.app()
    merge(app, " ".join(f"instrument{n}" for n in range(800)))
    app.events(800, "update")
    lightstreamer.configure(request_limit=5000)
    lightstreamer.lose_sessions()
    assert len({update["item"] for update in app.events(800, "update")}) == 800
    assert lightstreamer.oversized_requests() == 0


@pytest.mark.parametrize("size", ["unlimited", 20])
def test_a_buffer_under_a_frequency_keeps_every_update(lightstreamer, prices, size):
    lightstreamer.publish("item", n="0")
    app = prices.app()
    merge(app, maxFrequency=20, bufferSize=size)
    lightstreamer.publish_all("item", numbered(1, 16))
    app.event("update", fields={"n": "15"})
    assert numbers(app.seen("update")) == list(range(16))


def test_an_unlimited_buffer_in_distinct(lightstreamer, prices):
    lightstreamer.configure(frequency_limits={"trades": 50})
    app = prices.app()
    distinct(app, bufferSize="unlimited")
    lightstreamer.publish_all("trades", numbered(0, 20))
    assert numbers(app.events(20, "update")) == list(range(20))


@pytest.mark.parametrize(
    ("at_server", "option", "earlier", "asked", "expected"),
    [(10, None, 0, True, 10), (30, None, 0, 25, 25), (10, None, 0, 4, 4), (25, None, 30, True, 25), (3, 3, 0, True, 3)],
    ids=["default", "a length of its own", "fewer", "the longest seen", "the option"],
)
def test_a_late_distinct_joiner_gets_the_servers_snapshot_length(
    lightstreamer, start_prices, at_server, option, earlier, asked, expected
):
    lightstreamer.configure(distinct_snapshot_length=at_server)
    lightstreamer.publish_all("trades", numbered(0, earlier))
    prices = start_prices(distinctSnapshotLength=option)
    first, late = prices.app(), prices.app()
    distinct(first, snapshot=True)
    lightstreamer.publish_all("trades", numbered(earlier, 70))
    first.event("update", fields={"n": "69"})
    distinct(late, snapshot=asked)
    late.event("snapshot-end")
    assert numbers(late.seen("update")) == list(range(70 - expected, 70))
    assert len(adds(lightstreamer)) == 1


@pytest.mark.parametrize("keys", [{}, {"maxFrequency": "unfiltered"}], ids=["plain", "unfiltered"])
@pytest.mark.parametrize("joins", ["later", "at once"])
def test_a_capped_item_leaves_its_neighbour_unfiltered(lightstreamer, prices, joins, keys):
    lightstreamer.configure(frequency_limits={"capped": 2})
    first, neighbour = prices.app(), prices.app()
    if joins == "at once":
        lightstreamer.hold_requests()
    distinct(first, "capped free", live=joins == "later")
    distinct(neighbour, "free", live=False, **keys)
    lightstreamer.resume()
    assert neighbour.event("subscription", lambda event: event["state"] != "pending")["state"] == "live"
    lightstreamer.publish_all("free", numbered(0, 50))
    assert numbers(updates_so_far(neighbour)) == list(range(50))
    assert not [event for event in neighbour.seen("subscription") if "filtered" in event or "frequency" in event]
    wait_until(lambda: first.barrier() or first.seen("subscription", filtered=True), "word of the capped item")
    assert any(subscription.unfiltered for subscription in lightstreamer.subscriptions("free"))


def test_an_app_that_insists_on_unfiltered_never_gets_a_capped_item(lightstreamer, prices):
    lightstreamer.configure(frequency_limits={"trades": 2})
    first, strict = prices.app(), prices.app()
    lightstreamer.hold_requests()
    distinct(first, live=False)
    distinct(strict, maxFrequency="unfiltered", live=False)
    lightstreamer.resume()
    first.event("subscription", state="live", filtered=True)
    strict.event("subscription", state="failed")
    assert not strict.seen("subscription", state="live")
    keys = {"items": ["trades"], "fields": ["n"], "mode": "DISTINCT", "maxFrequency": "unfiltered"}
    assert subscription_error(strict, **keys)["code"] == "refused"
