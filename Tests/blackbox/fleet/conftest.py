import contextlib
import sys
import tempfile
from pathlib import Path

import pytest
from harness import vendors
from harness.etcd import Etcd
from harness.fleet import Fleet
from harness.hosts import LOOPBACK


@pytest.fixture
def start_fleet(folder):
    """`start_fleet(nodes, authority, options of etcd)` returns a `Fleet` with a running etcd and no member yet."""
    with contextlib.ExitStack() as cleanup:

        def start(nodes=1, authority=None, options=(), running=True):
            own = Path(tempfile.mkdtemp(dir=folder))
            etcd = cleanup.enter_context(contextlib.closing(Etcd(own, [LOOPBACK] * nodes, authority, options)))
            if running:
                etcd.start()
            fleet = Fleet(own, etcd, authority)
            cleanup.callback(_show_logs, fleet)
            return cleanup.enter_context(contextlib.closing(fleet))

        yield start


@pytest.fixture
def fleet(start_fleet):
    return start_fleet()


@pytest.fixture
def broker():
    """The Lightstreamer stand-in as a `Vendor`. It allows one session."""
    with vendors.running("lightstreamer") as running:
        yield running


@pytest.fixture
def trio(broker, fleet):
    """Three members that share `broker`. The first one leads."""
    return fleet.form(*[broker.table(shared=True)] * 3)


def _show_logs(fleet):
    for member in fleet.members:
        print(f"--- {member}\n{member.log[-4000:]}", file=sys.stderr)
