"""What `make install` and the package put on a machine."""

import json
import re
import subprocess
from pathlib import Path

from harness import ROOT, binary, run


def test_every_link_in_the_installed_docs_leads_to_a_file(tmp_path):
    environment = {"PATH": "/usr/bin:/bin", "DESTDIR": str(tmp_path)}
    subprocess.run([ROOT / "packaging/install", Path(binary("rtctl")).parent], env=environment, check=True)
    pages = (tmp_path / "usr/local/share/doc/rtproxy").rglob("*.md")
    links = [(page, link) for page in pages for link in re.findall(r"\]\((?!https?:)([^)#]+)", page.read_text())]
    assert len(links) > 50
    assert [(page.name, link) for page, link in links if not (page.parent / link).exists()] == []


def test_all_parts_have_one_version():
    version = run("rtproxyd", "--version").stdout.split()[1]
    assert json.loads((ROOT / "clients/js/package.json").read_text())["version"] == version
    assert f'\nversion = "{version}"\n' in (ROOT / "clients/python/pyproject.toml").read_text()
    assert f"\n## {version}\n" in (ROOT / "CHANGELOG.md").read_text()
