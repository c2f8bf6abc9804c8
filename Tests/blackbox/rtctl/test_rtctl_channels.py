"""The commands for Ably's channels and dataBridges' calls."""

import csv
import io
import json

import pytest
from harness import PATIENCE, wait_until
from rtctl_steps import read_until
from standins.databridges.__main__ import serve_math
from standins.databridges.caller import Caller


def test_send_history_and_rewind_keep_the_digits_of_numbers(chat):
    data = '{"z":1.10,"a":12345678901234567890123}'
    assert chat.rtctl("send", "chat", "news", "first").returncode == 0
    assert chat.rtctl("send", "chat", "news", data, "--name", "tick", "--json-data").returncode == 0
    newest, oldest = chat.rtctl("history", "chat", "news", "--text").stdout.splitlines()
    assert newest.endswith(f"news  tick  {data}") and oldest.endswith("first")
    assert chat.rtctl("history", "chat", "news", "--limit", 1, "--forwards", "--csv").stdout.endswith(",first,,,\n")
    assert data in chat.rtctl("subscribe", "chat", "news", "--rewind", 1, "--count", 1).stdout


def test_a_member_stays_while_rtctl_runs(chat, ably, start_rtctl):
    member = start_rtctl(chat, "presence", "chat", "lobby", "enter", "--member", "bot", "--data", "busy")
    assert json.loads(member.stdout.readline())["ok"]
    wait_until(lambda: chat.rtctl("presence", "chat", "lobby", "--text").stdout.split()[2:] == ["bot", "busy"])
    member.terminate()
    wait_until(lambda: not ably.members("lobby"))


def test_call_prints_the_parts_and_the_result(jobs, router):
    router.run(serve_math, router.router)
    assert jobs.rtctl("call", "jobs", "math", "count", "3", "--text").stdout == "1\n2\n3\n"
    failed = jobs.rtctl("call", "jobs", "math", "count", "many")
    assert (failed.returncode, json.loads(failed.stdout)["error"]["upstream"]["code"]) == (1, "ERR_USAGE")


@pytest.mark.parametrize(
    ("command", "is_exception", "expected"),
    [
        (["tr", "a-z", "A-Z"], False, "$(DATE); é" * 9000),
        (["echo", "unread"], False, "unread"),
        (["sh", "-c", "exit 7"], True, "EXIT_7"),
        (["yes"], True, "TOO_LARGE"),
        (["/nonexistent"], True, "CANNOT_RUN"),
        (["sleep", "60"], True, "TIMEOUT"),
    ],
    ids=lambda value: value[0] if isinstance(value, list) else "",
)
def test_serve_answers_with_a_command(jobs, router, start_rtctl, command, is_exception, expected):
    timeout = "100ms" if command[0] == "sleep" else PATIENCE
    server = start_rtctl(jobs, "serve", "jobs", "work", "--count", 1, "--timeout", timeout, "--", *command)
    session_id = json.loads(server.stdout.readline())["sessionId"]
    caller = Caller(router)
    caller.call(session_id, "work", "1", "$(date); é" * 9000)
    server.stdout.read()
    assert server.wait(PATIENCE) == 0
    answer = wait_until(lambda: caller.answer("1"))
    assert (json.loads(answer)["c"] if is_exception else answer) == expected


def test_on_sigterm_serve_finishes_its_running_calls_and_refuses_the_others(jobs, router, start_rtctl, folder):
    script = f"until [ -e {folder}/go ]; do sleep 0.05; done; cat"
    server = start_rtctl(jobs, "serve", "jobs", "work", "--", "sh", "-c", script)
    session_id, caller = json.loads(server.stdout.readline())["sessionId"], Caller(router)
    for name in map(str, range(9)):
        caller.call(session_id, "work", name, f"done {name}")
    read_until(server, "done 8")
    server.terminate()
    assert json.loads(wait_until(lambda: caller.answer("8")))["c"] == "BUSY"
    caller.call(session_id, "work", "9")
    assert json.loads(wait_until(lambda: caller.answer("9")))["c"] == "BUSY"
    (folder / "go").touch()
    assert server.wait(PATIENCE) == 0
    assert [wait_until(lambda n=n: caller.answer(str(n))) for n in range(8)] == [f"done {n}" for n in range(8)]


def test_every_format_names_the_sender_and_gives_a_cursor_that_works(chat, ably, terminal):
    for text in ("one", "two"):
        ably.publish("news", text, "tick", clientId="=alice")
    arguments = ["subscribe", "chat", "news", "--rewind", "2"]
    [row] = csv.DictReader(io.StringIO(chat.rtctl(*arguments, "--count", 1, "--csv").stdout))
    assert (row["data"], row["sender"]) == ("one", "'=alice")
    text = chat.rtctl("subscribe", "chat", "news", "--since", row["cursor"], "--count", 1, "--text").stdout
    assert "two  (from =alice)  (cursor " in text
    assert "one  (from =alice)" in chat.rtctl("history", "chat", "news", "--text").stdout
    terminal.run(chat, *arguments, "--table")
    assert terminal.wait_for("one", "two").count("=alice") == 2
