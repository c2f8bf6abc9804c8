"""The limits at their real sizes and for every protocol: just under, just over and far over."""

import contextlib
import json
import resource
import socket

import pytest
from budget import MIB, capped
from harness import wait_until
from harness.tables import command, settle
from harness.vendors import SERVER, table_for


@pytest.fixture
def closed_address():
    with socket.socket() as reserved:
        reserved.bind(("127.0.0.1", 0))
        yield f"http://127.0.0.1:{reserved.getsockname()[1]}"


def refusals_among(app, request, count):
    """Writes a request many times over, and returns the errors that have come by then."""
    before = len(app.history)
    line = json.dumps(request) + "\n"
    batch = max(1, min(1000, MIB // len(line)))
    for start in range(0, count, batch):
        app.write(line * min(batch, count - start))
        app.barrier()
    return [reply["error"]["code"] for reply in app.history[before:] if reply.get("ok") is False]


def test_an_upstream_frame(upstream, start_daemon):
    daemon = start_daemon(f'clientBuffer = "32MiB"\n{upstream.table()}')
    app = daemon.app()
    app.ok("watch")
    upstream.subscribe(app)
    with capped(daemon, 200):
        upstream.assert_delivers(app, "x" * (16 * MIB - 1000))
        upstream.publish("y" * (16 * MIB + 1))
        app.event("state", lambda event: "maxFrameSize" in str(event.get("error")))
        # Asking for the same frame again would fail for ever.
        app.event("gap")
    wait_until(lambda: app.status(SERVER)["state"] == "connected")
    upstream.subscribe(app, "other")
    upstream.assert_delivers(app, stream="other")


def test_a_frame_far_past_the_limit_is_not_collected(upstream, start_daemon):
    daemon = start_daemon(f'maxFrameSize = "256KiB"\n{upstream.table()}')
    app = daemon.app()
    app.ok("watch")
    upstream.subscribe(app)
    with capped(daemon, 6):
        upstream.publish("y" * 20 * MIB)
        app.event("state", lambda event: "maxFrameSize" in str(event.get("error")))


@pytest.mark.parametrize(("size", "fitting", "far"), [(1, 10_000, 5000), (40_000, 410, 500)], ids=["count", "bytes"])
def test_waiting_sends(upstream, start_daemon, closed_address, size, fitting, far):
    daemon = start_daemon(table_for(upstream.protocol, closed_address))
    app = daemon.app()
    request = upstream.send_request("x" * size) | {"queue": True, "timeout": 600}
    with capped(daemon, 64):
        assert refusals_among(app, request, fitting) == []
        refused = refusals_among(app, request, far)
    assert set(refused) == {"limit"}
    waiting = app.status(SERVER)["waitingSends"]
    assert waiting == fitting + far - len(refused)
    assert waiting <= min(10_000, 16 * MIB // size)


def test_connections_of_one_user(start_daemon):
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    if hard < 12_000:
        pytest.skip("needs a hard limit of 12,000 descriptors")
    daemon = start_daemon()
    first = daemon.app()
    with contextlib.ExitStack() as cleanup, capped(daemon, 48):
        resource.setrlimit(resource.RLIMIT_NOFILE, (hard, hard))
        cleanup.callback(resource.setrlimit, resource.RLIMIT_NOFILE, (soft, hard))
        for _ in range(9_998):
            cleanup.enter_context(socket.socket(socket.AF_UNIX)).connect(str(daemon.socket_path))
        daemon.app().barrier()
        for _ in range(2000):
            with daemon.app() as extra:
                assert [line["error"]["code"] for line in extra.read_to_end()] == ["limit"]
        assert first.ok("status")["clients"] == 10_000
    wait_until(lambda: first.ok("status")["clients"] == 2)


@pytest.mark.parametrize(
    ("size", "fitting", "far"), [(1, 1_000_000, 200_000), (100_000, 1750, 2500)], ids=["count", "bytes"]
)
def test_a_command_table(prices, lightstreamer, size, fitting, far):
    owner, observer = prices.app(), prices.app()
    sub = command(owner)

    def add_rows(start, stop):
        batch = max(1, MIB // (size + 100))
        for first in range(start, stop, batch):
            rows = (f"U,1,1,k{n}|ADD|{'x' * size}" for n in range(first, min(first + batch, stop)))
            lightstreamer.inject("\r\n".join(rows))
            settle(observer)

    with capped(prices, 480):
        add_rows(0, fitting)
        assert observer.status("prices")["subscriptions"] == 1
        add_rows(fitting, fitting + far)
        assert owner.event("subscription", sub=sub, state="failed")["error"]["code"] == "limit"


def test_subscriptions_far_past_the_limit(start_prices):
    daemon = start_prices("maxSubscriptionsPerConnection = 100")
    request = {"op": "subscribe", "server": "prices", "items": ["i"], "fields": ["n"]}
    with capped(daemon, 6):
        assert refusals_among(daemon.app(), request, 3100) == ["limit"] * 3000


def test_requests_that_wait_for_values(start_prices, lightstreamer):
    lightstreamer.configure(send_snapshots=False)
    daemon = start_prices("maxSubscriptionsPerConnection = 100")
    request = {"op": "get", "server": "prices", "items": ["i"], "fields": ["key"], "mode": "COMMAND", "timeout": 600}
    lightstreamer.hold_requests()
    with capped(daemon, 6):
        assert refusals_among(daemon.app(), request, 5100) == ["limit"] * 5000


def test_many_items_with_the_most_fields(prices):
    app = prices.app()
    items, fields = [f"i{n}" for n in range(500)], [f"f{n}" for n in range(1000)]
    with capped(prices, 32):
        app.subscribe("prices", items=items, fields=fields)
        assert all(len(update["fields"]) == 1000 for update in app.events(500, "update"))


@pytest.mark.parametrize("protocol", ["databridges"])
def test_the_names_that_an_app_once_asked_to_register(upstream, start_daemon):
    daemon = start_daemon(upstream.table())
    app = daemon.app()
    with capped(daemon, 6):
        for n in range(200):
            assert app.error("register", server=SERVER, function=f"{n}{'f' * 50_000}")["code"] == "bad_request"


def test_watching_again_and_again_costs_nothing(prices):
    app = prices.app()
    with capped(prices, 4):
        assert refusals_among(app, {"op": "watch"}, 3000) == []
    app.drain()
    app.ok("disconnect", server="prices")
    app.event("state", state="closed")
    assert not app.drain("state", state="closed")
