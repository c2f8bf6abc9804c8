"""Connections: opening, resuming, and what each frame from a client does."""

import base64
import dataclasses
import itertools
import json
import secrets
from collections import deque
from collections.abc import Mapping

from .channels import Channels
from .model import MODES, Action, Connection, Identity, Json, Refusal, Socket, now_ms


class Realtime:
    def __init__(self, channels: Channels) -> None:
        self.channels = channels
        self.authority, self.limits, self.faults = channels.authority, channels.limits, channels.faults
        self.connections = channels.connections
        self.received: deque[Json] = deque(maxlen=100_000)
        self._numbers = itertools.count(1)

    def open(self, socket: Socket, query: Mapping[str, str], secure: bool) -> Connection | None:
        try:
            identity = self._identify(query, secure)
        except Refusal as refusal:
            socket.send({"action": Action.ERROR, "error": refusal.info})
            socket.close()
            return None
        wanted = query.get("resume") or query.get("recover")
        connection = next((c for c in self.connections if c.key == wanted and not self.faults.refuse_resume), None)
        error = Refusal(80008, "unable to recover connection") if wanted and not connection else None
        if connection is None:
            connection = Connection(f"conn{next(self._numbers)}", identity)
            self.connections.append(connection)
        elif connection.socket:
            connection.socket.cut()
        connection.socket, connection.identity, connection.attachments = socket, identity, {}
        connection.echo = query.get("echo") != "false"
        # A client that cannot hear the new key keeps the one it has.
        if not (self.faults.silent and connection.key):
            connection.key = f"key-{connection.id}!{secrets.token_hex(4)}"
        self.confirm(connection, error)
        return connection

    def socket_ended(self, connection: Connection, socket: Socket) -> None:
        if connection.socket is socket:
            connection.socket, connection.lost_at = None, now_ms()

    def receive(self, connection: Connection, frame: Json) -> None:
        self.received.append(frame)
        if not connection.frames.admits(self.limits.max_frame_rate):
            refusal = Refusal(42924, "connection terminated: protocol message rate exceeded")
            self.end(connection, {"action": Action.ERROR, "error": refusal.info})
            return
        match frame.get("action"):
            case Action.HEARTBEAT:
                connection.send({"action": Action.HEARTBEAT, "id": frame.get("id")})
            case Action.CLOSE:
                self.end(connection, {"action": Action.CLOSED})
                self.forget(connection)
            case Action.ATTACH if not self.faults.ignore_attach:
                try:
                    self.channels.attach(connection, frame)
                except Refusal as refusal:
                    self.channels.fail(connection, frame["channel"], refusal)
            case Action.DETACH if not self.faults.ignore_detach:
                self.channels.detach(connection, frame["channel"])
                connection.send({"action": Action.DETACHED, "channel": frame["channel"]})
            case Action.MESSAGE | Action.PRESENCE if not self.faults.ignore_publishes:
                self._settle(connection, frame)
            case Action.AUTH:
                try:
                    identity = self.authority.check_token(frame["auth"]["accessToken"])
                    connection.identity = self._pinned(identity, connection.identity.client_id)
                    self.confirm(connection)
                    for name in [n for n in connection.attachments if not self.channels.permitted(connection, n)]:
                        self.channels.fail(connection, name, Refusal(40160, f"no capability for channel {name}"))
                except Refusal as refusal:
                    self.end(connection, {"action": Action.ERROR, "error": refusal.info})

    def end(self, connection: Connection, last_frame: Json) -> None:
        if socket := connection.socket:
            socket.send(last_frame)
            socket.close()
            self.socket_ended(connection, socket)

    def forget(self, connection: Connection) -> None:
        self.connections.remove(connection)
        self._remove_members(connection)

    def expire(self) -> None:
        """Applies whatever the passing of time has made due."""
        for connection in list(self.connections):
            away, expires = now_ms() - connection.lost_at, connection.identity.expires
            if connection.socket:
                if expires is not None and expires <= self.authority.now():
                    self.end(connection, {"action": Action.DISCONNECTED, "error": Refusal(40142, "token expired").info})
            elif away > self.limits.connection_state_ttl:
                self.forget(connection)
            elif away > self.limits.remain_present_for:
                self._remove_members(connection)

    def _remove_members(self, connection: Connection) -> None:
        for channel in self.channels.by_name.values():
            self.channels.remove_members(connection, channel)

    def _identify(self, query: Mapping[str, str], secure: bool) -> Identity:
        if self.faults.refuse_connections:
            raise self.faults.refuse_connections
        if ("key" in query) == ("accessToken" in query):
            raise Refusal(40101, "exactly one of key and accessToken is needed")
        if "key" in query:
            return self._pinned(self.authority.check_key(query["key"], secure), query.get("clientId"))
        return self._pinned(self.authority.check_token(query["accessToken"]), query.get("clientId"))

    @staticmethod
    def _pinned(identity: Identity, client_id: str | None) -> Identity:
        if client_id in (None, "*"):
            return identity
        if identity.client_id not in ("*", client_id):
            raise Refusal(40102, "clientId does not match the credentials")
        return dataclasses.replace(identity, client_id=client_id)

    def confirm(self, connection: Connection, error: Refusal | None = None) -> None:
        details = {
            "connectionKey": connection.key,
            "clientId": connection.identity.client_id,
            "maxMessageSize": self.limits.max_message_size,
            "maxFrameSize": 524288,
            "maxInboundRate": self.limits.max_inbound_rate,
            "connectionStateTtl": self.limits.connection_state_ttl,
            "maxIdleInterval": self.limits.max_idle_interval,
        }
        frame = {"action": Action.CONNECTED, "connectionId": connection.id, "connectionDetails": details}
        connection.send(frame | ({"error": error.info} if error else {}))

    def _settle(self, connection: Connection, frame: Json) -> None:
        serial = frame["msgSerial"]
        answer: Json = {"action": Action.ACK, "msgSerial": serial, "count": 1}
        try:
            if serial >= connection.next_serial:
                connection.next_serial = serial + 1
                self._accept(connection, frame)
            answer["res"] = [{"serials": [f"{connection.id}/{serial}" for _ in frame.get("messages", [])]}]
        except Refusal as refusal:
            answer |= {"action": Action.NACK, "error": refusal.info}
        if not self.faults.withhold_acks:
            connection.send(answer)

    def _accept(self, connection: Connection, frame: Json) -> None:
        name, is_presence = frame["channel"], frame["action"] == Action.PRESENCE
        if self.faults.refuse_publishes:
            raise self.faults.refuse_publishes
        operation = "presence" if is_presence else "publish"
        if not connection.identity.may(operation, name) or name in self.faults.forbidden_channels:
            raise Refusal(40160, f"no capability for channel {name}")
        if name in connection.attachments and not connection.attachments[name].modes & MODES[operation]:
            raise Refusal(40165, f"the {operation} mode was not requested when attaching")
        if not connection.publishes.admits(self.limits.max_inbound_rate):
            raise Refusal(42911, "publish rate of the connection exceeded")
        items = [self._attributed(connection, item) for item in frame["presence" if is_presence else "messages"]]
        if sum(map(size_of, items)) > self.limits.max_message_size:
            raise Refusal(40009, "maximum message length exceeded")
        frame_id = f"{connection.id}:{frame['msgSerial']}"
        if not is_presence:
            self.channels.publish(name, items, frame_id, connection.id)
            return
        if name not in connection.attachments:
            raise Refusal(91001, "presence needs an attached channel")
        for index, member in enumerate(items):
            if "clientId" not in member:
                raise Refusal(91000, "presence needs a clientId")
            self.channels.change_presence(
                name, {"id": f"{frame_id}:{index}"} | member | {"connectionId": connection.id}
            )

    @staticmethod
    def _attributed(connection: Connection, given: Json) -> Json:
        item, own = {key: value for key, value in given.items() if value is not None}, connection.identity.client_id
        if not isinstance(item.get("data", ""), str):
            raise Refusal(40013, "data must be encoded as a string")
        if own != "*" and item.get("clientId", own) != own:
            raise Refusal(40012, "clientId does not match the connection")
        return item if own in (None, "*") else item | {"clientId": own}


def size_of(item: Json) -> int:
    data = item.get("data", "")
    payload = base64.b64decode(data) if item.get("encoding", "").endswith("base64") else data.encode()
    extras = json.dumps(item["extras"], separators=(",", ":")) if "extras" in item else ""
    return len(payload) + len((item.get("name", "") + item.get("clientId", "") + extras).encode())
