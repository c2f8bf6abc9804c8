"""The benchmark's figures count only if its load generator notices a program that cheats."""

import socket
import subprocess
from dataclasses import replace

import pytest
from bench.browsers import feed_for
from bench.feeds import SERVER, peers, quotes, tables
from bench.paths import PATH_ROWS
from bench.programs import Door
from bench.rig import RigError, Shape, running
from bench.rows import line_feed
from harness import App

FAULTS = {
    "none": lambda lines: lines,
    "lost": lambda lines: lines[:4] + lines[5:],
    "repeated": lambda lines: lines[:5] + lines[4:],
    "reordered": lambda lines: lines[::-1],
    "altered": lambda lines: [*lines[:9], lines[9].replace(b"99.50", b"99.51")],
    "lengthened": lambda lines: [*lines[:9], lines[9].replace(b"\n", b" \n")],
    "gap": lambda lines: [*lines[:5], b'{"event":"gap","sub":1,"lost":1}\n', *lines[5:]],
}


@pytest.mark.parametrize("fault", FAULTS)
def test_only_a_faithful_relay_passes(tools, folder, fault):
    path = str(folder / "relay")
    line_feed().write(folder / "feed")
    with socket.create_server(path, family=socket.AF_UNIX) as relay:
        command = [tools.folder / "load", "copy", path, "-1", folder / "feed", "1", "100"]
        with subprocess.Popen(command, stdin=subprocess.PIPE, stderr=subprocess.PIPE, text=True) as load:
            load.stdin.write("join\nfeed 10 60 10 10\n")
            load.stdin.close()
            with relay.accept()[0] as publisher, relay.accept()[0] as reader, publisher.makefile("rb") as published:
                assert (published.read(1), reader.recv(1)) == (b"P", b"R")
                reader.sendall(b"ready\n")
                reader.sendall(b"".join(FAULTS[fault]([published.readline() for _ in range(10)])))
                complaint = load.stderr.read()
    assert (load.returncode, "expected update" in complaint) == ((0, False) if fault == "none" else (1, True))


@pytest.mark.parametrize("value", [b"99.50", b"99.51"])
def test_a_hash_is_checked_to_its_last_field(tools, folder, value):
    path, feed = str(folder / "store"), peers.hashes(tables.period(quotes.plain, items=1, window=0))
    feed.write(folder / "feed")
    with socket.create_server(path, family=socket.AF_UNIX) as store:
        command = [tools.folder / "load", "redis-hash", path, "-1", folder / "feed", "1", "1"]
        with subprocess.Popen(command, stdin=subprocess.PIPE, stderr=subprocess.PIPE, text=True) as load:
            load.stdin.write("join\nfeed 1 60 1 1\n")
            load.stdin.close()
            with store.accept()[0], store.accept()[0] as reader:
                for reply in (b":8\r\n", feed.views[0][0].encode().replace(b"99.50", value)):
                    assert reader.recv(4096)
                    reader.sendall(reply)
                complaint = load.stderr.read()
    assert (load.returncode, "expected update" in complaint) == ((0, False) if value == b"99.50" else (1, True))


# The daemon is faithful, so the tests below make its input differ from what the load generator expects of it.


def assert_is_noticed(tools, feed, complaint, readers=1, door=None):
    with pytest.raises(RigError, match=complaint), running("rtproxyd", feed, Shape(readers, door=door), tools) as rig:
        rig.join()
        rig.feed(200)


def without_one(texts):
    return [*texts[:5], *texts[6:], texts[5]]


@pytest.mark.parametrize("name", ["command", "ably", "databridges", "get"])
def test_a_lost_event_is_noticed(tools, name):
    feed = PATH_ROWS[name].feed()
    assert_is_noticed(tools, replace(feed, sent=without_one(feed.sent)), "expected update 5 ")


@pytest.mark.parametrize("door", Door, ids=lambda door: door.name)
def test_readers_over_http_get_every_update_and_notice_a_lost_one(tools, door):
    feed = feed_for(door)
    with running("rtproxyd", feed, Shape(3, door=door), tools) as rig:
        rig.join()
        assert rig.feed(3000).deliveries == 9000
    assert_is_noticed(tools, replace(feed, sent=without_one(feed.sent)), "expected update 5 ", door=door)


@pytest.mark.parametrize("name", ["json-value-small", "ably-json-small", "databridges"])
def test_an_altered_payload_is_noticed(tools, name):
    feed = PATH_ROWS[name].feed()
    sent = [*feed.sent[:5], feed.sent[5].replace("é", "è", 1), *feed.sent[6:]]
    assert_is_noticed(tools, replace(feed, sent=sent), "expected update 5 ")


def test_a_repeat_in_a_recording_is_noticed(tools):
    feed = PATH_ROWS["replay"].feed()
    lines = feed.recording.splitlines(keepends=True)
    first = 1 + len(feed.snapshots)
    # An exact repeat changes nothing and is left out, so this is the update of the round before.
    lines.insert(first + 150, lines[first + 5])
    assert_is_noticed(tools, replace(feed, recording="".join(lines)), "expected update 150 ")


@pytest.mark.parametrize("vendor", ["lightstreamer", "ably", "databridges"])
def test_a_send_that_does_not_reach_the_vendor_in_its_turn_is_noticed(tools, vendor):
    feed = PATH_ROWS[f"send-{vendor}"].feed()
    assert_is_noticed(tools, replace(feed, arrivals=without_one(feed.arrivals)), "vendor expected message 5 ")


def test_another_readers_fields_are_noticed(tools):
    feed = tables.own_fields(tables.period(quotes.plain), readers=2)
    assert_is_noticed(tools, replace(feed, views=[feed.views[0]] * 2), "reader 1 expected update 0 ", readers=2)


def test_readers_are_dealt_out_among_relays_and_notice_a_lost_update(tools):
    feed, shape = feed_for(Door.WEBSOCKET), Shape(6, door=Door.WEBSOCKET, relays=3)
    with running("rtproxyd", feed, shape, tools) as rig, App(rig.address) as app:
        rig.join()
        assert rig.feed(500).deliveries == 3000
        assert app.status(SERVER)["subscriptions"] == 3
    lossy = replace(feed, sent=without_one(feed.sent))
    with pytest.raises(RigError, match="expected update 5 "), running("rtproxyd", lossy, shape, tools) as rig:
        rig.join()
        rig.feed(200)
