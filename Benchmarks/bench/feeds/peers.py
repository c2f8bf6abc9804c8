"""What the peers get in the place of the daemon's feeds."""

from collections.abc import Sequence
from dataclasses import replace

from bench.feeds import ANY, Feed, tables


def lines(updates: Sequence[tables.Update]) -> Feed:
    """The finished events."""
    finished = [update.line().replace(ANY, "1", 1).replace(ANY, "1800000000000") for update in updates]
    return Feed(finished, [finished], ready="ready", snapshots=[""] * len(tables.snapshot(updates)))


def stored(updates: Sequence[tables.Update]) -> Feed:
    """The finished events, as the entries of a Redis stream."""
    return replace(lines(updates), protocol="redis-stream")


def hashes(updates: Sequence[tables.Update]) -> Feed:
    """Redis holds each item as a hash, and is asked for one after another."""
    pairs = {item: [text for pair in row.items() for text in pair] for item, row in tables.snapshot(updates).items()}
    return Feed(
        sent=[_array("HGETALL", update.item) for update in updates],
        views=[[_array(*pairs[update.item]) for update in updates]],
        snapshots=[_array("HSET", item, *texts) for item, texts in pairs.items()],
        is_requests=True,
        protocol="redis-hash",
    )


def _array(*texts: str) -> str:
    return f"*{len(texts)}\r\n" + "".join(f"${len(text.encode())}\r\n{text}\r\n" for text in texts)
