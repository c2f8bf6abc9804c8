"""Presence for several apps on one connection."""

import pytest
from ably_steps import outage
from harness import wait_until
from standins.ably import Refusal
from standins.ably.model import LEAVE

ROOM = dict(server="chat", channel="room")


def names(members, key="member"):
    return sorted(member[key] for member in members)


def test_enter_update_get_and_leave(ably, start):
    for name in "abc":
        ably.presence("room", name)
    daemon = start()
    app, listener = daemon.app(), daemon.app()
    assert names(app.ok("presence", **ROOM, action="get")["members"]) == list("abc")
    listener.subscribe(**ROOM, presence=True)
    assert names(listener.events(3, "presence", action="present")) == list("abc")
    app.ok("presence", **ROOM, action="enter", member="bot", data={"n": 1})
    app.ok("presence", **ROOM, action="update", member="bot", data={"n": 2})
    assert app.ok("presence", **ROOM, action="get", member="bot")["members"][0]["data"] == {"n": 2}
    assert listener.error("presence", **ROOM, action="leave", member="bot")["code"] == "forbidden"
    app.ok("presence", **ROOM, action="leave", member="bot")
    assert [event["action"] for event in listener.events(3, "presence", member="bot")] == ["enter", "update", "leave"]


def test_a_member_leaves_with_the_last_app_that_entered_it(ably, start):
    daemon = start(clientId="desk")
    first, second = daemon.app(), daemon.app()
    for app in (first, second):
        app.ok("presence", **ROOM, action="enter")
    first.close()
    wait_until(lambda: second.ok("status")["clients"] == 1)
    second.ok("send", **ROOM, data="after anything that the first app's exit caused")
    assert names(ably.members("room"), "clientId") == ["desk"]
    second.close()
    wait_until(lambda: not ably.members("room") and not ably.attached())


def test_members_are_entered_again_and_the_set_is_corrected_after_a_failed_resume(ably, start):
    ably.limits.remain_present_for = 0
    ably.presence("room", "leaver")
    daemon = start()
    app = daemon.app()
    app.ok("presence", **ROOM, action="enter", member="bot", data="here")
    app.subscribe(**ROOM, presence=True)
    assert names(app.events(2, "presence")) == ["bot", "leaver"]
    with outage(ably, daemon):
        ably.faults.refuse_resume = True
        ably.presence("room", "leaver", LEAVE)
        wait_until(lambda: not ably.members("room"))
    app.event("presence", action="leave", member="leaver")
    app.event("presence", action="enter", member="bot", data="here", connectionId="conn2")

    late = daemon.app()
    late.subscribe(**ROOM, presence=True)
    assert [(e["action"], e["member"]) for e in late.drain("presence")] == [("present", "bot")]


def test_a_reload_with_new_credentials_keeps_members_and_loses_no_message(ably, start):
    daemon = start()
    app = daemon.app()
    app.subscribe(**ROOM)
    app.ok("presence", **ROOM, action="enter", member="bot")
    with outage(ably, daemon):
        ably.publish("room", "meanwhile")
        with daemon.config_path.open("a") as config:
            config.write(f'authUrl = "{ably.address}/auth/text"\n')
        app.ok("reload")
    assert app.event("message")["data"] == "meanwhile"
    wait_until(lambda: "conn2" in names(ably.members("room"), "connectionId"))
    assert ably.requests("/auth/text") and not app.seen("gap")


def test_extras_reach_others_and_are_entered_again(ably, start):
    daemon = start()
    app, extras = daemon.app(), {"headers": {"desk": "fx"}}
    app.subscribe(**ROOM, presence=True)
    app.ok("presence", **ROOM, action="enter", member="bot", extras=extras)
    assert app.event("presence", action="enter")["extras"] == extras
    with outage(ably, daemon):
        ably.faults.refuse_resume = True
    assert app.event("presence", action="enter", connectionId="conn2")["extras"] == extras
    assert app.error("presence", **ROOM, action="enter", member="bot", extras="text")["code"] == "bad_request"


@pytest.mark.parametrize("cause", ["re-entry", "channel"])
def test_an_app_is_told_that_its_member_is_gone(ably, start, cause):
    daemon = start()
    app, bystander = daemon.app(), daemon.app()
    app.ok("presence", **ROOM, action="enter", member="bot")
    if cause == "channel":
        ably.fail_channel("room", Refusal(40160, "no capability"))
    else:
        with outage(ably, daemon):
            ably.faults.refuse_resume, ably.faults.refuse_publishes = True, Refusal(40160, "no capability")
    assert app.event("membership", **ROOM, member="bot", state="failed")["error"]["upstream"]["code"] == 40160
    assert bystander.drain("membership") == []
    wait_until(lambda: not ably.attached())
    ably.faults.refuse_publishes = None
    app.ok("presence", **ROOM, action="enter", member="bot")


@pytest.mark.parametrize("cause", ["full", "channel"])
def test_a_member_that_is_gone_for_a_passing_cause_comes_back(ably, start, cause):
    daemon = start(channelRetryTimeout=0.05)
    app = daemon.app()
    app.ok("presence", **ROOM, action="enter", member="bot", data="here")
    if cause == "channel":
        ably.faults.refuse_attach = Refusal(50000, "internal error")
        ably.fail_channel("room", ably.faults.refuse_attach)
    else:
        with outage(ably, daemon):
            ably.faults.refuse_resume, ably.limits.max_members = True, 0
    error = app.event("membership", member="bot", state="stale")["error"]
    assert error["upstream"]["code"] == (50000 if cause == "channel" else 91003)
    ably.faults.refuse_attach, ably.limits.max_members = None, 200
    app.event("membership", member="bot", state="live")
    current = app.status("chat")["connectionId"]
    assert [member["data"] for member in ably.members("room") if member["connectionId"] == current] == ["here"]
    assert len(app.seen("membership")) == 2
