"""Readers that come in over HTTP, beside those of NATS's WebSocket listener."""

import time
from dataclasses import replace

from bench.feeds import Feed, tables
from bench.feeds.quotes import plain
from bench.programs import Door
from bench.rig import BURST, Rig, Shape
from bench.rows import Figures, Measure, Pace, Row, quote_feed, throughput

EACH = "KiB each"


def _idle_memory(rig: Rig, pace: Pace) -> Figures:
    """Each reader has had an update of each item, so that whatever writing allocates is counted."""
    at_rest = rig.mebibytes("RssAnon")
    rig.join()
    readers = rig.feed(BURST).deliveries / BURST
    time.sleep(0.5)
    return {EACH: (rig.mebibytes("RssAnon") - at_rest) * 1024 / readers}


def feed_for(door: Door) -> Feed:
    return tables.event_stream(tables.period(plain)) if door is Door.EVENTS else quote_feed()


def _row(readers: int, door: Door, measure: Measure) -> Row:
    title = f"{readers:,} reader{'s' if readers > 1 else ''}, {door.value}"
    return Row(title, Shape(readers, door=door), measure, ("rtproxyd", "nats"), feed=lambda: feed_for(door))


BROWSER_ROWS = {
    "ws-1": _row(1, Door.WEBSOCKET, throughput),
    "ws-100": _row(100, Door.WEBSOCKET, throughput),
    "ws-1000": _row(1000, Door.WEBSOCKET, throughput),
    "sse-1000": _row(1000, Door.EVENTS, throughput),
    "wss-1000": _row(1000, Door.TLS, throughput),
}
IDLE_BROWSER_ROWS = {
    name: replace(_row(readers, door, _idle_memory), is_repeated=False)
    for name, readers, door in (
        ("ws-idle", 10_000, Door.WEBSOCKET),
        ("sse-idle", 10_000, Door.EVENTS),
        # A WebSocket over TLS takes three of the daemon's descriptors.
        ("wss-idle", 5000, Door.TLS),
    )
}
