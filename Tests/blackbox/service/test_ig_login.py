"""config/examples/ig-login.py against a mock of IG's login, and what the daemon shows of a command's error."""

import json
import subprocess
import sys

import pytest
from harness import PATIENCE, ROOT, clean_environment, server_table, wait_until
from harness.vendors import SERVER
from standins.ig import ACCOUNT, MockIG

SCRIPT = ROOT / "config/examples/ig-login.py"


@pytest.fixture
def ig(background, lightstreamer):
    with MockIG(lightstreamer.address).running(background) as mock:
        yield mock


@pytest.fixture
def log_in(ig, folder):
    def run_script(file="rtproxy_ig.json", text=None, **keys):
        (folder / file).write_text(text or json.dumps(ACCOUNT | keys))
        environment = clean_environment({"CREDENTIALS_DIRECTORY": str(folder)})
        command = [SCRIPT, ig.gateway, "ig.json"]
        result = subprocess.run(command, capture_output=True, text=True, env=environment, timeout=PATIENCE)
        assert "SECRET" not in result.stdout + result.stderr
        return result.returncode, json.loads(result.stdout)

    return run_script


@pytest.mark.parametrize("file", ["ig.json", "rtproxy_ig.json"])
@pytest.mark.parametrize(("wanted", "user", "requests"), [(None, "CFD", 1), ("CFD", "CFD", 1), ("BET", "BET", 2)])
def test_account_id_chooses_the_account(log_in, ig, file, wanted, user, requests):
    status, login = log_in(file, accountId=wanted)
    assert (status, login["user"], login["password"], len(ig.requests)) == (0, user, f"CST-c|XST-x{user}", requests)


def test_mistakes_in_the_file_are_named(log_in):
    status, output = log_in("other.json")
    assert status == 1 and "cannot find ig.json" in output["error"]
    status, output = log_in(text="SECRET")
    assert status == 1 and "apiKey" in output["error"]
    status, output = log_in(accountId="ISA")
    assert status == 77 and "CFD, BET" in output["error"]


@pytest.mark.parametrize(
    ("http_status", "code", "exit_status"),
    [
        (401, "error.security.invalid-details", 77),
        (401, "error.security.too-many-failed-attempts", 77),
        (403, "error.security.api-key-invalid", 77),
        (403, "error.public-api.exceeded-api-key-allowance", 1),
        (403, "error.public-api.exceeded-account-allowance", 1),
        (500, "system.error", 1),
        (429, None, 1),
        (403, None, 1),
    ],
)
def test_only_a_refused_login_exits_with_77(log_in, ig, http_status, code, exit_status):
    ig.failure = (http_status, code)
    status, output = log_in()
    assert status == exit_status and str(code or http_status) in output["error"]


def test_the_daemon_shows_the_rate_limit_and_outlasts_it(start_daemon, ig, lightstreamer):
    ig.failure = (403, "error.public-api.exceeded-api-key-allowance")
    lightstreamer.configure(passwords={"BET": "CST-c|XST-xBET"})
    command = [str(SCRIPT), ig.gateway, "ig.json"]
    table = server_table("ig", protocol="lightstreamer", credentialsCommand=command, retryDelay="50ms")
    daemon = start_daemon(table, files={"rtproxy_ig.json": json.dumps(ACCOUNT | {"accountId": "BET"})})
    wait_until(lambda: "exceeded-api-key-allowance" in daemon.rtctl("status").stdout, "the cause in status")
    wait_until(lambda: len(ig.requests) > 4, "more attempts than a wrong password gets")
    ig.failure = None
    daemon.wait_for_state("ig")


@pytest.mark.parametrize("exit_status", [0, 1, 77])
def test_status_and_doctor_show_the_error_of_a_command(upstream, start_daemon, exit_status):
    output = json.dumps({"error": "vault é\n\x1b[2Jsealed for hunter2" + "x" * 5000, "password": "hunter2"})
    command = [sys.executable, "-Sc", f"print({output!r}); raise SystemExit({exit_status})"]
    slow = {
        "lightstreamer": {"retryDelay": "1h", "firstRetryMaxDelay": "1h"},
        "ably": {"key": None, "disconnectedRetryTimeout": "1h"},
        "databridges": {"minReconnectionDelay": "1h"},
    }
    daemon = start_daemon(upstream.table(credentialsCommand=command, **slow[upstream.protocol]))
    app, shown = daemon.app(), "vault é  [2Jsealed for [secret]xxx"
    message = wait_until(lambda: app.status(SERVER)["error"], "the error")["message"]
    assert shown in message and len(message) < 800
    for view in ("status", "doctor"):
        wait_until(lambda: shown in daemon.rtctl(view, "--text").stdout, f"the error in {view}")  # noqa: B023
