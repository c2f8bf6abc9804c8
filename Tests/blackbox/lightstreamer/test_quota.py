"""maxSubscriptions: many apps within a broker's cap."""

import pytest
from harness import wait_until
from harness.tables import command, distinct, merge, numbers, settle, story, subscription_error


@pytest.fixture
def capped(lightstreamer, start_prices):
    def start(cap, **options):
        lightstreamer.configure(max_subscriptions=cap)
        caps.append(cap)
        return start_prices(maxSubscriptions=cap, **options)

    caps = []
    yield start
    assert lightstreamer.peak_subscriptions() <= caps[0]


def test_a_hundred_apps_fit_in_forty_and_miss_no_state(lightstreamer, capped):
    prices = capped(40)
    apps, subs, latest = [], [], []
    for number in range(100):
        lightstreamer.publish(f"i{number}", n="0")
        apps.append(prices.app())
        subs.append(merge(apps[-1], f"i{number}"))
        latest.append(0)
        for busy in range(number % 7, number + 1, 7):
            latest[busy] += 1
            lightstreamer.publish(f"i{busy}", n=str(latest[busy]))
    for app, sub, last in zip(apps, subs, latest, strict=True):
        app.event("update", fields={"n": str(last)})
        app.barrier()
        assert story(app, sub) == ["live", *map(str, range(last + 1))]
        assert len(app.seen("update", snapshot=True)) == 1

    for app in apps:
        app.close()
    wait_until(lambda: not lightstreamer.subscriptions())


def test_a_bad_item_fails_only_its_app(lightstreamer, capped):
    prices = capped(3)
    lightstreamer.hold_requests()
    items = [f"bad{n}" if n % 5 == 3 else f"good{n}" for n in range(15)]
    apps = {item: prices.app() for item in items}
    for item, app in apps.items():
        merge(app, item, live=False)
    lightstreamer.resume()
    for item, app in apps.items():
        if item.startswith("bad"):
            assert app.event("subscription", state="failed")["error"]["upstream"]["code"] == 21
        else:
            lightstreamer.publish(item, n="1")
            app.event("update", fields={"n": "1"})


def test_items_with_different_fields_are_packed_too(lightstreamer, capped):
    prices = capped(4)
    for number in range(12):
        fields = ("bid", "bid ask")[number % 2]
        lightstreamer.publish(f"i{number}", bid="1", ask="2")
        app = prices.app()
        merge(app, f"i{number}", fields)
        assert list(app.event("update")["fields"]) == fields.split()


def test_packing_frees_places_for_streams(lightstreamer, capped):
    app = capped(5).app()
    for number in range(5):
        merge(app, f"i{number}", snapshot=False)
    subs = [distinct(app, f"trades{number}") for number in range(3)]
    for number, sub in enumerate(subs):
        lightstreamer.publish(f"trades{number}", n=str(number))
        settle(app)
        assert numbers(app.seen("update", sub=sub)) == [number]


def test_what_cannot_fit_gets_limit_until_a_lingering_stream_gives_way(capped):
    app = capped(2, linger=600).app()
    first = distinct(app, "a")
    distinct(app, "b")
    for mode in ("DISTINCT", "MERGE"):
        error = subscription_error(app, items=["c"], fields=["n"], mode=mode)
        assert error["code"] == "limit" and "2 subscriptions" in error["message"]
    app.ok("unsubscribe", sub=first)
    distinct(app, "c")


def test_the_cap_holds_in_a_new_session(lightstreamer, capped):
    app = capped(3).app()
    for number in range(10):
        merge(app, f"i{number}", live=False)
    app.events(10, "update")
    lightstreamer.lose_sessions()
    assert len({update["item"] for update in app.events(10, "update", snapshot=True)}) == 10


def test_a_broker_that_refuses_mixed_item_types(lightstreamer, capped):
    lightstreamer.configure(one_item_type=True)
    prices = capped(6)
    kinds = [("MARKET", "BID OFFER"), ("MARKET", "BID"), ("CHART", "LTV"), ("ACCOUNT", "PNL")]
    for number, (kind, fields) in enumerate(kinds * 10):
        merge(prices.app(), f"{kind}:{number}", fields)


def test_every_app_may_want_fields_of_its_own(lightstreamer, capped):
    prices = capped(5)
    for number in range(20):
        lightstreamer.publish(f"i{number}", {f"f{number}": "1"})
        app = prices.app()
        merge(app, f"i{number}", f"f{number}")
        assert app.event("update")["fields"] == {f"f{number}": "1"}


def test_second_levels_are_packed_too(lightstreamer, capped):
    for number in range(60):
        lightstreamer.publish(f"k{number}", n=str(number))
        lightstreamer.publish("book", key=f"k{number}", command="ADD")
    app = capped(5).app()
    command(app, secondLevelFields=["n"])
    assert sorted(numbers(app.events(60, "update", lambda update: update["fields"]["n"]))) == list(range(60))


def test_an_item_that_went_bad_while_packed_holds_up_only_its_app(lightstreamer, capped):
    prices = capped(3)
    apps = [prices.app() for _ in range(12)]
    for number, app in enumerate(apps):
        merge(app, f"i{number}")
    lightstreamer.configure(item_errors={"i4": (-3, "Expired contract")})
    lightstreamer.lose_sessions()
    unlucky = apps.pop(4)
    unlucky.event("subscription", lambda event: "Expired" in event.get("error", {}).get("message", ""), state="stale")
    for number in range(12):
        lightstreamer.publish(f"i{number}", n="1")
    for app in apps:
        app.event("update", fields={"n": "1"})
    lightstreamer.configure(item_errors={})
    unlucky.event("update", fields={"n": "1"})
