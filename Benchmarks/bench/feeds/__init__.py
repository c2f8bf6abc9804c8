"""What the load generator publishes, and what must come of it. All is made before anything is timed."""

import json
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

ANY = "<any>"
"""In an expected line, a value that only the daemon knows, such as a time."""
ITEMS = "@@ITEMS@@"
"""In a subscription's list, the names of the reader's items."""
LAP = "@@LAP@@"
"""In what is sent, seven digits that count the feed's repetitions."""
LIVE = '"state":"live"'
SERVER = "feed"
STREAM = "q"
WINDOW = 2000


@dataclass(frozen=True)
class Feed:
    """One period of updates, which the load generator repeats. Update n is of item n % len(snapshots)."""

    sent: Sequence[str]
    views: Sequence[Sequence[str]]
    """For each subscription, the line that each update must become."""
    subscriptions: Sequence[str] = ("",)
    """The readers take these in turn."""
    ready: str = LIVE
    ready_count: int = 1
    """A reader has joined once so many lines have had `ready` in them: for each item, if it lists ITEMS."""
    snapshots: Sequence[str] = ("",)
    """Each item's first rows, one to a line. The line EOS ends a snapshot."""
    table: str = ""
    """The first level of a two-level table."""
    is_requests: bool = False
    """The reader sends the updates itself, and the lines are replies."""
    arrivals: Sequence[str] = ()
    """What the vendor must get for each request."""
    protocol: str = ""
    """The load generator's name for it; empty for a peer's publish and subscribe."""
    recording: str = ""
    loops: bool = True
    stream: str = ""
    """The keys of a stream that stores the feed, as TOML."""

    def write(self, path: Path) -> None:
        """In the order in which load/feed.c reads."""
        counts = [len(self.snapshots), len(self.sent), len(self.views), self.ready_count]
        texts = [*map(str, counts), str(int(self.is_requests)), str(int(bool(self.arrivals))), self.ready, self.table]
        texts += [*self.subscriptions, *self.snapshots, *self.sent, *self.arrivals]
        texts += [line.replace(ANY, "\1") for view in self.views for line in view]
        path.write_bytes("\0".join([*texts, ""]).encode())


def compact(value: object) -> str:
    """With no white space and no needless escape, so that it is the same whether it is passed on or written anew."""
    return json.dumps(value, separators=(",", ":"), ensure_ascii=False)


def request(op: str, **keys: object) -> str:
    return compact({"op": op, "server": SERVER, **keys})


def window_for(size: int) -> int:
    """How many updates of this size may be under way: few enough to fit into the daemon's `clientBuffer`."""
    return min(WINDOW, 4_000_000 // size)
