"""Runs the benchmark: every row for every program, or those that are named."""

import argparse
import functools
import os
import shlex
import signal
import statistics
import sys
from collections import defaultdict

from bench import report
from bench.browsers import BROWSER_ROWS, IDLE_BROWSER_ROWS
from bench.clients import CLIENTS
from bench.fairness import RESTARTS, STALLS
from bench.journal import SEEK_ROWS, STORE_ROWS
from bench.moving_in import SDK_ROWS, measure_sdks
from bench.paths import COST, PATH_ROWS
from bench.programs import PROGRAMS, SOURCES, Tools
from bench.relays import HOP_ROWS, HUB_ROWS
from bench.rig import RigError, running
from bench.rows import FAN_OUT_ROWS, REST_ROWS, SCALE_ROWS, Figures, Pace, Results

ROOT = SOURCES.parent
ROWS = FAN_OUT_ROWS | BROWSER_ROWS | IDLE_BROWSER_ROWS | REST_ROWS | PATH_ROWS | SCALE_ROWS | STORE_ROWS | SEEK_ROWS
ROWS |= HOP_ROWS | HUB_ROWS
ALL_ROWS = [*ROWS, *CLIENTS, *SDK_ROWS, *STALLS, *RESTARTS]


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="bench", description=__doc__)
    parser.add_argument("--row", nargs="+", choices=ALL_ROWS, default=[], metavar="ROW", help=" ".join(ALL_ROWS))
    parser.add_argument("--section", nargs="+", choices=report.SECTIONS, default=[], help="all rows of a table")
    parser.add_argument("--program", nargs="+", choices=PROGRAMS, default=list(PROGRAMS))
    parser.add_argument("--rounds", type=int, default=3, help="each figure is the median of this many runs")
    parser.add_argument("--seconds", type=float, help="how long a run publishes: 1, or 0.5 for a path")
    parser.add_argument("--window", type=int, default=Pace.window, help="updates ahead of the slowest reader")
    parser.add_argument("--burst", type=int, default=Pace.burst, help="the fewest updates published at once")
    parser.add_argument("--under", type=shlex.split, default=[], help="a command to run the program under")
    parser.add_argument("--publish", action="store_true", help="write the sections' tables to docs/")
    arguments = parser.parse_args()
    if arguments.rounds < 1:
        parser.error("--rounds must be at least 1")
    if arguments.publish and (arguments.row or set(arguments.program) != set(PROGRAMS)):
        parser.error("--publish needs whole sections and all programs")
    named = [*arguments.row, *(row for section in arguments.section for row in report.SECTIONS[section].rows)]
    baselines = [report.client_baseline(row) for row in named if row in CLIENTS]
    arguments.row = list(dict.fromkeys([*baselines, *named] if named else ALL_ROWS))
    return arguments


def measure_client(name: str, rounds: int, tools: Tools) -> dict[str, Figures]:
    return {"client": {COST: statistics.median(CLIENTS[name][1](tools.daemon.parent) for _ in range(rounds))}}


def measure(name: str, arguments: argparse.Namespace, tools: Tools) -> dict[str, Figures]:
    """The programs take turns, so that a disturbance does not fall on one of them alone."""
    if name in CLIENTS:
        return measure_client(name, arguments.rounds, tools)
    if name in SDK_ROWS:
        return measure_sdks(SDK_ROWS[name], arguments.rounds)
    row = ROWS.get(name)
    feeds = functools.cache(lambda make: make())
    runs: dict[str, list[Figures]] = defaultdict(list)
    for _ in range(arguments.rounds if row is None or row.is_repeated else 1):
        for program in filter(tools.has, arguments.program):
            if row is None and program == "rtproxyd":
                runs[program].append((STALLS | RESTARTS)[name][1]())
            elif row and program in row.programs:
                feed = feeds(row.feed if program == "rtproxyd" else row.peer_feed)
                pace = Pace(arguments.seconds or row.seconds, arguments.window, arguments.burst)
                runs[program].append({})
                for shape in (*row.other_shapes, row.shape):
                    with running(program, feed, shape, tools, wrapper=arguments.under) as rig:
                        runs[program][-1] |= row.measure(rig, pace)
    return {
        program: {key: statistics.median(run[key] for run in repeats) for key in repeats[0]}
        for program, repeats in runs.items()
    }


def main() -> None:
    # This unwinds like Ctrl-C, and so leaves no child behind.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    arguments = parse_arguments()
    tools = Tools(ROOT / ".build/bench", ROOT / os.environ.get("RTPROXY_BIN", ".build/release") / "rtproxyd")
    tools.build()
    results: Results = {}
    for name in arguments.row:
        results[name] = measure(name, arguments, tools)
        for program, figures in results[name].items():
            text = ", ".join(f"{report.rounded(value)} {key}" for key, value in figures.items())
            print(f"{name:23}{program:10}{text}", flush=True)
        if name in PATH_ROWS and len(results[name]) == 2:
            print(f"{name:23}{report.times_redis(results, name)} Redis", flush=True)
        elif name in HOP_ROWS and results[name]:
            print(f"{name:23}{report.times_direct(results, name)} a direct update", flush=True)
        elif name in CLIENTS:
            print(f"{name:23}{report.times_bare_loop(results, name)} the bare loop", flush=True)
        elif name in SDK_ROWS:
            print(f"{name:23}{report.share_of_the_sdk(results, name)} of the vendor's SDK", flush=True)
    if set(arguments.program) == set(PROGRAMS) and (texts := report.sections(results, tools)):
        print("", *texts.values(), sep="\n\n")
        report.save(texts, results, ROOT / "docs" if arguments.publish else tools.folder)


if __name__ == "__main__":
    try:
        main()
    except (RigError, FileNotFoundError) as error:
        sys.exit(f"bench: {error}")
