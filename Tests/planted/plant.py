"""Plants each bug in a scratch copy of the sources, and fails unless the simulation catches them all.

Arguments choose bugs by a part of their name.
"""

import re
import shutil
import subprocess
import sys
from pathlib import Path

from bugs import BUGS, Bug

ROOT = Path(__file__).resolve().parents[2]
SCRATCH = ROOT / ".build" / "planted"
SOUND = SCRATCH / "simulate-sound"
SEEDS = 2000


def copy_sources() -> None:
    SCRATCH.mkdir(parents=True, exist_ok=True)
    shutil.copy2(ROOT / "Package.swift", SCRATCH)
    for folder in ("Sources", "Tests", "Benchmarks"):
        shutil.rmtree(SCRATCH / folder, ignore_errors=True)
        shutil.copytree(ROOT / folder, SCRATCH / folder)


def build() -> Path:
    command = ["swift", "build", "--product", "simulate", "-debug-info-format", "none"]
    result = subprocess.run(command, cwd=SCRATCH, capture_output=True, text=True, check=False)
    if result.returncode != 0:
        sys.exit(result.stdout + result.stderr)
    return SCRATCH / ".build" / "debug" / "simulate"


def simulate(program: Path, story: list[str], first: int, count: int) -> re.Match[str] | None:
    """The first failure: its seed and its cause."""
    command = [str(program), *story, "--from", str(first), "--count", str(count), "--fail-fast"]
    output = subprocess.run(command, capture_output=True, text=True, check=False).stdout
    return re.search(r"^seed (\d+): (.*)", output, re.MULTILINE)


def is_caught(bug: Bug) -> bool:
    path = SCRATCH / "Sources" / bug.file
    source = path.read_text()
    story = ["--fleet"] if bug.needs_fleet else []
    path.write_text(source.replace(bug.right, bug.wrong))
    try:
        failure = simulate(build(), story, 1, SEEDS)
    finally:
        path.write_text(source)
    if failure is None:
        print(f"MISSED  {bug.name}", flush=True)
        return False
    if simulate(SOUND, story, int(failure[1]), 1):
        print(f"UNCLEAR {bug.name}: seed {failure[1]} fails without it too", flush=True)
        return False
    print(f"caught  {bug.name}: {failure[0][:140]}", flush=True)
    return True


def main() -> int:
    bugs = [bug for bug in BUGS if any(part in bug.name for part in sys.argv[1:] or [""])]
    for bug in bugs:
        if (ROOT / "Sources" / bug.file).read_text().count(bug.right) != 1:
            sys.exit(f"{bug.file} no longer has {bug.right!r} exactly once; update Tests/planted/bugs.py")
    copy_sources()
    shutil.copy2(build(), SOUND)
    caught = sum(is_caught(bug) for bug in bugs)
    print(f"{caught} passed, {len(bugs) - caught} failed")
    return 0 if bugs and caught == len(bugs) else 1


if __name__ == "__main__":
    sys.exit(main())
