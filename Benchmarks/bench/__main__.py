"""Runs the benchmark: every row for every program, or those that are named."""

import argparse
import os
import shlex
import signal
import statistics
import sys
from collections import defaultdict

from bench import report
from bench.fairness import RESTARTS, STALLS
from bench.programs import PROGRAMS, SOURCES, Tools
from bench.rig import RigError, running
from bench.rows import ROWS, Figures, Pace, Results

ROOT = SOURCES.parent
ALL_ROWS = [*ROWS, *STALLS, *RESTARTS]


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="bench", description=__doc__)
    parser.add_argument("--row", nargs="+", choices=ALL_ROWS, default=ALL_ROWS)
    parser.add_argument("--program", nargs="+", choices=PROGRAMS, default=list(PROGRAMS))
    parser.add_argument("--rounds", type=int, default=3, help="each figure is the median of this many runs")
    parser.add_argument("--seconds", type=float, default=Pace.seconds, help="how long a run publishes")
    parser.add_argument("--window", type=int, default=Pace.window, help="updates ahead of the slowest reader")
    parser.add_argument("--burst", type=int, default=Pace.burst, help="the fewest updates published at once")
    parser.add_argument("--under", type=shlex.split, default=[], help="a command to run the program under")
    parser.add_argument("--publish", action="store_true", help="write a whole run's results to docs/")
    arguments = parser.parse_args()
    if arguments.rounds < 1:
        parser.error("--rounds must be at least 1")
    if arguments.publish and (set(arguments.row) != set(ALL_ROWS) or set(arguments.program) != set(PROGRAMS)):
        parser.error("--publish needs all rows and programs")
    return arguments


def measure(name: str, arguments: argparse.Namespace, tools: Tools) -> dict[str, Figures]:
    """The programs take turns, so that a disturbance does not fall on one of them alone."""
    row = ROWS.get(name)
    pace = Pace(arguments.seconds, arguments.window, arguments.burst)
    runs: dict[str, list[Figures]] = defaultdict(list)
    for _ in range(arguments.rounds if row is None or row.is_repeated else 1):
        for program in arguments.program:
            if row is None and program == "rtproxyd":
                runs[program].append((STALLS | RESTARTS)[name][1]())
            elif row and program in row.programs:
                with running(program, row.shape, tools, wrapper=arguments.under) as rig:
                    runs[program].append(row.measure(rig, pace))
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
            print(f"{name:17}{program:10}{text}", flush=True)
    if set(results) == set(ALL_ROWS) and set(arguments.program) == set(PROGRAMS):
        text = report.tables(results, tools)
        print(f"\n{text}")
        report.save(text, results, ROOT / "docs" if arguments.publish else tools.folder)


if __name__ == "__main__":
    try:
        main()
    except (RigError, FileNotFoundError) as error:
        sys.exit(f"bench: {error}")
