"""`python -m chaos.one_fleet FOLDER SEED FAULT...` puts one fleet through those faults, and reports in JSON lines."""

import contextlib
import json
import sys
import time
from collections import Counter
from pathlib import Path
from random import Random

from chaos.faults import BY_NAME
from chaos.lab import Lab


def report(**line: object) -> None:
    print(json.dumps(line), flush=True)


def run(lab: Lab, seed: str, names: list[str]) -> None:
    for number, name in enumerate(names, 1):
        dice = Random(f"{seed}/{number}")
        # Else faults would keep step with the lease's renewals.
        time.sleep(dice.random())
        start = time.monotonic()
        for member in lab.members:
            with member.log_path.open("a") as log:
                print(f"--- fault {number}: {name}, while {lab.leader} leads", file=log)
        effect = BY_NAME[name](lab, dice)
        lab.settle()
        events = [heard.event for member in effect.spared for heard in lab.heard_since(start, member, "trades")]
        report(fault=name, seconds=effect.seconds, gap=any(event["event"] == "gap" for event in events))
        for problem in lab.check_leaders():
            report(problem=f"fault {number}, {name}: {problem}")
    for problem in lab.check_apps():
        report(problem=problem)
    totals = Counter(outcome for trader in lab.traders.values() for outcome in trader.outcomes.values())
    totals.update(h.event["event"] for trader in lab.traders.values() for each in trader.heard.values() for h in each)
    report(totals=totals)


if __name__ == "__main__":
    with contextlib.ExitStack() as cleanup:
        run(Lab(Path(sys.argv[1]), cleanup), sys.argv[2], sys.argv[3:])
