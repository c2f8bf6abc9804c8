"""Readers that come in over HTTP, beside those of NATS's WebSocket listener."""

import resource
import time
from dataclasses import replace

from bench.feeds import Feed, tables
from bench.feeds.quotes import plain
from bench.programs import Door
from bench.rig import BURST, Rig, Shape
from bench.rows import Figures, Measure, Pace, Row, quote_feed, throughput

EACH = "KiB each"
# The daemon lets HTTP clients have two thirds of its descriptors, and its own are among those.
_IDLE_READERS = min(10_000, resource.getrlimit(resource.RLIMIT_NOFILE)[1] // 3 * 2 - 100)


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
    # The rows with TLS are smaller, since their handshakes take far longer than what is measured.
    "wss-100": _row(100, Door.TLS, throughput),
}
IDLE_BROWSER_ROWS = {
    name: replace(_row(1000 if door is Door.TLS else _IDLE_READERS, door, _idle_memory), is_repeated=False)
    for name, door in (("ws-idle", Door.WEBSOCKET), ("sse-idle", Door.EVENTS), ("wss-idle", Door.TLS))
}
