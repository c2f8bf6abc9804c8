"""Old data says so, and events come in order and once, or a gap says otherwise."""

import time

from harness import wait_until
from harness.tables import distinct, merge, numbered, numbers, settle, story


def go_away(lightstreamer):
    lightstreamer.configure(down=True)
    lightstreamer.lose_sessions()


def test_a_new_session_gives_stale_gap_live_and_the_new_state(lightstreamer, prices):
    lightstreamer.publish("item", n="1")
    app = prices.app()
    sub = merge(app)
    app.event("update")
    go_away(lightstreamer)
    app.event("subscription", state="stale")
    lightstreamer.publish("item", n="2")
    lightstreamer.configure(down=False)
    assert app.event("update")["snapshot"] is True
    assert story(app, sub) in (["live", "1", "stale", "gap", "live", "2"], ["live", "1", "stale", "gap", "2", "live"])
    gap = app.event("gap")
    assert (gap["reason"], gap["lost"]) == ("reconnect", None)


def test_a_new_sessions_distinct_snapshot_does_not_repeat_events(lightstreamer, prices):
    lightstreamer.publish("trades", n="1")
    app = prices.app()
    sub = distinct(app, snapshot=True)
    lightstreamer.publish("trades", n="2")
    app.event("update", fields={"n": "2"})
    lightstreamer.lose_sessions()
    app.event("gap", reason="reconnect")
    app.event("subscription", state="stale")
    wait_until(lambda: app.barrier() or story(app, sub)[-1] == "live")
    settle(app)
    lightstreamer.publish("trades", n="3")
    settle(app)
    assert story(app, sub) == ["live", "1", "snapshot-end", "2", "stale", "gap", "live", "3"]

    late = prices.app()
    assert story(late, distinct(late, snapshot=True)) == ["live", "1", "2", "3", "snapshot-end"]


def test_a_late_joiner_hears_stale_before_the_cached_value(lightstreamer, prices):
    lightstreamer.publish("item", n="1")
    first, late = prices.app(), prices.app()
    merge(first)
    received = first.event("update")["time"]
    lightstreamer.configure(down=True)
    lightstreamer.cut()
    first.event("subscription", state="stale")
    wait_until(lambda: time.time() * 1000 > received + 20)
    sub = merge(late, live=False)
    assert late.event("update")["time"] == received
    assert story(late, sub) == ["stale", "1"]

    lightstreamer.configure(down=False)
    late.event("subscription", state="live")


def test_a_lost_sessions_cache_is_not_served_as_live(lightstreamer, prices):
    lightstreamer.publish("item", n="1")
    first, late = prices.app(), prices.app()
    merge(first)
    first.event("update")
    lightstreamer.configure(send_snapshots=False)
    lightstreamer.lose_sessions()
    first.event("gap")
    wait_until(lightstreamer.subscriptions)
    settle(late)

    # The new session has confirmed the subscription, but its snapshot has yet to come.
    sub = merge(late, live=False)
    request = late.post("get", server="prices", items=["item"], fields=["n"])
    settle(late)
    assert story(late, sub) in ([], ["live"], ["stale"], ["stale", "1"], ["stale", "1", "live"])
    lightstreamer.publish("item", n="2")
    late.event("update", fields={"n": "2"})
    reply = late.reply(request)
    assert numbers(reply["updates"]) == [2] if reply["ok"] else reply["error"]["code"] == "not_connected"


def test_get_refuses_stale_values_unless_allowed(lightstreamer, prices):
    lightstreamer.publish("item", n="1")
    app = prices.app()
    merge(app)
    received = app.event("update")["time"]
    go_away(lightstreamer)
    app.event("subscription", state="stale")
    request = {"server": "prices", "items": ["item"], "fields": ["n"]}
    assert app.error("get", **request)["code"] == "not_connected"
    [update] = app.ok("get", allowStale=True, **request)["updates"]
    assert (update["fields"], update["time"]) == ({"n": "1"}, received)
    assert app.error("get", allowStale=True, **request | {"items": ["uncached"]})["code"] == "not_connected"


def test_subscribing_while_the_server_is_away(lightstreamer, start_prices):
    lightstreamer.configure(down=True)
    lightstreamer.publish("item", n="1")
    app = start_prices(wait=False).app()
    sub = merge(app, live=False)
    app.event("subscription", state="pending")
    lightstreamer.configure(down=False)
    app.event("update")
    assert story(app, sub) == ["live", "1"]


def test_an_item_refused_in_the_new_session_troubles_only_its_app(lightstreamer, prices):
    kept, dropped = prices.app(), prices.app()
    merge(kept, "a")
    merge(dropped, "b")
    lightstreamer.configure(item_errors={"b": (-3, "Not entitled")})
    lightstreamer.lose_sessions()
    refused = dropped.event("subscription", lambda event: event.get("error", {}).get("code") == "refused")
    assert (refused["state"], refused["error"]["upstream"]["code"]) == ("stale", -3)
    lightstreamer.publish("a", n="1")
    kept.event("update", fields={"n": "1"})
    lightstreamer.configure(item_errors={})
    dropped.event("gap")
    dropped.event("subscription", state="live")


def test_a_loss_reported_by_the_server_is_a_gap_in_its_place(lightstreamer, prices):
    app, other = prices.app(), prices.app()
    sub = distinct(app, "trades news")
    distinct(other, "news")
    lightstreamer.publish_all("trades", numbered(1, 2))
    lightstreamer.notify("trades", "OV", "3")
    lightstreamer.publish_all("trades", numbered(5, 6))
    settle(app)
    assert story(app, sub) == ["live", "1", "gap", "5"]
    gap = app.event("gap")
    assert (gap["reason"], gap["lost"]) == ("upstream", 3)
    assert other.drain("gap") == []


def test_disconnect_connect_and_reconnect(lightstreamer, prices):
    app, admin = prices.app(), prices.app()
    sub = merge(app)
    admin.ok("watch", server="prices")
    assert admin.event("state")["state"] == "connected"

    admin.ok("disconnect", server="prices")
    admin.event("state", state="closed")
    app.event("subscription", sub=sub, state="stale")
    wait_until(lambda: not lightstreamer.sessions(), "the session to be destroyed")
    assert admin.error("send", server="prices", data="x")["code"] == "not_connected"
    assert admin.status("prices")["state"] == "closed"

    admin.ok("connect", server="prices")
    assert admin.event("state", state="connecting")["previous"] == "closed"
    app.event("subscription", sub=sub, state="live")

    admin.ok("reconnect", server="prices")
    wait_until(lambda: len(lightstreamer.session_ids()) == 3 and len(lightstreamer.sessions()) == 1)
    lightstreamer.publish("item", n="1")
    app.event("update", fields={"n": "1"})
    assert len(app.seen("gap", reason="reconnect")) == 2


def test_on_demand_connects_for_the_first_app(lightstreamer, start_prices):
    app = start_prices(connect="On-Demand", wait=False).app()
    assert app.status("prices")["state"] == "initialized"
    assert not lightstreamer.arrivals()
    merge(app)


def test_on_demand_connects_for_a_send_or_a_get(lightstreamer, start_prices):
    lightstreamer.configure(one_session_per_user=False)
    start_prices(connect="on-demand", wait=False).app().ok("send", server="prices", data="x")
    start_prices(connect="on-demand", wait=False).app().ok("get", server="prices", items=["a"], fields=["n"])
