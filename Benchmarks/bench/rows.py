"""The measurements. Each starts its program afresh and returns named figures."""

import statistics
import time
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

from bench.feeds import WINDOW, Feed, peers, quotes, tables
from bench.programs import PEERS, PROGRAMS
from bench.rig import BURST, Rig, Shape

Figures = dict[str, float]
Results = dict[str, dict[str, Figures]]
"""By row and program."""

EFFICIENCY = "millions per CPU second"
IDLE_SECONDS = 5


@dataclass(frozen=True)
class Pace:
    seconds: float
    window: int = WINDOW
    burst: int = BURST


Measure = Callable[[Rig, Pace], Figures]


def throughput(rig: Rig, pace: Pace) -> Figures:
    rig.join()
    warm_up = rig.feed(BURST)
    # A single window to 1,000 readers would keep the slowest program busy for half a minute.
    affordable = round(3 * pace.seconds * warm_up.updates / warm_up.cpu_seconds)
    step = rig.feed(
        max(affordable, BURST) if affordable < WINDOW // 2 else 100_000_000, pace.seconds, pace.window, pace.burst
    )
    return {
        EFFICIENCY: step.deliveries / step.cpu_seconds / 1e6,
        "millions per second": step.deliveries / step.seconds / 1e6,
        "peak MiB": rig.mebibytes("VmHWM"),
    }


def latency(rig: Rig, pace: Pace) -> Figures:
    rig.join()
    rig.latency(200, pace.seconds)
    percentiles = statistics.quantiles(rig.latency(20_000, 2 * pace.seconds).microseconds, n=100)
    return {"median µs": percentiles[49], "p99 µs": percentiles[98]}


def idle(rig: Rig, pace: Pace) -> Figures:
    rig.join()
    rig.feed(WINDOW)
    time.sleep(0.5)
    before = rig.wake_ups()
    time.sleep(IDLE_SECONDS)
    return {"wake-ups": rig.wake_ups() - before, "MiB": rig.mebibytes("VmRSS")}


def life_cycle(updates: int) -> Measure:
    def measure(rig: Rig, pace: Pace) -> Figures:
        at_rest = rig.mebibytes("RssAnon")
        joining = rig.join().cpu_seconds
        feeding = rig.feed(updates).cpu_seconds
        before = rig.cpu_seconds()
        rig.leave()
        leaving = rig.cpu_seconds() - before
        return {
            "subscribe ms": joining * 1000,
            "feed ms": feeding * 1000,
            "leave ms": leaving * 1000,
            "total ms": (joining + feeding + leaving) * 1000,
            "added MiB": rig.mebibytes("VmHWM") - rig.mebibytes("RssFile") - at_rest,
        }

    return measure


def quote_feed(items: int = 100) -> Feed:
    return tables.merge(tables.period(quotes.plain, items))


def line_feed(items: int = 100) -> Feed:
    return peers.lines(tables.period(quotes.plain, items))


def own_fields_feed() -> Feed:
    return tables.own_fields(tables.period(quotes.plain), readers=100)


@dataclass(frozen=True)
class Row:
    title: str
    shape: Shape
    measure: Measure
    programs: tuple[str, ...] = PROGRAMS
    is_repeated: bool = True
    seconds: float = 1.0
    feed: Callable[[], Feed] = quote_feed
    peer_feed: Callable[[], Feed] = line_feed
    baseline: str = ""
    """What Redis does, in a row that is given as a multiple of that."""
    other_shapes: tuple[Shape, ...] = ()
    """Each runs in turn with `shape`, and adds figures under names of its own."""


def _scale(title: str, shape: Shape, items: int, is_repeated: bool = True) -> Row:
    return Row(title, shape, life_cycle(10 * items), ("rtproxyd",), is_repeated, feed=partial(quote_feed, items))


_BROKERS = ("rtproxyd", *PEERS)

FAN_OUT_ROWS = {
    "1": Row("1 reader", Shape(1), throughput),
    "100": Row("100 readers", Shape(100), throughput),
    "1000": Row("1,000 readers", Shape(1000), throughput),
    "own-fields": Row(
        "100 readers, each with fields of its own",
        Shape(100),
        throughput,
        ("rtproxyd", "redis", "valkey", "nats"),
        feed=own_fields_feed,
    ),
    "mixed": Row(
        "Mixed load",
        Shape(1000, 10),
        throughput,
        _BROKERS,
        feed=partial(quote_feed, 1000),
        peer_feed=partial(line_feed, 1000),
    ),
}
REST_ROWS = {
    "latency": Row("Latency", Shape(100), latency),
    "idle": Row("Idle", Shape(1), idle, _BROKERS, is_repeated=False),
}
SCALE_ROWS = {
    "apps": _scale("1,000 apps on the same 100 items", Shape(1000), 100),
    "apps-x10": _scale("10,000 apps on the same 100 items", Shape(10_000), 100, is_repeated=False),
    "items": _scale("1 app on 10,000 items", Shape(1), 10_000),
    "items-x10": _scale("1 app on 100,000 items", Shape(1), 100_000, is_repeated=False),
    "both": _scale("1,000 apps, 10 items each of 10,000", Shape(1000, 10), 10_000),
    "both-x10": _scale("10,000 apps, 10 items each of 100,000", Shape(10_000, 10), 100_000, is_repeated=False),
}
