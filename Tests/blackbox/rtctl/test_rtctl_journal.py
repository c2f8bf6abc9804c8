"""The commands for the journal."""

import io
import json
import os
import pty
import signal
import subprocess
import time
from datetime import datetime, timedelta, timezone

import pandas
import pytest
from harness import PATIENCE, binary, server_table, wait_until
from harness.tables import numbered, numbers


def output(journal, *arguments, **options):
    result = journal.daemon.rtctl(*arguments, **options)
    assert result.returncode == 0, result.stderr
    return result.stdout


def lines(text):
    return [json.loads(line) for line in text.splitlines()]


def values(text):
    return numbers(line for line in lines(text) if line["event"] == "update")


def findings(journal, result="problem"):
    found = [line for line in lines(journal.daemon.rtctl("doctor").stdout) if line["result"] == result]
    return {line["check"]: line for line in found if line["check"] != "subscription"}


def follow_advice(journal, finding):
    command = finding["advice"].partition("'rtctl ")[2].removesuffix("'.")
    shell = f"{binary('rtctl')} --socket {journal.daemon.socket_path} {command}"
    subprocess.run(shell, shell=True, check=True, capture_output=True, cwd=journal.daemon.folder, timeout=PATIENCE)


def consume(journal, *arguments, name="bot"):
    return values(output(journal, "subscribe", "--stream", "trades", "--consumer", name, *arguments))


def test_tables_show_sizes_and_lag_in_80_columns(journal):
    journal.write(numbered(0, 10))
    consume(journal, "--from", "start", "--count", 3, name="bot" + "x" * 150)
    streams, consumers = (output(journal, command, "--text") for command in ("streams", "consumers"))
    assert max(map(len, (streams + consumers).splitlines())) <= 80 and "\x1b" not in consumers
    row = next(line for line in streams.splitlines() if line.startswith("trades")).split()
    assert row[1:3] + row[-1:] == ["live", str(journal.stream()["events"]), "1"]
    assert consumers.splitlines()[1].split()[3:5] == ["none", "7"]
    assert "1.0 GiB" in output(journal, "streams", "trades", "--text")
    assert [entry["name"] for entry in json.loads(output(journal, "streams", "book"))["streams"]] == ["book"]
    assert "Did you mean 'trades'?" in journal.daemon.rtctl("streams", "trads").stderr


def test_a_consumer_goes_on_where_it_stopped_until_it_is_reset_or_removed(journal):
    journal.write(numbered(0, 3000))
    assert consume(journal, "--from", "start", "--count", 5) == list(range(5))
    assert consume(journal, "--count", 1995) == list(range(5, 2000))
    journal.restart(signal.SIGKILL)
    assert consume(journal, "--until", "now") == list(range(2000, 3000))
    assert consume(journal, "--until", "now") == []
    output(journal, "consumers", "reset", "trades", "bot", "--from", "1h")
    second = lines(output(journal, "subscribe", "--stream", "trades", "--consumer", "bot", "--count", 2))[-1]
    assert second["fields"]["n"] == "1"
    consume(journal, "--count", 10)
    output(journal, "consumers", "reset", "trades", "bot", "--since", second["cursor"])
    assert consume(journal, "--count", 1) == [2]
    output(journal, "consumers", "remove", "trades", "bot")
    assert journal.ask("consumers")["consumers"] == []


def test_a_consumer_acknowledges_while_it_runs_and_when_it_is_stopped(journal, start_rtctl):
    journal.write(numbered(0, 5000))
    process = start_rtctl(journal.daemon, "subscribe", "--stream", "trades", "--consumer", "bot", "--from", "start")
    first = process.stdout.readline()
    process.terminate()
    before = values(first + process.stdout.read())
    assert process.wait(PATIENCE) == 0
    assert before + consume(journal, "--until", "now") == list(range(5000))
    process = start_rtctl(journal.daemon, "subscribe", "--stream", "trades", "--consumer", "bot")
    journal.write(numbered(0, 2))
    wait_until(lambda: journal.lag() == 0, "the acks")


def test_a_line_that_could_not_be_written_is_not_acknowledged(journal):
    journal.write(numbered(0, 3))
    command = [binary("rtctl"), "--socket", journal.daemon.socket_path, "subscribe", "--stream", "trades"]
    with open("/dev/full", "w") as full:
        result = subprocess.run([*command, "--consumer", "bot", "--from", "start"], stdout=full, timeout=PATIENCE)
    assert result.returncode == 1
    assert consume(journal, "--until", "now") == [0, 1, 2]


def test_export_takes_a_span_in_local_time_and_some_items_and_fields(journal):
    for start in (0, 2, 4):
        journal.write(numbered(start, start + 2))
        wait_until(lambda: time.time() * 1000 > journal.stream()["newest"] + 1, "the next millisecond")
    journal.write(numbered(9, 10), item="quotes")
    whole = lines(output(journal, "export", "trades"))
    assert whole[-1]["event"] == "end"
    times = [line["time"] for line in whole if line["event"] == "update"]
    india = timezone(timedelta(hours=5, minutes=30))
    local = f"{datetime.fromtimestamp(times[2] // 1000, india):%F %T}.{times[2] % 1000:03}"
    span = output(journal, "export", "trades", "--from", local, "--until", times[4], env={"TZ": "IST-5:30"})
    assert values(span) == [2, 3]
    some = lines(output(journal, "export", "trades", "quotes", "--fields", "n"))
    assert [line["fields"] for line in some if line["event"] == "update"] == [{"n": "9"}]
    journal.write(numbered(10, 11))
    assert values(output(journal, "export", "trades", "--since", whole[-1]["cursor"])) == [10]


def test_pandas_reads_the_csv_as_it_is(journal):
    texts = ["=1+1", 'a,"b"\r\nc', "é", None]
    journal.write({"n": str(n), "price": f"-{n}.5", "text": text} for n, text in enumerate(texts))
    frame = pandas.read_csv(io.StringIO(output(journal, "export", "trades", "--csv")))
    assert list(frame.columns) == ["time", "event", "item", "n", "price", "text", "note", "cursor"]
    assert (frame.n.dtype, frame.price.dtype, list(frame.price)) == ("int64", "float64", [-0.5, -1.5, -2.5, -3.5])
    journal.restart(signal.SIGKILL)
    journal.write(numbered(4, 5, price="1", text="last"))
    path = journal.daemon.folder / "trades.csv"
    result = journal.daemon.rtctl("export", "trades", "--csv", "--output", path)
    assert (result.returncode, result.stdout) == (0, "") and "has 1 gap" in result.stderr
    frame = pandas.read_csv(path, parse_dates=["time"])
    assert frame.time.is_monotonic_increasing and str(frame.time.dt.tz) == "UTC"
    assert list(frame.text[frame.event == "update"].fillna("")) == ["'=1+1", texts[1], "é", "", "last"]
    assert "restart" in frame.note[frame.event == "gap"].item()
    assert "already has content" in journal.daemon.rtctl("export", "trades", "--output", path).stderr


def test_an_exported_recording_plays_from_the_state_at_its_start(journal, start_daemon):
    journal.write([{"key": "a", "command": "ADD", "n": "1"}], item="book")
    start = journal.stream("book")["newest"] + 1
    wait_until(lambda: time.time() * 1000 > start, "the next millisecond")
    journal.write([{"key": "b", "command": "ADD", "n": "2"}, {"key": "a", "command": "DELETE"}], item="book")
    recording = output(journal, "export", "book", "--from", start, "--recording")
    header, *events = lines(recording)
    assert header["startedAt"] == start
    assert [event["at"] for event in events] == [max(0, event["time"] - start) for event in events]
    replay = start_daemon(server_table("r", protocol="replay", file="r.jsonl"), files={"r.jsonl": recording})
    app = replay.app()
    app.subscribe("r", items=["book"], fields=["key", "command", "n"], mode="COMMAND")
    played = [(update["command"], update["key"]) for update in app.events(3, "update")]
    assert played == [("ADD", "a"), ("ADD", "b"), ("DELETE", "a")]
    assert not app.status("r").get("warning")
    header, *later = lines(output(journal, "export", "book", "--since", events[0]["cursor"], "--recording"))
    later = [event for event in later if event["event"] != "snapshot-clear"]
    assert [event["cursor"] for event in later] == [event["cursor"] for event in events]
    assert header["startedAt"] == events[-2]["time"] and later[-2]["at"] == 0


def test_an_exported_recording_plays_the_events_of_former_items(journal, start_daemon):
    journal.write(numbered(0, 2), item="quotes")
    journal.daemon.reload_with('["trades", "quotes"]', '["trades"]')
    files = {"r.jsonl": output(journal, "export", "trades", "--recording")}
    app = start_daemon(server_table("r", protocol="replay", file="r.jsonl", speed=1000), files=files).app()
    app.subscribe("r", items=["quotes"], fields=["n"], mode="DISTINCT")
    assert numbers(app.events(2, "update")) == [0, 1]


def test_an_export_of_a_deleted_span_is_a_gap_and_has_no_later_values(journal):
    journal.daemon.reload_with("[streams.book]", '[streams.book]\nkeepSize = "64KiB"')
    journal.write([{"key": "a", "command": "ADD", "n": "1"}], item="book")
    start = journal.stream("book")["oldest"]
    until = journal.stream("book")["newest"] + 1

    def has_deleted_the_span():
        journal.write(({"key": "a", "command": "UPDATE", "n": os.urandom(100).hex()} for _ in range(300)), item="book")
        oldest = lines(output(journal, "subscribe", "--stream", "book", "--from", "start", "--count", 1))[-1]
        return oldest["time"] > until

    wait_until(has_deleted_the_span, "the deletion")
    for begin in ("start", start):
        exported = lines(output(journal, "export", "book", "--from", begin, "--until", until))
        assert [(line["event"], line.get("reason")) for line in exported] == [("gap", "expired"), ("end", None)]


def test_an_export_that_ends_in_an_outage_says_so(journal):
    assert journal.daemon.rtctl("export", "trades").stderr == ""
    journal.ask("disconnect", server="prices")
    wait_until(lambda: journal.stream()["state"] == "stale")
    result = journal.daemon.rtctl("export", "trades")
    assert result.returncode == 0 and "not live at the end" in result.stderr


def test_an_export_to_a_csv_file_is_csv_unless_it_asks_otherwise(journal, folder):
    output(journal, "export", "trades", "--output", folder / "a.CSV")
    output(journal, "export", "trades", "--output", folder / "b.csv", "--json")
    assert (folder / "a.CSV").read_text().startswith("time,event,item,")
    assert lines((folder / "b.csv").read_text())[-1]["event"] == "end"


@pytest.mark.parametrize("cause", ["daemon", "signal", "output"])
def test_an_export_that_is_cut_short_fails_and_says_so(journal, start_rtctl, cause):
    journal.write(numbered(0, 3))
    place = ["--output", "/dev/full"] if cause == "output" else []
    process = start_rtctl(journal.daemon, "export", "trades", "--until", "2999-01-01", *place)
    process.stdout.readline()
    if cause == "daemon":
        journal.daemon.stop(signal.SIGKILL)
    elif cause == "signal":
        process.terminate()
    assert process.wait(PATIENCE) == (3 if cause == "daemon" else 1)
    assert "the export is incomplete" in process.stderr.read()


def test_progress_goes_to_a_terminal_on_standard_error(journal):
    journal.write(numbered(0, 3))
    terminal, inside = pty.openpty()
    command = [binary("rtctl"), "--socket", journal.daemon.socket_path, "export", "trades", "--until", "2999-01-01"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=inside, env={"TERM": "xterm"}, text=True) as process:
        os.close(inside)
        shown = b""
        while b"%  3 events, up to" not in shown:
            shown += os.read(terminal, 4096)
        process.terminate()
        assert values(process.stdout.read()) == [0, 1, 2]
    os.close(terminal)


def test_doctor_finds_an_absent_consumer_and_a_removed_stream_and_its_advice_works(journal):
    journal.write(numbered(0, 3))
    assert not findings(journal)
    consume(journal, "--from", "start", "--count", 1, name="-my bot's; $name")
    assert "2 events behind" in (finding := findings(journal)["consumer"])["message"]
    follow_advice(journal, finding)
    assert not findings(journal)
    journal.daemon.reload_with("[streams.trades]", "[streams.deals]")
    assert "removed" in output(journal, "streams", "--text")
    follow_advice(journal, findings(journal, "note")["stream"])
    assert {entry["name"] for entry in journal.ask("streams")["streams"]} == {"book", "deals"}


def test_doctor_finds_a_stream_that_is_not_live_and_a_disk_that_is_too_small(journal):
    journal.daemon.reload_with("[streams.trades]", '[streams.trades]\nkeepSize = "900000GiB"')
    assert "keepSize" in findings(journal)["disk space"]["advice"]
    journal.ask("disconnect", server="prices")
    wait_until(lambda: journal.stream()["state"] == "stale")
    assert "is stale" in findings(journal)["stream"]["message"]


def test_doctor_finds_an_expired_consumer(journal):
    journal.daemon.reload_with("[streams.trades]", '[streams.trades]\nkeepSize = "64KiB"')
    consume(journal, "--until", "now")
    for _ in range(4):
        journal.write({"n": str(n), "text": os.urandom(100).hex()} for n in range(300))
    wait_until(lambda: journal.ask("consumers")["consumers"][0]["expired"], "the deletion")
    assert "has expired" in findings(journal)["consumer"]["message"]
    assert "expired" in output(journal, "consumers", "--text")


def test_doctor_finds_a_damaged_file(journal, folder):
    journal.daemon.stop()
    (folder / "state/journal.db").write_bytes(b"no database" * 1000)
    journal.daemon.start()
    journal.wait_until_live()
    assert "journal.db.damaged" in findings(journal)["journal"]["message"]
    for path in (folder / "state").glob("*.damaged*"):
        path.unlink()
    wait_until(lambda: "journal" not in findings(journal), "the advice to work")


def test_status_doctor_and_export_say_that_the_journal_is_failing(journal, folder):
    journal.daemon.stop()
    for path in (folder / "state").iterdir():
        path.unlink()
    (folder / "state/journal.db").mkdir()
    journal.daemon.start()
    wait_until(lambda: journal.ask("status")["journal"]["state"] == "failing")
    cause = journal.ask("status")["journal"]["error"]["message"]
    assert f"the journal is failing: {cause}" in output(journal, "status", "--text")
    assert cause in findings(journal)["journal"]["message"]
    assert journal.daemon.rtctl("export", "trades").returncode == 1
