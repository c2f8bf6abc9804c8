"""Starts programs on the vendor's SDK or on ours, and drives `sdk_program.py`."""

import json
import os
import subprocess
import sys
import tempfile
import textwrap
import threading
from collections import defaultdict
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from harness import ROOT, clean_environment, wait_until

HERE = Path(__file__).parent
PROGRAM = HERE / "sdk_program.py"
CONNECTED = "CONNECTED:WS-STREAMING"
WILL_RETRY = "DISCONNECTED:WILL-RETRY"


def ig_python() -> Path:
    """It has trading-ig and version 1.0 of the vendor's SDK, where the tests' own has 2.x."""
    python = Path(os.environ.get("RTPROXY_IG_PYTHON", ROOT / ".venv-ig/bin/python"))
    assert python.exists(), f"{python} is missing: run `make venv-ig`, or set RTPROXY_IG_PYTHON"
    return python


def environment(extra: Mapping[str, str] | None = None) -> dict[str, str]:
    return clean_environment({"PYTHONPATH": str(ROOT / "clients/python/src"), "RTPROXY_SERVER": "", **(extra or {})})


def runner(socket: Path, server: str | None = "prices", python: Path | str = sys.executable) -> list[str | Path]:
    return [python, "-m", "rtproxy.run", "--socket", socket, *(["--server", server] if server else [])]


class Program:
    """Its lines of output are JSON lists, which begin with a source and a thread."""

    def __init__(self, command: Sequence[str | Path], address: str = "http://127.0.0.1:1") -> None:
        self.address = address
        self.calls: dict[str, list[list[Any]]] = defaultdict(list)
        self.listener_threads: set[int] = set()
        self._log = tempfile.NamedTemporaryFile()
        self.process = subprocess.Popen(
            command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=self._log, text=True, env=environment()
        )
        self._reader = threading.Thread(target=self._read, daemon=True)
        self._reader.start()

    def _read(self) -> None:
        for source, thread, *words in map(json.loads, self.process.stdout or ()):
            if source != "results":
                self.listener_threads.add(thread)
            self.calls[source].append(words)

    @property
    def log(self) -> str:
        return Path(self._log.name).read_text()

    def close(self) -> None:
        self.process.kill()
        self._reader.join()
        self.process.communicate()
        print(self.log, end="", file=sys.stderr)
        self._log.close()

    def _ask(self, how: str, code: str) -> Any:
        results, count = self.calls["results"], len(self.calls["results"])
        print(json.dumps([how, code]), file=self.process.stdin, flush=True)
        return wait_until(lambda: results[count:], f"the result of {code}")[0][0]

    def run(self, code: str) -> None:
        assert (result := self._ask("exec", textwrap.dedent(code))) is None, result

    def ask(self, *expressions: str) -> list[Any]:
        """Their values, or "raises NAME". They are kept among the calls, as "answers"."""
        values = [self._ask("eval", expression) for expression in expressions]
        self.calls["answers"] += map(list, zip(expressions, values, strict=True))
        return values

    def heard(self, source: str, *start: object) -> list[list[Any]]:
        return [call for call in list(self.calls[source]) if call[: len(start)] == list(start)]

    def wait(self, source: str, *start: object, times: int = 1) -> None:
        try:
            wait_until(lambda: len(self.heard(source, *start)) >= times)
        except AssertionError:
            raise AssertionError(f"{source} did not hear {start} {times} times: {self.calls[source][-20:]}") from None

    def wait_for_updates(self, source: str, count: int) -> list[dict[str, Any]]:
        self.wait(source, "onItemUpdate", times=count)
        return [update for _, update in self.heard(source, "onItemUpdate")]

    def statuses(self) -> list[str]:
        return [status for _, status in self.heard("client", "onStatusChange")]

    def make_client(self, adapter_set: str = "LAB") -> None:
        self.run(f"client = LightstreamerClient({self.address!r}, {adapter_set!r})")
        self.run("client.connectionDetails.setUser('own'); client.connectionDetails.setPassword('pw')")
        # The vendor's SDK also takes the first as its timeout for connecting, which a busy machine must not meet.
        self.run("client.connectionOptions.setRetryDelay(60_000); client.connectionOptions.setStalledTimeout(60_000)")
        self.run("client.addListener(Recorder('client'))")

    def connect(self) -> None:
        self.make_client()
        self.run("client.connect()")
        self.wait("client", "onStatusChange", CONNECTED)

    def subscribe(self, name: str, mode: str, items: object, fields: object, **settings: object) -> None:
        """`name` becomes its variable and the source of its calls. `Selector="x"` stands for `setSelector("x")`."""
        self.run(f"{name} = Subscription({mode!r}, {items!r}, {fields!r}); {name}.addListener(Recorder({name!r}))")
        for setting, value in settings.items():
            self.run(f"{name}.set{setting}({value!r})")
        self.run(f"client.subscribe({name})")

    def unsubscribe(self, name: str) -> None:
        count = len(self.heard(name, "onUnsubscription"))
        self.run(f"client.unsubscribe({name})")
        self.wait(name, "onUnsubscription", times=count + 1)
