"""A request that is still open when a reload withdraws its grant."""

import os

import pytest
from harness import vendors, wait_until
from harness.users import NOBODY, as_nobody

pytestmark = pytest.mark.skipif(os.geteuid() != 0, reason="only root can connect as another user")


def rules(*grants):
    return [{"user": NOBODY, "grant": list(grants)}]


def connect_as_nobody(daemon):
    for path in (daemon.folder.parent, daemon.folder):
        path.chmod(0o755)
    with as_nobody():
        return daemon.app()


def refuse_connections(upstream):
    if upstream.protocol == "lightstreamer":
        upstream.server.configure(down=True)
    elif upstream.protocol == "ably":
        upstream.server.faults.refuse_sockets = True
    else:
        upstream.server.auth_status = 503


def test_a_send_that_waits_for_the_server_is_forbidden_and_an_administrators_waits_on(upstream, start_daemon):
    refuse_connections(upstream)
    daemon = start_daemon(upstream.table(allow=rules("send")))
    app, admin = connect_as_nobody(daemon), daemon.app()
    request = upstream.send_request("BUY") | {"queue": True, "timeout": 3600}
    send = app.post(**request)
    admin.post(**request)
    wait_until(lambda: admin.status(vendors.SERVER)["waitingSends"] == 2)
    daemon.reload_with('["send"]', '["subscribe"]')
    assert app.reply(send)["error"]["code"] == "forbidden"
    assert admin.status(vendors.SERVER)["waitingSends"] == 1


def test_the_waiting_send_of_an_app_that_has_left_is_dropped(upstream, start_daemon):
    refuse_connections(upstream)
    daemon = start_daemon(upstream.table(allow=rules("send")))
    admin = daemon.app()
    with connect_as_nobody(daemon) as app:
        app.post(**upstream.send_request("BUY"), queue=True, timeout=3600)
        app.barrier()
    wait_until(lambda: admin.ok("status")["clients"] == 1)
    assert admin.status(vendors.SERVER)["waitingSends"] == 1
    daemon.reload_with('["send"]', '["subscribe"]')
    assert admin.status(vendors.SERVER)["waitingSends"] == 0


@pytest.mark.parametrize("protocol", ["ably"])
def test_a_history_that_the_app_has_yet_to_read_ends(upstream, start_daemon):
    daemon = start_daemon('clientBuffer = "64KiB"\n' + upstream.table(allow=rules("subscribe")))
    daemon.wait_for_state(vendors.SERVER)
    for _ in range(500):
        upstream.publish("x" * 3000)
    app = connect_as_nobody(daemon)
    history = app.post("history", server=vendors.SERVER, channel="news", limit=500)
    admin = daemon.app()
    wait_until(lambda: admin.ok("status")["buffered"] > 0)
    daemon.reload_with('["subscribe"]', '["send"]')
    reply = app.reply(history)
    assert reply["error"]["code"] == "forbidden"
    assert 0 < reply["count"] < 500
