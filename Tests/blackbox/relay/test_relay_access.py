"""Tokens, TLS, the configuration, and the access rules of both sides."""

import json
import os

import pytest
import trustme
from harness import run, wait_until
from harness.ports import free_port
from harness.users import NOBODY, as_nobody
from harness.vendors import SERVER
from relay_setup import EVERYTHING, TOKEN, door, relay_table, settle, wait_for_state
from standins.ably.model import Action
from standins.databridges import Kind

lightstreamer = pytest.mark.parametrize("protocol", ["lightstreamer"])
as_root = pytest.mark.skipif(os.geteuid() != 0, reason="only root can connect as another user")


def error_of(relay):
    app = relay.app()
    return wait_until(lambda: app.status(SERVER)["error"], "an error")


def stranger(daemon, folder):
    for path, mode in ((folder, 0o755), (daemon.folder, 0o755), (daemon.socket_path, 0o666)):
        path.chmod(mode)
    with as_nobody():
        return daemon.app()


def assert_token_is_hidden(*daemons):
    for daemon in daemons:
        app = daemon.app()
        for op in ("watch", "status", "clients", "subscriptions", "metrics"):
            app.ok(op)
        for op in ("options", "probe"):
            app.request(op, server=SERVER)
        assert "S3CRET" not in f"{app.history}{daemon.log}{daemon.rtctl('status').stdout}"


@lightstreamer
def test_a_wrong_token_fails_and_is_not_shown(start_pair):
    debug = 'logLevel = "debug"'
    pair = start_pair(relay={"token": f"{TOKEN}-wrong"}, hub_top=debug, relay_top=debug, state="failed")
    assert error_of(pair.relay)["code"] == "unauthorized"
    assert pair.relay.app().error("send", server=SERVER, data="a")["code"] == "not_connected"
    assert_token_is_hidden(pair.hub, pair.relay)


@lightstreamer
def test_the_right_token_is_not_shown(start_pair, upstream):
    pair = start_pair(hub_top='logLevel = "debug"', relay_top='logLevel = "debug"')
    upstream.subscribe(pair.relay.app())
    with pair.outage():
        assert_token_is_hidden(pair.relay)
    assert_token_is_hidden(pair.hub, pair.relay)


@lightstreamer
@pytest.mark.parametrize(
    "options, code, words",
    [({"relay": {"server": "absent"}}, "unknown_server", "absent"), ({"hub": {"allow": None}}, "forbidden", SERVER)],
)
def test_a_server_that_the_hub_does_not_offer_is_named(start_pair, options, code, words):
    error = error_of(start_pair(**options, state=None).relay)
    assert error["code"] == code and words in error["message"]


@lightstreamer
def test_a_hub_that_starts_later_is_found(upstream, start):
    port = free_port()
    relay = start(relay_table(port))
    app = relay.app()
    upstream.subscribe(app, live=False)
    assert str(port) in error_of(relay)["message"]
    assert app.ok("probe", server=SERVER)["failure"]["cause"] == "connect"
    start(door(port) + upstream.table(allow=[EVERYTHING]))
    app.event("subscription", state="live")
    upstream.assert_delivers(app)


@lightstreamer
def test_a_wrong_path_is_named(start_pair, start):
    port = start_pair().wire.port
    assert "/v1/socket" in error_of(start(relay_table(port, address=f"http://127.0.0.1:{port}/elsewhere")))["message"]


@lightstreamer
def test_addresses_and_token_files_as_people_write_them(start_pair, start):
    port = start_pair().wire.port
    forms = [f" HTTP://LocalHost:{port}/ ", f"ws://127.0.0.1:{port}", f"ws://127.0.0.1:{port}/v1/socket"]
    tables = [
        relay_table(port, f"s{number}", address=form, server=SERVER, token=None, tokenFile="token")
        for number, form in enumerate(forms)
    ]
    relay = start("".join(tables), files={"token": f"\ufeff{TOKEN}\r\n"})
    for number in range(len(forms)):
        wait_for_state(relay, server=f"s{number}")


@lightstreamer
def test_tls_is_verified(upstream, start):
    authority, port = trustme.CA(), free_port()
    certificate = authority.issue_cert("127.0.0.1")
    files = {"cert.pem": certificate.cert_chain_pems[0], "key.pem": certificate.private_key_pem}
    start(
        door(port, 'certFile = "cert.pem"\nkeyFile = "key.pem"') + upstream.table(allow=[EVERYTHING]),
        files={name: blob.bytes().decode() for name, blob in files.items()},
    )
    address = f"https://127.0.0.1:{port}"
    assert "certificate" in error_of(start(relay_table(port, address=address)))["message"]
    trusted = {"ca.pem": authority.cert_pem.bytes().decode()}
    app = start(relay_table(port, address=address, caFile="ca.pem"), files=trusted).app()
    upstream.subscribe(app)
    upstream.assert_delivers(app, "é" * 200_000)


@pytest.mark.parametrize(
    "options, words",
    [
        ({"address": None}, "address"),
        ({"address": "hub.example.com"}, "address"),
        ({"token": None}, "token"),
        ({"token": ""}, "token"),
        ({"token": f"{TOKEN}\r\nHost: elsewhere"}, "token"),
        ({"tokenFile": "absent", "token": None}, "tokenFile"),
        ({"server": ""}, "server"),
        ({"server": 5}, "server"),
        ({"sever": "prices"}, 'did you mean "server"'),
    ],
)
def test_a_wrong_setting_is_named(folder, options, words):
    (folder / "rtproxy.toml").write_text(relay_table(free_port(), **options))
    checked = run("rtproxyd", "--config", folder / "rtproxy.toml", "--check")
    assert checked.returncode == 78 and words in checked.stderr and "S3CRET" not in checked.stderr


@lightstreamer
def test_the_hubs_rules_hold_for_the_relay(start_pair, upstream):
    pair = start_pair(hub={"allow": [{"token": "relay", "grant": ["subscribe"], "patterns": ["news"]}]})
    app = pair.relay.app()
    upstream.subscribe(app)
    sub = upstream.subscribe(app, "secrets", live=False)
    assert app.event("subscription", sub=sub, state="failed")["error"]["code"] == "forbidden"
    assert app.error(**upstream.send_request("a"))["code"] == "forbidden"
    upstream.assert_delivers(app)


REQUESTS = {
    "lightstreamer": [
        ("subscribe", {"items": ["NAME"], "fields": ["n"]}),
        ("subscribe", {"group": "NAME", "fields": ["n"]}),
        ("subscribe", {"items": ["NAME"], "fields": ["key", "command"], "mode": "COMMAND", "secondLevelFields": ["n"]}),
        ("get", {"items": ["NAME"], "fields": ["n"]}),
        ("send", {"data": "a"}),
        ("mpn.register", {"platform": "Google", "appId": "a", "deviceToken": "t"}),
        ("mpn.subscribe", {"items": ["NAME"], "fields": ["n"], "notificationFormat": "{}"}),
        ("mpn.list", {}),
        ("mpn.watch", {}),
        ("mpn.resetBadge", {}),
        ("mpn.unsubscribe", {"filter": "ALL"}),
    ],
    "ably": [
        ("subscribe", {"channel": "NAME"}),
        ("send", {"channel": "NAME", "data": "a"}),
        ("history", {"channel": "NAME"}),
        ("presence", {"channel": "NAME", "action": " GET"}),
        ("presence", {"channel": "NAME", "action": "Enter", "member": "bot"}),
    ],
    "databridges": [
        ("subscribe", {"channel": "NAME"}),
        ("subscribe", {"channel": "sys:*"}),
        ("send", {"channel": "NAME", "data": "a"}),
        ("call", {"target": "NAME", "function": "f"}),
        ("call", {"channel": "NAME", "function": "open"}),
        ("presence", {"channel": "prs:NAME"}),
        ("register", {"function": "NAME"}),
        ("unregister", {"function": "NAME"}),
        ("resetqueue", {}),
    ],
}


@as_root
@pytest.mark.parametrize("grant", ["subscribe", "send", "register"])
@pytest.mark.parametrize("patterns", [None, ["open", "prs:open"]], ids=["all", "some"])
def test_the_relays_rules_forbid_what_the_same_rules_forbid_at_the_hub(start_pair, upstream, folder, grant, patterns):
    rule = {"user": NOBODY, "grant": [grant]} | ({"patterns": patterns} if patterns else {})
    quick = {"maxSendRate": 1000} if upstream.protocol == "databridges" else {}
    if quick:
        upstream.server.router.rate_limit = None
    pair = start_pair(hub={"allow": [EVERYTHING, rule], **quick}, relay={"allow": [rule]})

    def forbidden(app):
        codes = {
            f"{op} {keys} {name}": app.request(op, server=SERVER, **json.loads(json.dumps(keys).replace("NAME", name)))
            for op, keys in REQUESTS[upstream.protocol]
            for name in ("open", "shut")
        }
        return [request for request, reply in codes.items() if reply.get("error", {}).get("code") == "forbidden"]

    far, near = (forbidden(stranger(daemon, folder)) for daemon in (pair.relay, pair.hub))
    assert far == near != []


@as_root
@pytest.mark.parametrize("protocol", ["ably", "databridges"])
def test_a_grant_that_the_relay_withdraws_ends_what_an_app_holds(start_pair, upstream, vendor, folder):
    pair = start_pair(relay={"allow": [{"user": NOBODY, "grant": ["subscribe", "send", "register"]}]})
    app = stranger(pair.relay, folder)
    if upstream.protocol == "ably":
        app.ok("presence", server=SERVER, channel="room", action="enter", member="bot")
    else:
        app.ok("register", server=SERVER, function="status")
    pair.relay.reload_with(', "send", "register"', "")
    app.read_to_end()
    wait_until(lambda: not (vendor.members("room") if upstream.protocol == "ably" else pair.at_hub("functions")))


@as_root
@lightstreamer
def test_a_grant_that_the_relay_withdraws_stops_a_waiting_send(start_pair, vendor, folder):
    pair = start_pair(relay={"allow": [{"user": NOBODY, "grant": ["subscribe", "send"]}]})
    app = stranger(pair.relay, folder)
    with pair.outage():
        request = app.post("send", server=SERVER, data="a", queue=True)
        app.barrier()
        pair.relay.reload_with(', "send"', "")
        assert app.reply(request)["error"]["code"] == "forbidden"
    settle(app)
    assert not vendor.messages()


@as_root
def test_no_second_name_slips_past_the_relays_rules(start_pair, upstream, folder):
    pair = start_pair(relay={"allow": [{"user": NOBODY, "grant": ["send"], "patterns": ["open"]}]})
    app = stranger(pair.relay, folder)
    for members in (
        '"channel":"open","channel":"shut"',
        '"channel":"shut","channel":"open"',
        '"channel":"open","Channel":"shut"',
        '"channel":"[?x=1]shut"',
        '"target":"open"',
        '"target":"open","channel":"shut"',
        '"target":"open","channel":null',
        '"channel":"open"',
    ):
        app.write(f'{{"op":"send","server":"{SERVER}","data":"a",{members}}}\n')
        app.reply()
    settle(app)
    if upstream.protocol == "lightstreamer":
        assert not upstream.server.requests("msg")
    elif upstream.protocol == "ably":
        assert {frame["channel"] for frame in upstream.server.frames(Action.MESSAGE)} == {"open"}
    else:
        assert {message.fenceid for message in upstream.server.router.messages(Kind.PUBLISH)} == {"open"}


@lightstreamer
@pytest.mark.parametrize("limit, data", [("maxRequestSize = 4096", ["x"] * 2000), ("maxJSONDepth = 3", [[[[1]]]])])
def test_a_request_that_only_the_hub_cannot_read_fails_alone(start_pair, limit, data):
    pair = start_pair(hub_top=limit)
    app = pair.relay.app()
    requests = [app.post("send", server=SERVER, data=each) for each in ("a" * 300, data, "b" * 300)]
    assert [app.reply(request).get("error", {}).get("code") for request in requests] == [None, "too_large", None]
    assert pair.wire.connections == 1
