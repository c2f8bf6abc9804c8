"""Runs the real daemon between stand-in servers and a few apps, all on loopback."""

import contextlib
import json
import shlex
import subprocess
import sys
import threading
from collections.abc import Iterator
from pathlib import Path

from harness import PATIENCE, Daemon, binary, server_table, wait_until
from standins import ably, databridges

from demo.page import READ_ALL, StatusPage
from demo.stage import child, describe, perform, say, show_command

PRICE_APPS = {
    "trading bot": "prices item1 item2 item3 --fields stock_name,bid,ask,last_price",
    "dashboard": "prices item1 item2 --fields stock_name,last_price",
    "price alert": "prices item1 --fields last_price",
}
CHANNEL_APPS = {"Ably": "chat chat", "dataBridges": "jobs builds"}
STREAM = """
[streams.trades]
server = "prices"
mode = "DISTINCT"
items = ["trades"]
fields = ["item", "side", "qty", "price"]
"""
COMMANDS_TO_TRY = [
    "status",
    "top",
    "subscribe prices item4 item5 --fields stock_name,last_price,pct_change",
    "subscribe prices portfolio --mode COMMAND --fields key,command,qty",
    "send prices 'BUY item1 10'",
    "send chat chat 'Hello from the shell'",
    "call jobs math add '2 3'",
    "streams",
    "export trades --from 10m --csv",
    "subscribe --stream trades --consumer bot",
]


class Subscriber:
    """One `rtctl subscribe`, of whose events the first few are shown."""

    def __init__(self, name: str, process: subprocess.Popen[str], count: int) -> None:
        self.left_to_show = count
        threading.Thread(target=self._read, args=(name, process), daemon=True).start()

    def _read(self, name: str, process: subprocess.Popen[str]) -> None:
        assert process.stdout
        for event in map(json.loads, process.stdout):
            if self.left_to_show and event.get("event") in ("update", "message"):
                print(f"  {name:<13}{describe(event)}\n", end="", flush=True)
                self.left_to_show -= 1


def start_servers(cleanup: contextlib.ExitStack) -> str:
    """Returns the daemon's configuration."""
    vendors = ("lightstreamer", "ably", "databridges")
    processes = [cleanup.enter_context(child(sys.executable, "-m", f"standins.{name}")) for name in vendors]
    prices, chat, jobs = (process.stdout and process.stdout.readline().strip() for process in processes)
    assert prices and chat and jobs, "a stand-in server did not start"
    return (
        server_table("prices", protocol="lightstreamer", address=prices, allow=READ_ALL)
        + server_table("chat", protocol="ably", address=chat, key=ably.KEY, allow=READ_ALL)
        + server_table("jobs", protocol="databridges", address=jobs, appKey=databridges.APP_KEY, allow=READ_ALL)
    )


def show_apps(cleanup: contextlib.ExitStack, rtctl: list[str], apps: dict[str, str], count: int) -> None:
    subscribers: list[Subscriber] = []
    for name, arguments in apps.items():
        process = cleanup.enter_context(child(*rtctl, "subscribe", *arguments.split(), "--json"))
        subscribers.append(Subscriber(name, process, count))
        # One after the other, so that the first app's upstream subscription covers the rest.
        wait_until(lambda: subscribers[-1].left_to_show < count, f"the first event of {name}")
    wait_until(lambda: not any(subscriber.left_to_show for subscriber in subscribers), "the apps' events")


def trade(daemon: Daemon, quantities: range) -> None:
    """Returns once the stream has written these trades."""
    with daemon.app() as app:
        app.ok("subscribe", stream="trades")
        app.event("subscription", state="live")
        for quantity in quantities:
            app.ok("send", server="prices", data=f"BUY item1 {quantity}")
        app.event("update", lambda event: event["fields"]["qty"] == str(quantities[-1]))


@contextlib.contextmanager
def bot(rtctl: list[str], last_quantity: int) -> Iterator[None]:
    """Runs a consumer, shows its trades up to that one, and stops it."""
    with child(*rtctl, "subscribe", "--stream", "trades", "--consumer", "bot", "--json") as process:
        assert process.stdout
        process.stdout.readline()
        yield
        for event in map(json.loads, process.stdout):
            if event["event"] == "update":
                print(f"  {'bot':<13}{describe(event)}", flush=True)
                if event["fields"]["qty"] == str(last_quantity):
                    break
        # It acknowledges what it has written before it ends, so its output stays open until then.
        process.terminate()
        process.wait(PATIENCE)


def show_journal(daemon: Daemon, rtctl: list[str]) -> None:
    say(f"A reload adds a stream, which the daemon writes to disk by itself:{STREAM.rstrip()}")
    daemon.config_path.write_text(daemon.config_path.read_text() + STREAM)
    daemon.app().ok("reload")
    say("A bot reads it as a consumer, while we buy 1, 2 and 3 shares:")
    with bot(rtctl, last_quantity=3):
        trade(daemon, range(1, 4))
    say("The bot is stopped, and misses our buying 4, 5 and 6:")
    trade(daemon, range(4, 7))
    show_command(rtctl, "consumers")
    say("It starts again, catches up, and goes on live with 7:")
    with bot(rtctl, last_quantity=7):
        trade(daemon, range(7, 8))


def run(cleanup: contextlib.ExitStack, folder: Path) -> None:
    say("Starting stand-ins for Lightstreamer, Ably and dataBridges, and rtproxyd.")
    page = StatusPage()
    daemon = Daemon(folder, page.configuration + start_servers(cleanup), env={"STATE_DIRECTORY": str(folder)})
    cleanup.callback(daemon.stop)
    daemon.start()
    rtctl = [binary("rtctl"), "--socket", str(daemon.socket_path)]

    say("Three apps take live prices from Lightstreamer, each its own items and fields:")
    show_apps(cleanup, rtctl, PRICE_APPS, count=6)
    say("Two more listen to channels, through the same socket:")
    show_apps(cleanup, rtctl, CHANNEL_APPS, count=2)
    say("The three price apps cost one upstream session and one subscription:")
    show_command(rtctl, "status")
    show_journal(daemon, rtctl)

    is_interactive = sys.stdin.isatty() and sys.stdout.isatty()
    say("Try these in another terminal:" if is_interactive else "On a terminal the demo keeps running, to try:")
    print(f"  export RTPROXY_SOCKET={shlex.quote(rtctl[2])} PATH={shlex.quote(str(Path(rtctl[0]).parent))}:$PATH")
    for command in COMMANDS_TO_TRY:
        print(f"  rtctl {command}")
    say("Open the status page in a browser:" if is_interactive else "It also serves the status page:")
    print(f"  {page.address_with_boards}\n  Sign in with the token {page.token}")
    if is_interactive:
        say("Press Enter to end the demo.")
        sys.stdin.readline()


if __name__ == "__main__":
    perform(run)
