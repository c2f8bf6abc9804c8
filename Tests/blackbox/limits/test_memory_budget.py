"""Greedy apps at full size: resident memory follows the budget, and a modest app keeps what is its own."""

from pathlib import Path

import pytest
from greed.loads import BOOK, LOADS, STATES
from greed.restart import restart
from greed.scene import MIB, running
from harness import wait_until
from harness.tables import distinct, numbered, numbers

BUDGET = 96 * MIB


@pytest.fixture
def scene():
    with running() as scene:
        yield scene


@pytest.fixture
def tight():
    with running(f"maxMemory = {BUDGET}") as scene:
        yield scene


def run(name, scene):
    steps = LOADS[name][1](scene)
    next(steps)
    scene.forget_peak()
    before = scene.memory()
    next(steps, None)
    return scene.memory("VmHWM") - before


@pytest.mark.parametrize(
    ("name", "most"), [("gets", 8), ("waiting", 50), ("tables", 40), ("large", 40), ("paced", 70), ("group", 280)]
)
def test_one_app_takes_little_or_its_share(scene, name, most):
    assert run(name, scene) <= most * MIB
    assert max(client["memory"] for client in scene.operator.ok("clients")["clients"]) <= 256 * MIB
    assert not scene.hogs[0].is_cut_off


@pytest.mark.parametrize("name", ["lists", "status"])
def test_what_is_counted_is_about_what_is_resident(scene, name):
    before = scene.memory("RssAnon")
    run(name, scene)
    status = scene.operator.ok("status")
    assert 0.8 < (scene.memory("RssAnon") - before) / status["memory"] < 1.2
    assert status["maxMemory"] == 2 << 30
    assert f"rtproxy_memory_limit_bytes {2 << 30}\n" in scene.operator.ok("metrics")["text"]


def many_subscriptions(scene):
    scene.server.configure(groups={"all": [f"i{n}" for n in range(5000)]})
    for _ in range(20):
        scene.hog().ask("subscribe", [{"group": "all", "fields": ["n"]}] * 50)
    for hog in scene.hogs:
        hog.wait_for(50, "live", "limit")


def many_caches(scene):
    for app in range(20):
        hog = scene.hog()
        hog.ask("subscribe", [{"items": [f"i{app}.{n}" for n in range(500)], "fields": [f"f{n}" for n in range(200)]}])
        hog.wait_for(1, "live", "limit")
        scene.settle()


def a_growing_table(scene):
    hog = scene.hog()
    hog.ask("subscribe", [BOOK])
    hog.wait_for(1, "snapshot-end")
    number = scene.server.subscriptions("book")[0].id
    scene.inject(f"U,{number},1,k{n}|ADD|{n:0100}" for n in range(400_000))


def unfinished_lines(scene):
    for _ in range(150):
        scene.hog().write(b" " * 1_000_000)


@pytest.mark.parametrize("greed", [many_subscriptions, many_caches, a_growing_table, unfinished_lines])
def test_a_full_budget_ends_the_largest_and_spares_a_modest_app(tight, greed):
    modest = tight.manager.app()
    sub = distinct(modest)
    tight.server.publish_all("trades", numbered(0, 4))
    greed(tight)
    tight.settle()
    wait_until(lambda: any(hog.total("limit") for hog in tight.hogs))
    assert tight.memory("VmHWM") <= 1.25 * BUDGET
    tight.server.publish("trades", n="4")
    assert numbers(modest.events(5, "update", sub=sub)) == [0, 1, 2, 3, 4]
    late = tight.manager.app()
    distinct(late, snapshot=True)
    assert numbers(late.drain("update")) == [0, 1, 2, 3, 4]
    assert not modest.drain("gap") and not late.drain("gap")


def test_a_recording_takes_no_memory_and_reloads_leave_no_file_open(scene):
    row = {"at": 0, "item": "book", "key": "k", "command": "ADD", "fields": {"qty": "a" * 100_000}}
    before = scene.memory("RssAnon")
    scene.add_recording("tape", BOOK, [row] * 400)
    file = scene.manager.config_path.with_name("tape")
    for content in (file.read_text(), file.read_text().replace("aaa", "bbb")):
        file.write_text(content)
        scene.operator.ok("reload")
        scene.operator.barrier()
        assert scene.memory("RssAnon") - before < 10 * MIB
        assert [link.resolve() for link in Path(f"/proc/{scene.manager.pid}/fd").iterdir()].count(file.resolve()) == 1


@pytest.mark.parametrize(("name", "payload"), [("slow", 6000 * 1000), ("kept", 200 * MIB)])
def test_a_restart_drops_no_app_and_does_not_double_the_memory(scene, name, payload):
    next(STATES[name][1](scene))
    counted = scene.operator.ok("status")["buffered"]
    cost = restart(scene)
    assert cost.apps_dropped == 0
    assert cost.peak_memory < 2 * cost.memory_before
    # The count includes the unused ends of chunks, which are not handed over.
    assert payload < scene.operator.ok("status")["buffered"] < 1.1 * counted
    if name == "slow":
        scene.hogs[-1].set_reading(True)
        scene.hogs[-1].wait_for(6000, "update")
        assert scene.hogs[-1].total("gap") == 0
