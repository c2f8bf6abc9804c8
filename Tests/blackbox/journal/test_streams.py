"""What a stream stores, and how it is read."""

import os
import signal
import stat
from datetime import UTC, datetime

import pytest
from harness import run, stream_table, wait_until
from harness.tables import distinct, numbered, numbers, settle, table
from harness.users import as_nobody
from journal_steps import STATE, counted, crash, described, kill, read, recording, trades, words, written


def test_a_stream_is_recorded_with_no_app_and_shared_with_those_that_come(lightstreamer, start_prices):
    daemon = start_prices(STATE + trades())
    app = recording(daemon)
    lightstreamer.publish_all("trades", numbered(0, 3))
    settle(app)
    sub = distinct(app)
    lightstreamer.publish("trades", n="3")
    live = app.event("update", sub=sub)
    events = read(app)
    assert words(events) == counted(0, 4)
    assert events[-1]["time"] == live["time"]
    assert len({event["cursor"] for event in events}) == len(events)
    assert len(lightstreamer.subscriptions("trades")) == 1
    assert {stat.S_IMODE(file.stat().st_mode) for file in (daemon.folder / "state").iterdir()} == {0o600}


def test_without_a_stream_nothing_is_written(start_prices):
    daemon = start_prices(STATE)
    assert daemon.app().ok("streams")["journal"]["state"] == "off"
    assert daemon.app().error("subscribe", stream="trades")["code"] == "unknown_stream"
    assert not (daemon.folder / "state").exists()


def test_a_slow_reader_goes_from_the_past_into_the_live_feed_whole(lightstreamer, start_prices):
    daemon = start_prices('clientBuffer = "64KiB"\n' + STATE + trades(fields=["n", "pad"]))
    app, reader = recording(daemon), daemon.app()
    events = [{"n": str(n), "pad": str(n) * 50} for n in range(6000)]
    lightstreamer.publish_all("trades", events[:4000])
    written(app)
    reader.ok("subscribe", stream="trades", **{"from": "start"})
    lightstreamer.publish_all("trades", events[4000:])
    assert [update["fields"] for update in reader.events(6000, "update")] == events
    assert not reader.drain("gap")


def test_from_until_and_since(lightstreamer, start_prices):
    app = recording(start_prices(STATE + trades()))
    app.ok("subscribe", stream="trades")
    times = []
    for n in range(4):
        lightstreamer.publish("trades", n=str(n))
        times.append(app.event("update")["time"])
        wait_until(lambda: datetime.now(UTC).timestamp() * 1000 > times[-1] + 2, "a later millisecond")
    moment = datetime.fromtimestamp(times[1] / 1000, UTC).isoformat(timespec="milliseconds")
    assert words(read(app, start=moment, until=times[3])) == ["1", "2"]
    assert words(read(app, start="1h")) == counted(0, 4)
    assert words(read(app, start="now")) == []
    assert words(read(app, since=app.seen("update")[1]["cursor"])) == ["2", "3"]
    for bad in ("2027-01-03 09:00", 1_800_000_000, "yesterday"):
        assert '"from"' in app.error("subscribe", stream="trades", **{"from": bad})["message"]
    assert "no field" in app.error("subscribe", stream="trades", fields=["m"])["message"]


def test_merge_starts_with_the_state_at_that_moment(lightstreamer, start_prices):
    lightstreamer.publish("a", n="1", other="x")
    lightstreamer.publish("b", n="10", other="y")
    app = recording(start_prices(STATE + trades(mode="MERGE", items=["a", "b"], fields=["n", "other"])))
    for values in ({"n": "2"}, {"other": "é\n"}, {"n": "3"}):
        lightstreamer.publish("a", values)
    settle(app)
    place = next(event for event in read(app) if event.get("fields", {}).get("n") == "2")["cursor"]
    rest = read(app, since=place)
    assert words(rest) == ["=2", "=10", "2", "3"]
    assert (rest[-1]["fields"], rest[-1]["changed"]) == ({"n": "3", "other": "é\n"}, ["n"])
    assert words(read(app, since=place, items=["a"], fields=["n"])) == ["=2", "3"]


def test_a_command_table_is_right_from_every_place_and_across_a_crash(lightstreamer, start_prices):
    def change(operation, key, qty=None):
        lightstreamer.publish("book", key=key, command=operation, qty=qty)

    change("ADD", "a", "1")
    daemon = start_prices(STATE + trades(mode="COMMAND", items=["book"], fields=["key", "command", "qty"]))
    app = recording(daemon)
    for step in (("ADD", "b", "2"), ("UPDATE", "a", "3"), ("ADD", "c", "4"), ("DELETE", "b")):
        change(*step)
    written(app)
    kill(daemon, lightstreamer)
    change("DELETE", "c")
    daemon.start()
    app = recording(daemon)
    for event in read(app):
        assert table(app, read(app, since=event["cursor"])[0]["sub"]) == {"a": {"qty": "3"}}, event
    change("UPDATE", "a", "5")
    settle(app)
    app.ok("subscribe", stream="trades")
    change("UPDATE", "a", "6")
    assert app.event("update", lambda event: event["fields"]["qty"] == "6")["fields"]["command"] == "UPDATE"


@pytest.mark.parametrize(("mode", "expected"), [("DISTINCT", []), ("MERGE", ["=7"])])
def test_downtime_is_a_gap_and_a_new_snapshot_is_no_new_event(lightstreamer, start_prices, mode, expected):
    daemon = start_prices(STATE + trades(mode=mode, items=["trades", "other"], snapshot=True))
    app = recording(daemon)
    lightstreamer.publish("trades", n="1")
    lightstreamer.publish("other", n="6")
    written(app)
    before = read(app)
    kill(daemon, lightstreamer)
    lightstreamer.publish("other", n="7")
    daemon.start()
    app = recording(daemon)
    lightstreamer.publish("trades", n="2")
    settle(app)
    after = read(app)[len(before) :]
    assert words(after) == ["gap restart", *expected, "2"]
    assert [event["state"] for event in after if "state" in event] == ["stale", "live"]


def test_each_protocol_across_a_crash(upstream, start_daemon):
    keys = (
        {"items": ["news"], "fields": ["text"], "mode": "RAW"}
        if upstream.protocol == "lightstreamer"
        else {"channel": "news"}
    )
    daemon = start_daemon(STATE + upstream.table() + stream_table("trades", server="feed", **keys))
    app = recording(daemon, pings=False)
    app.ok("subscribe", stream="trades", consumer="bot")
    upstream.assert_delivers(app, "one")
    daemon.stop(signal.SIGKILL)
    if upstream.protocol == "lightstreamer":
        upstream.server.configure(one_session_per_user=False)
    upstream.publish("two")
    daemon.start()
    app = recording(daemon, pings=False)
    sub = app.ok("subscribe", stream="trades", consumer="bot")["sub"]
    upstream.assert_delivers(app, "three")
    assert words(app.seen(sub=sub)) == ["one", "two" if upstream.protocol == "ably" else "gap restart", "three"]


def test_a_refused_stream_keeps_trying(lightstreamer, start_prices):
    lightstreamer.configure(item_errors={"trades": (-3, "Not now")})
    app = start_prices(STATE + trades()).app()
    app.ok("subscribe", stream="trades")
    app.event("subscription", lambda event: event.get("error"), state="pending")
    assert described(app)["error"]["code"] == "refused"
    lightstreamer.configure(item_errors={})
    app.event("subscription", state="live")


def test_a_reload_changes_and_removes_a_stream_and_only_a_purge_deletes(lightstreamer, start_prices):
    daemon = start_prices(STATE + trades())
    app, reader = recording(daemon), daemon.app()
    reader.ok("subscribe", stream="trades")
    lightstreamer.publish("trades", n="1", m="a")
    reader.event("update")
    daemon.reload_with('fields = ["n"]', 'fields = ["m", "n"]')
    reader.event("gap")
    settle(app)
    lightstreamer.publish("trades", n="2", m="b")
    assert reader.event("update")["fields"] == {"m": "b", "n": "2"}
    expected = [{"m": None, "n": "1"}, {"m": "b", "n": "2"}]
    assert [event["fields"] for event in read(app) if "fields" in event] == expected
    daemon.reload_with('mode = "DISTINCT"', 'mode = "RAW"')
    assert words(read(app, "trades~1")) == ["1", "gap reconnect", "2"]
    daemon.reload_with(trades(mode="RAW", fields=["m", "n"]), "")
    wait_until(lambda: not any(entry["unwritten"] for entry in app.ok("streams")["streams"]), "the commit")
    crash(daemon, lightstreamer)
    app = daemon.app()
    assert [(entry["name"], entry["configured"]) for entry in app.ok("streams")["streams"]] == [
        ("trades", False),
        ("trades~1", False),
    ]
    assert words(read(app, "trades~1")) == ["1", "gap reconnect", "2"]
    app.ok("purge", stream="trades~1")
    crash(daemon, lightstreamer)
    assert [entry["name"] for entry in daemon.app().ok("streams")["streams"]] == ["trades"]


@pytest.mark.parametrize(("wide", "narrow"), [('["trades", "other"]', '["trades"]'), ('["n", "m"]', '["n"]')])
def test_a_name_that_is_removed_and_added_again_leaves_gaps_and_no_wrong_value(
    lightstreamer, start_prices, wide, narrow
):
    daemon = start_prices("maxKeptEvents = 1\n" + STATE + trades(items=["trades", "other"], fields=["n", "m"]))
    app = recording(daemon)
    sub = distinct(app, "trades other", "n m")

    def publish(n):
        lightstreamer.publish("other", n=n, m=n)
        cursor = app.event("update", sub=sub)["cursor"]
        written(app)
        return cursor

    cursor = publish("1")
    daemon.reload_with(wide, narrow)
    # More than the daemon keeps in memory.
    for _ in range(2):
        publish("2")
    assert words(read(app))[:2] == ["1", "gap reconnect"]
    daemon.reload_with(narrow, wide)
    for n in ("3", "4"):
        publish(n)
    # Whether the last event in between is there depends on what the daemon still had in memory.
    assert [word for word in words(read(app)) if word != "2"] == ["1", "gap reconnect", "gap reconnect", "3", "4"]
    bot = daemon.app()
    distinct(bot, "trades other", "n m", since=cursor)
    bot.event("update", fields={"n": "4", "m": "4"})
    first, *rest = words(bot.seen())
    assert first.startswith("gap")
    assert [word for word in rest if word not in ("2", "gap reconnect")] == ["3", "4"]
    assert all(update["fields"]["m"] for update in bot.seen("update"))


def test_since_uses_the_stream_that_reaches_furthest_and_gives_no_needless_gap(lightstreamer, start_prices):
    daemon = start_prices("maxKeptEvents = 2\n" + STATE + trades())
    app = recording(daemon)
    distinct(app)
    lightstreamer.publish_all("trades", numbered(0, 6))
    cursor = app.event("update")["cursor"]
    written(app)
    daemon.reload_with(trades(), trades().replace("streams.trades", "streams.newer") + trades())
    written(recording(daemon, "newer"), "newer")
    crash(daemon, lightstreamer)
    recording(daemon)
    distinct(bot := daemon.app(), since=cursor)
    bot.event("gap")
    lightstreamer.publish("trades", n="6")
    bot.event("update", fields={"n": "6"})
    assert words(bot.seen()) == [*counted(1, 6), "gap restart", "6"]


def test_size_and_age_limit_a_stream_but_not_its_state(lightstreamer, start_prices):
    daemon = start_prices(
        STATE
        + trades(
            mode="MERGE", items=["trades", "quiet"], fields=["n", "pad"], keepSize="64KiB", maxFrequency="unfiltered"
        )
    )
    app = recording(daemon)
    lightstreamer.publish("quiet", n="-1")
    lightstreamer.publish_all("trades", [{"n": str(n), "pad": str(n) * 50} for n in range(2000)])
    written(app)
    wait_until(lambda: described(app)["size"] <= 64 << 10, "the deletion")
    kept = words(read(app))
    first = int(kept[2])
    assert 1500 < first < 1800
    assert kept == [f"={first - 1}", "=-1", *counted(first, 2000)]
    daemon.reload_with('keepSize = "64KiB"', 'keepFor = "200ms"')
    wait_until(lambda: described(app)["events"] == 0, "the expiry")
    assert words(read(app, start="1h")) == ["gap expired", "=1999", "=-1"]


def test_an_ordinary_since_is_served_from_the_journal_also_after_a_crash(lightstreamer, start_prices):
    daemon = start_prices("maxKeptEvents = 5\n" + STATE + trades(items=["trades", "other"], fields=["n", "m"]))
    app = recording(daemon)
    with daemon.app() as bot:
        distinct(bot)
        lightstreamer.publish("trades", n="0")
        cursor = bot.event("update")["cursor"]
    lightstreamer.publish_all("trades", numbered(1, 150))
    lightstreamer.publish("other", n="-1")
    written(app)
    with daemon.app() as bot:
        sub = distinct(bot, since=cursor)
        lightstreamer.publish("trades", n="150")
        updates = bot.events(150, "update", sub=sub)
        assert numbers(updates) == list(range(1, 151))
        assert (len(bot.drain("subscription")), bot.drain("gap")) == (0, [])
    written(app)
    crash(daemon, lightstreamer)
    app, bot = recording(daemon), daemon.app()
    lightstreamer.publish_all("trades", numbered(151, 170))
    settle(app)
    sub = distinct(bot, since=updates[99]["cursor"])
    bot.event("update", lambda event: event["fields"] == {"n": "169"})
    assert words(bot.seen(sub=sub)) == [*counted(101, 151), "gap restart", *counted(151, 170)]


@pytest.mark.parametrize("protocol", ["ably"])
def test_an_ordinary_since_reaches_further_than_the_servers_history(upstream, start_daemon):
    daemon = start_daemon(
        "maxKeptEvents = 2\n" + STATE + upstream.table() + stream_table("trades", server="feed", channel="news")
    )
    app = recording(daemon, pings=False)
    upstream.subscribe(app)
    for n in range(10):
        upstream.publish(str(n))
    cursor = app.events(10, "message")[2]["cursor"]
    upstream.server.forget_history("news")
    sub = upstream.subscribe(bot := daemon.app(), since=cursor)
    upstream.assert_delivers(bot, "10")
    assert words(bot.seen(sub=sub)) == counted(3, 11)


@pytest.mark.skipif(os.geteuid() != 0, reason="only root can connect as another user")
def test_access_rules_and_owners(start_prices, folder):
    rule = {"user": 65534, "grant": ["subscribe"], "patterns": ["trades"]}
    daemon = start_prices(STATE + trades(items=["trades", "secret"]), allow=[rule])
    for path, mode in ((folder, 0o755), (daemon.folder, 0o755), (daemon.socket_path, 0o666)):
        path.chmod(mode)
    recording(daemon).ok("subscribe", stream="trades", consumer="roots")
    with as_nobody():
        app = daemon.app()
    assert app.error("subscribe", stream="trades")["code"] == "forbidden"
    assert app.error("subscribe", stream="trades", items=["trades"], consumer="roots")["code"] == "forbidden"
    assert app.error("consumer-remove", stream="trades", consumer="roots")["code"] == "forbidden"
    assert app.error("purge", stream="trades")["code"] == "forbidden"
    assert (app.ok("streams")["streams"], app.ok("consumers")["consumers"]) == ([], [])
    sub = app.ok("subscribe", stream="trades", items=["trades"])["sub"]
    daemon.reload_with('"patterns" = ["trades"]', '"patterns" = ["other"]')
    assert app.event("subscription", sub=sub, state="failed")["error"]["code"] == "forbidden"


@pytest.mark.parametrize(
    ("config", "cause"),
    [
        (STATE + trades(server="price"), 'stream "trades": "server" cannot be "price"'),
        (STATE + trades(keepfor="1d"), ':7: stream "trades": unknown key "keepfor"'),
        (STATE + trades(mode="MERGE", snapshot=False), "cannot know its state"),
        (STATE + trades(since="a.1.1"), "for the readers"),
        (STATE + stream_table("news", server="prices", channel="news"), "has no channels"),
    ],
)
def test_a_bad_stream_is_refused_with_its_cause(folder, config, cause):
    (folder / "c.toml").write_text(
        config + '[servers.prices]\nprotocol = "lightstreamer"\naddress = "http://127.0.0.1:1"\n'
    )
    result = run("rtproxyd", "--check", "--config", folder / "c.toml")
    assert result.returncode == 78
    assert cause in result.stderr


def test_a_stream_needs_a_folder_which_only_the_unit_may_supply(folder):
    (folder / "c.toml").write_text(
        trades() + '[servers.prices]\nprotocol = "lightstreamer"\naddress = "http://127.0.0.1:1"\n'
    )
    checked = run("rtproxyd", "--check", "--config", folder / "c.toml")
    assert (checked.returncode, "stateDirectory" in checked.stdout) == (0, True)
    started = run("rtproxyd", "--config", folder / "c.toml", "--socket", folder / "s.sock")
    assert (started.returncode, "stateDirectory" in started.stderr) == (78, True)
