"""Everything at once, at random: apps come and go while connections break and transports change.

The simulation does this on a made-up network. Here the real one takes part, libcurl included.
"""

import itertools
import random

import pytest
from harness import wait_until
from harness.tables import command, distinct, merge, numbers, story, table

TRANSPORTS = [None, "WS-STREAMING", "HTTP-STREAMING", "WS-POLLING", "HTTP-POLLING"]
ITEMS = [f"item{n}" for n in range(8)]


class Storm:
    def __init__(self, server, daemon, chance, loses_sessions):
        self.server, self.daemon, self.chance, self.loses_sessions = server, daemon, chance, loses_sessions
        self.sender = daemon.app()
        self.checks = {}  # by app: whether it has caught up
        self.sends = []
        self.counts = dict.fromkeys([*ITEMS, "trades"], 0)
        self.rows = {}
        for item in ITEMS:
            server.publish(item, n="0")

    def run(self, steps):
        weights = {self.publish: 50, self.change_row: 20, self.join: 10, self.leave: 3, self.send: 10, self.fault: 7}
        for action in self.chance.choices(list(weights), list(weights.values()), k=steps):
            action()
            self.sender.barrier()

    def publish(self, item=None):
        item = item or self.chance.choice(["trades", self.chance.choice(ITEMS)])
        self.counts[item] += 1
        self.server.publish(item, n=str(self.counts[item]))

    def change_row(self):
        key, quantity = self.chance.choice(ITEMS), str(self.chance.random())
        operation = self.chance.choice(["UPDATE", "DELETE"]) if key in self.rows else "ADD"
        self.rows[key] = quantity
        if operation == "DELETE":
            del self.rows[key]
            quantity = None
        self.server.publish("book", key=key, command=operation, qty=quantity)

    def join(self):
        app = self.daemon.app()
        keys = self.chance.choice([{"live": False}, {"live": False, "maxFrequency": 50}])
        kind = self.chance.choice([self.join_prices, self.join_prices, self.join_trades, self.join_book])
        self.checks[app] = kind(app, keys)

    def join_prices(self, app, keys):
        items = self.chance.sample(ITEMS, self.chance.randint(1, 3))
        merge(app, " ".join(items), self.chance.choice(["n", "n extra"]), **keys)

        def has_caught_up():
            seen = {item: numbers(app.seen("update", item=item)) for item in items}
            for values in seen.values():
                assert values == sorted(values if self.loses_sessions else set(values))
            return all(values[-1:] == [self.counts[item]] for item, values in seen.items())

        return has_caught_up

    def join_trades(self, app, keys):
        sub = distinct(app, **keys)

        def has_caught_up():
            words = [word for word in story(app, sub) if word not in ("live", "stale")]
            for earlier, later in itertools.pairwise(words):
                assert "gap" in (earlier, later) or int(later) == int(earlier) + 1
            return words[-1:] in ([], ["gap"], [str(self.counts["trades"])])

        return has_caught_up

    def join_book(self, app, keys):
        sub = command(app, secondLevelFields=["n"], **keys)
        return lambda: table(app, sub) == {k: {"qty": qty, "n": str(self.counts[k])} for k, qty in self.rows.items()}

    def leave(self):
        if self.checks:
            app = self.chance.choice(list(self.checks))
            del self.checks[app]
            app.close()

    def send(self):
        self.sends.append(self.sender.post("send", server="prices", data=str(len(self.sends)), queue=True, timeout=600))

    def fault(self):
        kind = self.chance.choice(["cut", "black hole", "rebind", "transport", *["restart"] * self.loses_sessions])
        if kind == "transport":
            self.sender.ok("set", server="prices", options={"forcedTransport": self.chance.choice(TRANSPORTS)})
        elif kind == "black hole":
            self.server.silence(deaf=self.chance.random() < 0.5)
            self.publish("trades")
            self.send()
            self.server.cut()
        else:
            {"cut": self.server.cut, "rebind": self.server.force_rebind, "restart": self.server.lose_sessions}[kind]()


@pytest.mark.parametrize("seed", range(5))
def test_once_it_is_over_every_app_has_the_truth(lightstreamer, start_prices, seed):
    chance = random.Random(seed)
    loses_sessions = seed % 2 == 1
    lightstreamer.configure(late_acks=seed % 3 == 0, recovery_overlap=seed, diff_formats={"n": "T"})
    if not loses_sessions:
        lightstreamer.configure(recovery_bytes=1 << 20)
    transport = TRANSPORTS[seed % len(TRANSPORTS)]
    prices = start_prices(forcedTransport=transport, retryDelay="5ms", firstRetryMaxDelay="5ms", maxSubscriptions=10)
    storm = Storm(lightstreamer, prices, chance, loses_sessions)
    storm.run(steps=300)

    replies = list(map(storm.sender.reply, storm.sends))
    processed = list(map(int, lightstreamer.messages()))
    assert processed == sorted(set(processed))
    for number, reply in enumerate(replies):
        assert number in processed if reply["ok"] else loses_sessions and reply["error"]["code"] == "outcome_unknown"

    for app, has_caught_up in storm.checks.items():
        wait_until(lambda app=app: app.barrier() or [e["state"] for e in app.seen("subscription")][-1:] == ["live"])
        wait_until(lambda app=app, check=has_caught_up: app.barrier() or check(), has_caught_up.__qualname__)
        assert loses_sessions or not app.seen("gap")
        app.close()
    wait_until(lambda: all(s.mode == "DISTINCT" for s in lightstreamer.subscriptions()), "the releases")
    assert lightstreamer.peak_subscriptions() <= 10
