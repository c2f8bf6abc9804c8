"""What apps hold at a server whose session a reload replaces."""

import pytest
from harness import vendors, wait_until
from harness.vendors import SERVER

DEVICE = {"platform": "Google", "appId": "com.example", "deviceToken": "token"}


@pytest.mark.parametrize("protocol", ["lightstreamer"])
def test_a_push_watch_outlasts_a_change_of_account_and_the_devices_do_not(upstream, start_daemon):
    daemon = start_daemon(upstream.table(user="first-user"))
    daemon.wait_for_state(SERVER)
    watcher, admin = daemon.app(), daemon.app()
    watcher.ok("mpn.watch", server=SERVER)
    device = admin.ok("mpn.register", server=SERVER, **DEVICE)["deviceId"]
    daemon.reload_with("first-user", "second-user")
    watcher.event("mpn", deviceId=device, status="UNKNOWN")
    daemon.wait_for_state(SERVER)
    device = admin.ok("mpn.register", server=SERVER, **DEVICE)["deviceId"]
    upstream.server.set_mpn_status(device, "SUSPENDED")
    watcher.event("mpn", deviceId=device, status="SUSPENDED")


@pytest.mark.parametrize("protocol", ["ably"])
def test_a_presence_member_fails_when_the_server_moves(upstream, start_daemon):
    daemon = start_daemon(upstream.table())
    app = daemon.app()
    app.ok("presence", server=SERVER, channel="room", action="enter", member="bot")
    with vendors.running("ably") as other:
        daemon.reload_with(upstream.server.address, other.server.address)
        app.event("membership", member="bot", state="failed")
        wait_until(lambda: not upstream.server.members("room"))
