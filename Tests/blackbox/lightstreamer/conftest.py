import contextlib

import pytest
from harness.fake_systemd import FakeSystemd
from harness.vendors import table_for


@pytest.fixture
def start_managed(lightstreamer, folder):
    """Like `start_prices`, under a `FakeSystemd`, whose `restart` hands over to a new process."""
    with contextlib.ExitStack() as cleanup:

        def start(**options):
            config = table_for("lightstreamer", lightstreamer.address, "prices", **options)
            manager = cleanup.enter_context(contextlib.closing(FakeSystemd(folder, config)))
            manager.start()
            return manager

        yield start
