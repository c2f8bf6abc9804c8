"""A whole run as Markdown."""

import os
import platform
import re
import subprocess
from collections.abc import Iterable, Sequence
from pathlib import Path

from bench import chart
from bench.fairness import RESTARTS, STALLS, Measurements
from bench.programs import PEERS, PROGRAMS, TITLES, Tools
from bench.rows import EFFICIENCY, ROWS, Results

_START, _END = "<!-- results -->\n", "<!-- end of results -->\n"
_RATIOS = {"1": (1, 2), "100": (2, 3.5), "1000": (3, 6), "mixed": (1, None)}
"""What is required of each row, and its goal, as multiples of the best peer."""
_MOST_IDLE_MIB = 25


def rounded(value: float) -> str:
    return f"{value:,.0f}" if value >= 100 or value == int(value) else f"{value:.1f}" if value >= 1 else f"{value:.2f}"


def tables(results: Results, tools: Tools) -> str:
    sections = [
        "Millions of deliveries per CPU second of the program in the middle:",
        _throughput(results),
        "Latency, memory and rest, where less is better:",
        _costs(results),
        "rtproxyd at ten times the size, in CPU time and in peak memory above that of the empty daemon:",
        _scale(results),
        "Beside one greedy app, a neighbour's longest waits in the daemon's CPU time, and the rise of peak memory:",
        _alone(results, STALLS),
        "A restart that hands all over, with the CPU time of both processes and the higher of their peaks:",
        _alone(results, RESTARTS),
        _conditions(tools),
    ]
    return "\n\n".join(sections) + "\n"


def save(text: str, results: Results, folder: Path) -> None:
    """Writes the chart, and replaces the results in the page if there is one."""
    (folder / "performance.svg").write_text(chart.draw({ROWS[name].title: results[name] for name in _RATIOS}))
    page = folder / "performance.md"
    old = page.read_text() if page.exists() else _START + _END
    page.write_text(old[: old.index(_START)] + f"{_START}\n{text}\n" + old[old.index(_END) :])


def _throughput(results: Results) -> str:
    lines = []
    for name, (required, goal) in _RATIOS.items():
        ratio = results[name]["rtproxyd"][EFFICIENCY] / max(results[name][peer][EFFICIENCY] for peer in PEERS)
        targets = [f"{target}x, {_verdict(ratio >= target)}" if target else "" for target in (required, goal)]
        lines.append([ROWS[name].title, *_cells(results, name, EFFICIENCY), f"**{ratio:.1f}x**", *targets])
    return _table(["", *TITLES.values(), "Against the best peer", "Required", "Goal"], lines)


def _costs(results: Results) -> str:
    def line(title: str, name: str, key: str, rule: str, limit: float) -> list[str]:
        return [title, *_cells(results, name, key), f"{rule}, {_verdict(results[name]['rtproxyd'][key] <= limit)}"]

    def latency(key: str) -> list[str]:
        best = min(results["latency"][peer][key] for peer in PEERS)
        return line(f"One update to 100 readers, {key}", "latency", key, "the best peer's", best)

    lines = [
        latency("median µs"),
        latency("p99 µs"),
        line("Peak with 1,000 readers, MiB", "1000", "peak MiB", "Redis's", results["1000"]["redis"]["peak MiB"]),
        line("Idle, MiB", "idle", "MiB", str(_MOST_IDLE_MIB), _MOST_IDLE_MIB),
        line("Idle, wake-ups in 5 s", "idle", "wake-ups", "0", 0),
    ]
    return _table(["", *TITLES.values(), "At most"], lines)


def _scale(results: Results) -> str:
    keys = list(results["apps"]["rtproxyd"])
    lines = []
    for name in ("apps", "items", "both"):
        small, large = results[name]["rtproxyd"], results[f"{name}-x10"]["rtproxyd"]
        lines.append([ROWS[name].title, *(rounded(small[key]) for key in keys)])
        growth = (f"{rounded(large[key])} ({large[key] / small[key]:.1f}x)" for key in keys)
        lines.append([ROWS[f"{name}-x10"].title, *growth])
    return _table(["", *keys], lines)


def _alone(results: Results, rows: Measurements) -> str:
    figures = {title: results[name]["rtproxyd"] for name, (title, _) in rows.items()}
    keys = list(next(iter(figures.values())))
    return _table(["", *keys], ([title, *map(rounded, row.values())] for title, row in figures.items()))


def _conditions(tools: Tools) -> str:
    model = re.search(r"^model name\s*: (.*)", Path("/proc/cpuinfo").read_text(), re.MULTILINE)
    peers = ", ".join(f"{TITLES[peer]} {_version(tools, peer)}" for peer in PEERS)
    return (
        f"Measured on {len(os.sched_getaffinity(0))} cores of {model[1] if model else platform.machine()}, "
        f"Linux {platform.release().split('-')[0]}, with {peers}."
    )


def _version(tools: Tools, peer: str) -> str:
    option = "--help" if peer == "mosquitto" else "--version"
    text = subprocess.run([tools.peer(peer), option], capture_output=True, text=True, check=False).stdout
    return str(re.findall(r"\d+\.\d+\.\d+", text)[0])


def _cells(results: Results, name: str, key: str) -> list[str]:
    return [rounded(results[name][program][key]) if program in results[name] else "" for program in PROGRAMS]


def _verdict(holds: bool) -> str:
    return "met" if holds else "missed"


def _table(head: Sequence[str], lines: Iterable[Sequence[str]]) -> str:
    return "\n".join(f"| {' | '.join(cells)} |" for cells in [head, ["---"] + ["--:"] * (len(head) - 1), *lines])
