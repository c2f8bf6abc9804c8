"""Where a test's programs run."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Host:
    """`launcher` is the command that starts a program there."""

    address: str
    launcher: tuple[str, ...] = ()


LOOPBACK = Host("127.0.0.1")
