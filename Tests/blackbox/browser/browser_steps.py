"""A daemon with its front door open, as these tests use it."""

import json
import signal
import time
from collections.abc import Iterable, Mapping
from typing import Any

import jwt
from harness import App, Daemon, Line, wait_until

TOKEN = "the-first-token-of-these-tests-0123456789"
NEW_TOKEN = "the-second-token-of-these-tests-9876543210"
ALLOW = [{"token": "web", "grant": ["subscribe", "send"]}]


def ticket(token: str = TOKEN, seconds: int = 600) -> str:
    return jwt.encode({"sub": "web", "exp": int(time.time()) + seconds}, token, "HS256")


def door_tables(port: int, origins: Iterable[str] = ()) -> str:
    http = f'[http]\nlisten = "127.0.0.1:{port}"\nallowedOrigins = {json.dumps(list(origins))}\n'
    return f'{http}[tokens.web]\ntoken = "{TOKEN}"\n'


class Site:
    """`server` is the stand-in behind the daemon's server "prices"."""

    def __init__(self, daemon: Daemon, port: int, server: Any) -> None:
        self.daemon, self.address, self.server = daemon, f"http://127.0.0.1:{port}/", server

    def ask(self, op: str, **keys: Any) -> Line:
        with App(self.daemon.socket_path) as app:
            return app.ok(op, **keys)

    def publish(self, item: str, events: Iterable[Mapping[str, str | None]]) -> None:
        """Returns once the daemon has them."""
        self.server.publish_all(item, events)
        self.ask("ping", server="prices")

    def wait_for_streams(self) -> None:
        """Until the journal's streams are live, and all that they have had is on disk."""
        self.daemon.wait_for_state("prices")
        wait_until(lambda: self.ask("status")["journal"]["state"] == "ok", "the journal")
        wait_until(lambda: all(s["state"] == "live" and not s["unwritten"] for s in self.ask("streams")["streams"]))
        self.ask("ping", server="prices")

    def write(self, item: str, events: Iterable[Mapping[str, str | None]]) -> None:
        """Returns once the journal has them on disk."""
        self.publish(item, events)
        self.wait_for_streams()

    def crash_and_start(self) -> None:
        self.daemon.stop(signal.SIGKILL)
        self.daemon.start()
        self.wait_for_streams()

    def subscribers(self) -> list[int]:
        return [client["client"] for client in self.ask("clients")["clients"] if client["subscriptions"]]

    def cut_subscribers(self) -> None:
        for client in self.subscribers():
            self.ask("kick", client=client)
