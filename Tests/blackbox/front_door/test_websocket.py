"""/v1/socket."""

import json

import pytest
from harness import stream_table, wait_until
from harness.tables import distinct, merge, numbered, numbers, settle
from web_apps import OTHER_TOKEN, TOKEN, bearer, ticket


def test_it_shares_the_subscription_and_the_lines_of_a_local_app(lightstreamer, open_door, tls):
    door = open_door(tls=tls)
    local, remote = door.daemon.app(), door.socket()
    assert distinct(local) == distinct(remote)
    lightstreamer.publish_all("trades", [{"n": f"{n} é\u2028<b>"} for n in range(3000)])
    assert local.events(3000, "update") == remote.events(3000, "update")
    assert local.status("prices")["upstreamSubscriptions"] == 1
    assert max(map(len, remote.messages)) <= 64 << 10
    entry = next(client for client in local.ok("clients")["clients"] if client.get("token"))
    assert (entry["token"], entry["uid"], entry["pid"], entry["subscriptions"]) == ("dashboard", None, None, 1)


def test_a_line_may_be_longer_than_a_frame(lightstreamer, open_door, tls):
    app = open_door(tls=tls).socket()
    distinct(app)
    values = ["é" * size for size in (10, 32_700, 400_000, 10)]
    lightstreamer.publish_all("trades", [{"n": value} for value in values])
    assert [update["fields"]["n"] for update in app.events(4, "update")] == values
    distinct(app, "bulk")
    lightstreamer.publish_all("bulk", [{"n": str(n) * size} for n in range(10) for size in (9000, 50_000, 70_000) * 2])
    app.events(60, "update", item="bulk")
    assert all(len(message) <= 64 << 10 or message.count(b"\n") == 1 for message in app.messages)


def test_requests_come_as_people_send_them(open_door, tls):
    app = open_door("maxRequestSize = 1000", tls=tls).socket()
    app.write('\ufeff{"id":"a","op":"ping"}\r\n\n{"id":"b","op":"PING"}')
    app.write('{"id":"c","op":"ping"}')
    app.protocol.send_text(b'{"id":"d","op":"hello","name":"\xc3', fin=False)
    app.protocol.send_ping(b"between")
    app.protocol.send_continuation(b'\xa9"}', fin=True)
    for byte in b"".join(app.protocol.data_to_send()):
        app.socket.sendall(bytes([byte]))
    assert all(app.reply(name)["ok"] for name in "abcd")
    assert app.pongs == [b"between"]
    app.write("x" * 300_000)
    assert app.reply()["error"]["code"] == "too_large"
    app.write("{")
    assert app.reply()["error"]["code"] == "bad_request"
    app.barrier()


@pytest.mark.parametrize(
    ("frame", "code"),
    [
        (b"\x82\x81\0\0\0\0x", 1003),
        (b"\x81\x81\0\0\0\0\xff", 1007),
        (b"\x81\x01x", 1002),
        (b"\x80\x81\0\0\0\0x", 1002),
        (b"\x88\x82\0\0\0\0\x03\xe8", 1000),
    ],
    ids=["binary", "not UTF-8", "unmasked", "stray fragment", "close"],
)
def test_a_close_or_a_bad_frame_ends_the_connection_with_its_code(door, frame, code):
    app, local = door.socket(), door.daemon.app()
    merge(app)
    app.socket.sendall(frame)
    app.read_to_end()
    assert app.close_code == code
    wait_until(lambda: local.status("prices")["subscriptions"] == 0)


def test_a_send_just_before_a_close_is_still_made(lightstreamer, door):
    app = door.socket()
    app.protocol.send_text(json.dumps({"op": "send", "server": "prices", "data": "last"}).encode())
    app.protocol.send_close(1000)
    app.flush()
    wait_until(lambda: lightstreamer.messages() == ["last"])


def test_a_client_that_vanishes_frees_its_subscriptions(open_door, tls):
    door = open_door(tls=tls)
    apps, local = [door.socket(), door.events(server="prices", items="item", fields="n")], door.daemon.app()
    merge(apps[0])
    assert local.status("prices")["subscriptions"] == 2
    for app in apps:
        app.close()
    wait_until(lambda: local.status("prices")["subscriptions"] == 0)


@pytest.mark.parametrize("credential", [lambda: TOKEN, lambda: TOKEN + "\r\n", ticket], ids=["token", "CRLF", "ticket"])
def test_a_hello_shows_the_token_and_requests_may_follow_at_once(door, credential):
    app = door.socket({})
    app.write(json.dumps({"id": "h", "op": "hello", "token": credential(), "name": "board"}) + '\n{"op":"status"}')
    assert app.reply("h")["protocol"] == 1
    assert [server["name"] for server in app.reply()["servers"]] == ["prices"]
    assert app.error("hello", token=OTHER_TOKEN)["code"] == "bad_request"
    assert app.error("hello", token="wrong")["code"] == "unauthorized"


@pytest.mark.parametrize(
    "first", ['{"id":1,"op":"status"}', '{"id":1,"op":"hello"}', '{"id":1,"op":"hello","token":"no"}', "x" * 9000]
)
def test_nothing_is_served_before_a_good_hello(door, first):
    app = door.socket({})
    app.write(first + "\n" + json.dumps({"op": "hello", "token": TOKEN}))
    assert [line["error"]["code"] for line in app.read_to_end()] == ["unauthorized"]
    assert app.close_code == 1008


@pytest.mark.parametrize("kind", ["socket", "events"])
def test_a_slow_reader_gets_a_counted_gap_and_delays_nobody(lightstreamer, open_door, tls, kind):
    door = open_door('clientBuffer = "256KiB"', tls=tls)
    local = door.daemon.app()
    distinct(local, fields="n pad")
    if kind == "socket":
        slow = door.socket()
        distinct(slow, fields="n pad")
    else:
        slow = door.events(server="prices", mode="DISTINCT", items="trades", fields="n,pad")
        slow.event("subscription", state="live")
    sent = 0
    while not any(client["lagging"] for client in local.ok("clients")["clients"]):
        lightstreamer.publish_all("trades", numbered(sent, sent + 100, pad="é" * 500))
        assert numbers(local.events(100, "update")) == list(range(sent, sent + 100))
        sent += 100
    gap = slow.event("gap", reason="slow")
    lightstreamer.publish("trades", {"n": str(sent)})
    slow.event("update", lambda update: update["fields"]["n"] == str(sent))
    got = numbers(slow.seen("update"))
    assert got == sorted(set(got))
    assert len(got) + gap["lost"] == sent + 1


def test_consumers_and_durable_sends_belong_to_their_token(lightstreamer, open_door):
    stream = stream_table("trades", server="prices", mode="DISTINCT", items=["trades"], fields=["n"])
    rules = [{"token": name, "grant": ["subscribe", "send"]} for name in ("dashboard", "stranger")]
    door = open_door('stateDirectory = "state"\n' + stream, allow=rules)
    app = door.socket()
    sub = app.ok("subscribe", stream="trades", consumer="bot")["sub"]
    app.event("subscription", state="live")
    settle(app)
    lightstreamer.publish_all("trades", numbered(0, 5))
    app.ok("ack", sub=sub, cursor=app.events(5, "update")[2]["cursor"])
    send = app.ok("send", server="prices", data="buy", durable=True, timeout="1h")["sendId"]
    app.ok("send-status", sendId=send, wait=True)
    app.close()
    door.daemon.stop()
    door.daemon.start()
    app, other = door.socket(), door.socket(bearer(OTHER_TOKEN))
    assert other.error("subscribe", stream="trades", consumer="bot")["code"] == "forbidden"
    assert other.error("consumer-remove", stream="trades", consumer="bot")["code"] == "forbidden"
    assert other.error("send-status", sendId=send)["code"] == "unknown_send"
    (seen,) = other.ok("consumers")["consumers"]
    assert (seen["name"], seen["uid"], "token" in seen) == ("bot", None, False)
    assert app.ok("consumers")["consumers"][0]["token"] == "dashboard"
    assert app.ok("send-status", sendId=send)["state"] == "sent"
    app.ok("subscribe", stream="trades", consumer="bot")
    assert numbers(app.events(2, "update")) == [3, 4]
