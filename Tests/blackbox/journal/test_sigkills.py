"""SIGKILLs at random moments under load. RTPROXY_KILLS sets how many, and RTPROXY_SEED their moments."""

import contextlib
import itertools
import os
import random
import threading
from collections import Counter
from dataclasses import dataclass, field

from harness.tables import numbered
from journal_steps import STATE, kill, read, recording, trades, written

KILLS = int(os.environ.get("RTPROXY_KILLS", "200"))
SEED = int(os.environ.get("RTPROXY_SEED", "1"))


class Ticker:
    """Publishes numbered events all the time, whether or not a daemon listens."""

    def __init__(self, lightstreamer):
        self.count = 0
        self._publish_all = lightstreamer.publish_all
        self._done = threading.Event()
        self._thread = threading.Thread(target=self._run)

    def tick(self):
        self.count += 20
        self._publish_all("trades", numbered(self.count - 20, self.count))

    def _run(self):
        while not self._done.wait(0.004):
            self.tick()

    def __enter__(self):
        self._thread.start()
        return self

    def __exit__(self, *_):
        self._done.set()
        self._thread.join()


@dataclass
class Life:
    """What one app saw between a start of the daemon and its death."""

    consumed: list = field(default_factory=list)
    watched: list = field(default_factory=list)
    """By an ordinary reader, which gets events before they are on disk."""
    acks_made: list = field(default_factory=list)
    acks_answered: list = field(default_factory=list)
    sends_made: list = field(default_factory=list)
    sends_accepted: dict = field(default_factory=dict)


def stored(lines):
    """States are left out: the first of a reader repeats the cursor of its starting place."""
    return [{k: v for k, v in x.items() if k != "sub"} for x in lines if x.get("event") in ("update", "gap")]


def live_and_die(daemon, ticker, chance, texts):
    """One life in four ends while the daemon still opens its journal and session, and the others in full flow."""
    life, first_new = Life(), ticker.count
    is_early, killer = chance.random() < 0.25, threading.Timer(chance.uniform(0, 0.1), daemon.process.kill)
    with daemon.app() as app:
        app.post("subscribe", id="bot", stream="trades", consumer="bot")
        app.post("subscribe", id="watcher", stream="trades")
        if is_early:
            killer.start()
        subs = {}
        while line := next_line(app):
            assert line.get("ok", True), line
            with contextlib.suppress(BrokenPipeError, ConnectionResetError):
                if "event" not in line:
                    kind, _, name = line["id"].partition(" ")
                    if kind == "ack":
                        life.acks_answered.append(name)
                    elif kind == "send":
                        life.sends_accepted[name] = line["sendId"]
                    else:
                        subs[line["sub"]] = life.consumed if kind == "bot" else life.watched
                elif event := stored([line]):
                    subs[line["sub"]] += event
                    number = int(line.get("fields", {}).get("n", -1))
                    if number >= first_new and killer.ident is None:
                        killer.start()
                    if subs[line["sub"]] is life.consumed and number % 7 == 0:
                        life.acks_made.append(line["cursor"])
                        app.post("ack", id=f"ack {line['cursor']}", sub=line["sub"], cursor=line["cursor"])
                        text = next(texts)
                        life.sends_made.append(text)
                        app.post("send", id=f"send {text}", server="prices", data=text, durable=True, timeout="1h")
    assert killer.ident, "the daemon closed the connection by itself"
    killer.join()
    return life


def next_line(app):
    try:
        return app.take(lambda line: True)
    except AssertionError:
        if not app.at_end:
            raise
        return None


def check_cursors(lives, journal):
    named = {event["cursor"]: event for event in journal}
    assert len(named) == len(journal)
    for life in lives:
        for event in life.consumed + life.watched:
            assert named.setdefault(event["cursor"], event) == event


def check_consumer(lives, journal):
    """Each life goes on after an ack that is no older than the last answered one, and gets the journal from there."""
    after = {event["cursor"]: place + 1 for place, event in enumerate(journal)}
    starts = {0}
    for life in lives:
        if life.consumed:
            start = after[life.consumed[0]["cursor"]] - 1
            assert start in starts
            assert life.consumed == journal[start : start + len(life.consumed)]
            safe = max((after[cursor] for cursor in life.acks_answered), default=start)
            starts = {place for place in (start, *map(after.get, life.acks_made)) if place >= safe}


def check_holes(journal, published):
    due, has_gap = 0, False
    for event in journal:
        if event["event"] == "gap":
            assert event["reason"] == "restart", event
            has_gap = True
        else:
            number = int(event["fields"]["n"])
            assert number == due or (has_gap and number > due), (due, event)
            due, has_gap = number + 1, False
    assert due == published


def check_sends(lives, app, lightstreamer):
    accepted = {text: send_id for life in lives for text, send_id in life.sends_accepted.items()}
    outcomes = {}
    for text, send_id in accepted.items():
        status = app.ok("send-status", sendId=send_id, wait=True)
        outcomes[text] = status["error"]["code"] if status["state"] == "failed" else status["state"]
    arrived = lightstreamer.messages()
    assert arrived == sorted(set(arrived), key=int)
    assert set(arrived) <= {text for life in lives for text in life.sends_made}
    assert set(outcomes.values()) <= {"sent", "outcome_unknown"}
    sent = {text for text, outcome in outcomes.items() if outcome == "sent"}
    assert sent
    assert sent <= set(arrived)
    return Counter(outcomes.values())


def test_nothing_is_lost_changed_or_repeated(lightstreamer, start_prices):
    daemon = start_prices(STATE + trades())
    with recording(daemon) as app:
        app.ok("unsubscribe", sub=read(app, consumer="bot")[0]["sub"])
        written(app)
    chance, texts, lives = random.Random(SEED), map(str, itertools.count()), []
    with Ticker(lightstreamer) as ticker:
        for _ in range(KILLS):
            lives.append(live_and_die(daemon, ticker, chance, texts))
            assert daemon.process.wait() == -9
            kill(daemon, lightstreamer)
            daemon.start()
    app = recording(daemon)
    ticker.tick()
    written(app)
    journal = stored(read(app))
    lives.append(Life(consumed=stored(read(app, consumer="bot"))))

    assert lives[-1].consumed[-1] == journal[-1]
    assert any(life.acks_answered for life in lives)
    check_cursors(lives, journal)
    check_consumer(lives, journal)
    check_holes(journal, ticker.count)
    outcomes = check_sends(lives, daemon.app(), lightstreamer)
    print(f"{KILLS} kills, {len(journal)} events, {sum(len(x.acks_answered) for x in lives)} acks, sends: {outcomes}")
