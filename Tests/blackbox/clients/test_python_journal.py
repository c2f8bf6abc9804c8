"""`read` and `consume`, each test on the blocking client and on the asyncio one."""

import asyncio
import json
import signal
import socket
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from datetime import datetime, timedelta

import pytest
from harness import PATIENCE, ROOT, clean_environment, wait_until
from harness.streams import Journal
from harness.tables import numbered

sys.path.insert(0, str(ROOT / "clients/python/src"))
import rtproxy  # noqa: E402
from rtproxy import _consumer  # noqa: E402


@pytest.fixture
def journal(start_prices, lightstreamer, folder):
    return Journal(start_prices, lightstreamer, folder)


@pytest.fixture(params=["blocking", "asyncio"])
def kind(request):
    return request.param


class Run:
    """A call of `consume` or a loop over `read`, on another thread. `act` sees each event before it is noted."""

    def __init__(self, pool, kind, path, stream, consumer, act, options):
        self.events, self.stop, self._act = [], threading.Event(), act
        if kind == "blocking":
            self._future = pool.submit(self._blocking, rtproxy.Client(path), stream, consumer, options)
        else:
            self._future = pool.submit(asyncio.run, self._async(rtproxy.AsyncClient(path), stream, consumer, options))

    def _handle(self, event):
        if self._act:
            self._act(event)
        self.events.append(event)

    def _blocking(self, client, stream, consumer, options):
        if consumer:
            return client.consume(stream, consumer, self._handle, stop=self.stop, **options)
        for event in client.read(stream, **options):
            self._handle(event)

    async def _async(self, client, stream, consumer, options):
        async def handle(event):
            await asyncio.sleep(0)
            self._handle(event)

        if consumer:
            return await client.consume(stream, consumer, handle, stop=self.stop, **options)
        async for event in client.read(stream, **options):
            await handle(event)

    @property
    def numbers(self):
        return [int(event.fields["n"]) for event in self.events if isinstance(event, rtproxy.Update)]

    def result(self):
        self._future.result(PATIENCE)
        return self.numbers

    def stop_at(self, number):
        wait_until(lambda: number in self.numbers or self._future.done(), f"event {number}")
        self.stop.set()
        return self.result()


@pytest.fixture
def start(kind):
    pool, runs = ThreadPoolExecutor(), []

    def start(place, consumer="bot", stream="trades", act=None, **options):
        path = place.daemon.socket_path if isinstance(place, Journal) else place.path
        runs.append(Run(pool, kind, path, stream, consumer, act, options))
        return runs[-1]

    yield start
    for run in runs:
        run.stop.set()
    pool.shutdown(wait=False)


def at(number, action):
    return lambda event: isinstance(event, rtproxy.Update) and event.fields["n"] == str(number) and action()


def test_read_takes_times_and_ends(journal, start):
    journal.write(numbered(0, 3))
    for begin in ("start", "1h", 3600, datetime(1970, 1, 2), timedelta(hours=1), datetime.now() - timedelta(hours=1)):
        run = start(journal, None, from_=begin, until="now", fields=["n"])
        assert run.result() == [0, 1, 2] and run.events[-1] == rtproxy.End()
    with pytest.raises(rtproxy.Error, match="unknown_stream"):
        start(journal, None, stream="absent").result()


def test_read_resumes_after_a_crash_and_keeps_its_end(journal, start):
    def crash():
        journal.restart(signal.SIGKILL)
        journal.write(numbered(-2, -1))

    journal.write(numbered(0, 5000, text="x" * 500))
    run = start(journal, None, act=at(10, crash), from_="start", until="now")
    assert run.result() == list(range(5000))
    assert rtproxy.SubscriptionState("stale") in run.events


@pytest.mark.parametrize("how", [signal.SIGKILL, signal.SIGTERM])
def test_a_consumer_outlasts_the_daemon_and_gets_each_event_once(journal, start, how):
    journal.write(numbered(0, 5000, text="x" * 500))
    restarted = threading.Event()
    run = start(journal, act=at(1000, lambda: (journal.restart(how), restarted.set())), from_="start")
    assert restarted.wait(PATIENCE)
    journal.write(numbered(5000, 5003))
    assert run.stop_at(5002) == list(range(5003))
    assert journal.lag() == 0


def test_a_consumer_gets_the_rows_of_a_table_once(journal, start):
    def rows(first, last):
        journal.write(({"key": f"k{n}", "command": "ADD", "n": str(n)} for n in range(first, last)), item="book")

    rows(0, 3)
    run = start(journal, stream="book")
    for count in (3, 4):
        wait_until(lambda count=count: len(run.numbers) == count and journal.lag() == 0)
        journal.ask("kick", client=journal.ask("consumers")["consumers"][0]["client"])
        rows(count, count + 1)
    assert sorted(run.stop_at(4)) == list(range(5))


def test_the_event_at_which_the_handler_raises_comes_again(journal, start):
    journal.write(numbered(0, 100))
    with pytest.raises(ZeroDivisionError):
        start(journal, act=at(50, lambda: 1 / 0), from_="start").result()
    assert start(journal, until="now").result() == list(range(50, 100))
    assert start(journal, until="now").result() == []


def test_a_name_in_use_is_tried_for_a_while(journal, start, monkeypatch):
    holder = journal.daemon.app()
    holder.ok("subscribe", stream="trades", consumer="bot")
    journal.write(numbered(0, 1))
    with monkeypatch.context() as patch, pytest.raises(rtproxy.Error, match="in_use"):
        patch.setattr(_consumer, "PATIENCE_SECONDS", 0.1)
        start(journal).result()
    run = start(journal)
    holder.close()
    assert run.stop_at(0) == [0]


def test_cancelling_waits_for_the_last_ack(journal):
    async def main():
        async def handle(event):
            if isinstance(event, rtproxy.Update) and event.fields["n"] == "7":
                task.cancel()
                await asyncio.Future()

        client = rtproxy.AsyncClient(journal.daemon.socket_path)
        task = asyncio.create_task(client.consume("trades", "bot", handle, from_="start"))
        with pytest.raises(asyncio.CancelledError):
            await task

    journal.write(numbered(0, 10))
    asyncio.run(main())
    assert journal.lag() == 3


def test_the_example_goes_on_where_it_was(journal):
    variables = {"RTPROXY_SOCKET": str(journal.daemon.socket_path), "PYTHONPATH": str(ROOT / "clients/python/src")}
    for n in range(2):
        journal.write(numbered(n, n + 1, price="5", text="sold"))
        command = [sys.executable, ROOT / "examples/consumer.py"]
        with subprocess.Popen(command, env=clean_environment(variables), stdout=subprocess.PIPE, text=True) as bot:
            line = next(line for line in bot.stdout if not line.startswith("warning"))
            bot.terminate()
        assert (line, bot.returncode) == (f"trades {n} 5 sold\n", 0)


class Script:
    """A socket whose lines the test writes, for the moments that a real daemon cannot be made to hit."""

    def __init__(self, listener):
        self._listener, self.path = listener, listener.getsockname()

    def accept(self, error=None):
        self.peer = self._listener.accept()[0]
        self.peer.settimeout(PATIENCE)
        self._requests = self.peer.makefile()
        self.answer(self.read(), error)

    def read(self):
        return json.loads(self._requests.readline())

    def write(self, *lines):
        self.peer.sendall("".join(json.dumps(line) + "\n" for line in lines).encode())

    def answer(self, request, error=None):
        failure = {"ok": False, "error": {"code": error, "message": ""}} if error else {}
        self.write({"id": request["id"], "ok": True, "sub": 1} | failure)

    def acks_up_to(self, cursor):
        acks = [self.read()]
        while acks[-1]["cursor"] != cursor:
            acks.append(self.read())
        return acks

    def hang_up(self):
        self.peer.shutdown(socket.SHUT_WR)


@pytest.fixture
def script(folder):
    with socket.create_server(str(folder / "script"), family=socket.AF_UNIX) as listener:
        listener.settimeout(PATIENCE)
        yield Script(listener)


def live(cursor):
    return {"event": "subscription", "state": "live", "cursor": cursor}


def update(n, cursor=None):
    return {"event": "update", "item": f"i{n}", "time": 1, "fields": {"n": str(n)}, "cursor": cursor or f"c{n}"}


def test_handling_does_not_wait_for_acks_and_lost_ones_bring_no_repeat(script, start):
    run = start(script)
    script.accept("disk")
    script.accept()
    script.write(live("c0"), *map(update, range(1, 300)), {"event": "end", "cursor": "c299"})
    assert len(script.acks_up_to("c299")) < 300
    script.hang_up()
    script.accept()
    script.write(live("c0"), *map(update, range(1, 300)))
    script.answer(script.acks_up_to("c299")[-1], "disk")
    script.answer(script.acks_up_to("c299")[-1])
    assert run.result() == list(range(1, 300))


def test_a_snapshot_that_was_cut_is_completed(script, start):
    run = start(script)
    script.accept()
    script.write(live("c0"), update(1, "c0"))
    script.answer(script.read())
    script.hang_up()
    script.accept()
    clear = {"event": "snapshot-clear", "item": "i1", "cursor": "c0"}
    script.write(live("c0"), update(2, "c0"), clear, update(1, "c0"), update(3))
    script.answer(script.acks_up_to("c3")[-1])
    assert run.stop_at(3) == [1, 2, 3] and rtproxy.SnapshotClear("i1") not in run.events


def test_a_gap_that_shares_its_cursor_with_a_state_is_not_passed_over(script, start):
    run = start(script)
    script.accept()
    script.write(live("c0"), update(1), live("c5"))
    script.answer(script.acks_up_to("c1")[-1])
    script.hang_up()
    script.accept()
    script.write(live("c5"), {"event": "gap", "reason": "expired", "cursor": "c5"}, update(5), update(6))
    script.answer(script.acks_up_to("c6")[-1])
    assert run.stop_at(6) == [1, 5, 6] and rtproxy.Gap(None, "expired") in run.events


def test_a_last_ack_without_an_answer_is_an_error(script, start, monkeypatch):
    monkeypatch.setattr(_consumer, "PATIENCE_SECONDS", 0.1)
    run = start(script)
    script.accept()
    script.write(live("c0"), update(1))
    with pytest.raises(rtproxy.OutcomeUnknown):
        run.stop_at(1)
