"""The picture in docs/architecture.md, Package.swift and the sources' imports say the same."""

import json
import re
import subprocess

import pytest
from harness import ROOT


def closure(arrows):
    def reach(module):
        return {found for target in arrows.get(module, ()) for found in (target, *reach(target))}

    return {module: reach(module) for module in arrows}


@pytest.fixture(scope="module")
def drawn():
    arrows = {}
    for sources, targets in re.findall(r"^ +(.+) --> (.+)$", (ROOT / "docs/architecture.md").read_text(), re.MULTILINE):
        for source in sources.split(" & "):
            arrows.setdefault(source, set()).update(targets.split(" & "))
    return closure(arrows)


def is_swift_module(name):
    return not re.match(r"C[A-Z]", name)


def test_the_picture_matches_the_package(drawn, tmp_path):
    command = ["swift", "package", "--scratch-path", tmp_path, "dump-package"]
    targets = json.loads(subprocess.run(command, cwd=ROOT, capture_output=True, check=True).stdout)["targets"]
    declared = {
        target["name"]: {
            name for entry in target["dependencies"] for name, *_ in entry.values() if is_swift_module(name)
        }
        for target in targets
        if target["type"] != "test" and not target.get("path", "").startswith(("Tests", "Benchmarks"))
    }
    assert {module: reached for module, reached in closure(declared).items() if reached} == drawn


def test_no_module_imports_against_the_arrows(drawn):
    """A module that happens to be built already could be imported without being declared."""
    for path in (ROOT / "Sources").rglob("*.swift"):
        top, inner, *_ = path.relative_to(ROOT / "Sources").parts
        module = inner if top in ("ProxyCore", "Upstreams") else top
        imported = set(re.findall(r"\bimport (\w+)$", path.read_text(), re.MULTILINE)) & drawn.keys()
        assert imported <= drawn.get(module, set()), path
