"""What one greedy app costs its neighbour, and what a restart costs at full size. Only rtproxyd runs these."""

import json
import subprocess
import sys
from collections.abc import Callable
from functools import partial

from greed.loads import LOADS, STATES, Load
from greed.restart import restart
from greed.scene import MIB, running

from bench import neighbour
from bench.rows import Figures

_TICKS = 200_000
_MILLISECONDS_A_TICK = 1


def _stall(load: Load) -> Figures:
    with running() as scene:
        ticks = ({"at": n * _MILLISECONDS_A_TICK, "item": "tick", "fields": {"n": str(n)}} for n in range(_TICKS))
        scene.add_recording("ticks", neighbour.TICKS, ticks)
        steps = load(scene)
        next(steps)
        scene.forget_peak()
        before = scene.memory()
        command = [sys.executable, neighbour.__file__, str(scene.manager.socket_path), str(scene.manager.pid)]
        with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as watcher:
            assert watcher.stdout and watcher.stdout.readline() == "ready\n"
            next(steps, None)
            scene.dismiss_last_hog()
            ping, update = json.loads(watcher.communicate()[0])
        return {"ping ms": ping, "update ms": update, "added MiB": (scene.memory("VmHWM") - before) / MIB}


def _hand_over(state: Load) -> Figures:
    with running() as scene:
        next(state(scene))
        cost = restart(scene)
        return {
            "CPU s": cost.cpu_seconds,
            "MiB before": cost.memory_before / MIB,
            "peak MiB": cost.peak_memory / MIB,
            "apps dropped": cost.apps_dropped,
        }


Measurements = dict[str, tuple[str, Callable[[], Figures]]]

STALLS: Measurements = {f"stall-{name}": (title, partial(_stall, load)) for name, (title, load) in LOADS.items()}
RESTARTS: Measurements = {
    f"restart-{name}": (title, partial(_hand_over, state)) for name, (title, state) in STATES.items()
}
