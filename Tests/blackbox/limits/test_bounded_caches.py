"""No server can make a cache grow without end, and a cache that is too large fails only its own subscribers."""

import pytest
from budget import MIB, capped
from harness.tables import command, distinct, merge, numbered, numbers, settle, subscription_error
from standins.ably.model import Action
from standins.databridges.message import Kind, Message

CHANNELS = pytest.mark.parametrize("protocol", ["ably", "databridges"])
CACHE_LIMITS = pytest.mark.parametrize("limit", ["maxCacheEntries = 100", 'maxCacheSize = "1600KiB"'])
FILLER = "x" * 10_000


def rows(start, stop, operation="ADD"):
    return [{"key": f"k{n}", "command": operation, "qty": f"{n}{FILLER}"} for n in range(start, stop)]


def assert_fails_at_the_limit(app, sub):
    error = app.event("subscription", sub=sub, state="failed")["error"]
    assert error["code"] == "limit"
    assert "maxCache" in error["message"]


@CACHE_LIMITS
def test_command_rows(lightstreamer, start_prices, limit):
    daemon = start_prices(limit)
    app, neighbour = daemon.app(), daemon.app()
    sub = command(app)
    merge(neighbour)
    with capped(daemon, 16):
        lightstreamer.publish_all("book", rows(0, 100))
        app.events(100, "update")
        assert len(app.ok("get", server="prices", items=["book"], fields=["key"], mode="COMMAND")["updates"]) == 100
        lightstreamer.publish_all("book", rows(100, 3000))
        assert_fails_at_the_limit(app, sub)
        # Now the same rows come as a snapshot.
        assert_fails_at_the_limit(app, command(app, live=False))
        lightstreamer.publish("item", n="unharmed")
        neighbour.event("update", fields={"n": "unharmed"})
    assert not neighbour.seen("gap")


@CACHE_LIMITS
def test_deleted_rows_do_not_count(lightstreamer, start_prices, limit):
    daemon = start_prices(limit)
    app = daemon.app()
    command(app)
    with capped(daemon, 10):
        for start in range(0, 2000, 100):
            lightstreamer.publish_all("book", rows(start, start + 100))
            lightstreamer.publish_all(
                "book", [{"key": f"k{n}", "command": "DELETE"} for n in range(start, start + 100)]
            )
            app.events(200, "update")


@CACHE_LIMITS
def test_a_distinct_snapshot(lightstreamer, start_prices, limit):
    lightstreamer.configure(distinct_snapshot_length=1000)
    lightstreamer.publish_all("short", numbered(0, 100, filler=FILLER))
    lightstreamer.publish_all("long", [{"n": str(n), "filler": f"{n}{FILLER * 3}"} for n in range(1000)])
    daemon = start_prices(limit)
    app = daemon.app()
    # Up to 4 MiB of a link's input may wait for its turn.
    with capped(daemon, 16 + 4):
        distinct(app, "short", "n filler", snapshot=True)
        assert numbers(app.events(100, "update")) == list(range(100))
        assert_fails_at_the_limit(app, distinct(app, "long", "n filler", snapshot=True, live=False))


def test_a_group_that_the_server_expands(lightstreamer, start_prices):
    lightstreamer.configure(groups={str(size): [f"i{n}" for n in range(size)] for size in (100, 101, 20_000)})
    daemon = start_prices("maxCacheEntries = 100")
    app = daemon.app()
    with capped(daemon, 8):
        app.subscribe("prices", group="100", fields=["n"])
        for group in ("101", "20000"):
            assert subscription_error(app, group=group, fields=["n"])["code"] == "limit"


def enter(upstream, start, stop):
    if upstream.protocol == "ably":
        upstream.server.limits.max_members = stop
        for n in range(start, stop):
            upstream.server.presence("prs:room", f"m{n}", data=FILLER)
        return
    [session] = upstream.server.router.sessions.values()
    seat = session.seats["prs:room"]
    for n in range(start, stop):
        joined = Message(Kind.JOINED, sid=seat.sid, fenceid="prs:room", sourceid=f"s{n}#py###m{n}", sourceip=FILLER)
        upstream.server.run(session.emit, joined)


@CHANNELS
@CACHE_LIMITS
def test_presence_sets(upstream, start_daemon, limit):
    daemon = start_daemon(f"{limit}\n{upstream.table()}")
    app, neighbour = daemon.app(), daemon.app()
    sub = upstream.subscribe(app, "prs:room", presence=True)
    upstream.subscribe(neighbour)
    with capped(daemon, 12):
        enter(upstream, 0, 100)
        app.events(100, "presence")
        assert not app.drain("subscription", state="failed")
        enter(upstream, 100, 2000)
        assert_fails_at_the_limit(app, sub)
        upstream.assert_delivers(neighbour)


@pytest.mark.parametrize("protocol", ["ably"])
def test_a_presence_sync_that_never_ends(upstream, start_daemon):
    daemon = start_daemon(f"maxCacheEntries = 100\n{upstream.table()}")
    app = daemon.app()
    sub = upstream.subscribe(app, "room", presence=True)
    with capped(daemon, 8):
        for n in range(1500):
            # Those who leave during a sync are remembered until it ends.
            leaver = {"action": 3, "clientId": f"m{n}", "connectionId": "c", "data": FILLER}
            upstream.server.inject(
                {"action": Action.SYNC, "channel": "room", "channelSerial": f"s:{n}", "presence": [leaver]}
            )
        assert_fails_at_the_limit(app, sub)


def publish_numbered(upstream, app, count, filler=""):
    """Returns the cursor of each event."""
    cursors = []
    for start in range(0, count, 100):
        batch = range(start, min(start + 100, count))
        for n in batch:
            upstream.publish(f"{n} {filler}")
        cursors += [event["cursor"] for event in app.events(len(batch), None, lambda event: "cursor" in event)]
    return cursors


@CHANNELS
@pytest.mark.parametrize(("filler", "count", "kept"), [("", 1100, 1000), (FILLER, 500, 95)], ids=["count", "bytes"])
def test_kept_messages(upstream, start_daemon, filler, count, kept):
    daemon = start_daemon(upstream.table())
    app, late = daemon.app(), daemon.app()
    upstream.subscribe(app)
    with capped(daemon, 8):
        cursors = publish_numbered(upstream, app, count, filler)
        sub = upstream.subscribe(late, since=cursors[-kept - 1])
        assert [event["cursor"] for event in late.events(kept, "message", sub=sub)] == cursors[-kept:]
        assert not late.drain("gap")
        # Only the first three parts of a cursor, since the rest would lead into the server's history.
        upstream.subscribe(late, since=".".join(cursors[-kept - 15].split(".")[:3]))
        late.event("gap", reason="expired")


@pytest.mark.parametrize("protocol", ["databridges"])
def test_a_rewind_far_past_the_buffer_gives_what_is_kept(upstream, start_daemon):
    daemon = start_daemon(f"maxKeptEvents = 50\n{upstream.table()}")
    app, late = daemon.app(), daemon.app()
    upstream.subscribe(app)
    cursors = publish_numbered(upstream, app, 200)
    with capped(daemon, 4):
        upstream.subscribe(late, rewind=1_000_000)
        assert [event["cursor"] for event in late.events(50, "message")] == cursors[-50:]


def test_the_kept_events_of_all_streams_share_total_buffer(lightstreamer, start_prices):
    daemon = start_prices('totalBuffer = "4MiB"')
    app = daemon.app()
    items = [f"stream{n}" for n in range(40)]
    distinct(app, " ".join(items), "n")
    with capped(daemon, 12):
        for item in items:
            lightstreamer.publish_all(item, [{"n": f"{n}{FILLER}"} for n in range(80)])
            app.events(80, "update")
    assert MIB < app.ok("status")["buffered"] <= 4 * MIB


def test_events_that_max_frequency_delays(lightstreamer, start_prices):
    daemon = start_prices('clientBuffer = "1MiB"')
    eager, patient = daemon.app(), daemon.app()
    distinct(eager)
    distinct(patient, maxFrequency=1)
    with capped(daemon, 12):
        for start in range(0, 3000, 50):
            lightstreamer.publish_all("trades", [{"n": f"{n}{FILLER}"} for n in range(start, start + 50)])
            eager.events(50, "update")
        settle(eager)
    assert not eager.seen("gap")
