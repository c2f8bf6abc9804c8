"""What `make install` and the package put on a machine."""

import json
import re
import subprocess
from pathlib import Path

from harness import ROOT, binary, run


def anchors(page):
    headings = re.findall(r"^#+ (.+)$", page.read_text(), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def leads_somewhere(page, link):
    path, _, anchor = link.partition("#")
    target = page.parent / (path or page.name)
    return target.exists() and (not anchor or anchor in anchors(target))


def test_every_link_in_the_installed_docs_leads_to_a_file_or_a_heading(tmp_path):
    environment = {"PATH": "/usr/bin:/bin", "DESTDIR": str(tmp_path)}
    subprocess.run([ROOT / "packaging/install", Path(binary("rtctl")).parent], env=environment, check=True)
    pages = (tmp_path / "usr/local/share/doc/rtproxy").rglob("*.md")
    links = [(page, link) for page in pages for link in re.findall(r"\]\((?!https?:)([^)]+)", page.read_text())]
    assert len(links) > 50
    assert [(page.name, link) for page, link in links if not leads_somewhere(page, link)] == []


def test_all_parts_have_one_version():
    version = run("rtproxyd", "--version").stdout.split()[1]
    assert json.loads((ROOT / "clients/js/package.json").read_text())["version"] == version
    assert f'\nversion = "{version}"\n' in (ROOT / "clients/python/pyproject.toml").read_text()
    assert f"\n## {version}\n" in (ROOT / "CHANGELOG.md").read_text()
