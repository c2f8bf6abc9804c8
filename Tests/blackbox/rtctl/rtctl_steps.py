"""What several of these test files do."""

import json
import subprocess
from typing import Any


def read_until(process: subprocess.Popen[str], text: str) -> str:
    """The output up to the line with that text."""
    assert process.stdout and process.stderr
    seen = ""
    while text not in seen:
        line = process.stdout.readline()
        assert line, f"rtctl ended before {text!r}: {seen}{process.stderr.read()}"
        seen += line
    return seen


def lines_until(process: subprocess.Popen[str], text: str) -> list[Any]:
    return [json.loads(line) for line in read_until(process, text).splitlines()]
