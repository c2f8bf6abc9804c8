"""A disk that is full, stalled or damaged costs journal events, says so, and spares the live feed."""

import contextlib
import sqlite3
import subprocess
from pathlib import Path

import pytest
from harness import run, wait_until
from harness.metrics import counts
from harness.tables import distinct, numbered, numbers, settle
from journal_steps import STATE, counted, described, read, recording, trades, words, written


@pytest.fixture
def faults(folder):
    """The environment in which a file "full", "stalled" or "unsynced" in `folder` is that fault."""
    library = folder / "faults.so"
    subprocess.run(["cc", "-shared", "-fPIC", "-o", library, Path(__file__).with_name("disk_faults.c")], check=True)
    return {"LD_PRELOAD": str(library), "DISK_FAULTS": str(folder)}


def health(app):
    return app.ok("status")["journal"]


@contextlib.contextmanager
def opened(daemon):
    with contextlib.closing(sqlite3.connect(daemon.folder / "state/journal.db")) as database, database:
        yield database


@pytest.mark.parametrize(("fault", "cause"), [("full", "full"), ("stalled", "not answered")])
def test_a_short_fault_loses_nothing(lightstreamer, start_prices, faults, folder, fault, cause):
    daemon = start_prices(STATE + trades(), env=faults)
    app, bot = recording(daemon), daemon.app()
    bot.ok("subscribe", stream="trades", consumer="bot")
    bot.event("subscription", state="live")
    distinct(app)
    (folder / fault).touch()
    lightstreamer.publish_all("trades", numbered(0, 50))
    assert numbers(app.events(50, "update")) == list(range(50))
    assert bot.event("subscription", state="stale")["error"]["code"] == "disk"
    assert (health(app)["state"], bot.drain("update")) == ("failing", [])
    assert cause in health(app)["error"]["message"]
    (folder / fault).unlink()
    assert numbers(bot.events(50, "update")) == list(range(50))
    assert (bot.seen("subscription")[-1]["state"], health(app)["state"]) == ("live", "ok")


def test_a_long_fault_leaves_a_counted_gap(lightstreamer, start_prices, faults, folder):
    daemon = start_prices(
        'maxMemory = "8MiB"\nclientBuffer = "64KiB"\n' + STATE + trades(fields=["n", "pad"]), env=faults
    )
    app = recording(daemon)
    distinct(app)
    (folder / "full").touch()
    for start in range(0, 1000, 100):
        lightstreamer.publish_all("trades", [{"n": str(n), "pad": str(n) * 400} for n in range(start, start + 100)])
        assert numbers(app.events(100, "update")) == list(range(start, start + 100))
    during = app.seen("update")[-1]["time"]
    assert counts(app, "gaps_total", "reason") == {"disk": 1}
    (folder / "full").unlink()
    assert read(app, until=during)[-1]["error"]["code"] == "disk"
    written(app)
    events = read(app)
    gap = next(event for event in events if event["event"] == "gap")
    assert words(events) == [*counted(0, 1000 - gap["lost"]), "gap disk"]
    assert described(app)["lost"] == gap["lost"]


def test_a_disk_that_is_full_from_the_start(lightstreamer, start_prices, faults, folder):
    (folder / "full").touch()
    daemon = start_prices(STATE + trades(), env=faults)
    app = daemon.app()
    distinct(app)
    lightstreamer.publish("trades", n="1")
    app.event("update")
    assert health(app)["state"] == "failing"
    (folder / "full").unlink()
    recording(daemon)
    lightstreamer.publish("trades", n="2")
    written(app)
    assert words(read(app)) == ["2"]


def test_a_damaged_file_is_set_aside(lightstreamer, start_prices):
    daemon = start_prices(STATE + trades())
    written(recording(daemon))
    daemon.stop()
    (daemon.folder / "state/journal.db").write_bytes(b"damage" * 2000)
    daemon.start()
    app = recording(daemon)
    (aside,) = health(app)["setAside"]
    assert (daemon.folder / "state" / aside).read_bytes() == b"damage" * 2000
    assert words(read(app, start="now", consumer="bot")) == ["gap disk"]
    lightstreamer.publish("trades", n="1")
    settle(app)
    assert words(read(app)) == ["gap disk", "1"]


def test_a_journal_that_is_deleted_begins_again(lightstreamer, start_prices):
    daemon = start_prices(STATE + trades())
    app = recording(daemon)
    app.ok("subscribe", stream="trades", consumer="bot")
    app.event("subscription", state="live")
    written(app)
    for file in (daemon.folder / "state").iterdir():
        file.unlink()
    lightstreamer.publish("trades", n="1")
    app.event("gap", reason="disk")
    recording(daemon)
    lightstreamer.publish("trades", n="2")
    app.event("update", fields={"n": "2"})


@pytest.mark.parametrize("victim", ["5", "1999"])
def test_a_changed_byte_is_a_gap_and_never_a_wrong_value(lightstreamer, start_prices, victim):
    daemon = start_prices(STATE + trades(fields=["n", "pad"]))
    app = recording(daemon)
    lightstreamer.publish_all("trades", [{"n": str(n), "pad": f"<{n}>" * 50} for n in range(2000)])
    written(app)
    daemon.stop()
    damage(daemon, f"<{victim}>")
    daemon.start()
    app = recording(daemon)
    lightstreamer.publish("trades", n="2000")
    settle(app)
    told = words(read(app))
    cut = told.index("gap disk")
    assert victim not in told
    assert (told[:cut], told[-1]) == (counted(0, cut), "2000")


def damage(daemon, text):
    """Changes that text on the disk of a stopped daemon."""
    with opened(daemon) as database:
        for row, records in database.execute("SELECT rowid, records FROM batches").fetchall():
            changed = records.replace(text.encode(), b"?" * len(text))
            database.execute("UPDATE batches SET records = ? WHERE rowid = ?", (changed, row))


@pytest.fixture
def after_damage(lightstreamer, start_prices, faults):
    """A daemon whose stream has lost its last event, and has since recorded the event 1."""
    daemon = start_prices('maxMemory = "8MiB"\n' + STATE + trades(fields=["n", "pad"], snapshot=True), env=faults)
    app = recording(daemon)
    lightstreamer.publish("trades", n="victim")
    written(app)
    daemon.stop()
    damage(daemon, "victim")
    daemon.start()
    app = recording(daemon)
    lightstreamer.publish("trades", n="1")
    written(app)
    return daemon


def test_after_damage_a_reload_that_changes_nothing_leaves_no_gap(lightstreamer, after_damage):
    app = after_damage.app()
    app.ok("reload")
    lightstreamer.publish("trades", n="2")
    written(app)
    assert words(read(app))[-2:] == ["1", "2"]


def test_after_damage_a_changed_stream_still_goes_on_from_its_last_event(lightstreamer, after_damage, folder):
    """While the disk is too far behind, the new subscription is not made, and the event 20 is only in the cache."""
    app = after_damage.app()
    (folder / "full").touch()
    for n in range(2, 20):
        lightstreamer.publish("trades", n=str(n), pad=f"{n:2}" * 32_000)
        settle(app)
    after_damage.reload_with("snapshot = true", 'snapshot = true\nstaleAfter = "1h"')
    lightstreamer.publish("trades", n="20", pad="")
    settle(app)
    (folder / "full").unlink()
    app.ok("subscribe", stream="trades", fields=["n"], **{"from": "start"})
    app.event("update", fields={"n": "20"})
    assert numbers(app.seen("update")) == list(range(1, 21))


@pytest.mark.parametrize("fault", ["unsynced", "full"])
def test_events_whose_deletion_fails_count_as_expired_and_go_later(lightstreamer, start_prices, faults, folder, fault):
    daemon = start_prices(STATE + trades(fields=["n", "pad"], keepSize="2MiB"), env=faults)
    app = recording(daemon)
    read(app, consumer="bot")
    lightstreamer.publish_all("trades", [{"n": str(n), "pad": f"<{n}>" * 100} for n in range(1000)])
    written(app)
    (folder / fault).touch()
    daemon.reload_with("2MiB", "64KiB")
    wait_until(lambda: health(app)["state"] == "failing", "the deletion to fail")
    wait_until(lambda: app.ok("consumers")["consumers"][0]["expired"], "the consumer to have expired")
    (folder / fault).unlink()
    lightstreamer.publish("trades", n="1000")
    wait_until(lambda: health(app)["state"] == "ok" and written(app)["size"] <= 64 << 10, "the deletion")
    assert "0" not in words(read(app))


def test_a_newer_format_is_left_alone(start_prices):
    daemon = start_prices(STATE + trades())
    written(recording(daemon))
    daemon.stop()
    with opened(daemon) as database:
        database.execute("PRAGMA user_version = 2")
    before = (daemon.folder / "state/journal.db").read_bytes()
    daemon.start()
    app = daemon.app()
    assert "has format 2" in app.error("subscribe", stream="trades")["message"]
    distinct(app)
    assert (daemon.folder / "state/journal.db").read_bytes() == before


def test_a_second_daemon_on_the_folder_refuses_to_start(start_prices, folder):
    daemon = start_prices(STATE + trades())
    result = run("rtproxyd", "--config", daemon.config_path, "--socket", folder / "other.sock")
    assert (result.returncode, "another rtproxyd is using" in result.stderr) == (1, True)
