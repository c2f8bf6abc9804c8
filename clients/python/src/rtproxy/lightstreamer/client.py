"""The vendor's `LightstreamerClient`."""

import re
from http.cookies import SimpleCookie

from . import _cookies, _events
from ._messages import UNORDERED, Message
from ._session import Session
from .errors import IllegalArgumentException
from .logs import Log, LoggerProvider
from .settings import ConnectionDetails, ConnectionOptions
from .subscription import Subscription


class LightstreamerClient:
    """Shares one of rtproxyd's sessions, at the socket $RTPROXY_SOCKET or else /run/rtproxy.sock.

    `server` is its name there. By default it is $RTPROXY_SERVER, or else the daemon's only Lightstreamer server.
    """

    LIB_NAME = "rtproxy"
    LIB_VERSION = "2.2.3"
    """The newest version of the vendor's SDK whose API this is."""

    def __init__(
        self, serverAddress: str | None = None, adapterSet: str | None = None, *, server: str | None = None
    ) -> None:
        # Subclasses in users' programs may use any other name.
        self._rtproxy = Session(server)
        self.connectionDetails = ConnectionDetails(self._rtproxy.properties)
        self.connectionOptions = ConnectionOptions(self._rtproxy.properties)
        self.connectionDetails.setServerAddress(serverAddress)
        self.connectionDetails.setAdapterSet(adapterSet)

    def addListener(self, listener: object) -> None:
        self._rtproxy.listeners.add(listener)

    def removeListener(self, listener: object) -> None:
        self._rtproxy.listeners.remove(listener)

    def getListeners(self) -> list[object]:
        return list(self._rtproxy.listeners.all)

    def connect(self) -> None:
        """Returns at once, and keeps trying while the daemon or its server is away."""
        with _events.lock:
            self._rtproxy.connect()

    def disconnect(self) -> None:
        """The daemon's session goes on for its other apps. Subscriptions stay active, for the next `connect`."""
        with _events.lock:
            self._rtproxy.disconnect()

    def getStatus(self) -> str:
        with _events.lock:
            self._rtproxy.catch_up()
            return self._rtproxy.status

    def subscribe(self, subscription: Subscription) -> None:
        with _events.lock:
            subscription._rtproxy.activate(subscription, self._rtproxy.feeds)

    def unsubscribe(self, subscription: Subscription) -> None:
        with _events.lock:
            if items := subscription._rtproxy.items:
                if items.feeds is not self._rtproxy.feeds:
                    raise IllegalArgumentException("the subscription is active on another client")
                items.close()

    def getSubscriptions(self) -> list[Subscription]:
        """The active ones."""
        with _events.lock:
            return [owner for owner in self._rtproxy.feeds.all.values() if isinstance(owner, Subscription)]

    def sendMessage(
        self,
        message: str,
        sequence: str | None = None,
        delayTimeout: int | None = None,
        listener: object = None,
        enqueueWhileDisconnected: bool | None = None,
    ) -> None:
        """The messages of one `sequence` are carried out in order. None is ever sent twice."""
        if sequence is not None and not re.fullmatch("[A-Za-z0-9_]*", sequence):
            raise IllegalArgumentException(f"the sequence {sequence!r} has more than letters, digits and underscores")
        text = str(message)
        text.encode()  # Text that cannot be sent must fail here, and not later on the event thread.
        with _events.lock:
            request = Message(text, sequence or UNORDERED, delayTimeout, listener)
            self._rtproxy.send(request, waits_for_session=bool(enqueueWhileDisconnected))

    @staticmethod
    def setLoggerProvider(provider: LoggerProvider | None) -> None:
        Log.provider = provider

    @staticmethod
    def addCookies(uri: str, cookies: SimpleCookie) -> None:
        """Keeps them for `getCookies`. The server gets those of the daemon."""
        _cookies.add(uri, cookies)

    @staticmethod
    def getCookies(uri: str | None) -> SimpleCookie:
        return _cookies.matching(uri)

    @staticmethod
    def setTrustManagerFactory(factory: object) -> None:
        """Has no effect: the daemon verifies the server, with its `caFile` if it has one."""
        if factory is None:
            raise IllegalArgumentException("the factory is None")
