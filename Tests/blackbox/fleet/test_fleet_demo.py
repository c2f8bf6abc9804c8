"""`make demo-fleet`, less its build."""

import re
import subprocess
import sys

from harness import ROOT, clean_environment


def test_the_prices_carry_on_after_the_kill_and_the_move(folder):
    environment = clean_environment({"PYTHONPATH": f"{ROOT}/Tests:{ROOT}/Tests/blackbox", "TMPDIR": str(folder)})
    result = subprocess.run([sys.executable, "-m", "demo.fleet"], env=environment, capture_output=True, text=True)
    assert (result.returncode, result.stderr) == (0, "")
    before, killed, moved = re.split("SIGKILL|A planned move", result.stdout)
    assert all(len(re.findall(r"bid=\d+\.\d\d", part)) >= 5 for part in (before, killed, moved))
    states = [list(dict.fromkeys(re.findall(r" s  -- (\w+)", part))) for part in (killed, moved)]
    assert (states[0][0], set(states[0])) == ("stale", {"stale", "gap", "live"})
    assert states[1] == ["stale", "live"]
    assert len(set(re.findall(r"^prices +\w+ +(http\S+)", result.stdout, re.MULTILINE))) == 2
    assert not list(folder.iterdir())
