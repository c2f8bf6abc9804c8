"""The commands for operators, and the doctor."""

import json
import os
import re
import shutil
import socket
import subprocess

import pytest
from harness import PATIENCE, binary, server_table, wait_until
from rtctl_steps import read_until


def text(daemon, *arguments):
    result = daemon.rtctl(*arguments, "--text")
    assert result.returncode == 0, result.stderr
    return result.stdout


def problems(daemon, *options):
    result = daemon.rtctl("doctor", *options)
    found = [line for line in map(json.loads, result.stdout.splitlines()) if line["result"] == "problem"]
    assert result.returncode == (1 if found else 0), result.stderr
    assert all(problem["advice"] for problem in found)
    return {problem["check"]: problem for problem in found}


def test_status_clients_subscriptions_and_kick(prices, lightstreamer):
    lightstreamer.publish("gold", bid="1")
    app = prices.app()
    app.ok("hello", name="bot\x1b[2J")
    app.subscribe("prices", items=["gold"], fields=["bid"])
    assert json.loads(prices.rtctl("status").stdout)["servers"][0]["state"] == "connected"
    assert "CONNECTED:WS-STREAMING" in text(prices, "status")
    assert "upstreamSubscriptions" in text(prices, "status", "prices")
    assert "\x1b" not in (clients := text(prices, "clients"))
    number, pid, *_ = next(row for row in clients.splitlines() if "bot" in row).split()
    assert int(pid) == os.getpid()
    assert text(prices, "subscriptions").splitlines()[1].split()[:4] == ["prices", "gold", "MERGE", "live"]
    text(prices, "kick", number)
    app.read_to_end()


def test_disconnect_wait_connect_and_watch(prices, lightstreamer, start_rtctl):
    text(prices, "disconnect", "prices")
    prices.wait_for_state("prices", "closed")
    late = prices.rtctl("wait", "prices", "--timeout", "50ms")
    assert (late.returncode, "still closed" in late.stderr) == (1, True)
    assert ",state,prices,closed," in prices.rtctl("watch", "--count", 1, "--csv").stdout
    assert prices.rtctl("wait", "nobody").returncode == 1
    waiter = start_rtctl(prices, "wait")
    text(prices, "connect", "prices")
    assert waiter.wait(PATIENCE) == 0
    text(prices, "reconnect", "prices")
    wait_until(lambda: len(lightstreamer.session_ids()) == 3)


def test_wait_also_waits_for_the_daemon(lightstreamer, prices, start_rtctl):
    lightstreamer.configure(one_session_per_user=False)
    prices.stop()
    waiter = start_rtctl(prices, "wait", "prices", "--timeout", PATIENCE)
    prices.start()
    assert waiter.wait(PATIENCE) == 0


def test_options_cookies_log_levels_and_metrics(prices):
    assert text(prices, "set", "prices", "retryDelay", "3").split() == ["retryDelay", "3"]
    text(prices, "set", "prices", "retryDelay=1500ms")
    assert json.loads(prices.rtctl("options", "prices").stdout)["options"]["retryDelay"] == 1.5
    assert prices.rtctl("set", "prices", "retryDelai=1").returncode == 1
    assert "eu1" in text(prices, "cookies", "prices", "route=eu1; Path=/")
    levels = dict(map(str.split, text(prices, "log-level", "DEBUG", "transport").splitlines()))
    assert (levels["transport"], levels["session"]) == ("debug", "info")
    assert prices.rtctl("metrics").stdout.endswith("\n# EOF\n")


def test_push_notifications(prices, lightstreamer, start_rtctl):
    def mpn(*words):
        return text(prices, "mpn", "prices", *words)

    mpn("register", "platform=Google", "appId=com.example", "deviceToken=123")
    watcher = start_rtctl(prices, "mpn", "prices", "watch", "--text")
    read_until(watcher, "REGISTERED")
    keys = ["items=a,b", "fields=bid", 'notificationFormat={"title":"up"}', "maxFrequency=0.5"]
    first, second = (mpn("subscribe", *keys, "coalescing=false").split()[-1] for _ in range(2))
    wait_until(lambda: first in (listed := mpn("list")) and second in listed)
    mpn("modify", f"subscriptionId={first}", "trigger=${bid} > 5")
    assert "${bid} > 5" in mpn("find", f"subscriptionId={first}")
    lightstreamer.set_mpn_status(second, "TRIGGERED")
    assert read_until(watcher, "TRIGGERED").split()[-4:] == ["prices", "subscription", second, "TRIGGERED"]
    assert first not in mpn("list", "filter=triggered")
    assert mpn("reset-badge") == "Done.\n" and lightstreamer.requests(op="reset_badge")
    mpn("unsubscribe", f"subscriptionId={first}")
    mpn("unsubscribe", "filter=TRIGGERED")
    wait_until(lambda: "There are no push subscriptions" in mpn("list"))
    missing = prices.rtctl("mpn", "prices", "find", f"subscriptionId={first}", "--text")
    assert missing.stdout == "There is no such push subscription.\n"


def test_details_show_times_as_people_read_them(prices):
    assert re.search(r"^since +\d\d:\d\d:\d\d, \w+ ago$", text(prices, "status", "prices"), re.MULTILINE)


def test_push_advice_names_no_operation_of_the_socket(prices):
    assert "not registered; register it first" in prices.rtctl("mpn", "prices", "list", "--text").stderr


def test_the_watch_of_push_notifications_begins_with_the_current_states(prices):
    text(prices, "mpn", "prices", "register", "platform=Apple", "appId=com.example", "deviceToken=123")
    assert json.loads(prices.rtctl("mpn", "prices", "watch", "--count", 1).stdout)["status"] == "REGISTERED"


def test_doctor_passes_a_healthy_daemon_and_opens_no_session(prices, lightstreamer):
    assert text(prices, "doctor").endswith("No problems found.\n")
    assert len(lightstreamer.session_ids()) == 1


def test_doctor_and_reload_name_the_line_of_a_bad_file(prices):
    prices.config_path.write_text('\nclientBufer = "1MiB"\n')
    assert ":2" in problems(prices)["configuration"]["message"]
    result = prices.rtctl("reload")
    assert (result.returncode, "clientBuffer" in result.stderr) == (1, True)
    prices.config_path.write_text("")
    assert "last good configuration" in problems(prices)["configuration"]["message"]
    assert text(prices, "servers") == "prices\n"
    text(prices, "reload")
    assert problems(prices) == {}
    assert text(prices, "servers") == ""


def test_doctor_finds_an_open_socket(prices):
    prices.socket_path.chmod(0o666)
    assert list(problems(prices)) == ["permissions"]


def test_doctor_tells_the_causes_apart(start_daemon, start_lightstreamer):
    strict, plain, full = start_lightstreamer(passwords={}), start_lightstreamer(), start_lightstreamer()
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        addresses = {
            "nobody": f"http://127.0.0.1:{unused.getsockname()[1]}",
            "plain": plain.address.replace("http:", "https:"),
            "strict": strict.address,
            "first": full.address,
            "second": full.address,
        }
        tables = [server_table(name, protocol="lightstreamer", address=url) for name, url in addresses.items()]
        daemon = start_daemon("".join(tables))
        daemon.wait_for_state("strict", "failed")
        daemon.wait_for_state("first")
        found = {check: problem["server"] for check, problem in problems(daemon).items() if check != "session"}
    assert found == {"TCP": "nobody", "TLS": "plain", "login": "strict", "session limit": "second"}
    assert len(full.session_ids()) == 1


def test_doctor_finds_a_silent_item_and_a_stuck_app(start_prices, lightstreamer):
    daemon = start_prices('clientBuffer = "64KiB"')
    daemon.app().subscribe("prices", items=["misspelt"], fields=["n"], snapshot=False)
    stuck = daemon.app()
    stuck.ok("hello", name="sleepy")
    stuck.subscribe("prices", items=["busy"], fields=["n"], mode="DISTINCT")
    lightstreamer.publish_all("busy", [{"n": f"{n:05000}"} for n in range(400)])
    found = wait_until(lambda: len(found := problems(daemon)) == 2 and found)
    assert "misspelt" in found["subscription"]["message"]
    assert "sleepy" in found["app"]["message"]


def test_doctor_only_notes_an_empty_table_and_streams_before_their_first_event(prices):
    for mode in ("COMMAND", "DISTINCT", "RAW"):
        prices.app().subscribe("prices", items=[mode.lower()], fields=["key", "command"], mode=mode)
    wait_until(lambda: prices.rtctl("doctor").stdout.count("has never had data") == 3)
    assert problems(prices) == {}


def test_doctor_only_notes_a_channel_before_its_first_message(chat):
    chat.app().subscribe("chat", channel="news")
    wait_until(lambda: "has never had data" in chat.rtctl("doctor").stdout)
    assert problems(chat) == {}


def test_doctor_finds_a_frozen_price_but_only_notes_a_quiet_stream(prices, lightstreamer):
    app = prices.app()
    app.subscribe("prices", items=["trades"], fields=["n"], mode="DISTINCT")
    lightstreamer.publish("trades", n="1")
    app.event("update")
    wait_until(lambda: '"trades" has had no update' in text(prices, "doctor", "--stale-after", "1ms"))
    lightstreamer.publish("gold", bid="1")
    app.subscribe("prices", items=["gold"], fields=["bid"])
    app.event("update")
    assert problems(prices, "--stale-after", "1h") == {}
    found = wait_until(lambda: problems(prices, "--stale-after", "1ms"))
    assert '"gold" has had no update' in found["subscription"]["message"]


def test_doctor_finds_an_item_whose_values_are_all_null(prices, lightstreamer):
    lightstreamer.publish("gold", bid=None, ask=None)
    app = prices.app()
    app.subscribe("prices", items=["gold"], fields=["bid", "ask"])
    app.event("update")
    assert problems(prices)["subscription"]["message"] == '"gold" has only null values'
    lightstreamer.publish("gold", ask="")
    app.event("update")
    assert problems(prices, "--stale-after", "1h") == {}


def test_doctor_finds_an_app_whose_part_of_a_wider_feed_is_all_null(prices, lightstreamer):
    lightstreamer.publish("gold", bid="1", ask=None)
    wide, narrow = prices.app(), prices.app()
    narrow.ok("hello", name="narrow")
    for app, fields in ((wide, ["bid", "ask"]), (narrow, ["ask"])):
        app.subscribe("prices", items=["gold"], fields=fields)
        app.event("update")
    [number] = [client["client"] for client in wide.ok("clients")["clients"] if client["name"] == "narrow"]
    assert [entry["allNullFor"] for entry in wide.ok("subscriptions")["subscriptions"]] == [[number]]
    message = problems(prices)["subscription"]["message"]
    assert message == f'"gold" has only null values in the fields of client {number}'
    lightstreamer.publish("gold", ask="2")
    narrow.event("update")
    assert problems(prices, "--stale-after", "1h") == {}


@pytest.mark.skipif(os.geteuid() != 0, reason="only root can run rtctl as another user")
def test_an_ordinary_user_is_told_what_needs_an_administrator(prices, folder):
    program = shutil.copy(binary("rtctl"), folder)
    for path in (folder, prices.folder):
        path.chmod(0o711)

    def as_nobody(*arguments):
        command = [program, "--socket", prices.socket_path, "--text", *arguments]
        return subprocess.run(command, user=65534, group=65534, extra_groups=[], capture_output=True, text=True)

    outsider = as_nobody("status")
    assert (outsider.returncode, "Add this user to the socket's group" in outsider.stderr) == (3, True)
    os.chown(prices.socket_path, -1, 65534)
    for arguments, hint in [(["doctor"], "sudo rtctl doctor"), (["top", "--count", "1"], "Administrators also")]:
        result = as_nobody(*arguments)
        assert (result.returncode, hint in result.stdout, "connected" in result.stdout) == (0, True, True)
    assert as_nobody("clients").returncode == 1
