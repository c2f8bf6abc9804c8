import json
import subprocess

import pytest
from harness import PATIENCE, binary, run, server_table, wait_until


def replay(start_daemon, text, **options):
    return start_daemon(server_table("r", protocol="replay", file="r.jsonl", **options), files={"r.jsonl": text})


def essence(update):
    return {key: update.get(key) for key in ("item", "fields", "key", "command", "snapshot")}


@pytest.mark.parametrize("mode", ["MERGE", "DISTINCT", "COMMAND", "RAW"])
def test_a_replay_shows_what_the_live_feed_showed(prices, lightstreamer, start_daemon, folder, mode):
    path, fields = folder / "out.jsonl", ["key", "command", "n"]
    lightstreamer.publish("a", key="k", command="ADD", n="old")
    count = 6 if mode in ("MERGE", "COMMAND") else 5
    arguments = ["record", "prices", "a", "--fields", ",".join(fields), "--mode", mode, "--count", str(count)]
    with subprocess.Popen([binary("rtctl"), "--socket", prices.socket_path, *arguments, "--output", path]) as recorder:
        try:
            wait_until(lambda: path.exists() and '"live"' in path.read_text())
            for value in ("1", None, "", "é\n", "5"):
                lightstreamer.publish("a", key="k", command="UPDATE", n=value)
            assert recorder.wait(PATIENCE) == 0
        finally:
            recorder.kill()
    header, *events = map(json.loads, path.read_text().splitlines())
    assert (header["version"], header["mode"]) == (1, mode)
    assert abs(header["startedAt"] - events[-1]["time"]) < 1000 * PATIENCE

    app = replay(start_daemon, path.read_text() + '{"at":9,"event":"upd', speed=50).app()
    app.subscribe("r", items=["a"], fields=fields, mode=mode)
    app.event("subscription", state="stale")
    assert list(map(essence, app.seen("update"))) == [essence(e) for e in events if e["event"] == "update"]
    assert (len(app.seen("update")), app.seen("gap")) == (count, [])


def test_a_channel_loops_with_its_data_and_members(start_daemon):
    recording = """{"format":"rtproxy-recording","version":1,"channel":"news"}
{"at":0,"event":"presence","channel":"news","action":"present","member":"m"}
{"at":5,"event":"message","sub":3,"channel":"news","name":"n","data":{"p":1.10},"messageId":"i","time":1,"cursor":"c"}
"""
    app = replay(start_daemon, recording, speed=100, loop=True).app()
    app.subscribe("r", channel="news", presence=True)
    messages = app.events(3, "message", name="n")
    assert len({message["cursor"] for message in messages}) == 3
    assert any(b'"data":{"p":1.10}' in raw for raw in app.raw_history)
    assert app.seen("presence")[0]["member"] == "m"
    assert app.error("send", server="r", channel="news", data="x")["code"] == "unsupported"


def test_a_ping_wakes_a_recording_that_connects_on_demand(start_daemon):
    recording = '{"format":"rtproxy-recording","version":1,"channel":"news"}\n{"at":0,"event":"message","data":"x"}\n'
    app = replay(start_daemon, recording, connect="on-demand").app()
    assert app.status("r")["state"] == "initialized"
    assert app.ok("ping", server="r")["rtt"] == 0
    assert app.status("r")["state"] == "connected"
    app.ok("disconnect", server="r")
    assert app.error("ping", server="r")["code"] == "not_connected"


def test_record_overwrites_nothing(prices, folder):
    (folder / "old").write_text("precious")
    result = prices.rtctl("record", "prices", "a", "--fields", "n", "--output", folder / "old")
    assert (result.returncode, (folder / "old").read_text()) == (1, "precious")


@pytest.mark.parametrize(
    ("file", "cause"), [("absent", "does not exist"), (".", "not a regular file"), ("c.toml", "not a recording")]
)
def test_a_bad_file_is_a_configuration_error(folder, file, cause):
    (folder / "c.toml").write_text(server_table("r", protocol="replay", file=file))
    result = run("rtproxyd", "--check", "--config", folder / "c.toml")
    assert (result.returncode, cause in result.stderr, "c.toml:3" in result.stderr) == (78, True, True), result.stderr


def test_reconnect_plays_it_again_and_reload_takes_a_new_file(start_daemon):
    recording = """{"format":"rtproxy-recording","version":1,"items":["a"],"fields":["n"]}
{"at":5,"event":"update","item":"a","fields":{"n":"first"}}
{"at":9,"event":"update","item":"a","fields":{"n":"last"}}
"""
    daemon = replay(start_daemon, recording, speed=100)
    app = daemon.app()
    app.subscribe("r", items=["a"], fields=["n"])
    app.event("subscription", state="stale")
    app.ok("reconnect", server="r")
    app.events(2, "update", fields={"n": "first"})
    (daemon.folder / "r.jsonl").write_text(recording.replace("last", "changed"))
    app.ok("reload")
    app.event("update", fields={"n": "changed"})


def test_enumerated_values_take_any_letter_case(start_daemon):
    recording = """{"format":"rtproxy-recording","version":1,"mode":"command","items":["a"],"fields":["n"]}
{"at":0,"event":"UPDATE","item":"a","snapshot":true,"key":"x","command":"add","fields":{"n":"Up"}}
{"at":0,"event":"Update","item":"a","snapshot":true,"key":"y","command":"Add","fields":{"n":"2"}}
{"at":0,"event":"Update","item":"a","snapshot":true,"key":"y","command":"delete","fields":{}}
{"at":5.5,"event":"GAP","lost":3}
"""
    daemon = replay(start_daemon, recording, speed=100)
    app = daemon.app()
    app.subscribe("r", items=["a"], fields=["key", "command", "n"], mode="COMMAND")
    app.event("gap", lost=3)
    assert [update["fields"] for update in app.seen("update")] == [{"key": "x", "command": "ADD", "n": "Up"}]
    assert "line " not in daemon.log


def test_a_line_that_cannot_be_played_is_named_and_the_rest_plays(start_daemon):
    recording = """{"format":"rtproxy-recording","version":1,"items":["gold"],"fields":["n"]}

{"at":1,"event":"updte","item":"gold","fields":{"n":"1"}}
{"at":2,"event":"update","item":"gold","fields":{"n":"2"}}
"""
    daemon = replay(start_daemon, recording, speed=100, loop=True)
    complaint = 'line 3: the event "updte" is unknown and is skipped; did you mean "update"?'
    result = run("rtproxyd", "--check", "--config", daemon.config_path)
    assert (result.returncode, complaint in result.stdout) == (0, True), result.stdout
    app = daemon.app()
    app.subscribe("r", items=["gold"], fields=["n"], maxFrequency="unfiltered")
    app.events(3, "update", fields={"n": "2"})
    assert app.status("r")["warning"] == "the recording, " + complaint
    assert (daemon.log.count("the recording, " + complaint), app.seen("gap")) == (1, [])
