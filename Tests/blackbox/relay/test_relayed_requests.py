"""Sends, RPC, client functions and push notifications through a relay."""

import pytest
from harness import wait_until
from harness.ports import free_port
from harness.vendors import SERVER
from relay_setup import EVERYTHING, door, relay_table, settle, wait_for_state
from standins.ably.model import Refusal
from standins.databridges import Kind
from standins.databridges.message import Message

lightstreamer = pytest.mark.parametrize("protocol", ["lightstreamer"])
ably = pytest.mark.parametrize("protocol", ["ably"])
databridges = pytest.mark.parametrize("protocol", ["databridges"])

DEVICE = {"platform": "Google", "appId": "com.example", "deviceToken": "00ff"}


class Backend:
    """A dataBridges server of the test's own, which serves the RPC server "math" and calls clients."""

    def __init__(self, stand_in):
        self.run, self.router, self.heard = stand_in.run, stand_in.router, []
        self.session = self.run(self.router.open, self.heard.append, {}, True)
        self.say(Kind.RPC_REGISTER, fenceid="math", sid="1")

    def say(self, kind, **parts):
        self.run(self.router.receive, self.session, Message(kind, **parts))

    def hear(self, kind):
        message = wait_until(lambda: next((m for m in self.heard if m.kind == kind), None), kind.name)
        self.heard.remove(message)
        return message

    def call(self, session_id, function, text=""):
        self.say(Kind.FUNCTION_CALL, subject=function, sid="7", fenceid=session_id, payload=text.encode())


@pytest.fixture
def backend(vendor):
    return Backend(vendor)


@lightstreamer
def test_a_send_has_lightstreamers_outcome(pair):
    twins = pair.twins()
    assert twins.same_reply("send", data="echo order 4711")["response"] == "order 4711"
    assert twins.same_reply("send", data="deny")["error"]["upstream"]["code"] == -5
    assert twins.same_reply("send", data="fail")["outcome"] == "failed"
    assert twins.same_reply("send", data="x" * 60_000)["error"]["code"] == "too_large"
    assert twins.same_reply("send", data="a", fireAndForget=True)["acknowledged"] is False
    assert twins.same_reply("send", data="a", sequence="UNORDERED_MESSAGES")["ok"]
    assert twins.same_reply("send", data="a", sequence="s" * 64)["ok"]
    for wrong in ({"sequence": "no spaces"}, {"sequence": ""}, {"sequence": 5}, {"sequnce": "a"}, {"timeout": "soon"}):
        assert twins.same_reply("send", data="a", **wrong)["error"]["code"] == "bad_request"
    assert twins.same_reply("send")["error"]["code"] == "bad_request"
    assert twins.far.error("send", server=SERVER, data="hang", timeout=0.5)["code"] == "outcome_unknown"


@ably
def test_a_send_has_ablys_outcome(pair, vendor):
    twins = pair.twins()
    reply = twins.far.ok("send", server=SERVER, channel="room", name="order", data={"buy": 10}, clientId="bot")
    (message,) = vendor.messages("room")
    assert (message["id"], message["name"], message["clientId"]) == (reply["messageId"], "order", "bot")
    assert twins.same_reply("send", channel="room", data=5)["error"]["code"] == "bad_request"
    vendor.faults.refuse_publishes = Refusal(40160, "not allowed")
    assert twins.same_reply("send", "messageId", channel="room", data="a")["error"]["upstream"]["code"] == 40160


def test_what_a_protocol_lacks_is_unsupported_and_its_ping_reaches_the_vendor(pair, upstream):
    twins = pair.twins()
    op = "mpn.list" if upstream.protocol == "ably" else "history"
    keys = {"channel": "room"} if op == "history" else {}
    assert twins.same_reply(op, **keys)["error"]["code"] == "unsupported"
    assert twins.far.ok("ping", server=SERVER)["rtt"] >= 0
    twins.near.ok("disconnect", server=SERVER)
    assert twins.far.error("ping", server=SERVER)["code"] == "not_connected"


def test_each_apps_sends_stay_in_order(start_pair, upstream):
    if upstream.protocol == "databridges":
        upstream.server.router.rate_limit = None
    elif upstream.protocol == "ably":
        upstream.server.limits.max_inbound_rate = 1000
    pair = start_pair(hub={"maxSendRate": 1000} if upstream.protocol == "databridges" else {})
    apps = {name: pair.relay.app() for name in "abc"}
    posted = [(app, app.post(**upstream.send_request(f"{name}{n}"))) for n in range(30) for name, app in apps.items()]
    assert all(app.reply(request)["ok"] for app, request in posted)
    wait_until(lambda: len(upstream.arrived()) >= 90)
    for name in apps:
        assert [text for text in upstream.arrived() if text[0] == name] == [f"{name}{n}" for n in range(30)]


@lightstreamer
@pytest.mark.parametrize("keys", [{}, {"sequence": "orders"}], ids=str)
def test_a_sequence_is_private_to_its_app(pair, vendor, keys):
    first, second = pair.relay.app(), pair.relay.app()
    for app in (first, second, first):
        app.ok("send", server=SERVER, data="a", **keys)
    one, other, again = (request["sequence"] for request in vendor.requests("msg"))
    assert one == again != other


@lightstreamer
def test_the_sends_of_an_app_that_has_gone_still_go_out(pair, vendor):
    with pair.outage(), pair.relay.app() as app:
        app.post("send", server=SERVER, data="last words", queue=True)
        app.barrier()
    wait_until(lambda: vendor.messages() == ["last words"])


@lightstreamer
def test_a_send_that_was_written_at_a_cut_is_unknown_and_never_repeated(pair, vendor):
    app = pair.relay.app()
    pair.wire.hold()
    request = app.post("send", server=SERVER, data="once", queue=True)
    wait_until(vendor.messages)
    with pair.outage():
        reply = app.reply(request)
    assert (reply["error"]["code"], reply["outcome"]) == ("outcome_unknown", "aborted")
    app.ok("send", server=SERVER, data="next")
    assert vendor.messages() == ["once", "next"]


@ably
def test_a_send_in_doubt_names_the_id_under_which_it_can_be_repeated(pair, upstream):
    app = pair.relay.app()
    pair.wire.hold()
    request = app.post(**upstream.send_request("once"))
    wait_until(upstream.arrived)
    with pair.outage():
        reply = app.reply(request)
    app.ok(**upstream.send_request("once"), messageId=reply["messageId"])
    assert (reply["error"]["code"], upstream.arrived()) == ("outcome_unknown", ["once"])


@lightstreamer
def test_sends_while_the_hub_is_away(pair, vendor):
    app = pair.relay.app()
    with pair.outage():
        unsent = app.request("send", server=SERVER, data="unqueued")
        assert (unsent["error"]["code"], unsent["outcome"]) == ("not_connected", "aborted")
        assert app.error("send", server=SERVER, data="late", queue=True, timeout=0.05)["code"] == "timeout"
        spellings = ["queue", "enqueueWhileDisconnected"]
        requests = [app.post("send", server=SERVER, data=key, **{key: True}) for key in spellings]
        app.barrier()
    assert all(app.reply(request)["ok"] for request in requests)
    assert vendor.messages() == spellings


@ably
def test_ablys_sends_queue_by_default_while_the_hub_is_away(pair, upstream):
    app = pair.relay.app()
    with pair.outage():
        request = app.post(**upstream.send_request("queued"))
        app.barrier()
    assert app.reply(request)["ok"] and wait_until(upstream.arrived) == ["queued"]


@lightstreamer
def test_sends_while_the_vendor_is_away(pair, vendor):
    twins = pair.twins()
    vendor.configure(down=True)
    vendor.cut()
    wait_until(lambda: twins.far.status(SERVER)["stale"])
    unsent = twins.same_reply("send", "error", data="unqueued")
    assert (unsent["ok"], unsent["outcome"]) == (False, "aborted")
    assert twins.far.error("send", server=SERVER, data="late", queue=True, timeout=0.05)["code"] == "timeout"
    request = twins.far.post("send", server=SERVER, data="queued", queue=True)
    vendor.configure(down=False)
    assert twins.far.reply(request)["ok"] and vendor.messages() == ["queued"]


def test_durable_sends_outlast_an_outage_and_a_crash(start_pair, upstream, folder):
    pair = start_pair(relay_top=f'stateDirectory = "{folder}/state"')
    with pair.outage():
        app = pair.relay.app()
        ids = [app.ok(**upstream.send_request(text), durable=True, timeout="1h")["sendId"] for text in "abc"]
        pair.relay.stop(9)
        pair.relay.start()
    app = pair.relay.app()
    assert [app.ok("send-status", sendId=id, wait=True)["state"] for id in ids] == ["sent"] * 3
    wait_until(lambda: "c" in upstream.arrived(), "the last send")
    assert upstream.arrived() == ["a", "b", "c"]


@lightstreamer
def test_a_durable_send_has_the_vendors_outcome_and_is_not_repeated_after_a_cut(start_pair, vendor, folder):
    pair = start_pair(relay_top=f'stateDirectory = "{folder}/state"')
    app = pair.relay.app()
    app.ok("send", server=SERVER, data="deny", durable=True, timeout="1h")
    assert app.event("send", state="failed")["error"]["upstream"]["code"] == -5
    app.ok("send", server=SERVER, data="hang", durable=True, timeout="1h")
    wait_until(lambda: len(vendor.requests("msg")) == 2)
    with pair.outage():
        assert app.event("send", state="failed")["error"]["code"] == "outcome_unknown"
    settle(app)
    assert len(vendor.requests("msg")) == 2


@databridges
def test_rpc(pair, backend):
    replies = []
    for app in pair.twins():
        request = app.post("call", server=SERVER, target="math", function="count", data="2")
        call = backend.hear(Kind.RPC_CALL)
        assert (call.subject, call.text) == ("count", "2")
        for text, is_last in ((b"1", False), (b"\xff", False), (b"2", True)):
            backend.say(Kind.RPC_REPLY, subject=call.rsub, payload=text, rspend=is_last)
        app.reply(request)
        replies.append(app.history[-3:])
    assert replies[0] == replies[1] and replies[0][-1]["data"] == "2"
    twins = pair.twins()
    assert twins.same_reply("call", target="absent", function="f")["error"]["upstream"]["code"] == "ERR_CLE_NR_10865"
    assert twins.same_reply("call", channel="prs:room", function="channelMemberList")["ok"]
    error = twins.far.error("call", server=SERVER, target="math", function="hang", timeout=0.5)
    assert (error["code"], error["upstream"]["code"]) == ("outcome_unknown", "RESPONSE_TIMEOUT")


@databridges
def test_a_call_that_is_cut_is_unknown_and_never_repeated(pair, backend):
    app = pair.relay.app()
    request = app.post("call", server=SERVER, target="math", function="hang", timeout=600)
    backend.hear(Kind.RPC_CALL)
    with pair.outage():
        assert app.reply(request)["error"]["code"] == "outcome_unknown"
    settle(app)
    assert len(backend.router.messages(Kind.RPC_CALL)) == 1


@databridges
def test_a_function_is_called_in_its_own_app(pair, backend):
    owner, other = pair.relay.app(), pair.relay.app()
    session_id = owner.ok("register", server=SERVER, function="status")["sessionId"]
    other.ok("register", server=SERVER, function="other")
    backend.call(session_id, "status", "verbose")
    call = owner.event("call", server=SERVER, function="status", data="verbose")["call"]
    assert other.error("respond", call=call, data="mine")["code"] == "forbidden"
    owner.ok("respond", call=call, data="part", more=True)
    owner.ok("respond", call=call, data="done")
    assert [backend.hear(Kind.FUNCTION_REPLY).text for _ in range(2)] == ["part", "done"]
    assert not owner.request("respond", call=call, data="again")["ok"]
    assert not other.drain("call")


@databridges
def test_a_function_has_one_owner_across_hub_and_relay(pair, backend):
    owner, twins = pair.relay.app(), pair.twins()
    session_id = owner.ok("register", server=SERVER, function="status")["sessionId"]
    assert twins.same_reply("register", function="status")["error"]["code"] == "refused"
    twins.same_reply("unregister", function="status")
    backend.call(session_id, "status")
    owner.event("call")
    owner.close()
    assert "CALLEE_GONE" in backend.hear(Kind.FUNCTION_REPLY).text
    wait_until(lambda: twins.near.request("register", server=SERVER, function="status")["ok"], "the name to be free")
    assert twins.far.error("register", server=SERVER, function="status")["code"] == "refused"
    twins.near.ok("unregister", server=SERVER, function="status")
    twins.far.ok("register", server=SERVER, function="status")


@databridges
def test_a_function_is_registered_again_after_a_cut_and_hears_of_new_sessions(pair, vendor, backend):
    app = pair.relay.app()
    first = app.ok("register", server=SERVER, function="status")["sessionId"]
    with pair.outage():
        wait_until(lambda: not pair.at_hub("functions"))
        vendor.cut()
        wait_until(lambda: pair.at_hub("sessionId") not in (first, None))
    second = app.event("property", lambda event: event["value"] not in (first, None), name="sessionId")["value"]
    wait_until(lambda: pair.at_hub("functions") == ["status"])
    backend.call(second, "status")
    app.event("call")
    vendor.cut()
    app.event("property", lambda event: event["value"] not in (first, second, None), name="sessionId")


@databridges
@pytest.mark.parametrize("is_chained", [False, True])
def test_an_app_is_told_while_another_has_its_function(start_pair, start, backend, is_chained):
    port = free_port()
    pair = start_pair(relay_top=door(port), relay={"allow": [EVERYTHING]})
    last = start(relay_table(port)) if is_chained else pair.relay
    app, squatter = last.app(), pair.hub.app()
    app.ok("register", server=SERVER, function="status")
    with pair.outage():
        wait_until(lambda: squatter.request("register", server=SERVER, function="status")["ok"])
    error = app.event("registration", server=SERVER, function="status", state="stale")["error"]
    assert error["code"] == "refused" and "another app" in error["message"]
    wait_until(lambda: 'the function "status" gets no calls' in last.log, "the warning")
    squatter.close()
    assert "error" not in app.event("registration", server=SERVER, function="status", state="live")
    backend.call(pair.at_hub("sessionId"), "status")
    app.event("call")
    assert not app.drain("registration")


@databridges
def test_an_unregister_in_an_outage_takes_a_waiting_register_back(pair):
    app = pair.relay.app()
    with pair.outage():
        request = app.post("register", server=SERVER, function="status")
        app.ok("unregister", server=SERVER, function="status")
    assert app.reply(request)["error"]["code"] == "not_connected"
    settle(app)
    assert not pair.at_hub("functions")


@databridges
def test_a_timeout_holds_although_the_hub_is_silent(pair):
    app = pair.relay.app()
    pair.wire.hold()
    error = app.error("call", server=SERVER, target="math", function="hang", timeout=0.05)
    assert error["code"] == "outcome_unknown" and "its timeout passed" in error["message"]


@databridges
def test_a_lost_reply_is_tracked(pair, backend):
    app = pair.relay.app()
    backend.call(app.ok("register", server=SERVER, function="status")["sessionId"], "status")
    call = app.event("call")["call"]
    backend.run(backend.router.close, backend.session)
    app.ok("respond", call=call, data="too late", track=True)
    assert app.event("tracker", call=call)["code"] == "RE_12616"


@lightstreamer
def test_push_notifications(pair, vendor):
    twins, bystander = pair.twins(), pair.relay.app()
    device = twins.same_reply("mpn.register", **DEVICE)["deviceId"]
    twins.far.event("mpn", server=SERVER, deviceId=device, status="REGISTERED")
    alert = twins.far.ok("mpn.subscribe", server=SERVER, items=["a"], fields=["n"], notificationFormat="{}")
    alert = alert["subscriptionId"]
    vendor.set_mpn_status(alert, "TRIGGERED")
    far, near = (app.event("mpn", subscriptionId=alert, status="TRIGGERED") for app in twins)
    assert far == near
    assert len(twins.same_reply("mpn.list")["subscriptions"]) == 1
    assert not bystander.drain("mpn")
    bystander.ok("mpn.watch", server=SERVER)
    bystander.event("mpn", subscriptionId=alert, status="TRIGGERED")
    with pair.outage():
        pass
    settle(bystander)
    twins.near.ok("mpn.unsubscribe", server=SERVER, subscriptionId=alert)
    for app in (twins.far, bystander):
        app.event("mpn", subscriptionId=alert, status="UNKNOWN")


@lightstreamer
def test_a_new_hub_is_given_the_devices_and_watchers_hear_what_has_gone(pair, vendor):
    vendor.configure(one_session_per_user=False)
    app = pair.relay.app()
    device = app.ok("mpn.register", server=SERVER, **DEVICE)["deviceId"]
    kept, gone = (
        app.ok("mpn.subscribe", server=SERVER, items=[item], fields=["n"], notificationFormat="{}")["subscriptionId"]
        for item in "ab"
    )
    app.event("mpn", subscriptionId=gone, status="SUBSCRIBED")
    with pair.outage():
        pair.hub.app().ok("mpn.unsubscribe", server=SERVER, subscriptionId=gone)
        pair.hub.stop()
        pair.hub.start()
    app.event("mpn", deviceId=device, subscriptionId=gone, status="UNKNOWN")
    assert [entry["subscriptionId"] for entry in app.ok("mpn.list", server=SERVER)["subscriptions"]] == [kept]


@lightstreamer
def test_the_hubs_own_settings_are_out_of_a_relays_reach(pair):
    app = pair.relay.app()
    for op, keys in (("set", {"name": "user", "value": "mallory"}), ("cookies", {}), ("options", {})):
        assert app.error(op, server=SERVER, **keys)["code"] in ("forbidden", "unsupported")
    app.ok("disconnect", server=SERVER)
    wait_for_state(pair.relay, "closed")
    assert pair.at_hub("state") == "connected"
