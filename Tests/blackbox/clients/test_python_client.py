"""Each test runs on the blocking client, and on the asyncio one driven from outside its loop."""

import asyncio
import inspect
import signal
import sys
from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta

import pytest
from harness import PATIENCE, ROOT, server_table, wait_until
from standins.ably.server import AblyStandIn
from standins.databridges import StandIn
from standins.databridges.message import Kind, Message

sys.path.insert(0, str(ROOT / "clients/python/src"))
import rtproxy  # noqa: E402
from rtproxy._wire import Wire  # noqa: E402


class Driven:
    """Makes an asyncio client or stream look like a blocking one."""

    def __init__(self, target, background):
        self._target, self._background = target, background

    def next(self, timeout):
        try:
            return self._run(lambda: asyncio.wait_for(self._target.next(), timeout))
        except asyncio.TimeoutError:
            raise TimeoutError from None

    def __getattr__(self, name):
        member = getattr(self._target, name)
        return (lambda *args, **keys: self._run(lambda: member(*args, **keys))) if callable(member) else member

    def _run(self, start):
        async def finish():
            result = start()
            if inspect.isasyncgen(result):
                return [part async for part in result]
            return await result if inspect.isawaitable(result) else result

        result = self._background.call(finish)
        return Driven(result, self._background) if isinstance(result, rtproxy.AsyncStream) else result


@pytest.fixture(params=["blocking", "asyncio"])
def connect(request, background):
    if request.param == "blocking":
        return lambda daemon: rtproxy.Client(daemon.socket_path, name="test")
    return lambda daemon: Driven(rtproxy.AsyncClient(daemon.socket_path, name="test"), background)


def until(stream, wanted):
    """The events up to the first one that equals `wanted`, or is of that class."""
    events = [stream.next(PATIENCE)]
    while events[-1] != wanted and type(events[-1]) is not wanted:
        events.append(stream.next(PATIENCE))
    return events


def value(stream):
    return until(stream, rtproxy.Update)[-1].fields["n"]


LIVE, STALE = rtproxy.SubscriptionState("live"), rtproxy.SubscriptionState("stale")


def test_a_durable_send_and_its_status(start_prices, lightstreamer, connect, folder):
    lightstreamer.configure(down=True)
    client = connect(start_prices(f'stateDirectory = "{folder / "state"}"', wait=False))
    good, bad = (client.send("prices", x, durable=True, timeout=timedelta(hours=1))["sendId"] for x in ("a", "deny"))
    assert client.send_status(good)["state"] == "queued"
    lightstreamer.configure(down=False)
    assert client.send_status(bad, wait=True)["error"]["code"] == "refused"
    assert client.send_status(good)["state"] == "sent"
    assert not client._connection.wire.events


def test_subscribe_get_and_close(prices, lightstreamer, connect):
    lightstreamer.publish("a", n="1", m=None)
    client = connect(prices)
    stream = client.subscribe("prices", ["a"], ["n", "m"])
    update = until(stream, rtproxy.Update)[-1]
    assert (update.item, update.fields, update.snapshot) == ("a", {"n": "1", "m": None}, True)
    assert client.get("prices", ["a"], ["n"])[0].fields == {"n": "1"}
    stream.close()
    assert stream.next(PATIENCE) is None
    wait_until(lambda: not lightstreamer.subscriptions())


def test_a_timeout_loses_nothing(prices, lightstreamer, connect):
    stream = connect(prices).subscribe("prices", ["t"], ["n"], mode="RAW")
    until(stream, LIVE)
    with pytest.raises(TimeoutError):
        until_quiet = [stream.next(0.02) for _ in range(5)]
        pytest.fail(f"unexpected {until_quiet}")
    lightstreamer.publish("t", n="1")
    assert value(stream) == "1"


def test_failures_raise_with_their_code(prices, connect):
    client = connect(prices)
    for attempt, code in [
        (lambda: client.subscribe("nobody", ["a"], ["n"]), "unknown_server"),
        (lambda: value(client.subscribe("prices", ["bad"], ["n"])), "refused"),
        (lambda: client.send("prices", "x" * 3_000_000), "too_large"),
        (lambda: client.send("prices", "deny"), "refused"),
    ]:
        with pytest.raises(rtproxy.Error) as raised:
            attempt()
        assert raised.value.code == code
    assert raised.value.upstream["code"] == -5


def test_concurrent_requests_get_their_own_replies_beside_an_unread_stream(prices, lightstreamer, connect):
    client = connect(prices)
    stream = client.subscribe("prices", ["t"], ["n"], mode="DISTINCT")
    until(stream, LIVE)
    lightstreamer.publish_all("t", [{"n": f"{n:0999}"} for n in range(500)])
    with ThreadPoolExecutor(8) as pool:
        responses = list(pool.map(lambda n: client.send("prices", f"echo {n}")["response"], range(40)))
    assert responses == [str(n) for n in range(40)]
    assert [int(value(stream)) for _ in range(500)] == list(range(500))


def test_a_stream_that_is_cut_off_resumes_with_each_event_once(prices, lightstreamer, connect):
    lightstreamer.publish("t", n="old")
    stream = connect(prices).subscribe("prices", ["t"], ["n"], mode="DISTINCT", snapshot=True)
    assert value(stream) == "old"
    lightstreamer.publish("t", n="1")
    assert value(stream) == "1"
    admin = prices.app()
    admin.ok("kick", client=next(c["client"] for c in admin.ok("clients")["clients"] if c["subscriptions"]))
    lightstreamer.publish("t", n="2")
    events = until(stream, rtproxy.Update)
    assert (events[0], events[-1].fields) == (STALE, {"n": "2"})
    assert not any(isinstance(event, rtproxy.Gap) for event in events)


def test_a_crash_gives_a_gap_clears_tables_and_resends_nothing(prices, lightstreamer, connect):
    lightstreamer.configure(one_session_per_user=False)
    lightstreamer.publish("p", key="k", command="ADD", n="1")
    client = connect(prices)
    stream = client.subscribe("prices", ["p"], ["key", "command", "n"], mode="COMMAND")
    assert value(stream) == "1"
    with ThreadPoolExecutor(1) as pool:
        order = pool.submit(client.send, "prices", "hang")
        wait_until(lightstreamer.messages)
        prices.stop(signal.SIGKILL)
        assert isinstance(order.exception(PATIENCE), rtproxy.OutcomeUnknown)
    with pytest.raises(rtproxy.Unreachable):
        client.send("prices", "never")
    until(stream, STALE)
    with pytest.raises(TimeoutError):
        stream.next(0.2)
    prices.start()
    assert until(stream, rtproxy.Update)[:2] == [rtproxy.Gap(None, "restart"), rtproxy.SnapshotClear("p")]
    client.send("prices", "after")
    assert lightstreamer.messages() == ["hang", "after"]


def test_an_idle_client_outlives_a_restart(prices, connect):
    client = connect(prices)
    client.request("ping")
    prices.stop()
    prices.start()
    assert client.status()["servers"][0]["name"] == "prices"
    assert until(client.watch(), rtproxy.ServerState)[-1].server == "prices"


def test_a_channel_carries_bytes_members_and_history(start_daemon, connect):
    with AblyStandIn() as ably:
        client = connect(start_daemon(server_table("chat", protocol="ably", address=ably.address, key=ably.key)))
        stream = client.subscribe("chat", channel="news", presence=True, echo=False)
        until(stream, LIVE)
        stream.request("send", server="chat", channel="news", data="own")
        client.send("chat", b"\x00\xff", channel="news", name="blob")
        message = until(stream, rtproxy.Message)[-1]
        assert (message.name, message.data, message.cursor) == ("blob", b"\x00\xff", stream.cursor)
        ably.presence("news", "desk", data="busy")
        assert until(stream, rtproxy.Presence)[-1] == rtproxy.Presence("news", "enter", "desk", "busy")
        *parts, reply = client.parts("history", server="chat", channel="news")
        assert (len(parts), parts[1]["data"]["data"], reply["count"]) == (2, "own", 2)


def test_a_registered_function_answers_calls(start_daemon, connect):
    with StandIn() as jobs:
        daemon = start_daemon(
            server_table("j", protocol="databridges", address=jobs.address, appKey=jobs.router.app_key)
        )
        daemon.wait_for_state("j")
        calls = connect(daemon).register("j", "shout")
        answers = []
        caller = jobs.run(jobs.router.open, answers.append, {"libtype": "python"}, True)
        session = daemon.app().status("j")["sessionId"]
        jobs.run(
            jobs.router.receive, caller, Message(Kind.FUNCTION_CALL, "shout", sid="1", fenceid=session, payload=b"hi")
        )
        call = until(calls, rtproxy.Call)[-1]
        calls.respond(call, call.data.upper())
        wait_until(lambda: any(answer.text == "HI" for answer in answers))


def test_a_stream_that_is_cut_off_before_its_first_event_misses_nothing(prices, lightstreamer, connect):
    stream = connect(prices).subscribe("prices", ["t"], ["n"], mode="RAW")
    live = until(stream, LIVE)[-1]
    assert live.cursor is not None and live.cursor == stream.cursor
    admin = prices.app()
    admin.ok("kick", client=next(c["client"] for c in admin.ok("clients")["clients"] if c["subscriptions"]))
    lightstreamer.publish("t", n="1")
    admin.ok("ping", server="prices")
    *states, update = until(stream, rtproxy.Update)
    assert (states, update.fields) == ([STALE, LIVE], {"n": "1"})
    lightstreamer.lose_sessions()
    assert until(stream, rtproxy.Gap)[-1].cursor == stream.cursor != update.cursor


def test_stale_after_gives_its_reason(prices, connect):
    stream = connect(prices).subscribe("prices", ["t"], ["n"], mode="RAW", staleAfter=timedelta(milliseconds=100))
    assert until(stream, STALE)[-1].reason == "quiet"


def test_a_clear_that_names_a_channel_is_one_of_its_members():
    line = {"event": "snapshot-clear", "sub": 1, "item": "c", "channel": "c"}
    assert rtproxy.events.event_in(line) == rtproxy.PresenceClear("c")


@pytest.mark.parametrize(
    "bad",
    [b"", b" ", b"nonsense", b'{"event":"a"},{"event":"b"}', b'{"event":"a\n"}', b'{"event":"a"\n"b":1}', b'"\xff"'],
)
def test_a_bad_line_fails_after_the_lines_before_it(bad):
    wire = Wire()
    with pytest.raises(ValueError):
        wire.received(b'{"event":"first"}\n' + bad + b'\n{"event":"last"}\n')
    assert list(wire.events) == [{"event": "first"}]


def test_lines_may_be_cut_anywhere():
    data = '{"event":"é"}\r\n{"event":"b,\\n"}\n{"event":"c"}\n'.encode()
    for cut in range(1, len(data)):
        wire = Wire()
        wire.received(data[:cut])
        wire.received(data[cut:])
        assert [line["event"] for line in wire.events] == ["é", "b,\n", "c"]


def test_a_stream_that_is_let_go_unsubscribes(prices, lightstreamer, connect):
    stream = connect(prices).subscribe("prices", ["a"], ["n"])
    until(stream, LIVE)
    assert lightstreamer.subscriptions()
    del stream
    wait_until(lambda: not lightstreamer.subscriptions())
