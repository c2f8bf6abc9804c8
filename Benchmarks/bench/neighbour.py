"""A modest app, in a process of its own. It notes how much of the daemon's processor time passes while it waits."""

import contextlib
import json
import os
import select
import socket
import sys
import time

TICKS = {"server": "ticks", "items": ["tick"], "fields": ["n"]}


def main() -> None:
    """Runs until its input ends, and then prints its longest waits for a `ping` and for the next update, in ms."""
    path, clock = sys.argv[1], ~int(sys.argv[2]) << 3 | 2
    # Time in which this process is not running must not pass for the daemon's fault.
    with contextlib.suppress(PermissionError):
        os.sched_setscheduler(0, os.SCHED_FIFO, os.sched_param(1))
    pings, ticks = socket.socket(socket.AF_UNIX), socket.socket(socket.AF_UNIX)
    for connection in (pings, ticks):
        connection.connect(path)
    ticks.sendall(json.dumps({"op": "subscribe"} | TICKS).encode() + b"\n")
    while b'"update"' not in ticks.recv(1 << 16):
        pass
    print("ready", flush=True)
    longest = {pings: 0.0, ticks: 0.0}
    since = {ticks: time.clock_gettime(clock)}
    while True:
        readable = select.select([sys.stdin, pings, ticks], [], [])[0]
        now = time.clock_gettime(clock)
        if sys.stdin in readable:
            print(json.dumps([longest[pings] * 1000, longest[ticks] * 1000]))
            return
        for connection in {pings, ticks}.intersection(readable):
            assert connection.recv(1 << 16), "the daemon closed the connection"
            longest[connection] = max(longest[connection], now - since.pop(connection))
        if ticks in readable:
            since[ticks] = now
            if pings not in since:
                since[pings] = now
                pings.sendall(b'{"op":"ping"}\n')


if __name__ == "__main__":
    main()
