"""What `rtctl token` makes opens the door, and rtctl names the token behind what comes through it."""

import re

from harness import run, stream_table
from web_apps import TOKEN, bearer


def test_a_new_token_and_its_longest_ticket_are_admitted(door, folder):
    path = folder / "new-token"
    advice = run("rtctl", "token", "new", path).stderr
    door.daemon.reload_with(f'token = "{TOKEN}"', re.search("tokenFile = .*", advice)[0])
    ticket = run("rtctl", "token", "ticket", "dashboard", "--token-file", path, "--ttl", "15m").stdout.strip()
    for app in (door.socket(bearer(path.read_text().strip())), door.socket({}, f"?ticket={ticket}")):
        app.subscribe("prices", items=["item"], fields=["n"])


def test_clients_and_consumers_name_the_token(open_door):
    stream = stream_table("trades", server="prices", mode="DISTINCT", items=["trades"], fields=["n"])
    door = open_door('stateDirectory = "state"\n' + stream)
    app = door.socket()
    app.ok("subscribe", stream="trades", consumer="bot")
    app.event("subscription", state="live")

    def rows(command):
        return [line.split() for line in door.daemon.rtctl(command, "--text").stdout.splitlines()]

    (client,) = (row for row in rows("clients") if row[1:3] == ["-", "token:dashboard"])
    assert rows("consumers")[1][:4] == ["trades", "bot", "token:dashboard", client[0]]
