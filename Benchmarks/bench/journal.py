"""What it costs to store events durably, to read them back, and to find a place among them."""

import statistics
import time
from functools import partial

from bench.feeds import Feed, peers, quotes, tables
from bench.feeds.quotes import LINE_SIZE
from bench.rig import Rig, RigError, Shape, wait_until
from bench.rows import Figures, Pace, Row
from bench.stores import Journal, Line, RedisStream

STORING, CATCHING_UP = "storing", "catching up"
_ITEMS = 100
_BYTES_UNDER_WAY = 4_000_000
_PLACES = 20


def _pour(rig: Rig, store: Journal | RedisStream, stored: int, more: int) -> int:
    """Returns the new total, once it is on disk."""
    rig.pour(more)
    wait_until(lambda: store.has_on_disk(stored + more), "the events to be on disk")
    return stored + more


def _store_and_read(size: int, rig: Rig, pace: Pace) -> Figures:
    rig.pour(0)
    store = Journal(rig.address, _ITEMS) if rig.program == "rtproxyd" else RedisStream(rig.address)
    events, deadline, start = 0, time.monotonic() + pace.seconds, rig.cpu_seconds()
    while time.monotonic() < deadline:
        events = _pour(rig, store, events, _BYTES_UNDER_WAY // size)
    middle = rig.cpu_seconds()
    if (count := store.read_all()) != events:
        raise RigError(f"{events} events were stored, and {count} read")
    return {STORING: events / 1000 / (middle - start), CATCHING_UP: events / 1000 / (rig.cpu_seconds() - middle)}


def _find(journal: Journal, place: Line) -> tuple[Line, float]:
    start = time.perf_counter()
    return journal.first_update(place), (time.perf_counter() - start) * 1000


def _seek(events: int, rig: Rig, pace: Pace) -> Figures:
    rig.pour(0)
    journal, stored, moments = Journal(rig.address, _ITEMS), 0, []
    while stored < events:
        moments.append(time.time_ns() // 1_000_000)
        stored = _pour(rig, journal, stored, min(_BYTES_UNDER_WAY // LINE_SIZE, events - stored))
    waits = []
    for place in range(_PLACES):
        index = place * len(moments) // _PLACES
        first, for_time = _find(journal, {"from": moments[index]})
        second, for_cursor = _find(journal, {"since": first["cursor"]})
        if not moments[index] <= first["time"] <= second["time"] or first["cursor"] == second["cursor"]:
            raise RigError(f"the events from {moments[index]} began with {first} and {second}")
        waits.append((for_time, for_cursor))
    by_time, by_cursor = map(statistics.median, zip(*waits, strict=True))
    return {"a time, ms": by_time, "a cursor, ms": by_cursor, "peak MiB": rig.mebibytes("VmHWM")}


def _feed(mode: str, size: int) -> Feed:
    return tables.stored(tables.period(quotes.mixed(size), _ITEMS), mode)


def _redis_feed(size: int) -> Feed:
    return peers.stored(tables.period(quotes.mixed(size), _ITEMS))


STORE_ROWS = {
    f"journal-{mode.lower()}{suffix}": Row(
        f"{mode}, {amount}",
        Shape(1),
        partial(_store_and_read, size),
        ("rtproxyd", "redis"),
        feed=partial(_feed, mode, size),
        peer_feed=partial(_redis_feed, size),
    )
    for mode in ("MERGE", "DISTINCT")
    for suffix, size, amount in (("", LINE_SIZE, "250 B"), ("-x10", 10 * LINE_SIZE, "2.5 KB"))
}
SEEK_ROWS = {
    name: Row(
        f"Among {events:,} events",
        Shape(1),
        partial(_seek, events),
        ("rtproxyd",),
        is_repeated=False,
        feed=partial(_feed, "MERGE", LINE_SIZE),
    )
    for name, events in (("journal-seek", 1_000_000), ("journal-seek-x10", 10_000_000))
}
