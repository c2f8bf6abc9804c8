import contextlib
import tempfile
from pathlib import Path

import pytest
from harness.fake_systemd import FakeSystemd
from harness.ports import free_port

pytest.register_assert_rewrite("relay_setup")
from relay_setup import EVERYTHING, Pair, Wire, door, relay_table, wait_for_state  # noqa: E402


@pytest.fixture
def start(start_daemon, folder):
    """`start(toml)` is `start_daemon`. With `systemd=True` the daemon's `restart` hands over to a new process."""
    with contextlib.ExitStack() as cleanup:

        def start(config, systemd=False, **options):
            if not systemd:
                return start_daemon(config, **options)
            manager = FakeSystemd(Path(tempfile.mkdtemp(dir=folder)), config)
            cleanup.enter_context(contextlib.closing(manager)).start()
            return manager

        yield start


@pytest.fixture
def start_pair(upstream, start, background):
    """`hub` and `relay` are options of the server "feed", and `hub_top` and `relay_top` TOML for the top of a file."""
    with contextlib.ExitStack() as cleanup:

        def start_pair(hub=None, relay=None, hub_top="", relay_top="", systemd=False, state="connected"):
            port = free_port()
            wire = background.host(Wire, port)
            wire.start()
            cleanup.callback(wire.stop)
            table = upstream.table(**{"allow": [EVERYTHING]} | (hub or {}))
            pair = Pair(
                start(f"{hub_top}\n{door(port)}{table}", systemd),
                start(f"{relay_top}\n{relay_table(wire.port, **relay or {})}", systemd),
                wire,
            )
            if state:
                wait_for_state(pair.relay, state)
            return pair

        yield start_pair


@pytest.fixture
def pair(start_pair):
    return start_pair()


@pytest.fixture
def vendor(upstream):
    """The stand-in itself."""
    return upstream.server
