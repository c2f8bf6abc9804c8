"""TCP ports for programs that must be told theirs."""

import contextlib
import itertools
import os
import socket

# Below those that the kernel hands out, and apart for each pytest worker, so that nobody takes one before it is used.
_WORKER = int(os.environ.get("PYTEST_XDIST_WORKER", "gw0").removeprefix("gw"))
_OFFSETS = itertools.count(os.getpid() * 37)


def free_port() -> int:
    while True:
        port = 20000 + _WORKER % 12 * 1000 + next(_OFFSETS) % 1000
        with contextlib.suppress(OSError), socket.create_server(("127.0.0.1", port)):
            return port
