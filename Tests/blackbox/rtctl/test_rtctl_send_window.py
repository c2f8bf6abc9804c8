"""`rtctl send - --window N`."""

import json
import re
import signal
import subprocess

import pytest
from harness import PATIENCE, binary, vendors, wait_until


def send(daemon, lines, window, *options):
    return daemon.rtctl("send", "prices", "-", "--window", window, *options, stdin="\n".join(lines))


def named(errors):
    """The code of each line that is named as failed."""
    return {int(line): code for line, code in re.findall(r"^rtctl: line (\d+): .*\((\w+)\)", errors, re.MULTILINE)}


def write(process, text):
    process.stdin.write(text)
    process.stdin.flush()


def test_lines_arrive_and_are_reported_in_order(prices, lightstreamer):
    result = send(prices, ["\ufeffecho a\r", "\r", " ", "echo b", "echo c"], 2)
    replies = [json.loads(line) for line in result.stdout.splitlines()]
    assert [(reply["id"], reply["response"]) for reply in replies] == [(1, "a"), (4, "b"), (5, "c")]
    assert (result.returncode, lightstreamer.messages()) == (0, ["echo a", "echo b", "echo c"])


def test_a_failure_stops_the_sending_and_each_failed_line_is_named(prices, lightstreamer, start_rtctl):
    lightstreamer.hold_requests()
    process = start_rtctl(prices, "send", "prices", "-", "--window", 4)
    write(process, "deny\n\ntwo\ndeny again\nfour\nfive\nsix\n")
    app = prices.app()
    wait_until(lambda: app.status("prices")["waitingSends"] == 4)
    lightstreamer.resume()
    assert process.wait(PATIENCE) == 1
    errors = process.stderr.read()
    assert named(errors) == {1: "refused", 4: "refused"} and "no line after line 5 was sent" in errors
    assert [json.loads(line)["ok"] for line in process.stdout] == [False, True, False, True]
    assert lightstreamer.messages() == ["deny", "two", "deny again", "four"]


def test_outcomes_and_failures_come_while_the_input_is_quiet(prices, start_rtctl):
    process = start_rtctl(prices, "send", "prices", "-", "--window", 10, "--text")
    write(process, "echo first\nde")
    assert process.stdout.readline() == "accepted: first\n"
    write(process, "ny\n")
    assert process.wait(PATIENCE) == 1
    assert re.fullmatch(r"rtctl: line 2: .*; no later line was sent\n", process.stderr.read())


def test_losing_the_daemon_leaves_each_line_in_flight_unknown(prices, lightstreamer, start_rtctl):
    process = start_rtctl(prices, "send", "prices", "-", "--window", 2)
    write(process, "hang 1\nhang 2\nthree\n")
    wait_until(lambda: len(lightstreamer.messages()) == 2)
    prices.stop(signal.SIGKILL)
    assert process.wait(PATIENCE) == 4
    errors = process.stderr.read()
    assert re.findall(r"line (\d): .*unknown", errors) == ["1", "2"] and "no later line was sent" in errors


@pytest.mark.parametrize(
    ("bad", "cause"), [('"' + "x" * 2_000_000 + '"', "too_large"), ("{", "not valid JSON")], ids=["long", "unreadable"]
)
def test_an_unknown_outcome_outranks_a_line_that_was_not_sent(prices, lightstreamer, bad, cause):
    result = send(prices, ['"hang"', bad], 10, "--json-data", "--timeout", 2)
    first, second = result.stderr.splitlines()
    assert (result.returncode, named(first), lightstreamer.messages()) == (4, {1: "outcome_unknown"}, ["hang"])
    assert second.startswith("rtctl: line 2:") and cause in second


@pytest.mark.parametrize(("count", "size", "most_waiting"), [(3000, 10, 1000), (700, 10_000, 500)])
def test_a_huge_window_stays_within_the_daemons_limits(start_prices, lightstreamer, count, size, most_waiting):
    prices = start_prices(f"maxWaitingSends = {most_waiting}")
    lightstreamer.lag(0.2)
    lines = [f"{number:0{size}}" for number in range(count)]
    result = send(prices, lines, 2**62)
    assert (result.returncode, result.stderr, len(result.stdout.splitlines())) == (0, "", count)
    assert lightstreamer.messages() == lines


def test_each_protocol_takes_a_window(upstream, start_daemon):
    daemon = start_daemon(upstream.table())
    daemon.wait_for_state(vendors.SERVER)
    place = [] if upstream.protocol == "lightstreamer" else ["orders", "--name", "order"]
    result = daemon.rtctl("send", vendors.SERVER, *place, "-", "--window", 5, stdin="x\n" * 20)
    assert (result.returncode, [json.loads(line)["id"] for line in result.stdout.splitlines()]) == (0, [*range(1, 21)])


@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGTERM])
def test_being_stopped_names_the_lines_in_flight(prices, lightstreamer, start_rtctl, stop):
    handler = signal.signal(signal.SIGINT, signal.default_int_handler)  # Or a background run would pass on SIG_IGN.
    process = start_rtctl(prices, "send", "prices", "-", "--window", 2)
    signal.signal(signal.SIGINT, handler)
    write(process, "one\nhang 2\nhang 3\nfour\n")
    wait_until(lambda: len(lightstreamer.messages()) == 3)
    process.send_signal(stop)
    assert process.wait(PATIENCE) == 4
    errors = process.stderr.read()
    assert re.findall(r"line (\d): .*unknown", errors) == ["2", "3"] and "no later line was sent" in errors


def test_being_stopped_with_nothing_in_flight_says_where(prices, start_rtctl):
    process = start_rtctl(prices, "send", "prices", "-", "--window", 2)
    write(process, "one\n")
    assert json.loads(process.stdout.readline())["ok"]
    process.terminate()
    assert (process.wait(PATIENCE), process.stderr.read()) == (1, "rtctl: no line after line 1 was sent\n")


def test_a_connection_that_is_turned_away_leaves_no_line_in_doubt(start_prices):
    prices = start_prices("maxConnections = 1", wait=False)
    app = prices.app()
    app.ok("ping")
    for _ in range(10):
        result = send(prices, ["a", "b", "c"], 5)
        assert result.returncode == 1 and "too many connections" in result.stderr


def test_a_line_whose_reply_cannot_be_printed_is_not_named_as_failed(prices):
    command = [binary("rtctl"), "--socket", prices.socket_path, "send", "prices", "-", "--window", "5"]
    with open("/dev/full", "w") as full:
        result = subprocess.run(command, input="a\n", stdout=full, stderr=subprocess.PIPE, text=True, timeout=PATIENCE)
    assert result.returncode == 1 and "line 1: its outcome is ok, but rtctl cannot write" in result.stderr
