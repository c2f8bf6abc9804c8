"""Several members on one vendor session, while nothing fails."""

import os

import pytest
from fleet_steps import assert_all_get, listening, revision, story, wait_for_return
from harness import wait_until
from harness.fleet import leader_among
from harness.users import NOBODY, as_nobody
from harness.vendors import SERVER

OPEN_TO_ALL = 'socketMode = "0666"\n'


def ordinary_app(member):
    for path in (member.folder, *member.folder.parents[:2]):
        path.chmod(0o755)
    with as_nobody():
        return member.app()


def test_three_members_that_start_together_have_one_session(upstream, fleet):
    members = [fleet.add(upstream.table(shared=True)) for _ in range(3)]
    leader = leader_among(members)
    apps = listening(upstream, *members)
    for number, app in enumerate(apps):
        app.ok(**upstream.send_request(f"order {number}"))
    assert len(upstream.sessions()) == 1
    assert fleet.leaders() == [leader]
    for member in members:
        status = member.status()
        expected = ("leader", 1) if member is leader else ("follower", 0)
        assert (status["role"], status["sessions"]) == expected
        assert (status["protocol"], status["leader"], status["stale"]) == (upstream.protocol, leader.name, False)


def test_the_vendor_sees_one_login_and_one_subscription_and_its_outcomes_come_back(broker, trio):
    apps = listening(broker, *trio, *trio)
    assert len(broker.server.requests("create_session")) == len(broker.server.subscriptions()) == 1
    for app in apps[:3]:
        assert app.ok("send", server=SERVER, data="echo filled")["response"] == "filled"
        refusal = app.error("send", server=SERVER, data="deny")
        assert (refusal["code"], refusal["upstream"]["code"]) == ("refused", -5)
    assert len({app.seen("update")[0]["time"] for app in apps}) == 1


def test_a_server_that_is_not_shared_has_a_session_on_each_member_and_no_role(broker, fleet):
    broker.server.configure(one_session_per_user=False)
    members = [fleet.add(broker.table()) for _ in range(2)]
    listening(broker, *members)
    assert len(broker.sessions()) == 2
    assert [member.status().get("role") for member in members] == [None, None]


def test_fleets_of_different_names_share_an_etcd_and_nothing_else(broker, fleet):
    broker.server.configure(one_session_per_user=False)
    for name in ("prod", "prod2"):
        (member,) = fleet.form(broker.table(shared=True), name=name)
        assert [entry["member"] for entry in member.ask("fleet")["members"]] == [member.name]
    assert len(broker.sessions()) == 2


@pytest.mark.skipif(os.geteuid() != 0, reason="only root can connect as another user")
def test_each_member_applies_its_own_access_rules(broker, fleet):
    def only(pattern):
        return broker.table(shared=True, allow=[{"user": NOBODY, "grant": ["subscribe"], "patterns": [pattern]}])

    members = fleet.form(*(OPEN_TO_ALL + table for table in (only("eur*"), only("usd*"), broker.table(shared=True))))
    leader, follower, unruled = map(ordinary_app, members)
    for app, allowed, forbidden in ((leader, "eur", "usd"), (follower, "usd", "eur")):
        broker.subscribe(app, allowed)
        broker.assert_delivers(app, stream=allowed)
        assert app.error("subscribe", server=SERVER, items=[forbidden], fields=["text"])["code"] == "forbidden"
        assert app.error("send", server=SERVER, data="forbidden")["code"] == "forbidden"
    unruled.ok("send", server=SERVER, data="allowed")
    assert broker.server.messages() == ["allowed"]
    assert members[0].ask("fleet")["servers"][0]["differences"] == []

    assert unruled.status(SERVER)["role"] == "follower"
    assert unruled.error("fleet")["code"] == "forbidden"
    assert unruled.error("fleet-move", server=SERVER, member=members[1].name)["code"] == "forbidden"
    assert unruled.error("set", server=SERVER, options={"forcedTransport": "HTTP"})["code"] == "forbidden"


def test_a_subscription_on_a_follower_wakes_an_on_demand_server(broker, fleet):
    members = fleet.form(*[broker.table(shared=True, connect="on-demand", linger=0)] * 2, state="initialized")
    assert not broker.server.arrivals()
    (app,) = listening(broker, members[1])
    assert len(broker.server.session_ids()) == 1
    app.close()
    wait_until(lambda: not broker.sessions(), "the idle session's end")


@pytest.mark.parametrize("has_command", [False, True], ids=["plain", "credentialsCommand"])
def test_sends_on_a_follower_wake_an_on_demand_server_and_wait_for_its_slot(upstream, fleet, has_command):
    command = ["/bin/echo", "{}"] if has_command else None
    table = upstream.table(shared=True, connect="on-demand", credentialsCommand=command)
    app = fleet.form(table, table, state="initialized")[1].app()
    requests = [app.post(**upstream.send_request(f"order {number}")) for number in range(3)]
    assert [app.reply(request).get("error") for request in requests] == [None] * 3
    if upstream.protocol == "lightstreamer":
        assert upstream.server.messages() == ["order 0", "order 1", "order 2"]


def test_reconnect_on_a_follower_replaces_the_vendors_session(broker, trio):
    apps = listening(broker, *trio)
    before, lease = broker.sessions(), revision(trio[0])
    trio[1].ask("reconnect", server=SERVER)
    wait_for_return(*apps)
    assert_all_get(broker, apps, "after")
    assert len(broker.sessions()) == 1 and broker.sessions() != before
    assert all("gap" in story(app) for app in apps)
    assert revision(trio[0]) == lease


def test_disconnect_takes_only_this_member_out(broker, trio):
    first, *others = trio
    apps, before = listening(broker, *others), broker.sessions()
    first.ask("disconnect", server=SERVER)
    first.wait_for_state(SERVER, "closed")
    leader = leader_among(others)
    assert_all_get(broker, apps, "after")
    assert broker.sessions() == before and not any(app.seen("gap") for app in apps)

    def ready():
        return {entry["member"] for entry in leader.ask("fleet")["members"] if entry["servers"]}

    wait_until(lambda: ready() == {member.name for member in others})
    assert leader.app().error("fleet-move", server=SERVER, member=first.name)["code"] == "bad_request"
    first.ask("connect", server=SERVER)
    assert leader_among(trio) is leader
    listening(broker, first)
