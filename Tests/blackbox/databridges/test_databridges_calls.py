"""RPC and client functions between rtproxyd and the vendor's server library."""

import json
import subprocess

import pytest
from harness import binary, wait_until
from standins.databridges import Kind


@pytest.mark.parametrize("revision", [3, 4])
def test_rpc_streams_parts_and_keeps_the_source_of_errors(bridge, vendor, router, revision):
    vendor("server").serve("pvt:math")
    app = bridge(engineIO=revision).app()
    app.ok("watch", server="jobs")
    request = app.post("call", server="jobs", target="pvt:math", function="count", data="3")
    assert (app.reply(request)["data"], app.parts(request)) == ("3", ["1", "2"])
    error = app.error("call", server="jobs", target="pvt:math", function="boom")
    assert error["code"] == "refused"
    assert error["upstream"] == {"source": "DBRPCCALLEE_RPC_CALL", "code": "ERR_DIV0", "message": "division by zero"}
    assert len(router.messages(Kind.RPC_CONNECT)) == 1
    online = {"name": "pvt:math", "online": True}
    assert [app.event("property", name="rpcServer")["value"]] == app.status("jobs")["rpcServers"] == [online]
    upstream = app.error("call", server="jobs", target="absent", function="count")["upstream"]
    assert (upstream["source"], upstream["code"]) == ("DBNET_RPC_CALL", "ERR_CLE_NR_10865")


def test_a_channel_can_be_called(bridge):
    app = bridge(sysid="desk-1").app()
    reply = app.ok("call", server="jobs", channel="prs:room", function="channelMemberList")
    assert json.loads(reply["data"]) == ["desk-1"]


def test_a_timeout_is_reported_upstream_and_a_cut_call_is_not_repeated(bridge, vendor, stand_in, router):
    server = vendor("server")
    server.serve("math")
    app = bridge().app()
    app.ok("call", server="jobs", target="math", function="count", data="1")
    error = app.error("call", server="jobs", target="math", function="hang", timeout=1)
    assert (error["code"], error["upstream"]["code"]) == ("outcome_unknown", "RESPONSE_TIMEOUT")
    (timeout,) = wait_until(lambda: router.messages(Kind.RPC_TIMEOUT), "the report")
    assert timeout.subject == router.messages(Kind.RPC_CALL)[-1].sid

    request = app.post("call", server="jobs", target="math", function="hang", timeout=600)
    wait_until(lambda: len(router.messages(Kind.RPC_CALL)) == 3, "the call")
    stand_in.cut()
    error = app.reply(request)["error"]
    assert (error["code"], error["upstream"]["code"]) == ("outcome_unknown", "NETWORK_DISCONNECTED")
    wait_until(lambda: app.request("ping", server="jobs")["ok"], "the next session")
    assert (len(router.messages(Kind.RPC_CONNECT)), len(router.messages(Kind.RPC_CALL))) == (2, 3)


@pytest.mark.parametrize("revision", [3, 4])
def test_the_vendors_server_calls_an_app(bridge, vendor, revision):
    server, app = vendor("server"), bridge(engineIO=revision).app()
    session_id = app.ok("register", server="jobs", function="status")["sessionId"]
    server.do("call-client", session_id, "status", "verbose")
    call = app.event("call", function="status", data="verbose")["call"]
    server.do("call-client", session_id, "status", "")
    failing = app.event("call", function="status", data="")["call"]
    app.ok("respond", call=call, data="part 1", more=True)
    app.ok("respond", call=call, data="done")
    app.ok("respond", call=failing, exception={"code": "E7", "message": "not now"})
    assert (server.expect("part")["data"], server.expect("resolved")["data"]) == ("part 1", "done")
    rejected = server.expect("rejected")
    assert (rejected["code"], rejected["message"]) == ("ERR_E7", "not now")
    assert app.error("respond", call=call, data="more")["upstream"]["code"] == "RESPONSE_OBJECT_CLOSED"


def test_a_name_has_one_owner_until_it_unregisters_or_dies(bridge, vendor):
    server, daemon = vendor("server"), bridge()
    first, second = daemon.app(), daemon.app()
    session_id = first.ok("register", server="jobs", function="status")["sessionId"]
    assert second.error("register", server="jobs", function="status")["code"] == "refused"
    first.ok("unregister", server="jobs", function="status")
    second.ok("register", server="jobs", function="status")
    server.do("call-client", session_id, "status", "")
    server.do("call-client", session_id, "unheard-of", "")
    call = second.event("call")["call"]
    assert first.error("respond", call=call, data="mine")["code"] == "forbidden"
    second.close()
    assert {server.expect("rejected")["code"] for _ in range(2)} == {"ERR_CALLEE_GONE", "ERR_UNKNOWN_FUNCTION"}
    first.ok("register", server="jobs", function="status")


def test_tracking_queue_exceeded_and_resetqueue(bridge, vendor, router):
    router.calls.queue_limit = 1
    server, app = vendor("server"), bridge().app()
    session_id = app.ok("register", server="jobs", function="status")["sessionId"]
    for _ in range(2):
        server.do("call-client", session_id, "status", "")
    voided = app.event("call")["call"]
    assert app.event("queue-exceeded")["error"]["upstream"]["code"] == "ERR_CALLEE_QUEUE_EXCEEDED"
    app.ok("resetqueue", server="jobs")
    assert app.error("respond", call=voided)["code"] == "bad_request"
    wait_until(lambda: not router.calls.open, "an empty queue")

    server.do("call-client", session_id, "status", "")
    call = app.event("call")["call"]
    server.stop()
    wait_until(lambda: server.session_id not in router.sessions, "the caller's end")
    app.ok("respond", call=call, data="too late", track=True)
    assert app.event("tracker", call=call)["code"] == "RE_12616"


def test_client_functions_can_be_turned_off(bridge, router):
    app = bridge(clientFunctions=False).app()
    assert router.sessions["session1"].query["cf"] == "false"
    assert app.error("register", server="jobs", function="status")["code"] == "unsupported"


WAKING_REQUESTS = {"send": {"data": "a"}, "call": {"function": "channelMemberList"}, "presence": {}}


@pytest.mark.parametrize("op", WAKING_REQUESTS)
def test_a_request_wakes_an_on_demand_server_and_waits_for_it(start_daemon, table, op):
    app = start_daemon(table(connect="on-demand")).app()
    assert app.status("jobs")["state"] == "initialized"
    app.ok(op, server="jobs", channel="prs:room", **WAKING_REQUESTS[op])


@pytest.mark.parametrize("op", WAKING_REQUESTS)
def test_a_request_that_may_not_queue_only_wakes_an_on_demand_server(start_daemon, table, op):
    daemon = start_daemon(table(connect="on-demand"))
    error = daemon.app().error(op, server="jobs", channel="prs:room", **WAKING_REQUESTS[op], queue=False)
    assert error["code"] == "not_connected"
    daemon.wait_for_state("jobs")


def test_rtctl_calls_and_serves(bridge, vendor):
    server, daemon = vendor("server"), bridge()
    server.serve("math")
    counted = daemon.rtctl("call", "jobs", "math", "count", "3", "--json")
    assert [json.loads(line)["data"] for line in counted.stdout.splitlines()] == ["1", "2", "3"]
    failed = daemon.rtctl("call", "jobs", "math", "boom", "x")
    assert failed.returncode == 1 and "division by zero" in failed.stdout + failed.stderr

    command = [binary("rtctl"), "--socket", daemon.socket_path, "serve", "jobs", "shout", "--", "tr", "a-z", "A-Z"]
    with subprocess.Popen(command, stdout=subprocess.DEVNULL) as serving:
        try:
            app = daemon.app()
            wait_until(lambda: app.status("jobs")["functions"] == ["shout"], "the registration")
            server.do("call-client", app.status("jobs")["sessionId"], "shout", "quiet")
            assert server.expect("resolved")["data"] == "QUIET"
        finally:
            serving.kill()


def test_an_app_that_fills_the_pools_of_calls_and_functions_locks_nobody_out(bridge, vendor):
    vendor("server").serve("math")
    daemon = bridge()
    greedy, modest = daemon.app(), daemon.app()
    for number in range(1000):
        greedy.post("register", server="jobs", function=f"f{number}")
    assert greedy.error("register", server="jobs", function="more")["code"] == "limit"
    for _ in range(10_100):
        greedy.post("call", server="jobs", target="math", function="hang", timeout=600)
    assert greedy.error("ping", server="jobs")["code"] == "limit"
    modest.ok("ping", server="jobs")
    modest.ok("register", server="jobs", function="own")
    modest.ok("call", server="jobs", channel="prs:room", function="channelMemberList")
