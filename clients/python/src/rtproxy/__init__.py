"""Clients for rtproxyd: `Client` blocks, `AsyncClient` is for asyncio, and they behave alike."""

from .aio import AsyncClient, AsyncStream
from .blocking import Client, Stream
from .errors import Error, OutcomeUnknown, Unreachable
from .events import (
    Call,
    End,
    Event,
    Gap,
    Membership,
    Message,
    Presence,
    PresenceClear,
    Property,
    Registration,
    ServerState,
    SnapshotClear,
    SnapshotEnd,
    SubscriptionState,
    Update,
)

__all__ = [
    "AsyncClient",
    "AsyncStream",
    "Call",
    "Client",
    "End",
    "Error",
    "Event",
    "Gap",
    "Membership",
    "Message",
    "OutcomeUnknown",
    "Presence",
    "PresenceClear",
    "Property",
    "Registration",
    "ServerState",
    "SnapshotClear",
    "SnapshotEnd",
    "Stream",
    "SubscriptionState",
    "Unreachable",
    "Update",
]
