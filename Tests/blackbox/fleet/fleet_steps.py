"""Steps that several tests of the fleet take."""

import contextlib
import json
import threading
from collections.abc import Callable, Iterator

from harness import App, Line, wait_until
from harness.fake_systemd import FakeSystemd
from harness.fleet import Member
from harness.vendors import SERVER, Vendor


def listening(vendor: Vendor, *members: Member) -> list[App]:
    """An app on each member, with a stream that has delivered."""
    apps = [member.app() for member in members]
    for app in apps:
        vendor.subscribe(app)
    assert_all_get(vendor, apps, "first")
    return apps


def text_of(event: Line) -> str | None:
    text: str | None = event.get("fields", {}).get("text") or event.get("data")
    return text


def assert_all_get(vendor: Vendor, apps: list[App], text: str) -> None:
    vendor.publish(text)
    for app in apps:
        app.take(lambda line: text_of(line) == text, f"the event {text!r}")


def story(app: App) -> list[str]:
    """The states, gaps and texts that the app has read, without repeats of a state."""
    words: list[str] = []
    for event in app.seen():
        if event["event"] == "subscription":
            if event["state"] != "pending" and words[-1:] != [event["state"]]:
                words.append(event["state"])
        elif event["event"] in ("gap", "update", "message"):
            words.append(text_of(event) or event["event"])
    return words


def wait_for_return(*apps: App) -> None:
    """Waits for each app's `stale`, and for the `live` after it."""
    for app in apps:
        stale = app.event("subscription", state="stale")
        wait_for_live(app, after=stale)


def wait_for_live(app: App, after: Line) -> None:
    earlier = {id(line) for line in app.history[: next(n for n, line in enumerate(app.history) if line is after)]}
    app.event("subscription", lambda event: id(event) not in earlier, state="live")


class Ticker:
    """Calls `publish` with 0, 1, 2, … on a thread, from the start of a `with` block to its end."""

    def __init__(self, publish: Callable[[int], None]) -> None:
        self.count = 0
        self._publish = publish
        self._done = threading.Event()
        self._thread = threading.Thread(target=self._run)

    def __enter__(self) -> "Ticker":
        self._thread.start()
        self.let_some_pass()
        return self

    def __exit__(self, *_: object) -> None:
        self._done.set()
        self._thread.join()

    def let_some_pass(self) -> None:
        goal = self.count + 10
        wait_until(lambda: self.count >= goal, "more events")

    def _run(self) -> None:
        while not self._done.wait(0.02):
            self._publish(self.count)
            self.count += 1


def findings(member: Member) -> dict[tuple[str, str], str]:
    """Those of `doctor` that are not ok, by check."""
    result = member.rtctl("doctor", "--json")
    found = [finding for finding in map(json.loads, result.stdout.splitlines()) if finding["result"] != "ok"]
    assert result.returncode == any(finding["result"] == "problem" for finding in found)
    assert all(finding["advice"] for finding in found)
    return {(finding["check"], finding["result"]): finding["message"] for finding in found}


def revision(member: Member, server: str = SERVER) -> int:
    number: int = next(entry for entry in member.ask("fleet")["servers"] if entry["name"] == server)["revision"]
    return number


def move(by: Member, to: Member, server: str = SERVER) -> None:
    assert by.ask("fleet-move", server=server, member=to.name)["leader"] == to.name


@contextlib.contextmanager
def under_systemd(member: Member) -> Iterator[FakeSystemd]:
    """Runs a planned member so that it can restart with a hand-over."""
    with contextlib.closing(FakeSystemd(member.folder, member.config_path.read_text())) as manager:
        manager.start()
        yield manager
