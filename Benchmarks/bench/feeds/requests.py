"""Feeds of pipelined requests. The reader also holds a quiet subscription, which tells it that the session is up."""

from collections.abc import Sequence
from dataclasses import replace

from bench.feeds import ANY, Feed, compact, quotes, request, tables

_QUIET_CHANNEL = request("subscribe", channel="quiet")


def _sends(feed: Feed, payloads: Sequence[str], outcome: dict[str, object], **keys: str) -> Feed:
    return replace(
        feed,
        sent=[request("send", id=number, **keys, data=data) + "\n" for number, data in enumerate(payloads)],
        views=[[compact({"id": number, "ok": True} | outcome) for number in range(len(payloads))]],
        is_requests=True,
        arrivals=payloads,
    )


def lightstreamer_sends(payloads: Sequence[str]) -> Feed:
    quiet = tables.merge(tables.period(quotes.plain, items=1, window=0))
    return _sends(quiet, payloads, {"outcome": "processed", "response": ""})


def ably_sends(payloads: Sequence[str]) -> Feed:
    quiet = Feed([], [], [_QUIET_CHANNEL], protocol="ably")
    feed = _sends(quiet, payloads, {"messageId": ANY, "serial": ANY}, channel="orders", name="order")
    return replace(feed, arrivals=[compact(data)[1:-1] for data in payloads])


def databridges_sends(payloads: Sequence[str]) -> Feed:
    quiet = Feed([], [], [_QUIET_CHANNEL], protocol="databridges")
    return _sends(quiet, payloads, {"acknowledged": False}, channel="orders", name="order")


def gets(updates: Sequence[tables.Update]) -> Feed:
    """Each asks for one item of the reader's own subscription."""
    rows = tables.snapshot(updates)

    def reply(number: int, item: str) -> str:
        values = f'{{"item":"{item}","time":{ANY},"fields":{compact(rows[item])}}}'
        return f'{{"id":{number},"ok":true,"stale":false,"updates":[{values}]}}'

    items = [update.item for update in updates]
    return replace(
        tables.merge(updates),
        sent=[request("get", id=n, items=[item], fields=list(rows[item])) + "\n" for n, item in enumerate(items)],
        views=[[reply(number, item) for number, item in enumerate(items)]],
        is_requests=True,
    )
