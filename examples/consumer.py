"""Prints each trade of the stream "trades". Stop it and start it again: it goes on where it was."""

import signal
import threading

import rtproxy


def handle(event: rtproxy.Event) -> None:
    match event:
        case rtproxy.Update(item=item, fields=fields):
            print(item, *fields.values(), flush=True)
        case rtproxy.Gap() | rtproxy.SubscriptionState("stale"):
            print("warning:", event, flush=True)


stop = threading.Event()
for number in (signal.SIGINT, signal.SIGTERM):
    signal.signal(number, lambda *_: stop.set())
rtproxy.Client(name="example").consume("trades", "example", handle, from_="start", stop=stop)
