"""The events of the socket protocol. `raw` is the whole line, with the keys that have no attribute here."""

import base64
from dataclasses import dataclass, field
from typing import Any

Object = dict[str, Any]


def _detail() -> Any:
    """An attribute that neither `==` nor a positional pattern looks at."""
    return field(compare=False, kw_only=True, default=None)


@dataclass(slots=True)
class Event:
    """The base of all events, and the type of those that have no class of their own."""

    raw: Object = field(repr=False, compare=False, kw_only=True, default_factory=dict)


@dataclass(slots=True)
class SubscriptionState(Event):
    """`pending`, `live` or `stale`. A subscription that fails raises `Error` instead.

    `reason` is "quiet" when `staleAfter` has passed, and `error` says why else it is not live, if that is known.
    """

    state: str
    reason: str | None = _detail()
    error: Object | None = _detail()
    cursor: str | None = _detail()


@dataclass(slots=True)
class Update(Event):
    """New values of an item. `time` is when the daemon received them, in Unix milliseconds."""

    item: str
    fields: dict[str, str | None]
    changed: list[str]
    snapshot: bool
    time: int
    key: str | None
    command: str | None
    cursor: str | None


@dataclass(slots=True)
class SnapshotEnd(Event):
    item: str


@dataclass(slots=True)
class SnapshotClear(Event):
    """Forget what is known about the item."""

    item: str


@dataclass(slots=True)
class Message(Event):
    """A message on a channel. `data` is text, a JSON value or bytes."""

    channel: str
    name: str | None
    data: Any
    time: int
    message_id: str | None
    cursor: str | None


@dataclass(slots=True)
class Presence(Event):
    channel: str
    action: str
    member: str
    data: Any


@dataclass(slots=True)
class PresenceClear(Event):
    """Forget the channel's members. The current ones follow."""

    channel: str


@dataclass(slots=True)
class Gap(Event):
    """Events are missing here: `lost` of them, or an unknown number if that is None."""

    lost: int | None
    reason: str
    cursor: str | None = _detail()


@dataclass(slots=True)
class End(Event):
    """The last event of a stream that is read `until` some time."""

    cursor: str | None = _detail()


@dataclass(slots=True)
class Membership(Event):
    """A presence member that this connection entered is gone (`stale` for now, `failed` for good) or back (`live`)."""

    server: str
    channel: str
    member: str
    state: str
    error: Object | None


@dataclass(slots=True)
class Registration(Event):
    """A function of this connection has lost its name in an outage of a relay (`stale`), or has it back (`live`)."""

    server: str
    function: str
    state: str
    error: Object | None


@dataclass(slots=True)
class ServerState(Event):
    server: str
    state: str
    previous: str | None
    detail: str | None
    error: Object | None


@dataclass(slots=True)
class Property(Event):
    server: str
    name: str
    value: Any


@dataclass(slots=True)
class Call(Event):
    """A call of a registered function. Answer it with `respond` on the stream that it came from."""

    call: int
    function: str
    data: Any


def _data(line: Object) -> Any:
    return base64.b64decode(line["data"]) if line.get("encoding") == "base64" else line.get("data")


def update_in(line: Object) -> Update:
    # Calling the class would take three times as long, which a busy feed feels.
    update = object.__new__(Update)
    update.raw = line
    update.item = line["item"]
    update.fields = line["fields"]
    update.changed = line.get("changed", [])
    update.snapshot = line.get("snapshot", True)  # The values that `get` gives are a snapshot, without saying so.
    update.time = line["time"]
    update.key = line.get("key")
    update.command = line.get("command")
    update.cursor = line.get("cursor")
    return update


def event_in(line: Object) -> Event:
    get = line.get
    match line["event"]:
        case "update":
            return update_in(line)
        case "message":
            return Message(
                line["channel"], get("name"), _data(line), line["time"], get("messageId"), get("cursor"), raw=line
            )
        case "subscription":
            return SubscriptionState(
                line["state"], reason=get("reason"), error=get("error"), cursor=get("cursor"), raw=line
            )
        case "snapshot-end":
            return SnapshotEnd(line["item"], raw=line)
        case "snapshot-clear" if "channel" in line:
            return PresenceClear(line["channel"], raw=line)
        case "snapshot-clear":
            return SnapshotClear(line["item"], raw=line)
        case "presence":
            return Presence(line["channel"], line["action"], line["member"], _data(line), raw=line)
        case "gap":
            return Gap(get("lost"), line["reason"], cursor=get("cursor"), raw=line)
        case "end":
            return End(cursor=get("cursor"), raw=line)
        case "membership":
            return Membership(line["server"], line["channel"], line["member"], line["state"], get("error"), raw=line)
        case "registration":
            return Registration(line["server"], line["function"], line["state"], get("error"), raw=line)
        case "state":
            return ServerState(line["server"], line["state"], get("previous"), get("detail"), get("error"), raw=line)
        case "property":
            return Property(line["server"], line["name"], get("value"), raw=line)
        case "call":
            return Call(line["call"], line["function"], _data(line), raw=line)
        case _:
            return Event(raw=line)
