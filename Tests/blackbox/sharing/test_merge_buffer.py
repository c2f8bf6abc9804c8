"""The daemon's own pacing keeps what `bufferSize` tells the server to keep."""

import pytest
from harness.tables import merge, numbered, numbers


@pytest.mark.parametrize("size", [10, "unlimited"])
def test_updates_that_arrive_together_are_not_conflated(lightstreamer, prices, size):
    lightstreamer.publish("item", n="0")
    # The neighbour makes the server send each burst at once.
    merge(prices.app(), bufferSize=size)
    app = prices.app()
    merge(app, bufferSize=size, maxFrequency=20)
    app.event("update")
    lightstreamer.publish_all("item", numbered(1, 4))
    app.event("update", fields={"n": "3"})
    assert numbers(app.seen("update")) == [0, 1, 2, 3]
