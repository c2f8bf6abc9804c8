"""Staying within Ably's limits and capabilities."""

import json

import pytest
from ably_steps import heard, outage
from harness import wait_until
from standins.ably.model import Action

ROOM = dict(server="chat", channel="room")


def subscribe_all(app, channels, **keys):
    """Asks for all in one write, and returns each `sub` once all are live."""
    requests = ({"op": "subscribe", "server": "chat", "channel": channel, **keys} for channel in channels)
    app.write("".join(json.dumps(request) + "\n" for request in requests))
    return [event["sub"] for event in app.events(len(channels), "subscription", state="live")]


def numbered(prefix, count):
    return [f"{prefix}{number}" for number in range(count)]


@pytest.mark.parametrize(("channels", "rate"), [(200, 50), (20, 8)], ids=["paced", "rate-used-by-others"])
def test_all_channels_are_filled_after_a_failed_resume(ably, start, channels, rate):
    ably.limits.max_request_rate = rate
    daemon = start()
    app, names = daemon.app(), numbered("c", channels)
    subscribe_all(app, names)
    for name in names:
        ably.publish(name, "before")
    assert heard(app, channels) == ["before"] * channels
    with outage(ably, daemon):
        ably.faults.refuse_resume = ably.faults.lose_continuity = True
        for name in names:
            ably.publish(name, name)
    assert sorted(heard(app, channels)) == sorted(names)
    # A busy stand-in sees a few requests closer together than they were sent.
    refused = sum(request.status == 429 for request in ably.requests())
    assert refused < 40 and (refused > 0 or rate == 50)


def test_identical_rewinds_share_their_requests(ably, start):
    for data in "abc":
        ably.publish("room", data)
    app = start().app()
    app.subscribe(**ROOM)
    with ably.frozen():
        subs = subscribe_all(app, ["room"] * 100, rewind=2)
    assert [heard(app, 2, sub=sub) for sub in subs] == [["b", "c"]] * 100
    assert len(ably.requests("/channels/room/messages")) < 10


def test_attaching_thousands_of_channels_stays_under_the_frame_rate(ably, start):
    ably.limits.max_channels = 2500
    app = start(maxChannels=2500).app()
    subscribe_all(app, numbered("c", 2500))
    ably.cut()
    app.events(2500, "subscription", state="live")
    assert (len(ably.requests("/")), len(ably.frames(Action.ATTACH))) == (2, 5000)


@pytest.mark.parametrize("op", ["subscribe", "presence"])
def test_lingering_channels_are_evicted_together(ably, start, op):
    app = start(maxChannels=20, realtimeRequestTimeout=600).app()
    for sub in subscribe_all(app, numbered("old", 20)):
        app.ok("unsubscribe", sub=sub)
    ably.faults.ignore_detach = True
    for name in numbered("new", 12):
        app.post(op, server="chat", channel=name, **(dict(action="enter", member="bot") if op == "presence" else {}))
    wait_until(lambda: len(ably.frames(Action.DETACH)) >= 12, "each DETACH before the first answer")
    ably.faults.ignore_detach = False
    for frame in ably.frames(Action.DETACH):
        ably.call(lambda frame=frame: ably.channels.detach(ably.channels.connections[0], frame["channel"]))
        ably.inject({"action": Action.DETACHED, "channel": frame["channel"]})
    wait_until(lambda: set(numbered("new", 12)) <= set(ably.attached()))
    assert len(ably.frames(Action.DETACH)) == 12


@pytest.mark.parametrize("announced", [256 << 10, 64 << 10], ids=["announced", "unannounced"])
def test_history_pages_through_the_largest_messages(ably, start, announced):
    ably.limits.max_message_size = announced
    for number in range(70):
        ably.publish("room", f"{number:0{256 << 10}}")
    app = start().app()
    parts = app.parts(app.ok("history", **ROOM, direction="forwards")["id"])
    assert [int(part["data"][-2:]) for part in parts] == list(range(70))


@pytest.mark.parametrize(("rewind", "expected"), [(2, "bc"), (10, "abc"), ("1m", "abc")])
def test_rewind_on_a_new_attachment_needs_only_the_subscribe_capability(ably, start, rewind, expected):
    ably.authority.key_capability = {"*": ["subscribe"]}
    for data in "abc":
        ably.publish("room", data)
    daemon = start()
    app, late = daemon.app(), daemon.app()
    rewinding, plain = (app.post("subscribe", **ROOM, **keys) for keys in ({"rewind": rewind}, {}))
    rewinding, plain = app.reply(rewinding)["sub"], app.reply(plain)["sub"]
    app.event("subscription", sub=plain, state="live")
    ably.publish("room", "d")
    assert heard(app, len(expected) + 1, sub=rewinding) == [*expected, "d"]
    assert heard(app, 1, sub=plain) == ["d"]
    assert [event["data"] for event in app.seen("message", rewind=True)] == list(expected)
    late.subscribe(**ROOM, rewind=3)
    assert heard(late, 3) == list("bcd")


def test_get_needs_only_the_subscribe_capability(ably, start):
    ably.authority.key_capability = {"*": ["subscribe"]}
    for data in "ab":
        ably.publish("room", data)
    assert [message["data"] for message in start().app().ok("get", **ROOM)["messages"]] == ["b"]


def test_get_says_when_history_is_missing(ably, start):
    ably.authority.key_capability = {"*": ["subscribe"]}
    ably.publish("room", "a")
    daemon = start()
    app = daemon.app()
    app.subscribe(**ROOM)
    assert app.reply(app.post("get", **ROOM))["error"]["code"] == "refused"
    assert app.ok("get", **ROOM, presence=True)["complete"] is False
    ably.publish("room", "b")
    assert heard(app, 1) == ["b"]
    partial = app.ok("get", **ROOM, rewind=2)
    assert ([message["data"] for message in partial["messages"]], partial["complete"]) == (["b"], False)
    assert ",gap," in daemon.rtctl("get", "chat", "room", "--rewind", "2", "--csv").stdout
    assert "complete" not in app.ok("get", **ROOM)


@pytest.mark.parametrize("may_read_history", [True, False])
def test_rewind_past_a_hundred_comes_from_history_or_after_a_gap(ably, start, may_read_history):
    ably.authority.key_capability = {"*": ["subscribe"] + ["history"] * may_read_history}
    values = numbered("", 130)
    for value in values:
        ably.publish("room", value)
    app = start().app()
    app.subscribe(**ROOM, rewind=120)
    expected = values[10:] if may_read_history else ["gap:upstream", *values[30:]]
    assert heard(app, len(expected)) == expected


def test_one_apps_modes_bar_no_other_app(start):
    daemon = start()
    listener, other = daemon.app(), daemon.app()
    listener.subscribe(**ROOM, params={"modes": "subscribe"})
    other.ok("send", **ROOM, data="hello")
    other.ok("presence", **ROOM, action="enter", member="bot")
    other.subscribe(**ROOM)
    assert heard(listener, 1) == ["hello"]


def test_a_later_connected_changes_the_send_rate(ably, start):
    app = start().app()
    ably.limits.max_inbound_rate = 5
    ably.announce_limits()
    app.ok("ping", server="chat")
    requests = [app.post("send", **ROOM, data=str(number)) for number in range(8)]
    assert [app.reply(request)["ok"] for request in requests] == [True] * 8
