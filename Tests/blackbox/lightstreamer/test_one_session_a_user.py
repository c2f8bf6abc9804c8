"""The daemon's own earlier session never locks it out of an account that may have only one."""

import signal

import pytest
from harness import wait_until
from harness.tables import merge
from lightstreamer_steps import STREAMS, TRANSPORTS

LOGINS = {"password": {"password": "pw"}, "command": {"credentialsCommand": ["echo", '{"password":"pw"}']}}


@pytest.fixture(params=LOGINS)
def login(request):
    return LOGINS[request.param]


def await_session(lightstreamer, app, number):
    """Waits until the daemon is connected in its session of that number, and never took the refusals to heart."""

    def is_connected():
        status = app.status("prices")
        assert status["state"] != "failed" and (status.get("retryIn") or 0) < 120, status
        return len(lightstreamer.session_ids()) == number and status["state"] == "connected"

    wait_until(is_connected, f"session {number}", timeout=90)


@pytest.mark.parametrize("transport", TRANSPORTS)
def test_reconnect_outruns_the_adapter(lightstreamer, start_prices, transport):
    lightstreamer.configure(destroy_notice_seconds=0.3)
    app = start_prices(forcedTransport=transport).app()
    for number in range(2, 6):
        app.ok("reconnect", server="prices")
        await_session(lightstreamer, app, number)


def test_disconnect_and_connect(lightstreamer, start_prices, login):
    lightstreamer.configure(destroy_notice_seconds=2)
    app = start_prices(**login).app()
    app.ok("disconnect", server="prices")
    app.ok("connect", server="prices")
    await_session(lightstreamer, app, 2)


def test_the_orphan_of_a_lost_greeting_is_waited_out(lightstreamer, start_prices, login):
    lightstreamer.configure(lose_next_greeting=True)
    app = start_prices(wait=False, **login).app()
    await_session(lightstreamer, app, 2)
    assert len(lightstreamer.requests("create_session")) < 40


def test_a_restart_remembers_that_there_may_be_an_orphan(lightstreamer, start_managed):
    lightstreamer.configure(lose_next_greeting=True, orphan_seconds=5)
    manager = start_managed()
    wait_until(lightstreamer.session_ids)
    manager.restart()
    await_session(lightstreamer, manager.app(), 2)


@pytest.mark.parametrize("transport", STREAMS)
def test_after_a_crash(lightstreamer, start_managed, transport):
    lightstreamer.configure(destroy_notice_seconds=1)
    manager = start_managed(forcedTransport=transport)
    merge(manager.app())
    manager.stop(signal.SIGKILL)
    manager.start()
    await_session(lightstreamer, manager.app(), 2)


def test_after_a_reload_that_needs_a_new_session(lightstreamer, start_prices):
    lightstreamer.configure(destroy_notice_seconds=1)
    prices = start_prices(user="alice", password="old")
    prices.config_path.write_text(prices.config_path.read_text().replace('"old"', '"new"'))
    app = prices.app()
    app.ok("reload")
    await_session(lightstreamer, app, 2)


def test_a_destroy_that_never_arrived(lightstreamer, prices):
    lightstreamer.configure(orphan_seconds=3)
    app = prices.app()
    lightstreamer.silence(deaf=True)
    app.ok("reconnect", server="prices")
    await_session(lightstreamer, app, 2)


def test_someone_elses_session_is_a_first_refusal(lightstreamer, prices, start_prices):
    error = start_prices(wait=False).wait_for_state("prices", "failed")["error"]
    assert error["upstream"]["code"] == -9 and len(lightstreamer.requests("create_session")) == 2
