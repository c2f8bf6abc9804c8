import json
import os
import threading

import pytest
from harness import run, server_table, wait_until
from harness.tables import story, table

MIB = 1 << 20
MONDAY = 1_800_000_000_000
PRICES = {"mode": "MERGE", "items": ["gold"], "fields": ["n"]}
CONFIRMS = {"mode": "DISTINCT", "items": ["trades"], "fields": ["n"]}
PORTFOLIO = {"mode": "COMMAND", "items": ["book"], "fields": ["key", "command", "n"]}
NEWS = {"channel": "news"}
SUBJECTS = [PRICES, CONFIRMS, PORTFOLIO, NEWS]


def recording(subject, events, **header):
    lines = [{"format": "rtproxy-recording", "version": 1} | subject | header, *events]
    return "".join(json.dumps(line) + "\n" for line in lines)


def event(subject, n, padding=0, **keys):
    text = str(n) + " " * padding
    if subject is NEWS:
        return {"at": n, "event": "message", "name": "x", "data": text} | keys
    row = {"key": "k", "command": "UPDATE"} if subject is PORTFOLIO else {}
    return {"at": n, "event": "update", "item": subject["items"][0], "fields": {"n": text}} | row | keys


def day(count, subjects=SUBJECTS, padding=0):
    """One file for each subject, in which they take turns to count."""
    return {
        f"{turn}.jsonl": recording(
            subject, [event(subject, n, padding) for n in range(turn, count, len(subjects))], startedAt=MONDAY
        )
        for turn, subject in enumerate(subjects)
    }


def back_test(start_daemon, files, limits="", **options):
    server = server_table("r", protocol="replay", files=list(files), **{"speed": "max"} | options)
    return start_daemon(limits + "\n" + server, files=files)


def numbers(app):
    """Reads to the end of the recording."""
    app.event("subscription", state="stale")
    data = [line for line in app.history if line.get("event") in ("update", "message")]
    return [int(line["data"] if "data" in line else line["fields"]["n"]) for line in data]


def wait_for_standstill(daemon, observer):
    """Returns once the daemon is playing, but does nothing between two looks."""
    wait_until(lambda: observer.status("r")["detail"] == "playing")
    looks = []

    def sleeps():
        with open(f"/proc/{daemon.process.pid}/schedstat") as facts:
            looks.append(facts.read())
        return len(looks) >= 5 and len(set(looks[-3:])) == 1

    wait_until(sleeps, "the daemon to sleep")
    assert observer.status("r")["detail"] == "playing"


@pytest.mark.parametrize("buffer", [256, "8MiB"])
def test_a_bot_that_stops_reading_gets_every_event_in_order(start_daemon, buffer):
    limits = f"clientBuffer = {json.dumps(buffer)}"
    daemon = back_test(start_daemon, day(4000, padding=3000), limits, waitFor=4, startDelay=0)
    bot = daemon.app()
    for subject in SUBJECTS:
        bot.subscribe("r", **subject)
    wait_for_standstill(daemon, daemon.app())
    assert numbers(bot) == list(range(4000))
    assert bot.seen("gap") == []
    assert [line["recordedTime"] for line in bot.history if "time" in line] == list(range(MONDAY, MONDAY + 4000))


def test_bots_on_several_connections_see_the_start_with_no_setting(start_daemon):
    daemon = back_test(start_daemon, day(8))
    bots = [daemon.app() for _ in SUBJECTS]
    for bot, subject in zip(bots, SUBJECTS, strict=True):
        bot.subscribe("r", **subject)
    assert [numbers(bot) for bot in bots] == [[0, 4], [1, 5], [2, 6], [3, 7]]


def test_one_line_may_fill_a_small_buffer_several_times(start_daemon):
    daemon = back_test(start_daemon, day(500, [CONFIRMS], 2000), "clientBuffer = 256", waitFor=3, startDelay=0)
    bot = daemon.app()
    for mode in ("DISTINCT", "RAW", "DISTINCT"):
        bot.subscribe("r", **CONFIRMS | {"mode": mode})
    wait_for_standstill(daemon, daemon.app())
    assert (numbers(bot), bot.seen("gap")) == (sorted([*range(500)] * 3), [])


def test_an_items_first_updates_survive_among_many_subscriptions(start_daemon):
    subject = PRICES | {"items": [f"i{n}" for n in range(80)]}
    events = [event(PRICES, n, 50_000, item=f"i{n // 2}") for n in range(160)]
    daemon = back_test(start_daemon, {"f": recording(subject, events)}, "clientBuffer = 256", waitFor=80, startDelay=0)
    bot = daemon.app()
    for item in subject["items"]:
        bot.subscribe("r", items=[item], fields=["n"])
    wait_for_standstill(daemon, daemon.app())
    assert numbers(bot) == list(range(160))


def test_kept_events_that_fill_the_total_buffer_cost_no_reader_its_events(start_daemon):
    daemon = back_test(start_daemon, day(2000, [CONFIRMS], 2000), 'totalBuffer = "600KiB"', waitFor=2, startDelay=0)
    slow, quick, got = daemon.app(), daemon.app(), []
    for bot in (slow, quick):
        bot.subscribe("r", **CONFIRMS)
    reader = threading.Thread(target=lambda: got.extend(numbers(quick)))
    reader.start()
    wait_for_standstill(daemon, daemon.app())
    assert numbers(slow) == list(range(2000))
    reader.join()
    assert got == list(range(2000))


def test_a_paced_subscription_sets_the_pace_of_all(start_daemon):
    daemon = back_test(start_daemon, day(100, [PRICES, CONFIRMS]), "clientBuffer = 256", waitFor=2, startDelay=0)
    bot = daemon.app()
    bot.subscribe("r", **PRICES)
    bot.subscribe("r", **CONFIRMS, maxFrequency=200)
    assert (numbers(bot), bot.seen("gap")) == (list(range(100)), [])


def test_a_stuck_reader_holds_the_others_only_until_it_leaves(start_daemon):
    daemon = back_test(start_daemon, day(1000, [PRICES], 3000), waitFor=2, startDelay=0)
    stuck, bot, got = daemon.app(), daemon.app(), []
    stuck.subscribe("r", **PRICES)
    bot.subscribe("r", **PRICES)
    reader = threading.Thread(target=lambda: got.extend(numbers(bot)))
    reader.start()
    wait_for_standstill(daemon, daemon.app())
    stuck.close()
    reader.join()
    assert got == list(range(1000))


def test_the_next_run_starts_from_the_beginning(start_daemon):
    daemon = back_test(start_daemon, day(20, [CONFIRMS]), startDelay=0)
    for _ in range(2):
        with daemon.app() as bot:
            bot.subscribe("r", **CONFIRMS)
            assert numbers(bot) == list(range(20))
        daemon.wait_for_state("r", detail="ready")


def test_late_joiners_kept_events_and_get_have_the_recorded_time(start_daemon):
    files = day(4)
    files["2.jsonl"] += "".join(
        json.dumps(event(PORTFOLIO, n, key="gone", command=command)) + "\n"
        for n, command in [(5, "ADD"), (6, "DELETE")]
    )
    files["3.jsonl"] += json.dumps({"at": 7, "event": "presence", "action": "enter", "member": "m"}) + "\n"
    daemon = back_test(start_daemon, files, waitFor=4, startDelay=0)
    first, late = daemon.app(), daemon.app()
    for subject in SUBJECTS:
        first.subscribe("r", **subject)
    assert first.event("update", command="DELETE")["recordedTime"] == MONDAY + 6
    first.event("subscription", state="stale")

    def times(lines):
        return [line["recordedTime"] - MONDAY for line in lines if "time" in line]

    for subject in [PRICES, CONFIRMS | {"snapshot": True}, PORTFOLIO, PRICES | {"maxFrequency": "unfiltered"}]:
        late.event("update", sub=late.subscribe("r", live=False, **subject))
    late.subscribe("r", live=False, **NEWS, presence=True, rewind=1)
    late.event("message")
    assert times(late.history) == [0, 1, 2, 0, 7, 3]
    replies = [late.ok("get", server="r", allowStale=True, **subject) for subject in SUBJECTS]
    assert [times(reply.get("updates") or reply["messages"]) for reply in replies] == [[0], [1], [2], [3]]


def test_an_export_plays_cleanly_with_its_own_times(start_daemon):
    events = [
        {"at": 0, "event": "subscription", "state": "live", "time": MONDAY, "cursor": "c0"},
        event(PRICES, 0, snapshot=True, time=MONDAY - 90_000, cursor="c1"),
        {"at": 5, "event": "gap", "lost": None, "reason": "restart", "time": MONDAY + 5, "cursor": "c2"},
        event(PRICES, 9, snapshot=False, time=MONDAY + 9, cursor="c3", changed=["n"]),
    ]
    daemon = back_test(start_daemon, {"e": recording(PRICES, events, startedAt=MONDAY)}, startDelay=0)
    bot = daemon.app()
    bot.subscribe("r", **PRICES)
    assert (numbers(bot), len(bot.seen("gap"))) == ([0, 9], 1)
    assert [update["recordedTime"] - MONDAY for update in bot.seen("update")] == [-90_000, 9]
    assert "line " not in daemon.log


GAP = {"event": "gap", "reason": "expired"}
LIVE = {"event": "subscription", "state": "live"}
STALE = {"event": "subscription", "state": "stale"}
CLEAR = {"event": "snapshot-clear", "item": "book"}


def row(key, n, **keys):
    return event(PORTFOLIO, n, key=key, command="ADD", **keys)


def played(start_daemon, files, *subjects):
    """A bot that has read the whole back-test."""
    daemon = back_test(start_daemon, files, waitFor=len(subjects), startDelay=0)
    bot = daemon.app()
    for subject in subjects:
        bot.subscribe("r", **subject)
    daemon.wait_for_state("r", detail="finished")
    bot.barrier()
    return bot


@pytest.mark.parametrize("before", [[GAP, LIVE], [STALE], [event(PORTFOLIO, 0, item="other")]])
def test_a_later_files_snapshot_replaces_the_table_whatever_comes_before_it(start_daemon, before):
    tuesday = [*before, row("kept", 0, snapshot=True), LIVE | {"at": 5}]
    files = {
        "monday": recording(PORTFOLIO, [row("sold", 1), row("kept", 2)], startedAt=MONDAY),
        "tuesday": recording(PORTFOLIO, tuesday, startedAt=MONDAY + 86_400_000, items=["book", "other"]),
    }
    assert list(table(played(start_daemon, files, PORTFOLIO), 1)) == ["kept"]


@pytest.mark.parametrize(
    ("before", "after"),
    [
        ([GAP, LIVE], ["gap"]),
        ([STALE], ["stale", "live"]),
        ([LIVE, CLEAR], []),
        ([GAP, STALE], ["gap", "stale", "live"]),
    ],
)
def test_an_export_that_opens_with_a_gap_a_stale_spell_or_a_clear_gives_its_snapshot(start_daemon, before, after):
    events = [*before, row("a", 0, snapshot=True), LIVE | {"at": 5}, row("b", 9)]
    bot = played(start_daemon, {"e": recording(PORTFOLIO, events)}, PORTFOLIO)
    assert story(bot, 1) == ["live", "0", "snapshot-end", *after, "9", "stale"]


def test_a_later_files_snapshot_does_not_set_the_clock_back(start_daemon):
    files = {}
    member = {"event": "presence", "member": "m"}
    for subject, name in [(PRICES, "prices"), (PORTFOLIO, "book"), (NEWS, "news")]:
        first, old = (event(subject, n, time=MONDAY + n) for n in (1, 2))
        if subject is NEWS:
            first, old = first | member | {"action": "enter"}, old | member | {"action": "present"}
        files[f"{name}-1"] = recording(subject, [first], startedAt=MONDAY)
        files[f"{name}-2"] = recording(subject, [old | {"at": 0, "snapshot": True}], startedAt=MONDAY + 60_000)
    files["trades"] = recording(CONFIRMS, [event(CONFIRMS, 50_000)], startedAt=MONDAY)
    bot = played(start_daemon, files, PRICES, PORTFOLIO, NEWS | {"presence": True}, CONFIRMS)
    assert [line["recordedTime"] - MONDAY for line in bot.history if "time" in line] == [1] * 3 + [50_000] * 5


def test_memory_does_not_grow_with_the_file(start_daemon):
    events = [event(PRICES, n, unknown="x" * 100_000) for n in range(600)]
    daemon = back_test(start_daemon, {"big": recording(PRICES, events)}, 'maxCacheSize = "1MiB"', startDelay=0)
    bot = daemon.app()
    bot.subscribe("r", **PRICES)
    assert numbers(bot) == list(range(600))
    assert daemon.memory("VmHWM") - daemon.memory("RssFile") < 20 * MIB


def test_a_wide_sparse_recording_takes_room_only_for_its_values(start_daemon):
    subject = {"items": [f"i{n}" for n in range(10_000)], "fields": [f"f{n}" for n in range(200)]}
    events = [{"event": "update", "item": f"i{n}", "fields": {f"f{n % 200}": "1"}} for n in range(10_000)]
    # So slow that it has not finished by the `get`, which would then fail.
    daemon = back_test(start_daemon, {"wide": recording(subject, events)}, 'maxMemory = "96MiB"', speed=0.001)
    bot = daemon.app()
    bot.subscribe("r", items=["i9999"], fields=["f199"])
    assert bot.event("update")["fields"] == {"f199": "1"}
    assert bot.ok("get", server="r", items=["i5"], fields=["f5"], allowStale=True)["updates"][0]["fields"] == {
        "f5": "1"
    }
    assert daemon.memory("VmHWM") - daemon.memory("RssFile") < 25 * MIB


@pytest.mark.parametrize("change", ["truncate", "overwrite", "rename", "append"])
def test_a_file_that_changes_while_it_plays(start_daemon, change):
    daemon = back_test(start_daemon, day(1000, [PRICES], 3000), startDelay=0)
    bot, path = daemon.app(), daemon.folder / "0.jsonl"
    bot.subscribe("r", **PRICES)
    wait_for_standstill(daemon, daemon.app())
    other = recording(PRICES, [event(PRICES, 7000 + n, 3000) for n in range(1100)])
    if change == "truncate":
        os.truncate(path, 100)
    elif change == "rename":
        path.with_name("new").write_text(other)
        path.with_name("new").replace(path)
    else:
        with path.open("a" if change == "append" else "w") as file:
            file.write(other)
    got, is_spoiled = numbers(bot), change in ("truncate", "overwrite")
    assert got == list(range(len(got)))
    assert (len(got) < 1000, len(bot.seen("gap")), "has changed" in bot.status("r")["warning"]) == (is_spoiled,) * 3


@pytest.mark.parametrize(
    ("keys", "cause"),
    [
        ({"files": []}, "must list from 1"),
        ({"files": ["a", "./a"]}, "is listed twice"),
        ({"files": ["a", "absent"]}, "does not exist"),
        ({"files": ["a"], "file": "a"}, "keep one"),
        ({"file": ["a"]}, 'a list goes into "files"'),
        ({"file": "a", "speed": "fast"}, 'or "max"'),
        ({"file": "dated"}, "startedAt is not a number"),
    ],
)
def test_bad_settings_are_named(folder, keys, cause):
    (folder / "a").write_text(recording(PRICES, []))
    (folder / "dated").write_text(recording(PRICES, [], startedAt="Monday"))
    (folder / "c.toml").write_text(server_table("r", protocol="replay", **keys))
    result = run("rtproxyd", "--check", "--config", folder / "c.toml")
    assert (result.returncode, cause in result.stderr) == (78, True), result.stderr
