"""Every secret is marked, every error is provoked at the most verbose level, and no mark may come out."""

import asyncio
import base64
import contextlib
import json
import re
import sys
from urllib.parse import quote

import pytest
from harness import run, server_table, wait_until
from harness.vendors import SERVER, running, table_for
from leaks import MARK, assert_no_secret, everything_shown, marked
from standins.ably import AblyStandIn
from standins.ably.model import Action, Refusal
from standins.certificates import self_signed
from standins.databridges import Kind
from standins.lightstreamer import wire

VERBOSE = 'logLevel = "debug"\nmaxConcurrentSessionsPerServer = 1000\n'
ABLY_KEY = f"app.id:{marked('key')}"
PRICES = {
    "user": "alice",
    "password": marked("password"),
    "httpExtraHeaders": {"X-Token": marked("header")},
    "cookies": {"login": marked("cookie")},
}
JOBS = {"appKey": marked("appKey"), "appSecret": marked("appSecret") * 2}


def answers(request):
    """What a careless server, balancer or proxy may say, each quoting the whole request."""
    flat = re.sub(r"[\r\n]+", " ", request)

    def http(status, kind, body, header="X-Request"):
        head = f"HTTP/1.1 {status} {flat}\r\n{header}: {flat}\r\nContent-Type: {kind}\r\nConnection: close\r\n"
        return f"{head}Content-Length: {len(body)}\r\n\r\n{body}"

    error = json.dumps({"error": {"code": 50000, "statusCode": 500, "message": flat}, "error_message": flat})
    return {
        "echo": request,
        "page": http(403, "text/html", f"<html>{flat}</html>"),
        "redirect": http(307, "text/plain", "", "Location"),
        "json-error": http(500, "application/json", error),
        "json": http(200, "application/json", error),
        "rubbish": http(200, "application/octet-stream", flat),
        "proxy-login": http(407, "text/plain", flat, "Proxy-Authenticate"),
        "bad-upgrade": http(101, "text/plain", "", "Upgrade"),
        "bad-chunk": f"HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\nz{flat}\r\n",
        "nothing": "",
    }


class Parrot:
    def __init__(self, manner):
        self.manner, self.heard, self.servers = manner, "", []

    async def start(self, tls):
        self.servers.append(await asyncio.start_server(self.serve, "127.0.0.1", 0, ssl=tls))
        return self.servers[-1].sockets[0].getsockname()[1]

    def stop(self):
        for server in self.servers:
            server.close()

    async def serve(self, reader, writer):
        with contextlib.closing(writer), contextlib.suppress(OSError, EOFError):
            request = (await reader.readuntil(b"\r\n\r\n")).decode()
            length = re.search(r"(?i)content-length: (\d+)", request)
            request += (await reader.readexactly(int(length[1]) if length else 0)).decode()
            self.heard += request
            writer.write(answers(request)[self.manner].encode())
            await writer.drain()


@pytest.fixture(params=answers(""))
def parrot(background, request):
    hosted = background.host(Parrot, request.param)
    yield hosted
    hosted.stop()


def test_a_server_that_quotes_the_request(parrot, start_daemon, folder):
    tls, certificate = self_signed(folder)
    address = f"https://127.0.0.1:{parrot.start(tls)}"
    auth_url = {
        "authUrl": f"{address}/auth?login={quote(marked('query'), safe='')}",
        "authParams": {"pin": marked("param")},
        "authHeaders": {"X-Login": marked("authHeader")},
        "authAuthorization": "Bearer " + marked("bearer"),
    }
    proxy = {"proxy": f"http://127.0.0.1:{parrot.start(None)}", "proxyUser": "me", "proxyPassword": marked("proxy")}
    logins = {
        "ws": ("lightstreamer", PRICES | {"forcedTransport": "WS"}),
        "http": ("lightstreamer", PRICES | {"forcedTransport": "HTTP"}),
        "proxied": ("lightstreamer", PRICES | proxy),
        "key": ("ably", {"key": ABLY_KEY}),
        "signed": ("ably", {"key": ABLY_KEY, "useTokenAuth": True}),
        "token": ("ably", {"key": None, "token": marked("token")}),
        "url": ("ably", {"key": None, **auth_url}),
        "jobs": ("databridges", JOBS),
    }
    tables = [table_for(kind, address, name, caFile=certificate, **keys) for name, (kind, keys) in logins.items()]
    daemon = start_daemon(VERBOSE + "".join(tables))
    app = daemon.app()
    app.ok("watch")
    for name in logins:
        app.event("state", lambda event: event.get("error"), server=name)
    for name in ("key", "signed", "token", "url"):
        app.request("history", server=name, channel="news")
    assert all(
        f"{MARK}-{name}" in parrot.heard for name in ("password", "header", "cookie", "token", "param", "appKey")
    )
    assert_no_secret(everything_shown(daemon, app))


@pytest.mark.parametrize("transport", ["WS-STREAMING", "HTTP-STREAMING"])
def test_lightstreamer_errors(lightstreamer, start_prices, transport):
    lightstreamer.configure(set_cookie=f"node={marked('node')}")
    daemon = start_prices(VERBOSE, forcedTransport=transport, **PRICES)
    app = daemon.app()
    app.ok("watch")

    def gossip():
        secrets = [marked(name) for name in ("password", "header", "cookie", "node")]
        return " ".join(["QUOTING", *secrets, quote(secrets[0], safe=""), lightstreamer.session_ids()[-1]])

    lightstreamer.configure(item_errors={"refused": (-1, gossip())})
    app.subscribe("prices", items=["refused"], fields=["n"], live=False)
    assert "QUOTING" in app.event("subscription", state="failed")["error"]["message"]

    def refuse(_):
        raise wire.Refusal(-5, text)

    text = gossip()
    lightstreamer.configure(on_message=refuse)
    assert "QUOTING" in app.error("send", server="prices", data="x")["message"]
    for error in (
        wire.line("ERROR", 65, gossip()),
        wire.line("REQERR", 999, 19, gossip()),
        wire.line("UNHEARD", gossip()),
    ):
        lightstreamer.inject(error)
    for fault in (lambda: lightstreamer.end(48, gossip()), lambda: lightstreamer.inject(f"U,{gossip()}")):
        app.ok("ping", server="prices")
        sessions = len(lightstreamer.session_ids())
        fault()
        wait_until(lambda: len(lightstreamer.session_ids()) > sessions, "a new session")  # noqa: B023
        daemon.wait_for_state("prices")
    lightstreamer.configure(refuse_sessions=(1, gossip().rpartition(" ")[0]))
    lightstreamer.lose_sessions()
    app.event("state", state="failed")
    for name, value in [("password", [marked("set")]), ("httpExtraHeaders", {"X": marked("set") + "\n."})]:
        app.error("set", server="prices", name=name, value=value)
    app.error("set", server="prices", name="serverAddress", value=f"http://me:{MARK}@127.0.0.1")
    app.request("cookies", server="prices", add=[[marked("added")]])
    assert_no_secret(everything_shown(daemon, app), *lightstreamer.session_ids())


@pytest.mark.parametrize("by_token", [False, True], ids=["key", "token"])
def test_ably_errors(start_daemon, folder, by_token):
    tls, certificate = self_signed(folder)
    with AblyStandIn(key=ABLY_KEY, tls=tls) as ably:
        daemon = start_daemon(
            VERBOSE + table_for("ably", ably.address, key=ABLY_KEY, caFile=certificate, useTokenAuth=by_token)
        )
        app = daemon.app()
        app.ok("watch")
        app.subscribe(SERVER, channel="news")
        made_up = [ably.connected()[0].key, *ably.authority.tokens]
        sent = [ABLY_KEY, *made_up]
        gossip = " ".join(["QUOTING", *sent, *(quote(secret, safe="") for secret in sent)])
        gossip += " Basic " + base64.b64encode(ABLY_KEY.encode()).decode()

        ably.faults.refuse_publishes = ably.faults.refuse_history = Refusal(40160, gossip)
        assert "QUOTING" in app.error("send", server=SERVER, channel="news", data="x")["message"]
        assert "QUOTING" in app.error("history", server=SERVER, channel="news")["message"]
        ably.inject({"action": 99, "channel": "news", "auth": {"accessToken": gossip}})
        ably.inject({"action": Action.ERROR, "channel": "news", "error": Refusal(40160, gossip).info})
        app.event("subscription", lambda event: "QUOTING" in str(event.get("error")))
        ably.faults.refuse_connections = Refusal(40101, gossip)
        ably.disconnect(Refusal(80003, gossip, 503))
        app.event("state", lambda event: "40101" in str(event.get("error")))
        assert_no_secret(everything_shown(daemon, app), *made_up, *ably.authority.tokens)


def test_databridges_errors(start_daemon):
    with running("databridges") as upstream:
        stand_in, router = upstream.server, upstream.server.router
        router.app_key, router.app_secret = JOBS.values()
        router.refused_names.add("pvt:closed")
        daemon = start_daemon(VERBOSE + upstream.table(**JOBS))
        app = daemon.app()
        app.ok("watch")
        upstream.subscribe(app, "pvt:open")
        upstream.subscribe(app, "pvt:closed", live=False)
        app.event("subscription", state="failed")
        [session] = router.sessions.values()
        key = session.query["sessionkey"]
        tokens = [message.text for _, message in router.received if message.text.startswith("ey")]
        assert len(tokens) == 2
        stand_in.notify("invalid_key", " ".join(["QUOTING", JOBS["appKey"], key, quote(key, safe="")]))
        assert "QUOTING" in json.dumps(app.event("property", name="notice"))
        stand_in.auth_status = 401
        stand_in.dismiss()
        app.event("state", lambda event: "appKey" in str(event.get("error")))
        assert_no_secret(everything_shown(daemon, app), key, *tokens)


@pytest.mark.parametrize("protocol", ["databridges"])
def test_a_router_that_quotes_the_token(upstream, start_daemon):
    daemon = start_daemon(VERBOSE + upstream.table())
    daemon.wait_for_state(SERVER)
    router, app = upstream.server.router, daemon.app()
    router.ignored_kinds.add(Kind.SUBSCRIBE)
    for name in ("pvt:a", "pvt:b"):
        upstream.subscribe(app, name, live=False)
    joins = wait_until(lambda: len(found := router.messages(Kind.SUBSCRIBE)) == 2 and found, "both joins")
    [session] = router.sessions.values()
    for join in joins:
        upstream.server.run(session.emit, join._replace(subject="access_denied", payload=b"QUOTING " + join.payload))
        assert "QUOTING" in app.event("subscription", state="failed")["error"]["message"]
    assert_no_secret(everything_shown(daemon, app), *(join.text for join in joins))


def test_the_debug_log_shows_traffic_in_both_directions_and_only_on_request(protocol, start_daemon, folder):
    tls, certificate = self_signed(folder)
    with running(protocol, tls) as upstream:
        daemon = start_daemon(upstream.table(caFile=certificate))
        app = daemon.app()
        upstream.subscribe(app, "before")
        upstream.assert_delivers(app, "unlogged", "before")
        app.ok("log-level", category="protocol", level="debug")
        upstream.subscribe(app, "wanted")
        upstream.assert_delivers(app, "published", "wanted")
        traffic = [line for line in daemon.log.splitlines() if "debug protocol" in line]
        assert any("wanted" in line and "published" not in line for line in traffic)
        assert any("published" in line for line in traffic)
        assert "unlogged" not in daemon.log


@pytest.mark.parametrize(
    ("protocol", "options"),
    [
        ("lightstreamer", {"forcedTransport": "WS-STREAMING"}),
        ("lightstreamer", {"forcedTransport": "HTTP-STREAMING"}),
        ("lightstreamer", {"forcedTransport": "HTTP-POLLING"}),
        ("ably", {}),
        ("ably", {"useTokenAuth": True}),
        ("databridges", {"engineIO": 3}),
        ("databridges", {"engineIO": 4}),
    ],
    ids=str,
)
def test_the_debug_log_of_sessions_that_work(protocol, options, start_daemon, folder):
    """The secrets come from a command, are longer than a log entry, and outlive a session."""
    tls, certificate = self_signed(folder)
    secret = marked(f'a, "b" é{"x" * 2500}')
    with running(protocol, tls) as upstream:
        server, channel = upstream.server, "pvt:news" if protocol == "databridges" else "news"
        if protocol == "lightstreamer":
            login, options = {"password": secret}, PRICES | options
            server.configure(passwords={"alice": secret}, set_cookie=f"node={marked('node')}")
        elif protocol == "ably":
            login, options = {"token": server.authority.issue()["token"]}, {"key": None} if not options else options
        else:
            login = {"appKey": marked("appKey"), "appSecret": secret}
            server.router.app_key, server.router.app_secret = login.values()
        if "useTokenAuth" not in options:
            options = options | {"credentialsCommand": child(folder, "out", json.dumps(login))}
        daemon = start_daemon(VERBOSE + upstream.table(caFile=certificate, **options))
        app, made_up = daemon.app(), []
        sub = upstream.subscribe(app, channel)
        for _ in range(2):
            upstream.assert_delivers(app, stream=channel)
            app.ok(**upstream.send_request("order"))
            made_up += issued_secrets(upstream)
            app.ok("reconnect", server=SERVER)
            app.event("subscription", sub=sub, state="live")
        assert made_up and "order" in daemon.log
        assert_no_secret(everything_shown(daemon, app), *made_up)


def issued_secrets(upstream):
    server = upstream.server
    if upstream.protocol == "lightstreamer":
        return server.session_ids()
    if upstream.protocol == "ably":
        return [*(connection.key for connection in server.connected()), *server.authority.tokens]
    keys = [session.query["sessionkey"] for session in list(server.router.sessions.values())]
    return keys + [join.text for join in server.router.messages(Kind.SUBSCRIBE)]


CHILD = """
import json, os, sys
parent = open(f"/proc/{os.getppid()}/cmdline").read()
with open(sys.argv[1], "a") as report:
    print("ran", sys.argv, dict(os.environ), sys.stdin.read(), parent, file=report)
print(open(sys.argv[2]).read(), file=sys.stderr)
print(open(sys.argv[2]).read())
"""


def child(folder, name, output):
    (folder / name).write_text(output)
    return [sys.executable, "-Sc", CHILD, str(folder / "report"), str(folder / name)]


def test_children_get_no_secret_and_their_bad_answers_are_not_quoted(upstream, start_daemon, folder):
    secret = marked("printed")
    outputs = [
        secret,
        f'{{"password": "{secret}", "token": "{secret}"',
        json.dumps({"address": f"ftp://me:{MARK}@127.0.0.1/{MARK}"}),
        json.dumps({"password": [secret], "token": [secret], "key": secret, "appKey": [secret]}),
        json.dumps({"password": secret, "expiresIn": secret}),
    ]
    login = {"lightstreamer": PRICES, "ably": {"key": None}, "databridges": JOBS}[upstream.protocol]
    tables = [
        upstream.table(name=f"s{n}", credentialsCommand=child(folder, f"out{n}", output), **login)
        for n, output in enumerate(outputs)
    ]
    daemon = start_daemon(VERBOSE + "".join(tables))
    app = daemon.app()
    app.ok("watch")
    for n in range(len(outputs)):
        app.event("state", lambda event: event.get("error"), server=f"s{n}")
    report = (folder / "report").read_text()
    assert report.count("ran") >= len(outputs)
    assert_no_secret(report + everything_shown(daemon, app))


@pytest.mark.parametrize("protocol", ["databridges"])
def test_a_token_command(upstream, start_daemon, folder):
    upstream.server.router.app_key = JOBS["appKey"]
    command = child(folder, "out", json.dumps({"statuscode": 0, "accesskey": marked("accesskey")}))
    daemon = start_daemon(VERBOSE + upstream.table(appKey=JOBS["appKey"], appSecret=None, tokenCommand=command))
    app = daemon.app()
    upstream.subscribe(app, "pvt:room", live=False)
    app.event("subscription", state="failed")
    assert_no_secret((folder / "report").read_text() + everything_shown(daemon, app))


MISTAKES = [
    "{key} = {secret}",
    '{key} = "{secret}',
    '{key} = ["{secret}"]',
    '{key} = "{secret}\\q"',
    '{key}: "{secret}"',
    '{key}File = "{secret}"',
    '{key} = "{secret}"\n{key} = "{secret}"',
    '{key}x = "{secret}"',
    '{key} = {{ a = "{secret}" }}',
    '{key} = "{secret}" {secret}',
    "{key} = “{secret}”",
]


@pytest.mark.parametrize(
    ("kind", "key"), [("lightstreamer", "password"), ("ably", "key"), ("ably", "token"), ("databridges", "appKey")]
)
def test_a_mistake_in_the_configuration(start_daemon, kind, key):
    daemon = start_daemon(VERBOSE)
    app = daemon.app()
    table = server_table("a", protocol=kind, address="http://127.0.0.1:1", connect="on-demand")
    lines = [mistake.format(key=key, secret=MARK) for mistake in MISTAKES]
    lines += [f'{option} = "gopher://me:{MARK}@127.0.0.1/?k={MARK}"' for option in ("proxy", "authUrl", "tokenUrl")]
    lines += [f'credentialsCommand = "login --password {MARK}"', f'httpExtraHeaders = ["X-Key: {MARK}"]']
    lines += [f'cookies = "{MARK}"', f'authHeaders = "{MARK}"', f'channels.a.cipher = {{ key = "{MARK}" }}']
    for text in lines:
        daemon.config_path.write_text(table + text)
        assert "rtproxy.toml:" in app.error("reload")["message"]
    checked = run("rtproxyd", "--check", "--config", daemon.config_path)
    assert checked.returncode == 78
    assert_no_secret(checked.stderr + everything_shown(daemon, app))


@pytest.mark.parametrize("prefix", ["", "a", "ab"])
def test_the_search_finds_a_secret_in_any_encoding(prefix):
    secret = prefix + marked("x")
    for form in (secret, quote(secret, safe=""), base64.b64encode(secret.encode()).decode()):
        with pytest.raises(AssertionError):
            assert_no_secret(f"an error: {form}")
