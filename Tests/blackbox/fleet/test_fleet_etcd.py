"""Nodes of etcd that fail."""

import shutil
import signal

import pytest
from fleet_steps import assert_all_get, listening, move, story, wait_for_live
from harness import vendors, wait_until
from harness.fleet import NAME, leader_among
from harness.metrics import metric
from harness.vendors import SERVER

# Even two split votes then fit into a lease.
QUICK_ELECTIONS = ["--heartbeat-interval=50", "--election-timeout=400"]


def outlast_a_lease(node):
    """Returns once a lease that is as long as a member's, and that nobody renews, has ended."""
    lease = wait_until(lambda: node.ask("lease/grant", {"TTL": 5}), "a lease")["ID"]
    wait_until(lambda: (node.ask("lease/timetolive", {"ID": lease}) or {}).get("TTL") == "-1", longest_pause=0.2)


@pytest.mark.parametrize("signal_number", [signal.SIGKILL, signal.SIGSTOP], ids=["killed", "frozen"])
@pytest.mark.parametrize("which", ["leader", "follower"])
def test_losing_one_node_costs_nothing(broker, start_fleet, which, signal_number):
    fleet = start_fleet(3, options=QUICK_ELECTIONS)
    leader = fleet.etcd.leader()
    lost = leader if which == "leader" else next(node for node in fleet.etcd.nodes if node is not leader)
    # The members ask it first.
    fleet.etcd.nodes.sort(key=lambda node: node is lost)
    members = fleet.form(*[broker.table(shared=True)] * 2, etcd=[node.url for node in reversed(fleet.etcd.nodes)])
    apps = listening(broker, *members)
    lost.signal(signal_number)
    fleet.etcd.leader()
    outlast_a_lease(fleet.etcd.nodes[0])
    assert_all_get(broker, apps, "after")
    assert [story(app) for app in apps] == [["live", "first", "after"]] * 2
    wait_until(lambda: [n["address"] for n in members[0].ask("fleet")["etcd"] if n["error"]] == [lost.url])

    members[0].stop(signal.SIGKILL)
    leader_among(members[1:])
    assert fleet.leaders() == members


def test_without_a_quorum_shared_servers_go_stale_and_say_why_and_others_go_on(broker, start_fleet):
    fleet = start_fleet(3)
    with vendors.running("ably") as own:
        members = fleet.form(*[broker.table(shared=True) + own.table(name="own")] * 2)
        apps, bystander = listening(broker, *members), members[0].app()
        bystander.subscribe("own", channel="news")
        for node in fleet.etcd.nodes[1:]:
            node.kill()

        def names_the_cause(error):
            return error and "etcd" in error["message"] and "quorum" in error["message"]

        stale = [app.event("subscription", lambda e: names_the_cause(e.get("error")), state="stale") for app in apps]
        for member, app in zip(members, apps, strict=True):
            wait_until(lambda member=member: not member.ask("fleet")["quorum"], "the end of its lease")
            wait_until(lambda member=member: names_the_cause(member.status()["error"]), "the cause")
            status = member.status()
            assert status["stale"] and status["role"] == "follower"
            assert metric(app, "fleet_quorum") == 0
            assert app.error("send", server=SERVER, data="never", queue=False)["code"] == "not_connected"
            assert app.error("fleet-move", server=SERVER, member=members[1].name)["code"] == "not_connected"
        wait_until(lambda: not any(session.bind for session in broker.server.sessions()), "the vendor link's end")
        broker.publish("meanwhile")
        own.assert_delivers(bystander)
        assert not bystander.seen("subscription", state="stale")
        assert len(broker.server.requests("create_session")) == 1

        fleet.etcd.nodes[1].start()
        for app, event in zip(apps, stale, strict=True):
            wait_for_live(app, after=event)
        assert_all_get(broker, apps, "after")
        assert all("gap" in story(app) or "meanwhile" in story(app) for app in apps)
        assert broker.server.messages() == []


def test_a_member_starts_and_stops_without_etcd_and_only_its_shared_servers_wait(broker, start_fleet):
    fleet = start_fleet(running=False)
    with vendors.running("ably") as own:
        member = fleet.add(broker.table(shared=True) + own.table(name="own"))
        for _ in range(2):
            app = member.app()
            app.subscribe("own", channel="news")
            own.assert_delivers(app)
            assert member.stop() == 0
            member.start()
        app = member.app()
        broker.subscribe(app, live=False)
        wait_until(lambda: "etcd" in (member.status()["error"] or {}).get("message", ""), "the cause")
        assert not broker.server.arrivals()
        fleet.etcd.start()
        app.event("subscription", state="live")
        broker.assert_delivers(app)


def test_a_fleet_follows_an_etcd_that_is_restored_from_a_backup(broker, fleet, trio, folder):
    (node,) = fleet.etcd.nodes
    node.kill()
    shutil.copytree(node.data, folder / "backup")
    fleet.etcd.start()
    leader_among(trio)
    for member in trio[1:] * 3:
        move(by=trio[0], to=member)
    node.kill()
    shutil.rmtree(node.data)
    shutil.copytree(folder / "backup", node.data)
    fleet.etcd.start()
    for member in trio:
        wait_until(lambda member=member: "has gone back to an earlier state" in member.log, "it to notice")
    leader = leader_among(trio)
    assert leader.name in fleet.etcd.contents()[f"/rtproxy/{NAME}/leaders/{SERVER}"]
    listening(broker, *trio)


def test_logins_can_be_switched_on_and_users_added_under_a_running_fleet(broker, start_fleet, folder):
    (folder / "key").write_text("0123456789abcdef" * 2)
    fleet = start_fleet(options=[f"--auth-token=jwt,priv-key={folder}/key,sign-method=HS256"])
    login = {"user": "rtproxy", "password": "of-etcd"}
    members = fleet.form(*[broker.table(shared=True)] * 2, **login)
    apps = listening(broker, *members)
    fleet.etcd.require_login(**login, prefix=f"/rtproxy/{NAME}/")
    move(by=members[0], to=members[1])
    fleet.etcd.add_user("another")
    move(by=members[0], to=members[0])
    assert_all_get(broker, apps, "after")
    assert not any("gap" in story(app) for app in apps)
