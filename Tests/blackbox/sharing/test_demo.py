"""`make demo`, less its build."""

import json
import os
import pty
import re
import shlex
import subprocess
import sys
import urllib.request

from harness import ROOT, clean_environment, run

COMMAND = [sys.executable, "-m", "demo"]


def environment(folder):
    return clean_environment({"PYTHONPATH": f"{ROOT}/Tests:{ROOT}/Tests/blackbox", "TMPDIR": str(folder)})


def test_off_a_terminal_it_shows_everything_and_ends_by_itself(folder):
    # Every child shares the pipe for errors, so this returns only if none is left behind.
    result = subprocess.run(COMMAND, env=environment(folder), stdin=subprocess.DEVNULL, capture_output=True, text=True)
    assert (result.returncode, result.stderr) == (0, "")
    for app in ("trading bot", "dashboard", "price alert"):
        assert len(set(re.findall(rf"{app} .*last_price=(\d+\.\d\d)", result.stdout))) > 1
    assert re.search(r"Ably +chat", result.stdout) and re.search(r"dataBridges +builds", result.stdout)
    prices = json.loads(result.stdout.split("$ rtctl status\n")[1].splitlines()[0])["servers"][0]
    assert (prices["sessions"], prices["subscriptions"], prices["upstreamSubscriptions"]) == (1, 3, 1)
    before, after = result.stdout.split("$ rtctl consumers\n")
    assert json.loads(after.splitlines()[0])["consumers"][0]["lag"] >= 3
    bought = [re.findall(r"bot .* qty=(\d) ", part) for part in (before, after)]
    assert bought == [list("123"), list("4567")]
    assert not list(folder.iterdir())


def test_on_a_terminal_it_waits_and_its_commands_work(folder):
    terminal, inside = pty.openpty()
    with subprocess.Popen(COMMAND, env=environment(folder), stdin=inside, stdout=inside) as demo:
        os.close(inside)
        try:
            shown = b""
            while b"Press Enter" not in shown:
                shown += os.read(terminal, 4096)
            socket = re.search(r"RTPROXY_SOCKET=(\S+)", shown.decode())[1]
            commands = [shlex.split(line) for line in re.findall(r"\n  rtctl (.*)\r", shown.decode())]
            assert len(commands) >= 5
            for command in commands:
                ending = {"subscribe": ["--count", "1"], "top": ["--help"]}.get(command[0], [])
                result = run("rtctl", *command, *ending, env={"RTPROXY_SOCKET": socket})
                assert result.returncode == 0, (command, result.stderr)
            address, token = re.search(r"(http://\S+/)#\S+\s+Sign in with the token (\S+)", shown.decode()).groups()
            with urllib.request.urlopen(address) as page:
                assert b"<title>rtproxy</title>" in page.read()
            events = f"{address}v1/events?server=prices&items=item1&fields=bid"
            with urllib.request.urlopen(
                urllib.request.Request(events, None, {"Authorization": f"Bearer {token}"})
            ) as feed:
                assert any(b'"bid"' in line for line in feed)
        finally:
            os.write(terminal, b"\n")
    os.close(terminal)
    assert demo.returncode == 0 and not list(folder.iterdir())
