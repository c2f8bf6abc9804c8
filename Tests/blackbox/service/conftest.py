import contextlib
import ssl
import subprocess
import tempfile
from pathlib import Path

import pytest
import trustme
from harness.fake_systemd import FakeSystemd
from harness.faulty_relay import Relay


@pytest.fixture
def start_relay(background):
    with contextlib.ExitStack() as cleanup:

        def start(*arguments, kind=Relay, **options):
            relay = background.host(kind, *arguments, **options)
            relay.start()
            cleanup.callback(relay.stop)
            return relay

        yield start


@pytest.fixture
def systemd(folder):
    """`systemd(toml)` returns a `FakeSystemd` whose daemon has not started."""
    with contextlib.ExitStack() as cleanup:

        def make(config="", **options):
            manager = FakeSystemd(Path(tempfile.mkdtemp(dir=folder)), config, **options)
            return cleanup.enter_context(contextlib.closing(manager))

        yield make


@pytest.fixture(scope="session")
def authority():
    return trustme.CA()


@pytest.fixture
def start_secure(start_lightstreamer, authority):
    """A stand-in with TLS. Keyword arguments are those of trustme's `issue_cert`."""

    def start(name="127.0.0.1", issuer=authority, **options):
        context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
        issuer.issue_cert(name, **options).configure_cert(context)
        return start_lightstreamer(tls=context)

    return start


@pytest.fixture
def trusting(authority):
    """Options for `start_prices` that make it trust `authority`."""
    return {"caFile": "ca.pem", "files": {"ca.pem": authority.cert_pem.bytes().decode()}}


@pytest.fixture(scope="session")
def machine_faults(tmp_path_factory):
    """The environment that preloads machine_faults.c."""
    library = tmp_path_factory.mktemp("preload") / "faults.so"
    subprocess.run(["cc", "-shared", "-fPIC", "-o", library, Path(__file__).with_name("machine_faults.c")], check=True)
    return {"LD_PRELOAD": str(library)}
