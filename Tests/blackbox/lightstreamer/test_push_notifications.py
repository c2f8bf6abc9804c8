"""The mpn.* operations."""

import json

import pytest
from harness import wait_until
from harness.tables import settle

DEVICE = {"platform": "Google", "appId": "com.example", "deviceToken": "SECRET-token"}
ALERT = {"items": ["item1"], "fields": ["bid"], "notificationFormat": {"text": "${bid} & more"}}


def mpn(app, action, **keys):
    return app.ok(f"mpn.{action}", server="prices", **keys)


def listed(app, **keys):
    return {entry["subscriptionId"]: entry["status"] for entry in mpn(app, "list", **keys)["subscriptions"]}


@pytest.mark.parametrize("transport", ["WS-STREAMING", "HTTP-POLLING"])
def test_a_subscriptions_life(lightstreamer, start_prices, transport):
    prices = start_prices(forcedTransport=transport)
    app = prices.app()
    device = mpn(app, "register", **DEVICE)["deviceId"]
    app.event("mpn", deviceId=device, status="REGISTERED")

    alert = mpn(app, "subscribe", trigger="${bid} > 5", maxFrequency=0.5, **ALERT)["subscriptionId"]
    found = mpn(app, "find", subscriptionId=alert)["subscription"]
    assert (found["status"], found["group"], found["trigger"]) == ("SUBSCRIBED", "item1", "${bid} > 5")
    assert json.loads(lightstreamer.requests(op="activate")[0]["PN_notificationFormat"]) == ALERT["notificationFormat"]

    lightstreamer.set_mpn_status(alert, "TRIGGERED")
    app.event("mpn", subscriptionId=alert, status="TRIGGERED")
    mpn(app, "modify", subscriptionId=alert, trigger="")
    assert mpn(app, "find", subscriptionId=alert)["subscription"]["trigger"] is None

    mpn(app, "resetBadge")
    assert lightstreamer.requests(op="reset_badge", PN_deviceId=device)
    mpn(app, "unsubscribe", subscriptionId=alert)
    app.event("mpn", subscriptionId=alert, status="UNKNOWN")
    assert mpn(app, "find", subscriptionId=alert)["subscription"] is None
    assert "SECRET" not in json.dumps(app.history) + prices.log


def test_coalescing_and_filters(lightstreamer, prices):
    app = prices.app()
    mpn(app, "register", **DEVICE)
    first, same, other = (mpn(app, "subscribe", coalescing=c, **ALERT)["subscriptionId"] for c in (True, True, False))
    assert first == same != other
    lightstreamer.set_mpn_status(other, "TRIGGERED")
    app.event("mpn", status="TRIGGERED")
    assert listed(app, filter="triggered") == {other: "TRIGGERED"}
    mpn(app, "unsubscribe", filter="TRIGGERED")
    assert listed(app) == {first: "SUBSCRIBED"}
    mpn(app, "unsubscribe", filter="ALL")
    assert listed(app) == {}


def test_a_suspended_device_comes_back_with_a_new_token(lightstreamer, prices):
    app = prices.app()
    device = mpn(app, "register", **DEVICE)["deviceId"]
    lightstreamer.set_mpn_status(device, "SUSPENDED")
    app.event("mpn", deviceId=device, status="SUSPENDED")
    assert app.error("mpn.subscribe", server="prices", **ALERT)["upstream"]["code"] == 48
    renewed = mpn(app, "register", **DEVICE | {"deviceToken": "new", "previousDeviceToken": DEVICE["deviceToken"]})
    assert renewed["deviceId"] == device
    mpn(app, "subscribe", **ALERT)


def test_subscriptions_outlive_the_session_and_the_daemon(lightstreamer, start_prices):
    app = start_prices().app()
    mpn(app, "register", **DEVICE)
    alert = mpn(app, "subscribe", **ALERT)["subscriptionId"]
    lightstreamer.lose_sessions()
    wait_until(lambda: len(lightstreamer.requests(op="register")) == 2)
    assert listed(app) == {alert: "SUBSCRIBED"}

    lightstreamer.configure(one_session_per_user=False)
    other = start_prices().app()
    mpn(other, "register", **DEVICE)
    assert listed(other) == {alert: "SUBSCRIBED"}


def test_refusals_leave_the_session_alone(lightstreamer, prices):
    app = prices.app()
    assert "register it first" in app.error("mpn.list", server="prices")["message"]
    lightstreamer.configure(mpn_enabled=False)
    assert app.error("mpn.register", server="prices", **DEVICE)["upstream"]["code"] == 40
    lightstreamer.configure(mpn_enabled=True)
    mpn(app, "register", **DEVICE)
    assert app.error("mpn.subscribe", server="prices", **ALERT | {"items": ["bad1"]})["upstream"]["code"] == 21
    assert app.error("mpn.unsubscribe", server="prices", subscriptionId="nobody")["upstream"]["code"] == 46
    settle(app)
    assert len(lightstreamer.arrivals()) == 1


def test_rtctl_mpn(prices):
    def rtctl(*words):
        result = prices.rtctl("mpn", "prices", *words)
        assert result.returncode == 0, result.stderr
        return json.loads(result.stdout)

    rtctl("register", "platform=Apple", "appId=com.example", "deviceToken=0123")
    alert = rtctl("subscribe", "items=item1,item2", "fields=bid", 'notificationFormat={"a":1}')["subscriptionId"]
    [entry] = rtctl("list")["subscriptions"]
    assert (entry["subscriptionId"], entry["group"]) == (alert, "item1 item2")
