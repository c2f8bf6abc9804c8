"""Feeds of `update` events: Lightstreamer in each mode, and a recording."""

import json
import random
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace

from standins.lightstreamer.wire import encode_values

from bench.feeds import ANY, ITEMS, SERVER, WINDOW, Feed, compact, request
from bench.feeds.quotes import Row, Rows

_UPDATE = '"event":"update"'


@dataclass(frozen=True)
class Update:
    item: str
    old: Row
    new: Row

    def line(self, fields: Iterable[str] = (), **more: str) -> str:
        """The event for a reader of these fields, or of all."""
        shown = {name: self.new[name] for name in fields or self.new}
        changed = [name for name in shown if self.old[name] != shown[name]]
        tail = compact({"fields": shown, "changed": changed, **more})[1:]
        return f'{{"event":"update","sub":{ANY},"item":"{self.item}","snapshot":false,"time":{ANY},{tail}'


def period(rows: Rows, items: int = 100, window: int = WINDOW) -> list[Update]:
    """Longer than the window. The first round follows the last, which is also the snapshot."""
    rounds = [[rows(item, turn) for item in range(items)] for turn in range(2 + window // items)]
    return [
        Update(f"item{item}", rounds[turn - 1][item], rounds[turn][item])
        for turn in range(len(rounds))
        for item in range(items)
    ]


def snapshot(updates: Sequence[Update]) -> dict[str, Row]:
    return {update.item: update.new for update in updates}


def _values(old: Row | None, new: Row) -> str:
    return encode_values(list(old.values()) if old else None, list(new.values()), [""] * len(new))


def _feed(updates: Sequence[Update], mode: str, line: Callable[[Update], str]) -> Feed:
    return Feed(
        sent=[_values(update.old, update.new) for update in updates],
        views=[[line(update) for update in updates]],
        subscriptions=[request("subscribe", mode=mode, fields=list(updates[0].new), items=[ITEMS])],
        ready=_UPDATE,
        snapshots=[_values(None, row) for row in snapshot(updates).values()],
        protocol="lightstreamer",
    )


def merge(updates: Sequence[Update]) -> Feed:
    return _feed(updates, "MERGE", Update.line)


def event_stream(updates: Sequence[Update]) -> Feed:
    """MERGE, with the subscription as the query of a request for Server-Sent Events."""
    items = snapshot(updates)
    query = f"server={SERVER}&items={','.join(items)}&fields={','.join(updates[0].new)}"
    return replace(merge(updates), subscriptions=[query], ready_count=len(items))


def distinct(updates: Sequence[Update]) -> Feed:
    return _feed(updates, "DISTINCT", lambda update: update.line(cursor=ANY))


def raw(updates: Sequence[Update]) -> Feed:
    return _feed(updates, "RAW", lambda update: update.line(cursor=ANY))


def stored(updates: Sequence[Update], mode: str) -> Feed:
    keys = {"server": SERVER, "mode": mode, "items": list(snapshot(updates)), "fields": list(updates[0].new)}
    stream = "".join(f"{key} = {compact(value)}\n" for key, value in keys.items())
    return replace(_feed(updates, mode, Update.line), stream=stream)


def own_fields(updates: Sequence[Update], readers: int) -> Feed:
    """The first reader takes all eight fields. Each other takes five to eight, so at least one that changes."""
    names, chance = list(updates[0].new), random.Random(1)
    lists = [names]
    while len(lists) < readers:
        if (fields := chance.sample(names, chance.randint(5, 8))) not in lists:
            lists.append(fields)
    return replace(
        merge(updates),
        views=[[update.line(fields) for update in updates] for fields in lists],
        subscriptions=[request("subscribe", fields=fields, items=[ITEMS]) for fields in lists],
    )


def patches(updates: Sequence[Update]) -> Feed:
    """For rows of `quotes.documents`."""

    def patch(book: str) -> str:
        new = json.loads(book)
        values = {"/seq": new["seq"], "/last/price": new["last"]["price"]}
        return "^P" + compact([{"op": "replace", "path": path, "value": value} for path, value in values.items()])

    return replace(merge(updates), sent=[patch(update.new["book"]) for update in updates])


def _in_table(update: Update, table: str) -> Update:
    head = {"key": update.item, "command": "UPDATE"}
    return Update(table, head | update.old, head | update.new)


def command(updates: Sequence[Update]) -> Feed:
    """One table, with a row for each item. On the wire a field is unchanged if the line before had it too."""
    keyed = [_in_table(update, "item0") for update in updates]
    rows = [update.new for update in keyed[-len(snapshot(updates)) :]]
    # Each row is updated once beforehand, so that its command is no change in the first round either.
    first = [*(_values(None, row | {"command": "ADD"}) for row in rows), "EOS", *(_values(None, row) for row in rows)]
    return replace(
        _feed(keyed, "COMMAND", lambda update: update.line(key=update.new["key"], command="UPDATE")),
        sent=[_values(keyed[index - 1].new, update.new) for index, update in enumerate(keyed)],
        ready_count=2 * len(rows),
        snapshots=["\n".join(first)],
    )


def two_level(updates: Sequence[Update]) -> Feed:
    """One table whose keys are the items. All updates come at the second level."""
    keys, fields = snapshot(updates), list(updates[0].new)
    lines = (_in_table(update, "table").line(key=update.item, command="UPDATE") for update in updates)
    subscription = request(
        "subscribe", mode="COMMAND", items=["table"], fields=["key", "command"], secondLevelFields=fields
    )
    return replace(
        merge(updates),
        # A row's first update changes its command too, if its second level was in time for the table's snapshot.
        views=[[line.replace('"changed":["', f'"changed":["{ANY}') for line in lines]],
        subscriptions=[subscription],
        ready=f'"{fields[0]}":"',
        ready_count=len(keys),
        table="".join(f"{key}|ADD\n" for key in keys) + "EOS",
    )


def recording(updates: Sequence[Update], laps: int = 5) -> Feed:
    """As `rtctl record` writes it, but all at one instant. The laps make the pause at the end of a loop rare."""
    rows = snapshot(updates)
    head = {"format": "rtproxy-recording", "version": 1, "mode": "MERGE", "items": list(rows)}
    first = [{"at": 0, "event": "update", "item": item, "snapshot": True, "fields": row} for item, row in rows.items()]
    times = [str(1_800_000_000_000 + number) for number in range(len(updates))]
    events = [json.loads(update.line().replace(ANY, time)) for update, time in zip(updates, times, strict=True)]
    shown = [
        update.line().replace(',"fields":', f',"recordedTime":{time},"fields":', 1)
        for update, time in zip(updates, times, strict=True)
    ]
    played = [compact({"at": 0} | {key: value for key, value in event.items() if key != "sub"}) for event in events]
    lines = [compact(head | {"fields": list(updates[0].new)}), *map(compact, first), *played * laps, ""]
    return replace(merge(updates), views=[shown], protocol="replay", recording="\n".join(lines))
