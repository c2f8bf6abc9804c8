"""The metrics that alerts are made from."""

import contextlib
import time

import pytest
from harness import stream_table, wait_until
from harness.fake_systemd import FakeSystemd
from harness.metrics import counts, metric, metric_by
from harness.tables import command, distinct, merge, numbered, settle, subscription_error
from harness.vendors import SERVER, table_for
from standins.ably import Refusal

STATE = 'stateDirectory = "state"\n'


def gaps(app):
    return counts(app, "gaps_total", "reason")


def sends(app, durable):
    return counts(app, "sends_total", "outcome", durable=durable)


def test_counters_exist_before_anything_has_happened(prices):
    app = prices.app()
    reasons = ["slow", "reconnect", "upstream", "expired", "restart", "disk"]
    assert metric_by(app, "gaps_total", "reason", server="prices") == dict.fromkeys(reasons, 0)
    for durable in ("true", "false"):
        outcomes = metric_by(app, "sends_total", "outcome", durable=durable)
        assert outcomes == {"sent": 0, "refused": 0, "not_sent": 0, "unknown": 0}
    assert metric(app, "failed_subscriptions_total") == metric(app, "delivery_latency_seconds_count") == 0


def test_a_lost_session_counts_once_for_all_apps_and_feeds(upstream, start_daemon):
    daemon = start_daemon(upstream.table())
    apps = {stream: daemon.app() for stream in ("a", "b", "c")}
    for stream, app in apps.items():
        upstream.subscribe(app, stream)
        upstream.subscribe(daemon.app(), stream)
        upstream.assert_delivers(app, stream=stream)
    for losses in (1, 2):
        if upstream.protocol == "lightstreamer":
            upstream.server.lose_sessions()
        elif upstream.protocol == "ably":
            faults = upstream.server.faults
            faults.refuse_resume = faults.lose_continuity = True
            faults.refuse_history = Refusal(40160, "no")
            upstream.server.cut()
        else:
            upstream.server.cut()
        for stream, app in apps.items():
            app.event("gap", reason="reconnect")
            upstream.assert_delivers(app, stream=stream)
        assert gaps(app) == {"reconnect": losses}


def test_a_lost_session_counts_at_once_and_a_recovered_one_not_at_all(lightstreamer, prices):
    app = prices.app()
    sub = command(app, secondLevelFields=["bid"])
    lightstreamer.cut()
    app.event("subscription", sub=sub, state="stale")
    app.event("subscription", sub=sub, state="live")
    assert gaps(app) == {}
    settle(app)
    lightstreamer.configure(user_errors={"": (5, "Busy")})
    lightstreamer.end(48)
    wait_until(lambda: gaps(app), "the count")
    assert not app.seen("gap")
    lightstreamer.configure(user_errors={})
    app.event("gap")
    assert gaps(app) == {"reconnect": 1}


def test_a_session_that_is_lost_while_nobody_listens_shows_only_as_a_new_connection(lightstreamer, prices):
    app = prices.app()
    before = metric(app, "connects_total")
    lightstreamer.lose_sessions()
    wait_until(lambda: metric(app, "connects_total") > before)
    assert gaps(app) == {}


def test_the_servers_own_losses_and_an_expired_cursor_count(lightstreamer, start_prices):
    daemon = start_prices("maxKeptEvents = 5")
    apps = [daemon.app(), daemon.app()]
    for app in apps:
        distinct(app)
    for _ in range(2):
        lightstreamer.notify("trades", "OV", "3")
        app.event("gap", reason="upstream")
    lightstreamer.publish_all("trades", numbered(0, 20))
    distinct(app, since=app.events(20, "update")[0]["cursor"])
    app.event("gap", reason="expired")
    assert gaps(app) == {"upstream": 2, "expired": 1}


def test_a_stuck_app_counts_before_it_has_read_its_gap(lightstreamer, start_prices):
    daemon = start_prices('clientBuffer = "64KiB"')
    stuck, operator = daemon.app(), daemon.app()
    distinct(stuck, fields="n pad")

    def is_lagging():
        lightstreamer.publish_all("trades", [{"n": str(n), "pad": str(n) * 2000} for n in range(10)])
        settle(operator)
        return metric(operator, "lagging_clients")

    wait_until(is_lagging)
    assert is_lagging()
    assert gaps(operator) == {"slow": 1}


def test_a_stream_counts_the_time_that_the_daemon_was_away(start_lightstreamer, start_daemon):
    server = start_lightstreamer(one_session_per_user=False)
    stream = stream_table("trades", server=SERVER, mode="DISTINCT", items=["trades"], fields=["n"])
    daemon = start_daemon(STATE + table_for("lightstreamer", server.address) + stream)
    app = daemon.app()
    wait_until(lambda: metric(app, "stream_up") and metric(app, "stream_events"))
    assert gaps(app) == {}
    daemon.stop()
    daemon.start()
    app = daemon.app()
    app.ok("subscribe", stream="trades", **{"from": "start"})
    app.event("gap", reason="restart")
    assert gaps(app) == {"restart": 1}


@pytest.mark.parametrize("durable", [False, True])
def test_each_send_counts_once_by_its_outcome(lightstreamer, start_prices, durable):
    app = start_prices(STATE).app()

    def send(data, timeout="1m"):
        return app.post("send", server="prices", data=data, timeout=timeout, queue=True, durable=durable)

    def wait_for(request):
        reply = app.reply(request)
        if durable and reply["ok"]:
            app.ok("send-status", sendId=reply["sendId"], wait=True)

    for data in ("buy", "sell", "deny"):
        wait_for(send(data))
    unanswered = send("hang")
    wait_until(lambda: "hang" in lightstreamer.messages())
    lightstreamer.lose_sessions()
    wait_for(unanswered)
    lightstreamer.configure(down=True)
    lightstreamer.lose_sessions()
    app.ok("disconnect", server="prices")
    wait_until(lambda: app.status("prices")["state"] == "closed")
    wait_for(send("late", timeout="50ms"))
    assert sends(app, str(durable).lower()) == {"sent": 2, "refused": 1, "unknown": 1, "not_sent": 1}
    assert sends(app, str(not durable).lower()) == {}


def test_stale_and_failed_subscriptions(lightstreamer, prices):
    app = prices.app()
    merge(app)
    quiet = merge(app, "other", staleAfter="50ms", live=False)
    app.event("subscription", sub=quiet, state="stale")
    subscription_error(app, items=["bad"], fields=["n"])
    assert (metric(app, "stale_subscriptions"), metric(app, "failed_subscriptions_total")) == (1, 1)
    app.ok("disconnect", server="prices")
    wait_until(lambda: metric(app, "stale_subscriptions") == 2)
    assert metric(app, "server_wanted") == 0


def test_an_on_demand_server_is_wanted_only_while_it_is_used(start_prices):
    app = start_prices(wait=False, connect="on-demand", linger="1ms").app()
    assert metric(app, "server_wanted") == 0
    sub = merge(app)
    assert metric(app, "server_wanted") == 1
    app.ok("unsubscribe", sub=sub)
    wait_until(lambda: app.status("prices")["state"] == "closed")
    assert (metric(app, "server_wanted"), gaps(app)) == (0, {})


def test_the_age_grows_until_an_event_comes_and_each_event_is_timed_once(lightstreamer, prices):
    apps = [prices.app(), prices.app()]
    for app in apps:
        distinct(app)
    wait_until(lambda: metric(app, "last_event_age_seconds") > 0.2)
    start = time.monotonic()
    lightstreamer.publish_all("trades", numbered(0, 30))
    app.events(30, "update")
    app.barrier()
    age, total = metric(app, "last_event_age_seconds"), metric(app, "delivery_latency_seconds_sum")
    elapsed = time.monotonic() - start
    assert age <= elapsed
    assert 0 < total <= 30 * elapsed
    assert metric(app, "delivery_latency_seconds_count") == 30


def test_counters_outlast_a_reload_and_a_restart(lightstreamer, folder):
    def counters():
        app.barrier()
        timed = metric(app, "delivery_latency_seconds_count")
        return gaps(app), sends(app, "false"), metric(app, "failed_subscriptions_total"), timed

    with contextlib.closing(
        FakeSystemd(folder, table_for("lightstreamer", lightstreamer.address, "prices"))
    ) as systemd:
        systemd.start()
        app = systemd.app()
        distinct(app)
        lightstreamer.notify("trades", "OV", "3")
        lightstreamer.publish("trades", n="1")
        app.event("update")
        app.ok("send", server="prices", data="buy")
        subscription_error(app, items=["bad"], fields=["n"])
        assert counters() == ({"upstream": 1}, {"sent": 1}, 1, 1)
        age = wait_until(lambda: (age := metric(app, "last_event_age_seconds")) > 0.5 and age)
        app.ok("reload")
        systemd.restart()
        assert metric(app, "last_event_age_seconds") >= age
        assert counters() == ({"upstream": 1}, {"sent": 1}, 1, 1)

        systemd.config_path.write_text(systemd.config_path.read_text() + 'user = "bob"\n')
        systemd.restart()
        app.event("gap", reason="restart")
        assert gaps(app) == {"upstream": 1, "restart": 1}
