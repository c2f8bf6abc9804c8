"""An app that writes and reads in bulk, and only counts what it gets."""

import contextlib
import json
import socket
import threading
from collections import Counter
from collections.abc import Iterable
from pathlib import Path

from harness import Line

PATIENCE = 200
MARKS = {
    "ok": b'"ok":true',
    "refused": b'"ok":false',
    "live": b'"state":"live"',
    "failed": b'"state":"failed"',
    "limit": b'"code":"limit"',
    "update": b'"event":"update"',
    "presence": b'"event":"presence"',
    "gap": b'"event":"gap"',
    "snapshot-end": b'"event":"snapshot-end"',
}


class Hog:
    def __init__(self, path: Path) -> None:
        self.counts: Counter[str] = Counter()
        self.is_cut_off = False
        self._is_reading = True
        self._changed = threading.Condition()
        self._socket = socket.socket(socket.AF_UNIX)
        self._socket.connect(str(path))
        self._reader = threading.Thread(target=self._read, daemon=True)
        self._reader.start()

    def ask(self, op: str, requests: Iterable[Line]) -> None:
        lines = (json.dumps({"op": op, "server": "prices"} | request) + "\n" for request in requests)
        self.write("".join(lines).encode())

    def write(self, data: bytes) -> None:
        """The daemon may cut a hog off, which `wait_for` then tells."""
        with contextlib.suppress(BrokenPipeError, ConnectionResetError):
            self._socket.sendall(data)

    def wait_for(self, count: int, *marks: str) -> None:
        """Until that many lines have come which have one of the marks."""
        with self._changed:
            self._changed.wait_for(lambda: self.is_cut_off or self.total(*marks) >= count, PATIENCE)
            assert self.total(*marks) >= count, f"no {count} of {marks} in {self.counts}, cut off: {self.is_cut_off}"

    def total(self, *marks: str) -> int:
        return sum(self.counts[mark] for mark in marks)

    def set_reading(self, is_reading: bool) -> None:
        with self._changed:
            self._is_reading = is_reading
            self._changed.notify_all()

    def close(self) -> None:
        with contextlib.suppress(OSError):
            self._socket.shutdown(socket.SHUT_RDWR)
        self.set_reading(True)
        self._reader.join()
        self._socket.close()

    def _read(self) -> None:
        tail = b""
        while not self.is_cut_off:
            try:
                data = self._socket.recv(1 << 18)
            except OSError:
                data = b""
            with self._changed:
                self.is_cut_off = not data
                text = tail + data
                self.counts.update({name: text.count(mark) - tail.count(mark) for name, mark in MARKS.items()})
                tail = text[-32:]
                self._changed.notify_all()
                self._changed.wait_for(lambda: self._is_reading)
