"""metricsListen."""

import contextlib
import http.client
import socket

import pytest
from harness.ports import free_port
from prometheus_client.openmetrics.parser import text_string_to_metric_families


def fetch(port, path="/metrics", method="GET"):
    with contextlib.closing(http.client.HTTPConnection("127.0.0.1", port, timeout=40)) as connection:
        connection.request(method, path)
        response = connection.getresponse()
        return response.status, response.read().decode()


def test_prometheus_can_read_it_despite_idle_connections(start_prices):
    port = free_port()
    start_prices(f'metricsListen = "127.0.0.1:{port}"')
    with contextlib.ExitStack() as idle:
        for _ in range(40):
            idle.enter_context(socket.create_connection(("127.0.0.1", port)))
        status, text = fetch(port)
    assert status == 200
    samples = [sample for family in text_string_to_metric_families(text) for sample in family.samples]
    assert all(sample.name.startswith("rtproxy_") for sample in samples)
    assert any(sample.labels.get("server") == "prices" for sample in samples)
    assert fetch(port, method="HEAD") == (200, "")
    assert fetch(port, "/healthz") == (200, "ok\n")
    assert fetch(port, "/other")[0] == 404
    assert fetch(port, method="POST")[0] == 405


def test_a_reload_moves_it_or_leaves_it_where_it_was(start_daemon):
    first = free_port()
    daemon = start_daemon(f'metricsListen = ":{first}"')
    with socket.create_server(("127.0.0.1", 0)) as taken:
        second = taken.getsockname()[1]
        daemon.config_path.write_text(f'metricsListen = ":{second}"')
        assert "already in use" in daemon.app().error("reload")["message"]
        assert fetch(first)[0] == 200
    daemon.app().ok("reload", check=True)
    assert fetch(first)[0] == 200
    daemon.app().ok("reload")
    assert fetch(second)[0] == 200
    with pytest.raises(ConnectionRefusedError):
        fetch(first)
