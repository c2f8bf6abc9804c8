"""What can happen to a fleet. Each fault is over when its function returns."""

import contextlib
import itertools
import signal
import time
from collections.abc import Callable
from dataclasses import dataclass
from random import Random

from harness import App, wait_until
from harness.fleet import Member
from harness.hosts import Host
from harness.vendors import SERVER

from chaos.lab import Lab
from chaos.network import Cut, between


@dataclass
class Effect:
    """`spared` are the members that the fault has not struck, and `seconds` how long their apps took to be live."""

    spared: list[Member]
    seconds: float | None = None


Fault = Callable[[Lab, Random], Effect]


def _hold(dice: Random) -> None:
    """Often about as long as a lease, where a leader and its successor come closest."""
    time.sleep(dice.choice([dice.uniform(0.2, 3), dice.uniform(3.5, 6), dice.uniform(6, 9)]))


def _timed(lab: Lab, spared: list[Member], start: float) -> Effect:
    return Effect(spared, wait_until(lambda: lab.live_again(start, spared), "the apps to be live again"))


def _others(lab: Lab, *struck: Member) -> list[Member]:
    return [member for member in lab.members if member not in struck]


def _etcd_hosts(lab: Lab) -> list[Host]:
    return [node.host for node in lab.etcd.nodes]


def _all_hosts(lab: Lab) -> list[Host]:
    return [lab.network.here, *_etcd_hosts(lab), *(member.host for member in lab.members)]


def _random_cuts(lab: Lab, dice: Random) -> set[Cut]:
    return {cut for cut in itertools.permutations(_all_hosts(lab), 2) if dice.random() < 0.2}


def _partition(lab: Lab, dice: Random, cuts: set[Cut], spared: list[Member]) -> Effect:
    with lab.network.partition(cuts):
        _hold(dice)
    return Effect(spared)


def _end_leader(lab: Lab, signal_number: int) -> Effect:
    start = time.monotonic()
    status = lab.leader.stop(signal_number)
    assert status == (0 if signal_number == signal.SIGTERM else -signal_number), f"the leader ended with {status}"
    effect = _timed(lab, lab.followers, start)
    lab.leader.start()
    return effect


def leader_killed(lab: Lab, dice: Random) -> Effect:
    return _end_leader(lab, signal.SIGKILL)


def leader_stopped(lab: Lab, dice: Random) -> Effect:
    return _end_leader(lab, signal.SIGTERM)


def leader_frozen(lab: Lab, dice: Random) -> Effect:
    start = time.monotonic()
    with lab.leader.frozen():
        return _timed(lab, lab.followers, start)


def leader_isolated(lab: Lab, dice: Random) -> Effect:
    start = time.monotonic()
    with lab.network.partition(between([lab.leader.host], _all_hosts(lab))):
        return _timed(lab, lab.followers, start)


def moved(lab: Lab, dice: Random) -> Effect:
    start = time.monotonic()
    dice.choice(lab.members).ask("fleet-move", server=SERVER, member=dice.choice(lab.followers).name)
    return _timed(lab, lab.members, start)


def leader_paused(lab: Lab, dice: Random) -> Effect:
    with lab.leader.frozen():
        _hold(dice)
    return Effect(lab.followers)


def leader_crashed_and_back(lab: Lab, dice: Random) -> Effect:
    lab.leader.stop(signal.SIGKILL)
    lab.leader.start()
    return Effect(lab.followers)


def leader_cut_from_etcd(lab: Lab, dice: Random) -> Effect:
    """It can still reach the vendor, so only its own clock stops it."""
    return _partition(lab, dice, between([lab.leader.host], _etcd_hosts(lab)), lab.followers)


def leader_deaf_to_etcd(lab: Lab, dice: Random) -> Effect:
    return _partition(lab, dice, {(host, lab.leader.host) for host in _etcd_hosts(lab)}, lab.followers)


def leader_cut_from_members(lab: Lab, dice: Random) -> Effect:
    return _partition(lab, dice, between([lab.leader.host], [m.host for m in lab.followers]), lab.followers)


def leader_cut_from_vendor(lab: Lab, dice: Random) -> Effect:
    return _partition(lab, dice, between([lab.leader.host], [lab.network.here]), lab.followers)


def leader_in_the_minority(lab: Lab, dice: Random) -> Effect:
    """With etcd's own leader. Both sides reach the vendor."""
    minority = [lab.leader.host, lab.etcd.leader().host]
    majority = [host for host in _all_hosts(lab) if host not in (*minority, lab.network.here)]
    return _partition(lab, dice, between(minority, majority), lab.followers)


def follower_killed(lab: Lab, dice: Random) -> Effect:
    follower = dice.choice(lab.followers)
    follower.stop(signal.SIGKILL)
    _hold(dice)
    follower.start()
    return Effect(_others(lab, follower))


def follower_paused(lab: Lab, dice: Random) -> Effect:
    follower = dice.choice(lab.followers)
    with follower.frozen():
        _hold(dice)
    return Effect(_others(lab, follower))


def etcd_leader_killed(lab: Lab, dice: Random) -> Effect:
    node = lab.etcd.leader()
    node.kill()
    _hold(dice)
    node.start()
    return Effect(lab.members)


def etcd_node_paused(lab: Lab, dice: Random) -> Effect:
    node = dice.choice(lab.etcd.nodes)
    node.signal(signal.SIGSTOP)
    _hold(dice)
    node.signal(signal.SIGCONT)
    return Effect(lab.members)


def quorum_lost(lab: Lab, dice: Random) -> Effect:
    return _partition(lab, dice, between(_etcd_hosts(lab), _etcd_hosts(lab)), lab.members)


def random_partition(lab: Lab, dice: Random) -> Effect:
    return _partition(lab, dice, _random_cuts(lab, dice), lab.members)


def leader_paused_in_a_partition(lab: Lab, dice: Random) -> Effect:
    with lab.network.partition(_random_cuts(lab, dice)):
        return leader_paused(lab, dice)


def move_interrupted(lab: Lab, dice: Random) -> Effect:
    """The leader or its successor is killed, frozen or isolated within the move."""
    successor = dice.choice(lab.followers)
    struck, how = dice.choice([lab.leader, successor]), dice.choice(["killed", "frozen", "isolated"])
    with App(lab.leader.socket_path) as app, contextlib.ExitStack() as undo:
        app.post("fleet-move", server=SERVER, member=successor.name)
        time.sleep(dice.uniform(0, 0.04))
        if how == "killed":
            struck.stop(signal.SIGKILL)
            undo.callback(struck.start)
        elif how == "frozen":
            undo.enter_context(struck.frozen())
        else:
            undo.enter_context(lab.network.partition(between([struck.host], _all_hosts(lab))))
        _hold(dice)
    return Effect(_others(lab, struck))


# Dealt like cards, so that a run of this length has them all. Those that are timed come more often.
DECK: list[Fault] = [
    *[leader_killed, moved] * 3,
    *[move_interrupted] * 2,
    leader_stopped,
    leader_frozen,
    leader_isolated,
    leader_paused,
    leader_crashed_and_back,
    leader_cut_from_etcd,
    leader_deaf_to_etcd,
    leader_cut_from_members,
    leader_cut_from_vendor,
    leader_in_the_minority,
    follower_killed,
    follower_paused,
    etcd_leader_killed,
    etcd_node_paused,
    quorum_lost,
    random_partition,
    leader_paused_in_a_partition,
]


def deal(seed: int, count: int) -> list[str]:
    dice = Random(seed)
    shuffled = (fault for _ in itertools.count() for fault in dice.sample(DECK, len(DECK)))
    return [fault.__name__ for fault in itertools.islice(shuffled, count)]


BY_NAME = {fault.__name__: fault for fault in DECK}
