"""clients/js in Chromium, as the daemon serves it."""

import json
import re
import signal

import pytest
from browser_steps import ALLOW, NEW_TOKEN, TOKEN, ticket
from harness import ROOT, server_table, wait_until
from harness.tables import numbered
from playwright.sync_api import expect
from standins.ably import AblyStandIn

HELPERS = """async (token) => {
  Object.assign(window, await import("./rtproxy.js"), { token, events: [], outcome: null });
  window.client = new Client("./", { token });
  window.codeOf = (promise) => promise.then(() => "ok", (error) => error.code ?? error.message);
  window.start = (promise) => void codeOf(promise).then((code) => (outcome = code));
  window.gate = new Promise((resolve) => (window.openGate = resolve));
  window.note = (event) => void events.push({ ...event, fields: event.fields && { n: event.fields.n } });
  window.noteAfterGate = (event) => (note(event), event.fields && gate);
  window.follow = (stream, take = note) => {
    window.stream = stream;
    start((async () => { for await (const event of stream) await take(event); })());
  };
}"""
TRADES = "{ items: ['trades'], fields: ['n', 'text'], mode: 'DISTINCT' }"
# Half as much again as a stream keeps unread.
BULK = [{"n": str(n), "text": "x" * 50_000} for n in range(240)]


class Tab:
    """A page with `HELPERS`. Its story has a word for each event noted: its `n`, its state or its kind."""

    def __init__(self, page, site):
        page.goto(site.address)
        page.evaluate(HELPERS, TOKEN)
        self.run = page.evaluate

    def story(self):
        words = "events.map((e) => e.fields?.n ?? e.state ?? (e.event == 'gap' ? `gap:${e.reason}` : e.event))"
        return [word for word in self.run(words) if word not in ("pending", "snapshot-end")]

    def numbers(self):
        return [int(word) for word in self.story() if word.isdigit()]

    def wait_for(self, word, times=1):
        wait_until(lambda: self.story().count(word) >= times or self.run("outcome"), word)
        assert self.story().count(word) >= times, self.run("outcome")

    def outcome(self):
        return wait_until(lambda: self.run("outcome"), "the end")


def lag(site):
    return site.ask("consumers")["consumers"][0]["lag"]


def test_requests_get_their_own_replies_and_errors(page, site):
    site.server.publish("a", n="1")
    tab = Tab(page, site)
    status, values, *codes = tab.run("""Promise.all([
      client.status(), client.get("prices", { items: ["a"], fields: ["n"], since: null }),
      codeOf(client.send("prices", "é")), codeOf(client.send("absent", "x")), codeOf(client.request("clients")),
      codeOf(client.subscribe("absent", { channel: "c" }).opened)])""")
    assert (status["servers"][0]["name"], values["updates"][0]["fields"]) == ("prices", {"n": "1"})
    assert codes == ["ok", "unknown_server", "forbidden", "unknown_server"]
    assert site.server.messages() == ["é"]
    assert "start with http://" in tab.run("codeOf((async () => new Client('localhost:7433'))())")


def test_a_stream_that_is_cut_resumes_with_each_event_once(page, site):
    site.server.publish("trades", n="0")
    tab = Tab(page, site)
    tab.run(f"follow(client.subscribe('prices', {{ ...{TRADES}, snapshot: true }}))")
    tab.wait_for("0")
    site.publish("trades", numbered(1, 2))
    tab.wait_for("1")
    site.cut_subscribers()
    site.publish("trades", numbered(2, 4))
    tab.wait_for("3")
    assert tab.story() == ["live", "0", "1", "stale", "live", "2", "3"]
    assert tab.run("stream.cursor === events.at(-1).cursor")
    tab.run("stream.close()")
    assert tab.outcome() == "ok"
    wait_until(lambda: not site.subscribers())


def test_a_crash_gives_a_gap_clears_tables_and_sends_nothing_twice(page, site):
    site.server.publish("book", key="k", command="ADD", n="1")
    tab = Tab(page, site)
    tab.run("follow(client.subscribe('prices', { items: ['book'], fields: ['key', 'command', 'n'], mode: 'command' }))")
    tab.wait_for("1")
    tab.run("void (window.order = codeOf(client.send('prices', 'hang')))")
    wait_until(site.server.messages)
    site.daemon.stop(signal.SIGKILL)
    assert tab.run("order") == "outcome_unknown"
    assert tab.run("codeOf(client.send('prices', 'never'))") == "not_connected"
    assert tab.run("codeOf(client.watch().opened)") == "not_connected"
    site.daemon.start()
    tab.wait_for("1", times=2)
    assert tab.story() == ["live", "1", "stale", "gap:restart", "snapshot-clear", "live", "1"]
    tab.run("client.send('prices', 'after')")
    assert site.server.messages() == ["hang", "after"]


def test_a_daemon_that_falls_silent_is_noticed_and_a_quiet_feed_is_not(page, site):
    frames = []
    page.on("websocket", lambda socket: socket.on("framesent", lambda frame: frames.append(json.loads(frame)["op"])))
    tab = Tab(page, site)
    page.clock.install(time=0)
    page.clock.pause_at(3600)
    tab.run(f"follow(client.subscribe('prices', {TRADES}))")
    tab.wait_for("live")
    for _ in range(2):
        page.clock.run_for(20_000)
        tab.run("stream.request('status')")  # Its reply comes after the ping's.
    assert (frames.count("ping"), tab.story()) == (2, ["live"])
    site.daemon.process.send_signal(signal.SIGSTOP)
    try:
        page.clock.run_for(30_000)
        tab.wait_for("stale")
    finally:
        site.daemon.process.send_signal(signal.SIGCONT)
    site.publish("trades", numbered(1, 2))
    page.clock.resume()
    tab.wait_for("1")
    assert tab.story() == ["live", "stale", "live", "1"]


def test_each_connection_gets_a_fresh_ticket_and_a_failed_fetch_is_retried(page, site):
    tab = Tab(page, site)
    tab.run("(all) => void (window.tickets = all)", [ticket() + "\n", None, ticket(), ticket(seconds=-3600)])
    tab.run("client = new Client(location.origin, { token: async () => tickets.shift() ?? Promise.reject('down') })")
    tab.run(f"follow(client.subscribe('prices', {TRADES}))")
    for times in (1, 2):
        tab.wait_for("live", times)
        site.cut_subscribers()
    assert (tab.outcome(), tab.story()) == ("unauthorized", ["live", "stale", "live", "stale"])


def test_a_revoked_token_ends_the_stream(page, site):
    tab = Tab(page, site)
    tab.run(f"follow(client.subscribe('prices', {TRADES}))")
    tab.wait_for("live")
    site.daemon.reload_with(TOKEN, NEW_TOKEN)
    assert tab.outcome() == "unauthorized"
    assert tab.run("codeOf(client.status())") == "unauthorized"


def test_a_channel_carries_bytes_members_and_history(page, start_site):
    with AblyStandIn() as ably:
        site = start_site(server_table("chat", protocol="ably", address=ably.address, key=ably.key, allow=ALLOW))
        tab = Tab(page, site)
        tab.run("follow(client.subscribe('chat', { channel: 'news', presence: true, echo: false }))")
        tab.wait_for("live")
        tab.run("stream.request('send', { server: 'chat', channel: 'news', data: 'own' })")
        tab.run("client.send('chat', Uint8Array.of(0, 255), { channel: 'news' })")
        ably.presence("news", "desk")
        tab.wait_for("presence")
        assert tab.run("events.filter((e) => e.event == 'message').map((e) => [...e.data])") == [[0, 255]]
        assert len(tab.run("client.request('history', { server: 'chat', channel: 'news' })")["parts"]) == 2
        site.cut_subscribers()
        tab.wait_for("presence", times=2)
        assert tab.story()[-4:] == ["stale", "snapshot-clear", "live", "presence"]


def test_read_resumes_after_a_crash_and_a_slow_reader_loses_nothing(page, start_site):
    site = start_site(journal=True)
    tab = Tab(page, site)
    site.write("trades", numbered(0, 3))
    tab.run("follow(client.read('trades', { from: new Date(0) }))")
    tab.wait_for("2")
    site.crash_and_start()
    site.write("trades", numbered(3, 5))
    tab.wait_for("4")
    assert tab.numbers() == list(range(5)) and "gap:restart" in tab.story()

    site.write("quotes", BULK)
    closed = []
    page.on("websocket", lambda socket: socket.on("close", closed.append))
    tab = Tab(page, site)
    tab.run("follow(client.read('trades', { from: '1h', until: 'now', items: ['quotes'] }), noteAfterGate)")
    wait_until(lambda: tab.numbers() and closed, "the stream to let go")
    tab.run("openGate()")
    assert (tab.outcome(), tab.numbers(), tab.story()[-1]) == ("ok", list(range(len(BULK))), "end")


def test_a_slow_consumer_acknowledges_its_backlog_and_outlasts_a_crash(page, start_site):
    site = start_site(journal=True)
    site.write("trades", BULK)
    frames = []
    page.on("websocket", lambda socket: socket.on("framesent", lambda frame: frames.append(json.loads(frame)["op"])))
    tab = Tab(page, site)
    tab.run("""window.stopper = new AbortController();
      const secondGate = new Promise((resolve) => (window.goOn = resolve));
      const handle = (event) => (note(event), { 0: gate, 50: secondGate }[event.fields?.n]);
      start(client.consume("trades", "bot", handle, { from: "start", signal: stopper.signal }))""")
    wait_until(lambda: tab.numbers() and "unsubscribe" in frames, "the flow to be stopped")
    tab.run("openGate()")
    wait_until(lambda: lag(site) == len(BULK) - 50, "the acks of the backlog")
    site.crash_and_start()
    site.write("trades", numbered(240, 242))
    tab.run("goOn()")
    tab.wait_for("241")
    tab.run("stopper.abort()")
    assert (tab.outcome(), tab.numbers(), lag(site)) == ("ok", list(range(242)), 0)


def test_the_event_at_which_a_handler_throws_comes_again(page, start_site):
    site = start_site(journal=True)
    site.write("trades", numbered(0, 100))
    tab = Tab(page, site)
    tab.run("() => { window.picky = (event) => { if (event.fields?.n == 50) throw Error('no'); } }")
    assert tab.run("codeOf(client.consume('trades', 'bot', picky, { from: 'start' }))") == "no"
    for _ in range(2):
        assert tab.run("codeOf(client.consume('trades', 'bot', note, { until: 'now' }))") == "ok"
    assert tab.numbers() == list(range(50, 100))
    assert tab.run("codeOf(client.consume('absent', 'bot', note))") == "unknown_stream"


def live(cursor):
    return {"event": "subscription", "state": "live", "cursor": cursor}


def update(n, cursor=None):
    return {"event": "update", "item": f"i{n}", "fields": {"n": str(n)}, "cursor": cursor or f"c{n}"}


CLEAR = {"event": "snapshot-clear", "item": "i1", "cursor": "c0"}
EXPIRED = {"event": "gap", "reason": "expired", "cursor": "c5"}


@pytest.mark.parametrize(
    ("first", "second", "story"),
    [
        ([live("c0"), update(1), update(2)], [live("c0"), update(1), update(2), update(3)], "1 2 3"),
        ([live("c0"), update(1, "c0")], [live("c0"), update(2, "c0"), CLEAR, update(1, "c0"), update(3)], "1 2 3"),
        ([live("c0"), update(1), live("c5")], [live("c5"), EXPIRED, update(5), update(6)], "1 gap:expired 5 6"),
    ],
    ids=["lost acks", "a cut snapshot", "a gap with the cursor of a state"],
)
def test_a_consumer_at_moments_that_a_real_daemon_cannot_be_made_to_hit(page, site, first, second, story):
    subscriptions = ["in_use", "disk", first, "in_use", [*second, {"event": "end", "cursor": second[-1]["cursor"]}]]
    ack_errors, stored = ["disk"], []

    def answer(socket, request):
        error, events = None, []
        if request["op"] == "subscribe":
            step = subscriptions.pop(0)
            error, events = (step, []) if isinstance(step, str) else (None, step)
        elif request["op"] == "ack" and subscriptions:
            return socket.close()
        elif request["op"] == "ack":
            error = ack_errors.pop() if ack_errors else stored.append(request["cursor"])
        reply = {"id": request["id"], "ok": not error, "sub": 1, "error": {"code": error, "message": "no"}}
        socket.send("".join(json.dumps(line) + "\n" for line in [reply, *events]))

    page.route_web_socket(
        "**/v1/socket", lambda socket: socket.on_message(lambda text: answer(socket, json.loads(text)))
    )
    tab = Tab(page, site)
    tab.run("start(client.consume('trades', 'bot', note))")
    assert (tab.outcome(), stored[-1]) == ("ok", second[-1]["cursor"])
    assert [word for word in tab.story() if word not in ("live", "stale", "end")] == story.split()


def test_the_example_works_from_an_allowed_origin_and_says_why_not_from_another(page, start_daemon, port, other_origin):
    replay = (ROOT / "config/examples/replay.toml").read_text()
    lines = re.findall(r"```toml\n(allow = .*?)```", (ROOT / "docs/clients.md").read_text(), re.DOTALL)[0]
    daemon = start_daemon(
        replay + lines.replace(":7433", f":{port}"),
        files={"sample.jsonl": (ROOT / "config/examples/sample.jsonl").read_text(), "web-token": TOKEN},
    )
    page.goto(f"{other_origin}/examples/prices.html")
    page.get_by_label("Daemon").fill(f"http://127.0.0.1:{port}")
    page.get_by_label("Token").fill(TOKEN)
    page.get_by_role("button").click()
    expect(page.get_by_role("status")).to_contain_text("allowedOrigins")
    daemon.reload_with("http://127.0.0.1:8000", other_origin)
    page.get_by_role("button").click()
    expect(page.locator("pre")).to_have_text(re.compile(r"item1 \d+\.\d\d \d+\.\d\d\s+item2 \d+\.\d\d \d+\.\d\d"))
