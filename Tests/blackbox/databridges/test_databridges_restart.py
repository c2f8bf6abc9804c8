from contextlib import closing

from harness.fake_systemd import FakeSystemd


def test_a_restart_keeps_subscriptions_and_functions_and_gives_a_gap(folder, table, stand_in, vendor):
    alice, server = vendor("client", "alice"), vendor("server")
    alice.subscribe("prs:room")
    server.serve("math")
    with closing(FakeSystemd(folder, table())) as manager:
        manager.start()
        app = manager.app()
        sub = app.subscribe("jobs", channel="prs:room", presence=True)
        app.event("presence", action="present", member="alice")
        old_id = app.ok("register", server="jobs", function="status")["sessionId"]
        request = app.post("call", server="jobs", target="math", function="hang")
        server.expect("hanging")

        manager.restart()
        assert app.reply(request)["error"]["code"] == "outcome_unknown"
        app.event("subscription", sub=sub, state="live")
        stand_in.publish("prs:room", "after", "x")
        app.event("message", sub=sub)
        assert [gap["reason"] for gap in app.seen("gap")] == ["restart"]
        assert len(app.seen("presence")) == 1

        new_id = app.event("property", lambda event: event["value"] not in (None, old_id), name="sessionId")["value"]
        server.do("call-client", new_id, "status", "")
        app.event("call", function="status")
        app.close()
        assert server.expect("rejected")["code"] == "ERR_CALLEE_GONE"
