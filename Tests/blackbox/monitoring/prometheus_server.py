"""Debian's Prometheus, with the shipped rules, scraping one daemon."""

import contextlib
import http.client
import json
import re
import subprocess
import urllib.parse
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from harness import PATIENCE, ROOT, clean_environment, wait_until

SHIPPED = ROOT / "config" / "monitoring"


def program(name: str) -> Path:
    path = ROOT / ".build/prometheus/usr/bin" / name
    if not path.exists():
        raise FileNotFoundError(f"{path} is missing: run `make servers`")
    return path


class Prometheus:
    def __init__(self, address: str) -> None:
        self._address = address

    def ask(self, path: str, parameters: dict[str, str]) -> Any:
        """The `data` of the answer, or None while the server is starting."""
        with contextlib.closing(http.client.HTTPConnection(self._address, timeout=PATIENCE)) as connection:
            connection.request("GET", f"/api/v1/{path}?{urllib.parse.urlencode(parameters)}")
            response = connection.getresponse()
            body = response.read()
        assert response.status in (200, 503), f"{parameters}: {body!r}"
        return json.loads(body)["data"] if response.status == 200 else None

    def query(self, expression: str) -> list[dict[str, str]]:
        """The labels of each series whose value is a number."""
        data = self.ask("query", {"query": expression})
        return [series["metric"] for series in data["result"] if series["value"][1] != "NaN"] if data else []

    def wait_for(self, expression: str) -> list[dict[str, str]]:
        return wait_until(lambda: self.query(expression), f"a result of {expression}")


@contextlib.contextmanager
def scraping(target: str, folder: Path) -> Iterator[Prometheus]:
    configuration = {
        "global": {"scrape_interval": "1s", "evaluation_interval": "200ms"},
        "rule_files": [str(SHIPPED / "alerts.yml")],
        "scrape_configs": [{"job_name": "rtproxy", "static_configs": [{"targets": [target]}]}],
    }
    (folder / "prometheus.yml").write_text(json.dumps(configuration))
    log = folder / "prometheus.log"
    command = [
        str(program("prometheus")),
        f"--config.file={folder}/prometheus.yml",
        f"--storage.tsdb.path={folder}/series",
        "--web.listen-address=127.0.0.1:0",
    ]
    with log.open("w") as output, subprocess.Popen(command, stderr=output, env=clean_environment()) as process:
        try:
            listening = wait_until(lambda: re.search(r'"Listening on" address=(\S+)\n', log.read_text()), "Prometheus")
            yield Prometheus(listening[1])
        finally:
            process.kill()
