"""Apps that are no administrators."""

import contextlib
import os
from collections.abc import Iterator

NOBODY = 65534


@contextlib.contextmanager
def as_nobody() -> Iterator[None]:
    """Connect within this, as root: the kernel tells the daemon the effective user at the time of connecting."""
    os.seteuid(NOBODY)
    try:
        yield
    finally:
        os.seteuid(0)
