"""Reloads that add, change or remove `[fleet]` and `shared`."""

from fleet_steps import assert_all_get, listening, story, wait_for_return
from harness import vendors, wait_until
from harness.fleet import NAME, TOKEN, leader_among
from harness.vendors import SERVER

SHARED = "shared = true"


def rewrite(member, text):
    member.config_path.write_text(text)
    member.ask("reload")


def test_a_lone_daemon_joins_a_fleet_and_leaves_it_with_its_apps(broker, fleet):
    broker.server.configure(one_session_per_user=False)
    (leader,) = fleet.form(broker.table(shared=True))
    member = fleet.plan(broker.table(shared=True))
    joined = member.config_path.read_text()
    alone = joined.replace(member.fleet_table, "").replace(SHARED, "")
    member.config_path.write_text(alone)
    member.start()
    apps = listening(broker, leader, member)
    assert member.app().error("fleet")["code"] == "unsupported" and len(broker.sessions()) == 2

    rewrite(member, joined)
    assert leader_among([leader, member]) is leader
    wait_for_return(apps[1])
    assert_all_get(broker, apps, "joined")
    wait_until(lambda: len(broker.sessions()) == 1, "the end of its own session")

    rewrite(member, alone)
    wait_for_return(apps[1])
    assert_all_get(broker, apps, "alone")
    assert "role" not in member.status() and len(broker.sessions()) == 2
    wait_until(lambda: len(leader.ask("fleet")["members"]) == 1, "the member to go")
    assert story(apps[0]) == ["live", "first", "joined", "alone"]
    assert story(apps[1]).count("gap") == 2


def test_a_leader_that_stops_sharing_a_server_leaves_it_to_the_others_and_can_return(broker, fleet):
    broker.server.configure(one_session_per_user=False)
    members = fleet.form(*[broker.table(shared=True)] * 2)
    apps = listening(broker, *members)
    for old, new, sharing, sessions in ((SHARED, "shared = false", 1, 2), ("shared = false", SHARED, 0, 1)):
        members[0].reload_with(old, new)
        assert leader_among(members[sharing:]) is members[1]
        wait_for_return(*apps[: sharing + 1])
        assert_all_get(broker, apps, new)
        wait_until(lambda sessions=sessions: len(broker.sessions()) == sessions, "the sessions")


def test_a_shared_server_is_added_and_removed_and_the_other_notices_nothing(broker, fleet):
    members = fleet.form(*[broker.table(shared=True)] * 2)
    apps = listening(broker, *members)
    with vendors.running("ably") as chat:
        added = chat.table(name="chat", shared=True)
        for member in members:
            member.reload_with("[http]", added + "[http]")
        leader = leader_among(members, "chat")
        (follower,) = set(members) - {leader}
        app = follower.app()
        app.subscribe("chat", channel="news")
        leader.reload_with(added, "")
        leader_among([follower], "chat")
        chat.assert_delivers(app)
        follower.reload_with(added, "")
        app.event("subscription", state="failed")
        wait_until(lambda: not chat.sessions(), "the end of the session")
    wait_until(lambda: not any(key.endswith("/chat") for key in fleet.etcd.contents()), "its keys to go")
    assert_all_get(broker, apps, "after")
    assert [story(app) for app in apps] == [["live", "first", "after"]] * 2


def test_a_change_of_etcds_nodes_or_of_nothing_keeps_the_lease(broker, start_fleet):
    fleet = start_fleet(3)
    members = fleet.form(*[broker.table(shared=True)] * 2, etcd=fleet.etcd.urls[:1])
    apps = listening(broker, *members)
    for member in members:
        member.ask("reload")
        member.reload_with(fleet.etcd.urls[0], '", "'.join(fleet.etcd.urls[1:]))
        assert [node["address"] for node in member.ask("fleet")["etcd"]] == fleet.etcd.urls[1:]
    assert leader_among(members) is members[0]
    assert_all_get(broker, apps, "after")
    assert not any(app.seen("gap") for app in apps) and fleet.leaders() == members[:1]


def test_a_new_token_works_once_every_member_has_it(broker, fleet):
    members = fleet.form(*[broker.table(shared=True)] * 2)
    apps = listening(broker, *members)
    for member in members:
        member.reload_with(TOKEN, TOKEN[::-1])
    members.append(fleet.add(broker.table(shared=True), token=TOKEN[::-1]))
    leader_among(members)
    assert_all_get(broker, apps + listening(broker, members[2]), "after")


def test_a_new_name_is_another_fleet(broker, fleet):
    broker.server.configure(one_session_per_user=False)
    members = fleet.form(*[broker.table(shared=True)] * 2)
    members[0].reload_with(f'name = "{NAME}"', 'name = "other"')
    for member in members:
        leader_among([member])
        wait_until(lambda member=member: len(member.ask("fleet")["members"]) == 1, "the other to go")
    listening(broker, *members)
    wait_until(lambda: len(broker.sessions()) == 2, "a session for each")


def test_new_settings_reach_the_vendor_from_the_leader_alone(broker, fleet):
    leader, follower = fleet.form(*[broker.table(shared=True, user="old")] * 2)
    apps = listening(broker, leader, follower)

    def differences():
        return leader.ask("fleet")["servers"][0]["differences"]

    def logins():
        return [request["user"] for request in broker.server.requests("create_session")]

    follower.reload_with('"old"', '"new"')
    assert wait_until(differences) == [{"member": follower.name, "keys": ["user"]}]
    assert leader_among([leader, follower]) is leader and logins() == ["old"]
    leader.reload_with('"old"', '"new"')
    wait_until(lambda: logins() == ["old", "new"] and not differences(), "the new login")
    for member in (leader, follower):
        wait_until(lambda member=member: member.app().request("ping", server=SERVER)["ok"], "the new session")
    wait_until(lambda: broker.server.subscriptions() and len(broker.sessions()) == 1, "the subscription")
    assert_all_get(broker, apps, "after")
    assert all("gap" in story(app) for app in apps)
