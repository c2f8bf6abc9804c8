"""Calls a client function, as an RPC server would."""

from typing import Any

from standins.databridges.message import Kind, Message


class Caller:
    def __init__(self, stand_in: Any) -> None:
        self._stand_in = stand_in
        self._received: list[Message] = []
        self._session = stand_in.run(stand_in.router.open, self._received.append, {"libtype": "python"}, True)

    def call(self, session_id: str, function: str, name: str, data: str = "") -> None:
        message = Message(Kind.FUNCTION_CALL, function, sid=name, fenceid=session_id, payload=data.encode())
        self._stand_in.run(self._stand_in.router.receive, self._session, message)

    def answer(self, name: str) -> str | None:
        return next((message.text for message in self._received if message.sid == name), None)
