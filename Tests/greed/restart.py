"""One hand-over, and what it costs."""

import contextlib
import os
import signal
import time
from dataclasses import dataclass

from greed.hog import PATIENCE
from greed.scene import Scene


@dataclass(frozen=True)
class Restart:
    cpu_seconds: float
    """Of both processes: the old one from the signal on, and the new one until it is ready."""
    memory_before: int
    peak_memory: int
    apps_dropped: int


def restart(scene: Scene) -> Restart:
    manager, apps = scene.manager, scene.operator.ok("status")["clients"]
    scene.forget_peak()
    memory, cpu_before = scene.memory(), scene.cpu_seconds()
    os.kill(manager.pid, signal.SIGUSR2)

    # The peak in `wait4` would include this process's own, from which the daemon was spawned.
    old_peak, deadline = memory, time.monotonic() + PATIENCE
    with contextlib.suppress(IndexError):
        while time.monotonic() < deadline:
            manager.heard()
            old_peak = scene.memory("VmHWM")
    assert time.monotonic() < deadline, "the daemon does not exit"
    usage = os.wait4(manager.pid, 0)[2]
    manager.heard()
    manager.start()
    return Restart(
        usage.ru_utime + usage.ru_stime - cpu_before + scene.cpu_seconds(),
        memory,
        max(old_peak, scene.memory("VmHWM")),
        apps - scene.operator.ok("status")["clients"],
    )
