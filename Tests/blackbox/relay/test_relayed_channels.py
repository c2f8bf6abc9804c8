"""An app on a relay sees of channels, presence and history what an app on the hub sees."""

import pytest
from harness import wait_until
from harness.vendors import SERVER
from relay_setup import settle, texts
from standins.ably.model import LEAVE, UPDATE, Refusal

ably = pytest.mark.parametrize("protocol", ["ably"])
databridges = pytest.mark.parametrize("protocol", ["databridges"])
both = pytest.mark.parametrize("protocol", ["ably", "databridges"])


def data(events):
    return [event["data"] for event in events if event["event"] == "message"]


def members(vendor):
    return sorted((member["clientId"], member.get("data")) for member in vendor.members("room"))


def presence(app, action, member="bot", **keys):
    return app.request("presence", server=SERVER, channel="room", action=action, member=member, **keys)


@ably
def test_messages_of_every_kind(pair, vendor):
    twins, named = pair.twins(channel="room"), pair.twins(channel="room", names=["tick"])
    vendor.publish("room", 'é "quoted"\n\u2028', "tick", clientId="alice", extras={"headers": {"a": 1}})
    vendor.publish("room", {"nested": [1, None, {"event": "gap", "sub": 1}]})
    vendor.publish("room", b"\xff\x00", "bytes")
    vendor.publish("room", '{"exact": 1.10, "big": 12345678901234567890123}', encoding="json")
    vendor.publish("room", None)
    assert len(twins.same_events()) == 6
    assert len(named.same_events()) == 2
    assert any(b"1.10" in line and b"12345678901234567890123" in line for line in twins.far.raw_history)


@databridges
def test_a_wildcard_names_each_messages_own_channel(pair, vendor):
    twins = pair.twins(channel="sys:*")
    vendor.publish("sys:alerts", "fire", b"\xff", seqno="7")
    assert twins.same_events()[-1]["channel"] == "sys:alerts"


@ably
@pytest.mark.parametrize("rewind", [3, 150, "2m"])
@pytest.mark.parametrize("attached", [None, "hub", "relay"])
def test_rewind(pair, vendor, rewind, attached):
    for number in range(120):
        vendor.publish("room", str(number))
    if attached:
        getattr(pair, attached).app().subscribe(SERVER, channel="room")
    twins = pair.twins(channel="room", rewind=rewind)
    vendor.publish("room", "live")
    twins.event("message", data="live")
    assert data(twins.same_events()) == [*map(str, range(117 if rewind == 3 else 0, 120)), "live"]


@databridges
def test_rewind_reaches_what_only_the_hub_has_kept(pair, upstream):
    early = pair.hub.app()
    upstream.subscribe(early)
    for text in "abc":
        upstream.assert_delivers(early, text)
    twins = pair.twins(channel="news", rewind=2)
    twins.event("message", data="c")
    assert data(twins.same_events()) == ["b", "c"]


@ably
def test_a_rewind_that_history_refuses_has_a_gap(pair, vendor):
    vendor.publish("room", "old")
    pair.twins(channel="room")
    vendor.faults.refuse_history = Refusal(40160, "no history")
    twins = pair.twins(channel="room", rewind=5)
    twins.event("gap")
    twins.same_events()


@ably
def test_get_and_history(pair, vendor):
    for number in range(5):
        vendor.publish("room", str(number), "tick")
    twins = pair.twins()
    for app in twins:
        assert [m["data"] for m in app.ok("get", server=SERVER, channel="room", rewind=2)["messages"]] == ["3", "4"]
    history = twins.same_reply("history", channel="room", limit=4, direction="forwards")
    assert ([part["data"] for part in history["parts"]], history["count"]) == (["0", "1", "2", "3"], 4)
    assert twins.same_reply("history", channel="room", direction="sideways")["error"]["code"] == "bad_request"
    vendor.faults.refuse_history = Refusal(40160, "no history")
    assert twins.same_reply("history", channel="room")["error"]["upstream"]["code"] == 40160


@ably
def test_an_app_that_does_not_read_its_history_holds_up_nobody(start_pair, upstream, vendor):
    pair = start_pair(relay_top='clientBuffer = "64KiB"')
    for number in range(300):
        vendor.publish("room", str(number).ljust(5000))
    idle, other = pair.relay.app(), pair.relay.app()
    request = idle.post("history", server=SERVER, channel="room", limit=300, direction="forwards")
    wait_until(lambda: vendor.requests("/channels/room/messages"))
    upstream.subscribe(other)
    upstream.assert_delivers(other)
    assert idle.reply(request)["count"] == 300
    assert [int(part["data"]) for part in idle.parts(request)] == list(range(300))


@ably
def test_since_comes_from_history_after_a_crash_of_the_relay(pair, upstream):
    app = pair.relay.app()
    upstream.subscribe(app)
    upstream.assert_delivers(app, "seen")
    pair.relay.stop(9)
    upstream.publish("missed")
    pair.relay.start()
    again = pair.relay.app()
    sub = upstream.subscribe(again, since=app.seen("message")[-1]["cursor"])
    upstream.assert_delivers(again, "live")
    assert texts(again, sub) == ["missed", "live"]


@both
def test_echo_leaves_out_only_the_apps_own_sends(pair):
    apps = {name: daemon.app() for name, daemon in [("a", pair.relay), ("b", pair.relay), ("c", pair.hub)]}
    subs = {name: app.subscribe(SERVER, channel="room", echo=False) for name, app in apps.items()}
    hears_itself = apps["a"].subscribe(SERVER, channel="room")
    for name, app in apps.items():
        app.ok("send", server=SERVER, channel="room", data=name)
        apps["a"].event("message", sub=hears_itself, data=name)
    for name, app in apps.items():
        settle(app)
        assert texts(app, subs[name]) == [other for other in "abc" if other != name]


@ably
def test_presence_events_and_get(pair, vendor):
    vendor.presence("room", "alice", data="here")
    twins = pair.twins(channel="room", presence=True)
    twins.event("presence", action="present")
    vendor.presence("room", "bob")
    vendor.presence("room", "bob", UPDATE, "busy")
    vendor.presence("room", "alice", LEAVE)
    assert [event.get("action") for event in twins.same_events("snapshot")] == [
        None,
        "present",
        "enter",
        "update",
        "leave",
    ]
    assert len(pair.twins(channel="room", presence=True).same_events()) == 2
    assert [m["member"] for m in twins.same_reply("presence", channel="room", action="get")["members"]] == ["bob"]


@ably
def test_members_of_one_name_are_told_apart(pair, vendor):
    vendor.presence("room", "bot")
    twins = pair.twins(channel="room", presence=True)
    assert presence(twins.far, "enter")["ok"]
    twins.event("presence", action="enter")
    assert len(pair.twins(channel="room", presence=True).same_events()) == 3
    vendor.presence("room", "bot", LEAVE)
    twins.event("presence", action="leave")
    assert len(pair.twins(channel="room", presence=True).same_events()) == 2


@databridges
def test_databridges_presence(pair, upstream, start):
    twins = pair.twins(channel="prs:room", presence=True)
    others = [start(upstream.table(sysid="bob")) for _ in range(2)]
    for other in others:
        other.app().subscribe(SERVER, channel="prs:room")
        twins.event("presence", action="enter", member="bob")
    assert len(twins.same_reply("presence", channel="prs:room", action="get")["members"]) == 2
    others[0].stop()
    twins.event("presence", action="leave")
    twins.same_events()
    assert len(twins.same_reply("get", channel="prs:room", presence=True)["members"]) == 1


@ably
def test_presence_is_corrected_after_a_cut(pair, vendor):
    for name in ("stays", "goes", "changes"):
        vendor.presence("room", name)
    twins = pair.twins(channel="room", presence=True)
    twins.far.events(3, "presence")
    with pair.outage():
        vendor.presence("room", "goes", LEAVE)
        vendor.presence("room", "comes")
        vendor.presence("room", "changes", UPDATE, "new")
        settle(twins.near)
    changes = sorted((event["member"], event["action"]) for event in twins.far.events(3, "presence"))
    assert changes == [("changes", "update"), ("comes", "enter"), ("goes", "leave")]
    settle(twins.far)
    assert not twins.far.drain("presence")


@ably
def test_a_member_stays_until_the_last_app_that_entered_it_has_gone(pair, vendor):
    first, second, stranger = (pair.relay.app() for _ in range(3))
    for app in (first, second):
        assert presence(app, "enter", data="ready")["ok"]
    far, near = (presence(app, "leave") | {"id": 0} for app in (stranger, pair.hub.app()))
    assert far == near
    assert presence(first, "leave")["ok"]
    assert members(vendor) == [("bot", "ready")]
    second.close()
    wait_until(lambda: not members(vendor), "the leave")


@ably
def test_an_app_that_dies_while_it_enters_leaves_no_member(pair, vendor):
    app = pair.relay.app()
    pair.wire.hold()
    app.post("presence", server=SERVER, channel="room", action="enter", member="bot")
    wait_until(lambda: members(vendor))
    app.close()
    pair.relay.app().barrier()
    pair.wire.release()
    wait_until(lambda: not members(vendor), "the leave")


@ably
def test_a_member_is_entered_again_after_a_cut_with_its_latest_data(pair, vendor):
    app, leaver = pair.relay.app(), pair.relay.app()
    assert presence(app, "enter", data="first")["ok"] and presence(app, "update", data="latest")["ok"]
    assert presence(leaver, "enter", "leaver")["ok"]
    with pair.outage():
        app.event("membership", member="bot", state="stale")
        wait_until(lambda: not members(vendor), "the hub to drop them")
        leaver.close()
    app.event("membership", server=SERVER, channel="room", member="bot", state="live")
    assert members(vendor) == [("bot", "latest")]


@ably
def test_only_its_apps_hear_that_a_member_is_gone(pair, vendor):
    twins, other = pair.twins(), pair.relay.app()
    for app in twins:
        assert presence(app, "enter")["ok"]
    vendor.faults.forbidden_channels.add("room")
    vendor.fail_channel("room", Refusal(40160, "not allowed"))
    far, near = (app.event("membership") for app in twins)
    assert far == near
    assert not other.drain("membership")


@ably
def test_channel_params_reach_the_vendor_and_conflict_as_at_the_hub(pair, vendor):
    twins = pair.twins(channel="room", params={"delta": "vcdiff"})
    for number in range(3):
        vendor.publish("room", f"a long and mostly unchanged text {number}")
    assert len(data(twins.same_events())) == 3
    assert vendor.frames(10)[0]["params"] == {"delta": "vcdiff"}
    twins.same_reply("subscribe", "sub", channel="room", params={"appendMode": "full"})


@ably
def test_a_refused_channel_has_the_vendors_error(pair, vendor):
    vendor.faults.forbidden_channels.add("secret")
    twins = pair.twins(channel="secret", live=False)
    assert twins.event("subscription", state="failed")["error"]["upstream"]["code"] == 40160
    twins.same_so_far()


@both
def test_the_vendors_outage_is_told_as_at_the_hub(pair, upstream, vendor):
    twins = pair.twins(channel="news")
    upstream.publish("before")
    twins.same_events()
    vendor.cut()
    twins.event("subscription", state="stale")
    twins.event("subscription", state="live")
    upstream.publish("after")
    twins.event("message", data="after")
    twins.same_events()
    gaps = ["gap:reconnect"] if upstream.protocol == "databridges" else []
    assert texts(twins.far, twins.subs[twins.far]) == ["before", *gaps, "after"]


@ably
@pytest.mark.parametrize("rewind", [2, "2m"])
def test_the_first_rewind_needs_no_history(pair, vendor, rewind):
    for text in "ab":
        vendor.publish("room", text)
    vendor.faults.refuse_history = Refusal(40160, "no history")
    app = pair.relay.app()
    sub = app.subscribe(SERVER, channel="room", rewind=rewind)
    vendor.publish("room", "live")
    app.event("message", data="live")
    assert texts(app, sub) == ["a", "b", "live"]


@databridges
def test_a_rewind_past_what_the_relay_has_kept_has_a_gap_and_no_hole(start_pair, upstream):
    pair = start_pair(relay_top="maxKeptEvents = 2")
    for daemon, published in ((pair.hub, "ab"), (pair.relay, "cdef")):
        early = daemon.app()
        upstream.subscribe(early)
        for text in published:
            upstream.assert_delivers(early, text)
    app = pair.relay.app()
    sub = upstream.subscribe(app, rewind=6)
    app.event("message", data="f")
    assert texts(app, sub) == ["gap:expired", "e", "f"]


@databridges
def test_since_repeats_nothing_after_a_crash_of_the_relay(pair, upstream):
    app = pair.relay.app()
    upstream.subscribe(app)
    for text in "ab":
        upstream.assert_delivers(app, text)
    pair.relay.stop(9)
    pair.relay.start()
    again = pair.relay.app()
    sub = upstream.subscribe(again, since=app.seen("message")[-1]["cursor"])
    upstream.assert_delivers(again, "live")
    assert texts(again, sub) == ["gap:expired", "live"]


@ably
def test_messages_that_come_during_a_rewind_do_not_shorten_it(pair, vendor):
    for text in "abc":
        vendor.publish("room", text)
    near = pair.hub.app()
    near.subscribe(SERVER, channel="room")
    app = pair.relay.app()
    app.subscribe(SERVER, channel="room")
    pair.wire.hold()
    for text in "123":
        vendor.publish("room", text)
    near.event("message", data="3")
    sub = app.subscribe(SERVER, channel="room", rewind=2)
    pair.wire.release()
    app.event("message", sub=sub, data="3")
    assert texts(app, sub) == list("bc123")


@ably
def test_a_member_with_the_default_name_can_leave_during_an_outage(start_pair, vendor):
    pair = start_pair(hub={"clientId": "desk"})
    app = pair.relay.app()
    app.ok("presence", server=SERVER, channel="room", action="enter")
    with pair.outage():
        app.ok("presence", server=SERVER, channel="room", action="leave")
        wait_until(lambda: not members(vendor))
    app.ok("presence", server=SERVER, channel="room", action="get")
    settle(app)
    assert not members(vendor)


@ably
def test_a_member_can_leave_while_it_is_being_entered_again(pair, vendor):
    app = pair.relay.app()
    assert presence(app, "enter")["ok"]
    with pair.outage():
        wait_until(lambda: not members(vendor))
        vendor.faults.withhold_acks = True
    wait_until(lambda: members(vendor))
    vendor.faults.withhold_acks = False
    assert presence(app, "leave")["ok"]
    wait_until(lambda: not members(vendor), "the leave")


@ably
def test_a_leave_that_the_hub_refuses_leaves_no_member_without_an_app(pair, vendor):
    with pair.relay.app() as app:
        assert presence(app, "enter")["ok"]
        assert presence(app, "leave", reason="typo")["error"]["code"] == "bad_request"
    wait_until(lambda: not members(vendor), "the leave")
