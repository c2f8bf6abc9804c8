"""Each way of reaching the server, and how the daemon finds one that works."""

import pytest
from harness import wait_until
from harness.tables import merge, numbered, numbers, story
from lightstreamer_steps import TRANSPORTS
from standins.certificates import self_signed
from standins.forward_proxy import ForwardProxy


def stream(lightstreamer, app):
    """Subscribes to events, and waits until the upstream's snapshot is out of the way."""
    sub = merge(app, "trades", mode="DISTINCT", snapshot=True)
    app.event("snapshot-end", sub=sub)
    return sub


def check_it_works(lightstreamer, prices):
    app = prices.app()
    stream(lightstreamer, app)
    lightstreamer.publish_all("trades", numbered(0, 5))
    assert numbers(app.events(5, "update")) == list(range(5))
    assert app.ok("send", server="prices", data="echo hi")["outcome"] == "processed"
    assert app.ok("ping", server="prices")["rtt"] >= 0
    return app


def details(app):
    return [event["detail"] for event in app.seen("state")]


def watch_from_the_start(start_prices, **options):
    prices = start_prices(connect="on-demand", wait=False, **options)
    watcher = prices.app()
    watcher.ok("watch")
    return prices, watcher


@pytest.mark.parametrize(
    ("forced", "transport"),
    [
        (None, "WS-STREAMING"),
        ("ws", "WS-STREAMING"),
        ("HTTP", "HTTP-STREAMING"),
        *zip(TRANSPORTS, TRANSPORTS, strict=True),
    ],
)
def test_forced_transport(lightstreamer, start_prices, forced, transport):
    prices = start_prices(forcedTransport=forced)
    check_it_works(lightstreamer, prices)
    prices.wait_for_state("prices", detail=f"CONNECTED:{transport}")
    assert [session.transport for session in lightstreamer.sessions()] == [transport]
    if transport.startswith("HTTP"):
        assert all(arrival.path != "/lightstreamer" for arrival in lightstreamer.arrivals())

    assert prices.stop() == 0
    wait_until(lambda: not lightstreamer.sessions(), "SIGTERM to destroy the session")


@pytest.mark.parametrize("transport", TRANSPORTS)
def test_recovery_loses_and_repeats_nothing(lightstreamer, start_prices, transport):
    app = start_prices(forcedTransport=transport).app()
    app.ok("watch")
    sub = stream(lightstreamer, app)
    for turn, overlap in enumerate((0, 3, 1000)):
        # With repeats to send, the server would keep no poll open.
        lightstreamer.configure(recovery_overlap=0)
        first = turn * 30
        lightstreamer.publish_all("trades", numbered(first, first + 10))
        app.events(10, "update")
        wait_until(lambda: lightstreamer.sessions()[0].bind, "a bind to cut")
        lightstreamer.silence()
        lightstreamer.configure(recovery_overlap=overlap)
        lightstreamer.publish_all("trades", numbered(first + 10, first + 20))
        lightstreamer.cut()
        lightstreamer.publish_all("trades", numbered(first + 20, first + 30))
        app.events(20, "update")
    app.barrier()
    assert numbers(app.seen("update")) == list(range(90))
    assert not app.seen("gap") and len(lightstreamer.session_ids()) == 1
    assert [word for word in story(app, sub) if word in ("live", "stale")] == ["live", *["stale", "live"] * 3]
    assert "DISCONNECTED:TRYING-RECOVERY" in details(app)


@pytest.mark.parametrize("transport", TRANSPORTS)
def test_a_rebind_goes_unnoticed(lightstreamer, start_prices, transport):
    app = start_prices(forcedTransport=transport).app()
    sub = stream(lightstreamer, app)
    for n in range(5):
        lightstreamer.force_rebind()
        lightstreamer.publish("trades", n=str(n))
        app.event("update")
    assert story(app, sub) == ["live", "snapshot-end", "0", "1", "2", "3", "4"]


def test_content_length_used_up_and_lines_cut_anywhere(lightstreamer, start_prices):
    lightstreamer.configure(http_chunk_bytes=7)
    app = start_prices(forcedTransport="HTTP-STREAMING", contentLength=10_000).app()
    merge(app, "trades", "n text", mode="RAW")
    for n in range(30):
        lightstreamer.publish("trades", n=str(n), text=f"{n}é€😀" * 100)
        assert app.event("update")["fields"] == {"n": str(n), "text": f"{n}é€😀" * 100}
    binds = lightstreamer.requests("bind_session")
    assert len(binds) >= 3 and {bind["content_length"] for bind in binds} == {"10000"}
    assert not app.seen("subscription", state="stale")


def test_late_acks_and_no_last_crlf(lightstreamer, start_prices):
    lightstreamer.configure(late_acks=True, omit_last_crlf=True)
    check_it_works(lightstreamer, start_prices())


def test_without_websockets_it_streams_over_http(lightstreamer, start_prices):
    lightstreamer.configure(refuse_websocket=True)
    prices, watcher = watch_from_the_start(start_prices)
    check_it_works(lightstreamer, prices)
    watcher.event("state", detail="CONNECTED:HTTP-STREAMING")
    assert details(watcher)[-3:] == ["CONNECTING", "CONNECTED:STREAM-SENSING", "CONNECTED:HTTP-STREAMING"]


def test_behind_a_buffering_proxy_it_polls(lightstreamer, start_prices):
    lightstreamer.configure(refuse_websocket=True, buffer_http_streams=True)
    prices = start_prices(connectTimeout="1500ms")
    app = check_it_works(lightstreamer, prices)
    assert app.status("prices")["detail"] == "CONNECTED:HTTP-POLLING"
    assert len(lightstreamer.session_ids()) == 1 and not app.seen("gap")


def test_without_early_websocket_the_session_is_created_over_http(lightstreamer, start_prices):
    start_prices(earlyWSOpenEnabled=False).wait_for_state("prices", detail="CONNECTED:WS-STREAMING")
    assert [arrival.path for arrival in lightstreamer.arrivals()] == [
        "/lightstreamer/create_session.txt",
        "/lightstreamer",
    ]


@pytest.mark.parametrize("transport", ["WS-STREAMING", "HTTP-STREAMING"])
@pytest.mark.parametrize("version", ["2.3.0", "2.1.0"])
def test_it_steps_down_to_an_older_version_and_remembers(lightstreamer, start_prices, version, transport):
    lightstreamer.configure(version=version)
    app = check_it_works(lightstreamer, start_prices(forcedTransport=transport))
    lightstreamer.lose_sessions()
    app.event("gap")
    wait_until(lightstreamer.subscriptions)
    tried = [request.version for request in lightstreamer.requests("create_session")]
    newer = [v for v in ("2.5.0", "2.4.0", "2.3.0", "2.2.0") if v > version]
    assert tried == [*newer, version, version]


@pytest.mark.parametrize("ignored", [False, True])
def test_control_link(lightstreamer, start_prices, ignored):
    port = lightstreamer.listen()
    lightstreamer.configure(control_link=f"127.0.0.1:{port}")
    prices = start_prices(forcedTransport="HTTP-STREAMING", serverInstanceAddressIgnored=ignored)
    app = check_it_works(lightstreamer, prices)
    lightstreamer.lose_sessions()
    app.event("gap")
    wait_until(lightstreamer.subscriptions)
    for request in lightstreamer.requests():
        assert request.port == (lightstreamer.port if ignored or request.name == "create_session" else port), request


@pytest.mark.parametrize("transport", ["WS-POLLING", "HTTP-STREAMING"])
def test_a_control_link_takes_scheme_and_port_from_the_address_but_not_its_path(lightstreamer, start_prices, transport):
    lightstreamer.listen(lightstreamer.port, host="127.0.0.2")
    lightstreamer.configure(control_link="127.0.0.2", path_prefix="/push")
    check_it_works(lightstreamer, start_prices(address=f"{lightstreamer.address}/push", forcedTransport=transport))
    first, *later = lightstreamer.arrivals()
    assert first.path.startswith("/push/lightstreamer")
    assert {(a.headers["host"], a.path.split("/")[1]) for a in later} == {
        (f"127.0.0.2:{lightstreamer.port}", "lightstreamer")
    }


@pytest.mark.parametrize("transport", ["HTTP-POLLING", "HTTP-STREAMING"])
def test_reverse_heartbeats_keep_one_control_connection_open(lightstreamer, start_prices, transport):
    app = start_prices(forcedTransport=transport, reverseHeartbeatInterval="100ms").app()
    wait_until(lambda: len(lightstreamer.requests("heartbeat")) >= 5, "heartbeats")
    app.ok("send", server="prices", data="x")
    beats = {a.client_port for a in lightstreamer.arrivals() if "heartbeat" in a.path}
    [message] = [a for a in lightstreamer.arrivals() if "msg" in a.path]
    assert len(beats) <= 2 and message.client_port in beats


def test_cookies_are_added_for_a_url_and_listed_by_url(lightstreamer, prices):
    def names(**keys):
        return sorted(cookie["name"] for cookie in app.ok("cookies", server="prices", **keys)["cookies"])

    app, here, elsewhere = prices.app(), lightstreamer.address, "http://127.0.0.2"
    names(url=f"{here}/", add=["own=1", "deep=1; Path=/other", "safe=1; Secure"])
    names(url=f"{elsewhere}/", add=["foreign=1"])
    assert names(url=f"{here}/lightstreamer") == ["own"]
    assert names(url=f"{here}/other/page") == ["deep", "own"]
    assert names(url=f"{elsewhere}/") == ["foreign"]
    assert {"deep", "foreign", "own"} <= set(names())
    assert app.error("cookies", server="prices", url="not a url")["code"] == "bad_request"
    lightstreamer.cut()
    [bind, *_] = wait_until(lambda: lightstreamer.requests("bind_session"))
    assert bind.headers["cookie"] == "own=1"


@pytest.mark.parametrize("transport", ["WS-POLLING", "HTTP-STREAMING"])
def test_cookies_and_extra_headers(lightstreamer, start_prices, transport):
    lightstreamer.configure(set_cookie="node=7; Path=/")
    prices = start_prices(forcedTransport=transport, cookies=["preset=1"], httpExtraHeaders={"X-Desk": "fx"})
    check_it_works(lightstreamer, prices)
    first, *later = lightstreamer.arrivals()
    assert (first.headers["cookie"], first.headers["x-desk"]) == ("preset=1", "fx")
    assert later
    for arrival in later:
        assert sorted(arrival.headers["cookie"].split("; ")) == ["node=7", "preset=1"]
        assert arrival.headers["x-desk"] == "fx"


def test_a_cookie_from_the_upgrade_comes_back_in_recovery(lightstreamer, start_prices):
    lightstreamer.configure(set_cookie="node=7")
    start_prices()
    lightstreamer.cut()
    [bind, *_] = wait_until(lambda: lightstreamer.requests("bind_session"))
    assert bind.headers["cookie"] == "node=7"


def test_extra_headers_on_session_creation_only(lightstreamer, start_prices):
    options = {"httpExtraHeaders": {"X-Desk": "fx"}, "httpExtraHeadersOnSessionCreationOnly": True}
    check_it_works(lightstreamer, start_prices(forcedTransport="HTTP-STREAMING", **options))
    assert [a.path for a in lightstreamer.arrivals() if "x-desk" in a.headers] == ["/lightstreamer/create_session.txt"]


@pytest.fixture
def proxy(background, lightstreamer):
    proxy = background.host(ForwardProxy, lightstreamer.port, "desk", "p@ss:word")
    yield proxy, proxy.start()
    proxy.stop()


@pytest.mark.parametrize("transport", ["WS-STREAMING", "HTTP-STREAMING"])
@pytest.mark.parametrize("scheme", ["http", "socks5"])
def test_through_a_proxy(lightstreamer, start_prices, proxy, scheme, transport):
    server, port = proxy
    login = {"proxyUser": "desk", "proxyPassword": "p@ss:word"}
    check_it_works(
        lightstreamer, start_prices(forcedTransport=transport, proxy=f"{scheme}://127.0.0.1:{port}", **login)
    )
    assert server.admitted > 0


def test_a_refused_proxy_login_is_named_and_never_bypassed(lightstreamer, start_prices, proxy):
    prices = start_prices(proxy=f"http://desk:wrong-secret@127.0.0.1:{proxy[1]}", wait=False)
    error = wait_until(lambda: prices.app().status("prices").get("error"))
    assert "proxy" in error["message"].lower()
    assert "wrong-secret" not in error["message"] + prices.log
    assert not lightstreamer.arrivals()


@pytest.mark.parametrize("transport", ["WS-STREAMING", "HTTP-STREAMING"])
def test_tls(start_lightstreamer, start_prices, folder, transport):
    context, certificate = self_signed(folder)
    secure = start_lightstreamer(tls=context)
    check_it_works(secure, start_prices(address=secure.address, caFile=certificate, forcedTransport=transport))


@pytest.mark.parametrize("fault", ["untrusted", "other name"])
def test_a_bad_certificate_is_refused_and_retried(start_lightstreamer, start_prices, folder, fault):
    context, certificate = self_signed(folder, "DNS:other.invalid" if fault == "other name" else "IP:127.0.0.1")
    secure = start_lightstreamer(tls=context)
    app = start_prices(address=secure.address, caFile=None if fault == "untrusted" else certificate, wait=False).app()
    app.ok("watch")
    for event in app.events(2, "state", lambda event: event.get("retryIn") is not None and event.get("error")):
        assert "certificate" in event["error"]["message"]
    assert not secure.arrivals() and not app.seen("state", state="failed")


def test_a_control_link_never_downgrades_tls(start_lightstreamer, start_prices, folder):
    context, certificate = self_signed(folder)
    secure = start_lightstreamer(tls=context)
    plain_port = secure.listen()
    secure.configure(control_link=f"http://127.0.0.1:{plain_port}")
    prices = start_prices(address=secure.address, caFile=certificate, forcedTransport="HTTP-STREAMING", wait=False)
    app = prices.app()
    app.ok("watch")
    app.event("state", lambda event: event.get("error") or event["detail"] == "CONNECTED:HTTP-STREAMING")
    assert {arrival.port for arrival in secure.arrivals()} == {secure.port}
