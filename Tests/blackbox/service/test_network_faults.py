"""Whatever stands between the daemon and a server, it names the cause and keeps trying."""

import datetime
import socket
import ssl

import pytest
import trustme
from harness import wait_until
from harness.faulty_relay import HTTPProxy, SOCKS4Proxy, SOCKSProxy, fragment, trickle
from service_checks import assert_flowing, await_cause, descriptor_count

TRANSPORTS = pytest.mark.parametrize("transport", ["WS-STREAMING", "HTTP-STREAMING"])


def address_of(relay, scheme="http"):
    return f"{scheme}://127.0.0.1:{relay.port}"


@TRANSPORTS
def test_large_messages_go_both_ways_over_tls(start_prices, start_secure, trusting, transport):
    server = start_secure()
    server.configure(request_limit=2_000_000)
    app = start_prices(address=server.address, forcedTransport=transport, **trusting).app()
    sub = assert_flowing(app, server)
    large = "0123456789" * 90_000
    server.publish("item1", bid=large)
    app.event("update", sub=sub, fields={"bid": large})
    for request in [app.post("send", server="prices", data=large) for _ in range(6)]:
        assert app.reply(request)["ok"]
    assert server.messages() == [large] * 6


@TRANSPORTS
@pytest.mark.parametrize(
    ("certificate", "cause"),
    [
        ({"not_after": datetime.datetime(2001, 1, 1, tzinfo=datetime.timezone.utc)}, "expired"),
        ({"name": "other.invalid"}, "subject name"),
        ({"issuer": trustme.CA()}, "issuer"),
    ],
    ids=["expired", "wrong-name", "unknown-issuer"],
)
def test_a_bad_certificate_gets_no_request(start_prices, start_secure, trusting, transport, certificate, cause):
    server = start_secure(**certificate)
    daemon = start_prices(address=server.address, forcedTransport=transport, wait=False, **trusting)
    await_cause(daemon, f"certificate.*{cause}")
    assert server.arrivals() == []


def test_a_private_authority_is_not_trusted_by_default(start_prices, start_secure):
    await_cause(start_prices(address=start_secure().address, wait=False), "certificate.*caFile")


def test_a_self_signed_certificate_is_named(start_prices, start_lightstreamer, authority, folder):
    (folder / "self.pem").write_bytes(authority.private_key_pem.bytes() + authority.cert_pem.bytes())
    context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    context.load_cert_chain(folder / "self.pem")
    await_cause(start_prices(address=start_lightstreamer(tls=context).address, wait=False), "self.signed")


def test_tls_to_a_plain_port_is_named(start_prices, lightstreamer):
    await_cause(start_prices(address=lightstreamer.address.replace("http", "https"), wait=False), "TLS handshake")


def test_a_closed_port_is_named(start_prices):
    with socket.socket() as reserved:
        reserved.bind(("127.0.0.1", 0))
        daemon = start_prices(address=f"http://127.0.0.1:{reserved.getsockname()[1]}", wait=False)
        await_cause(daemon, "Connection refused")


@TRANSPORTS
def test_a_byte_at_a_time(start_prices, start_relay, lightstreamer, transport):
    relay = start_relay(lightstreamer.port, trickle)
    assert_flowing(start_prices(address=address_of(relay), forcedTransport=transport).app(), lightstreamer)


def test_fragments_with_pings_between_them(start_prices, start_relay, lightstreamer):
    relay = start_relay(lightstreamer.port, fragment)
    assert_flowing(start_prices(address=address_of(relay), forcedTransport="WS-STREAMING").app(), lightstreamer)
    assert relay.connections == 1


@TRANSPORTS
def test_resets_lose_nothing_and_leak_nothing(start_prices, start_relay, lightstreamer, transport):
    relay = start_relay(lightstreamer.port)
    daemon = start_prices(address=address_of(relay), forcedTransport=transport)
    app = daemon.app()
    sub = assert_flowing(app, lightstreamer)
    before = descriptor_count(daemon.process.pid)
    for _ in range(5):
        relay.reset()
        assert_flowing(app, lightstreamer, sub)
    assert not app.seen("gap")
    wait_until(lambda: descriptor_count(daemon.process.pid) <= before + 1, "the old sockets to close")


def test_a_black_hole_is_left_behind(start_prices, start_relay, lightstreamer):
    relay = start_relay(lightstreamer.port)
    relay.black_hole = True
    daemon = start_prices(address=address_of(relay), connectTimeout="500ms", wait=False)
    wait_until(lambda: relay.connections >= 2, "another attempt")
    relay.black_hole = False
    assert_flowing(daemon.app(), lightstreamer)


@TRANSPORTS
@pytest.mark.parametrize(
    ("answer", "cause"),
    [
        (b"HTTP/1.1 503 Busy\r\nContent-Type: text/html\r\nContent-Length: 6\r\n\r\n<html>", "503"),
        (b"SSH-2.0-OpenSSH_9.2\r\n", "not HTTP"),
        (b"HTTP/1.1 200 OK\r\n" + b"X-Filler: 0123456789\r\n" * 4000, "64 KiB"),
    ],
    ids=["error-page", "other-protocol", "endless-headers"],
)
def test_a_wrong_answer_is_named_and_outlived(start_prices, start_relay, lightstreamer, transport, answer, cause):
    relay = start_relay(lightstreamer.port, answer=answer)
    daemon = start_prices(address=address_of(relay), forcedTransport=transport, wait=False)
    await_cause(daemon, cause)
    relay.answer = None
    relay.reset()
    assert_flowing(daemon.app(), lightstreamer)


@TRANSPORTS
def test_credentials_never_follow_a_redirect(start_prices, start_relay, lightstreamer, transport):
    answer = f"HTTP/1.1 307 Moved\r\nLocation: {lightstreamer.address}/\r\nContent-Length: 0\r\n\r\n"
    relay = start_relay(answer=answer.encode())
    daemon = start_prices(address=address_of(relay), forcedTransport=transport, user="a", password="b", wait=False)
    await_cause(daemon, "307")
    assert lightstreamer.arrivals() == []


def test_a_frame_past_the_limit_is_named(start_prices, lightstreamer):
    daemon = start_prices('maxFrameSize = "64KiB"', forcedTransport="WS-STREAMING")
    watcher = daemon.app()
    watcher.ok("watch")
    lightstreamer.inject("NOOP," + "x" * 100_000)
    watcher.event("state", lambda event: "maxFrameSize" in str(event.get("error")))


@TRANSPORTS
@pytest.mark.parametrize("secure", [False, True], ids=["plain", "tls"])
@pytest.mark.parametrize(("kind", "scheme"), [(HTTPProxy, "http"), (SOCKSProxy, "socks5h"), (SOCKS4Proxy, "socks4")])
def test_through_a_proxy(
    start_prices, start_relay, start_secure, lightstreamer, trusting, kind, scheme, secure, transport
):
    server = start_secure() if secure else lightstreamer
    proxy = start_relay(server.port, "me:p@ss/%41", kind=kind)
    login = {"proxy": address_of(proxy, scheme), "proxyUser": "me", "proxyPassword": "p@ss/%41"}
    daemon = start_prices(address=server.address, forcedTransport=transport, **login, **trusting)
    assert_flowing(daemon.app(), server)
    assert set(proxy.asked) == {server.port}


@TRANSPORTS
@pytest.mark.parametrize(("kind", "scheme"), [(HTTPProxy, "http"), (SOCKSProxy, "socks5h"), (SOCKS4Proxy, "socks4")])
def test_a_refused_proxy_login_is_named(start_prices, start_relay, lightstreamer, kind, scheme, transport):
    proxy = start_relay(lightstreamer.port, "me:right", kind=kind)
    url = f"{scheme}://you:hunter2@127.0.0.1:{proxy.port}"
    daemon = start_prices('logLevel = "debug"', proxy=url, forcedTransport=transport, wait=False)
    await_cause(daemon, "proxy refused")
    assert "hunter2" not in daemon.log + daemon.rtctl("status", "--json").stdout
    assert lightstreamer.arrivals() == []


@pytest.mark.parametrize(("scheme", "host"), [("socks4", "127.0.0.1"), ("socks4a", "localhost")])
def test_socks4a_leaves_the_name_to_the_proxy(start_prices, start_relay, lightstreamer, scheme, host):
    proxy = start_relay(lightstreamer.port, "", kind=SOCKS4Proxy)
    daemon = start_prices(address=f"http://localhost:{lightstreamer.port}", proxy=address_of(proxy, scheme))
    assert_flowing(daemon.app(), lightstreamer)
    assert proxy.hosts == {host}


def test_an_unknown_name_is_named(start_prices, machine_faults):
    await_cause(
        start_prices(address="http://absent.invalid", env=machine_faults, wait=False), "resolve.*absent.invalid"
    )


def test_a_resolver_that_hangs_blocks_neither_apps_nor_the_stop(start_prices, machine_faults):
    daemon = start_prices(address="http://hangs.invalid", connectTimeout="200ms", env=machine_faults, wait=False)
    await_cause(daemon, ".")
    daemon.app().ok("ping")
    assert daemon.stop() == 0
