"""Streams with nothing to say: `staleAfter`, and a cursor before the first event."""

import pytest
from harness.tables import merge
from harness.vendors import SERVER


def states(app):
    return [e.get("reason") or e.get("state") or "event" for e in app.seen() if e.get("state") != "pending"]


def test_a_quiet_subscription_is_stale_until_an_event_comes(start_daemon, upstream):
    daemon = start_daemon(upstream.table())
    app, patient = daemon.app(), daemon.app()
    upstream.subscribe(patient)
    upstream.subscribe(app, staleAfter="200ms")
    app.event("subscription", state="stale", reason="quiet")
    upstream.assert_delivers(app)
    app.event("subscription", state="stale", reason="quiet")
    assert states(app) == ["live", "quiet", "live", "event", "quiet"]
    patient.barrier()
    assert states(patient) == ["live", "event"]
    assert not app.status(SERVER)["stale"]


@pytest.mark.parametrize("duration", [0, -1, "soon", True])
def test_stale_after_must_be_a_duration(prices, duration):
    error = prices.app().error("subscribe", server="prices", items=["a"], fields=["n"], staleAfter=duration)
    assert (error["code"], "staleAfter" in error["message"]) == ("bad_request", True)


def test_an_app_that_is_redeployed_before_its_first_event_misses_nothing(start_daemon, upstream):
    daemon = start_daemon(upstream.table())
    with daemon.app() as first:
        upstream.subscribe(first)
        cursor = first.seen("subscription", state="live")[0]["cursor"]
    with daemon.app() as witness:
        upstream.subscribe(witness)
        upstream.assert_delivers(witness, "confirmation")
    second = daemon.app()
    upstream.subscribe(second, since=cursor)
    second.barrier()
    assert states(second) == ["live", "event"]


def test_a_table_of_current_values_has_no_cursor(prices):
    app = prices.app()
    merge(app)
    assert "cursor" not in app.seen("subscription", state="live")[0]
