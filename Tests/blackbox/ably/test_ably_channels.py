"""Shared attachments, rewind, continuity and history."""

import json

import pytest
from ably_steps import heard, outage
from harness import wait_until
from standins.ably import Refusal
from standins.ably.model import Action


def test_one_attachment_serves_all_apps_and_goes_after_the_last(ably, start):
    daemon = start(linger=0.2)
    everything, picky = daemon.app(), daemon.app()
    everything.subscribe("chat", channel="room")
    picky.subscribe("chat", channel="room", names=["b"])
    for name in "ab":
        ably.publish("room", name, name)
    assert (heard(everything, 2), heard(picky, 1)) == (["a", "b"], ["b"])
    everything.close()
    ably.publish("room", "still", "b")
    assert heard(picky, 1) == ["still"]
    picky.close()
    wait_until(lambda: ably.attached() == [])
    assert len(ably.frames(Action.ATTACH)) == 1


def test_lingering_channels_never_fill_the_limit(ably, start):
    app = start().app()
    for number in range(210):
        app.ok("unsubscribe", sub=app.subscribe("chat", channel=f"c{number}"))
    app.ok("presence", server="chat", channel="lobby", action="enter", member="bot")
    assert len(ably.attached()) == 200


def test_channels_in_use_past_the_limit_are_refused_at_once(start):
    app = start(maxChannels=2).app()
    app.subscribe("chat", channel="a")
    app.ok("presence", server="chat", channel="b", action="enter", member="bot")
    assert app.error("presence", server="chat", channel="c", action="enter", member="bot")["code"] == "limit"
    assert app.error("subscribe", server="chat", channel="c")["code"] == "limit"


def test_a_refused_channel_affects_only_its_subscriber(ably, start):
    ably.faults.forbidden_channels.add("private")
    app = start().app()
    app.subscribe("chat", channel="room")
    sub = app.subscribe("chat", channel="private", live=False)
    assert app.event("subscription", sub=sub, state="failed")["error"]["upstream"]["code"] == 40160
    assert app.error("subscribe", server="chat", channel=":bad")["code"] == "bad_request"
    assert app.error("subscribe", server="chat", items=["a"], fields=["b"])["code"] == "unsupported"
    ably.publish("room", "fine")
    assert heard(app, 1) == ["fine"]


def test_rewind_comes_from_history_or_the_buffer_and_repeats_nothing(ably, start):
    for data in "abc":
        ably.publish("room", data)
    daemon = start()
    first, second, third, fourth = (daemon.app() for _ in range(4))
    first.subscribe("chat", channel="room", rewind=1)
    for data in "de":
        ably.publish("room", data)
    assert heard(first, 3) == list("cde")
    asked = len(ably.requests())
    second.subscribe("chat", channel="room", rewind=2)
    assert (heard(second, 2), len(ably.requests())) == (list("de"), asked)
    third.subscribe("chat", channel="room", rewind=4)
    fourth.subscribe("chat", channel="room", rewind="2m")
    ably.publish("room", "f")
    assert [heard(first, 1), heard(third, 5), heard(fourth, 6)] == [["f"], list("bcdef"), list("abcdef")]
    assert len(ably.frames(Action.ATTACH)) == 1


def test_rewind_past_the_buffer_comes_from_history(ably, start):
    daemon = start()
    early, late = daemon.app(), daemon.app()
    early.subscribe("chat", channel="room")
    values = [f"{number:060000}" for number in range(30)]
    for value in values:
        ably.publish("room", value)
    heard(early, 30)
    late.subscribe("chat", channel="room", rewind=25)
    assert [int(value[-2:]) for value in heard(late, 25)] == list(range(5, 30))


def test_apps_hear_their_own_and_their_neighbours_sends_unless_echo_is_off(start):
    daemon = start()
    usual, quiet = daemon.app(), daemon.app()
    usual.subscribe("chat", channel="room")
    quiet.subscribe("chat", channel="room", echo=False)
    quiet.ok("send", server="chat", channel="room", data="from quiet")
    usual.ok("send", server="chat", channel="room", data="from usual")
    assert (heard(usual, 2), heard(quiet, 1)) == (["from quiet", "from usual"], ["from usual"])


@pytest.mark.parametrize(
    ("faults", "expected"),
    [
        ({}, list("bcd")),
        (dict(refuse_resume=True, lose_continuity=True), list("bcd")),
        (dict(lose_continuity=True, refuse_from_serial=True), list("bcd")),
        (dict(refuse_resume=True, lose_continuity=True, refuse_history=Refusal(40160, "no")), ["gap:reconnect"]),
    ],
    ids=["resumed", "filled", "filled-without-attach-point", "no-history"],
)
def test_after_an_outage_nothing_is_lost_in_silence(ably, start, faults, expected):
    ably.limits.page_size = 2
    daemon = start()
    app = daemon.app()
    app.subscribe("chat", channel="room")
    ably.publish("room", "a")
    assert heard(app, 1) == ["a"]
    with outage(ably, daemon):
        vars(ably.faults).update(faults)
        for data in "bcd":
            ably.publish("room", data)
    wait_until(ably.attached)
    ably.publish("room", "live")
    assert heard(app, len(expected) + 1) == [*expected, "live"]


def test_history_that_no_longer_reaches_back_is_a_gap(ably, start):
    daemon = start()
    app = daemon.app()
    app.subscribe("chat", channel="room")
    ably.publish("room", "a")
    assert heard(app, 1) == ["a"]
    with outage(ably, daemon):
        ably.faults.refuse_resume = ably.faults.lose_continuity = True
        ably.publish("room", "expired")
        ably.forget_history("room")
        ably.publish("room", "kept")
    assert heard(app, 2) == ["gap:reconnect", "kept"]


def test_dropped_deliveries_are_filled_and_status_names_the_busiest_channel(ably, start):
    app = start().app()
    busy = app.subscribe("chat", channel="busy")
    app.subscribe("chat", channel="calm")
    ably.publish("calm", "x")
    for number in range(20):
        ably.faults.drop_deliveries = number >= 15
        ably.publish("busy", str(number))
    ably.stop_dropping()
    assert heard(app, 20, sub=busy, channel="busy") == [str(number) for number in range(20)]
    assert not app.seen("gap")
    assert [entry["channel"] for entry in app.status("chat")["rateLimited"]["busiestChannels"]] == ["busy", "calm"]


def test_history_follows_pages_up_to_its_limit(ably, start):
    ably.limits.page_size = 3
    for number in range(10):
        ably.publish("a/b é", {"n": number})
    app = start().app()

    def history(**keys):
        reply = app.ok("history", server="chat", channel="a/b é", **keys)
        return [part["data"]["n"] for part in app.parts(reply["id"])]

    assert history(limit=7) == [9, 8, 7, 6, 5, 4, 3]
    assert history(direction="forwards") == list(range(10))
    assert history(end=0) == []
    app.subscribe("chat", channel="a/b é")
    ably.publish("a/b é", {"n": 10})
    assert history(untilAttach=True, limit=1) == [9]


def test_history_goes_at_the_pace_of_the_reader(ably, start):
    ably.limits.page_size = 10
    for _ in range(300):
        ably.publish("room", "x" * 10_000)
    daemon = start(top='clientBuffer = "256KiB"\n')
    reader, other = daemon.app(), daemon.app()
    request = reader.post("history", server="chat", channel="room", limit=300)
    # A daemon that ignored the reader would fetch a page in the time that each of these takes.
    for _ in range(40):
        other.ok("history", server="chat", channel="empty")
    assert len(ably.requests("/channels/room/messages")) < 20
    assert reader.reply(request)["count"] == len(reader.parts(request)) == 300


def test_rtctl_on_channels(ably, start):
    daemon = start()
    ably.presence("room", "alice")
    assert daemon.rtctl("send", "chat", "room", "hello", "--name", "greeting").returncode == 0
    assert "hello" in daemon.rtctl("history", "chat", "room").stdout
    assert "alice" in daemon.rtctl("presence", "chat", "room").stdout
    lines = daemon.rtctl("subscribe", "chat", "room", "--rewind", 1, "--count", 1, "--json").stdout.splitlines()
    assert {"name": "greeting", "data": "hello"}.items() <= json.loads(lines[-1]).items()
