"""config/examples/ig-login.py against a mock of IG's login, and what the daemon shows of a command's error."""

import json
import subprocess
import sys

import pytest
from aiohttp import web
from harness import PATIENCE, ROOT, clean_environment, server_table, wait_until
from harness.vendors import SERVER

SCRIPT = ROOT / "config/examples/ig-login.py"
ACCOUNT = {"identifier": "trader", "password": " SECRET ", "apiKey": "KEY123"}


class MockIG:
    """POST and PUT /session. `failure` is a status and an error code, or None for a page."""

    def __init__(self, stream):
        self.stream, self.failure, self.requests = stream, None, []

    async def serve(self, request):
        body, headers = await request.json(), request.headers
        self.requests.append(request.method)
        if self.failure:
            status, code = self.failure
            return web.json_response({"errorCode": code}, status=status) if code else web.Response(status=status)
        if (request.method, headers["Version"]) == ("PUT", "1"):
            assert (headers["CST"], headers["X-SECURITY-TOKEN"], headers["X-IG-API-KEY"]) == ("c", "xCFD", "KEY123")
            assert body == {"accountId": "BET", "defaultAccount": False}
            return web.json_response({"dealingEnabled": True}, headers={"X-SECURITY-TOKEN": "xBET"})
        assert (request.method, request.path, headers["Version"]) == ("POST", "/gateway/deal/session", "2")
        assert body | {"apiKey": headers["X-IG-API-KEY"]} == ACCOUNT
        accounts = [{"accountId": "CFD"}, {"accountId": "BET"}]
        session = {"currentAccountId": "CFD", "accounts": accounts, "lightstreamerEndpoint": self.stream}
        return web.json_response(session, headers={"CST": "c", "X-SECURITY-TOKEN": "xCFD"})


@pytest.fixture
def ig(background, lightstreamer):
    mock = MockIG(lightstreamer.address)
    runner = background.call(lambda: web.ServerRunner(web.Server(mock.serve)))
    background.call(runner.setup)
    background.call(lambda: web.TCPSite(runner, "127.0.0.1", 0).start())
    mock.gateway = f"http://127.0.0.1:{runner.addresses[0][1]}/gateway/deal"
    yield mock
    background.call(runner.cleanup)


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
