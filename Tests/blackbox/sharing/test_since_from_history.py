"""A channel's `since` reaches past the daemon's buffer where the server keeps a history."""

import signal
import time

import pytest
from harness import wait_until
from harness.vendors import SERVER

on_ably = pytest.mark.parametrize("protocol", ["ably"])


def told(app, last):
    """The messages and gaps up to the message `last`."""
    app.event("message", data=last)
    return [event.get("data", "gap") for event in app.seen() if event["event"] in ("message", "gap")]


def leave(daemon, app):
    app.close()
    with daemon.app() as observer:
        wait_until(lambda: observer.status(SERVER)["upstreamSubscriptions"] == 0, "the channel's release")


def comeback(daemon, upstream, cursor):
    app = daemon.app()
    upstream.subscribe(app, since=cursor)
    upstream.publish("live")
    return app


@on_ably
@pytest.mark.parametrize("cause", ["buffer", "linger", "crash"])
def test_history_gives_exactly_what_followed(start_daemon, upstream, cause):
    daemon = start_daemon("maxKeptEvents = 2\n" + upstream.table(linger=0 if cause == "linger" else 60))
    first = daemon.app()
    upstream.subscribe(first)
    for text in ("before", "last"):
        upstream.publish(text)
    cursor = first.event("message", data="last")["cursor"]
    if cause == "linger":
        leave(daemon, first)
    elif cause == "crash":
        daemon.stop(signal.SIGKILL)
    missed = [f"missed {n}" for n in range(5)]
    for text in missed:
        upstream.publish(text)
    if cause == "buffer":
        first.event("message", data=missed[-1])
    elif cause == "crash":
        daemon.start()

    second = comeback(daemon, upstream, cursor)
    assert told(second, "live") == [*missed, "live"]
    third = daemon.app()
    upstream.subscribe(third, since=second.seen("message")[0]["cursor"])
    assert told(third, "live") == [*missed[1:], "live"]


@on_ably
@pytest.mark.parametrize("earlier", [False, True], ids=["empty", "a-message-just-before"])
def test_the_live_cursor_of_a_quiet_channel_outlives_the_attachment(start_daemon, upstream, earlier):
    daemon = start_daemon(upstream.table(linger=0))
    if earlier:
        upstream.publish("before")
    first = daemon.app()
    upstream.subscribe(first)
    cursor = first.seen("subscription", state="live")[0]["cursor"]
    leave(daemon, first)
    upstream.publish("confirmation")
    # Two clocks cannot settle on which side of the attachment so close a message fell.
    assert told(comeback(daemon, upstream, cursor), "live") == ["gap"] * earlier + ["confirmation", "live"]


@on_ably
def test_a_cursor_that_history_lacks_gives_a_gap_and_nothing_twice(start_daemon, upstream):
    daemon = start_daemon(upstream.table(linger=0))
    first = daemon.app()
    upstream.subscribe(first)
    upstream.publish("last")
    last = first.event("message")
    cursor = last["cursor"]
    leave(daemon, first)
    wait_until(lambda: time.time() * 1000 > last["time"] + 2, "a later millisecond than the cursor's")
    upstream.publish("missed")
    of_another_message = cursor.rpartition(".")[0] + ".d1"
    assert told(comeback(daemon, upstream, of_another_message), "live") == ["gap", "missed", "live"]


@on_ably
def test_a_cursor_of_the_first_release_still_works(start_daemon, upstream):
    daemon = start_daemon(upstream.table())
    first = daemon.app()
    upstream.subscribe(first)
    for text in ("last", "missed"):
        upstream.publish(text)
    cursor = ".".join(first.events(2, "message")[0]["cursor"].split(".")[:3])
    assert told(comeback(daemon, upstream, cursor), "live") == ["missed", "live"]


@pytest.mark.parametrize("protocol", ["databridges"])
def test_without_a_history_there_is_a_gap(start_daemon, upstream):
    daemon = start_daemon(upstream.table(linger=0))
    first = daemon.app()
    upstream.subscribe(first)
    cursor = first.seen("subscription", state="live")[0]["cursor"]
    leave(daemon, first)
    upstream.publish("missed")
    assert told(comeback(daemon, upstream, cursor), "live") == ["gap", "live"]
