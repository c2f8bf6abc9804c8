"""Members that die or freeze."""

import signal

import pytest
from fleet_steps import assert_all_get, listening, revision, story, under_systemd, wait_for_return
from harness import wait_until
from harness.fleet import leader_among
from harness.vendors import SERVER

ROOM = {"server": SERVER, "channel": "room"}


def test_when_the_leader_dies_apps_elsewhere_see_stale_a_gap_and_live(upstream, fleet):
    first, *others = members = fleet.form(*[upstream.table(shared=True)] * 3)
    apps, before, lease = listening(upstream, *others), upstream.sessions(), revision(first)
    first.stop(signal.SIGKILL)
    upstream.publish("meanwhile")
    wait_for_return(*apps)
    assert_all_get(upstream, apps, "after")
    for app in apps:
        words = story(app)
        assert words[:3] == ["live", "first", "stale"] and words[-1] == "after"
        # Only Ably has a history, from which the event may still come.
        assert "gap" in words or (upstream.protocol == "ably" and "meanwhile" in words)
        app.ok(**upstream.send_request("order"))
    second = leader_among(others)
    assert revision(second) > lease
    assert len(upstream.sessions()) == 1 and upstream.sessions() != before

    first.start()
    assert leader_among(members) is second
    listening(upstream, first)
    assert fleet.leaders() == [first, second]


def test_the_successor_ends_the_dead_leaders_session_and_brings_tables_up_to_date(broker, trio):
    broker.server.configure(orphan_seconds=600)
    broker.server.publish("price", bid="1")
    broker.server.publish("book", key="old", command="ADD")
    app = trio[1].app()
    app.subscribe(SERVER, items=["price"], fields=["bid"])
    book = app.subscribe(SERVER, items=["book"], fields=["key", "command"], mode="COMMAND")
    app.event("update", key="old")
    trio[0].stop(signal.SIGKILL)
    broker.server.publish("price", bid="2")
    broker.server.publish_all("book", [{"key": "old", "command": "DELETE"}, {"key": "new", "command": "ADD"}])
    app.event("subscription", state="stale", sub=book)
    assert app.error("get", server=SERVER, items=["price"], fields=["bid"])["code"] == "not_connected"
    app.event("update", fields={"bid": "2"})
    app.event("update", key="new")
    kinds = [event.get("key") or event["event"] for event in app.seen(sub=book)]
    assert kinds.index("old") < kinds.index("gap") < kinds.index("snapshot-clear") < kinds.index("new")


def test_a_send_in_flight_is_unknown_and_not_repeated_and_a_later_one_waits(broker, trio):
    apps = listening(broker, *trio[1:])
    requests = [app.post("send", server=SERVER, data=f"hang {n}", timeout=600) for n, app in enumerate(apps)]
    wait_until(lambda: len(broker.server.messages()) == 2, "both sends")
    trio[0].stop(signal.SIGKILL)
    for number, (app, request) in enumerate(zip(apps, requests, strict=True)):
        assert app.reply(request)["error"]["code"] == "outcome_unknown"
        app.ok("send", server=SERVER, data=f"later {number}", queue=True, timeout=600)
    assert sorted(broker.server.messages()) == ["hang 0", "hang 1", "later 0", "later 1"]


def test_a_frozen_leader_is_replaced_and_does_nothing_at_the_vendor_when_it_wakes(broker, fleet, trio):
    first, *others = trio
    own, *apps = listening(broker, *trio)
    with first.frozen():
        unread = apps[0].post("send", server=SERVER, data="left with the frozen leader", timeout=600)
        local = own.post("send", server=SERVER, data="from its own app", queue=True, timeout=600)
        wait_for_return(*apps)
        second = leader_among(others)
        assert_all_get(broker, apps, "while frozen")
        session, mark = broker.sessions(), len(broker.server.requests())
    assert leader_among(trio) is second
    wait_for_return(own)
    assert_all_get(broker, [own, *apps], "after")
    assert "gap" in story(own) or "while frozen" in story(own)
    assert apps[0].reply(unread)["error"]["code"] == "outcome_unknown"
    reply = own.reply(local)
    assert broker.server.messages() == (["from its own app"] if reply["ok"] else [])
    since = broker.server.requests()[mark:]
    assert not [request for request in since if request.name in ("create_session", "bind_session")]
    assert broker.sessions() == session and fleet.leaders() == [first, second]


def test_a_frozen_leader_that_is_alone_takes_a_new_lease_before_it_goes_on(broker, fleet):
    (member,) = fleet.form(broker.table(shared=True))
    apps, lease = listening(broker, member), revision(member)
    with member.frozen():
        wait_until(lambda: not fleet.etcd.contents(), "the end of the lease", longest_pause=0.2)
    wait_for_return(*apps)
    assert_all_get(broker, apps, "after")
    assert revision(member) > lease


@pytest.mark.parametrize("protocol", ["ably"])
def test_presence_members_outlive_the_leader_but_not_their_own_daemon(upstream, fleet):
    members = fleet.form(*[upstream.table(shared=True)] * 3)
    for name, member in zip("abc", members, strict=True):
        member.app().ok("presence", **ROOM, action="enter", member=name)

    def present():
        return sorted((entry["clientId"], entry["connectionId"]) for entry in upstream.server.members("room"))

    members[0].stop(signal.SIGKILL)
    leader = leader_among(members[1:])
    (connection,) = upstream.sessions()
    wait_until(lambda: present() == [("b", connection), ("c", connection)], "b and c")
    next(member for member in members[1:] if member is not leader).stop(signal.SIGKILL)
    wait_until(lambda: present() == [("abc"[members.index(leader)], connection)], "the leader's own")


def test_a_followers_death_costs_the_others_nothing(broker, fleet, trio):
    apps = listening(broker, *trio[:2])
    broker.subscribe(trio[2].app(), "own")
    trio[2].stop(signal.SIGKILL)
    wait_until(lambda: len(trio[0].ask("fleet")["members"]) == 2, "the end of its lease", longest_pause=0.2)
    assert_all_get(broker, apps, "after")
    assert [story(app) for app in apps] == [["live", "first", "after"]] * 2
    assert fleet.leaders() == [trio[0]]


def test_a_lone_member_ends_its_own_session_after_a_crash(broker, fleet):
    broker.server.configure(orphan_seconds=600)
    member = fleet.plan(broker.table(shared=True))
    with under_systemd(member) as manager:
        leader_among([member])
        (old,) = broker.sessions()
        listening(broker, member)
        manager.stop(signal.SIGKILL)
        manager.start()
        leader_among([member])
        (new,) = broker.sessions()
        assert new != old
