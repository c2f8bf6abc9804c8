"""A client's address, login and options. They are checked and kept for the program to read, and have no effect."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any

from ..events import Object
from . import _events
from ._terms import as_text, word_or_number
from .errors import IllegalArgumentException

_DEFAULTS: Object = {
    "contentLength": 50_000_000,
    "firstRetryMaxDelay": 100,
    "httpExtraHeadersOnSessionCreationOnly": False,
    "idleTimeout": 19_000,
    "keepaliveInterval": 0,
    "pollingInterval": 0,
    "reconnectTimeout": 3000,
    "requestedMaxBandwidth": "unlimited",
    "retryDelay": 4000,
    "reverseHeartbeatInterval": 0,
    "serverInstanceAddressIgnored": False,
    "sessionRecoveryTimeout": 15_000,
    "slowingEnabled": False,
    "stalledTimeout": 2000,
}
_OF_THE_SESSION = ("serverInstanceAddress", "serverSocketName", "clientIp", "realMaxBandwidth")
_TRANSPORTS = ("WS", "HTTP", "WS-STREAMING", "HTTP-STREAMING", "WS-POLLING", "HTTP-POLLING")


class Properties:
    """The values of one client, by the names that `onPropertyChange` gives."""

    def __init__(self, listeners: _events.Listeners) -> None:
        self._listeners = listeners
        self._values = dict(_DEFAULTS)
        self._of_the_daemon: Object = {}

    def get(self, name: str) -> Any:
        return self._values.get(name)

    def set(self, name: str, value: object) -> None:
        with _events.lock:
            if value != self._values.get(name):
                self._values[name] = value
                self._listeners.tell("onPropertyChange", name)

    def set_number(self, name: str, value: int, least: int) -> None:
        if not (value > 0 or value == least):
            raise IllegalArgumentException(f"{name} must be at least {least}, and {value!r} is not")
        self.set(name, value)

    @property
    def has_session(self) -> bool:
        return self.get("sessionId") is not None

    def begin_session(self, session_id: str) -> None:
        self.set("sessionId", session_id)
        self.hear({})

    def hear(self, options: Object) -> None:
        """Takes options of the daemon, and shows those that the server has told it."""
        self._of_the_daemon |= options
        if self.has_session:
            if seconds := self._of_the_daemon.get("keepaliveInterval"):
                self.set("keepaliveInterval", round(seconds * 1000))
            for name in _OF_THE_SESSION:
                self.set(name, as_text(self._of_the_daemon.get(name)))

    def end_session(self) -> None:
        for name in ("sessionId", *_OF_THE_SESSION):
            self.set(name, None)


class ConnectionDetails:
    """`client.connectionDetails`."""

    def __init__(self, properties: Properties) -> None:
        self._properties = properties

    def getServerAddress(self) -> str | None:
        return as_text(self._properties.get("serverAddress"))

    def setServerAddress(self, serverAddress: str | None) -> None:
        if serverAddress is not None and not serverAddress.startswith(("http://", "https://")):
            raise IllegalArgumentException("the address must begin with http:// or https://")
        self._properties.set("serverAddress", serverAddress)

    def getAdapterSet(self) -> str | None:
        return as_text(self._properties.get("adapterSet"))

    def setAdapterSet(self, adapterSet: str | None) -> None:
        self._properties.set("adapterSet", adapterSet)

    def getUser(self) -> str | None:
        return as_text(self._properties.get("user"))

    def setUser(self, user: str | None) -> None:
        self._properties.set("user", user)

    def setPassword(self, password: str | None) -> None:
        self._properties.set("password", password)

    def getSessionId(self) -> str | None:
        """A name for the time from connecting until the session's end. The server's own is the daemon's secret."""
        return as_text(self._properties.get("sessionId"))

    def getServerInstanceAddress(self) -> str | None:
        return as_text(self._properties.get("serverInstanceAddress"))

    def getServerSocketName(self) -> str | None:
        return as_text(self._properties.get("serverSocketName"))

    def getClientIp(self) -> str | None:
        return as_text(self._properties.get("clientIp"))


@dataclass(init=False)
class Proxy:
    """For `setProxy`. The daemon's own `proxy` is what counts."""

    type: str
    host: str
    port: int
    user: str | None
    password: str | None = field(repr=False)

    def __init__(
        self, _hx_type: str, host: str, port: int, user: str | None = None, password: str | None = None
    ) -> None:
        if _hx_type not in ("HTTP", "SOCKS4", "SOCKS5"):
            raise IllegalArgumentException(f"the proxy type {_hx_type!r} is none of HTTP, SOCKS4, SOCKS5")
        self.type, self.host, self.port, self.user, self.password = _hx_type, host, port, user, password

    def __str__(self) -> str:
        return f"{self.type} {'' if self.user is None else f'{self.user}@'}{self.host}:{self.port}"


class ConnectionOptions:
    """`client.connectionOptions`. Times are in milliseconds."""

    def __init__(self, properties: Properties) -> None:
        self._properties = properties

    def getForcedTransport(self) -> str | None:
        return as_text(self._properties.get("forcedTransport"))

    def setForcedTransport(self, forcedTransport: str | None) -> None:
        if forcedTransport is not None and forcedTransport not in _TRANSPORTS:
            raise IllegalArgumentException(f"the transport {forcedTransport!r} is none of {', '.join(_TRANSPORTS)}")
        self._properties.set("forcedTransport", forcedTransport)

    def getHttpExtraHeaders(self) -> dict[str, str] | None:
        headers = self._properties.get("httpExtraHeaders")
        return None if headers is None else dict(headers)

    def setHttpExtraHeaders(self, httpExtraHeaders: dict[str, str] | None) -> None:
        self._properties.set("httpExtraHeaders", None if httpExtraHeaders is None else dict(httpExtraHeaders))

    def getRequestedMaxBandwidth(self) -> str | None:
        return as_text(self._properties.get("requestedMaxBandwidth"))

    def setRequestedMaxBandwidth(self, maxBandwidth: str | float) -> None:
        self._properties.set("requestedMaxBandwidth", word_or_number(maxBandwidth, "unlimited"))

    def getRealMaxBandwidth(self) -> str | None:
        """That of the daemon's session, which all its apps share."""
        return as_text(self._properties.get("realMaxBandwidth"))

    def setProxy(self, proxy: Proxy | None) -> None:
        self._properties.set("proxy", proxy)

    def getContentLength(self) -> int:
        return int(self._properties.get("contentLength"))

    def setContentLength(self, contentLength: int) -> None:
        self._properties.set_number("contentLength", contentLength, least=1)

    def getFirstRetryMaxDelay(self) -> int:
        return int(self._properties.get("firstRetryMaxDelay"))

    def setFirstRetryMaxDelay(self, firstRetryMaxDelay: int) -> None:
        self._properties.set_number("firstRetryMaxDelay", firstRetryMaxDelay, least=1)

    def getIdleTimeout(self) -> int:
        return int(self._properties.get("idleTimeout"))

    def setIdleTimeout(self, idleTimeout: int) -> None:
        self._properties.set_number("idleTimeout", idleTimeout, least=0)

    def getKeepaliveInterval(self) -> int:
        return int(self._properties.get("keepaliveInterval"))

    def setKeepaliveInterval(self, keepaliveInterval: int) -> None:
        self._properties.set_number("keepaliveInterval", keepaliveInterval, least=0)

    def getPollingInterval(self) -> int:
        return int(self._properties.get("pollingInterval"))

    def setPollingInterval(self, pollingInterval: int) -> None:
        self._properties.set_number("pollingInterval", pollingInterval, least=0)

    def getReconnectTimeout(self) -> int:
        return int(self._properties.get("reconnectTimeout"))

    def setReconnectTimeout(self, reconnectTimeout: int) -> None:
        self._properties.set_number("reconnectTimeout", reconnectTimeout, least=1)

    def getRetryDelay(self) -> int:
        return int(self._properties.get("retryDelay"))

    def setRetryDelay(self, retryDelay: int) -> None:
        self._properties.set_number("retryDelay", retryDelay, least=1)

    def getReverseHeartbeatInterval(self) -> int:
        return int(self._properties.get("reverseHeartbeatInterval"))

    def setReverseHeartbeatInterval(self, reverseHeartbeatInterval: int) -> None:
        self._properties.set_number("reverseHeartbeatInterval", reverseHeartbeatInterval, least=0)

    def getSessionRecoveryTimeout(self) -> int:
        return int(self._properties.get("sessionRecoveryTimeout"))

    def setSessionRecoveryTimeout(self, sessionRecoveryTimeout: int) -> None:
        self._properties.set_number("sessionRecoveryTimeout", sessionRecoveryTimeout, least=0)

    def getStalledTimeout(self) -> int:
        return int(self._properties.get("stalledTimeout"))

    def setStalledTimeout(self, stalledTimeout: int) -> None:
        self._properties.set_number("stalledTimeout", stalledTimeout, least=1)

    def isHttpExtraHeadersOnSessionCreationOnly(self) -> bool:
        return bool(self._properties.get("httpExtraHeadersOnSessionCreationOnly"))

    def setHttpExtraHeadersOnSessionCreationOnly(self, httpExtraHeadersOnSessionCreationOnly: bool) -> None:
        self._properties.set("httpExtraHeadersOnSessionCreationOnly", httpExtraHeadersOnSessionCreationOnly)

    def isServerInstanceAddressIgnored(self) -> bool:
        return bool(self._properties.get("serverInstanceAddressIgnored"))

    def setServerInstanceAddressIgnored(self, serverInstanceAddressIgnored: bool) -> None:
        self._properties.set("serverInstanceAddressIgnored", serverInstanceAddressIgnored)

    def isSlowingEnabled(self) -> bool:
        return bool(self._properties.get("slowingEnabled"))

    def setSlowingEnabled(self, slowingEnabled: bool) -> None:
        self._properties.set("slowingEnabled", slowingEnabled)
