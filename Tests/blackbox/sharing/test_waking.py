"""Whatever request wakes an on-demand server waits for it."""

import pytest
from harness import vendors

REQUESTS = [
    *[(protocol, "ping", {}) for protocol in vendors.PROTOCOLS],
    ("lightstreamer", "mpn.register", {"platform": "Google", "appId": "com.example", "deviceToken": "token"}),
    ("ably", "presence", {"channel": "room", "action": "enter", "member": "bot"}),
]


@pytest.mark.parametrize(("protocol", "op", "keys"), REQUESTS)
def test_the_first_request_succeeds(upstream, start_daemon, op, keys):
    options = {"queueMessages": False} if upstream.protocol == "ably" else {}
    app = start_daemon(upstream.table(connect="on-demand", **options)).app()
    assert app.status(vendors.SERVER)["state"] == "initialized"
    app.ok(op, server=vendors.SERVER, **keys)
