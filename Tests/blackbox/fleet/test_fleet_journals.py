"""Each member has a journal of its own."""

import signal

from fleet_steps import Ticker, move, story, text_of
from harness import stream_table, wait_until
from harness.fleet import leader_among
from harness.vendors import SERVER

STREAM = stream_table("news", server=SERVER, mode="RAW", items=["news"], fields=["text"])


def recording(members):
    for member in members:
        wait_until(lambda member=member: member.ask("streams")["streams"][0]["state"] == "live", "the stream")


def stored(member, last):
    app = member.app()
    app.ok("subscribe", stream="news", **{"from": "start"})
    app.take(lambda line: text_of(line) == last, "the last event")
    return [word for word in story(app) if word not in ("live", "stale")]


def test_streams_run_through_a_move_and_have_a_gap_at_a_death(broker, fleet):
    members = fleet.form(*[broker.table(shared=True) + STREAM] * 3)
    recording(members)
    with Ticker(lambda n: broker.publish(f"#{n}")) as ticker:
        move(by=members[0], to=members[1])
        ticker.let_some_pass()
    texts = [f"#{n}" for n in range(ticker.count)]
    assert [stored(member, texts[-1]) for member in members] == [texts] * 3
    assert len(broker.server.subscriptions()) == 1

    members.pop(1).stop(signal.SIGKILL)
    broker.publish("missed")
    leader_among(members)
    recording(members)
    broker.publish("after")
    assert [stored(member, "after") for member in members] == [[*texts, "gap", "after"]] * 2


def test_a_followers_durable_sends_wait_for_a_leader_and_outlast_its_own_crash(broker, fleet):
    leader, follower = fleet.form(*[broker.table(shared=True)] * 2)
    app = follower.app()

    def send(text):
        return app.ok("send", server=SERVER, data=text, durable=True, timeout="1h")["sendId"]

    assert app.event("send", sendId=send("echo first"))["response"] == "first"
    in_flight = send("hang")
    wait_until(lambda: "hang" in broker.server.messages(), "the send")
    broker.server.configure(down=True)
    leader.stop(signal.SIGKILL)
    assert app.event("send", sendId=in_flight)["error"]["code"] == "outcome_unknown"
    waiting = [send(f"order {n}") for n in range(3)]
    follower.stop(signal.SIGKILL)
    broker.server.configure(down=False)
    broker.server.lose_sessions()
    follower.start()
    assert [follower.ask("send-status", sendId=name, wait=True)["state"] for name in waiting] == ["sent"] * 3
    assert broker.server.messages() == ["echo first", "hang", "order 0", "order 1", "order 2"]
