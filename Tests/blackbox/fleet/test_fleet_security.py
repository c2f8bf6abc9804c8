"""Secrets, TLS, etcd's login, and the fleet's token."""

import base64
import http.client
import json
import os
import signal
import sys

import pytest
from fleet_steps import assert_all_get, listening, move
from harness import wait_until
from harness.authority import Authority
from harness.fleet import NAME, TOKEN, leader_among
from harness.vendors import SERVER
from standins.ably import KEY
from standins.databridges import APP_KEY, APP_SECRET

LOGIN = {"user": "rtproxy", "password": 'pä"ss-of-etcd'}


@pytest.fixture
def authority(folder):
    return Authority(folder)


def complaint(member, word):
    """Waits until it has no lease for a cause with that word."""

    def said():
        message = (member.ask("fleet")["error"] or {}).get("message", "")
        return message if word in message else None

    return wait_until(said, f"a complaint with {word!r}")


def test_no_secret_goes_into_etcd_a_log_or_a_report(upstream, fleet):
    secrets = [TOKEN, KEY.partition(":")[2], APP_KEY, APP_SECRET, "SECRET"]
    options = {}
    if upstream.protocol == "lightstreamer":
        upstream.server.configure(set_cookie="node=SECRET-set")
        command = [sys.executable, "-Sc", """print('{"password": "SECRET-printed"}')"""]
        options = {"password": "SECRET-typed", "httpExtraHeaders": {"X-Key": "SECRET"}, "credentialsCommand": command}
    members = fleet.form(*[f'logLevel = "debug"\n{upstream.table(shared=True, **options)}'] * 3)
    listening(upstream, *members)
    move(by=members[0], to=members[1])
    leader_among(members)
    members[1].stop(signal.SIGKILL)
    survivors = [members[0], members[2]]
    leader_among(survivors)
    if upstream.protocol == "lightstreamer":
        secrets += upstream.server.session_ids()
    elif upstream.protocol == "ably":
        secrets.append("key-conn")

    written = fleet.etcd.history()
    assert len(written) > len(members)
    reports = [member.ask(op) for member in survivors for op in ("fleet", "status", "metrics")]
    shown = json.dumps([written, reports]) + "".join(member.log for member in members)
    forms = secrets + [base64.b64encode(secret.encode()).decode()[:-4] for secret in secrets]
    assert [form for form in forms if form in shown] == []


@pytest.mark.parametrize("proof", ["login", "certificate", "both"])
def test_etcd_and_members_with_tls(broker, start_fleet, authority, folder, proof):
    options = {}
    wants_certificate = ["--client-cert-auth", f"--trusted-ca-file={authority.file}"] if proof != "login" else []
    fleet = start_fleet(authority=authority, options=wants_certificate)
    if proof != "login":
        options["certFile"], options["keyFile"] = authority.issue("member.test", folder, "client")
    if proof != "certificate":
        fleet.etcd.require_login(**LOGIN, prefix=f"/rtproxy/{NAME}/")
        (folder / "password").write_text(LOGIN["password"] + "\r\n")
        options |= {"user": LOGIN["user"], "passwordFile": folder / "password"}
    members = fleet.form(*[broker.table(shared=True)] * 2, **options)
    apps = listening(broker, *members)
    move(by=members[0], to=members[1])
    assert_all_get(broker, apps, "after")
    assert not any(app.seen("gap") for app in apps)

    without_proof = fleet.add(broker.table(shared=True))
    complaint(without_proof, "user" if proof == "login" else "certFile")
    assert len(broker.server.requests("create_session")) == 1


def test_a_member_logs_in_again_when_etcd_has_forgotten_its_token(broker, fleet):
    fleet.etcd.require_login(**LOGIN, prefix=f"/rtproxy/{NAME}/")
    members = fleet.form(*[broker.table(shared=True)] * 2, **LOGIN)
    fleet.etcd.forget_logins()
    members[0].stop(signal.SIGKILL)
    leader_among(members[1:])


def test_a_wrong_password_for_etcd_is_named_and_not_shown(broker, fleet):
    fleet.etcd.require_login(**LOGIN, prefix=f"/rtproxy/{NAME}/")
    member = fleet.add(broker.table(shared=True), user=LOGIN["user"], password="SECRET-mistyped")
    assert "SECRET" not in complaint(member, "password") + member.log
    member.reload_with('"SECRET-mistyped"', json.dumps(LOGIN["password"]))
    leader_among([member])


def test_etcds_certificate_is_verified(broker, start_fleet, authority, folder):
    fleet = start_fleet(authority=authority)
    member = fleet.add(broker.table(shared=True), caFile=Authority(folder, "another").file)
    complaint(member, "certificate")
    assert not broker.server.arrivals()


def test_a_member_with_a_wrong_token_gets_nothing_and_ousts_nobody(broker, fleet):
    (leader,) = fleet.form(broker.table(shared=True))
    stranger = fleet.add(broker.table(shared=True), token=TOKEN[::-1])
    app = stranger.app()
    broker.subscribe(app, live=False)
    wait_until(lambda: "token" in (stranger.status()["error"] or {}).get("message", ""), "the cause")
    listening(broker, leader)
    assert not app.drain("update") and stranger.status()["stale"]
    assert len(broker.server.requests("create_session")) == 1

    stranger.reload_with(TOKEN[::-1], TOKEN)
    assert leader_among([leader, stranger]) is leader
    listening(broker, stranger)


def test_the_fleets_token_and_an_apps_token_each_open_only_their_own_addresses(broker, fleet):
    apps_token = "apps-token-0123456789abcdef0123456789"
    rules = [{"token": "dashboard", "grant": ["subscribe"]}, {"user": os.getuid(), "grant": ["subscribe"]}]
    config = f'[tokens.dashboard]\ntoken = "{apps_token}"\n{broker.table(shared=True, allow=rules)}'
    (leader,) = fleet.form(config)
    upgrade = {
        "Connection": "Upgrade",
        "Upgrade": "websocket",
        "Sec-WebSocket-Version": "13",
        "Sec-WebSocket-Key": "dGhlIHNhbXBsZSBub25jZQ==",
    }

    def status_of(path, token, headers):
        connection = http.client.HTTPConnection(leader.name.removeprefix("http://"))
        try:
            connection.request("GET", path, headers=headers | ({"Authorization": f"Bearer {token}"} if token else {}))
            return connection.getresponse().status
        finally:
            connection.close()

    for token in (None, apps_token):
        assert status_of(f"/v1/fleet/session?server={SERVER}", token, {}) == 401
        assert status_of(f"/v1/fleet/socket?server={SERVER}", token, upgrade) == 401
    events = f"/v1/events?server={SERVER}&items=a&fields=b"
    assert (status_of(events, apps_token, {}), status_of(events, TOKEN, {})) == (200, 401)
