"""With --reconnect, every command that runs on outlasts the daemon, as the client libraries do."""

import json
import signal

import pytest
from harness import PATIENCE, run, server_table, wait_until
from harness.schema import parse_line
from harness.tables import numbered, numbers
from rtctl_steps import lines_until, read_until
from standins.databridges.caller import Caller

AWAY = "rtproxyd is away"


@pytest.fixture
def prices(start_prices, lightstreamer):
    # Nothing ends the session of a daemon that a test has killed.
    lightstreamer.configure(one_session_per_user=False)
    return start_prices()


def crash(daemon):
    daemon.stop(signal.SIGKILL)
    daemon.start()


def outline(lines):
    """Whether a subscription is pending for a moment is a matter of timing."""
    words = [line.get("state") or line.get("reason") or line.get("key") or line["event"] for line in lines]
    return [word for word in words if word not in ("pending", "snapshot-end")]


def updates(lines):
    return numbers(line for line in lines if line["event"] == "update")


def test_the_first_attempt_fails_at_once(folder):
    assert run("rtctl", "--socket", folder / "absent", "watch", "--reconnect").returncode == 3


def test_a_table_is_stale_then_has_a_gap_and_is_cleared(prices, lightstreamer, start_rtctl):
    lightstreamer.publish("book", key="old", command="ADD")
    process = start_rtctl(prices, *"subscribe prices book --fields key,command --mode COMMAND --reconnect".split())
    read_until(process, "snapshot-end")
    prices.stop(signal.SIGKILL)
    seen = lines_until(process, AWAY)
    lightstreamer.publish_all("book", [{"key": "old", "command": "DELETE"}, {"key": "new", "command": "ADD"}])
    prices.start()
    seen += lines_until(process, '"new"')
    assert outline(seen) == ["stale", "restart", "snapshot-clear", "live", "new"]
    for line in seen:
        parse_line(json.dumps(line).encode())


def test_csv_says_live_again_although_pending_came_between(prices, lightstreamer, start_rtctl):
    lightstreamer.publish("a", n="before")
    process = start_rtctl(prices, *"subscribe prices a --fields n --csv --reconnect".split())
    read_until(process, "before")
    prices.stop(signal.SIGKILL)
    read_until(process, ",stale,")
    lightstreamer.publish("a", n="after")
    table = prices.config_path.read_text()
    # A server that connects on demand is not yet connected when the subscription comes.
    prices.config_path.write_text(table + 'connect = "on-demand"\n')
    prices.start()
    events = [row.split(",")[1] for row in read_until(process, "after").splitlines()]
    assert events[-3:] == ["pending", "live", "snapshot"]


def test_a_stream_resumes_from_its_cursor(start_prices, lightstreamer, start_rtctl):
    prices = start_prices(linger="1h")
    process = start_rtctl(prices, *"subscribe prices t --fields n --mode DISTINCT --snapshot --reconnect".split())
    read_until(process, '"live"')
    lightstreamer.publish_all("t", numbered(0, 2))
    seen = lines_until(process, '"n":"1"')
    admin = prices.app()
    [client] = [client["client"] for client in admin.ok("clients")["clients"] if client["pid"] == process.pid]
    process.send_signal(signal.SIGSTOP)
    admin.ok("kick", client=client)
    lightstreamer.publish_all("t", numbered(2, 4))
    admin.ok("ping", server="prices")
    process.send_signal(signal.SIGCONT)
    seen += lines_until(process, '"n":"3"')
    assert updates(seen) == [0, 1, 2, 3]
    assert [word for word in outline(seen) if word != "update"] == ["stale", "live"]


def test_a_refusal_on_the_new_connection_ends_it(prices, start_rtctl):
    process = start_rtctl(prices, "subscribe", "prices", "a", "--fields", "n", "--reconnect")
    read_until(process, '"live"')
    prices.config_path.write_text("")
    crash(prices)
    assert (process.wait(PATIENCE), "unknown_server" in process.stderr.read()) == (1, True)


def test_a_closed_pipe_ends_it_while_the_daemon_is_away(prices, start_rtctl):
    process = start_rtctl(prices, "watch", "--reconnect")
    read_until(process, "connected")
    prices.stop()
    read_until(process, '"gap"')
    process.stdout.close()
    assert process.wait(PATIENCE) == 0


def test_a_recording_plays_the_outage(prices, lightstreamer, start_rtctl, start_daemon):
    lightstreamer.publish("a", n="0")
    process = start_rtctl(prices, "record", "prices", "a", "--fields", "n", "--reconnect", "--count", 2)
    recording = read_until(process, '"n":"0"')
    prices.stop(signal.SIGKILL)
    lightstreamer.publish("a", n="1")
    prices.start()
    files = {"r.jsonl": recording + process.stdout.read()}
    assert process.wait(PATIENCE) == 0
    app = start_daemon(server_table("r", protocol="replay", file="r.jsonl", speed="max"), files=files).app()
    app.subscribe("r", items=["a"], fields=["n"])
    assert numbers(app.events(2, "update")) == [0, 1]
    assert len(app.seen("gap")) == 1
    assert "line" not in app.status("r").get("warning", ""), "a line could not be played"


@pytest.mark.parametrize(
    "command",
    ["subscribe --stream trades", "subscribe --stream trades --consumer bot", "export trades --until 2999-01-01"],
)
def test_readers_of_the_journal_get_each_event_once(journal, start_rtctl, command):
    journal.write(numbered(0, 3))
    process = start_rtctl(journal.daemon, *command.split(), "--from", "start", "--reconnect")
    seen = lines_until(process, '"n":"2"')
    journal.restart(signal.SIGKILL)
    journal.write(numbered(3, 5))
    seen += lines_until(process, '"n":"4"')
    assert updates(seen) == [0, 1, 2, 3, 4]
    if "--consumer" in command:
        process.terminate()
        assert (process.wait(PATIENCE), journal.lag()) == (0, 0)


def test_a_consumer_repeats_nothing_whose_ack_was_lost(journal, start_rtctl):
    journal.write(numbered(0, 400, text="x" * 1000))
    process = start_rtctl(journal.daemon, *"subscribe --stream trades --consumer bot --from start --reconnect".split())
    # The pipe is full, so rtctl is held up with lines that it has yet to acknowledge.
    seen = lines_until(process, '"n":"0"')
    journal.restart(signal.SIGKILL)
    assert journal.lag() != 0
    assert updates(seen + lines_until(process, '"n":"399"')) == list(range(400))


@pytest.mark.parametrize("command", ["watch", "top --interval 50ms"])
def test_views_of_the_daemon_give_a_gap_and_go_on(prices, start_rtctl, command):
    process = start_rtctl(prices, *command.split(), "--reconnect")
    read_until(process, '"connected"')
    prices.stop(signal.SIGKILL)
    read_until(process, '"gap"')
    prices.start()
    read_until(process, '"connected"')


def test_the_watch_of_push_notifications_gives_a_gap_and_goes_on(prices, start_rtctl):
    device = {"server": "prices", "platform": "Google", "appId": "com.example", "deviceToken": "123"}
    prices.app().ok("mpn.register", **device)
    process = start_rtctl(prices, "mpn", "prices", "watch", "--reconnect")
    read_until(process, '"REGISTERED"')
    prices.stop(signal.SIGKILL)
    assert lines_until(process, '"gap"')[-1]["reason"] == "restart"
    prices.start()
    prices.wait_for_state("prices")
    prices.app().ok("mpn.register", **device)
    assert lines_until(process, '"REGISTERED"')[-1]["event"] == "mpn"


@pytest.mark.parametrize("command", ["top", "subscribe prices a --fields n --table"])
def test_live_views_say_that_the_daemon_is_away(prices, terminal, command):
    terminal.run(prices, *command.split(), "--reconnect")
    healthy = "connected" if command == "top" else "live"
    terminal.wait_for(healthy)
    prices.stop(signal.SIGKILL)
    assert healthy not in terminal.wait_for(AWAY)
    prices.start()
    assert AWAY not in terminal.wait_for(healthy)


def test_a_member_enters_again(chat, ably, start_rtctl):
    process = start_rtctl(chat, "presence", "chat", "lobby", "enter", "--member", "bot", "--reconnect")
    read_until(process, '"ok":true')
    chat.stop()
    wait_until(lambda: not ably.members("lobby"), "the member to leave")
    chat.start()
    assert outline(lines_until(process, '"live"'))[-2:] == ["stale", "live"]
    assert [member["clientId"] for member in ably.members("lobby")] == ["bot"]


def test_serve_registers_again_and_gives_no_call_the_answer_of_an_old_one(jobs, router, start_rtctl, folder):
    script = f"cd {folder}; read name; touch $name.began; until [ -e $name ]; do sleep 0.02; done; echo $name; rm $name"
    process = start_rtctl(jobs, "serve", "jobs", "work", "--reconnect", "--", "sh", "-c", script)
    caller = Caller(router)
    caller.call(json.loads(process.stdout.readline())["sessionId"], "work", "1", "old")
    wait_until((folder / "old.began").exists)
    crash(jobs)
    assert outline(lines_until(process, '"ok":true')[-2:-1]) == ["restart"]
    jobs.wait_for_state("jobs")
    caller.call(jobs.app().status("jobs")["sessionId"], "work", "2", "new")
    wait_until((folder / "new.began").exists)
    (folder / "old").touch()
    wait_until(lambda: not (folder / "old").exists())
    (folder / "new").touch()
    assert wait_until(lambda: caller.answer("2")) == "new"


def test_without_reconnect_serve_lets_its_commands_finish_and_then_fails(jobs, router, start_rtctl, folder):
    script = f"cd {folder}; touch began; until [ -e go ]; do sleep 0.02; done; echo answer; touch finished"
    process = start_rtctl(jobs, "serve", "jobs", "work", "--", "sh", "-c", script)
    Caller(router).call(json.loads(process.stdout.readline())["sessionId"], "work", "1")
    wait_until((folder / "began").exists)
    crash(jobs)
    assert "stopping after 1 running call" in process.stderr.readline()
    (folder / "go").touch()
    assert (process.wait(PATIENCE), (folder / "finished").exists()) == (3, True)


def test_a_line_waits_for_the_daemon_but_is_never_sent_twice(prices, lightstreamer, start_rtctl):
    process = start_rtctl(prices, "send", "prices", "-", "--reconnect", "--queue")
    print("one", file=process.stdin, flush=True)
    read_until(process, '"ok":true')
    prices.stop(signal.SIGKILL)
    print("two\nhang", file=process.stdin, flush=True)
    prices.start()
    wait_until(lambda: "hang" in lightstreamer.messages())
    crash(prices)
    assert (process.wait(PATIENCE), lightstreamer.messages()) == (4, ["one", "two", "hang"])


def test_the_wait_for_a_durable_send_goes_on(journal, lightstreamer, start_rtctl):
    journal.ask("disconnect", server="prices")
    send_id = journal.ask("send", server="prices", data="BUY", durable=True, timeout="1h")["sendId"]
    process = start_rtctl(journal.daemon, "send-status", send_id, "--wait", "--reconnect")
    wait_until(lambda: "rtctl send-status" in str(journal.ask("clients")), "the wait")
    crash(journal.daemon)
    assert (json.loads(process.stdout.readline())["state"], process.wait(PATIENCE)) == ("sent", 0)
