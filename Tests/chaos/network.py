"""Hosts in network namespaces, on a bridge whose nftables rules cut them off from each other."""

import contextlib
import os
import subprocess
from collections.abc import Iterable, Iterator

from harness.hosts import Host

# What must come before the command that makes a `Network`. It needs no root, and all within ends with that command.
ISOLATED = "unshare --user --map-root-user --net --pid --fork --kill-child --mount-proc".split()

RULES = """
table bridge faults {
    set cuts { type ipv4_addr . ipv4_addr; }
    chain arriving { type filter hook prerouting priority 0; ip saddr . ip daddr @cuts drop; }
    chain leaving { type filter hook output priority 0; ip saddr . ip daddr @cuts drop; }
}
"""

Cut = tuple[Host, Host]  # from, to


def between(side: Iterable[Host], other_side: Iterable[Host]) -> set[Cut]:
    others = list(other_side)
    return {cut for a in side for b in others if a != b for cut in ((a, b), (b, a))}


class Network:
    """This process is the host `here`."""

    def __init__(self) -> None:
        if os.getpid() != 1 or subprocess.check_output(["ip", "link", "show", "up"]):
            raise RuntimeError("a Network changes the namespace that it is in, so it needs a new one: see ISOLATED")
        self.here = Host("10.0.0.1")
        self._holders: list[subprocess.Popen[bytes]] = []
        self._cuts: list[set[Cut]] = []
        self._configure(self.here, "bridge0", "link add bridge0 type bridge")
        subprocess.run(["nft", "-f", "-"], input=RULES, text=True, check=True)

    def add_host(self) -> Host:
        # `cat` holds the namespace, and its echo shows that it is inside.
        holder = subprocess.Popen(["unshare", "--net", "cat"], stdin=subprocess.PIPE, stdout=subprocess.PIPE, bufsize=0)
        assert holder.stdin and holder.stdout
        holder.stdin.write(b"\n")
        holder.stdout.readline()
        self._holders.append(holder)
        number = 10 + len(self._holders)
        self._ip(
            self.here,
            f"link add port{number} type veth peer name wire netns {holder.pid}",
            f"link set port{number} master bridge0 up",
        )
        host = Host(f"10.0.0.{number}", ("nsenter", f"--net=/proc/{holder.pid}/ns/net"))
        self._configure(host, "wire")
        return host

    @contextlib.contextmanager
    def partition(self, cuts: set[Cut]) -> Iterator[None]:
        """Packets vanish without a word. Partitions may overlap."""
        self._cuts.append(cuts)
        self._apply()
        yield
        self._cuts.remove(cuts)
        self._apply()

    def _apply(self) -> None:
        pairs = {f"{a.address} . {b.address}" for cuts in self._cuts for a, b in cuts}
        script = ["flush set bridge faults cuts", *(f"add element bridge faults cuts {{ {pair} }}" for pair in pairs)]
        subprocess.run(["nft", "-f", "-"], input="\n".join(script), text=True, check=True)

    def _configure(self, host: Host, device: str, *first: str) -> None:
        self._ip(host, *first, f"address add {host.address}/24 dev {device}", f"link set {device} up", "link set lo up")

    def _ip(self, host: Host, *commands: str) -> None:
        subprocess.run([*host.launcher, "ip", "-batch", "-"], input="\n".join(commands), text=True, check=True)
