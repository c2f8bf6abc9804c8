"""Runs each example as a user would, against the sample that the package ships."""

import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from harness import PATIENCE, ROOT, clean_environment, wait_until
from harness.vendors import table_for
from standins.databridges import StandIn
from standins.databridges.caller import Caller

EXAMPLES = ROOT / "examples"


def shell(*command, cwd=None, env=None, timeout=PATIENCE):
    result = subprocess.run(command, cwd=cwd, env=env, capture_output=True, text=True, timeout=timeout)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


@pytest.fixture
def check(start_daemon):
    def run(*command, **variables):
        config = (ROOT / "config/examples/replay.toml").read_text().replace("speed = 1 ", "speed = 20 ")
        daemon = start_daemon(config, files={"sample.jsonl": (ROOT / "config/examples/sample.jsonl").read_text()})
        output = shell(*command, env=clean_environment({"RTPROXY_SOCKET": str(daemon.socket_path), **variables}))
        assert re.fullmatch(r"(item[12] \d+\.\d\d \d+\.\d\d\n){5}", output), output

    return run


def test_shell(check):
    check(EXAMPLES / "prices.sh")


def test_node(check):
    check("node", EXAMPLES / "prices.mjs")


def test_python_installed_from_the_wheel(check, folder):
    wheel = shell(ROOT / "packaging/build-wheel", folder, timeout=200).strip()
    shell(sys.executable, "-m", "pip", "install", "--no-index", "--target", folder / "site", wheel, timeout=200)
    source = ROOT / "clients/python/src"
    wanted = [path.relative_to(source) for pattern in ("*.py", "py.typed") for path in source.rglob(pattern)]
    assert [path for path in wanted if not (folder / "site" / path).exists()] == []
    for example in ("prices.py", "prices_asyncio.py"):
        check(sys.executable, "-S", EXAMPLES / example, PYTHONPATH=str(folder / "site"))


@pytest.mark.timeout(900)
def test_swift_built_from_a_git_url(check, folder, start_prices, lightstreamer):
    repository, package = folder / "rtproxy", folder / "prices"
    shutil.copytree(ROOT, repository, ignore=shutil.ignore_patterns(".*", "__pycache__"))
    git = ["git", "-c", "user.name=test", "-c", "user.email=test@localhost", "-c", "commit.gpgSign=false"]
    for command in ("init -q", "add .", "commit -qm all", "tag 1.0.0"):
        shell(*git, *command.split(), cwd=repository)
    manifest = shutil.copytree(EXAMPLES / "swift", package, ignore=shutil.ignore_patterns(".*")) / "Package.swift"
    text, local = manifest.read_text(), 'name: "rtproxy", path: "../.."'
    assert local in text
    # A second program shares the build, which is the slow part.
    shutil.copytree(Path(__file__).with_name("swift"), package / "Sources/Requests")
    text += 'package.targets.append(.executableTarget(name: "Requests", dependencies: package.targets[0].dependencies))'
    manifest.write_text(text.replace(local, f'url: "file://{repository}", from: "1.0.0"'))
    shell("swift", "build", "--disable-index-store", "-debug-info-format", "none", cwd=package, timeout=800)
    program = package / ".build/debug/Prices"
    assert not re.search("curl|systemd|wslay|simdjson|crypto|curses", shell("ldd", program))
    check(program)
    check_swift_requests(program.with_name("Requests"), start_prices, lightstreamer)


def check_swift_requests(program, start_prices, lightstreamer):
    lightstreamer.publish("a", bid="1.5", ask="é")
    lightstreamer.publish("b", bid="2")
    with StandIn() as router:
        daemon = start_prices(table_for("databridges", router.address, "jobs"))
        environment = clean_environment({"RTPROXY_SOCKET": str(daemon.socket_path)})
        with subprocess.Popen(["timeout", "60", program], env=environment, stdout=subprocess.PIPE, text=True) as app:
            said = [app.stdout.readline().strip() for _ in range(5)]
            assert said == ["connected jobs", "a 1.5 é", "b 2 null", "refused", "registered"]
            caller = Caller(router)
            caller.call(daemon.app().status("jobs")["sessionId"], "shout", "1", "hello")
            assert wait_until(lambda: caller.answer("1")) == "HELLO"
        assert app.returncode == 0
