import socket
import sys

import jwt
import pytest
from harness import wait_until
from standins.databridges import APP_SECRET, Kind

MEMBERSHIP = (Kind.SUBSCRIBE, Kind.CONNECT, Kind.LEAVE)
MINT = f"""
import json, sys, jwt
asked = json.load(sys.stdin)
claims = {{"sid": asked["sessionid"], "cname": asked["name"], "pub": True, "action": asked["action"]}}
token = jwt.encode(claims, {APP_SECRET!r})
print(json.dumps({{"statuscode": int(asked["name"] == "pvt:no"), "error_message": "not yours", "accesskey": token}}))
"""


def claims(join):
    return jwt.decode(join.text, APP_SECRET, algorithms=["HS256"])


@pytest.mark.parametrize("channel", ["news", "pvt:news", "prs:news", "sys:news"])
def test_many_apps_share_one_subscription_and_filter_names_locally(bridge, stand_in, router, channel):
    daemon = bridge(linger=0)
    apps = [daemon.app() for _ in range(5)]
    apps[0].subscribe("jobs", channel=channel, names=["b"])
    for app in apps[1:]:
        app.subscribe("jobs", channel=channel)
    stand_in.publish(channel, "a", '{"n": 1.10}')
    stand_in.publish(channel, "b", "")
    assert apps[0].event("message")["name"] == "b"
    for app in apps[1:]:
        assert [(m["name"], m["data"]) for m in app.events(2, "message")] == [("a", '{"n": 1.10}'), ("b", "")]
    assert apps[0].status("jobs")["channels"] == [{"name": channel, "type": "subscribe", "online": True}]
    for app in apps:
        app.close()
    wait_until(lambda: router.messages(Kind.LEAVE), "the unsubscription")
    assert [message.kind for message in router.messages(*MEMBERSHIP)] == [Kind.SUBSCRIBE, Kind.LEAVE]


def test_the_wildcard_names_the_real_channel_and_odd_bytes_survive(bridge, stand_in):
    app = bridge().app()
    app.subscribe("jobs", channel="sys:*")
    stand_in.publish("sys:alerts", "raw", b"\xff\x00")
    message = app.event("message")
    assert (message["channel"], message["data"], message["encoding"]) == ("sys:alerts", "/wA=", "base64")


@pytest.mark.parametrize("revision", [3, 4])
def test_messages_and_presence_pass_to_and_from_the_vendors_client(bridge, vendor, revision):
    alice = vendor("client", "alice")
    alice.subscribe("prs:room")
    daemon = bridge(engineIO=revision, sysid="desk-1")
    app = daemon.app()
    app.subscribe("jobs", channel="prs:room", presence=True, echo=False)
    assert alice.expect("dbridges:participant.joined")["payload"]["sourcesysid"] == "desk-1"
    present = app.event("presence")
    assert (present["action"], present["member"], present["sessionId"]) == ("present", "alice", alice.session_id)
    assert present["data"]["sysinfo"] == {"desk": 7}

    assert app.ok("send", server="jobs", channel="prs:room", name="out", data="héllo", seqno=7)["acknowledged"] is False
    heard = alice.expect("out")
    assert (heard["payload"], heard["metadata"]["sqnum"], heard["metadata"]["sourcesysid"]) == ("héllo", "7", "desk-1")
    alice.do("publish", "prs:room", "back", "hey", "8")
    message = app.event("message")
    assert (message["name"], message["data"], message["seqno"]) == ("back", "hey", "8")
    assert (message["sender"], message["sessionId"]) == ("alice", alice.session_id)
    assert abs(message["intime"] - message["time"]) < 60_000


def test_the_roster_serves_late_joiners_and_get(bridge, vendor, router):
    alice, bob = vendor("client", "alice"), vendor("client", "bob")
    alice.subscribe("prs:room")
    daemon = bridge()
    early, late = daemon.app(), daemon.app()

    def members():
        return [m["member"] for m in late.ok("presence", server="jobs", channel="prs:room", action="get")["members"]]

    assert members() == ["alice"]
    early.subscribe("jobs", channel="prs:room", presence=True)
    bob.subscribe("prs:room")
    early.event("presence", action="enter", member="bob")
    assert members() == ["alice", "bob"]
    late.subscribe("jobs", channel="prs:room", presence=True)
    assert {event["member"] for event in late.events(2, "presence", action="present")} == {"alice", "bob"}
    alice.stop()
    for app in (early, late):
        app.event("presence", action="leave", member="alice")
    assert members() == ["bob"]


def test_sends_are_not_lost_while_the_channel_changes_mode(bridge, router):
    daemon = bridge(linger=0)
    sender, listener = daemon.app(), daemon.app()
    requests = [sender.post("send", server="jobs", channel="pvt:work", data=str(n)) for n in range(20)]
    sender.reply(requests[0])
    sub = listener.subscribe("jobs", channel="pvt:work")
    requests += [sender.post("send", server="jobs", channel="pvt:work", data=str(n)) for n in range(20, 25)]
    listener.event("message")
    listener.ok("unsubscribe", sub=sub)
    assert all(sender.reply(request)["ok"] for request in requests[1:])
    sender.ok("ping", server="jobs")
    assert [message.text for message in router.messages(Kind.PUBLISH)] == [str(n) for n in range(25)]
    assert [message.kind for message in router.messages(*MEMBERSHIP)][:4] == [12, 13, 11, 13]
    assert router.discarded == 0


def test_sends_take_turns_between_apps_in_a_bounded_queue(bridge, router):
    daemon = bridge(maxSendRate=2)
    greedy, modest = daemon.app(), daemon.app()
    for _ in range(40):
        greedy.post("send", server="jobs", channel="news", data="g" * 900_000, timeout=600)
    greedy.take(lambda line: line.get("error", {}).get("code") == "limit", "a send that the full queue refuses")
    wait_until(lambda: modest.request("send", server="jobs", channel="news", data="modest")["ok"], "room in the queue")
    modest.ok("ping", server="jobs")
    assert daemon.app().status("jobs")["channels"] == [{"name": "news", "type": "connect", "online": True}]
    assert [message.text for message in router.messages(Kind.PUBLISH)].index("modest") < 15


def test_rate_limit_notices_reach_watchers_and_the_session_stays(bridge, router):
    router.rate_limit = 0
    app = bridge().app()
    app.ok("watch", server="jobs")
    app.ok("send", server="jobs", channel="news", data="x")
    notice = app.event("property", name="notice")["value"]
    assert notice == {"source": "DBNET_CONNECT", "code": "ERR_SOCKET_RATELIMIT_EXCEEDED", "message": "too fast"}
    assert app.status("jobs")["state"] == "connected"


def test_the_daemon_signs_tokens_afresh_for_each_session(bridge, stand_in, router):
    app = bridge(sysinfo={"role": "builder"}).app()
    app.subscribe("jobs", channel="prs:room")
    stand_in.cut()
    app.event("subscription", state="live")
    member = {"sysid": socket.gethostname(), "sysinfo": {"role": "builder"}}
    assert [claims(join) for join in router.messages(Kind.SUBSCRIBE)] == [
        {"sid": session, "cname": "prs:room", "pub": True, "conn_info": member} for session in ("session1", "session2")
    ]


def test_token_command(bridge, router):
    app = bridge(appSecret=None, tokenCommand=[sys.executable, "-c", MINT], connectionTimeout=60).app()
    app.subscribe("jobs", channel="pvt:a")
    app.ok("send", server="jobs", channel="pvt:b", data="x")
    assert [claims(join)["action"] for join in router.messages(*MEMBERSHIP)] == ["channel.subscribe", "channel.connect"]
    error = app.error("send", server="jobs", channel="pvt:no", data="x")
    assert error["upstream"] == {"source": "DBLIB_CHANNEL_CONNECT", "code": "ACCESS_TOKEN", "message": "not yours"}


def test_token_url(bridge, stand_in):
    app = bridge(appSecret=None, tokenUrl=stand_in.token_url).app()
    app.subscribe("jobs", channel="sys:a")
    app.error("call", server="jobs", target="pvt:math", function="add")
    assert stand_in.token_requests == [
        {"name": "sys:a", "sessionid": "session1", "action": "system_channel.subscribe"},
        {"name": "pvt:math", "sessionid": "session1", "action": "rpc.connect"},
    ]


def test_refusals_and_bad_requests_cost_only_themselves(bridge, router):
    router.refused_names.add("closed")
    app = bridge(appSecret=None).app()
    app.subscribe("jobs", channel="news")
    for channel, cause in [("closed", "ACCESS_DENIED"), ("pvt:a", "appSecret")]:
        sub = app.subscribe("jobs", channel=channel, live=False)
        assert cause in app.event("subscription", sub=sub, state="failed")["error"]["message"]
    assert app.error("subscribe", server="jobs", channel="two words")["code"] == "bad_request"
    assert app.error("subscribe", server="jobs", items=["a"], fields=["b"])["code"] == "unsupported"
    for fault in [{"channel": "abc:x"}, {"channel": "sys:a"}, {"name": "dbridges:x"}, {"seqno": []}, {"sequence": 1}]:
        assert app.error("send", server="jobs", **({"channel": "news", "data": "x"} | fault))["code"] == "bad_request"
    assert app.error("send", server="jobs", channel="news", data="x" * 1_000_000)["code"] == "too_large"
    app.ok("send", server="jobs", channel="news", data="x" * 999_998)
    assert len(app.event("message")["data"]) == 999_998
    assert not app.seen("gap")


def test_get_gives_the_members_of_a_channel_that_nobody_listens_to(bridge, vendor):
    vendor("client", "alice").subscribe("prs:room")
    reply = bridge().app().ok("get", server="jobs", channel="prs:room", presence=True)
    assert [member["member"] for member in reply["members"]] == ["alice"]
