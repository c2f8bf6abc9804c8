"""The three stand-ins behind one interface, for tests that every protocol must pass."""

import contextlib
import itertools
import ssl
from collections.abc import Iterator
from typing import Any

from standins.ably import KEY, AblyStandIn
from standins.background import Background
from standins.databridges import APP_KEY, APP_SECRET, Kind, StandIn
from standins.lightstreamer import LightstreamerServer

from harness.app import App
from harness.toml import server_table

PROTOCOLS = ("lightstreamer", "ably", "databridges")
SERVER = "feed"

_OPTIONS: dict[str, dict[str, object]] = {
    "lightstreamer": {"retryDelay": 0.2, "connectTimeout": 30, "stalledTimeout": 30, "sessionRecoveryTimeout": 60},
    "ably": {"key": KEY, "disconnectedRetryTimeout": 0.1, "realtimeRequestTimeout": 30},
    "databridges": {"appKey": APP_KEY, "appSecret": APP_SECRET, "minReconnectionDelay": 0.1, "connectionTimeout": 30},
}
_values = itertools.count()


def table_for(protocol: str, address: str, name: str = SERVER, **options: object) -> str:
    """A server with quick retries and patient timeouts."""
    return server_table(name, protocol=protocol, address=address, **_OPTIONS[protocol] | options)


class Vendor:
    """`server` is the stand-in itself. A stream is a RAW item or a channel."""

    def __init__(self, protocol: str, server: Any) -> None:
        self.protocol, self.server = protocol, server

    def table(self, **options: Any) -> str:
        return table_for(self.protocol, **{"address": self.server.address} | options)

    def subscribe(self, app: App, stream: str = "news", **keys: Any) -> int:
        if self.protocol == "lightstreamer":
            return app.subscribe(SERVER, items=[stream], fields=["text"], mode="RAW", **keys)
        return app.subscribe(SERVER, channel=stream, **keys)

    def publish(self, text: str, stream: str = "news") -> None:
        if self.protocol == "lightstreamer":
            self.server.publish(stream, text=text)
        elif self.protocol == "ably":
            self.server.publish(stream, text)
        else:
            self.server.publish(stream, "event", text)

    def assert_delivers(self, app: App, text: str = "", stream: str = "news") -> None:
        text = text or f"é{next(_values)}"
        self.publish(text, stream)
        app.take(lambda line: text in (line.get("data"), line.get("fields", {}).get("text")), "the published text")

    def sessions(self) -> list[str]:
        """The ids of those that are open."""
        if self.protocol == "databridges":
            return list(self.server.run(list, self.server.router.sessions))
        open_now = self.server.sessions() if self.protocol == "lightstreamer" else self.server.connected()
        return [session.id for session in open_now]

    def send_request(self, text: str) -> dict[str, Any]:
        place = {} if self.protocol == "lightstreamer" else {"channel": "orders", "name": "order"}
        return {"op": "send", "server": SERVER, "data": text, **place}

    def arrived(self) -> list[str]:
        """The texts of `send_request` that the vendor has had, in order."""
        if self.protocol == "lightstreamer":
            return list(self.server.messages())
        if self.protocol == "ably":
            return [message["data"] for message in self.server.messages("orders")]
        return [message.text for message in self.server.router.messages(Kind.PUBLISH)]


@contextlib.contextmanager
def running(protocol: str, tls: ssl.SSLContext | None = None) -> Iterator[Vendor]:
    if protocol == "lightstreamer":
        with Background() as background, contextlib.ExitStack() as cleanup:
            server = background.host(LightstreamerServer)
            server.start(tls=tls)
            cleanup.callback(server.stop)
            yield Vendor(protocol, server)
    else:
        with AblyStandIn(tls=tls) if protocol == "ably" else StandIn(tls=tls) as stand_in:
            yield Vendor(protocol, stand_in)
