"""A stop, a move and a restart keep the vendor's session."""

import contextlib

import pytest
from fleet_steps import (
    Ticker,
    assert_all_get,
    listening,
    move,
    revision,
    story,
    text_of,
    under_systemd,
    wait_for_return,
)
from harness import wait_until
from harness.fleet import leader_among
from harness.tables import numbers, table
from harness.vendors import SERVER
from standins.databridges import Kind, Message

ROOM = {"server": SERVER, "channel": "room"}


@pytest.fixture(params=["stop", "move"])
def how(request):
    return request.param


def staying(members, how):
    return members[1:] if how == "stop" else members


def hand_over(members, how):
    if how == "stop":
        assert members[0].stop() == 0
    else:
        move(by=members[2], to=members[1])
    assert leader_among(staying(members, how)) is not members[0]


def assert_unbroken(app, count):
    """The app's stream has the texts of a `Ticker` that published so many."""
    app.take(lambda line: text_of(line) == f"#{count - 1}", "the last event")
    assert [word for word in story(app) if word not in ("live", "stale", "first")] == [f"#{n}" for n in range(count)]


def test_tables_of_every_mode_go_on_without_a_gap(broker, trio, how):
    def publish(n):
        broker.server.publish("trades", n=str(n))
        broker.server.publish("price", n=str(n), constant="same")
        broker.server.publish("book", key=f"row{n % 5}", command="ADD" if n < 5 else "UPDATE", n=str(n))

    apps = {}
    for member in staying(trio, how):
        app = member.app()
        apps[app] = [
            app.subscribe(SERVER, items=["trades"], fields=["n"], mode="DISTINCT"),
            app.subscribe(SERVER, items=["price"], fields=["n", "constant"], maxFrequency="unfiltered"),
            app.subscribe(
                SERVER, items=["book"], fields=["key", "command", "n"], mode="COMMAND", maxFrequency="unfiltered"
            ),
        ]
        app.ok("ping", server=SERVER)
    with Ticker(publish) as ticker:
        hand_over(trio, how)
        ticker.let_some_pass()
    for app, subs in apps.items():
        for sub in subs:
            app.event("update", lambda event: event["fields"]["n"] == str(ticker.count - 1), sub=sub)
            updates = [event for event in app.seen("update", sub=sub) if event["fields"]["n"] is not None]
            assert numbers(updates) == list(range(ticker.count))
        assert app.seen("update", sub=subs[1])[-1]["fields"]["constant"] == "same"
        assert len(table(app, subs[2])) == 5
        assert not app.seen("gap") and not app.seen("snapshot-clear")
    assert len(broker.server.requests("create_session")) == 1
    assert len(broker.server.requests("control", op="add")) == 3


def test_sends_keep_their_order_and_each_has_the_vendors_outcome(broker, trio, how):
    app = trio[2].app()
    requests = []
    with Ticker(lambda n: requests.append(app.post("send", server=SERVER, data=f"echo {n}", queue=True))) as ticker:
        hand_over(trio, how)
        ticker.let_some_pass()
    assert [app.reply(request).get("response") for request in requests] == [str(n) for n in range(ticker.count)]
    assert broker.server.messages() == [f"echo {n}" for n in range(ticker.count)]


@pytest.mark.parametrize("protocol", ["ably"])
def test_channels_and_presence_go_on_in_the_same_connection(upstream, fleet, how):
    members = fleet.form(*[upstream.table(shared=True)] * 3)
    apps = listening(upstream, *staying(members, how))
    watcher, present = members[1].app(), members[2].app()
    watcher.subscribe(**ROOM, presence=True)
    present.ok("presence", **ROOM, action="enter", member="bot")
    watcher.event("presence", member="bot")
    with Ticker(lambda n: upstream.publish(f"#{n}")) as ticker:
        hand_over(members, how)
        ticker.let_some_pass()
    for app in apps:
        assert_unbroken(app, ticker.count)
    present.ok("send", **ROOM, data="still here", queue=True)
    watcher.event("message", data="still here")
    assert upstream.sessions() == ["conn1"]
    assert [entry["clientId"] for entry in upstream.server.members("room")] == ["bot"]
    assert not watcher.seen("presence", action="leave") and not watcher.seen("gap")
    present.close()
    watcher.event("presence", action="leave", member="bot")


@pytest.mark.parametrize("protocol", ["databridges"])
def test_a_session_that_cannot_be_resumed_has_a_gap_and_its_functions_go_on(upstream, fleet, how):
    members = fleet.form(*[upstream.table(shared=True)] * 3)
    (app,) = listening(upstream, members[2])
    old_id = app.ok("register", server=SERVER, function="status")["sessionId"]
    hand_over(members, how)
    wait_for_return(app)
    assert_all_get(upstream, [app], "after")
    assert "gap" in story(app)
    new_id = app.event("property", lambda event: event["value"] not in (None, old_id), name="sessionId")["value"]
    wait_until(lambda: upstream.sessions() == [new_id], "the end of the old session")

    stand_in, heard = upstream.server, []
    caller = stand_in.run(stand_in.router.open, heard.append, {}, True)
    stand_in.run(stand_in.router.receive, caller, Message(Kind.FUNCTION_CALL, "status", sid="1", fenceid=new_id))
    app.ok("respond", call=app.event("call", function="status")["call"], data="fine")
    wait_until(lambda: [message for message in heard if message.payload == b"fine"], "the answer")


def test_a_session_moves_round_all_members_and_back(broker, fleet, trio):
    apps, route = listening(broker, *trio), [trio[1], trio[2], trio[0], trio[2]]
    with Ticker(lambda n: broker.publish(f"#{n}")) as ticker:
        for member in route:
            move(by=trio[0], to=member)
        move(by=trio[0], to=route[-1])
        ticker.let_some_pass()
    for app in apps:
        assert_unbroken(app, ticker.count)
    assert fleet.leaders() == [trio[0], *route] and len(broker.server.session_ids()) == 1


def test_the_last_member_ends_the_session_and_its_lease_when_it_stops(broker, fleet):
    (member,) = fleet.form(broker.table(shared=True))
    broker.server.configure(orphan_seconds=600, unbound_seconds=600)
    assert member.stop() == 0
    assert fleet.etcd.contents() == {}
    wait_until(lambda: not broker.sessions(), "the end of the session")


@pytest.mark.parametrize("protocol", ["lightstreamer", "ably"])
@pytest.mark.parametrize("restarted", [0, 1], ids=["leader", "follower"])
def test_a_restart_keeps_the_lease_and_has_no_gap(upstream, fleet, restarted):
    members = [fleet.plan(upstream.table(shared=True)) for _ in range(2)]
    with contextlib.ExitStack() as cleanup:
        managers = []
        for member in members:
            managers.append(cleanup.enter_context(under_systemd(member)))
            assert leader_among(members[: len(managers)]) is members[0]
        apps, session, lease = listening(upstream, *members), upstream.sessions(), revision(members[0])
        with Ticker(lambda n: upstream.publish(f"#{n}")) as ticker:
            managers[restarted].restart()
            assert leader_among(members) is members[0]
            ticker.let_some_pass()
        for app in apps:
            assert_unbroken(app, ticker.count)
            app.ok(**upstream.send_request("order"))
        assert (upstream.sessions(), revision(members[1]), fleet.leaders()) == (session, lease, [members[0]])


def test_the_first_live_after_a_move_is_true(upstream, fleet):
    members = fleet.form(*[upstream.table(shared=True)] * 3)
    (app,) = listening(upstream, members[2])
    for member in (members[1], members[0]):
        moving = members[2].app()
        request = moving.post("fleet-move", server=SERVER, member=member.name)
        wait_for_return(app)
        app.ok(**upstream.send_request("on live"), queue=False)
        assert moving.reply(request)["ok"]
    assert [word for word in story(app) if word in ("live", "stale")] == ["live", "stale"] * 2 + ["live"]
