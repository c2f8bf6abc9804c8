"""Where the binaries are, and how they are run."""

import os
import re
import subprocess
from collections.abc import Mapping
from pathlib import Path

from harness.waiting import PATIENCE

ROOT = Path(__file__).resolve().parents[3]
RECORDINGS = ROOT / "Tests" / "Recordings"

_SERVICE_MANAGER_VARIABLES = ("NOTIFY_SOCKET", "JOURNAL_STREAM", "CREDENTIALS_DIRECTORY")


def binary(name: str) -> str:
    path = ROOT / os.environ.get("RTPROXY_BIN", ".build/debug") / name
    if not path.exists():
        raise FileNotFoundError(f"{path} is missing: build it, or set RTPROXY_BIN to its folder")
    return str(path)


def clean_environment(extra: Mapping[str, str] | None = None) -> dict[str, str]:
    """This process's environment, less whatever would lead a child away from the test's servers."""
    kept = {
        name: value
        for name, value in os.environ.items()
        if not name.lower().endswith("_proxy")
        and not name.startswith(("LISTEN_", "WATCHDOG_", "RTPROXY_SOCKET"))
        and name not in _SERVICE_MANAGER_VARIABLES
    }
    return kept | dict(extra or {})


def resident_bytes(pid: int, measure: str) -> int:
    """Now with "VmRSS", or at their peak with "VmHWM"."""
    return int(re.findall(rf"{measure}:\s*(\d+) kB", Path(f"/proc/{pid}/status").read_text())[0]) * 1024


def run(
    name: str,
    *arguments: object,
    stdin: str = "",
    env: Mapping[str, str] | None = None,
    timeout: float = PATIENCE,
) -> subprocess.CompletedProcess[str]:
    """Runs one of our binaries to its end, capturing its output."""
    return subprocess.run(
        [binary(name), *map(str, arguments)],
        input=stdin,
        capture_output=True,
        encoding="utf-8",
        env=clean_environment(env),
        timeout=timeout,
        check=False,
    )
