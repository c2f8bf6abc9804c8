"""Counts, never times: what an update costs the real daemon under the benchmark's load, which checks every line."""

import contextlib
import sys
from dataclasses import replace

import pytest
from bench.paths import PATH_ROWS
from bench.rig import Shape, running
from bench.rows import FAN_OUT_ROWS, quote_feed

ROWS = FAN_OUT_ROWS | PATH_ROWS
LIMITS = {
    # The most allocations for each update or request, by the benchmark's name for the row.
    "1": 0.25,
    "100": 0.25,
    "own-fields": 8,
    "accent": 0.25,
    "distinct": 2.5,
    "raw": 2.5,
    "command": 3.5,
    "two-level": 3.5,
    "json-value-small": 0.6,
    "patch": 11,
    "ably": 9,
    "ably-json-small": 13,
    "ably-base64-small": 10,
    "databridges": 6,
    "replay": 3,
    "send-lightstreamer": 26,
    "send-ably": 34,
    "send-databridges": 24,
    "get": 20,
}


@pytest.fixture
def start_counted(tools, folder):
    """`start_counted(feed, shape)` returns a rig, and a function that tells how often its daemon has allocated."""
    if tools.daemon.parent.name == "debug":
        pytest.skip("a debug build allocates in every loop; set RTPROXY_BIN=.build/release")
    counter = folder / "allocations"
    counter.write_bytes(bytes(8))
    env = {"LD_PRELOAD": str(tools.folder / "count-allocations.so"), "ALLOCATION_COUNTER": str(counter)}

    def allocations():
        return int.from_bytes(counter.read_bytes(), sys.byteorder)

    with contextlib.ExitStack() as cleanup:
        yield lambda feed, shape: (cleanup.enter_context(running("rtproxyd", feed, shape, tools, env)), allocations)


def allocations_per_update(start_counted, feed, shape, updates=10_000, burst=500):
    rig, allocations = start_counted(replace(feed, loops=False), shape)
    if feed.recording:
        # A recording does not wait, so all of it is counted, from the subscription on.
        updates, before = feed.recording.count('"snapshot":false'), allocations()
        deliveries = rig.join().deliveries + rig.feed(updates).deliveries
    else:
        rig.join()
        # Each burst waits for the last, so the number of turns hardly depends on the machine's load.
        rig.feed(2000, window=burst, burst=burst)
        before = allocations()
        deliveries = rig.feed(updates, window=burst, burst=burst).deliveries
    items = len(feed.snapshots)
    assert deliveries == updates * shape.readers * (shape.items_per_reader or items) // items
    return (allocations() - before) / updates


@pytest.mark.parametrize("name", LIMITS)
def test_allocations_in_a_burst(start_counted, name):
    count = allocations_per_update(start_counted, ROWS[name].feed(), ROWS[name].shape)
    assert count < LIMITS[name]


def test_readers_with_items_of_their_own_allocate_next_to_nothing(start_counted):
    assert allocations_per_update(start_counted, quote_feed(), Shape(100, 10)) < 0.25  # Usually 0.05.


def test_a_lone_update_allocates_nothing_for_each_reader(start_counted):
    assert allocations_per_update(start_counted, quote_feed(), Shape(50), updates=500, burst=1) < 5  # Usually 2.


def test_a_snapshot_line_is_not_built_from_scratch_for_each_app(start_counted):
    rig, allocations = start_counted(quote_feed(), Shape(200))
    before = allocations()
    rig.join()
    # An app's place at an item is an object, so less than one would mean that the counter is blind.
    assert 1 < (allocations() - before) / (200 * 100) < 3.5  # Usually 2.3.
