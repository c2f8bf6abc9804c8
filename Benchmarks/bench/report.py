"""The results as Markdown, in sections that can be measured and published one by one."""

import os
import platform
import re
import subprocess
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from bench import chart
from bench.browsers import BROWSER_ROWS, EACH, IDLE_BROWSER_ROWS
from bench.clients import CLIENTS
from bench.fairness import RESTARTS, STALLS, Measurements
from bench.journal import CATCHING_UP, SEEK_ROWS, STORE_ROWS, STORING
from bench.moving_in import OURS, SDK_ROWS, VENDORS
from bench.paths import COST, PATH_ROWS
from bench.programs import PEERS, PROGRAMS, TITLES, Tools
from bench.relays import DIRECT, HOP_ROWS, HUB, HUB_ROWS, RELAYS, hop
from bench.rows import EFFICIENCY, FAN_OUT_ROWS, REST_ROWS, SCALE_ROWS, Figures, Results


@dataclass(frozen=True)
class Section:
    caption: str
    rows: Sequence[str]
    table: Callable[[Results], str]


def rounded(value: float) -> str:
    return f"{value:,.0f}" if value >= 100 or value == int(value) else f"{value:.1f}" if value >= 1 else f"{value:.2f}"


def times_redis(results: Results, name: str) -> str:
    return f"{rounded(results[name]['rtproxyd'][COST] / results[name]['redis'][COST])}x"


def times_direct(results: Results, name: str) -> str:
    figures = results[name]["rtproxyd"]
    return f"{rounded(hop(figures) / figures[DIRECT])}x"


def client_baseline(name: str) -> str:
    return "client-bare-x10" if name.endswith("-x10") else "client-bare"


def times_bare_loop(results: Results, name: str) -> str:
    return f"{rounded(results[name]['client'][COST] / results[client_baseline(name)]['client'][COST])}x"


def share_of_the_sdk(results: Results, name: str) -> str:
    return f"1/{results[name][VENDORS][COST] / results[name][OURS][COST]:.1f}"


def sections(results: Results, tools: Tools) -> dict[str, str]:
    """Those whose rows have all been measured, and the conditions."""
    texts = {
        name: f"{section.caption}\n\n{section.table(results)}"
        for name, section in SECTIONS.items()
        if all(row in results for row in section.rows)
    }
    return texts and texts | {"conditions": _conditions(tools)}


def save(texts: Mapping[str, str], results: Results, folder: Path) -> None:
    """Replaces these sections in the page and keeps the others."""
    if "fan-out" in texts:
        panels = {row.title: results[name] for name, row in FAN_OUT_ROWS.items()}
        (folder / "performance.svg").write_text(chart.draw(panels))
    page, first, last = folder / "performance.md", "<!-- results -->\n", "<!-- end of results -->\n"
    old = page.read_text() if page.exists() else first + last
    start, end = old.index(first) + len(first), old.index(last)
    merged = dict(re.findall(r"<!-- (\S+) -->\n(.*?)\s*(?=<!--|\Z)", old[start:end], re.DOTALL)) | dict(texts)
    body = "".join(f"<!-- {name} -->\n{merged[name]}\n\n" for name in [*SECTIONS, "conditions"] if name in merged)
    page.write_text(f"{old[:start]}\n{body}{old[end:]}")


def _fan_out(results: Results) -> str:
    programs = _programs(results)
    lines = []
    for name, row in FAN_OUT_ROWS.items():
        best = max(figures[EFFICIENCY] for program, figures in results[name].items() if program in PEERS)
        ratio = results[name]["rtproxyd"][EFFICIENCY] / best
        lines.append([row.title, *_cells(results, name, EFFICIENCY), f"**{ratio:.1f}x**"])
    return _table(["", *map(TITLES.__getitem__, programs), "Against the best peer"], lines)


def _browsers(results: Results) -> str:
    rates, sizes = [], []
    for name, row in BROWSER_ROWS.items():
        own, nats = (results[name][program][EFFICIENCY] for program in row.programs)
        rates.append([row.title, rounded(own), rounded(nats), f"**{rounded(own / nats)}x**"])
    for name, row in IDLE_BROWSER_ROWS.items():
        sizes.append([row.title, *(rounded(results[name][program][EACH]) for program in row.programs)])
    return f"{_table(['', 'rtproxyd', 'NATS', 'Against NATS'], rates)}\n\n{_table(['', 'rtproxyd', 'NATS'], sizes)}"


def _paths(results: Results) -> str:
    lines = []
    for name, row in PATH_ROWS.items():
        own, redis = (rounded(results[name][program][COST]) for program in row.programs)
        lines.append([row.title, own, f"**{times_redis(results, name)}**", redis, row.baseline])
    return _table(["", "rtproxyd µs", "Times Redis", "Redis µs", "What Redis does"], lines)


def _clients(results: Results) -> str:
    lines = (
        [title, rounded(results[name]["client"][COST]), f"**{times_bare_loop(results, name)}**"]
        for name, (title, _) in CLIENTS.items()
    )
    return _table(["", "µs", "Times the bare loop"], lines)


def _moving_in(results: Results) -> str:
    lines = []
    for name, row in SDK_ROWS.items():
        costs = (rounded(results[name][sdk][COST]) for sdk in (VENDORS, OURS))
        lines.append([row.title, *costs, f"**{share_of_the_sdk(results, name)}**"])
    return _table(["", "Vendor's SDK µs", "`rtproxy-run` µs", "Share"], lines)


def _costs(results: Results) -> str:
    figures = [
        ("One update to 100 readers, median µs", "latency", "median µs"),
        ("One update to 100 readers, p99 µs", "latency", "p99 µs"),
        ("Peak with 1,000 readers, MiB", "1000", "peak MiB"),
        ("Idle, MiB", "idle", "MiB"),
        ("Idle, wake-ups in 5 s", "idle", "wake-ups"),
    ]
    lines = ([title, *_cells(results, name, key)] for title, name, key in figures)
    return _table(["", *map(TITLES.__getitem__, _programs(results))], lines)


def _scale(results: Results) -> str:
    keys = list(results["apps"]["rtproxyd"])
    lines = []
    for name in ("apps", "items", "both"):
        small, large = results[name]["rtproxyd"], results[f"{name}-x10"]["rtproxyd"]
        lines.append([SCALE_ROWS[name].title, *(rounded(small[key]) for key in keys)])
        growth = (f"{rounded(large[key])} ({large[key] / small[key]:.1f}x)" for key in keys)
        lines.append([SCALE_ROWS[f"{name}-x10"].title, *growth])
    return _table(["", *keys], lines)


def _journal(results: Results) -> str:
    rates = []
    for key in (STORING, CATCHING_UP):
        for name, row in STORE_ROWS.items():
            own, redis = (results[name][program][key] for program in row.programs)
            rates.append(
                [f"{key.capitalize()}: {row.title}", rounded(own), rounded(redis), f"**{rounded(own / redis)}x**"]
            )
    seeks = {row.title: results[name]["rtproxyd"] for name, row in SEEK_ROWS.items()}
    return f"{_table(['', 'rtproxyd', 'Redis', 'Against Redis'], rates)}\n\n{_figures(seeks)}"


def _relays(results: Results) -> str:
    hops = []
    for name, row in HOP_ROWS.items():
        figures = results[name]["rtproxyd"]
        costs = (figures[DIRECT], figures[HUB], figures[RELAYS], hop(figures))
        hops.append([row.title, *map(rounded, costs), f"**{times_direct(results, name)}**"])
    hubs = {row.title: results[name]["rtproxyd"] for name, row in HUB_ROWS.items()}
    return f"{_table(['', DIRECT, HUB, 'relay µs', 'hop µs', 'Times direct'], hops)}\n\n{_figures(hubs)}"


def _alone(rows: Measurements, results: Results) -> str:
    return _figures({title: results[name]["rtproxyd"] for name, (title, _) in rows.items()})


def _figures(figures: Mapping[str, Figures]) -> str:
    keys = list(next(iter(figures.values())))
    return _table(["", *keys], ([title, *map(rounded, row.values())] for title, row in figures.items()))


SECTIONS = {
    "fan-out": Section(
        "Millions of deliveries per CPU second of the program in the middle:", list(FAN_OUT_ROWS), _fan_out
    ),
    "http": Section(
        "Readers over HTTP beside NATS's WebSocket listener, in millions of deliveries per CPU second; "
        "then the KiB of memory for each idle, subscribed reader:",
        [*BROWSER_ROWS, *IDLE_BROWSER_ROWS],
        _browsers,
    ),
    "paths": Section("CPU time for one event and one reader, where less is better:", list(PATH_ROWS), _paths),
    "journal": Section(
        "The journal beside Redis streams with `appendfsync always`, in thousands of events per CPU second; "
        "then the wait for the first event from a place in a large journal:",
        [*STORE_ROWS, *SEEK_ROWS],
        _journal,
    ),
    "relay": Section(
        "CPU time for one event on its way through a relay, where the hop is all that this adds to a direct update; "
        "then for one update as the relays and their apps grow:",
        [*HOP_ROWS, *HUB_ROWS],
        _relays,
    ),
    "clients": Section("A client's CPU time for one event, where less is better:", list(CLIENTS), _clients),
    "moving-in": Section(
        "An unchanged Lightstreamer program's CPU time for one update, where less is better:",
        list(SDK_ROWS),
        _moving_in,
    ),
    "costs": Section("Latency, memory and rest, where less is better:", ["1000", *REST_ROWS], _costs),
    "scale": Section(
        "rtproxyd at ten times the size, in CPU time and in peak memory above that of the empty daemon:",
        list(SCALE_ROWS),
        _scale,
    ),
    "stalls": Section(
        "Beside one greedy app, a neighbour's longest waits in the daemon's CPU time, and the rise of peak memory:",
        list(STALLS),
        partial(_alone, STALLS),
    ),
    "restarts": Section(
        "A restart that hands all over, with the CPU time of both processes and the higher of their peaks:",
        list(RESTARTS),
        partial(_alone, RESTARTS),
    ),
}


def _conditions(tools: Tools) -> str:
    model = re.search(r"^model name\s*: (.*)", Path("/proc/cpuinfo").read_text(), re.MULTILINE)
    peers = ", ".join(f"{TITLES[peer]} {_version(tools, peer)}" for peer in PEERS if tools.has(peer))
    missing = "".join(f" {TITLES[peer]} could not be installed." for peer in PEERS if not tools.has(peer))
    return (
        f"Measured on {len(os.sched_getaffinity(0))} cores of {model[1] if model else platform.machine()}, "
        f"Linux {platform.release().split('-')[0]}, with {peers}.{missing}"
    )


def _version(tools: Tools, peer: str) -> str:
    option = "--help" if peer == "mosquitto" else "--version"
    text = subprocess.run([tools.peer(peer), option], capture_output=True, text=True, check=False).stdout
    return str(re.findall(r"\d+\.\d+\.\d+", text)[0])


def _programs(results: Results) -> list[str]:
    return [program for program in PROGRAMS if any(program in row for row in results.values())]


def _cells(results: Results, name: str, key: str) -> list[str]:
    return [rounded(results[name][program][key]) if program in results[name] else "" for program in _programs(results)]


def _table(head: Sequence[str], lines: Iterable[Sequence[str]]) -> str:
    return "\n".join(f"| {' | '.join(cells)} |" for cells in [head, ["---"] + ["--:"] * (len(head) - 1), *lines])
