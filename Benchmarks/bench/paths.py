"""What one event costs on each path through the daemon, beside what Redis spends on the nearest thing it does."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial

from bench.feeds import Feed, channels, payloads, peers, quotes, requests, tables, window_for
from bench.feeds.quotes import LINE_SIZE, Rows
from bench.rig import Rig, Shape, Step
from bench.rows import Figures, Pace, Row

COST = "µs"


def warm_up(rig: Rig, pace: Pace, size: int, is_lone: bool = False) -> Callable[[], Step]:
    """Has the readers join and take a window of events of that size. Returns the run that is to be measured."""
    window = 1 if is_lone else min(pace.window, window_for(size))
    burst = max(1, min(pace.burst, window // 20))
    rig.join()
    rig.feed(window, window=window, burst=burst)
    return partial(rig.feed, 1_000_000_000, pace.seconds, window, burst)


def _cost(size: int, is_lone: bool, rig: Rig, pace: Pace) -> Figures:
    step = warm_up(rig, pace, size, is_lone)()
    return {COST: step.cpu_seconds / step.deliveries * 1e6}


def _updates(rows: Callable[[int], Rows], make: Callable[[list[tables.Update]], Feed]) -> Callable[[int], Feed]:
    return lambda size: make(tables.period(rows(size), window=window_for(size)))


def _messages(payload: Callable[[int, int], str], make: Callable[[list[str]], Feed]) -> Callable[[int], Feed]:
    return lambda size: make([payload(size, number) for number in range(window_for(size) + 200)])


@dataclass(frozen=True)
class Path:
    title: str
    feed: Callable[[int], Feed]
    size: int = LINE_SIZE
    """The usual size in bytes. A second row has ten times that, or a tenth if it is 10 KB."""
    redis_size: int = LINE_SIZE
    """Of Redis's line at the usual size. In the second row that is as long as the daemon's payload."""
    redis_title: str = "PUBLISH"
    redis_feed: Callable[[int], Feed] = _updates(quotes.ascii_only, peers.lines)
    is_lone: bool = False


PATHS = {
    "merge": Path("MERGE in plain ASCII", _updates(quotes.ascii_only, tables.merge)),
    "accent": Path("MERGE with an unchanged accented field", _updates(quotes.accented, tables.merge)),
    "distinct": Path("DISTINCT", _updates(quotes.mixed, tables.distinct)),
    "raw": Path("RAW", _updates(quotes.mixed, tables.raw)),
    "command": Path("COMMAND", _updates(quotes.mixed, tables.command)),
    "two-level": Path("Two-level COMMAND", _updates(quotes.mixed, tables.two_level)),
    "json-value": Path("Lightstreamer value that is JSON", _updates(quotes.documents, tables.merge), 10_000, 10_000),
    "patch": Path("JSON Patch on a document", _updates(quotes.documents, tables.patches), 1000),
    "ably": Path("Ably message", _messages(payloads.text, channels.ably), 100),
    "ably-json": Path(
        "Ably JSON", _messages(payloads.document, partial(channels.ably, encoding="json")), 10_000, 10_000
    ),
    "ably-base64": Path(
        "Ably base64", _messages(payloads.base64_text, partial(channels.ably, encoding="base64")), 10_000, 10_000
    ),
    "databridges": Path("dataBridges message", _messages(payloads.text, channels.databridges), 100),
    "replay": Path("Replay", _updates(quotes.mixed, tables.recording)),
    "send-lightstreamer": Path("`send` to Lightstreamer", _messages(payloads.text, requests.lightstreamer_sends), 100),
    "send-ably": Path("`send` to Ably", _messages(payloads.text, requests.ably_sends), 100),
    "send-databridges": Path("`send` to dataBridges", _messages(payloads.text, requests.databridges_sends), 100),
    "get": Path(
        "`get` of a cached item",
        _updates(quotes.mixed, requests.gets),
        redis_title="HGETALL",
        redis_feed=_updates(quotes.mixed, peers.hashes),
    ),
    "lone": Path(
        "One update at a time", _updates(quotes.mixed, tables.merge), redis_title="one PUBLISH at a time", is_lone=True
    ),
}


def _amount(size: int) -> str:
    return f"{size} B" if size < 1000 else f"{size / 1000:g} KB"


def _row(path: Path, size: int, redis_size: int) -> Row:
    return Row(
        f"{path.title}, {_amount(size)}",
        Shape(1),
        partial(_cost, size, path.is_lone),
        programs=("rtproxyd", "redis"),
        seconds=0.5,
        feed=partial(path.feed, size),
        peer_feed=partial(path.redis_feed, redis_size),
        baseline=f"{path.redis_title}, {_amount(redis_size)}",
    )


def _rows() -> Iterator[tuple[str, Row]]:
    for name, path in PATHS.items():
        if path.size == 10_000:
            yield f"{name}-small", _row(path, 1000, 1000)
        yield name, _row(path, path.size, path.redis_size)
        if path.size < 10_000:
            yield f"{name}-x10", _row(path, 10 * path.size, 10 * path.size)


PATH_ROWS = dict(_rows())
