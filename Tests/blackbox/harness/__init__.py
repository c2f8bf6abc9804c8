"""Drives the real binaries from outside. The fixtures that use it are in conftest.py."""

from harness.app import App, Line
from harness.daemon import Daemon
from harness.programs import RECORDINGS, ROOT, binary, clean_environment, run
from harness.toml import server_table, stream_table
from harness.waiting import PATIENCE, wait_until

__all__ = [
    "PATIENCE",
    "RECORDINGS",
    "ROOT",
    "App",
    "Daemon",
    "Line",
    "binary",
    "clean_environment",
    "run",
    "server_table",
    "stream_table",
    "wait_until",
]
