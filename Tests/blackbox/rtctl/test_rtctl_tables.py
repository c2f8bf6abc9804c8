"""Every table fits 80 columns."""

import json

import pytest
from harness import wait_until
from harness.streams import STREAMS
from harness.vendors import table_for

LONG = "long" * 30
SERVER = "prices-of-the-london-desk-" + LONG
FIELDS = [f"field{n}" for n in range(20)]


@pytest.fixture
def crowded(start_daemon, lightstreamer, ably, folder):
    """A daemon in which everything that a table shows has a long name."""
    (folder / "state").mkdir()
    streams = STREAMS.replace('"prices"', f'"{SERVER}"').replace("streams.trades", f"streams.{LONG[:60]}")
    servers = table_for("lightstreamer", lightstreamer.address, SERVER) + table_for("ably", ably.address, "chat")
    daemon = start_daemon(f'stateDirectory = "{folder}/state"\n{streams}\n{servers}')
    daemon.wait_for_state(SERVER)
    lightstreamer.publish_all(LONG, [dict.fromkeys(FIELDS, LONG)])
    app = daemon.app()
    app.ok("hello", name=LONG)
    app.subscribe(SERVER, items=[LONG], fields=FIELDS)
    app.ok("subscribe", stream=LONG[:60], consumer=LONG)
    app.ok("presence", server="chat", channel="lobby", action="enter", member=LONG, data=LONG)
    app.ok("cookies", server=SERVER, add=[f"route={LONG}"])
    app.ok("mpn.register", server=SERVER, platform="Google", appId=LONG, deviceToken="1")
    app.ok("mpn.subscribe", server=SERVER, items=[LONG], fields=["bid"], trigger=LONG, notificationFormat={"a": LONG})
    wait_until(lambda: app.ok("mpn.list", server=SERVER)["subscriptions"], "the push subscription")
    return daemon


def test_every_table_fits_80_columns(crowded):
    # The second list shows values, which are of no use in part.
    overviews = ["status", "clients", "subscriptions", "streams", "consumers", "top --count 1", "log-level"]
    details = [f"status {SERVER}", f"streams {LONG[:60]}", f"cookies {SERVER}", f"mpn {SERVER} list"]
    details += ["presence chat lobby", f"get {SERVER} {LONG} --fields {','.join(FIELDS)}"]
    for command in [*overviews, f"options {SERVER}", *details]:
        result = crowded.rtctl(*command.split(), "--text")
        lines = result.stdout.splitlines()
        assert result.returncode == 0 and len(lines) > 1, (command, result.stderr)
        assert max(map(len, lines)) <= 80, result.stdout
        if command in details:
            assert LONG in "".join(result.stdout.split()) and "…" not in result.stdout, result.stdout


def test_an_ordinary_status_is_whole(prices):
    assert "…" not in prices.rtctl("status", "--text").stdout


def test_names_give_way_before_numbers(crowded):
    pids = {str(client["pid"]) for client in json.loads(crowded.rtctl("clients").stdout)["clients"] if client["name"]}
    row = next(line for line in crowded.rtctl("clients", "--text").stdout.splitlines() if "long" in line)
    assert row.count("…") == 1 and row.split()[1] in pids
