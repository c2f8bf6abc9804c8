"""The link to the hub: what it carries, and what apps see of cuts, restarts and reloads."""

import signal

import pytest
from harness import server_table, stream_table, wait_until
from harness.ports import free_port
from harness.tables import numbered, numbers, story, table
from harness.vendors import SERVER
from relay_setup import EVERYTHING, TOKEN, Twins, door, relay_table, settle, texts, wait_for_state

lightstreamer = pytest.mark.parametrize("protocol", ["lightstreamer"])
QUOTES = {"items": ["a"], "fields": ["n"]}
BOOK = {"items": ["book"], "fields": ["key", "command", "n"], "mode": "COMMAND"}


def test_many_apps_are_one_subscription_and_one_delivery_at_the_hub(start_pair, upstream):
    pair = start_pair(relay={"linger": 0})
    apps = [pair.relay.app() for _ in range(20)]
    for app in apps:
        upstream.subscribe(app)
    upstream.publish("once")
    for app in apps:
        app.take(lambda line: line.get("event") in ("update", "message"))
    assert (pair.at_hub(), pair.at_hub("delivered"), pair.wire.connections) == (1, 1, 1)
    for app in apps:
        app.close()
    wait_until(lambda: pair.at_hub() == 0, "the release")


@lightstreamer
def test_a_late_joiner_and_get_are_served_without_the_hub(pair, vendor):
    vendor.publish("a", n="1", text="t")
    early, late = pair.relay.app(), pair.relay.app()
    early.subscribe(SERVER, items=["a", "b"], fields=["n", "text"])
    settle(early)
    pair.wire.hold()
    late.ok("subscribe", server=SERVER, **QUOTES)
    assert numbers([late.event("update")]) == [1]
    assert numbers(late.ok("get", server=SERVER, **QUOTES, allowStale=True)["updates"]) == [1]
    assert pair.at_hub() == 1


@lightstreamer
def test_feeds_with_the_same_fields_and_overlapping_items_get_each_event_once(pair, vendor):
    lists = [["a"], ["b"], ["a", "c"]]
    twins = [pair.twins(items=items, fields=["n"], mode="RAW") for items in lists]
    for number, item in enumerate("abc"):
        vendor.publish(item, n=str(number))
    assert [numbers(each.same_events()[1:]) for each in twins] == [[0], [1], [0, 2]]


def test_a_stream_resumes_after_cuts_with_nothing_lost_or_repeated(pair, upstream):
    app, near = pair.relay.app(), pair.hub.app()
    sub, _ = upstream.subscribe(app), upstream.subscribe(near)
    # The first cut comes before any event, and each loses an event that is on its way.
    for turn in "12":
        pair.wire.hold()
        upstream.assert_delivers(near, f"on its way {turn}")
        with pair.outage():
            upstream.assert_delivers(near, f"meanwhile {turn}")
        upstream.assert_delivers(app, f"after {turn}")
    assert texts(app, sub) == [f"{text} {turn}" for turn in "12" for text in ("on its way", "meanwhile", "after")]
    assert [word for word in story(app, sub) if word in ("live", "stale")] == ["live", "stale"] * 2 + ["live"]


@lightstreamer
def test_distinct_resumes_after_a_cut_with_no_second_snapshot(pair, vendor):
    vendor.publish("a", n="0")
    twins = pair.twins(items=["a", "b"], fields=["n", "text"], mode="DISTINCT", snapshot=True)
    vendor.publish("b", n="1", text="same")
    twins.same_events()
    with pair.outage():
        vendor.publish("b", n="2", text="same")
        vendor.notify("a", "OV", "4")
        vendor.publish("a", n="3")
        settle(twins.near)
    twins.far.event("update", fields={"n": "3", "text": None})
    far, near = ([e | {"sub": 0, "cursor": 0} for e in app.seen() if e["event"] != "subscription"] for app in twins)
    assert far == near


@lightstreamer
def test_a_snapshot_that_a_cut_interrupts_comes_to_an_end(pair, vendor):
    vendor.configure(send_snapshots=False)
    twins = pair.twins(**QUOTES, mode="DISTINCT", snapshot=True)
    vendor.publish("a", n="0")
    twins.event("update")
    with pair.outage():
        vendor.notify("a", "EOS")
    twins.event("snapshot-end")
    vendor.publish("a", n="1")
    assert not twins.event("update")["snapshot"]
    assert numbers(twins.far.seen("update")) == [0, 1]


@lightstreamer
def test_what_the_hub_no_longer_has_is_a_gap(start_pair, vendor):
    pair = start_pair(hub_top="maxKeptEvents = 3")
    twins = pair.twins(**QUOTES, mode="RAW")
    with pair.outage():
        vendor.publish_all("a", numbered(0, 10))
        settle(twins.near)
    twins.far.event("update", fields={"n": "9"})
    assert [word for word in story(twins.far, twins.subs[twins.far]) if word not in ("live", "stale")] == [
        "gap",
        *"789",
    ]


@lightstreamer
def test_tables_get_a_gap_and_a_snapshot_after_a_cut(pair, vendor):
    vendor.publish("a", n="1")
    for key in "xy":
        vendor.publish("book", key=key, command="ADD", n="1")
    app = pair.relay.app()
    quotes, book = app.subscribe(SERVER, **QUOTES), app.subscribe(SERVER, **BOOK)
    app.event("snapshot-end")
    with pair.outage():
        assert app.event("subscription", sub=quotes, state="stale")["error"]["message"]
        vendor.publish("a", n="2")
        vendor.publish("book", key="x", command="DELETE")
    app.event("snapshot-end")
    assert app.event("update", sub=quotes, fields={"n": "2"})["snapshot"]
    assert [gap["reason"] for gap in app.seen("gap")] == ["reconnect"] * 2
    assert table(app, book) == {"y": {"n": "1"}}


@lightstreamer
def test_subscriptions_come_and_go_during_an_outage(pair, vendor):
    leaver, comer = pair.relay.app(), pair.relay.app()
    leaver.subscribe(SERVER, items=["left"], fields=["n"])
    with pair.outage():
        leaver.close()
        comer.subscribe(SERVER, **QUOTES, live=False)
        comer.event("subscription", state="pending")
    comer.event("subscription", state="live")
    wait_until(lambda: [subscription.items for subscription in vendor.subscriptions()] == [["a"]])
    assert not comer.seen("gap")


@lightstreamer
def test_a_subscription_that_ends_before_the_hub_has_answered_is_released(pair, vendor):
    app = pair.relay.app()
    pair.wire.hold()
    sub = app.subscribe(SERVER, **QUOTES, live=False)
    wait_until(vendor.subscriptions)
    app.ok("unsubscribe", sub=sub)
    pair.wire.release()
    wait_until(lambda: not vendor.subscriptions(), "the release")


@lightstreamer
def test_a_silent_hub_turns_stale_and_is_then_left(pair, upstream):
    app = pair.relay.app()
    sub = upstream.subscribe(app)
    pair.wire.hold()
    upstream.publish("held")
    app.event("subscription", state="stale")
    wait_until(lambda: pair.wire.connections > 1, "a new connection")
    pair.wire.release()
    upstream.assert_delivers(app, "after")
    assert texts(app, sub) == ["held", "after"]


@lightstreamer
def test_a_relay_that_falls_behind_tells_its_apps(start_pair, vendor):
    pair = start_pair(hub_top='clientBuffer = "64KiB"')
    app = pair.relay.app()
    streams = app.subscribe(SERVER, items=["big"], fields=["n", "pad"], mode="RAW")
    quotes, book = app.subscribe(SERVER, **QUOTES), app.subscribe(SERVER, **BOOK)
    vendor.publish("book", key="x", command="ADD", n="1")
    app.event("update", sub=book)
    near, published = pair.hub.app(), []
    pair.relay.process.send_signal(signal.SIGSTOP)
    try:
        while not pair.at_hub("lost") and not any(client["lagging"] for client in near.ok("clients")["clients"]):
            published.append(len(published))
            vendor.publish("big", n=str(published[-1]), pad=str(published[-1]).ljust(50_000))
        vendor.publish("a", n="5")
        vendor.publish("book", key="x", command="DELETE")
        vendor.publish("book", key="y", command="ADD", n="2")
        settle(near)
    finally:
        pair.relay.process.send_signal(signal.SIGCONT)
    app.event("update", sub=quotes, fields={"n": "5"})
    app.event("update", sub=book, key="y")
    app.event("gap", sub=streams, reason="slow")
    settle(app)
    assert table(app, book) == {"y": {"n": "2"}}
    lost = sum(gap["lost"] for gap in app.seen("gap", sub=streams))
    assert lost + len(app.seen("update", sub=streams)) == len(published)


@lightstreamer
def test_the_servers_state_is_the_hubs(pair, vendor):
    twins = pair.twins()
    for app in twins:
        app.ok("watch", server=SERVER)
    vendor.end(35, "ousted")
    far, near = (app.event("state", state="failed") for app in twins)
    assert far == near and far["error"]["upstream"]["code"] == 35
    twins.far.drain("state")
    twins.near.ok("connect", server=SERVER)
    assert twins.far.event("state", state="connected")["detail"].startswith("CONNECTED:")


@pytest.mark.parametrize("side", ["hub", "relay"])
def test_subscriptions_outlast_an_operators_disconnect(pair, upstream, side):
    app, operator = pair.relay.app(), getattr(pair, side).app()
    upstream.subscribe(app)
    operator.ok("disconnect", server=SERVER)
    app.event("subscription", state="stale")
    wait_for_state(pair.relay, "closed" if side == "relay" else "disconnected")
    operator.ok("connect", server=SERVER)
    app.event("subscription", state="live")
    upstream.assert_delivers(app)


@pytest.mark.parametrize("side", ["hub", "relay"])
def test_a_restart_of_either_side_loses_nothing(start_pair, upstream, side):
    pair = start_pair(systemd=True)
    app = pair.relay.app()
    sub = upstream.subscribe(app)
    upstream.assert_delivers(app, "before")
    restarted = getattr(pair, side)
    assert restarted.stop(signal.SIGUSR2) == 0
    upstream.publish("meanwhile")
    restarted.start()
    app.event("subscription", state="live")
    upstream.assert_delivers(app, "after")
    is_lost = (side, upstream.protocol) == ("hub", "databridges")
    assert texts(app, sub) == ["before", "gap:restart" if is_lost else "meanwhile", "after"]


@lightstreamer
@pytest.mark.parametrize("side", ["hub", "relay"])
def test_tables_are_right_after_a_restart(start_pair, vendor, side):
    pair = start_pair(systemd=True)
    vendor.publish("book", key="x", command="ADD", n="1")
    app = pair.relay.app()
    quotes, book = app.subscribe(SERVER, items=["a"], fields=["n", "text"]), app.subscribe(SERVER, **BOOK)
    vendor.publish("a", n="1", text="stays")
    settle(app)
    restarted = getattr(pair, side)
    assert restarted.stop(signal.SIGUSR2) == 0
    vendor.publish("book", key="x", command="DELETE")
    vendor.publish("book", key="y", command="ADD", n="2")
    vendor.publish("a", n="2")
    restarted.start()
    app.event("update", sub=quotes, fields={"n": "2", "text": "stays"})
    app.event("update", sub=book, key="y")
    assert table(app, book) == {"y": {"n": "2"}}


@pytest.mark.parametrize("protocol", ["ably", "databridges"])
def test_members_and_functions_outlast_a_restart_of_the_relay(start_pair, upstream, vendor):
    pair = start_pair(systemd=True)
    app = pair.relay.app()
    is_ably = upstream.protocol == "ably"

    def held():
        return vendor.members("room") if is_ably else pair.at_hub("functions")

    if is_ably:
        app.ok("presence", server=SERVER, channel="room", action="enter", member="bot")
    else:
        app.ok("register", server=SERVER, function="status")
    assert pair.relay.stop(signal.SIGUSR2) == 0
    wait_until(lambda: not held(), "the hub to drop it")
    pair.relay.start()
    wait_until(held, "its return")
    app.close()
    wait_until(lambda: not held(), "its end")


@lightstreamer
@pytest.mark.parametrize("how", [signal.SIGTERM, signal.SIGKILL])
def test_the_end_of_the_hub_is_a_gap(pair, upstream, vendor, how):
    vendor.configure(one_session_per_user=False)
    app = pair.relay.app()
    sub = upstream.subscribe(app)
    upstream.assert_delivers(app, "before")
    pair.hub.stop(how)
    app.event("subscription", state="stale")
    upstream.publish("missed")
    pair.hub.start()
    app.event("subscription", state="live")
    upstream.assert_delivers(app, "after")
    assert [text.partition(":")[0] for text in texts(app, sub)] == ["before", "gap", "after"]


@lightstreamer
def test_a_reload_that_changes_nothing_of_the_link_keeps_it(pair, upstream):
    app = pair.relay.app()
    sub = upstream.subscribe(app)
    for daemon in (pair.hub, pair.relay):
        daemon.reload_with(f"[servers.{SERVER}]", f"[servers.{SERVER}]\nlinger = 5")
    upstream.assert_delivers(app, "after")
    assert (story(app, sub), pair.wire.connections) == (["live", "update"], 1)


@lightstreamer
def test_a_token_is_changed_on_both_sides(pair, upstream):
    app = pair.relay.app()
    upstream.subscribe(app)
    pair.hub.reload_with(TOKEN, TOKEN[::-1])
    app.event("subscription", lambda event: event.get("error", {}).get("code") == "unauthorized", state="stale")
    pair.relay.reload_with(TOKEN, TOKEN[::-1])
    app.event("subscription", state="live")
    upstream.assert_delivers(app)


@lightstreamer
@pytest.mark.parametrize(
    "old, new", [(f"servers.{SERVER}", "servers.renamed"), ('"subscribe", ', ""), (TOKEN, TOKEN[::-1])]
)
def test_a_slip_in_the_hubs_file_heals_when_it_is_mended(pair, upstream, vendor, old, new):
    vendor.configure(one_session_per_user=False)
    app = pair.relay.app()
    upstream.subscribe(app)
    good = pair.hub.config_path.read_text()
    pair.hub.reload_with(old, new)
    app.event("subscription", lambda event: event.get("error"), state="stale")
    pair.hub.config_path.write_text(good)
    pair.hub.app().ok("reload")
    app.event("subscription", state="live")
    upstream.assert_delivers(app)


@lightstreamer
def test_a_new_session_by_a_reload_of_the_hub_is_a_gap(start_pair, vendor):
    pair = start_pair(hub={"user": "alice"})
    twins = pair.twins(**QUOTES)
    pair.hub.reload_with("alice", "bob")
    twins.event("gap")
    twins.event("subscription", state="live")
    vendor.publish("a", n="1")
    assert twins.same_events("error")[-1]["fields"] == {"n": "1"}


@pytest.mark.parametrize("hub", ["always", "on-demand"])
@pytest.mark.parametrize("need", ["subscribe", "send"])
def test_the_first_need_wakes_an_on_demand_server(start_pair, upstream, hub, need):
    pair = start_pair(hub={"connect": hub}, relay={"connect": "on-demand"}, state=None)
    wait_for_state(pair.hub, "connected" if hub == "always" else "initialized")
    app = pair.relay.app()
    assert (app.status(SERVER)["state"], pair.wire.connections) == ("initialized", 0)
    if need == "send":
        app.ok(**upstream.send_request("first"))
    else:
        upstream.subscribe(app)
        upstream.assert_delivers(app)


@lightstreamer
def test_an_on_demand_hub_is_awake_for_as_long_as_its_relay_is_connected(start_pair, vendor):
    pair = start_pair(hub={"connect": "on-demand", "linger": 0})
    pair.relay.app().ok("disconnect", server=SERVER)
    wait_for_state(pair.hub, "closed")
    pair.relay.app().ok("connect", server=SERVER)
    wait_for_state(pair.relay)
    assert len(vendor.sessions()) == 1


@lightstreamer
def test_status_has_the_relays_own_counts_and_the_vendors_protocol_as_its_source(pair, upstream):
    apps = [pair.relay.app() for _ in range(3)]
    for app in apps:
        upstream.subscribe(app)
    entry = apps[0].status(SERVER)
    assert [entry[key] for key in ("protocol", "source", "subscriptions")] == ["rtproxy", "lightstreamer", 3]
    assert apps[0].raw_history[-1].count(b'"subscriptions":') == 1


def test_a_chain_of_relays(upstream, start):
    ports = [free_port() for _ in range(3)]
    hub = start(door(ports[0]) + upstream.table(allow=[EVERYTHING]))
    start(door(ports[1]) + relay_table(ports[0], "first", server=SERVER, allow=[EVERYTHING]))
    start(door(ports[2]) + relay_table(ports[1], "second", server="first", allow=[EVERYTHING]))
    twins = Twins(hub.app(), start(relay_table(ports[2], server="second")).app())
    twins.subs = {app: upstream.subscribe(app) for app in twins}
    upstream.assert_delivers(twins.far)
    assert twins.same_reply("send", "messageId", "serial", data="a", **place(upstream))["ok"]
    upstream.server.cut()
    twins.event("subscription", state="stale")
    twins.event("subscription", state="live")
    upstream.assert_delivers(twins.far)
    twins.same_events()


def place(upstream):
    return {} if upstream.protocol == "lightstreamer" else {"channel": "orders"}


@pytest.mark.parametrize("size", [1, 2, 3])
def test_a_loop_of_relays_is_refused(start, size):
    ports = [free_port() for _ in range(size)]
    daemons = [start(door(ports[n]) + relay_table(ports[n - 1], allow=[EVERYTHING])) for n in range(size)]
    for daemon in daemons:
        app = daemon.app()

        def has_failed(app=app):
            entry = app.status(SERVER)
            return entry["state"] == "failed" and "loop" in entry["error"]["message"]

        wait_until(has_failed, "the refusal")
        assert app.error("send", server=SERVER, data="round and round")["code"] == "not_connected"


@lightstreamer
def test_two_daemons_may_relay_different_servers_of_each_other(upstream, vendor, start):
    vendor.configure(one_session_per_user=False)
    ports = [free_port(), free_port()]
    own = upstream.table(name="own", allow=[EVERYTHING])
    daemons = [start(door(ports[n]) + own + relay_table(ports[1 - n], server="own")) for n in range(2)]
    for daemon in daemons:
        app = daemon.app()
        upstream.subscribe(app)
        upstream.assert_delivers(app)


@lightstreamer
def test_a_relays_stream_is_recorded_through_a_cut(start_pair, vendor, folder):
    stream = stream_table("trades", server=SERVER, mode="RAW", **QUOTES)
    pair = start_pair(relay_top=f'stateDirectory = "{folder}/state"\n{stream}')
    app = pair.relay.app()
    wait_until(lambda: app.ok("streams")["streams"][0]["state"] == "live")
    vendor.publish("a", n="0")
    with pair.outage():
        vendor.publish("a", n="1")
    app.ok("subscribe", stream="trades", **{"from": "start"})
    assert numbers(app.events(2, "update")) == [0, 1]
    assert not app.seen("gap")


RECORDING = """{"format":"rtproxy-recording","version":1,"startedAt":1700000000000,%s}
{"at":0,%s}
{"at":10,"event":"gap","lost":3}
{"at":20,"event":"subscription","state":"stale"}
{"at":30,"event":"subscription","state":"live"}
{"at":40,%s}
"""


@pytest.mark.parametrize("mode", ["MERGE", "DISTINCT", "channel"])
def test_a_replay_keeps_its_recorded_times_gaps_and_stale_spells(start, mode):
    keys = {"channel": "room"} if mode == "channel" else {"mode": mode, **QUOTES}
    if mode == "channel":
        lines = ('"channel":"room"', *(f'"event":"message","channel":"room","data":"{n}"' for n in "12"))
    else:
        updates = (f'"event":"update","item":"a","fields":{{"n":"{n}"}}' for n in "12")
        lines = (f'"mode":"{mode}","items":["a"],"fields":["n"]', *updates)
    port = free_port()
    replay = server_table(SERVER, protocol="replay", file="day", waitFor=2, allow=[EVERYTHING])
    hub = start(door(port) + replay, files={"day": RECORDING % lines})
    twins = Twins(hub.app(), start(relay_table(port)).app())
    twins.subs = {app: app.subscribe(SERVER, **keys) for app in twins}
    for _ in range(2):
        twins.event("subscription", state="stale")
    times = [event["recordedTime"] for event in twins.same_so_far() if "recordedTime" in event]
    assert times[-2:] == [1700000000000, 1700000000040]
    assert twins.far.status(SERVER)["detail"] == "finished"


@lightstreamer
@pytest.mark.parametrize("fault", ["cut", "lose_sessions", "wire"])
def test_a_two_level_table_comes_back(pair, vendor, fault):
    vendor.publish("x", px="1")
    vendor.publish("book", key="x", command="ADD", n="1")
    app = pair.relay.app()
    sub = app.subscribe(SERVER, **BOOK, secondLevelFields=["px"])
    app.event("update", lambda update: update["fields"]["px"] == "1")
    pair.wire.cut() if fault == "wire" else getattr(vendor, fault)()
    app.event("subscription", state="stale")
    vendor.publish("x", px="2")
    app.event("subscription", state="live")
    app.event("update", lambda update: update["fields"]["px"] == "2")
    assert table(app, sub) == {"x": {"n": "1", "px": "2"}}
    assert bool(app.seen("gap")) == (fault != "cut")


@lightstreamer
def test_a_later_distinct_snapshot_has_what_a_lost_session_has_cost(pair, vendor):
    trades = {"items": ["trades"], "fields": ["n"], "mode": "DISTINCT"}
    app = pair.relay.app()
    app.subscribe(SERVER, **trades)
    vendor.publish("trades", n="1")
    app.event("update")
    vendor.lose_sessions()
    vendor.publish("trades", n="2")
    app.event("gap")
    settle(app)
    late = pair.relay.app()
    sub = late.subscribe(SERVER, **trades, snapshot=True)
    late.event("snapshot-end")
    assert numbers(late.seen("update", sub=sub)) == [1, 2]


def test_an_on_demand_relay_that_restarts_asleep_still_wakes(start_pair, upstream):
    pair = start_pair(relay={"connect": "on-demand"}, systemd=True, state="initialized")
    pair.relay.restart()
    assert wait_for_state(pair.relay, "initialized")["error"] is None
    app = pair.relay.app()
    upstream.subscribe(app)
    upstream.assert_delivers(app)
