"""A short `make chaos-fleet`, and that its checks can fail."""

import subprocess
import sys

import pytest
from chaos.checks import Act, nothing_lost_unannounced, one_acting_leader, sends_tell_the_truth
from chaos.network import ISOLATED
from harness import ROOT, clean_environment

PATHS = {"PYTHONPATH": f"{ROOT}/Tests:{ROOT}/Tests/blackbox"}


@pytest.mark.parametrize(
    "faults",
    [
        "leader_killed moved leader_cut_from_etcd leader_stopped",
        "leader_frozen move_interrupted quorum_lost",
        "leader_isolated leader_in_the_minority random_partition",
    ],
)
def test_a_short_run(faults, folder):
    count = len(faults.split())
    command = [sys.executable, "-m", "chaos", "--seed=1", "--fleets=1", f"--faults={count}", "--only", *faults.split()]
    environment = clean_environment(PATHS | {"TMPDIR": str(folder)})
    result = subprocess.run(command, env=environment, capture_output=True, text=True)
    logs = "".join(f"\n{path}\n{path.read_text()[-3000:]}" for path in folder.glob("*/*/*/log"))
    assert result.returncode == 0, result.stdout + result.stderr + logs
    assert f"{count} faults: no two acting leaders" in result.stdout


CUT_ONE_WAY = """
import socket, subprocess, sys
from chaos.network import Network

network = Network()
host = network.add_host()
here = socket.socket(type=socket.SOCK_DGRAM)
here.bind((network.here.address, 7))

def send(text):
    code = f"import socket; socket.socket(type=socket.SOCK_DGRAM).sendto({text!r}, {here.getsockname()})"
    subprocess.run([*host.launcher, sys.executable, "-Sc", code], check=True)

with network.partition({(network.here, host)}):
    send(b"other way")
    with network.partition({(host, network.here)}):
        send(b"cut")
    send(b"healed")
print(here.recv(99), here.recv(99))
"""


def test_a_partition_drops_packets_until_it_heals():
    environment = clean_environment(PATHS)
    environment["PATH"] += ":/usr/sbin"
    output = subprocess.check_output([*ISOLATED, sys.executable, "-c", CUT_ONE_WAY], env=environment, text=True)
    assert output == "b'other way' b'healed'\n"


@pytest.mark.parametrize(
    ("acts", "leaders", "is_good"),
    [
        ("a a B b", "ab", True),
        ("a C c A a", "abca", True),
        ("a B a", "ab", False),
        ("a B A", "ab", False),
        ("a B b", "a", False),
        ("a B a A", "aba", False),
    ],
)
def test_the_check_of_leaders(acts, leaders, is_good):
    """A capital asks for the session, and a small letter sends."""
    record = [Act(time, letter.lower(), letter.islower()) for time, letter in enumerate(acts.split())]
    assert (not list(one_acting_leader(record, leaders))) == is_good


@pytest.mark.parametrize(
    ("outcome", "carried_out", "is_good"),
    [
        ("ok", "ab", True),
        ("outcome_unknown", "ab", True),
        ("outcome_unknown", "b", True),
        ("timeout", "b", True),
        ("ok", "b", False),
        ("ok", "aab", False),
        ("ok", "ba", False),
        ("outcome_unknown", "aab", False),
        ("not_connected", "ab", False),
        (None, "b", False),
    ],
)
def test_the_check_of_sends(outcome, carried_out, is_good):
    assert (not list(sends_tell_the_truth({"a": outcome, "b": "ok"}, carried_out))) == is_good


@pytest.mark.parametrize(
    ("story", "is_good"),
    [
        ("5 6 gap 9 10", True),
        ("5 gap =5 6", True),
        ("5 7", False),
        ("5 5", False),
        ("5 gap 5", False),
        ("5 gap =4", False),
        ("5 gap 6 8", False),
    ],
)
def test_the_check_of_events(story, is_good):
    def event(word):
        update = {"event": "update", "snapshot": word[0] == "=", "fields": {"n": word.lstrip("=")}}
        return {"event": "gap"} if word == "gap" else update

    assert (not list(nothing_lost_unannounced(map(event, story.split())))) == is_good
