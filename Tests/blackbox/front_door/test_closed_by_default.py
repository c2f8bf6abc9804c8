"""Tokens, tickets, origins and hosts."""

import json
import ssl

import pytest
import trustme
from door_setup import write_certificate
from harness import run
from harness.tables import merge
from web_apps import OTHER_TOKEN, TOKEN, bearer, ticket

EVENTS = "/v1/events?server=prices&items=item&fields=n"


def test_feeds_need_a_token_and_health_names_nothing(open_door, tls):
    door = open_door(tls=tls)
    for target in (EVENTS, "/v1/socket"):
        for headers in ({}, bearer("wrong"), bearer(""), bearer(TOKEN[:-1]), {"Authorization": f"Basic {TOKEN}"}):
            response = door.get(target, headers)
            assert (response.status, response.headers["WWW-Authenticate"]) == (401, "Bearer")
    assert door.get(EVENTS, {"authorization": f"bearer  {TOKEN} "}, "HEAD").status == 200
    assert door.get("/v1/socket", bearer()).status == 426
    assert (door.get("/healthz").status, door.get("/healthz").body) == (200, "ok\n")
    assert door.get("/metrics").status == 404
    assert door.get(EVENTS, bearer(), "POST").status == 405
    assert "default-src 'none'" in door.get("/").headers["Content-Security-Policy"]
    assert TOKEN[:-1] not in door.daemon.log
    assert door.daemon.log.count("an HTTP request was refused") == 1


def test_only_a_well_signed_and_short_lived_ticket_opens(door):
    merge(door.socket({}, f"?ticket={ticket()}"))
    merge(door.socket(bearer(ticket(lifetime=900))))
    for bad, word in [
        (TOKEN, "HS256"),
        (ticket(OTHER_TOKEN), "HS256"),
        (ticket(sub="nobody"), "HS256"),
        (ticket(None, algorithm="none"), "HS256"),
        (ticket(TOKEN * 2, algorithm="HS512"), "HS256"),
        (ticket().rpartition(".")[0] + ".", "HS256"),
        (ticket(lifetime=-1), "expired"),
        (ticket(lifetime=3600), "15 minutes"),
        (ticket(exp=None), '"exp"'),
        (ticket(nbf=2**40), "not valid yet"),
    ]:
        response = door.get(f"{EVENTS}&ticket={bad}")
        assert response.status == 401
        assert word in json.loads(response.body)["error"]["message"]


@pytest.mark.parametrize("allow", [None, [{"user": 0, "grant": "subscribe"}, {"group": 0, "grant": "subscribe"}]])
def test_a_token_has_only_what_rules_give_it(open_door, allow):
    app = open_door(allow=allow).socket()
    assert app.ok("status")["servers"] == []
    assert "prices" not in app.ok("metrics")["text"] + app.error("watch", server="price")["message"]
    assert app.error("subscribe", server="prices", items=["item"], fields=["n"])["code"] == "forbidden"
    assert app.error("send", server="prices", data="x")["code"] == "forbidden"
    for op in ("reload", "clients", "subscriptions", "kick", "log-level", "purge", "disconnect", "probe"):
        assert app.error(op)["code"] == "forbidden"
    app.ok("watch")
    assert app.drain() == []


def test_a_token_is_not_told_of_the_vendors_account(door):
    app, local = door.socket(), door.daemon.app()
    assert app.error("options", server="prices")["code"] == "forbidden"
    for watcher in (app, local):
        watcher.ok("watch")
    local.ok("set", server="prices", name="retryDelay", value=3)
    local.event("property")
    assert [event["event"] for event in app.drain()] == ["state"]


def test_a_quota_holds_over_all_connections_of_a_token(open_door):
    door = open_door(allow=[{"token": "dashboard", "grant": "subscribe", "maxSubscriptions": 1}])
    merge(door.socket())
    assert door.get(EVENTS, bearer()).status == 429


def test_foreign_origins_and_hosts_are_refused(open_door, tls):
    door = open_door(http='allowedOrigins = ["HTTPS://Dash.Example.com:443/"]\nallowedHosts = ["Box"]', tls=tls)
    own, other_scheme = f"http{'s' * tls}://localhost:{door.port}", f"http://localhost:{door.port}"
    for origin in (own, "https://dash.example.com"):
        merge(door.socket(bearer() | {"Origin": origin}))
        for method in ("GET", "OPTIONS"):
            assert door.get(EVENTS, {"Origin": origin}, method).headers["Access-Control-Allow-Origin"] == origin
    foreign = ["null", "", "http://dash.example.com", "https://dash.example.com.evil.test", "http://localhost:1"]
    for origin in foreign + [other_scheme] * tls:
        for target in ("/", "/v1/socket", EVENTS):
            response = door.get(target, bearer() | {"Origin": origin})
            assert (response.status, response.headers["Access-Control-Allow-Origin"]) == (403, None), origin
    hosts = {"LOCALHOST": 200, "[::1]:80": 200, "box:1": 200, "dash.example.com": 200, "evil.test": 403}
    hosts |= {"10.1.2.3": 403, "localhost.evil.test": 403, "feeds.example.com": 200 if tls else 403}
    assert {host: door.get("/", {"Host": host, "Origin": f"https://{host}"}).status for host in hosts} == hosts


@pytest.mark.parametrize(
    "headers",
    [
        "",
        "Host: localhost\r\nHost: evil.test\r\n",
        "Host: evil.test@localhost\r\n",
        "Host: localhost/x\r\n",
        "Host: localhost\r\nHost : evil.test\r\n",
        "Host: localhost\r\nOrigin: http://localhost\r\norigin: http://evil.test\r\n",
        f"Host: localhost\r\nAuthorization: Bearer {OTHER_TOKEN}\r\n",
        "Host: localhost\r\nContent-Length: 99999999999\r\n",
        "Host: localhost\r\nTransfer-Encoding: chunked\r\n",
    ],
)
def test_repeated_and_malformed_headers_are_refused(door, headers):
    assert door.ask(f"GET {EVENTS} HTTP/1.1\r\n{headers}Authorization: Bearer {TOKEN}\r\n\r\n").status == 400


@pytest.mark.parametrize("new", [f'[tokens.dashboard]\ntoken = "{TOKEN}2"', ""], ids=["rotated", "removed"])
def test_a_reload_cuts_off_a_revoked_token_and_no_other(door, new):
    apps, other = [door.socket(), door.events(server="prices", items="a", fields="n")], door.socket(bearer(OTHER_TOKEN))
    old_ticket = ticket()
    door.daemon.reload_with(f'[tokens.dashboard]\ntoken = "{TOKEN}"', new)
    for app in apps:
        assert app.read_to_end()[-1]["error"]["code"] == "unauthorized"
    assert (apps[0].close_code, apps[1].is_whole) == (1008, True)
    other.barrier()
    statuses = [door.get(EVENTS, bearer(token), "HEAD").status for token in (TOKEN, old_ticket, TOKEN + "2")]
    assert statuses == [401, 401, 200 if new else 401]


def test_a_reload_may_bring_newer_credentials_than_systemds_copy(door):
    (door.daemon.folder / "rtproxy_dash").write_text(TOKEN)
    door.daemon.reload_with(f'token = "{TOKEN}"', 'tokenFile = "dash"')
    app, local = door.socket(), door.daemon.app()
    for credentials, word in (({}, "no file"), ({"dash": ""}, "UTF-8"), ({"dash": "a\nb"}, "several lines")):
        assert word in local.error("reload", credentials=credentials)["message"]
    app.barrier()
    local.ok("reload", credentials={"dash": TOKEN + "2"})
    local.ok("reload")
    assert app.read_to_end()[-1]["error"]["code"] == "unauthorized"
    door.socket(bearer(TOKEN + "2")).barrier()


def test_a_reload_rotates_the_certificate_and_keeps_connections(open_door, folder):
    door = open_door(tls=True)
    app, local = door.socket(), door.daemon.app()
    key = (folder / "key.pem").read_text()
    trusting_new = write_certificate(folder, trustme.CA())
    new_key = (folder / "key.pem").read_text()
    (folder / "key.pem").write_text(key)
    assert "certFile" in local.error("reload")["message"]
    assert door.get("/healthz").status == 200
    (folder / "key.pem").write_text("\ufeff" + new_key, newline="\r\n")
    local.ok("reload")
    with pytest.raises(ssl.SSLCertVerificationError):
        door.connect()
    door.tls = trusting_new
    merge(door.socket())
    merge(app)
    app.close()
    assert door.get("/healthz").status == 200


@pytest.mark.parametrize(
    ("text", "status", "words"),
    [
        ('[http]\nlisten = "0.0.0.0:7433"', 78, ':2: "listen" is not a loopback address'),
        ('[http]\nlisten = "[::]:7433"', 78, "behindTLSProxy"),
        ('[http]\nlisten = "0:7433"', 78, "behindTLSProxy"),
        ('[http]\nlisten = "0.0.0.0:7433"\nbehindTLSProxy = true', 0, "valid"),
        ('[http]\nlisten = "[::1]:7433"', 0, "valid"),
        ('[http]\nlisten = "example.com:80"', 78, "numeric address"),
        ('[http]\nlisten = ":1"\nallowedOrigins = ["*"]', 78, ':3: "allowedOrigins"'),
        ('[http]\nlisten = ":1"\nallowedOrigins = ["https://a.test/page"]', 78, "no path"),
        ('[http]\nlisten = ":1"\ncertFile = "rtproxy.toml"', 78, 'needs "keyFile"'),
        ('[http]\nlisten = ":1"\ncertFile = "rtproxy.toml"\nkeyFile = "rtproxy.toml"', 78, "PEM"),
        ("[tokens.a]", 78, "rtctl token new"),
        ('[tokens.a]\ntoken = " "', 78, "printable"),
        ('[tokens.a]\ntoken = "short"', 0, "guessed"),
        (f'[tokens.a]\ntoken = "{TOKEN}"\n[tokens.b]\ntoken = "{TOKEN}"', 78, "same token"),
        (
            f'[servers.s]\nprotocol = "ably"\nkey = "a.b:c"\nallow = [{{ token = "{TOKEN}", grant = "send" }}]',
            0,
            "allows nobody",
        ),
    ],
)
def test_the_check_of_the_file_names_what_is_unsafe_or_wrong(folder, text, status, words):
    (folder / "rtproxy.toml").write_text(text)
    result = run("rtproxyd", "--check", "--config", folder / "rtproxy.toml")
    assert (result.returncode, words in result.stdout + result.stderr) == (status, True), result
    assert TOKEN not in result.stdout + result.stderr
