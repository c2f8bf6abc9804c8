"""/v1/events."""

import json
import subprocess

import pytest
from harness import stream_table, vendors
from harness.tables import distinct, numbered, numbers, settle
from web_apps import TOKEN, bearer, ticket

TRADES = {"server": "prices", "mode": "distinct", "items": "trades", "fields": "n"}


def test_last_event_id_resumes_exactly(lightstreamer, open_door, tls):
    door = open_door(tls=tls)
    distinct(local := door.daemon.app())
    first = door.events(**TRADES)
    start = first.event("subscription", state="live")["cursor"]
    lightstreamer.publish_all("trades", numbered(0, 3))
    assert first.events(3, "update") == local.events(3, "update")
    first.close()
    lightstreamer.publish_all("trades", numbered(3, 6))
    settle(local)
    second = door.events(bearer() | {"Last-Event-ID": first.last_id}, **TRADES, since=start)
    assert numbers(second.events(3, "update")) == [3, 4, 5]
    assert not second.seen("gap")


@pytest.mark.parametrize("version", ["--http1.1", "--http1.0"])
def test_curl_gets_each_event_as_it_comes(lightstreamer, door, version):
    lightstreamer.publish("a", {"bid": "1", "ask": "2"})
    url = f"http://127.0.0.1:{door.port}/v1/events?server=prices&items=a,b&fields=bid,ask&ticket={ticket()}"
    with subprocess.Popen(["curl", "-sN", version, url], stdout=subprocess.PIPE, text=True) as curl:
        try:
            events = (json.loads(line[6:]) for line in curl.stdout if line.startswith("data: "))
            update = next(event for event in events if event.get("item") == "a")
        finally:
            curl.kill()
    assert update["fields"] == {"bid": "1", "ask": "2"}


def test_the_query_takes_lists_flags_and_numbers(lightstreamer, door):
    lightstreamer.publish("a,b", {"x": "1", "y": "1"})
    app = door.events(
        server="prices", items='["a,b"]', fields="x, y,", changedOnly="TRUE", maxFrequency=50, staleAfter=60
    )
    assert app.event("update", item="a,b")["fields"] == {"x": "1", "y": "1"}
    lightstreamer.publish("a,b", {"y": "2"})
    assert app.event("update")["fields"] == {"y": "2"}
    lightstreamer.publish_all("trades", numbered(0, 5))
    assert numbers(door.events(**TRADES, snapshot=1).events(1, "update")) == [4]


@pytest.mark.parametrize(
    ("query", "status", "word"),
    [
        ("server=prices&items=a", 400, '"fields" is required'),
        ("server=prices&items=a&fields=n&mod=RAW", 400, '"mode"'),
        ("server=prices&server=other", 400, "twice"),
        ("op=send&server=prices&data=x", 400, '"op"'),
        ("stream=trades&consumer=bot", 400, "/v1/socket"),
        ("server=price&items=a&fields=n", 404, '"prices"'),
        ("stream=nothing", 404, "no stream"),
        ("server=prices&items=a,secret&fields=n", 403, 'the token "dashboard"'),
        (f"server=prices&items=a&fields=n&token={TOKEN}", 401, "URL"),
    ],
)
def test_a_refusal_is_an_http_status_with_the_cause(open_door, query, status, word):
    door = open_door(allow=[{"token": "dashboard", "grant": "subscribe", "patterns": ["a*"]}])
    response = door.get(f"/v1/events?{query}", bearer())
    assert response.status == status
    assert word in json.loads(response.body)["error"]["message"]


def test_a_stream_that_is_read_to_its_end_ends_the_response(lightstreamer, open_door, tls):
    stream = stream_table("trades", server="prices", mode="DISTINCT", items=["trades"], fields=["n"])
    door = open_door('stateDirectory = "state"\n' + stream, tls=tls)
    live = door.events(stream="trades")
    live.event("subscription", state="live")
    settle(door.daemon.app())
    lightstreamer.publish_all("trades", numbered(0, 5000))
    live.events(5000, "update")
    past = door.events(stream="trades", until="now", **{"from": "start"})
    events = past.read_to_end()
    assert (numbers(past.seen("update")), events[-1]["event"], past.is_whole) == (list(range(5000)), "end", True)


def test_a_payload_cannot_forge_an_id_or_an_event(open_door):
    with vendors.running("ably") as ably:
        door = open_door(ably.table(allow=[{"token": "dashboard", "grant": "subscribe"}]))
        app = door.events(server=vendors.SERVER, channel="news")
        app.event("subscription", state="live")
        texts = ['\n\nid: forged\ndata: x\r","cursor":"forged"}', "x" * 50_000]
        for text in texts:
            ably.publish(text)
        assert [message["data"] for message in app.events(2, "message")] == texts
        assert app.last_id == app.history[-1]["cursor"]
