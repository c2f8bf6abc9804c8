"""Apps with other fields on the same MERGE items come to share one stream of each."""

import random

from harness import wait_until
from harness.tables import distinct, merge, numbers, settle, story, subscription_error


def streams(lightstreamer):
    return sum(len(subscription.items) for subscription in lightstreamer.subscriptions())


def test_twenty_apps_on_a_hundred_items_cost_a_hundred_streams_and_notice_nothing(prices, lightstreamer):
    dice, names = random.Random(1), [f"i{n}" for n in range(1, 100)]
    apps = [prices.app() for _ in range(20)]
    subs = [merge(app, " ".join(["i0", *dice.sample(names, 29)]), f"n own{k}") for k, app in enumerate(apps)]
    assert streams(lightstreamer) == 600
    published = []

    def publish_and_count():
        published.append(len(published) + 1)
        lightstreamer.publish("i0", n=str(published[-1]))
        settle(apps[0])
        return streams(lightstreamer) <= 100

    wait_until(publish_and_count)
    publish_and_count()
    for app, sub in zip(apps, subs, strict=True):
        assert numbers(app.drain("update", snapshot=False)) == published
        assert [word for word in story(app, sub) if word in ("live", "stale", "gap")] == ["live"]
    requests = len(lightstreamer.requests("control", op="add"))
    assert requests <= 23
    late = prices.app()
    merge(late, "i0", "own3 own7 n")
    assert numbers([late.event("update")]) == published[-1:]
    assert len(lightstreamer.requests("control", op="add")) == requests


def test_a_server_that_refuses_the_merge_leaves_every_app_as_it_was(prices, lightstreamer):
    lightstreamer.configure(max_items=2)
    apps = [prices.app(), prices.app()]
    subs = [merge(apps[0], "item", "n"), merge(apps[1], "item", "n m")]
    wait_until(lambda: len(lightstreamer.requests("control", op="add")) == 3)
    settle(apps[0])
    lightstreamer.publish("item", n="1")
    for app, sub in zip(apps, subs, strict=True):
        app.event("update", snapshot=False)
        assert story(app, sub) == ["live", "update", "1"]


def test_a_wrong_mode_fails_alone_whether_the_server_is_away_or_the_stream_lingers(prices, lightstreamer):
    lightstreamer.configure(item_modes={"trades": "DISTINCT"})
    wrong, right = prices.app(), prices.app()
    wrong.ok("disconnect", server="prices")
    prices.wait_for_state("prices", "closed")
    early = merge(wrong, "trades", live=False)
    distinct(right, live=False)
    wrong.ok("connect", server="prices")
    assert wrong.event("subscription", sub=early, state="failed")["error"]["code"] == "refused"
    cursor = right.event("subscription", state="live")["cursor"]
    settle(right)
    right.close()
    wait_until(lambda: wrong.status("prices")["subscriptions"] == 0)
    lightstreamer.publish("trades", n="1")
    assert subscription_error(wrong, items=["trades"], fields=["n"])["code"] == "refused"
    back = prices.app()
    assert story(back, distinct(back, since=cursor)) == ["live", "1"]


def test_an_accepted_mode_takes_over_from_a_lingering_stream_and_is_not_left_silent(prices, lightstreamer):
    with prices.app() as first:
        distinct(first, "item")
    app = prices.app()
    wait_until(lambda: app.status("prices")["subscriptions"] == 0)
    merge(app)
    lightstreamer.publish("item", n="1")
    app.event("update", fields={"n": "1"})
