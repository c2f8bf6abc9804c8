import contextlib

import pytest
from door_setup import plan_door
from harness.fake_systemd import FakeSystemd


@pytest.fixture
def lightstreamer(start_lightstreamer):
    return start_lightstreamer(one_session_per_user=False)


@pytest.fixture(params=[False, True], ids=["plain", "tls"])
def tls(request):
    return request.param


@pytest.fixture
def open_door(lightstreamer, start_daemon, folder):
    """`open_door(top, http, tls=…, systemd=…, **options of "prices")` returns a `Door` whose daemon runs."""
    with contextlib.ExitStack() as cleanup:

        def start(top="", http="", *, tls=False, systemd=False, **options):
            door, config = plan_door(folder, cleanup, lightstreamer.address, tls, top, http, **options)
            if systemd:
                door.daemon = cleanup.enter_context(contextlib.closing(FakeSystemd(folder, config)))
                door.daemon.start()
            else:
                door.daemon = start_daemon(config)
            watcher = door.daemon.app()
            watcher.ok("watch")
            watcher.event("state", server="prices", state="connected")
            watcher.close()
            return door

        yield start


@pytest.fixture
def door(open_door):
    return open_door()
