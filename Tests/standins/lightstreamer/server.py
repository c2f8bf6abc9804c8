"""The stand-in as tests see it: data to publish, faults to cause, and a record of what was asked."""

import socket
import ssl
from collections.abc import Iterable, Iterator
from typing import Any

from aiohttp import web

from standins.lightstreamer.dispatch import Dispatcher
from standins.lightstreamer.session import Session
from standins.lightstreamer.settings import Settings
from standins.lightstreamer.subscription import Subscription
from standins.lightstreamer.transports import Arrival, Transports
from standins.lightstreamer.wire import Request, Values, line


class LightstreamerServer:
    """Keyword arguments are `Settings`. All methods must run on the server's event loop."""

    def __init__(self, **settings: Any) -> None:
        self.settings = Settings(**settings)
        self.address = ""
        self.port = 0
        self._dispatcher = Dispatcher(self.settings)
        self._transports = Transports(self._dispatcher)
        server = web.Server(self._transports.serve, handler_cancellation=True, access_log=None)
        self._runner = web.ServerRunner(server, shutdown_timeout=0.1)

    async def start(self, port: int = 0, tls: ssl.SSLContext | None = None) -> str:
        await self._runner.setup()
        self.port = await self.listen(port, tls)
        self.address = f"{'https' if tls else 'http'}://127.0.0.1:{self.port}"
        return self.address

    async def listen(self, port: int = 0, tls: ssl.SSLContext | None = None, host: str = "127.0.0.1") -> int:
        """Serves the same sessions on one more port, as behind a control link."""
        listener = socket.create_server((host, port))
        await web.SockSite(self._runner, listener, ssl_context=tls).start()
        return int(listener.getsockname()[1])

    async def stop(self) -> None:
        self.lose_sessions()
        await self._runner.cleanup()

    def configure(self, **settings: Any) -> None:
        for name, value in settings.items():
            setattr(self.settings, name, value)

    # Data

    def publish(self, item: str, values: Values | None = None, /, adapter: str = "DEFAULT", **more: str | None) -> None:
        """One event from the data adapter. With `key` and `command` it is a row operation."""
        self._dispatcher.feed.item(item, adapter).publish({**(values or {}), **more})

    def publish_all(self, item: str, events: Iterable[Values], adapter: str = "DEFAULT") -> None:
        for event in events:
            self.publish(item, event, adapter=adapter)

    def clear(self, item: str, adapter: str = "DEFAULT") -> None:
        self._dispatcher.feed.item(item, adapter).clear()

    def notify(self, item: str, tag: str, rest: str = "", adapter: str = "DEFAULT") -> None:
        """Sends `TAG,sub,item[,rest]` to each subscription of the item: `notify("a", "OV", "3")`."""
        for listener in self._dispatcher.feed.item(item, adapter).listeners:
            listener.notify(tag, rest)

    def set_mpn_status(self, identifier: str, status: str) -> None:
        self._dispatcher.push.set_status(identifier, status)

    # Faults that happen once; those that last are settings

    def inject(self, *lines: str, counted: bool = False) -> None:
        """Sends any lines at all in every session."""
        for session in self._live_sessions():
            for text in lines:
                session.emit(text) if counted else session.tell(text)

    def cut(self) -> None:
        """Resets every connection. Sessions stay, and can be recovered."""
        for outlet in self._transports.outlets:
            outlet.cut()
            for session in self._live_sessions():
                session.connection_lost(outlet)

    def lose_sessions(self) -> None:
        """As if the server had restarted."""
        self.cut()
        for session in self._live_sessions():
            session.close()

    def end(self, code: int, text: str = "Closed by the server") -> None:
        for session in self._live_sessions():
            session.close(line("END", code, text))

    def force_rebind(self) -> None:
        """A LOOP of the server's own accord, which leaves a WebSocket fit for the next bind."""
        for session in self._live_sessions():
            session.loop()

    def silence(self, deaf: bool = False) -> None:
        """Open connections deliver nothing until `resume`; deaf ones also lose what they are sent."""
        for outlet in self._transports.outlets:
            outlet.flowing.clear()
            outlet.deaf = deaf

    def lag(self, seconds: float) -> None:
        """From now on, what open connections are given arrives this much later."""
        for outlet in self._transports.outlets:
            outlet.lag_seconds = seconds

    def hold_requests(self) -> None:
        """Control requests and messages are recorded, but wait for `resume`."""
        self._dispatcher.accepting.clear()

    def resume(self) -> None:
        self._dispatcher.accepting.set()
        for outlet in self._transports.outlets:
            outlet.flowing.set()
            outlet.deaf = False

    # The record

    def requests(self, name: str | None = None, **parameters: str) -> list[Request]:
        """Those that match, oldest first: `requests("control", op="add")`."""
        return [
            request
            for request in self._dispatcher.requests
            if name in (None, request.name) and all(request.get(k) == v for k, v in parameters.items())
        ]

    def arrivals(self) -> list[Arrival]:
        return list(self._transports.arrivals)

    def messages(self) -> list[str]:
        """The messages that reached the application, in that order."""
        return [request["message"] for request in self.processed()]

    def processed(self) -> list[Request]:
        """Their requests."""
        return list(self._dispatcher.processed_messages)

    def sessions(self) -> list[Session]:
        return list(self._live_sessions())

    def session_ids(self) -> list[str]:
        """Of every session ever created."""
        return list(self._dispatcher.sessions)

    def subscriptions(self, item: str | None = None) -> list[Subscription]:
        """The live ones, or those of them that include the item."""
        live = (s for session in self._live_sessions() for s in session.subscriptions.values())
        return [subscription for subscription in live if item is None or item in subscription.items]

    def peak_subscriptions(self) -> int:
        """The most that one session held or tried to hold."""
        return self._dispatcher.adapter.peak_subscriptions

    def oversized_requests(self) -> int:
        return self._transports.oversized_requests

    def _live_sessions(self) -> Iterator[Session]:
        return (session for session in self._dispatcher.sessions.values() if not session.closed)
