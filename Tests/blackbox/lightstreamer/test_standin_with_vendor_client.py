"""The stand-in counts only because the vendor's own client works against it."""

import json

import pytest
from harness import wait_until
from harness.transcripts import read_client_report
from lightstreamer.client import LightstreamerClient, Subscription
from lightstreamer_steps import TRANSPORTS, await_transport


class Listener:
    """Records every callback of the vendor's listener interfaces."""

    def __init__(self, fields=()):
        self.fields = fields
        self.calls = []
        self.updates = []

    def onItemUpdate(self, update):
        self.updates.append([update.getValue(name) for name in self.fields])

    def __getattr__(self, name):
        if not name.startswith("on"):
            raise AttributeError(name)
        return lambda *arguments: self.calls.append((name, *arguments))

    def wait_for(self, *call):
        wait_until(lambda: call in self.calls, f"{call}")

    def wait_for_updates(self, count):
        wait_until(lambda: len(self.updates) >= count, f"{count} updates")
        return self.updates


@pytest.fixture
def connect(lightstreamer):
    clients = []

    def connect(transport=None, expect=None):
        client = LightstreamerClient(lightstreamer.address, "LAB")
        clients.append(client)
        client.heard = Listener()
        client.addListener(client.heard)
        client.connectionOptions.setForcedTransport(transport)
        client.connectionOptions.setIdleTimeout(500)  # a poll is announced only when it ends
        client.connect()
        client.heard.wait_for("onStatusChange", expect or f"CONNECTED:{transport or 'WS-STREAMING'}")
        return client

    yield connect
    for client in clients:
        client.disconnect()
        wait_until(lambda client=client: client.getStatus() == "DISCONNECTED")


def subscribe(client, mode, items, fields, second_level=(), frequency=None):
    subscription = Subscription(mode, items, fields)
    listener = Listener([*fields, *second_level])
    subscription.addListener(listener)
    if second_level:
        subscription.setCommandSecondLevelFields(second_level)
    if frequency:
        subscription.setRequestedMaxFrequency(frequency)
    client.subscribe(subscription)
    return listener


@pytest.mark.parametrize("transport", TRANSPORTS)
def test_every_mode_and_messages(lightstreamer, connect, transport):
    lightstreamer.publish("price", bid="1", ask="2")
    lightstreamer.publish("news", text="old")
    lightstreamer.publish("book", key="k", command="ADD", qty="1")
    client = connect(transport)
    merge = subscribe(client, "MERGE", ["price"], ["bid", "ask"])
    distinct = subscribe(client, "DISTINCT", ["news"], ["text"])
    command = subscribe(client, "COMMAND", ["book"], ["key", "command", "qty"])
    raw = subscribe(client, "RAW", ["price"], ["bid", "ask"])
    refused = subscribe(client, "MERGE", ["bad1"], ["bid"])
    for listener in (merge, distinct, command, raw):
        listener.wait_for("onSubscription")
    refused.wait_for("onSubscriptionError", 21, "Invalid group")

    lightstreamer.publish("price", ask="3")
    lightstreamer.publish("news", text="new")
    lightstreamer.publish("book", key="k", command="DELETE")
    assert merge.wait_for_updates(2) == [["1", "2"], ["1", "3"]]
    assert raw.wait_for_updates(1) == [[None, "3"]]
    assert distinct.wait_for_updates(2) == [["old"], ["new"]]
    assert command.wait_for_updates(2) == [["k", "ADD", "1"], ["k", "DELETE", None]]
    distinct.wait_for("onEndOfSnapshot", "news", 1)

    outcomes = Listener()
    for text in ("echo a,b", "deny", "fail"):
        client.sendMessage(text, "orders", -1, outcomes, True)
    outcomes.wait_for("onProcessed", "echo a,b", "a,b")
    outcomes.wait_for("onDeny", "deny", -5, "No, not 100% |ok|")
    outcomes.wait_for("onError", "fail")


@pytest.mark.parametrize("transport", TRANSPORTS)
def test_recovery_loses_and_repeats_nothing(lightstreamer, connect, transport):
    lightstreamer.configure(recovery_overlap=2, keepalive_ms=1000)
    client = connect(transport)
    # This client notices a reset WebSocket only by its silence.
    client.connectionOptions.setStalledTimeout(1000)
    client.connectionOptions.setReconnectTimeout(500)
    news = subscribe(client, "DISTINCT", ["news"], ["n"], frequency="unfiltered")
    news.wait_for("onEndOfSnapshot", "news", 1)
    wait_until(lambda: lightstreamer.sessions()[0].bind, "a bind to cut")
    lightstreamer.silence()
    lightstreamer.publish("news", n="lost on the way")
    lightstreamer.cut()
    lightstreamer.publish("news", n="while away")
    assert news.wait_for_updates(2) == [["lost on the way"], ["while away"]]
    assert len(lightstreamer.session_ids()) == 1


def test_values_arrive_as_they_did_from_the_real_server(lightstreamer, connect):
    report = read_client_report("official-values")
    rows = [entry["values"] for entry in report if entry["event"] == "update" and entry["item"] == 1]
    events = [dict(zip("abcdefgh", row, strict=True)) for row in rows]
    lightstreamer.publish("m_v", events[0])
    listener = subscribe(connect(), "MERGE", ["m_v"], list("abcdefgh"), frequency="unfiltered")
    listener.wait_for_updates(1)
    lightstreamer.publish_all("m_v", events[1:])
    assert listener.wait_for_updates(len(rows)) == rows


def test_diffs(lightstreamer, connect):
    lightstreamer.configure(diff_formats={"text": "T", "doc": "P"})
    texts = ["x" * 40 + "caffè|1" + "y" * 700, "x" * 40 + "tè%2" + "y" * 700, "y"]
    documents = [{"a": 1, "b/c": [2]}, {"a": 2, "d": "|"}, {}]
    events = [{"text": t, "doc": json.dumps(d)} for t, d in zip(texts, documents, strict=True)]
    lightstreamer.publish("item", events[0])
    listener = subscribe(connect(), "MERGE", ["item"], ["text", "doc"])
    listener.wait_for_updates(1)
    lightstreamer.publish_all("item", events[1:])
    updates = listener.wait_for_updates(3)
    assert [text for text, _ in updates] == texts
    assert [json.loads(document) for _, document in updates] == documents


def test_stream_sense_falls_back_to_http(lightstreamer, connect):
    lightstreamer.configure(refuse_websocket=True)
    client = connect(expect="CONNECTED:HTTP-STREAMING")
    assert ("onStatusChange", "CONNECTED:STREAM-SENSING") in client.heard.calls


def test_frequency_limit_conflates(lightstreamer, connect):
    lightstreamer.configure(frequency_limits={"item": 2.5})
    listener = subscribe(connect(), "MERGE", ["item"], ["n"], frequency="5")
    listener.wait_for("onRealMaxFrequency", "2.5")
    lightstreamer.publish_all("item", [{"n": str(n)} for n in range(100)])
    wait_until(lambda: ["99"] in listener.updates)
    assert len(listener.updates) <= 3


def test_end_reaches_the_client(lightstreamer, connect):
    client = connect()
    lightstreamer.end(35, "Ousted, sorry")
    client.heard.wait_for("onServerError", 35, "Ousted, sorry")


def test_a_change_of_transport_keeps_the_session(lightstreamer, connect):
    client = connect()
    news = subscribe(client, "DISTINCT", ["news"], ["n"])
    news.wait_for("onEndOfSnapshot", "news", 1)
    for count, transport in enumerate(["WS-POLLING", "HTTP-STREAMING", "WS-STREAMING"], 1):
        client.connectionOptions.setForcedTransport(transport)
        await_transport(lightstreamer, transport)
        lightstreamer.publish("news", n=transport)
        assert news.wait_for_updates(count)[-1] == [transport]
    assert len(lightstreamer.session_ids()) == 1


def test_a_second_session_of_one_user_is_refused(connect):
    connect()
    connect(expect="DISCONNECTED").heard.wait_for("onServerError", -9, "One session per user")


def test_an_item_without_a_snapshot_beside_a_capped_one(lightstreamer, connect):
    lightstreamer.configure(frequency_limits={"capped": 2})
    lightstreamer.publish("capped", n="snapshot")
    lightstreamer.publish("mute", n="never sent")
    listener = subscribe(connect(), "MERGE", ["mute", "capped"], ["n"])
    listener.wait_for("onRealMaxFrequency", "unlimited")
    lightstreamer.publish("mute", n="live")
    assert listener.wait_for_updates(2) == [["snapshot"], ["live"]]
