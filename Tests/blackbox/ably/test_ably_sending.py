"""Sends, and the forms that data takes."""

import base64
import os

from ably.types.message import Message
from ably.util.crypto import get_cipher, get_default_params
from ably_steps import heard, outage
from harness import wait_until
from standins.ably import Refusal
from standins.ably.model import Action

ROOM = dict(server="chat", channel="room")


def published(ably):
    return [message["data"] for message in ably.messages("room")]


def test_a_send_that_wakes_an_on_demand_server_waits_for_it(ably, start):
    start("initialized", connect="on-demand", queueMessages=False).app().ok("send", **ROOM, data="a")
    assert published(ably) == ["a"]


def test_a_send_that_may_not_queue_only_wakes_an_on_demand_server(ably, start):
    daemon = start("initialized", connect="on-demand")
    app = daemon.app()
    assert app.error("send", **ROOM, data="a", queue=False)["code"] == "not_connected"
    daemon.wait_for_state("chat")
    app.ok("send", **ROOM, data="b")
    assert published(ably) == ["b"]


def test_the_reply_is_the_ack_or_the_nack(ably, start):
    app = start().app()
    assert app.ok("send", **ROOM, data="a")["messageId"] == ably.messages("room")[0]["id"]
    assert ably.attached() == []
    assert app.error("send", **ROOM, data="x" * 65537)["code"] == "too_large"
    ably.faults.refuse_publishes = Refusal(40160, "not here")
    error = app.error("send", **ROOM, data="b")
    assert (error["code"], error["upstream"]["code"]) == ("refused", 40160)


def test_sends_that_a_cut_left_unanswered_arrive_once(ably, start):
    daemon = start()
    app = daemon.app()
    cases = [(fault, is_new) for fault in ("withhold_acks", "ignore_publishes") for is_new in (False, True)]
    for number, (fault, is_new) in enumerate(cases):
        setattr(ably.faults, fault, True)
        written = len(ably.frames(Action.MESSAGE))
        request = app.post("send", **ROOM, data=str(number))
        wait_until(lambda written=written: len(ably.frames(Action.MESSAGE)) > written)
        with outage(ably, daemon):
            setattr(ably.faults, fault, False)
            ably.faults.refuse_resume = is_new
        assert app.reply(request)["ok"]
    assert published(ably) == list("0123")


def test_sends_are_paced_and_apps_take_turns(ably, start):
    daemon = start()
    flooder, modest = daemon.app(), daemon.app()
    with outage(ably, daemon):
        requests = [flooder.post("send", **ROOM, data=str(number)) for number in range(70)]
        flooder.barrier()
        modest.post("send", **ROOM, data="modest")
        modest.barrier()
    assert all(flooder.reply(request)["ok"] for request in requests)
    assert published(ably) == ["0", "modest", *map(str, range(1, 70))]


def test_a_send_reported_as_not_sent_is_never_delivered(ably, start):
    daemon = start()
    app = daemon.app()
    with outage(ably, daemon):
        assert app.error("send", **ROOM, data="hasty", queue=False)["code"] == "not_connected"
        assert app.error("send", **ROOM, data="brief", timeout=0.05)["code"] == "timeout"
        patient = app.post("send", **ROOM, data="patient")
    assert app.reply(patient)["ok"]
    assert published(ably) == ["patient"]


def test_text_json_bytes_and_extras_make_the_round_trip(ably, start):
    app = start().app()
    app.subscribe(**ROOM)
    exact = '{"price":1.10,"big":123456789012345678901234567890}'
    app.write(f'{{"op":"send","server":"chat","channel":"room","data":{exact}}}\n')
    app.ok("send", **ROOM, data="AP8=", encoding="base64")
    app.ok("send", **ROOM, data="é\u2028{}", name="n", clientId="bot", extras={"headers": {"a": 1}})
    _, binary, text = app.events(3, "message")
    assert published(ably)[0] == exact and any(exact.encode() in line for line in app.raw_history)
    assert (binary["data"], binary["encoding"]) == ("AP8=", "base64")
    assert {
        "data": "é\u2028{}",
        "name": "n",
        "clientId": "bot",
        "extras": {"headers": {"a": 1}},
    }.items() <= text.items()


def test_deltas_are_undone_also_after_one_with_a_wrong_base(ably, start):
    app = start(channels={"room": {"params": {"delta": "vcdiff"}}}).app()
    app.subscribe(**ROOM)
    values = [{"same": "x" * 100, "n": 1}, {"same": "x" * 100, "n": 2}, "text", b"\x00\xff", "wrong base", "last"]
    for value in values:
        ably.faults.wrong_delta_base = value == "wrong base"
        ably.publish("room", value)
    assert heard(app, 6) == [*values[:3], "AP8=", *values[4:]]
    assert len(ably.frames(Action.ATTACH)) == 2


def test_encryption_agrees_with_the_vendors_sdk(ably, start):
    key = os.urandom(32)
    cipher = get_cipher(get_default_params({"key": key}))
    app = start(channels={"ro*": {"cipher": {"key": base64.b64encode(key).decode()}}}).app()
    app.subscribe(**ROOM)
    app.ok("send", **ROOM, data={"ours": 1})
    stored = ably.messages("room")[0]
    assert stored["encoding"] == "json/utf-8/cipher+aes-256-cbc/base64"
    assert Message.from_encoded(stored, cipher).data == {"ours": 1}

    theirs = Message(data="theirs")
    theirs.encrypt(cipher)
    wire = theirs.as_dict()
    ably.publish("room", wire["data"], encoding=wire["encoding"])
    assert heard(app, 2) == [{"ours": 1}, "theirs"]
    assert [part["data"] for part in app.parts(app.ok("history", **ROOM)["id"])] == ["theirs", {"ours": 1}]
