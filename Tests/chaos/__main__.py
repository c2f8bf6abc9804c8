"""Puts fleets of real daemons and real etcd through faults, each fleet in network namespaces of its own."""

import argparse
import json
import os
import random
import shutil
import statistics
import subprocess
import sys
import tempfile
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from harness import Line, clean_environment

from chaos.faults import BY_NAME, deal
from chaos.network import ISOLATED


def run_fleet(folder: Path, seed: int, faults: list[str]) -> list[Line]:
    folder.mkdir()
    command = [*ISOLATED, sys.executable, "-m", "chaos.one_fleet", str(folder), f"{seed}/{folder.name}", *faults]
    # `nft` is not on an ordinary user's path.
    environment = clean_environment({"PATH": f"{os.environ['PATH']}:/usr/sbin"})
    lines: list[Line] = []
    with subprocess.Popen(command, stdout=subprocess.PIPE, env=environment) as process:
        assert process.stdout
        for line in map(json.loads, process.stdout):
            lines.append(line)
            if text := line.get("fault") or line.get("problem"):
                print(f"{folder.name}: {text}\n", end="", flush=True)
    if process.returncode:
        done = sum("fault" in line for line in lines)
        lines.append({"problem": f"{folder.name} ended with {process.returncode} after {done} faults; see above"})
    return lines


def summarise(lines: list[Line]) -> None:
    print(f"\n{'':48}Seconds until live\n{'Fault':30}{'Count':>6}{'With gap':>10}{'least':>7}{'median':>7}{'most':>7}")
    for name in BY_NAME:
        if faults := [line for line in lines if line.get("fault") == name]:
            seconds = [fault["seconds"] for fault in faults if fault["seconds"] is not None]
            figures = "".join(f"{of(seconds):7.2f}" for of in (min, statistics.median, max)) if seconds else ""
            print(f"{name:30}{len(faults):6}{sum(fault['gap'] for fault in faults):10}{figures}")
    totals: Counter[str] = Counter()
    for line in lines:
        totals.update(line.get("totals", {}))
    print("\nGaps and times are those of apps on the members that a fault has spared.")
    print(f"Apps had {totals['update']} updates and {totals['gap']} gaps.")
    outcomes = ("ok", "not_connected", "timeout", "outcome_unknown", "orphaned")
    print("Sends: " + ", ".join(f"{totals[outcome]} {outcome}" for outcome in outcomes))


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m chaos", description=__doc__)
    parser.add_argument("--faults", type=int, default=200, help="for all fleets together (200)")
    parser.add_argument("--fleets", type=int, default=3, help="how many run at once (3)")
    parser.add_argument(
        "--seed", type=int, default=random.randrange(10**6), help="decides the faults and their lengths"
    )
    parser.add_argument("--only", nargs="+", choices=BY_NAME, metavar="FAULT", help="these in turn: %(choices)s")
    options = parser.parse_args()
    faults = (options.only * options.faults)[: options.faults] if options.only else deal(options.seed, options.faults)
    folder = Path(tempfile.mkdtemp(prefix="rtproxy-chaos-"))
    print(f"Seed {options.seed}. The logs are in {folder}, and stay if there is a problem.", flush=True)
    with ThreadPoolExecutor(options.fleets) as pool:
        runs = [
            pool.submit(run_fleet, folder / f"fleet{number + 1}", options.seed, faults[number :: options.fleets])
            for number in range(options.fleets)
        ]
    lines = [line for run in runs for line in run.result()]
    summarise(lines)
    if problems := [line["problem"] for line in lines if "problem" in line]:
        print("\nProblems:", *problems[:50], sep="\n")
        return 1
    print(f"\n{len(faults)} faults: no two acting leaders, no send carried out twice, no event lost unannounced.")
    shutil.rmtree(folder)
    return 0


if __name__ == "__main__":
    sys.exit(main())
