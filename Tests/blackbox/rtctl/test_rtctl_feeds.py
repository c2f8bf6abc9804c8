"""subscribe, get and send, in a pipe."""

import csv
import io
import json
import signal

from harness import PATIENCE, wait_until
from rtctl_steps import read_until


def lines(result):
    return [json.loads(line) for line in result.stdout.splitlines()]


def test_a_pipe_gets_the_lines_of_the_socket_unchanged(prices, lightstreamer):
    lightstreamer.publish("a", bid="1.10", ask="é\u2028")
    app = prices.app()
    app.subscribe("prices", items=["a"], fields=["bid", "ask"])
    app.event("update")
    result = prices.rtctl("subscribe", "prices", "a", "--fields", "bid, ask,", "--mode", "merge", "--count", 1)
    assert result.returncode == 0
    assert result.stdout.splitlines()[-1].encode() == next(raw for raw in app.raw_history if b'"update"' in raw)


def test_lines_come_as_they_happen_and_a_closed_pipe_ends_a_quiet_feed(prices, lightstreamer, start_rtctl):
    process = start_rtctl(prices, "subscribe", "prices", "a", "--fields", "bid")
    read_until(process, '"live"')
    lightstreamer.publish("a", bid="7")
    read_until(process, '"7"')
    process.stdout.close()
    assert (process.wait(PATIENCE), process.stderr.read()) == (0, "")


def test_count_stops_exactly_in_a_burst(prices, lightstreamer, start_rtctl):
    process = start_rtctl(prices, "subscribe", "prices", "t", "--fields", "n", "--mode", "DISTINCT", "--count", 1500)
    read_until(process, '"live"')
    lightstreamer.publish_all("t", [{"n": str(n)} for n in range(2000)])
    updates = [line for line in map(json.loads, process.stdout) if line["event"] == "update"]
    assert [update["fields"]["n"] for update in updates] == [str(n) for n in range(1500)]
    assert process.wait(PATIENCE) == 0


def test_timeout_fails_only_if_a_count_was_not_reached(prices):
    arguments = ["subscribe", "prices", "t", "--fields", "n", "--mode", "RAW", "--timeout", "50ms"]
    assert prices.rtctl(*arguments).returncode == 0
    result = prices.rtctl(*arguments, "--count", 2)
    assert (result.returncode, "0 of 2" in result.stderr) == (1, True)


def test_failures_exit_1_and_losing_the_daemon_3(prices, start_rtctl):
    refused = prices.rtctl("subscribe", "prices", "bad1", "--fields", "bid")
    assert (refused.returncode, lines(refused)[-1]["state"]) == (1, "failed")
    unknown = prices.rtctl("subscribe", "prizes", "a", "--fields", "bid")
    assert (unknown.returncode, lines(unknown)[0]["error"]["code"]) == (1, "unknown_server")
    assert "add --fields" in prices.rtctl("subscribe", "prices", "a").stderr
    process = start_rtctl(prices, "subscribe", "prices", "a", "--fields", "bid")
    read_until(process, '"live"')
    prices.stop(signal.SIGKILL)
    assert process.wait(PATIENCE) == 3


def test_csv_is_safe_for_a_spreadsheet(prices, lightstreamer):
    lightstreamer.publish("a", n="-3.50", f="=1+1", t='x,"y"\nz', e=None)
    for command in (["subscribe", "--count", 1], ["get"]):
        result = prices.rtctl(*command, "prices", "a", "--fields", "n,f,t,e", "--csv")
        heading, row = csv.reader(io.StringIO(result.stdout))
        assert heading == ["time", "event", "item", "n", "f", "t", "e", "note"]
        assert row[2:] == ["a", "-3.50", "'=1+1", 'x,"y"\nz', "", ""]


def test_no_format_hides_a_gap_or_a_stale_spell(prices, lightstreamer, start_rtctl):
    lightstreamer.publish("a", bid="first")
    arguments = ["subscribe", "prices", "a", "--fields", "bid"]
    processes = [start_rtctl(prices, *arguments, style) for style in ("--json", "--csv", "--text")]
    for process in processes:
        read_until(process, "first")
    lightstreamer.lose_sessions()
    lightstreamer.publish("a", bid="second")
    for process in processes:
        seen = read_until(process, "second")
        assert "stale" in seen and "gap" in seen and "reconnect" in seen, seen


def test_get_gives_old_values_only_when_asked_and_says_so(prices, lightstreamer):
    lightstreamer.publish("a", bid="1.5")
    arguments = ["get", "prices", "a", "--fields", "bid"]
    assert lines(prices.rtctl(*arguments))[0]["updates"][0]["fields"] == {"bid": "1.5"}
    app = prices.app()
    app.subscribe("prices", items=["a"], fields=["bid"])
    app.event("update")
    lightstreamer.configure(down=True)
    lightstreamer.cut()
    app.event("subscription", state="stale")
    assert prices.rtctl(*arguments).returncode == 1
    for style in ("--json", "--csv", "--text"):
        old = prices.rtctl(*arguments, "--allow-stale", style).stdout
        assert "stale" in old and "1.5" in old


def test_the_exit_status_of_send_tells_the_outcome(prices, lightstreamer):
    assert prices.rtctl("send", "prices", "echo done", "--text").stdout == "accepted: done\n"
    assert prices.rtctl("send", "prices", "--", "-5").returncode == 0
    denied = prices.rtctl("send", "prices", "deny")
    assert (denied.returncode, "not 100%" in denied.stderr) == (1, True)
    assert prices.rtctl("send", "prices", "hang", "--timeout", "1").returncode == 4
    assert lightstreamer.messages()[:2] == ["echo done", "-5"]


def test_a_send_that_loses_the_daemon_is_unknown(prices, lightstreamer, start_rtctl):
    process = start_rtctl(prices, "send", "prices", "hang")
    wait_until(lightstreamer.messages)
    prices.stop(signal.SIGKILL)
    assert process.wait(PATIENCE) == 4


def test_send_from_input_stops_at_the_first_failure_and_names_the_line(prices, lightstreamer):
    assert prices.rtctl("send", "prices", "-", stdin="\ufeffone\r\n\r\n two \nthree").returncode == 0
    assert lightstreamer.messages() == ["one", " two ", "three"]
    result = prices.rtctl("send", "prices", "-", stdin="four\n\ndeny\nfive\n")
    assert (result.returncode, "line 3" in result.stderr) == (1, True)
    assert "five" not in lightstreamer.messages()
    result = prices.rtctl("send", "prices", "-", stdin="x" * 3_000_000 + "\nsix\n")
    assert (result.returncode, "line 1" in result.stderr, "too_large" in result.stderr) == (1, True, True)


def test_a_field_gives_way_to_a_column_of_the_same_name(prices, lightstreamer):
    values = {"bid": "1", "time": "2", "event": "3", "item": "4", "note": "5", "fields.time": "6", "AGE": "7"}
    lightstreamer.publish_all("a", [values])
    for command in (["get"], ["subscribe", "--count", 1]):
        result = prices.rtctl(*command, "prices", "a", "--fields", ",".join(values), "--csv")
        heading, row = csv.reader(io.StringIO(result.stdout))
        renamed = ["bid", "fields.fields.time", "fields.event", "fields.item", "fields.note", "fields.time", "AGE"]
        assert (heading, row[2:-1]) == (["time", "event", "item", *renamed, "note"], ["a", *values.values()])
    table = prices.rtctl("get", "prices", "a", "--fields", "time,AGE", "--text").stdout
    assert table.split()[:4] == ["ITEM", "time", "fields.AGE", "AGE"]


def test_stale_after_marks_a_quiet_spell(prices, lightstreamer, start_rtctl):
    arguments = ["subscribe", "prices", "t", "--fields", "n", "--mode", "RAW", "--stale-after", "200ms", "--csv"]
    process = start_rtctl(prices, *arguments)
    assert ",stale," in read_until(process, "quiet")
    lightstreamer.publish("t", n="7")
    assert [row[1] for row in csv.reader(io.StringIO(read_until(process, ",7,")))] == ["live", "update"]


def test_csv_and_text_give_the_cursors_of_a_stream(prices, lightstreamer):
    lightstreamer.publish_all("t", [{"n": str(n), "cursor": "mine"} for n in range(3)])
    arguments = ["subscribe", "prices", "t", "--fields", "n,cursor", "--mode", "DISTINCT", "--count", 1]
    [row] = csv.DictReader(io.StringIO(prices.rtctl(*arguments, "--snapshot", "--csv").stdout))
    assert (row["n"], row["fields.cursor"]) == ("0", "mine")
    line = prices.rtctl(*arguments, "--since", row["cursor"], "--text").stdout.splitlines()[-1]
    assert "n=1" in line
    cursor = line.rpartition("(cursor ")[2].removesuffix(")")
    assert lines(prices.rtctl(*arguments, "--since", cursor))[-1]["fields"]["n"] == "2"
    table = prices.rtctl(
        "get", "prices", "t", "--fields", "n", "--mode", "DISTINCT", "--with", "snapshot=3", "--text"
    ).stdout
    assert [row.split()[1] for row in table.splitlines()] == ["n", "0", "1", "2"]
