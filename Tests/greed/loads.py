"""Each load sets its scene, yields, and then does its worst. The first subscription at the server is number 1."""

from collections.abc import Callable, Iterator

from harness import Line, wait_until
from standins.ably import Limits

from greed.scene import MIB, Scene

Load = Callable[[Scene], Iterator[None]]

BOOK: Line = {"items": ["book"], "fields": ["key", "command", "qty"], "mode": "COMMAND"}
PRICE: Line = {"items": ["price"], "fields": ["n"]}
EIGHT_FIELDS = [f"f{n}" for n in range(8)]


def _rows(count: int, command: str = "ADD", value: str = "1") -> Iterator[str]:
    return (f"U,1,1,k{n}|{command}|{value}" for n in range(count))


def _open_book(scene: Scene, rows: int) -> None:
    owner = scene.hog()
    owner.ask("subscribe", [BOOK])
    owner.wait_for(1, "snapshot-end")
    scene.inject(_rows(rows))


def pipelined_gets(scene: Scene) -> Iterator[None]:
    _open_book(scene, 60_000)
    yield
    hog = scene.hog()
    hog.ask("get", [BOOK] * 200)
    hog.wait_for(20, "ok")


def waiting_gets(scene: Scene) -> Iterator[None]:
    scene.server.configure(send_snapshots=False)
    hog = scene.hog()
    hog.ask("get", [BOOK | {"timeout": 200}] * 100)
    wait_until(scene.server.subscriptions)
    yield
    scene.inject([*_rows(60_000), "EOS,1,1"])
    hog.wait_for(10, "ok")


def status_requests(scene: Scene) -> Iterator[None]:
    for number in range(10):
        if number == 9:
            yield
        hog = scene.hog()
        hog.ask("subscribe", [PRICE] * 10_000)
        hog.wait_for(10_000, "live", "limit")
    hog.ask("status", [{}] * 2000)
    hog.wait_for(12_000, "ok", "refused")


def recorded_snapshot(scene: Scene) -> Iterator[None]:
    row = {"at": 0, "item": "book", "snapshot": True, "command": "ADD", "fields": {"qty": "x" * 400}}
    scene.add_recording("tape", BOOK, (row | {"key": f"k{n}"} for n in range(200_000)))
    yield
    hog = scene.hog()
    hog.ask("subscribe", [BOOK | {"server": "tape"}])
    hog.wait_for(1, "snapshot-end", "limit")


def group_subscriptions(scene: Scene) -> Iterator[None]:
    scene.server.configure(groups={"all": [f"i{n}" for n in range(10_000)]})
    yield
    hog = scene.hog()
    hog.ask("subscribe", [{"group": "all", "fields": ["n"]}] * 600)
    hog.wait_for(600, "live", "limit")
    hog.wait_for(10_000 * hog.total("live"), "update")


def long_lists(scene: Scene) -> Iterator[None]:
    yield
    hog = scene.hog()
    hog.ask("subscribe", ({"items": [f"i{k}.{n}" for n in range(10_000)], "fields": EIGHT_FIELDS} for k in range(10)))
    hog.wait_for(10, "live", "limit")
    scene.settle()


def paced_tables(scene: Scene) -> Iterator[None]:
    _open_book(scene, 100_000)
    yield
    hog = scene.hog()
    hog.set_reading(False)
    hog.ask("subscribe", [BOOK | {"maxFrequency": 1}] * 150)
    wait_until(lambda: scene.operator.status("prices")["subscriptions"] == 151)
    scene.inject(_rows(3000, "UPDATE", "2"))


def paced_items(scene: Scene) -> Iterator[None]:
    scene.server.configure(groups={"all": [f"i{n}" for n in range(10_000)]})
    yield
    for _ in range(60):
        hog = scene.hog()
        hog.ask("subscribe", [{"group": "all", "fields": ["n"], "maxFrequency": 0.01}])
        hog.wait_for(10_000, "update")
        if len(scene.hogs) > 2:
            scene.dismiss_last_hog()


def large_update(scene: Scene) -> Iterator[None]:
    hog = scene.hog()
    hog.ask("subscribe", [PRICE] * 1000)
    hog.wait_for(1000, "update")
    hog.set_reading(False)
    yield
    scene.inject(["U,1,1," + "x" * MIB])
    hog.set_reading(True)
    hog.wait_for(1100, "update")


def busy_item(scene: Scene) -> Iterator[None]:
    hog = scene.hog()
    hog.ask("subscribe", [PRICE] * 10_000)
    hog.wait_for(10_000, "update", "limit")
    yield
    scene.inject(f"U,1,1,{n}" for n in range(1000))


def field_lists(scene: Scene) -> Iterator[None]:
    yield
    hog = scene.hog()
    hog.ask("subscribe", (PRICE | {"fields": [f"a{n % 100}", f"b{n // 100}"]} for n in range(10_000)))
    hog.wait_for(10_000, "live", "limit")
    wait_until(lambda: scene.operator.status("prices")["upstreamSubscriptions"] == 1, "one stream", timeout=120)


def two_levels(scene: Scene) -> Iterator[None]:
    _open_book(scene, 10_000)
    yield
    hog = scene.hog()
    hog.ask("subscribe", [BOOK | {"secondLevelFields": ["n"]}])
    hog.wait_for(1, "snapshot-end", "limit")
    wait_until(lambda: len(scene.server.subscriptions()) > 10_000, "the second levels", timeout=120)


def new_session(scene: Scene) -> Iterator[None]:
    scene.server.configure(groups={"all": [f"i{n}" for n in range(10_000)]})
    hog = scene.hog()
    hog.ask("subscribe", [{"group": "all", "fields": ["n"]}] * 30)
    hog.wait_for(300_000, "update")
    yield
    scene.server.lose_sessions()
    hog.wait_for(600_000, "update")


def presence_lists(scene: Scene) -> Iterator[None]:
    room: Line = {"server": "chat", "channel": "room"}
    ably, hog = scene.add_ably("chat", Limits(max_members=20_000)), scene.hog()
    hog.ask("subscribe", [room | {"presence": True}])
    hog.wait_for(1, "live")
    for number in range(20_000):
        ably.presence("room", f"m{number}", data="here")
    hog.wait_for(20_000, "presence")
    yield
    hog.ask("presence", [room | {"action": "get"}, room | {"action": "get", "member": "m7"}] * 25)
    hog.wait_for(51, "ok")


def _kept_events(size: int) -> Load:
    def load(scene: Scene) -> Iterator[None]:
        hog = scene.hog()
        items = 256 * MIB // min(1000 * (size + 256), MIB)
        hog.ask("subscribe", [{"items": [f"i{n}" for n in range(items)], "fields": ["n"], "mode": "RAW"}])
        hog.wait_for(1, "live")
        scene.inject(f"U,1,{n % items + 1},{n:0{size}}" for n in range(250 * MIB // (size + 256)))
        yield

    return load


def merge_items(scene: Scene) -> Iterator[None]:
    for _ in long_lists(scene):
        pass
    scene.hogs[0].wait_for(100_000, "update")
    yield


def single_items(scene: Scene) -> Iterator[None]:
    for number in range(10):
        hog = scene.hog()
        if number == 0:
            hog.ask("subscribe", [PRICE | {"items": [f"i{n}" for n in range(10_000)]}])
            hog.wait_for(10_000, "update")
        hog.ask("subscribe", (PRICE | {"items": [f"i{n}"]} for n in range(1, 10_000)))
        hog.wait_for(9_999 if number else 10_000, "live")
    yield


def slow_apps(scene: Scene) -> Iterator[None]:
    for _ in range(100):
        hog = scene.hog()
        hog.ask("subscribe", [PRICE | {"mode": "RAW"}])
        hog.wait_for(1, "live")
        hog.set_reading(False)
    scene.inject(f"U,1,1,{n:01000}" for n in range(6000))
    yield


LOADS: dict[str, tuple[str, Load]] = {
    "gets": ("200 `get`s of a table of 60,000 rows", pipelined_gets),
    "waiting": ("100 `get`s that wait for that table", waiting_gets),
    "status": ("10,000 subscriptions beside 90,000, and 2,000 `status` requests", status_requests),
    "recording": ("A recorded snapshot of 100 MiB", recorded_snapshot),
    "group": ("600 subscriptions to a group of 10,000 items", group_subscriptions),
    "lists": ("10 lists of 10,000 items", long_lists),
    "tables": ("150 paced subscriptions to a table of 100,000 rows", paced_tables),
    "paced": ("60 passing apps with 10,000 paced items each", paced_items),
    "large": ("An update of 1 MiB for 1,000 subscriptions", large_update),
    "busy": ("1,000 updates for 10,000 subscriptions", busy_item),
    "fields": ("10,000 field lists on one item", field_lists),
    "levels": ("A two-level table of 10,000 rows", two_levels),
    "session": ("A new session under 30 subscriptions to 10,000 items", new_session),
    "members": ("50 requests for an Ably channel's 20,000 members", presence_lists),
}
"""What one app can do to the daemon."""

STATES: dict[str, tuple[str, Load]] = {
    "slow": ("100 apps that are 6 MiB behind", slow_apps),
    "small": ("250 MiB of kept events of 20 bytes", _kept_events(20)),
    "kept": ("250 MiB of kept events of 2,000 bytes", _kept_events(2000)),
    "merge": ("100,000 MERGE items", merge_items),
    "single": ("100,000 subscriptions of one item each, on one shared list", single_items),
}
"""What a restart may have to hand over. These do nothing after their `yield`."""
