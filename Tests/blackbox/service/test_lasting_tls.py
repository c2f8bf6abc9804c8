"""What libcurl keeps from one request to the next must not outlast its use."""

import trustme
from service_checks import assert_flowing, await_cause


def test_a_corrected_ca_file_takes_effect(start_prices, start_secure, trusting):
    server = start_secure()
    wrong = {"ca.pem": trustme.CA().cert_pem.bytes().decode()}
    daemon = start_prices(address=server.address, caFile="ca.pem", files=wrong, wait=False)
    await_cause(daemon, "certificate")
    (daemon.config_path.parent / "ca.pem").write_text(trusting["files"]["ca.pem"])
    assert_flowing(daemon.app(), server)
