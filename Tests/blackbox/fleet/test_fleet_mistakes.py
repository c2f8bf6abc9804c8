"""A member that is set up wrongly must not take the others down."""

import json
import socket

import pytest
from fleet_steps import assert_all_get, findings, listening, story
from harness import wait_until
from harness.fleet import TOKEN, leader_among
from harness.metrics import metric
from harness.vendors import SERVER


@pytest.fixture(params=["advertise", "token"])
def mistake(request):
    """Options of `[fleet]` with which the other members cannot use that member's door, and what they then say."""
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        yield {
            "advertise": ({"advertise": f"http://127.0.0.1:{closed.getsockname()[1]}"}, "cannot be reached"),
            "token": ({"token": TOKEN + "x"}, "has another fleet token"),
        }[request.param]


def wait_until_shunned(outcast, by):
    def complainers(member):
        entries = member.ask("fleet")["members"]
        return {name for entry in entries if entry["member"] == outcast.name for name in entry["unreachableFrom"]}

    wait_until(lambda: all(complainers(m) == {m.name for m in by} for m in [outcast, *by]), longest_pause=0.2)


def test_a_standby_that_cannot_be_reached_is_found_and_not_given_the_session(broker, fleet, mistake):
    options, trouble = mistake
    first, second = fleet.form(*[broker.table(shared=True)] * 2)
    outcast = fleet.add(broker.table(shared=True), **options)
    wait_until_shunned(outcast, by=[first, second])
    doctor = [json.loads(line) for line in first.rtctl("doctor", "--json").stdout.splitlines()]
    problems = [finding["message"] for finding in doctor if finding["result"] == "problem"]
    assert any(problem.startswith(f"{outcast.name} {trouble}") for problem in problems)
    assert not any("differs" in problem for problem in problems)
    assert "this member cannot be reached from" in outcast.rtctl("doctor", "--text").stdout
    assert metric(first.app(), "fleet_unreachable_members") == 1
    refusal = first.app().error("fleet-move", server=SERVER, member=outcast.name)
    assert refusal["code"] == "refused" and "cannot be reached from" in refusal["message"]

    apps = listening(broker, second)
    assert first.stop() == 0
    leader_among([second])
    assert_all_get(broker, apps, "after")
    assert "gap" not in story(apps[0])
    assert fleet.leaders() == [first, second]


def test_a_leader_that_cannot_be_reached_yields(broker, fleet, mistake):
    outcast = fleet.add(broker.table(shared=True), **mistake[0])
    leader_among([outcast])
    others = [fleet.add(broker.table(shared=True)) for _ in range(2)]
    wait_until_shunned(outcast, by=others)
    leader_among(others)
    listening(broker, *others)
    assert len(broker.sessions()) == 1
    assert "stops leading, since others cannot reach it" in outcast.log


def test_two_followers_with_one_advertise_do_not_throw_each_other_out(broker, fleet):
    _, first = fleet.form(*[broker.table(shared=True)] * 2)
    apps = listening(broker, first)
    twin = fleet.add(broker.table(shared=True), advertise=first.name)
    wait_until(lambda: first.ask("fleet")["warning"], "a warning")
    apps += [twin.app()]
    broker.subscribe(apps[1])
    assert_all_get(broker, apps, "after")
    assert story(apps[0]) == ["live", "first", "after"]


def test_doctor_notes_a_server_that_only_the_others_share(broker, fleet):
    fleet.form(broker.table(shared=True))
    forgetful = fleet.add(broker.table(connect="on-demand"))
    wait_until(lambda: forgetful.ask("fleet")["unshared"] == [SERVER], "the leader's record")
    assert "other members share" in findings(forgetful)["fleet", "note"]
