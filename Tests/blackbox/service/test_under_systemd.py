"""Notifications, socket activation, reloads and restarts, against a fake systemd. Tests/system has a real one."""

import array
import contextlib
import os
import signal
import socket
import threading

import pytest
from harness import wait_until
from harness.faulty_relay import flood
from service_checks import assert_flowing, prices_table


def statuses(manager):
    return [line for line in manager.heard() if line.startswith("STATUS=")]


def test_it_is_ready_and_feeds_the_watchdog_while_the_upstream_is_dead(systemd, lightstreamer):
    lightstreamer.configure(down=True)
    manager = systemd(prices_table(lightstreamer.address))
    early = manager.app()
    request = early.post("ping")
    manager.start({"WATCHDOG_USEC": "200000"})
    assert early.reply(request)["ok"]
    wait_until(lambda: manager.heard().count("WATCHDOG=1") >= 3, "the watchdog's food")
    lightstreamer.configure(down=False)
    early.ok("watch")
    early.event("state", state="connected")
    wait_until(lambda: len(set(statuses(manager))) > 1, "a new status")


def test_a_flooding_server_and_a_flooding_app_starve_nobody(systemd, start_relay, lightstreamer):
    relay = start_relay(lightstreamer.port, flood)
    manager = systemd(prices_table(f"http://127.0.0.1:{relay.port}", forcedTransport="WS-STREAMING"))
    manager.start({"WATCHDOG_USEC": "200000"})
    flooder = manager.app()

    def write_blank_lines():
        with contextlib.suppress(OSError):
            while True:
                flooder.write(b" \n" * 100_000)

    thread = threading.Thread(target=write_blank_lines)
    thread.start()
    try:
        wait_until(lightstreamer.arrivals, "the upgrade")
        fed = manager.heard().count("WATCHDOG=1")
        wait_until(lambda: manager.heard().count("WATCHDOG=1") >= fed + 3, "the watchdog's food")
        manager.app().ok("ping")
    finally:
        status = manager.stop()
        thread.join()
    assert status == 0


def test_a_stop_closes_the_session_and_leaves_the_socket_to_systemd(systemd, lightstreamer):
    manager = systemd(prices_table(lightstreamer.address))
    manager.start()
    app = manager.app()
    assert_flowing(app, lightstreamer)
    assert manager.stop() == 0
    app.read_to_end()
    assert "STOPPING=1" in manager.heard()
    wait_until(lambda: not lightstreamer.sessions(), "the end of the session")
    assert manager.socket_path.exists()
    assert manager.store == []


def test_a_bad_configuration_leaves_no_app_waiting_to_start_it_again(systemd):
    manager = systemd("nonsense = 1")
    app = manager.app()
    manager.spawn()
    assert manager.wait() == 78
    assert app.read_to_end()[0]["error"]["code"] == "not_connected"
    assert "rtproxy.toml:1: unknown key" in statuses(manager)[0]


def test_sighup_applies_a_good_file_and_refuses_a_bad_one_whole(prices, lightstreamer):
    app = prices.app()
    sub = assert_flowing(app, lightstreamer)
    added = prices.config_path.read_text() + prices_table(lightstreamer.address, connect="on-demand").replace(
        "prices", "more"
    )
    prices.config_path.write_text(added + "nonsense = 1\n")
    prices.process.send_signal(signal.SIGHUP)
    wait_until(lambda: 'unknown key "nonsense"' in prices.log, "the refusal")
    assert f"rtproxy.toml:{added.count(chr(10)) + 1}:" in app.error("reload")["message"]
    assert len(app.ok("status")["servers"]) == 1

    prices.config_path.write_text(added)
    prices.process.send_signal(signal.SIGHUP)
    wait_until(lambda: len(app.ok("status")["servers"]) == 2, "the new server")
    assert_flowing(app, lightstreamer, sub)
    assert len(lightstreamer.session_ids()) == 1
    assert not app.seen("subscription", state="stale")


def test_the_restart_signal_is_harmless_without_systemd(start_daemon):
    daemon = start_daemon()
    daemon.process.send_signal(signal.SIGUSR2)
    wait_until(lambda: "needs systemd" in daemon.log, "the warning")
    daemon.app().ok("ping")


@pytest.mark.parametrize("socket_unit", [True, False])
def test_a_restart_keeps_apps_subscriptions_and_events(systemd, lightstreamer, socket_unit):
    manager = systemd(prices_table(lightstreamer.address), socket_unit=socket_unit)
    manager.start()
    app = manager.app()
    sub = app.subscribe("prices", items=["trades"], fields=["n"], mode="DISTINCT")
    crowd = [manager.app() for _ in range(300)]
    crowd[-1].barrier()
    for number in range(0, 6, 2):
        lightstreamer.publish("trades", n=str(number))
        app.write('{"op":"ping",')
        assert manager.stop(signal.SIGUSR2) == 0
        lightstreamer.publish("trades", n=str(number + 1))
        crowd.append(manager.app())
        manager.start()
        app.write('"id":"split"}\n')
        assert app.reply("split")["ok"]
        assert [event["fields"]["n"] for event in app.events(2, "update", sub=sub)] == [str(number), str(number + 1)]
    for other in crowd:
        other.barrier()
    assert not app.seen("gap")
    assert len(lightstreamer.session_ids()) == 1
    assert len(lightstreamer.subscriptions()) == 1


def test_a_restart_keeps_the_backlog_of_an_app_that_is_behind(systemd, lightstreamer):
    manager = systemd(prices_table(lightstreamer.address))
    manager.start()
    behind, reader = manager.app(), manager.app()
    for app in (behind, reader):
        app.subscribe("prices", items=["trades"], fields=["n"], mode="DISTINCT")
    values = [f"{number} {'x' * 9973}" for number in range(100)]
    lightstreamer.publish_all("trades", [{"n": value} for value in values])
    reader.events(len(values), "update")
    manager.restart()
    assert [event["fields"]["n"] for event in behind.events(len(values), "update")] == values


def test_an_app_that_writes_and_leaves_during_a_restart_is_heard_by_the_next_process(systemd, lightstreamer):
    manager = systemd(prices_table(lightstreamer.address))
    manager.start()
    waiting, leaving = manager.app(), manager.app()
    assert_flowing(leaving, lightstreamer)
    # The unanswered send keeps the old process for a moment.
    request = waiting.post("send", server="prices", data="hang")
    wait_until(lightstreamer.messages, "the first send")
    os.kill(manager.pid, signal.SIGUSR2)
    wait_until(lambda: "STOPPING=1" in manager.heard(), "the start of the hand-over")
    leaving.post("send", server="prices", data="last words", queue=True)
    leaving.close()
    assert manager.wait() == 0
    manager.start()
    assert waiting.reply(request)["error"]["code"] == "outcome_unknown"
    wait_until(lambda: lightstreamer.messages() == ["hang", "last words"], "the second send")


def test_state_that_cannot_be_read_means_closed_connections(systemd, lightstreamer):
    manager = systemd(prices_table(lightstreamer.address))
    manager.start()
    app = manager.app()
    assert_flowing(app, lightstreamer)
    app.drain()
    manager.stop(signal.SIGUSR2)
    with socket.socket(fileno=os.dup(dict(manager.store)["handover"])) as parcel:
        _, [(_, _, rights)], _, _ = parcel.recvmsg(1, 256, socket.MSG_PEEK)
    descriptors = array.array("i", rights)
    os.pwrite(descriptors[0], b"\xff" * 16, 0)
    for descriptor in descriptors:
        os.close(descriptor)
    manager.start()
    assert app.read_to_end() == []
    assert_flowing(manager.app(), lightstreamer)
    wait_until(lambda: len(lightstreamer.sessions()) == 1, "the end of the old session")


def test_after_a_crash_apps_see_the_end_and_the_old_session_is_ended(systemd, lightstreamer):
    manager = systemd(prices_table(lightstreamer.address))
    manager.start()
    app = manager.app()
    assert_flowing(app, lightstreamer)
    manager.restart()
    assert_flowing(app, lightstreamer)
    manager.stop(signal.SIGKILL)
    app.read_to_end()
    manager.start()
    assert_flowing(manager.app(), lightstreamer)
    wait_until(lambda: len(lightstreamer.sessions()) == 1, "the end of the old session")
    assert len(lightstreamer.session_ids()) == 2
