"""The API of Lightstreamer's Python SDK (lightstreamer-client-lib 1.0 and 2.x), served by rtproxyd.

Write `from rtproxy.lightstreamer import …` in place of `from lightstreamer.client import …`, or start the program with
`rtproxy-run`. Names, those of parameters too, are the vendor's. docs/moving-in.md lists what differs.
"""

from .client import LightstreamerClient
from .errors import IllegalArgumentException, IllegalStateException
from .listeners import ClientListener, ClientMessageListener, SubscriptionListener
from .logs import ConsoleLoggerProvider, ConsoleLogLevel, Logger, LoggerProvider
from .settings import ConnectionDetails, ConnectionOptions, Proxy
from .subscription import Subscription
from .update import ItemUpdate

__all__ = [
    "ClientListener",
    "ClientMessageListener",
    "ConnectionDetails",
    "ConnectionOptions",
    "ConsoleLogLevel",
    "ConsoleLoggerProvider",
    "IllegalArgumentException",
    "IllegalStateException",
    "ItemUpdate",
    "LightstreamerClient",
    "Logger",
    "LoggerProvider",
    "Proxy",
    "Subscription",
    "SubscriptionListener",
]
