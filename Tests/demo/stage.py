"""What the demos have in common."""

import contextlib
import signal
import subprocess
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path

from harness import PATIENCE, Line, clean_environment


@contextlib.contextmanager
def child(*command: str) -> Iterator[subprocess.Popen[str]]:
    """In a session of its own, so that Ctrl-C reaches only the demo, which then ends it."""
    with subprocess.Popen(
        command,
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        encoding="utf-8",
        env=clean_environment(),
        start_new_session=True,
    ) as process:
        try:
            yield process
        finally:
            process.terminate()


def describe(event: Line) -> str:
    if event["event"] == "message":
        return f"{event['channel']}  {event['name']}: {event['data']}"
    return "  ".join([event["item"], *(f"{name}={value}" for name, value in event["fields"].items())])


def say(text: str) -> None:
    print(f"\n{text}", flush=True)


def show_command(rtctl: list[str], command: str) -> None:
    print(f"$ rtctl {command}", flush=True)
    subprocess.run([*rtctl, *command.split()], check=True, timeout=PATIENCE)


def perform(demo: Callable[[contextlib.ExitStack, Path], None]) -> None:
    """Gives it a folder, and cleans up after it however it ends."""
    for number in (signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, signal.default_int_handler)
    with contextlib.suppress(KeyboardInterrupt), contextlib.ExitStack() as cleanup:
        demo(cleanup, Path(cleanup.enter_context(tempfile.TemporaryDirectory(prefix="rtproxy-demo-"))))
    say("Stopped everything and removed the demo's files.")
