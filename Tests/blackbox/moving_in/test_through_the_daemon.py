"""What has no counterpart on the vendor's SDK: sharing, the daemon's own troubles, and its gaps."""

import contextlib
import itertools
import os
import signal

import pytest
from harness import ROOT, server_table, wait_until
from harness.fake_systemd import FakeSystemd
from harness.ports import free_port
from harness.toml import toml_table
from harness.users import NOBODY
from harness.vendors import table_for
from sdk_driver import CONNECTED, WILL_RETRY

TABLE = ["key", "command", "n"]
HOLD = """
import threading
released = threading.Event()
class Slow(SubscriptionListener):
    def onSubscription(self):
        released.wait()
"""


def story(bot, source):
    """Its callbacks in short: an update is its field n, in brackets if it is a snapshot."""

    def word(method, *arguments):
        if method != "onItemUpdate":
            return method
        return ("[{}]" if arguments[0]["snapshot"] else "{}").format(arguments[0]["fields"]["n"])

    return [word(*call) for call in bot.heard(source) if call[0] not in ("onListenStart", "onRealMaxFrequency")]


def wait_for_story(bot, source, *words):
    wait_until(lambda: len(story(bot, source)) >= len(words), f"{words}")
    assert story(bot, source) == list(words)


def test_a_late_joiner_shares_a_subscription_and_leaves_it_running(lightstreamer, prices, bot, start_bot):
    lightstreamer.publish("m1", n="1")
    late = start_bot(prices)
    late.connect()
    for program in (bot, late):
        program.subscribe("s", "MERGE", ["m1"], ["n"])
        wait_for_story(program, "s", "onSubscription", "[1]")
    assert "sdk_program.py" in [client["name"] for client in prices.app().ok("clients")["clients"]]
    late.run("client.disconnect()")
    lightstreamer.publish("m1", n="2")
    wait_for_story(bot, "s", "onSubscription", "[1]", "2")
    assert len(lightstreamer.requests(op="add")) == len(lightstreamer.session_ids()) == 1
    bot.unsubscribe("s")
    wait_until(lambda: not lightstreamer.subscriptions(), "the subscription's end")


def test_it_waits_for_the_daemon_and_outlasts_its_crash(lightstreamer, prices, start_bot):
    lightstreamer.configure(one_session_per_user=False)
    lightstreamer.publish("m1", n="1")
    prices.stop()
    bot = start_bot(prices)
    bot.make_client()
    bot.subscribe("s", "MERGE", ["m1"], ["n"])
    bot.run("client.connect()")
    bot.wait("client", "onStatusChange", WILL_RETRY)
    prices.start()
    wait_for_story(bot, "s", "onSubscription", "[1]")
    assert "cannot reach rtproxyd" in bot.log

    bot.run("client.sendMessage('hang', 'orders', None, Recorder('m'))")
    wait_until(lightstreamer.messages)
    prices.stop(signal.SIGKILL)
    bot.wait("m", "onAbort", "hang", True)
    bot.run("client.sendMessage('unsent', 'orders', None, Recorder('m'))")
    bot.wait("m", "onAbort", "unsent", False)
    lightstreamer.publish("m1", n="2")
    prices.start()
    wait_for_story(bot, "s", "onSubscription", "[1]", "onUnsubscription", "onSubscription", "[2]")
    assert lightstreamer.messages() == ["hang"]


def test_a_restart_that_hands_over_keeps_the_subscriptions(lightstreamer, folder, start_bot):
    lightstreamer.publish("m1", n="1")
    with contextlib.closing(FakeSystemd(folder, table_for("lightstreamer", lightstreamer.address, "prices"))) as unit:
        unit.start()
        bot = start_bot(unit)
        bot.connect()
        bot.subscribe("s", "MERGE", ["m1"], ["n"])
        bot.wait_for_updates("s", 1)
        unit.restart()
        lightstreamer.publish("m1", n="2")
        wait_for_story(bot, "s", "onSubscription", "[1]", "2")
        wait_until(lambda: bot.statuses()[-1] == CONNECTED)
        assert not {WILL_RETRY, "DISCONNECTED"} & set(bot.statuses())


def test_a_recovered_session_loses_nothing_and_old_values_are_held_back(lightstreamer, bot):
    lightstreamer.publish("m1", n="1")
    bot.subscribe("s", "MERGE", ["m1"], ["n"])
    bot.wait_for_updates("s", 1)
    lightstreamer.configure(down=True)
    lightstreamer.cut()
    bot.wait("client", "onStatusChange", "DISCONNECTED:TRYING-RECOVERY")
    bot.subscribe("late", "MERGE", ["m1"], ["n"])
    bot.run("client.sendMessage('queued', None, None, Recorder('m'), True)")
    lightstreamer.publish("m1", n="2")
    lightstreamer.configure(down=False)
    wait_for_story(bot, "s", "onSubscription", "[1]", "2")
    bot.wait("m", "onProcessed", "queued")
    wait_until(lambda: story(bot, "late")[-1:] in (["2"], ["[2]"]))
    assert story(bot, "late").count("onSubscription") == 1 and WILL_RETRY not in bot.statuses()


def test_no_cached_value_comes_while_the_server_is_away(lightstreamer, prices, bot):
    lightstreamer.publish("m1", n="old")
    bot.subscribe("s", "MERGE", ["m1"], ["n"])
    bot.wait_for_updates("s", 1)
    prices.app().ok("disconnect", server="prices")
    bot.wait("s", "onUnsubscription")
    bot.subscribe("late", "MERGE", ["m1"], ["n"])
    wait_until(lambda: prices.app().ok("status")["servers"][0]["subscriptions"] == 2)
    lightstreamer.publish("m1", n="new")
    prices.app().ok("connect", server="prices")
    wait_for_story(bot, "late", "onSubscription", "[new]")
    wait_for_story(bot, "s", "onSubscription", "[old]", "onUnsubscription", "onSubscription", "[new]")


def test_a_subscription_that_is_stale_alone_stalls_the_status(lightstreamer, bot):
    lightstreamer.publish("m1", n="1")
    bot.subscribe("s", "MERGE", ["m1"], ["n"])
    bot.wait_for_updates("s", 1)
    lightstreamer.configure(item_errors={"m1": (66, "The feed is down")})
    lightstreamer.notify("m1", "U", "too|many")
    bot.wait("client", "onStatusChange", "STALLED")
    wait_until(lambda: "The feed is down" in bot.log)
    lightstreamer.publish("m1", n="2")
    lightstreamer.configure(item_errors={})
    wait_for_story(bot, "s", "onSubscription", "[1]", "onUnsubscription", "onSubscription", "[2]")
    assert bot.statuses() == ["CONNECTING", CONNECTED, "STALLED", CONNECTED]


@pytest.mark.parametrize("items", [["r1"], ["r1", "r2"]])
def test_a_slow_listener_is_told_what_it_has_lost(lightstreamer, start_prices, start_bot, items):
    daemon = start_prices('clientBuffer = "64KiB"')
    bot, witness = start_bot(daemon), daemon.app()
    bot.connect()
    bot.run(HOLD)
    bot.run(f"s = Subscription('RAW', {items}, ['n', 'pad']); s.addListener(Recorder('s')); s.addListener(Slow())")
    bot.run("client.subscribe(s)")
    bot.wait("s", "onSubscription")
    lightstreamer.publish_all("r1", [{"n": str(n), "pad": "." * 4000} for n in range(300)])
    wait_until(lambda: witness.ok("status")["servers"][0]["received"] >= 300)
    bot.run("released.set()")
    told = "onItemLostUpdates" if len(items) == 1 else "onUnsubscription"
    bot.wait("s", told)
    wait_until(lambda: not any(client["lagging"] for client in witness.ok("clients")["clients"]))
    lightstreamer.publish("r1", n="last")
    wait_until(lambda: story(bot, "s")[-1] == "last")
    if len(items) == 1:
        losses = bot.heard("s", told, "r1", 1)
        assert len(bot.heard("s", "onItemUpdate")) + sum(loss[3] for loss in losses) == 301
    else:
        runs = " ".join(story(bot, "s")[1:]).replace("last", "300").split("onUnsubscription onSubscription")
        for numbers in ([int(word) for word in run.split()] for run in runs):
            assert all(later == earlier + 1 for earlier, later in itertools.pairwise(numbers))


def test_a_snapshot_that_the_daemon_has_only_partly_kept_is_just_shorter(lightstreamer, start_prices, start_bot):
    daemon = start_prices("maxKeptEvents = 2")
    bot = start_bot(daemon)
    bot.connect()
    bot.subscribe("first", "DISTINCT", ["d1"], ["n"])
    bot.wait("first", "onEndOfSnapshot")
    lightstreamer.publish_all("d1", [{"n": str(n)} for n in range(5)])
    bot.wait_for_updates("first", 5)
    bot.subscribe("s", "DISTINCT", ["d1"], ["n"])
    wait_for_story(bot, "s", "onSubscription", "[3]", "[4]", "onEndOfSnapshot")


def test_a_new_frequency_neither_loses_nor_repeats_an_event(lightstreamer, bot):
    bot.subscribe("s", "DISTINCT", ["d1"], ["n"], RequestedMaxFrequency=0.001, RequestedSnapshot="no")
    bot.wait("s", "onSubscription")
    lightstreamer.publish_all("d1", [{"n": str(n)} for n in range(4)])
    bot.wait_for_updates("s", 1)
    bot.run("s.setRequestedMaxFrequency(500); s.setRequestedMaxFrequency('unlimited')")
    wait_for_story(bot, "s", "onSubscription", "0", "1", "2", "3")


@pytest.mark.parametrize("limit", ["", "maxSubscriptionsPerConnection = 2"])
def test_a_new_frequency_brings_what_the_old_one_held_back(lightstreamer, start_prices, start_bot, limit):
    lightstreamer.publish("m1", n="1")
    bot = start_bot(start_prices(limit))
    bot.connect()
    bot.subscribe("fast", "MERGE", ["m1"], ["n"])
    bot.subscribe("s", "MERGE", ["m1"], ["n"], RequestedMaxFrequency=0.001)
    bot.wait_for_updates("s", 1)
    lightstreamer.publish("m1", n="2")
    bot.wait_for_updates("fast", 2)
    bot.run("s.setRequestedMaxFrequency(100)")
    wait_for_story(bot, "s", "onSubscription", "[1]", "2")


def test_a_new_frequency_starts_a_table_again(lightstreamer, bot):
    lightstreamer.publish("c1", key="k", command="ADD", n="1")
    bot.subscribe("s", "COMMAND", ["c1"], TABLE)
    bot.wait("s", "onEndOfSnapshot")
    bot.run("s.setRequestedMaxFrequency(5)")
    start = ["onSubscription", "[1]", "onEndOfSnapshot"]
    wait_for_story(bot, "s", *start, "onUnsubscription", *start)


def test_second_levels_end_with_their_rows_and_come_back_with_a_session(lightstreamer, bot):
    lightstreamer.publish("m1", n="second")
    lightstreamer.publish_all("c1", [{"key": key, "command": "ADD", "n": "first"} for key in ("m1", "no item")])
    bot.subscribe("s", "COMMAND", ["c1"], TABLE, CommandSecondLevelFields=["n"])
    joined = bot.wait_for_updates("s", 3)[2]
    assert (joined["fields"]["n"], joined["fields by position"]["4"]) == ("first", "second")
    bot.wait("s", "onCommandSecondLevelSubscriptionError", 14)
    lightstreamer.end(48)
    assert bot.wait_for_updates("s", 6)[5] == joined
    lightstreamer.publish("c1", key="m1", command="DELETE")
    wait_until(lambda: not lightstreamer.subscriptions("m1"), "the second level's end")


@pytest.mark.parametrize("keys", [[], ["k"]])
def test_the_positions_of_a_schema_are_known_in_on_subscription(lightstreamer, bot, keys):
    lightstreamer.configure(schemas={"all": ["n", "command", "key"]})
    lightstreamer.publish_all("c1", [{"key": key, "command": "ADD", "n": key} for key in keys])
    bot.run("""
        class Asking(SubscriptionListener):
            def onSubscription(self):
                say('s', s.getKeyPosition(), s.getCommandPosition())
        s = Subscription('COMMAND', None, None)
        s.setItems(['c1']); s.setFieldSchema('all'); s.addListener(Asking()); client.subscribe(s)
    """)
    bot.wait("s", 3, 2)


def test_a_listener_may_connect_again_and_wait_for_that(bot):
    bot.run("""
        import time
        class Patient(ClientListener):
            def onListenStart(self):
                client.disconnect()
                client.connect()
                s = Subscription('MERGE', ['m1'], ['n'])
                client.subscribe(s)
                while not (client.getStatus().startswith('CONNECTED') and s.isSubscribed()):
                    time.sleep(0.01)
                say('patient', 'done')
        client.addListener(Patient())
    """)
    bot.wait("patient", "done")
    bot.wait("client", "onStatusChange", CONNECTED, times=2)
    assert bot.statuses() == ["CONNECTING", CONNECTED, "DISCONNECTED", "CONNECTING", CONNECTED]


def test_a_listener_may_send_more_than_the_socket_holds(lightstreamer, bot):
    bot.run("""
        class Outcome(ClientMessageListener):
            def onProcessed(self, msg):
                say('m', int(msg.strip('.')))
        class Sender(ClientListener):
            def onListenStart(self):
                for n in range(100):
                    client.sendMessage(str(n).ljust(20_000, '.'), 'orders', None, Outcome())
                client.sendMessage('.' * 2_000_000, 'orders', None, Recorder('huge'))
        client.addListener(Sender())
    """)
    bot.wait("m", times=100)
    bot.wait("huge", "onAbort")
    assert bot.heard("m") == [[n] for n in range(100)] and bot.heard("huge")[0][2] is False


def test_messages_leave_although_the_program_ends_at_once(lightstreamer, bot):
    bot.run("""
        for n in range(20):
            client.sendMessage(str(n), 'orders')
        client.disconnect()
    """)
    bot.process.kill()
    wait_until(lambda: lightstreamer.messages() == [str(n) for n in range(20)], "the messages")


def test_connecting_wakes_an_on_demand_server(lightstreamer, start_prices, start_bot):
    bot = start_bot(start_prices(connect="on-demand", wait=False))
    assert lightstreamer.session_ids() == []
    bot.connect()
    assert bot.statuses() == ["CONNECTING", CONNECTED]


def test_a_refused_login_is_a_server_error(lightstreamer, start_prices, start_bot):
    lightstreamer.configure(passwords={})
    bot = start_bot(start_prices(user="alice", wait=False))
    bot.make_client()
    bot.run("client.connect()")
    bot.wait("client", "onServerError", 1, "User/password check failed")
    assert bot.statuses() == ["CONNECTING", "DISCONNECTED"]


@pytest.mark.parametrize(("server", "complaint"), [("typo", "typo"), (None, "prices, other; name one with --server")])
def test_a_server_that_is_unknown_or_not_clear_is_a_server_error(start_daemon, start_bot, server, complaint):
    options = {"protocol": "lightstreamer", "address": "http://127.0.0.1:1", "connect": "on-demand"}
    bot = start_bot(start_daemon(server_table("prices", **options) + server_table("other", **options)), server)
    bot.make_client()
    bot.run("client.connect()")
    bot.wait("client", "onServerError", -1)
    assert complaint in bot.heard("client", "onServerError")[0][2] and complaint in bot.log


def test_a_limit_of_the_daemon_is_a_subscription_error(start_prices, start_bot):
    bot = start_bot(start_prices("maxItemsPerSubscription = 1"))
    bot.connect()
    bot.subscribe("s", "MERGE", ["m1", "m2"], ["n"])
    bot.wait("s", "onSubscriptionError", -1)
    assert "maxItemsPerSubscription" in bot.heard("s", "onSubscriptionError")[0][2]


@pytest.mark.skipif(os.geteuid() != 0, reason="only root can connect as another user")
def test_access_rules_hold(lightstreamer, folder, start_prices, start_bot):
    daemon = start_prices(allow=[{"user": "nobody", "grant": ["subscribe"], "patterns": ["m*"]}])
    for path in (folder, daemon.folder, daemon.socket_path):
        path.chmod(0o777)
    bot = start_bot(daemon)
    bot.make_client()
    bot.run(f"import os; os.seteuid({NOBODY}); client.connect(); os.seteuid(0)")
    bot.wait("client", "onStatusChange", CONNECTED)
    bot.subscribe("s", "MERGE", ["secret"], ["n"])
    bot.run("client.sendMessage('BUY', None, None, Recorder('m'))")
    bot.wait("s", "onSubscriptionError", -1)
    bot.wait("m", "onAbort", "BUY", False)
    assert lightstreamer.requests(op="add") == lightstreamer.messages() == []


def start_relay(start_daemon, connect="always", **of_the_hub):
    """Returns the relay of a new hub. Both call their server "prices"."""
    listen, token = f"127.0.0.1:{free_port()}", "the-token-of-the-relay-0123456789"
    door = toml_table("http", {"listen": listen}) + toml_table("tokens.relay", {"token": token})
    allow = [{"token": "relay", "grant": ["subscribe", "send"]}]
    start_daemon(door + server_table("prices", connect=connect, allow=allow, **of_the_hub))
    options = {"protocol": "rtproxy", "address": f"http://{listen}", "token": token}
    return start_daemon(server_table("prices", connect=connect, **options))


@pytest.mark.parametrize("connect", ["always", "on-demand"])
def test_a_relay_can_take_the_servers_place(lightstreamer, start_daemon, start_bot, connect):
    lightstreamer.publish("m1", n="1")
    relay = start_relay(start_daemon, connect, protocol="lightstreamer", address=lightstreamer.address)
    for server in (None, "prices"):
        bot = start_bot(relay, server)
        bot.connect()
        bot.subscribe("s", "MERGE", ["m1"], ["n"])
        wait_for_story(bot, "s", "onSubscription", "[1]")
        bot.run("client.sendMessage('BUY', None, None, Recorder('m'))")
        bot.wait("m", "onProcessed", "BUY")


@pytest.mark.parametrize("connect", ["always", "on-demand"])
@pytest.mark.parametrize("is_relayed", [False, True])
def test_a_recording_can_take_the_servers_place(start_daemon, start_bot, connect, is_relayed):
    tape = {"protocol": "replay", "file": ROOT / "config/examples/sample.jsonl", "connect": connect}
    bot = start_bot(start_relay(start_daemon, **tape) if is_relayed else start_daemon(server_table("prices", **tape)))
    bot.connect()
    bot.subscribe("s", "MERGE", ["item1"], ["bid"])
    assert float(bot.wait_for_updates("s", 1)[0]["fields"]["bid"]) > 0


def test_a_logger_provider_takes_the_log_with_a_listeners_exception(prices, start_bot):
    bot = start_bot(prices)
    bot.run("""
        class Lines(Logger, LoggerProvider):
            def getLogger(self, category):
                return self
            def warn(self, line, exception=None):
                say('log', 'warn', line)
            def error(self, line, exception=None):
                say('log', 'error', line, repr(exception))
        class Faulty(ClientListener):
            def onListenStart(self):
                raise KeyError('bid')
        LightstreamerClient.setLoggerProvider(Lines())
    """)
    bot.connect()
    bot.run("client.addListener(Faulty())")
    bot.wait("log", "error", "rtproxy: Faulty.onListenStart has raised an exception", "KeyError('bid')")
    assert len(bot.heard("log", "warn")) == 1 and bot.log == ""
