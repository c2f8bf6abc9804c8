"""A `get` that live MERGE feeds can answer takes a short way, which no app can tell from the long one."""

import json
import os
import socket

import pytest
from harness import wait_until
from harness.tables import distinct, merge, numbers, settle
from harness.users import NOBODY, as_nobody
from harness.waiting import PATIENCE

ITEM = {"server": "prices", "items": ["item"], "fields": ["n"]}
# One more than the short way takes.
MANY = [f'i{number}"é' for number in range(65)]


def reply_lines(daemon, *requests):
    with socket.socket(socket.AF_UNIX) as connection:
        connection.settimeout(PATIENCE)
        connection.connect(str(daemon.socket_path))
        connection.sendall("".join(json.dumps({"op": "get", **request}) + "\n" for request in requests).encode())
        connection.shutdown(socket.SHUT_WR)
        with connection.makefile("rb") as lines:
            return list(lines)


@pytest.mark.parametrize("fields", [["n", "é", "none"], ["none", "n"]], ids=["all", "some"])
@pytest.mark.parametrize("identity", [{}, {"id": 7}, {"id": 'a"b'}])
def test_the_short_way_gives_the_bytes_of_the_long_one(lightstreamer, prices, fields, identity):
    for number, item in enumerate(MANY):
        lightstreamer.publish(item, {"n": str(number), "é": 'a"\\\n\u2028é', "none": None})
    holder = prices.app()
    merge(holder, " ".join(MANY), "n é none")
    holder.events(len(MANY), "update")
    request = {"server": "prices", "fields": fields, **identity}
    long, first, last = reply_lines(prices, *(request | {"items": items} for items in (MANY, MANY[:-1], MANY[-1:])))
    assert long == first.removesuffix(b"]}\n") + b"," + last.partition(b'"updates":[')[2]
    assert numbers(json.loads(long)["updates"]) == list(range(len(MANY)))
    assert len(lightstreamer.requests("control", op="add")) == 1


def test_items_may_come_from_several_feeds_or_from_none(lightstreamer, prices):
    for number, item in enumerate("abc"):
        lightstreamer.publish(item, n=str(number), m="x")
    app = prices.app()
    merge(app, "a", "n")
    merge(app, "b", "m n")
    app.events(2, "update")
    assert numbers(app.ok("get", **ITEM | {"items": ["b", "a", "b"]})["updates"]) == [1, 0]
    assert numbers(app.ok("get", **ITEM | {"items": ["b", "c"]})["updates"]) == [1, 2]
    assert app.ok("get", **ITEM | {"items": ["a"], "fields": ["m"]})["updates"][0]["fields"] == {"m": "x"}


def test_replies_keep_their_order_when_some_are_long(lightstreamer, prices):
    lightstreamer.publish("item", n="1")
    lightstreamer.publish("large", n="x" * 100_000)
    holder = prices.app()
    merge(holder, "item large")
    holder.events(2, "update")
    requests = [ITEM | {"id": number, "items": ["item" if number % 10 else "large"]} for number in range(300)]
    replies = [json.loads(line) for line in reply_lines(prices, *requests)]
    assert [(reply["id"], reply["updates"][0]["item"]) for reply in replies] == [
        (request["id"], request["items"][0]) for request in requests
    ]
    # Only a reply that is made as the app reads it has `ok` last.
    assert [list(reply)[-1] for reply in replies[:2]] == ["ok", "updates"]


def test_an_item_without_a_value_is_waited_for(lightstreamer, prices):
    app = prices.app()
    merge(app, snapshot=False)
    lightstreamer.hold_requests()
    assert app.error("get", timeout="50ms", **ITEM)["code"] == "timeout"


@pytest.mark.skipif(os.geteuid() != 0, reason="only root can connect as another user")
def test_a_cached_item_is_subject_to_the_rules(lightstreamer, start_prices, folder):
    rule = {"user": NOBODY, "grant": ["subscribe"], "patterns": ["item"], "maxSubscriptions": 1}
    daemon = start_prices(allow=[rule])
    for path in (folder, daemon.folder):
        path.chmod(0o755)
    daemon.socket_path.chmod(0o666)
    for item in ("item", "hidden"):
        lightstreamer.publish(item, n="1")
    holder = daemon.app()
    merge(holder, "item hidden")
    holder.events(2, "update")
    with as_nobody():
        app = daemon.app()
    assert numbers(app.ok("get", **ITEM)["updates"]) == [1]
    assert app.error("get", **ITEM | {"items": ["hidden"]})["code"] == "forbidden"
    merge(app)
    assert app.error("get", **ITEM)["code"] == "limit"


def test_polling_keeps_a_stream_subscribed(lightstreamer, start_prices):
    daemon = start_prices(linger="1s")
    app = daemon.app()
    for item in ("polled", "left"):
        lightstreamer.publish(item, n="1")
        app.ok("unsubscribe", sub=distinct(app, item))

    def poll_until_the_other_has_gone():
        assert numbers(app.ok("get", **ITEM | {"items": ["polled"], "mode": "DISTINCT"})["updates"]) == [1]
        return not lightstreamer.subscriptions("left")

    wait_until(poll_until_the_other_has_gone)
    settle(app)
    assert len(lightstreamer.requests("control", op="add", group="polled")) == 1
