"""An `add` takes as long as the server's adapter does, and a repeat meanwhile gets `ERROR,68`."""

import pytest
from harness import wait_until
from harness.tables import merge, settle, story
from lightstreamer_steps import STREAMS, adds


@pytest.fixture(autouse=True)
def slow_items(lightstreamer):
    names = ["slow", "denied", *(f"slow{n}" for n in range(4))]
    lightstreamer.configure(slow_items=dict.fromkeys(names, 1.5), item_errors={"denied": (-3, "Not entitled")})


def ask(lightstreamer, app, item):
    """Subscribes, and waits until the adapter has the request in hand."""
    sub = merge(app, item, live=False)
    wait_until(lambda: adds(lightstreamer, item))
    return sub


def outcome(app, sub):
    return app.event("subscription", lambda event: event["state"] in ("live", "failed"), sub=sub)


def assert_granted(lightstreamer, app, sub, item="slow"):
    assert outcome(app, sub)["state"] == "live"
    app.event("update", sub=sub)
    lightstreamer.publish(item, n="1")
    app.event("update", sub=sub, fields={"n": "1"})
    assert len(app.seen("update", sub=sub)) == 2
    wait_until(lambda: len(lightstreamer.subscriptions(item)) == 1)


@pytest.mark.parametrize("transport", STREAMS)
def test_a_cut_while_the_adapter_grants(lightstreamer, start_prices, transport):
    app = start_prices(forcedTransport=transport).app()
    sub = ask(lightstreamer, app, "slow")
    lightstreamer.cut()
    assert_granted(lightstreamer, app, sub)


@pytest.mark.parametrize("transport", STREAMS)
def test_a_cut_while_the_adapter_refuses(lightstreamer, start_prices, transport):
    app = start_prices(forcedTransport=transport).app()
    sub = ask(lightstreamer, app, "denied")
    lightstreamer.cut()
    assert outcome(app, sub)["error"]["upstream"]["code"] == -3
    assert app.status("prices")["upstreamSubscriptions"] == 0


@pytest.mark.parametrize("transport", STREAMS)
def test_a_restart_while_the_adapter_works(lightstreamer, start_managed, transport):
    lightstreamer.configure(slow_items={"slow": 4, "denied": 4})
    manager = start_managed(forcedTransport=transport)
    app = manager.app()
    denied, granted = ask(lightstreamer, app, "denied"), merge(app, "slow", live=False)
    manager.restart()
    assert_granted(lightstreamer, app, granted)
    assert outcome(app, denied)["error"]["upstream"]["code"] == -3


def test_an_adapter_slower_than_the_http_timeout_fails_nothing_in_its_batch(lightstreamer, start_prices):
    app = start_prices(forcedTransport="HTTP-STREAMING", connectTimeout=1, retryDelay=0.1).app()
    subs = [ask(lightstreamer, app, "slow0"), *(merge(app, f"slow{n}", live=False) for n in (1, 2, 3))]
    send = app.post("send", server="prices", data="order")
    for n, sub in enumerate(subs):
        assert_granted(lightstreamer, app, sub, f"slow{n}")
    assert app.reply(send)["ok"] and lightstreamer.messages() == ["order"]


@pytest.mark.parametrize("transport", STREAMS)
@pytest.mark.parametrize("item", ["slow", "denied"])
def test_leaving_while_the_adapter_works_frees_the_place(lightstreamer, start_prices, transport, item):
    lightstreamer.configure(max_subscriptions=1)
    app = start_prices(forcedTransport=transport, maxSubscriptions=1).app()
    sub = ask(lightstreamer, app, item)
    lightstreamer.cut()
    app.ok("unsubscribe", sub=sub)
    sub = merge(app, "other", snapshot=False)
    lightstreamer.publish("other", n="1")
    app.event("update", sub=sub)
    settle(app)
    assert story(app, sub)[-2:] == ["live", "1"] and lightstreamer.peak_subscriptions() == 1
