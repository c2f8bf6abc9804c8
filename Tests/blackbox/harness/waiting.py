"""Waiting on conditions."""

import os
import time
from collections.abc import Callable
from typing import TypeVar

T = TypeVar("T")

# Seconds. Only a failing test waits this long, so it is sized for an overloaded machine.
PATIENCE = float(os.environ.get("RTPROXY_TEST_PATIENCE", "40"))


def wait_until(
    condition: Callable[[], T | None], what: str = "", timeout: float = PATIENCE, longest_pause: float = 0.05
) -> T:
    """Polls until `condition` returns something true, and returns that."""
    deadline = time.monotonic() + timeout
    pause = 0.002
    while not (result := condition()):
        if time.monotonic() > deadline:
            raise AssertionError(f"waited {timeout:g} s in vain for {what or 'the condition'}")
        time.sleep(pause)
        pause = min(pause * 2, longest_pause)
    return result
