"""What a relay adds to an update, and what relays and their apps cost the hub."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial

from harness import App

from bench.feeds import SERVER
from bench.paths import PATH_ROWS, PATHS, warm_up
from bench.programs import Door
from bench.rig import Rig, Shape, Step
from bench.rows import Figures, Pace, Row

DIRECT, HUB, RELAYS = "direct µs", "hub µs", "relays µs"
SUBSCRIPTIONS = "subscriptions at the hub"
_BATCH = 500


def hop(figures: Figures) -> float:
    return figures[HUB] + figures[RELAYS] - figures[DIRECT]


def _per_update(rig: Rig, run: Callable[[], Step]) -> Figures:
    before = rig.relays_cpu_seconds()
    step = run()
    seconds = {HUB: step.cpu_seconds, RELAYS: rig.relays_cpu_seconds() - before}
    if not rig.relay_pids:
        seconds = {DIRECT: step.cpu_seconds}
    return {key: value / step.updates * 1e6 for key, value in seconds.items()}


def _path_cost(size: int, is_lone: bool, rig: Rig, pace: Pace) -> Figures:
    return _per_update(rig, warm_up(rig, pace, size, is_lone))


def _hub_cost(rig: Rig, pace: Pace) -> Figures:
    rig.join()
    rig.feed(_BATCH)
    figures = _per_update(rig, partial(rig.feed, 1_000_000_000, pace.seconds, _BATCH, _BATCH))
    with App(rig.address) as app:
        return figures | {SUBSCRIPTIONS: app.status(SERVER)["subscriptions"]}


def _shape(relays: int, apps_each: int) -> Shape:
    return Shape(relays * apps_each, door=Door.WEBSOCKET, relays=relays)


def _hop_row(name: str) -> Row:
    path = PATHS[name.removesuffix("-x10")]
    measure = partial(_path_cost, path.size * (10 if name.endswith("-x10") else 1), path.is_lone)
    direct = PATH_ROWS[name]
    return replace(direct, shape=_shape(1, 1), other_shapes=(direct.shape,), measure=measure, programs=("rtproxyd",))


def _hub_row(relays: int, apps_each: int) -> Row:
    title = f"{relays} relay{'s' * (relays > 1)} with {apps_each:,} app{'s' * (apps_each > 1)}{' each' * (relays > 1)}"
    return Row(title, _shape(relays, apps_each), _hub_cost, ("rtproxyd",))


HOP_ROWS = {
    f"hop-{name}": _hop_row(name)
    for name in ("merge", "merge-x10", "distinct", "distinct-x10", "command", "ably", "ably-x10", "lone")
}
HUB_ROWS = {
    f"hub-{relays}x{apps_each}": _hub_row(relays, apps_each)
    for relays, apps_each in ((1, 1), (1, 100), (1, 1000), (4, 1), (4, 100), (16, 1), (16, 100))
}
