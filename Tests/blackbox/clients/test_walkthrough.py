"""Follows docs/walkthrough.md in an interactive shell: saves its files, types its commands and reads their output."""

import contextlib
import os
import re
import select
import signal
import subprocess
import sys
from pathlib import Path

import pytest
from harness import ROOT, binary, clean_environment, wait_until

PROMPT = re.compile(r"<status (\d+)>$")
STEP = re.compile(r"Save it as `(?P<name>[^`]+)`:\n\n```\w+\n(?P<text>.*?)```|```console\n(?P<session>.*?)```", re.S)


class Terminal:
    def __init__(self, descriptor):
        self.descriptor = descriptor
        self.screen = ""

    def type(self, text):
        os.write(self.descriptor, text.encode())

    def wait_for(self, pattern):
        def look():
            while select.select([self.descriptor], [], [], 0)[0]:
                self.screen += os.read(self.descriptor, 65536).decode().replace("\r", "")
            return pattern.search(self.screen)

        try:
            return wait_until(look)
        except AssertionError:
            raise AssertionError(f"no {pattern.pattern!r} in:\n{self.screen}") from None

    def run(self, command, shown=()):
        """Returns the output, which must have the lines `shown`. A last line of ^C is typed instead."""
        self.screen = ""
        self.type(command + "\n")
        self.wait_for(pattern_for([line for line in shown if line != "^C"]))
        if "^C" in shown:
            self.type("\x03")
        assert self.wait_for(PROMPT)[1] == "0", self.screen
        return self.screen


def pattern_for(lines):
    """These lines in order, among others. Numbers and the widths of columns may differ, and … is any text."""
    patterns = [" +".join(map(re.escape, line.split())).replace("…", ".*") for line in lines]
    return re.compile("(?:.*\n)*?".join("^" + re.sub(r"\d+", r"\\d+", line) + "\n" for line in patterns), re.M)


@pytest.fixture
def terminal(folder):
    path = os.pathsep.join([str(Path(binary("rtctl")).parent), str(Path(sys.executable).parent), os.environ["PATH"]])
    variables = {"PATH": path, "PYTHONPATH": str(ROOT / "clients/python/src"), "HOME": str(folder)}
    environment = clean_environment(variables | {"PS1": "<status $?>", "PROMPT_COMMAND": "", "NO_COLOR": "1"})
    ours, theirs = os.openpty()
    # A test runner may ignore SIGINT, which its children would inherit.
    command = ["env", "--default-signal", "setsid", "--ctty", "bash", "--norc", "--noediting", "-i"]
    shell = subprocess.Popen(command, stdin=theirs, stdout=theirs, stderr=theirs, cwd=folder, env=environment)
    try:
        terminal = Terminal(ours)
        terminal.wait_for(PROMPT)
        terminal.run("stty -echo noflsh")  # Ctrl-C would discard output that has not been read yet.
        yield terminal
    finally:
        for process in Path("/proc").glob("[0-9]*"):
            with contextlib.suppress(ProcessLookupError):
                if os.getsid(int(process.name)) == shell.pid:
                    os.kill(int(process.name), signal.SIGKILL)
        shell.wait()
        os.close(ours)
        os.close(theirs)


def test_the_bot_gets_each_trade_once_across_a_redeploy_and_hears_of_a_crash(terminal, folder):
    outputs = []
    for step in STEP.finditer((ROOT / "docs/walkthrough.md").read_text()):
        if step["name"]:
            (folder / "walkthrough" / step["name"]).write_text(step["text"])
            continue
        for entry in re.split(r"^\$ ", step["session"], flags=re.M)[1:]:
            command, *shown = entry.splitlines()
            outputs.append(terminal.run(command, shown))

    before_the_crash, _ = "".join(outputs).split("trades may be missing: restart")
    trades = re.findall(r"(saw|booked) trade (\d+)", before_the_crash)
    assert {version for version, _ in trades} == {"saw", "booked"}
    assert [int(number) for _, number in trades] == list(range(1, len(trades) + 1))
    assert not (folder / "walkthrough/rtproxy.sock").exists(), "the last step stops the daemon"
