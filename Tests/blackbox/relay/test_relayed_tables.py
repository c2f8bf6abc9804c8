"""An app on a relay sees of Lightstreamer's tables what an app on the hub sees."""

import pytest
from harness import wait_until
from harness.tables import numbered, numbers, story, table
from harness.vendors import SERVER
from relay_setup import settle

pytestmark = pytest.mark.parametrize("protocol", ["lightstreamer"])

MODES = ["MERGE", "DISTINCT", "RAW", "COMMAND"]
FIELDS = ["key", "command", "n", "text"]
AWKWARD = ["", None, 'é "quoted" \\ \n\t\x01\u2028 😀', "e\u0301", "\xe9", "null", "x" * 100_000, "plain"]


def row(vendor, command, key, item="a", **fields):
    vendor.publish(item, key=key, command=command, **fields)


def with_snapshot(mode):
    return {"mode": mode, "snapshot": mode != "RAW"}


def updates(events):
    return [event for event in events if event["event"] == "update"]


def play(vendor):
    for number, text in enumerate(AWKWARD):
        row(vendor, "UPDATE", "x", n=str(number), text=text)
    row(vendor, "UPDATE", "x", n="7", text="plain")
    row(vendor, "ADD", "é", item="b", n="8")
    row(vendor, "DELETE", "x")
    row(vendor, "ADD", "x", n="9")


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize(
    "keys", [{}, {"snapshot": False}, {"changedOnly": True}, {"maxFrequency": "unfiltered"}], ids=str
)
def test_every_mode(pair, vendor, mode, keys):
    row(vendor, "ADD", "x", n="-1", text="old")
    twins = pair.twins(items=["a", "b"], fields=FIELDS, **with_snapshot(mode) | keys)
    play(vendor)
    assert len(updates(twins.same_events())) >= len(AWKWARD) + 3


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize(
    "names", [{"group": "both", "fields": FIELDS}, {"items": ["a", "b"], "schema": "all"}], ids=str
)
def test_groups_and_schemas(pair, vendor, mode, names):
    vendor.configure(groups={"both": ["a", "b"]}, schemas={"all": FIELDS[::-1]})
    row(vendor, "ADD", "x", n="-1")
    twins = pair.twins(**with_snapshot(mode), **names)
    play(vendor)
    assert len(updates(twins.same_events())) >= len(AWKWARD) + 3


@pytest.mark.parametrize("mode, snapshot", [("MERGE", True), ("COMMAND", True), ("DISTINCT", True), ("DISTINCT", 3)])
@pytest.mark.parametrize("first", ["hub", "relay"])
def test_a_late_joiner_gets_the_same_snapshot_with_the_same_times(pair, vendor, mode, snapshot, first):
    keys = {"items": ["a"], "fields": FIELDS, "mode": mode}
    early = getattr(pair, first).app()
    early.subscribe(SERVER, **keys)
    settle(early)
    for number in range(15):
        row(vendor, "ADD", f"k{number}", n=str(number))
        settle(early)
    events = pair.twins(**keys, snapshot=snapshot).same_events()
    assert numbers(updates(events))[-1] == 14
    assert events[1]["time"] == early.seen("update")[-len(updates(events))]["time"]


def test_a_distinct_snapshot_is_as_long_as_the_vendor_makes_it(pair, vendor):
    vendor.configure(distinct_snapshot_length=30)
    vendor.publish_all("a", numbered(0, 40))
    for _ in ("first", "late"):
        twins = pair.twins(items=["a"], fields=["n"], **with_snapshot("DISTINCT"))
        assert numbers(updates(twins.same_events())) == list(range(10, 40))


def test_the_hubs_time_outlasts_a_delay_on_the_wire(pair, vendor):
    twins = pair.twins(items=["a"], fields=["n"], mode="RAW")
    pair.wire.hold()
    vendor.publish("a", n="0")
    first = twins.near.event("update")["time"]
    wait_until(lambda: vendor.publish("a", n="1") or twins.near.event("update")["time"] > first)
    pair.wire.release()
    assert twins.same_events()[1]["time"] == first


def test_data_adapters_and_selectors_keep_feeds_apart(pair, vendor):
    vendor.configure(selectors={"even": lambda values: int(values["n"]) % 2 == 0})
    keys = {"items": ["a"], "fields": ["n"], "mode": "RAW"}
    plain, other, even = (pair.twins(**keys, **more) for more in ({}, {"dataAdapter": "OTHER"}, {"selector": "even"}))
    vendor.publish_all("a", numbered(0, 4))
    vendor.publish("a", n="9", adapter="OTHER")
    assert [numbers(updates(twins.same_events())) for twins in (plain, other, even)] == [[0, 1, 2, 3], [9], [0, 2]]


def test_an_item_can_have_another_mode_under_another_adapter(pair, vendor):
    pair.twins(items=["a"], fields=["n"])
    twins = pair.twins(items=["a"], fields=["n"], mode="DISTINCT", dataAdapter="OTHER")
    vendor.publish("a", n="1", adapter="OTHER")
    assert numbers(updates(twins.same_events())) == [1]


def test_two_level_tables(pair, vendor):
    for key in ("s1", "s2"):
        vendor.publish(key, px=f"{key} price", adapter="QUOTES")
    for key in ("s1", "s2", "bad1", "two words"):
        row(vendor, "ADD", key, qty="1")
    second = {"secondLevelFields": ["px"], "secondLevelDataAdapter": "QUOTES"}
    twins = pair.twins(items=["a"], fields=["key", "command", "qty"], mode="COMMAND", **second)
    for app in twins:
        assert sorted(report["key"] for report in app.events(2, "row-error")) == ["bad1", "two words"]
        sub = twins.subs[app]
        wait_until(lambda app=app, sub=sub: app.barrier() or all(table(app, sub)[key]["px"] for key in ("s1", "s2")))
    vendor.publish("s2", px="new", adapter="QUOTES")
    row(vendor, "DELETE", "s1")
    for app in twins:
        app.event("update", command="DELETE")
    far, near = (app.event("update", lambda update: update["fields"]["px"] == "new") for app in twins)
    assert (far["time"], far["fields"]) == (near["time"], near["fields"])
    assert table(twins.far, twins.subs[twins.far]) == table(twins.near, twins.subs[twins.near])
    wait_until(lambda: not vendor.subscriptions("s1"))


def test_the_vendor_is_asked_for_the_frequency_of_the_fastest_app(pair, vendor):
    def wait_for(frequency):
        wait_until(lambda: vendor.requests("control")[-1].get("requested_max_frequency") == frequency, frequency)

    slow, fast = pair.relay.app(), pair.relay.app()
    sub = slow.subscribe(SERVER, items=["a"], fields=["n"], maxFrequency=5)
    wait_for("5")
    fast.subscribe(SERVER, items=["a"], fields=["n"])
    wait_for("unlimited")
    vendor.publish("a", n="1")
    fast.event("update", fields={"n": "1"})
    fast.close()
    wait_for("5")
    slow.event("update", fields={"n": "1"})
    vendor.publish("a", n="2")
    slow.event("update", fields={"n": "2"})
    assert story(slow, sub) == ["live", "update", "1", "2"]
    assert len(vendor.requests(op="add")) == 1


def test_a_buffer_loses_no_update_to_conflation(pair, vendor):
    twins = pair.twins(items=["a"], fields=["n"], maxFrequency=100, bufferSize=20)
    vendor.publish_all("a", numbered(0, 10))
    twins.event("update", fields={"n": "9"})
    assert numbers(updates(twins.same_events("time"))[-10:]) == list(range(10))


@pytest.mark.parametrize("mode, notice", [("MERGE", "frequency"), ("DISTINCT", "filtered")])
def test_what_the_vendor_does_not_grant_is_told(pair, vendor, mode, notice):
    vendor.configure(frequency_limits={"a": 2})
    twins = pair.twins(items=["a"], fields=["n"], mode=mode)
    for app in twins:
        wait_until(lambda app=app: app.barrier() or notice in app.seen("subscription")[-1], notice)
    far, near = (app.seen("subscription")[-1] | {"sub": 0, "cursor": 0} for app in twins)
    assert far == near


@pytest.mark.parametrize("mode", MODES)
def test_the_vendors_losses_and_cleared_snapshots(pair, vendor, mode):
    twins = pair.twins(items=["a", "b"], fields=FIELDS, mode=mode, maxFrequency="unfiltered")
    row(vendor, "ADD", "x", "b", n="1")
    vendor.notify("b", "OV", "3")
    vendor.clear("b")
    row(vendor, "ADD", "y", "b", n="2")
    (gap,) = (event for event in twins.same_events() if event["event"] == "gap")
    assert (gap["reason"], gap["lost"], gap["item"]) == ("upstream", 3, "b")


@pytest.mark.parametrize("mode", MODES)
def test_a_recovered_session_is_a_stale_spell_without_a_gap(pair, vendor, mode):
    twins = pair.twins(items=["a"], fields=FIELDS, mode=mode)
    row(vendor, "ADD", "x", n="1")
    twins.same_events()
    vendor.configure(down=True)
    vendor.cut()
    twins.event("subscription", state="stale")
    row(vendor, "UPDATE", "x", n="2")
    vendor.configure(down=False)
    twins.event("update", lambda update: update["fields"]["n"] == "2")
    twins.same_events()
    assert story(twins.far, twins.subs[twins.far])[-4:] == ["1", "stale", "live", "2"]


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("keys", [{}, {"snapshot": False}], ids=str)
def test_a_new_session_is_one_gap_and_a_snapshot(pair, vendor, mode, keys):
    twins = pair.twins(items=["a"], fields=FIELDS, **with_snapshot(mode) | keys)
    row(vendor, "ADD", "x", n="1")
    twins.same_events()
    vendor.configure(down=True)
    vendor.lose_sessions()
    row(vendor, "DELETE", "x")
    row(vendor, "ADD", "y", n="2")
    twins.event("subscription", state="stale")
    vendor.configure(down=False)
    twins.event("subscription", state="live")
    twins.same_events("error")
    row(vendor, "UPDATE", "y", n="3")
    events = twins.same_events("error")
    assert [event["reason"] for event in events if event["event"] == "gap"] == ["reconnect"]
    assert events[-1]["fields"]["n"] == "3"


def test_a_late_joiner_hears_of_a_stale_spell_and_get_refuses_old_values(pair, vendor):
    vendor.publish("a", n="1")
    keys = {"items": ["a"], "fields": ["n"]}
    early = pair.twins(**keys)
    vendor.configure(down=True)
    vendor.cut()
    early.event("subscription", state="stale")
    late = pair.twins(**keys, live=False)
    late.event("update")
    assert story(late.far, late.subs[late.far]) == ["stale", "1"]
    assert late.far.error("get", server=SERVER, **keys)["code"] == "not_connected"
    assert late.same_reply("get", **keys, allowStale=True)["stale"]


def test_what_only_the_hub_has_cached_comes_as_stale(pair, vendor):
    vendor.publish("a", n="1")
    keys = {"items": ["a"], "fields": ["n"]}
    pair.hub.app().subscribe(SERVER, **keys)
    vendor.configure(down=True)
    vendor.cut()
    wait_until(lambda: pair.relay.app().status(SERVER)["stale"])
    twins = pair.twins(**keys, live=False)
    twins.event("update")
    vendor.configure(down=False)
    twins.event("subscription", state="live")
    assert story(twins.far, twins.subs[twins.far]) == ["stale", "1", "live"]


def test_a_refusal_of_what_has_worked_is_a_stale_spell_with_the_vendors_error(pair, vendor):
    vendor.publish("a", n="1")
    twins = pair.twins(items=["a"], fields=["n"])
    vendor.configure(item_errors={"a": (-7, "market closed")})
    vendor.lose_sessions()
    far, near = (app.event("subscription", lambda e: "market closed" in str(e), state="stale") for app in twins)
    assert far["error"] == near["error"]
    vendor.configure(item_errors={})
    twins.event("subscription", state="live")
    settle(twins.far)
    assert story(twins.far, twins.subs[twins.far]) == story(twins.near, twins.subs[twins.near])


def failure(app, **keys):
    reply = app.request("subscribe", server=SERVER, **keys)
    return (app.event("subscription", sub=reply["sub"], state="failed") if reply["ok"] else reply)["error"]


def test_refused_subscriptions_have_the_hubs_error(pair, vendor):
    vendor.configure(data_adapters={"DEFAULT"})
    twins = pair.twins()
    pair.hub.app().subscribe(SERVER, items=["merged"], fields=["n"])
    for keys in (
        {"items": ["bad"], "fields": ["n"]},
        {"items": ["a", "b", "bad", "c"], "fields": ["n"]},
        {"items": ["a"], "fields": ["bad"]},
        {"items": ["two words"], "fields": ["n"]},
        {"items": ["a"], "fields": ["n"], "dataAdapter": "NONE"},
        {"items": ["a"], "fields": ["n"], "dataAdaptor": "DEFAULT"},
        {"items": ["a"], "fields": ["n"], "mode": "COMMAND"},
        {"items": ["merged"], "fields": ["n"], "mode": "DISTINCT"},
        {"channel": "room"},
    ):
        assert failure(twins.far, **keys) == failure(twins.near, **keys), keys


def test_one_apps_bad_item_harms_no_other(pair, vendor):
    twins = pair.twins(items=["a"], fields=["n"])
    failure(pair.relay.app(), items=["a", "bad"], fields=["n", "text"])
    vendor.publish("a", n="1")
    assert twins.same_events()[-1]["fields"] == {"n": "1"}


@pytest.mark.parametrize("mode", ["MERGE", "COMMAND"])
def test_get(pair, vendor, mode):
    row(vendor, "ADD", "x", n="1")
    keys = {"items": ["a"], "fields": FIELDS, "mode": mode}
    cold = pair.relay.app().ok("get", server=SERVER, **keys)["updates"]
    wait_until(lambda: not vendor.subscriptions(), "the release")
    pair.hub.app().subscribe(SERVER, **keys)
    warm = pair.twins().same_reply("get", **keys)["updates"]
    assert numbers(cold) == numbers(warm) == [1]


def test_since_gives_what_followed_a_cursor(pair, vendor):
    keys = {"items": ["a", "b"], "fields": ["n"], "mode": "DISTINCT"}
    twins = pair.twins(**keys)
    for number in range(6):
        vendor.publish("ab"[number % 2], n=str(number))
    twins.same_events()
    later = pair.twins()
    for earlier, app in zip(twins, later, strict=True):
        later.subs[app] = app.subscribe(SERVER, **keys, since=earlier.seen("update")[2]["cursor"])
    assert numbers(updates(later.same_events())) == [3, 4, 5]


def test_a_feed_that_is_quiet_says_so_although_the_hub_is_not(pair, vendor):
    app = pair.relay.app()
    app.subscribe(SERVER, items=["a"], fields=["n"], staleAfter="100ms")
    app.event("subscription", state="stale", reason="quiet")
    vendor.publish("a", n="1")
    app.event("subscription", state="live")


def test_merging_is_not_noticed(pair, vendor):
    vendor.publish("a", n="0", text="t", more="m")
    app = pair.relay.app()
    subs = [app.subscribe(SERVER, items=["a"], fields=["n", field]) for field in ("text", "more")]
    published = []

    def is_merged():
        published.append(len(published) + 1)
        vendor.publish("a", n=str(published[-1]))
        return len(vendor.subscriptions("a")) == 1

    wait_until(is_merged, "one subscription at the vendor")
    settle(app)
    for sub in subs:
        assert story(app, sub) == ["live", "0", *map(str, published)]


def test_a_list_that_is_too_long_for_one_request_to_the_hub(start_pair, vendor):
    pair = start_pair(hub_top='maxRequestSize = "64KiB"')
    items = [f"item{number}".ljust(400, "x") for number in range(200)]
    reply = pair.relay.app().request("get", server=SERVER, items=items, fields=["n"])
    assert len(reply["updates"]) == 200 if reply["ok"] else reply["error"]["code"] == "too_large"
    assert pair.wire.connections == 1


@pytest.mark.parametrize("keys", [{"items": ["a"]}, {"items": ["b"], "mode": "RAW"}], ids=["mode", "limit"])
def test_a_stream_that_only_lingers_gives_way(start_pair, keys):
    app = start_pair(hub={"maxSubscriptions": 1 if "mode" in keys else None}).relay.app()
    app.ok("unsubscribe", sub=app.subscribe(SERVER, items=["a"], fields=["n"], mode="DISTINCT"))
    app.subscribe(SERVER, fields=["n"], **keys)


def test_the_vendors_limit_fails_only_what_does_not_fit(start_pair, vendor):
    pair = start_pair(hub={"maxSubscriptions": 1})
    twins = pair.twins(items=["a"], fields=["n"], mode="RAW")
    far, near = (failure(app, items=["b"], fields=["n"], mode="RAW") for app in twins)
    assert far == near and far["code"] == "limit"
    vendor.publish("a", n="1")
    assert numbers(updates(twins.same_events())) == [1]
