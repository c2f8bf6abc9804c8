"""The session limit and the pause after refused logins hold for the fleet as a whole."""

import signal
import sys

import pytest
from fleet_steps import move
from harness import wait_until
from harness.fleet import leader_among
from harness.vendors import SERVER


def two_members(broker, fleet, top=""):
    """Each has a shared server of its own, at the same vendor."""
    (first,) = fleet.form(f"{top}\n{broker.table(name='first', user='first', shared=True)}", server="first")
    return first, fleet.add(f"{top}\n{broker.table(name='second', user='second', shared=True)}")


def policy(name):
    return f'maxConcurrentSessionsPerServerExceededPolicy = "{name}"'


@pytest.mark.parametrize("freed_by", ["disconnect", "death"])
def test_a_session_on_one_member_blocks_another_members_until_it_ends(broker, fleet, freed_by):
    first, second = two_members(broker, fleet)
    assert second.wait_for_state("second", "failed")["error"]["code"] == "session_limit"
    assert second.app().error("send", server="second", data="x")["code"] == "session_limit"
    assert not broker.server.requests("create_session", user="second")
    if freed_by == "disconnect":
        first.ask("disconnect", server="first")
    else:
        first.stop(signal.SIGKILL)
    second.wait_for_state("second")


@pytest.mark.parametrize(
    ("top", "transport", "warns"),
    [
        ("maxConcurrentSessionsPerServer = 2", "WS-STREAMING", False),
        (policy("NONE"), "WS-STREAMING", True),
        (policy("USE-POLLING"), "HTTP-POLLING", None),
    ],
    ids=["two", "none", "polling"],
)
def test_a_higher_limit_and_the_other_policies(broker, fleet, top, transport, warns):
    first, second = two_members(broker, fleet, top)
    second.wait_for_state("second", detail=f"CONNECTED:{transport}")
    assert first.status("first")["detail"] == "CONNECTED:WS-STREAMING"
    assert warns is None or bool(second.status("second").get("warning")) == warns


def test_a_moved_session_keeps_its_slot_from_a_server_that_waits(broker, fleet):
    tables = [broker.table(name=name, user=name, shared=True) for name in ("first", "second")]
    members = fleet.form(*[tables[0]] * 2, server="first")
    waiting = fleet.add(tables[1])
    waiting.wait_for_state("second", "failed")
    move(by=members[0], to=members[1], server="first")
    assert leader_among(members, "first") is members[1]
    assert [request["user"] for request in broker.server.requests("create_session")] == ["first"]


@pytest.mark.parametrize("signal_number", [signal.SIGKILL, signal.SIGTERM], ids=["death", "stop"])
def test_the_pause_after_refused_logins_outlasts_the_leader(broker, fleet, signal_number):
    broker.server.configure(passwords={"alice": "other"})
    command = [sys.executable, "-Sc", """print('{"user": "alice", "password": "typed"}')"""]
    first, second = [fleet.plan(broker.table(shared=True, credentialsCommand=command)) for _ in range(2)]

    def pauses(member):
        status = member.status()
        return status["role"] == "leader" and (status["retryIn"] or 0) > 600

    first.start()
    wait_until(lambda: pauses(first), "the pause")
    second.start()
    wait_until(lambda: (second.status()["retryIn"] or 0) > 600, "the follower to know of it")
    wait_until(lambda: any("/pauses/" in key for key in fleet.etcd.contents()), "etcd to know of it")
    first.stop(signal_number)
    wait_until(lambda: pauses(second), "the successor's pause")
    assert len(broker.server.requests("create_session")) == 3

    broker.server.configure(passwords={"alice": "typed"})
    second.ask("connect", server=SERVER)
    second.wait_for_state(SERVER)


def test_a_wrong_password_is_tried_once_and_every_member_says_so(broker, fleet):
    broker.server.configure(passwords={"alice": "right"})
    members = fleet.form(*[broker.table(shared=True, user="alice", password="wrong")] * 3, state="failed")
    assert [member.status()["error"]["upstream"]["code"] for member in members] == [1, 1, 1]
    assert len(broker.server.requests("create_session")) == 1
