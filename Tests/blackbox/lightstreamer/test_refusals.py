"""What has worked is asked for again, and a refusal says what it is about."""

import re

import pytest
from harness import wait_until
from harness.tables import command, distinct, merge, story, subscription_error
from lightstreamer_steps import STREAMS, adds


def upstream_code(event):
    return ((event.get("error") or {}).get("upstream") or {}).get("code")


@pytest.mark.parametrize("code", [66, 68, -3, 21])
@pytest.mark.parametrize("subscribe", [merge, distinct])
def test_a_subscription_that_has_worked_is_stale_while_it_is_refused(lightstreamer, prices, subscribe, code):
    app = prices.app()
    sub, other = subscribe(app, "item", snapshot=False), merge(app, "other")
    lightstreamer.configure(item_errors={"item": (code, "Not now")})
    lightstreamer.lose_sessions()
    refusal = app.event("subscription", upstream_code, sub=sub)
    assert (refusal["state"], upstream_code(refusal)) == ("stale", code)
    app.event("subscription", sub=other, state="live")
    wait_until(lambda: len(adds(lightstreamer, "item")) >= 3, "another try")

    lightstreamer.configure(item_errors={})
    assert "error" not in app.event("subscription", sub=sub, state="live")
    lightstreamer.publish("item", n="1")
    app.event("update", sub=sub)
    assert story(app, sub) == ["live", "stale", "gap", "live", "1"]
    assert len(adds(lightstreamer, "item")) < 10


def test_a_restart_does_not_end_the_retries(lightstreamer, start_managed):
    manager = start_managed()
    app = manager.app()
    merge(app)
    lightstreamer.configure(item_errors={"item": (-3, "Not now")})
    lightstreamer.lose_sessions()
    assert app.event("subscription", upstream_code)["state"] == "stale"
    manager.restart()
    asked = len(adds(lightstreamer))
    wait_until(lambda: len(adds(lightstreamer)) > asked, "another try")
    lightstreamer.configure(item_errors={})
    assert app.event("subscription", lambda event: event["state"] in ("live", "failed"))["state"] == "live"


def test_a_rows_second_level_comes_back_too(lightstreamer, prices):
    lightstreamer.publish("book", key="k", command="ADD")
    lightstreamer.publish("k", n="1")
    app = prices.app()
    command(app, secondLevelFields=["n"])
    app.event("update", lambda update: update["fields"]["n"] == "1")
    lightstreamer.configure(item_errors={"k": (66, "Not now")})
    lightstreamer.lose_sessions()
    wait_until(lambda: len(adds(lightstreamer, "k")) >= 3, "another try")
    lightstreamer.configure(item_errors={})
    lightstreamer.publish("k", n="2")
    app.event("update", lambda update: update["fields"]["n"] == "2")


@pytest.mark.parametrize("code", [-3, 21, 24])
def test_a_subscription_refused_the_first_time_fails_at_once(lightstreamer, prices, code):
    lightstreamer.configure(item_errors={"item": (code, "No")})
    assert subscription_error(prices.app(), items=["item"], fields=["n"])["upstream"]["code"] == code
    assert len(adds(lightstreamer)) == 1


@pytest.mark.parametrize("code", [-10, 0, 2, 60])
def test_a_login_that_has_worked_is_tried_again(lightstreamer, start_prices, code):
    app = start_prices(user="alice", password="pw").app()
    app.ok("watch")
    sub = merge(app, snapshot=False)
    lightstreamer.configure(refuse_sessions=(code, "Maintenance"))
    lightstreamer.lose_sessions()
    assert app.event("state", lambda event: upstream_code(event) == code)["state"] != "failed"
    app.event("subscription", lambda event: upstream_code(event) == code, sub=sub, state="stale")
    lightstreamer.configure(refuse_sessions=None)
    app.event("subscription", sub=sub, state="live")
    assert story(app, sub) == ["live", "stale", "gap", "live"]


def test_a_login_that_worked_before_a_restart_is_tried_again(lightstreamer, start_managed):
    manager = start_managed()
    app = manager.app()
    merge(app)
    manager.restart()
    app.ok("watch")
    lightstreamer.configure(refuse_sessions=(-10, "Maintenance"))
    lightstreamer.lose_sessions()
    assert app.event("state", lambda event: upstream_code(event) == -10)["state"] != "failed"
    lightstreamer.configure(refuse_sessions=None)
    app.event("subscription", state="live")


@pytest.mark.parametrize("code", [35, -8])
def test_being_ousted_fails_at_once(lightstreamer, prices, code):
    lightstreamer.end(code, "Logged in elsewhere")
    assert upstream_code(prices.wait_for_state("prices", "failed")) == code
    assert len(lightstreamer.requests("create_session")) == 1


def test_a_password_that_has_turned_wrong_fails_at_once(lightstreamer, start_prices):
    prices = start_prices(user="alice", password="pw")
    lightstreamer.configure(passwords={"alice": "changed"})
    lightstreamer.lose_sessions()
    assert upstream_code(prices.wait_for_state("prices", "failed")) == 1
    assert len(lightstreamer.requests("create_session")) == 2


@pytest.mark.parametrize("transport", STREAMS)
@pytest.mark.parametrize(("culprit", "position"), [("bad7", 7), ("denied", 0), ("denied", 9)])
def test_the_one_refused_item_of_ten_is_named(lightstreamer, start_prices, transport, culprit, position):
    lightstreamer.configure(item_errors={"denied": (-3, "Not entitled")})
    items = [culprit if n == position else f"good{n}" for n in range(10)]
    error = subscription_error(start_prices(forcedTransport=transport).app(), items=items, fields=["n"])
    assert culprit in error["message"] and "good" not in error["message"]
    assert len(adds(lightstreamer)) <= 9
    wait_until(lambda: not lightstreamer.subscriptions(), "the trial subscriptions to go")


def test_a_refused_field_is_blamed_on_no_item(lightstreamer, prices):
    error = subscription_error(prices.app(), items=[f"good{n}" for n in range(10)], fields=["n", "bad"])
    assert error["upstream"]["code"] == 23 and "good" not in error["message"]


def test_packing_backs_off_when_the_quota_counts_items(lightstreamer, start_prices):
    lightstreamer.configure(max_items=10, add_seconds=0)
    app = start_prices(maxSubscriptions=10).app()
    subs = [merge(app, f"i{n}", live=False) for n in range(9)]
    app.events(9, "update")
    for n in range(9, 14):
        if sub := app.request("subscribe", server="prices", items=[f"i{n}"], fields=["n"]).get("sub"):
            app.event("subscription", lambda event: event["state"] in ("live", "failed"), sub=sub)
    packs = [add for add in adds(lightstreamer) if " " in add["group"]]
    assert packs and max(sum(0 <= later.time - add.time < 1 for later in packs) for add in packs) <= 5
    for n, sub in enumerate(subs):
        lightstreamer.publish(f"i{n}", n="1")
        app.event("update", sub=sub, fields={"n": "1"})


@pytest.mark.parametrize("transport", STREAMS)
def test_a_debug_log_shows_requests_and_lines_without_secrets(lightstreamer, start_prices, transport):
    lightstreamer.configure(set_cookie="node=SECRET-set")
    secrets = {"password": "SECRET &word", "cookies": ["c=SECRET-c"], "httpExtraHeaders": {"X-Key": "SECRET-header"}}
    prices = start_prices('logLevel = "debug"', user="alice", forcedTransport=transport, **secrets)
    app = prices.app()
    merge(app)
    lightstreamer.publish("item", n="4711")
    app.event("update", fields={"n": "4711"})
    lightstreamer.configure(refuse_recovery=True)
    lightstreamer.cut()
    app.event("gap")
    assert prices.stop() == 0
    for shown in ("create_session", "LS_user=alice", "CONOK,", "LS_group=item", r"U,\d+,1,4711", "LS_recovery_from="):
        assert re.search(shown, prices.log), shown
    assert not [secret for secret in ("SECRET", *lightstreamer.session_ids()) if secret in prices.log]
