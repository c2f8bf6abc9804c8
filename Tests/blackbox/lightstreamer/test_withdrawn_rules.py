"""An app gets `mpn` events only while a rule allows it."""

import os

import pytest
from harness import App
from harness.users import NOBODY, as_nobody
from harness.vendors import table_for

DEVICE = {"platform": "Google", "appId": "com.example", "deviceToken": "token"}
# Each way to get `mpn` events, and the grant that it needs.
WAYS = [("mpn.watch", {}, "subscribe"), ("mpn.register", DEVICE, "send")]

pytestmark = pytest.mark.skipif(os.geteuid() != 0, reason="only root can connect as another user")


def rules(*grants):
    return [{"user": NOBODY, "grant": list(grants)}] if grants else []


def connect_as_nobody(manager, folder):
    folder.chmod(0o755)
    manager.socket_path.chmod(0o666)
    with as_nobody():
        return App(manager.socket_path)


@pytest.mark.parametrize("restart", ["never", "before the reload", "in place of the reload"])
@pytest.mark.parametrize(("op", "keys", "grant"), WAYS, ids=[way[0] for way in WAYS])
def test_an_app_that_loses_its_grant_is_disconnected(lightstreamer, start_managed, folder, op, keys, grant, restart):
    manager = start_managed(allow=rules("subscribe", "send"))
    admin = manager.app()
    admin.ok("watch", server="prices")
    admin.event("state", state="connected")
    device = admin.ok("mpn.register", server="prices", **DEVICE)["deviceId"]

    def allow(*grants):
        manager.config_path.write_text(
            table_for("lightstreamer", lightstreamer.address, "prices", allow=rules(*grants))
        )

    with connect_as_nobody(manager, folder) as app, connect_as_nobody(manager, folder) as bystander:
        app.ok(op, server="prices", **keys)
        bystander.barrier()
        allow(grant)
        admin.ok("reload")
        if restart == "before the reload":
            manager.restart()
        lightstreamer.set_mpn_status(device, "SUSPENDED")
        app.event("mpn", status="SUSPENDED")
        app.drain("mpn")
        admin.event("mpn", status="SUSPENDED")
        admin.drain("mpn")

        allow()
        if restart == "in place of the reload":
            manager.restart()
        else:
            admin.ok("reload")
        lightstreamer.set_mpn_status(device, "ACTIVE")
        admin.event("mpn", status="REGISTERED")
        assert [line for line in app.read_to_end() if line.get("event") == "mpn"] == []
        bystander.barrier()


def test_an_app_whose_registration_was_refused_holds_nothing(lightstreamer, start_managed, folder):
    manager = start_managed(allow=rules("subscribe", "send"))
    admin = manager.app()
    admin.ok("watch", server="prices")
    admin.event("state", state="connected")
    with connect_as_nobody(manager, folder) as app:
        lightstreamer.configure(mpn_enabled=False)
        assert app.error("mpn.register", server="prices", **DEVICE)["code"] == "refused"
        lightstreamer.configure(mpn_enabled=True)
        admin.ok("mpn.register", server="prices", **DEVICE)
        table = table_for("lightstreamer", lightstreamer.address, "prices", allow=rules("subscribe"))
        manager.config_path.write_text(table)
        admin.ok("reload")
        app.barrier()
        assert app.seen("mpn") == []
