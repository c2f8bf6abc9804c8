"""`sdk_reader.py ADDRESS COUNT FIELDS ITEM…` is a program for Lightstreamer's SDK that reads COUNT updates.

It prints a line once it has the snapshots, and at the end its CPU seconds since then and the sum of the field `last`.
"""

import sys
import threading
import time
from typing import Any

from lightstreamer.client import LightstreamerClient, Subscription


class Reader:
    def __init__(self, snapshots: int, updates: int) -> None:
        self.done = threading.Event()
        self._snapshots, self._updates = snapshots, updates
        self._began = 0.0
        self._sum = 0

    def onItemUpdate(self, update: Any) -> None:
        if update.isSnapshot():
            self._snapshots -= 1
            if self._snapshots == 0:
                print("ready", flush=True)
                self._began = time.process_time()
            return
        self._sum += int(update.getValue("last"))
        self._updates -= 1
        if self._updates == 0:
            print(time.process_time() - self._began, self._sum, flush=True)
            self.done.set()


if __name__ == "__main__":
    address, count, fields, *items = sys.argv[1:]
    reader, subscription = Reader(len(items), int(count)), Subscription("MERGE", items, fields.split(","))
    subscription.addListener(reader)
    client = LightstreamerClient(address, "DEMO")
    client.subscribe(subscription)
    client.connect()
    reader.done.wait()
