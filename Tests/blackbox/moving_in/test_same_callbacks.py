"""Each scenario runs on the vendor's SDK and on ours, each with a stand-in. Every callback must be the same."""

import sys

import pytest
from harness import server_table, wait_until
from sdk_driver import CONNECTED, PROGRAM, WILL_RETRY, ig_python, runner

SETTINGS = {
    "groups": {"group:m1,m2": ["m1", "m2"], "group:c1": ["c1"]},
    "schemas": {"schema:a,b": ["a", "b"], "schema:n,command,key": ["n", "command", "key"]},
    "selectors": {"even": lambda event: int(event["n"]) % 2 == 0},
    "frequency_limits": {"mcapped": 2},
    "item_errors": {"mdenied": (-3, "Not entitled")},
    "one_session_per_user": False,
}
TABLE = ["key", "command", "n"]
SCENARIOS = []


def scenario(function):
    SCENARIOS.append(function)
    return function


def publish_each(bot, server, source, item, *events):
    """One at a time, so that no server merges them."""
    for event in events:
        count = len(bot.heard(source, "onItemUpdate"))
        server.publish(item, event)
        bot.wait_for_updates(source, count + 1)


def row(command, key, n=None):
    return {"key": key, "command": command, "n": n}


@scenario
def merge(bot, server):
    server.publish("m1", a="1", b='é|"\\ %\n')
    bot.connect()
    bot.subscribe("s", "MERGE", ["m1"], ["a", "b", "c"])
    bot.wait_for_updates("s", 1)
    publish_each(bot, server, "s", "m1", {"a": "2"}, {"b": None, "c": ""}, {"a": "#", "b": "$"})
    bot.ask("s.isActive()", "s.isSubscribed()", "client.getSubscriptions() == [s]", "client.getStatus()")
    bot.ask("s.getValue('m1', 'a')", "s.getValue(1, 2)", "s.getValue('m2', 'a')", "s.getValue(1, 'z')")
    bot.ask("s.getValue(0, 1)", "s.getCommandValue(1, 'k', 1)", "s.setItems(['x'])", "client.subscribe(s)")
    bot.ask("LightstreamerClient(None, None).unsubscribe(s)", "s.setRequestedMaxFrequency('unfiltered')")
    bot.unsubscribe("s")
    bot.ask("s.isActive()", "s.isSubscribed()", "s.getValue(1, 1)", "client.getSubscriptions()")
    bot.ask("client.unsubscribe(s)", "s.setFields(['b', 'a', 'b'])", "client.subscribe(s)")
    bot.wait_for_updates("s", 5)


@scenario
def merge_without_snapshot(bot, server):
    server.publish("m1", a="1", b="2")
    bot.connect()
    bot.subscribe("s", "MERGE", ["m1", "m2"], ["a", "b"], RequestedSnapshot="no")
    bot.wait("s", "onRealMaxFrequency")
    publish_each(bot, server, "s", "m2", {"a": "3"}, {"b": "4"})
    publish_each(bot, server, "s", "m1", {"a": "5"})


@scenario
def distinct(bot, server):
    for n in range(4):
        server.publish("d1", n=str(n))
    bot.connect()
    bot.subscribe("s", "DISTINCT", ["d1"], ["n", "text"], RequestedSnapshot=2)
    bot.wait("s", "onEndOfSnapshot")
    publish_each(bot, server, "s", "d1", {"n": "4", "text": "x"}, {"n": "4", "text": "x"}, {"n": "5"})
    server.clear("d1")
    bot.wait("s", "onClearSnapshot")
    publish_each(bot, server, "s", "d1", {"n": "5"})


@scenario
def raw_and_a_selector(bot, server):
    bot.connect()
    bot.subscribe("raw", "RAW", ["r1"], ["n"])
    bot.subscribe("even", "DISTINCT", ["d1"], ["n"], Selector="even", RequestedBufferSize=5)
    bot.wait("raw", "onRealMaxFrequency")
    bot.wait("even", "onEndOfSnapshot")
    publish_each(bot, server, "raw", "r1", {"n": "1"}, {"n": "1"})
    server.publish("d1", n="1")
    publish_each(bot, server, "even", "d1", {"n": "2"})


@scenario
def command(bot, server):
    server.publish("c1", row("ADD", "k1", "1"))
    bot.connect()
    bot.subscribe("s", "COMMAND", ["c1"], TABLE)
    bot.wait("s", "onEndOfSnapshot")
    changes = [row("ADD", "k2", "2"), row("UPDATE", "k1", "3"), row("UPDATE", "k1", "4"), row("DELETE", "k2")]
    publish_each(bot, server, "s", "c1", *changes, row("ADD", "k2"))
    bot.ask("s.getCommandValue('c1', 'k1', 'n')", "s.getCommandValue(1, 'k9', 3)", "s.getValue(1, 'key')")
    bot.ask("s.getKeyPosition()", "s.getCommandPosition()")
    server.clear("c1")
    bot.wait("s", "onClearSnapshot")
    bot.ask("s.getCommandValue('c1', 'k1', 'n')")
    publish_each(bot, server, "s", "c1", row("ADD", "k1", "4"))


@scenario
def command_without_snapshot(bot, server):
    server.publish("c1", row("ADD", "k1", "1"))
    bot.connect()
    bot.subscribe("s", "COMMAND", ["c1"], TABLE, RequestedSnapshot="no")
    bot.wait("s", "onRealMaxFrequency")
    server.clear("c1")
    bot.wait("s", "onClearSnapshot")
    publish_each(bot, server, "s", "c1", row("ADD", "k2", "2"), row("UPDATE", "k2", "3"), row("DELETE", "k2"))


def follow_two_levels(bot, server, **second_level):
    server.publish("m1", a="1", b="2")
    bot.connect()
    bot.subscribe("s", "COMMAND", ["c1"], TABLE, **second_level)
    bot.wait("s", "onEndOfSnapshot")
    server.publish("c1", row("ADD", "m1", "1"))
    bot.wait_for_updates("s", 2)
    publish_each(bot, server, "s", "m1", {"a": "3"})
    publish_each(bot, server, "s", "c1", row("UPDATE", "m1", "2"))
    bot.ask("s.getCommandValue(1, 'm1', 4)", "s.getCommandValue(1, 'm1', 'n')", "len(client.getSubscriptions())")
    server.publish("c1", row("ADD", "mdenied", "1"))
    bot.wait("s", "onCommandSecondLevelSubscriptionError")
    publish_each(bot, server, "s", "c1", row("DELETE", "mdenied"), row("DELETE", "m1"))
    bot.unsubscribe("s")


@scenario
def two_levels(bot, server):
    follow_two_levels(bot, server, CommandSecondLevelFields=["a", "b"])


@scenario
def two_levels_with_a_schema(bot, server):
    follow_two_levels(bot, server, CommandSecondLevelFieldSchema="schema:a,b")


@scenario
def groups_and_schemas(bot, server):
    server.publish("c1", row("ADD", "k1", "1"))
    bot.connect()
    bot.subscribe("s", "MERGE", None, None, ItemGroup="group:m1,m2", FieldSchema="schema:a,b", RequestedSnapshot="no")
    bot.wait("s", "onRealMaxFrequency")
    publish_each(bot, server, "s", "m2", {"a": "1"}, {"b": "2"})
    bot.ask("s.getValue(2, 2)", "s.getValue(1, 1)", "s.getValue('m2', 1)")
    bot.subscribe("t", "COMMAND", None, None, ItemGroup="group:c1", FieldSchema="schema:n,command,key")
    bot.wait("t", "onEndOfSnapshot")
    bot.ask("t.getKeyPosition()", "t.getCommandPosition()", "t.getCommandValue(1, 'k1', 1)")
    publish_each(bot, server, "t", "c1", row("DELETE", "k1"))


@scenario
def frequencies(bot, server):
    server.publish("m1", a="1")
    server.publish("mcapped", a="1")
    bot.connect()
    bot.subscribe("capped", "MERGE", ["mcapped"], ["a"])
    bot.subscribe("s", "MERGE", ["m1"], ["a"], RequestedMaxFrequency=0.5)
    bot.subscribe("d", "DISTINCT", ["d1"], ["a"])
    bot.wait_for_updates("capped", 1)
    bot.wait_for_updates("s", 1)
    bot.wait("d", "onEndOfSnapshot")
    publish_each(bot, server, "d", "d1", {"a": "1"})
    bot.run("s.setRequestedMaxFrequency('unlimited'); d.setRequestedMaxFrequency(20)")
    bot.wait("s", "onRealMaxFrequency", times=2)
    bot.wait("d", "onRealMaxFrequency", times=2)
    publish_each(bot, server, "d", "d1", {"a": "2"})


@scenario
def refused_subscriptions(bot, server):
    bot.connect()
    for name, item, field in [("item", "bad", "a"), ("field", "m1", "bad"), ("denied", "mdenied", "a")]:
        bot.subscribe(name, "MERGE", [item], [field])
        bot.wait(name, "onSubscriptionError")
        bot.ask(f"{name}.isActive()", "client.getSubscriptions()", f"client.unsubscribe({name})")


@scenario
def lost_updates(bot, server):
    server.publish("c1", row("ADD", "m1"))
    bot.connect()
    bot.subscribe("s", "RAW", ["r1", "r2"], ["n"])
    bot.wait("s", "onRealMaxFrequency")
    server.notify("r2", "OV", "3")
    bot.wait("s", "onItemLostUpdates")
    bot.subscribe("t", "COMMAND", ["c1"], TABLE, CommandSecondLevelFields=["a"], RequestedMaxFrequency="unfiltered")
    bot.wait_for_updates("t", 2)
    server.notify("m1", "OV", "4")
    bot.wait("t", "onCommandSecondLevelItemLostUpdates")


@scenario
def messages(bot, server):
    bot.make_client()
    bot.run("client.sendMessage('too early', None, -1, Recorder('early'), False)")
    bot.run("client.sendMessage('queued', 'orders', -1, Recorder('m'), True); client.connect()")
    bot.wait("m", "onProcessed")
    for text in ("é %|&=+\n", "deny", "fail"):
        bot.run(f"client.sendMessage({text!r}, 'orders', 5000, Recorder('m'))")
    bot.wait("m", "onError")
    bot.run("client.sendMessage('forgotten'); client.sendMessage('alone', listener=Recorder('unordered'))")
    bot.wait("unordered", "onProcessed")
    bot.ask("client.sendMessage('x', 'no spaces')")
    wait_until(lambda: "forgotten" in server.messages())
    bot.calls["server"] = sorted(server.messages())


@scenario
def answered_and_unanswered_messages(bot, server):
    bot.connect()
    bot.run("client.sendMessage('echo 4711', None, None, Recorder('m'))")
    bot.wait("m", "onProcessed")
    for count, ending in enumerate([lambda: server.end(48), lambda: bot.run("client.disconnect()")], 1):
        bot.wait("client", "onStatusChange", CONNECTED, times=count)
        bot.run("client.sendMessage('hang', None, None, Recorder('m'))")
        wait_until(lambda count=count: server.messages().count("hang") == count)
        ending()
        bot.wait("m", "onAbort", times=count)
    bot.wait("client", "onStatusChange", "DISCONNECTED")
    # Once the server has acknowledged a message, the vendor's SDK says that it was never sent.
    for abort in bot.heard("m", "onAbort"):
        abort.pop()


def subscribe_in_each_mode(bot, server):
    server.publish("m1", n="1")
    server.publish("d1", n="1")
    server.publish("c1", row("ADD", "k1", "1"))
    bot.subscribe("m", "MERGE", ["m1"], ["n"])
    bot.subscribe("d", "DISTINCT", ["d1"], ["n"])
    bot.subscribe("c", "COMMAND", ["c1"], TABLE)
    bot.subscribe("r", "RAW", ["r1"], ["n"])


def wait_for_each_mode(bot, times):
    bot.wait_for_updates("m", times)
    bot.wait("d", "onEndOfSnapshot", times=times)
    bot.wait("c", "onEndOfSnapshot", times=times)
    bot.wait("r", "onRealMaxFrequency", times=times)


@scenario
def disconnecting_and_connecting_again(bot, server):
    bot.make_client()
    subscribe_in_each_mode(bot, server)
    bot.ask("m.isActive()", "m.isSubscribed()", "client.getStatus()", "client.connectionDetails.getSessionId()")
    bot.run("client.connect(); client.connect()")
    wait_for_each_mode(bot, 1)
    details = ["ServerSocketName()", "ClientIp()", "SessionId() is None", "ServerInstanceAddress() is None"]
    options = ["KeepaliveInterval()", "RealMaxBandwidth()"]
    facts = [f"client.connectionDetails.get{d}" for d in details] + [
        f"client.connectionOptions.get{o}" for o in options
    ]
    bot.ask(*facts)
    bot.run("client.disconnect()")
    bot.wait("r", "onUnsubscription")
    bot.ask("m.isActive()", "m.isSubscribed()", "m.getValue(1, 1)", "len(client.getSubscriptions())", *facts)
    bot.run("client.connect()")
    wait_for_each_mode(bot, 2)


@scenario
def a_new_session(bot, server):
    bot.connect()
    subscribe_in_each_mode(bot, server)
    wait_for_each_mode(bot, 1)
    server.end(48)
    wait_for_each_mode(bot, 2)
    publish_each(bot, server, "r", "r1", {"n": "1"})
    assert WILL_RETRY in bot.statuses()


@scenario
def being_ousted(bot, server):
    bot.connect()
    bot.subscribe("s", "MERGE", ["m1"], ["a"])
    bot.wait_for_updates("s", 1)
    server.end(35, "Logged in elsewhere")
    bot.wait("client", "onServerError")
    bot.wait("s", "onUnsubscription")
    bot.ask("client.getStatus()", "s.isActive()")


@scenario
def listeners(bot, server):
    bot.connect()
    bot.run("""
        class Faulty(SubscriptionListener):
            def onItemUpdate(self, update):
                raise SystemExit
        s, first = Subscription('RAW', ['r1'], ['n']), Recorder('s')
        for listener in (Faulty(), first, first, Recorder('second')):
            s.addListener(listener)
        client.subscribe(s)
    """)
    bot.wait("second", "onRealMaxFrequency")
    publish_each(bot, server, "second", "r1", {"n": "1"})
    bot.ask("len(s.getListeners())", "s.removeListener(first)", "s.removeListener(first)", "len(s.getListeners())")
    publish_each(bot, server, "second", "r1", {"n": "2"})


@scenario
def coroutines_in_a_listener(bot, server):
    """Version 1.0 allows only the first way, and 2.2 only the second."""
    bot.connect()
    bot.run("""
        import asyncio
        async def notify(way):
            say('notified', way)
        class Notifier(SubscriptionListener):
            def onItemUpdate(self, update):
                try:
                    asyncio.run(notify('run'))
                except RuntimeError:
                    asyncio.create_task(notify('create_task'))
        s = Subscription('MERGE', ['m1'], ['a'])
        s.addListener(Notifier())
        client.subscribe(s)
    """)
    bot.wait("notified")
    server.publish("m1", a="2")
    bot.wait("notified", times=2)


@scenario
def getters_beside_a_busy_listener(bot, server):
    bot.connect()
    bot.subscribe("m", "MERGE", ["m1"], ["a"])
    bot.wait_for_updates("m", 1)
    bot.subscribe("c", "COMMAND", ["c1"], TABLE)
    bot.wait("c", "onEndOfSnapshot")
    bot.run("""
        import time
        class Busy(ClientListener):
            def onListenStart(self):
                for step, getter in enumerate([lambda: m.getValue(1, 'a'), lambda: c.getCommandValue(1, 'k', 'n')]):
                    say('busy', step)
                    while not getter():
                        time.sleep(0.01)
        client.addListener(Busy())
    """)
    bot.wait("busy", 0)
    server.publish("m1", a="1")
    bot.wait("busy", 1)
    server.publish("c1", row("ADD", "k", "1"))
    bot.wait_for_updates("c", 1)


def record(bot, steps, server):
    steps(bot, server)
    # Callbacks are made in order, so this one follows all that the steps have caused.
    bot.run("client.addListener(Recorder('end'))")
    bot.wait("end", "onListenStart")
    assert len(bot.listener_threads) == 1
    return {source: list(calls) for source, calls in bot.calls.items() if source not in ("results", "properties")}


def compare(theirs, ours):
    assert theirs.keys() == ours.keys()
    for source in theirs:
        assert ours[source] == theirs[source], source


@pytest.mark.parametrize("steps", SCENARIOS, ids=lambda steps: steps.__name__)
def test_the_same_as_version_2(steps, start_lightstreamer, start_daemon, start_program):
    direct, shared = start_lightstreamer(**SETTINGS), start_lightstreamer(**SETTINGS)
    vendors = start_program(sys.executable, PROGRAM, address=direct.address)
    options = {"address": shared.address, "retryDelay": "200ms", "connectTimeout": 30, "stalledTimeout": 30}
    daemon = start_daemon(server_table("prices", protocol="lightstreamer", **options))
    daemon.wait_for_state("prices")
    ours = start_program(*runner(daemon.socket_path), PROGRAM)
    compare(record(vendors, steps, direct), record(ours, steps, shared))


def an_outcome_without_a_response(bot, server):
    command(bot, server)
    bot.run("""
        class Outcomes(ClientMessageListener):
            def onProcessed(self, msg):
                say('m', msg)
        client.sendMessage('echo 1', 'orders', -1, Outcomes(), False)
    """)
    bot.wait("m", "echo 1")


@pytest.mark.parametrize(
    "steps", [an_outcome_without_a_response, coroutines_in_a_listener], ids=lambda steps: steps.__name__
)
def test_the_same_as_version_1(steps, start_lightstreamer, lightstreamer, prices, start_program):
    direct = start_lightstreamer()
    vendors = start_program(ig_python(), PROGRAM, address=direct.address)
    ours = start_program(*runner(prices.socket_path, python=ig_python()), PROGRAM)
    compare(record(vendors, steps, direct), record(ours, steps, lightstreamer))
