"""Attachments, fan-out, replay and presence sets."""

import base64
import itertools

from . import delta
from .auth import Authority
from .model import (
    ALL_MODES,
    ENTER,
    HAS_BACKLOG,
    HAS_PRESENCE,
    LEAVE,
    MODE_NAMES,
    MODES,
    PRESENT,
    RESUMED,
    UPDATE,
    Action,
    Attachment,
    Channel,
    Connection,
    Faults,
    Json,
    Limits,
    Refusal,
    position_of,
    serial_of,
)


class Channels:
    def __init__(self, authority: Authority, limits: Limits, faults: Faults) -> None:
        self.authority, self.limits, self.faults = authority, limits, faults
        self.by_name: dict[str, Channel] = {}
        self.connections: list[Connection] = []
        self._numbers = itertools.count(1)

    def named(self, name: str) -> Channel:
        return self.by_name.setdefault(name, Channel(name))

    @staticmethod
    def permitted(connection: Connection, name: str) -> int:
        return sum(bits for mode, bits in MODES.items() if connection.identity.may(mode, name))

    def attach(self, connection: Connection, frame: Json) -> None:
        channel, params = self.named(frame["channel"]), frame.get("params") or {}
        if self.faults.refuse_attach:
            raise self.faults.refuse_attach
        # The parameter takes precedence over the flags.
        named = sum({MODE_NAMES.get(mode.strip().lower(), 0) for mode in params.get("modes", "").split(",")})
        modes = (named or (frame.get("flags") or 0) & ALL_MODES or ALL_MODES) & self.permitted(connection, channel.name)
        if not modes or channel.name in self.faults.forbidden_channels:
            raise Refusal(40160, f"no capability for channel {channel.name}")
        if channel.name not in connection.attachments and len(connection.attachments) >= self.limits.max_channels:
            raise Refusal(90010, "too many channels on this connection")
        is_new = channel.name not in connection.attachments
        connection.attachments[channel.name] = Attachment(modes, params.get("delta") == "vcdiff")

        serial = frame.get("channelSerial")
        if serial and self.faults.lose_continuity:
            self.announce(connection, channel, error=Refusal(90003, "unable to recover channel (messages expired)"))
        elif serial:
            missed = [entry for entry in channel.log if entry[0] > position_of(serial)]
            self.announce(connection, channel, RESUMED, missed, position=position_of(serial))
        else:
            self.announce(connection, channel, backlog=self._rewound(channel, params.get("rewind") if is_new else None))

    def announce(
        self,
        connection: Connection,
        channel: Channel,
        flags: int = 0,
        backlog: list[tuple[int, Json]] | None = None,
        error: Refusal | None = None,
        position: int | None = None,
    ) -> None:
        """Sends ATTACHED, then the backlog and the presence set."""
        flags |= connection.attachments[channel.name].modes
        flags |= (HAS_PRESENCE if channel.members else 0) | (HAS_BACKLOG if backlog else 0)
        serial = serial_of(channel.position if position is None else position)
        frame = {"action": Action.ATTACHED, "channel": channel.name, "flags": flags, "channelSerial": serial}
        connection.send(frame | ({"error": error.info} if error else {}))
        for entry in backlog or []:
            self._deliver(connection, channel, *entry)
        members = [member | {"action": PRESENT} for member in channel.members.values()]
        sync, size = next(self._numbers), self.limits.sync_page_size
        for start in range(0, len(members), size):
            cursor = f"sync{sync}:{start + size if start + size < len(members) else ''}"
            page = members[start : start + size]
            connection.send({"action": Action.SYNC, "channel": channel.name, "channelSerial": cursor, "presence": page})

    def detach(self, connection: Connection, name: str) -> None:
        connection.attachments.pop(name, None)
        self.remove_members(connection, self.named(name))

    def fail(self, connection: Connection, name: str, refusal: Refusal, action: Action = Action.ERROR) -> None:
        self.detach(connection, name)
        connection.send({"action": action, "channel": name, "error": refusal.info})

    def publish(self, name: str, messages: list[Json], frame_id: str | None = None, sender: str | None = None) -> None:
        channel, now = self.named(name), self.authority.now()
        frame_id = frame_id or f"rest{next(self._numbers)}"
        for index, given in enumerate(messages):
            message: Json = {"id": f"{frame_id}:{index}", "connectionId": sender} | given | {"timestamp": now}
            message = {key: value for key, value in message.items() if value is not None}
            if now - channel.seen_ids.get(message["id"], 0) < 120_000:
                continue
            channel.seen_ids[message["id"]] = now
            if len(channel.seen_ids) > 100_000:
                del channel.seen_ids[next(iter(channel.seen_ids))]
            channel.position += 1
            channel.log.append((channel.position, message))
            for connection in self._attached(channel):
                if connection.echo or connection.id != sender:
                    self._deliver(connection, channel, channel.position, message)

    def change_presence(self, name: str, member: Json) -> None:
        channel, key = self.named(name), (member["connectionId"], member["clientId"])
        member = member | {"timestamp": self.authority.now()}
        if member["action"] != LEAVE:
            if key not in channel.members and len(channel.members) >= self.limits.max_members:
                raise Refusal(91003, "maximum number of presence members exceeded")
            member["action"] = UPDATE if key in channel.members else ENTER
            channel.members[key] = member
        elif channel.members.pop(key, None) is None:
            return
        channel.position += 1
        frame = {"action": Action.PRESENCE, "channel": name, "channelSerial": serial_of(channel.position)}
        for connection in self._attached(channel):
            if connection.attachments[name].modes & MODE_NAMES["presence_subscribe"]:
                connection.send(frame | {"presence": [member]})

    def remove_members(self, connection: Connection, channel: Channel) -> None:
        for member in [m for m in channel.members.values() if m["connectionId"] == connection.id]:
            self.change_presence(channel.name, member | {"action": LEAVE, "id": f"server:{next(self._numbers)}"})

    def report_drops(self) -> None:
        for connection in self.connections:
            for name, attachment in connection.attachments.items():
                if attachment.dropped:
                    attachment.dropped, attachment.delta_base = False, None
                    self.announce(connection, self.named(name), error=Refusal(80020, "delivery rate exceeded"))

    def _attached(self, channel: Channel) -> list[Connection]:
        return [connection for connection in self.connections if channel.name in connection.attachments]

    def _rewound(self, channel: Channel, rewind: str | None) -> list[tuple[int, Json]]:
        if not rewind:
            return []
        if rewind.isdigit():
            return list(channel.log)[-min(int(rewind), 100) :] if int(rewind) else []
        if rewind[:-1].isdigit() and rewind[-1] in "sm":
            oldest = self.authority.now() - int(rewind[:-1]) * {"s": 1000, "m": 60_000}[rewind[-1]]
            return [entry for entry in channel.log if entry[1]["timestamp"] >= oldest][-100:]
        raise Refusal(40000, "invalid rewind")

    def _deliver(self, connection: Connection, channel: Channel, position: int, message: Json) -> None:
        attachment = connection.attachments[channel.name]
        if not attachment.modes & MODE_NAMES["subscribe"]:
            return
        if self.faults.drop_deliveries:
            attachment.dropped = True
            return
        if attachment.wants_deltas:
            message = self._as_delta(attachment, message)
        frame = {"action": Action.MESSAGE, "channel": channel.name, "channelSerial": serial_of(position)}
        # The service leaves to the frame whatever a client can work out from it.
        lifted: Json = {key: message[key] for key in ("connectionId", "timestamp") if key in message}
        if message["id"].endswith(":0"):
            lifted["id"] = message["id"][:-2]
        connection.send(frame | lifted | {"messages": [{k: v for k, v in message.items() if k not in lifted}]})

    def _as_delta(self, attachment: Attachment, message: Json) -> Json:
        steps = [step for step in message.get("encoding", "").split("/") if step]
        data = message.get("data", "")
        if steps[-1:] == ["base64"]:
            payload, steps = base64.b64decode(data), steps[:-1]
        else:
            payload, steps = data.encode(), [*steps, "utf-8"]
        base, attachment.delta_base = attachment.delta_base, (message["id"], payload)
        if base is None or not base[1] or not payload:
            return message
        base_id = "another:0" if self.faults.wrong_delta_base else base[0]
        self.faults.wrong_delta_base = False
        return message | {
            "data": base64.b64encode(delta.encode(base[1], payload)).decode(),
            "encoding": "/".join([*steps, "vcdiff", "base64"]),
            "extras": message.get("extras", {}) | {"delta": {"from": base_id, "format": "vcdiff"}},
        }
