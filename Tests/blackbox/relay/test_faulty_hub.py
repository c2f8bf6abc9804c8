"""A hub that sends nonsense. The relay lives on, and each line that its apps get is a JSON object."""

import contextlib
import json
import queue
import threading

import pytest
from harness import PATIENCE, wait_until
from harness.tables import numbers
from harness.vendors import SERVER
from relay_setup import relay_table, wait_for_state
from websockets.exceptions import ConnectionClosed
from websockets.sync.server import serve

BIG = 2**63 - 1
SUBSCRIPTIONS = [
    {"items": ["a"], "fields": ["n"]},
    {"items": ["b"], "fields": ["n"], "mode": "DISTINCT"},
    {"items": ["c"], "fields": ["key", "command", "n"], "mode": "COMMAND"},
    {"channel": "room", "presence": True},
]
EVENTS = [
    {"event": "update", "item": "ITEM", "time": 1, "recordedTime": 1, "cursor": "c", "fields": {"key": "k", "n": "1"}},
    {"event": "message", "channel": "room", "name": "n", "messageId": "m", "time": 1, "cursor": "c", "data": "d"},
    {"event": "presence", "action": "enter", "member": "m", "time": 1},
    {"event": "gap", "item": "ITEM", "lost": 1, "reason": "slow", "cursor": "c"},
    {"event": "snapshot-end", "item": "ITEM"},
    {"event": "snapshot-clear", "item": "ITEM"},
    {"event": "subscription", "state": "stale", "error": {"code": "refused", "message": "no"}},
    {"event": "subscription", "state": "live", "frequency": 1, "filtered": False, "cursor": "c"},
]
NOTICES = [
    {"event": "state", "state": "connected", "detail": "d", "error": None, "retryIn": 1},
    {"event": "property", "name": "channel", "value": {"name": "room"}},
    {"event": "call", "call": 1, "function": "f"},
    {"event": "tracker", "call": 1},
    {"event": "registration", "function": "f", "state": "stale", "error": {"code": "refused", "message": "no"}},
    {"event": "mpn", "deviceId": "d", "subscriptionId": "s", "status": "UNKNOWN"},
    {"event": "membership", "channel": "room", "member": "m", "state": "failed"},
    {"id": 0, "ok": False, "more": True, "error": {"code": "refused", "message": "no"}},
]
ODD_VALUES = [None, True, -1, BIG, -BIG - 1, 1e308, "", "\u2028\x00", [], {"n": 5, "code": 5, "upstream": 5}]


class ScriptedHub:
    """Answers as a hub whose subscriptions are all live and silent, and says whatever it is told to."""

    def __init__(self):
        self.subscribed = queue.Queue()
        self.connections = []
        self.entry = {"name": SERVER, "protocol": "ably", "state": "connected"}
        self.shape = None
        self.server = serve(self._serve, "127.0.0.1", 0)
        self.port = self.server.socket.getsockname()[1]

    def say(self, *lines):
        self.connections[-1].send("".join(json.dumps(line) + "\n" for line in lines))

    def _serve(self, connection):
        self.connections.append(connection)
        with contextlib.suppress(ConnectionClosed):
            for request in map(json.loads, connection):
                lines = [{"id": request["id"], "ok": True, "sub": request["id"], "servers": [self.entry]}]
                if request["op"] == "subscribe":
                    live = {"event": "subscription", "sub": request["id"], "state": "live", "cursor": "c"}
                    lines.append(live | {"shape": self.shape})
                connection.send("".join(json.dumps(line) + "\n" for line in lines))
                if request["op"] == "subscribe":
                    self.subscribed.put(request)

    def next_sub(self):
        return self.subscribed.get(timeout=PATIENCE)["id"]


@pytest.fixture
def hub():
    hub = ScriptedHub()
    thread = threading.Thread(target=hub.server.serve_forever)
    thread.start()
    yield hub
    hub.server.shutdown()
    thread.join()


@pytest.fixture
def relay(hub, start):
    return start(relay_table(hub.port))


def spoiled(line):
    """With an `error`, a line that is neither an event nor a reply would be the hub's last word."""
    for key in [key for key in line if "error" not in line or key not in ("event", "id")]:
        yield {other: value for other, value in line.items() if other != key}
        yield from (line | {key: value} for value in ODD_VALUES)


def assert_works(hub, app):
    while not hub.subscribed.empty():
        hub.subscribed.get()
    app.subscribe(SERVER, items=["fresh"], fields=["n"], mode="RAW")
    while (request := hub.subscribed.get(timeout=PATIENCE)).get("items") != ["fresh"]:
        pass
    hub.say({"event": "update", "sub": request["id"], "item": "fresh", "fields": {"n": "7"}})
    assert numbers([app.event("update", item="fresh")]) == [7]


def assert_reads_json(app):
    """Reads past `App`, which would hold the hub's nonsense to the schema."""
    request, lines = app.post("ping"), []
    with app.socket.makefile(encoding="utf-8") as file:
        while not lines or lines[-1].get("id") != request:
            (text,) = file.readline().splitlines()
            lines.append(json.loads(text))
    assert len(lines) > 10


@pytest.mark.parametrize("keys", SUBSCRIPTIONS, ids=["MERGE", "DISTINCT", "COMMAND", "channel"])
def test_events_with_missing_and_odd_members(hub, relay, keys):
    app = relay.app()
    app.subscribe(SERVER, **keys)
    sub, item = hub.next_sub(), keys.get("items", ["room"])[0]
    events = json.loads(json.dumps(EVENTS).replace("ITEM", item))
    hub.say(*(line for event in events for line in spoiled(event | {"sub": sub})))
    assert_works(hub, relay.app())
    assert_reads_json(app)
    relay.app().ok("metrics")
    assert len(hub.connections) == 1


def test_notices_with_missing_and_odd_members(hub, relay):
    wait_for_state(relay)
    app = relay.app()
    app.ok("watch")
    hub.say(*(line for notice in NOTICES for line in spoiled(notice)))
    assert_works(hub, relay.app())
    assert_reads_json(app)
    assert len(hub.connections) == 1


@pytest.mark.parametrize(
    "text", ["<html>\n", '{"event":"update",\n', "[" * 100_000 + "\n", b"\xff\xfe\n"], ids=range(4)
)
def test_what_is_no_json_costs_the_connection_and_is_a_gap(hub, relay, text):
    app = relay.app()
    app.subscribe(SERVER, channel="room")
    hub.connections[-1].send(text)
    app.event("gap", reason="reconnect")
    assert len(hub.connections) == 2
    assert_works(hub, app)


def test_a_message_past_max_frame_size_is_a_gap_and_is_not_asked_for_again(hub, start):
    app = start(f'maxFrameSize = "64KiB"\n{relay_table(hub.port)}').app()
    app.subscribe(SERVER, channel="room")
    with contextlib.suppress(ConnectionClosed):
        hub.say({"event": "message", "sub": hub.next_sub(), "data": "x" * 100_000})
    app.event("gap", reason="reconnect")
    assert "since" not in hub.subscribed.get(timeout=PATIENCE)


def test_a_line_may_come_in_pieces(hub, relay):
    app = relay.app()
    app.subscribe(SERVER, channel="room")
    for character in json.dumps({"event": "message", "sub": hub.next_sub(), "data": "é"}, ensure_ascii=False) + "\n":
        hub.connections[-1].send(character)
    app.event("message", data="é")


def test_an_impossible_shape_fails_only_its_subscription(hub, relay):
    app = relay.app()
    right = {"items": 1, "fields": 3, "key": 1, "command": 2}
    for hub.shape in [None, *(right | {key: value} for key in right for value in (0, -BIG - 1, BIG, "1"))]:
        sub = app.subscribe(SERVER, group="g", schema="s", mode="COMMAND", live=False)
        app.event("subscription", sub=sub, state="failed")
    assert_works(hub, app)


def test_a_websocket_server_that_is_no_hub_is_named(hub, start):
    hub.entry = {}
    app = start(relay_table(hub.port)).app()
    assert "not that of rtproxyd" in wait_until(lambda: app.status(SERVER)["error"])["message"]
