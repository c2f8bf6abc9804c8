"""What a reload that withdraws `send` means for apps that have entered presence."""

import os

import pytest
from harness import wait_until
from harness.users import as_nobody
from standins.ably import Refusal

ROOM = dict(server="chat", channel="room")

pytestmark = pytest.mark.skipif(os.geteuid() != 0, reason="only root can connect as another user")


@pytest.fixture
def daemon(start, folder):
    daemon = start(clientId="desk", allow=[{"user": "nobody", "grant": ["subscribe", "send"]}])
    for path in (folder, daemon.folder):
        path.chmod(0o755)
    return daemon


@pytest.fixture
def app(daemon):
    """An app that is no administrator."""
    with as_nobody():
        return daemon.app()


def withdraw_send(daemon):
    daemon.reload_with('"subscribe", "send"', '"subscribe"')


@pytest.mark.parametrize(("entering", "leaving"), [({}, {"member": "desk"}), ({"member": "desk"}, {})])
def test_an_app_that_has_left_stays_connected_however_it_named_its_member(daemon, app, entering, leaving):
    app.ok("presence", **ROOM, action="enter", **entering)
    app.ok("presence", **ROOM, action="leave", **leaving)
    withdraw_send(daemon)
    assert app.error("send", **ROOM, data="a")["code"] == "forbidden"


def test_an_app_whose_member_has_failed_stays_connected(ably, daemon, app):
    app.ok("presence", **ROOM, action="enter")
    ably.fail_channel("room", Refusal(40160, "no capability"))
    app.event("membership", member="desk", state="failed")
    withdraw_send(daemon)
    assert app.error("send", **ROOM, data="a")["code"] == "forbidden"


def test_an_app_that_still_holds_a_member_is_disconnected(ably, daemon, app):
    app.ok("presence", **ROOM, action="enter")
    assert len(ably.members("room")) == 1
    withdraw_send(daemon)
    app.read_to_end()
    wait_until(lambda: not ably.members("room"))
