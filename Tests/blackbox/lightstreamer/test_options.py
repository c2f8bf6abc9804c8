"""The vendor's options: in the configuration, at run time, and as the server changes them."""

import json

from harness import server_table, wait_until
from harness.tables import distinct, merge, numbered, numbers, settle

DEFAULTS = {
    "contentLength": 50_000_000,
    "idleTimeout": 19,
    "pollingInterval": 0,
    "reverseHeartbeatInterval": 0,
    "requestedMaxBandwidth": "unlimited",
    "slowingEnabled": True,
    "forcedTransport": None,
    "connectTimeout": "auto",
    "currentConnectTimeout": 4,
    "retryDelay": 2,
    "firstRetryMaxDelay": 0.1,
    "stalledTimeout": 2,
    "reconnectTimeout": 3,
    "sessionRecoveryTimeout": 15,
    "serverInstanceAddressIgnored": False,
    "earlyWSOpenEnabled": True,
}


def change(app, **options):
    return app.ok("set", server="prices", options=options)["options"]


def test_defaults(lightstreamer, start_daemon):
    config = server_table("prices", protocol="lightstreamer", address=lightstreamer.address, connect="on-demand")
    options = start_daemon(config).app().ok("options", server="prices")["options"]
    assert {name: options[name] for name in DEFAULTS} == DEFAULTS


def test_streaming_options_reach_the_server(lightstreamer, start_prices):
    start_prices(keepaliveInterval="7s", reverseHeartbeatInterval=20, requestedMaxBandwidth=10.5, slowingEnabled=False)
    [create] = lightstreamer.requests("create_session")
    names = ("keepalive_millis", "inactivity_millis", "requested_max_bandwidth", "send_sync")
    assert [create[name] for name in names] == ["7000", "20000", "10.5", "false"]


def test_polling_options_reach_the_server_and_come_back_capped(lightstreamer, start_prices):
    app = start_prices(forcedTransport="HTTP-POLLING", idleTimeout=60, pollingInterval="50ms").app()
    merge(app)
    poll = lightstreamer.requests("bind_session")[0]
    assert (poll["idle_millis"], poll["polling_millis"]) == ("60000", "50")
    assert app.ok("options", server="prices")["options"]["idleTimeout"] == 30


def test_what_the_server_says_reaches_watchers(lightstreamer, start_prices):
    lightstreamer.configure(max_bandwidth=40.0, control_link=f"127.0.0.1:{lightstreamer.port}")
    app = start_prices(connect="on-demand", keepaliveInterval=999, wait=False).app()
    app.ok("watch")
    merge(app)
    assert {event["name"]: event["value"] for event in app.seen("property", server="prices")} == {
        "keepaliveInterval": 30,
        "serverSocketName": "Lightstreamer HTTP Server",
        "clientIp": "127.0.0.1",
        "realMaxBandwidth": 40,
        "serverInstanceAddress": lightstreamer.address,
    }


def test_bandwidth_at_run_time_survives_a_ping_and_a_new_session(lightstreamer, prices):
    app = prices.app()
    app.ok("watch")
    change(app, requestedMaxBandwidth=10.5)
    app.event("property", name="requestedMaxBandwidth", value=10.5)
    app.event("property", name="realMaxBandwidth", value=10.5)
    settle(app)
    assert lightstreamer.sessions()[0].bandwidth == 10.5
    lightstreamer.lose_sessions()
    assert wait_until(lightstreamer.sessions)[0].bandwidth == 10.5


def test_the_transport_changes_under_a_running_stream(lightstreamer, prices):
    app = prices.app()
    app.ok("watch")
    distinct(app)
    for turn, transport in enumerate(["HTTP-POLLING", "WS-POLLING", "HTTP-STREAMING", None]):
        change(app, forcedTransport=transport)
        lightstreamer.publish_all("trades", numbered(turn * 10, turn * 10 + 10))
        wait_until(lambda want=transport or "WS-STREAMING": lightstreamer.sessions()[0].transport == want)
    prices.wait_for_state("prices", detail="CONNECTED:WS-STREAMING")
    assert numbers(app.events(40, "update")) == list(range(40))
    assert not app.drain("gap") and not app.drain("update") and not app.seen("subscription", state="stale")


def test_reverse_heartbeats(lightstreamer, prices):
    change(prices.app(), reverseHeartbeatInterval="50ms")
    wait_until(lambda: len(lightstreamer.requests("heartbeat")) >= 3)


def test_a_client_that_falls_behind_changes_to_polling(lightstreamer, prices):
    # The server's clock standing still, or going back, is how lag looks from here.
    lightstreamer.inject("SYNC,100", "SYNC,85", "SYNC,85", "SYNC,85")
    assert (
        "POLLING"
        in wait_until(lambda: [s for s in lightstreamer.sessions() if "STREAMING" not in s.transport])[0].transport
    )


def test_a_wrong_set_changes_nothing(prices):
    app = prices.app()
    before = app.ok("options", server="prices")["options"]
    for wrong in (
        {"retryDelai": 1},
        {"idleTimeout": "soon"},
        {"clientIp": "x"},
        {"HTTPExtraHeaders": {"A": "b\r\nC: d"}},
    ):
        error = app.error("set", server="prices", options={"contentLength": 20_000, **wrong})
        assert error["code"] == "bad_request"
    assert app.ok("options", server="prices")["options"] == before


def test_secrets_set_at_run_time_are_used_and_not_shown(lightstreamer, prices):
    app = prices.app()
    app.ok("watch")
    change(app, user="bob", password="SECRET-1", HTTPExtraHeaders={"X-Key": "SECRET-2"})
    admin = prices.app()
    [cookie] = admin.ok("cookies", server="prices", add=["route=SECRET-3"])["cookies"]
    assert (cookie["name"], cookie["value"]) == ("route", "SECRET-3")
    app.ok("reconnect", server="prices")
    [login] = wait_until(lambda: lightstreamer.requests("create_session", user="bob"))
    assert (login["password"], login.headers["x-key"], login.headers["cookie"]) == (
        "SECRET-1",
        "SECRET-2",
        "route=SECRET-3",
    )
    app.barrier()
    assert "SECRET" not in json.dumps(app.history) + prices.log


def test_diffs_are_decoded_unless_switched_off(lightstreamer, start_prices):
    lightstreamer.configure(diff_formats={"text": "T", "doc": "P"}, one_session_per_user=False)
    apps = [start_prices().app(), start_prices(diffsEnabled=False).app()]
    assert [session.diff_formats for session in lightstreamer.sessions()] == [["P", "T"], [""]]
    for app in apps:
        merge(app, fields="text doc", snapshot=False)
    for n in range(1, 30):
        text, document = f"{'é' * n}|{n}%" + "x" * 700, {"n": n, "big": 2**70 + 1, f"k/{n}": [n]}
        lightstreamer.publish("item", text=text, doc=json.dumps(document))
        for app in apps:
            fields = app.event("update")["fields"]
            assert (fields["text"], json.loads(fields["doc"])) == (text, document)
