"""Shorthand for tests of the tools, whose daemon writes streams of the Lightstreamer server "prices"."""

from collections.abc import Callable, Iterable, Mapping
from typing import Any

from harness.app import App, Line
from harness.daemon import Daemon
from harness.waiting import wait_until

STREAMS = """
[streams.trades]
server = "prices"
mode = "DISTINCT"
items = ["trades", "quotes"]
fields = ["n", "price", "text"]

[streams.book]
server = "prices"
mode = "COMMAND"
items = ["book"]
fields = ["key", "command", "n"]
"""


class Journal:
    """A running daemon with `STREAMS`, and the stand-in that feeds it."""

    def __init__(self, start_prices: Callable[..., Daemon], server: Any, folder: object) -> None:
        # Nothing ends the session of a daemon that a test has killed.
        server.configure(one_session_per_user=False)
        self.daemon, self.server = start_prices(f'stateDirectory = "{folder}"\n{STREAMS}'), server
        self.wait_until_live()

    def ask(self, op: str, **keys: Any) -> Line:
        with App(self.daemon.socket_path) as app:
            return app.ok(op, **keys)

    def stream(self, name: str = "trades") -> Line:
        entry: Line = next(entry for entry in self.ask("streams")["streams"] if entry["name"] == name)
        return entry

    def lag(self) -> int | None:
        """That of the only consumer."""
        return next((entry["lag"] for entry in self.ask("consumers")["consumers"]), None)

    def wait_until_live(self) -> None:
        wait_until(lambda: self.ask("status")["journal"]["state"] == "ok", "the journal")
        wait_until(lambda: all(entry["state"] == "live" for entry in self.ask("streams")["streams"]), "live streams")
        self.ask("ping", server="prices")

    def write(self, events: Iterable[Mapping[str, str | None]], item: str = "trades") -> None:
        """Returns once they are on disk."""
        self.server.publish_all(item, events)
        self.ask("ping", server="prices")
        wait_until(lambda: not any(entry["unwritten"] for entry in self.ask("streams")["streams"]), "the disk")

    def restart(self, signal_number: int) -> None:
        self.daemon.stop(signal_number)
        self.daemon.start()
        self.wait_until_live()
