"""Asks each program what it has on disk, and reads it back."""

import contextlib
import json
import re
import socket
from collections.abc import Iterator
from io import BufferedRWPair
from itertools import islice
from typing import Any

from bench.feeds import STREAM, compact
from bench.rig import PATIENCE, RigError

Line = dict[str, Any]
_UPDATE = b'"event":"update"'


@contextlib.contextmanager
def _connect(path: str) -> Iterator[BufferedRWPair]:
    with socket.socket(socket.AF_UNIX) as connection:
        connection.settimeout(PATIENCE)
        connection.connect(path)
        with connection.makefile("rwb") as file:
            yield file


def _say(file: BufferedRWPair, line: str) -> None:
    file.write(f"{line}\r\n".encode())
    file.flush()


def _receive(file: BufferedRWPair) -> bytes:
    if not (data := file.read1(1 << 18)):
        raise RigError("the reader was disconnected")
    return data


class Journal:
    def __init__(self, path: str, items: int) -> None:
        """Waits for each item's first row, which is not counted."""
        self._path, self._first_rows = path, items
        with self._subscribe({"from": "start"}) as file:
            list(islice((line for line in file if _UPDATE in line), items))
        while (stream := self._describe())["unwritten"]:
            pass
        self._uncounted: int = stream["events"]

    def has_on_disk(self, events: int) -> bool:
        stream = self._describe()
        if stream["lost"]:
            raise RigError(f"{stream['lost']} events were lost")
        return bool(stream["unwritten"] == 0 and stream["events"] - self._uncounted >= events)

    def read_all(self) -> int:
        updates, rest = 0, b""
        with self._subscribe({"from": "start", "until": "now"}) as file:
            while True:
                lines, _, rest = (rest + _receive(file)).rpartition(b"\n")
                updates += lines.count(_UPDATE)
                if b'"event":"end"' in lines[-200:]:
                    return updates - self._first_rows

    def first_update(self, place: Line) -> Line:
        with self._subscribe(place) as file:
            update: Line = json.loads(next(line for line in file if b'"snapshot":false' in line))
            return update

    @contextlib.contextmanager
    def _subscribe(self, keys: Line) -> Iterator[BufferedRWPair]:
        with _connect(self._path) as file:
            _say(file, compact({"op": "subscribe", "stream": STREAM} | keys))
            if not (reply := json.loads(file.readline()))["ok"]:
                raise RigError(f"cannot read the stream: {reply}")
            yield file

    def _describe(self) -> Line:
        with _connect(self._path) as file:
            _say(file, compact({"op": "streams"}))
            stream: Line = json.loads(file.readline())["streams"][0]
            return stream


class RedisStream:
    def __init__(self, path: str) -> None:
        self._path = path

    def has_on_disk(self, events: int) -> bool:
        return self._length() >= events

    def read_all(self) -> int:
        updates, last, length = 0, "0", self._length()
        with _connect(self._path) as file:
            while updates < length:
                _say(file, f"XREAD COUNT 1000 STREAMS {STREAM} {last}")
                goal, tail = min(updates + 1000, length), b""
                while updates < goal or not tail.endswith(b"}\r\n"):
                    data = _receive(file)
                    # The overlap finds a mark that two reads have split.
                    updates += (tail[1 - len(_UPDATE) :] + data).count(_UPDATE)
                    tail = (tail + data)[-8192:]
                last = re.findall(rb"\n(\d+-\d+)\r", tail)[-1].decode()
        return updates

    def _length(self) -> int:
        """Redis syncs its file before it sends any reply."""
        with _connect(self._path) as file:
            _say(file, f"XLEN {STREAM}")
            return int(file.readline()[1:])
