"""Shorthand for tests of streams."""

import signal
from typing import Any

from harness import App, Daemon, Line, stream_table, wait_until
from harness.tables import settle

STATE = 'stateDirectory = "state"\n'


def trades(**keys: Any) -> str:
    return stream_table(
        "trades", **{"server": "prices", "mode": "DISTINCT", "items": ["trades"], "fields": ["n"]} | keys
    )


def described(app: App, stream: str = "trades") -> Line:
    entry: Line = next(entry for entry in app.ok("streams")["streams"] if entry["name"] == stream)
    return entry


def recording(daemon: Daemon, stream: str = "trades", *, pings: bool = True) -> App:
    """Waits until the stream is live and past the server's snapshot."""
    app = daemon.app()
    wait_until(lambda: described(app, stream)["state"] == "live", "the stream")
    if pings:
        settle(app)
    return app


def written(app: App, stream: str = "trades") -> Line:
    """Waits until all that the Lightstreamer stand-in has sent is on disk."""
    settle(app)
    wait_until(lambda: described(app, stream)["unwritten"] == 0, "the commit")
    return described(app, stream)


def read(app: App, stream: str = "trades", start: object = "start", **keys: Any) -> list[Line]:
    """The events from `start` until now, without the last, `end`."""
    sub = app.ok("subscribe", stream=stream, **{"from": start, "until": "now"} | keys)["sub"]
    app.event("end", sub=sub)
    return app.seen(sub=sub)[:-1]


def words(events: list[Line]) -> list[str]:
    """Each event's `n` or data, or its kind; states are left out."""

    def word(event: Line) -> str:
        if event["event"] == "gap":
            return f"gap {event['reason']}"
        text = event.get("fields", {}).get("n") or event.get("fields", {}).get("text") or event.get("data")
        return ("=" if event.get("snapshot") else "") + str(text or event["event"])

    return [word(event) for event in events if event["event"] != "subscription"]


def counted(start: int, stop: int) -> list[str]:
    return [str(n) for n in range(start, stop)]


def kill(daemon: Daemon, lightstreamer: Any) -> None:
    """Without systemd nothing ends the session of a dead daemon."""
    daemon.stop(signal.SIGKILL)
    lightstreamer.lose_sessions()


def crash(daemon: Daemon, lightstreamer: Any) -> None:
    kill(daemon, lightstreamer)
    daemon.start()
