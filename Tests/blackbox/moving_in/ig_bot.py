"""`ig_bot.py GATEWAY EPIC` is a bot as trading-ig's users write them. It knows nothing of rtproxy."""

import json
import sys
import time
from typing import Any

from lightstreamer.client import Subscription
from trading_ig import IGService, IGStreamService, rest
from trading_ig.streamer.manager import StreamingManager


def say(source: str, *words: object) -> None:
    sys.stdout.write(json.dumps([source, 0, *words]) + "\n")
    sys.stdout.flush()


class Printer:
    def __init__(self, source: str) -> None:
        self.source = source

    def onItemUpdate(self, update: Any) -> None:
        say(self.source, update.getItemName(), update.getChangedFields())


def main(gateway: str, epic: str) -> None:
    # trading-ig takes no address, and its table has those of IG itself.
    rest.D_BASE_URL.update(dict.fromkeys(rest.D_BASE_URL, gateway))
    service = IGService("trader", " SECRET ", "KEY123", "DEMO", acc_number="CFD")
    assert service.BASE_URL == gateway and gateway.startswith("http://127.0.0.1:")
    stream = IGStreamService(service)
    stream.acc_number = "CFD"
    stream.create_session()

    for source, mode, item, fields in [
        ("prices", "MERGE", f"MARKET:{epic}", ["BID", "OFFER"]),
        ("account", "MERGE", "ACCOUNT:CFD", ["AVAILABLE_CASH"]),
        ("trades", "DISTINCT", "TRADE:CFD", ["CONFIRMS"]),
    ]:
        subscription = Subscription(mode=mode, items=[item], fields=fields)
        subscription.addListener(Printer(source))
        stream.subscribe(subscription)
    manager = StreamingManager(stream)
    manager.start_tick_subscription(epic)

    sys.stdin.readline()
    ticker = manager.ticker(epic, timeout_length=600)
    while ticker.bid != ticker.bid:  # It is NaN until trading-ig's own thread has filled the ticker.
        time.sleep(0.01)
    say("ticker", ticker.bid)
    stream.disconnect()


if __name__ == "__main__":
    main(*sys.argv[1:])
