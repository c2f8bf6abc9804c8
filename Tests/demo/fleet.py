"""Runs three nodes of etcd and three daemons on loopback, kills the leader, and shows the prices carrying on."""

import contextlib
import signal
import sys
import time
from pathlib import Path

from harness import App, Line, binary, server_table
from harness.etcd import Etcd
from harness.fleet import Fleet, Member, leader_among
from harness.hosts import LOOPBACK

from demo.stage import child, describe, perform, say, show_command

PRICES_SHOWN = 5


def rtctl(member: Member) -> list[str]:
    return [binary("rtctl"), "--socket", str(member.socket_path), "--text"]


def show_prices(app: App, start: float, *, after_break: bool = False) -> None:
    """Shows the app's events up to some prices, which with `after_break` must follow a stale spell."""
    left, is_counting = PRICES_SHOWN, not after_break
    while left:
        event = app.take(lambda line: "sub" in line and "event" in line)
        is_counting = is_counting or event.get("state") == "stale"
        if event["event"] == "update":
            if not is_counting:
                continue
            left -= 1
        print(f"  {time.monotonic() - start:5.2f} s  {words(event)}", flush=True)


def words(event: Line) -> str:
    if event["event"] == "update":
        return describe(event)
    cause = event.get("reason") or event.get("error", {}).get("message")
    return f"-- {event.get('state', event['event'])}" + (f": {cause}" if cause else "")


def run(cleanup: contextlib.ExitStack, folder: Path) -> None:
    say("Starting a stand-in for Lightstreamer, three nodes of etcd and three daemons.")
    vendor = cleanup.enter_context(child(sys.executable, "-m", "standins.lightstreamer"))
    assert vendor.stdout
    config = server_table("prices", protocol="lightstreamer", address=vendor.stdout.readline().strip(), shared=True)
    etcd = cleanup.enter_context(contextlib.closing(Etcd(folder, [LOOPBACK] * 3)))
    etcd.start()
    fleet = Fleet(folder, etcd)
    members = [fleet.plan(config) for _ in range(3)]
    for member in members:
        member.start()
        cleanup.callback(member.stop)
    leader = leader_among(members, "prices")
    members.remove(leader)
    home = members[0]
    say("One of them holds the lease and the vendor's session, and the others relay from it:")
    show_command(rtctl(home), "fleet")

    say(f"An app takes prices from its own daemon, the follower {home}:")
    app = cleanup.enter_context(home.app())
    app.ok("subscribe", server="prices", items=["item1", "item2", "item3"], fields=["bid", "ask"])
    show_prices(app, time.monotonic())

    say(f"The leader {leader} gets SIGKILL. Another member takes over when its lease has ended:")
    start = time.monotonic()
    leader.stop(signal.SIGKILL)
    show_prices(app, start, after_break=True)
    members.remove(leader_among(members, "prices"))
    say("The app has kept its connection and its subscription. The fleet now:")
    show_command(rtctl(home), "fleet")

    say("A planned move takes the vendor's session along, so there is no gap:")
    start = time.monotonic()
    show_command(rtctl(home), f"fleet move prices {members[0]}")
    show_prices(app, start, after_break=True)


if __name__ == "__main__":
    perform(run)
