"""One hand-over, and what it costs."""

import os
import signal
from dataclasses import dataclass

from harness import wait_until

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

    def ended() -> tuple[float, int] | None:
        manager.heard()
        pid, _, usage = os.wait4(manager.pid, os.WNOHANG)
        return (usage.ru_utime + usage.ru_stime, usage.ru_maxrss * 1024) if pid else None

    cpu_at_exit, old_peak = wait_until(ended, "the daemon's exit", timeout=120)
    manager.heard()
    manager.start()
    return Restart(
        cpu_at_exit - cpu_before + scene.cpu_seconds(),
        memory,
        max(old_peak, scene.memory("VmHWM")),
        apps - scene.operator.ok("status")["clients"],
    )
