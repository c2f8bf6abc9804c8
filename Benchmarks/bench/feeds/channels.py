"""Feeds of `message` events, from Ably and dataBridges."""

import json
from collections.abc import Sequence

from bench.feeds import ANY, LAP, Feed, compact, request

_SUBSCRIPTION = request("subscribe", channel="quotes")
_PUBLISHER = "Xk7pQ2nB4c"


def _line(message_id: str | None, **members: object) -> str:
    head = f'{{"event":"message","sub":{ANY},"channel":"quotes","name":"tick","time":{ANY},'
    return head + compact({"messageId": message_id, "cursor": ANY, **members})[1:]


def ably(payloads: Sequence[str], encoding: str = "") -> Feed:
    """One message in each frame. As Ably does, it leaves the id, the sender and the time to the frame."""

    def frame(number: int, data: str) -> str:
        message = {"name": "tick", "data": data} | ({"encoding": encoding} if encoding else {})
        return (
            f'{{"action":15,"id":"{_PUBLISHER}:{LAP}{number:04}","connectionId":"{_PUBLISHER}","channel":"quotes",'
            f'"channelSerial":"e7dXq1ZkwBq0Ab@{LAP}{number:04}","timestamp":18{LAP}{number:04},'
            f'"messages":[{compact(message)}]}}'
        )

    def line(data: str) -> str:
        content = {"data": json.loads(data) if encoding == "json" else data}
        content |= {"encoding": encoding} if encoding == "base64" else {}
        text = _line(f"{_PUBLISHER}:{ANY}:0", **content, connectionId=_PUBLISHER, timestamp=ANY)
        return text.replace(f'"timestamp":"{ANY}"', f'"timestamp":18{ANY}')

    sent = [frame(number, data) for number, data in enumerate(payloads)]
    return Feed(sent, [[line(data) for data in payloads]], [_SUBSCRIPTION], protocol="ably")


def databridges(payloads: Sequence[str]) -> Feed:
    """load/databridges.c puts the router's event around each payload."""
    lines = [_line(None, data=data, seqno=str(number), intime=1800000000000) for number, data in enumerate(payloads)]
    return Feed(payloads, [lines], [_SUBSCRIPTION], protocol="databridges")
