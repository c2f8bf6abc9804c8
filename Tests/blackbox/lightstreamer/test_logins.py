"""Passwords, credentialsCommand, the example for IG, and secrets that must stay secret."""

import json
import re
import sys

import pytest
from aiohttp import web
from harness import ROOT, run, wait_until
from harness.tables import merge

EXAMPLES = ROOT / "config" / "examples"


def test_adapter_set_user_and_password_file(lightstreamer, start_prices):
    lightstreamer.configure(adapter_set="LAB", passwords={"alice": "s3cret &=+%é"})
    start_prices(adapterSet="LAB", user="alice", passwordFile="password", files={"password": "s3cret &=+%é\r\n"})
    assert lightstreamer.requests("create_session")[0]["cid"] == "mgQkwtwdysogQz2BJ4Ji kOj2Bg"


@pytest.mark.parametrize("transport", ["WS-STREAMING", "HTTP-STREAMING"])
def test_no_secret_reaches_a_log_or_an_app(lightstreamer, start_prices, transport):
    lightstreamer.configure(set_cookie="node=SECRET-set")
    options = {"password": "SECRET-password", "httpExtraHeaders": {"X-Key": "SECRET-header"}, "cookies": ["c=SECRET-c"]}
    prices = start_prices(user="alice", forcedTransport=transport, connect="on-demand", wait=False, **options)
    app = prices.app()
    app.ok("log-level", level="debug")
    app.ok("watch")
    merge(app)
    lightstreamer.configure(down=True)
    lightstreamer.cut()
    wait_until(lambda: len(lightstreamer.arrivals()) > 5)
    lightstreamer.configure(down=False, refuse_recovery=True)
    app.event("gap")
    app.events(2, "update")
    lightstreamer.inject(f"CONOK,{lightstreamer.session_ids()[-1]},broken")
    for op in ("ping", "status", "options", "probe"):
        app.request(op, server="prices")
    everything = json.dumps(app.history) + prices.log
    assert not [secret for secret in ("SECRET", *lightstreamer.session_ids()) if secret in everything]


def script(code):
    """A credentialsCommand in which `run` counts its runs from 1."""
    prologue = "import json, os, sys, time; f = open(sys.argv[1], 'a'); f.write('.'); f.flush(); run = f.tell()"
    return lambda folder: [sys.executable, "-Sc", f"{prologue}\n{code}", str(folder / "runs")]


def runs(folder):
    return len((folder / "runs").read_text()) if (folder / "runs").exists() else 0


@pytest.mark.parametrize(("lifetime", "expected_runs"), [(3600, 1), (0.001, 2)])
def test_the_answer_is_kept_until_it_expires(lightstreamer, start_prices, folder, lifetime, expected_runs):
    command = script(f"print(json.dumps(dict(password=f'p{{run}}', expiresIn={lifetime})))")(folder)
    start_prices(user="alice", password="replaced", credentialsCommand=command)
    lightstreamer.end(48)
    wait_until(lambda: len(lightstreamer.session_ids()) == 2)
    logins = [(request["user"], request["password"]) for request in lightstreamer.requests("create_session")]
    assert logins == [("alice", "p1"), ("alice", f"p{expected_runs}")]


def test_three_refusals_of_fresh_credentials_slow_logins_down(lightstreamer, start_prices, folder):
    lightstreamer.configure(passwords={"alice": "right"})
    command = script("print(json.dumps(dict(user='alice', password='wrong')))")(folder)
    app = start_prices(credentialsCommand=command, wait=False).app()
    app.ok("watch")
    state = app.event("state", lambda event: (event.get("retryIn") or 0) > 800)
    assert state["state"] != "failed" and state["error"]["upstream"]["code"] == 1
    assert runs(folder) == len(lightstreamer.requests("create_session")) == 3


@pytest.mark.parametrize("first_run", ["sys.exit(3)", "print('SECRET, not JSON'); sys.exit()", "time.sleep(600)"])
def test_a_command_that_fails_or_hangs_is_run_again(start_prices, folder, first_run):
    command = script(f"if run == 1: {first_run}\nprint('{{}}')")(folder)
    prices = start_prices(credentialsCommand=command, credentialsTimeout=1.5, connect="on-demand", wait=False)
    app = prices.app()
    app.ok("watch")
    merge(app)
    [message, *_] = [event["error"]["message"] for event in app.seen("state") if event.get("error")]
    assert "credentialsCommand" in message and "SECRET" not in message + prices.log


class MockIG:
    """POST /session, version 2, as IG documents it. Only the newest tokens open the stream."""

    ACCOUNT = {"identifier": "trader", "password": 'pä"ss', "apiKey": "KEY123"}

    def __init__(self, background, lightstreamer):
        self.logins = self.refusals = 0
        self.endpoint = lightstreamer.address
        self.stream_settings = lightstreamer.settings
        self.runner = background.call(lambda: web.ServerRunner(web.Server(self.serve)))
        background.call(self.runner.setup)
        background.call(lambda: web.TCPSite(self.runner, "127.0.0.1", 0).start())
        self.gateway = f"http://127.0.0.1:{self.runner.addresses[0][1]}/gateway/deal"

    async def serve(self, request):
        if (request.method, request.path, request.headers.get("Version")) != ("POST", "/gateway/deal/session", "2"):
            return web.Response(status=404)
        if await request.json() | {"apiKey": request.headers["X-IG-API-KEY"]} != self.ACCOUNT:
            self.refusals += 1
            return web.json_response({"errorCode": "error.security.invalid-details"}, status=401)
        self.logins += 1
        self.stream_settings.passwords = {"ABC12": f"CST-c{self.logins}|XST-x{self.logins}"}
        return web.json_response(
            {"currentAccountId": "ABC12", "clientId": "100", "lightstreamerEndpoint": self.endpoint},
            headers={"CST": f"c{self.logins}", "X-SECURITY-TOKEN": f"x{self.logins}"},
        )


@pytest.fixture
def ig(background, lightstreamer):
    mock = MockIG(background, lightstreamer)
    yield mock
    background.call(mock.runner.cleanup)


def ig_example(ig):
    config = (EXAMPLES / "ig.toml").read_text().replace('"/etc/rtproxy/', f'"{EXAMPLES}/')
    return re.sub(r'"https://[^"]*"', f'"{ig.gateway}"', config) + 'retryDelay = "10ms"\n'


def test_a_wrong_ig_password_locks_no_account(start_daemon, ig):
    account = json.dumps(ig.ACCOUNT | {"password": "wrong"})
    daemon = start_daemon(ig_example(ig), files={"ig-account.json": account})
    app = daemon.app()
    app.ok("watch")
    app.event("state", lambda event: "15 minutes" in (event.get("error") or {}).get("message", ""))
    assert ig.refusals == 3

    (daemon.folder / "ig-account.json").write_text(json.dumps(ig.ACCOUNT))
    assert daemon.rtctl("connect", "ig").returncode == 0
    daemon.wait_for_state("ig")


def test_the_ig_example_logs_in_again_when_its_tokens_have_expired(lightstreamer, start_daemon, ig):
    app = start_daemon(ig_example(ig), files={"ig-account.json": "\ufeff" + json.dumps(ig.ACCOUNT) + "\r\n"}).app()
    lightstreamer.publish("ACCOUNT:ABC12", PNL="1")
    app.subscribe("ig", items=["ACCOUNT:ABC12"], fields=["PNL"])
    app.event("update", fields={"PNL": "1"})

    lightstreamer.configure(passwords={})
    lightstreamer.lose_sessions()
    lightstreamer.publish("ACCOUNT:ABC12", PNL="2")
    app.event("update", fields={"PNL": "2"})
    assert ig.logins == 2


@pytest.mark.parametrize(
    ("name", "server", "adapter_set"), [("lightstreamer-demo", "demo", "DEMO"), ("iss", "iss", "ISSLIVE")]
)
def test_the_public_feed_examples_and_their_commands(lightstreamer, start_daemon, name, server, adapter_set):
    text = (EXAMPLES / f"{name}.toml").read_text()
    assert run("rtproxyd", "--check", "--config", EXAMPLES / f"{name}.toml").returncode == 0
    lightstreamer.configure(adapter_set=adapter_set)
    daemon = start_daemon(re.sub(r'"https://[^"]*"', f'"{lightstreamer.address}"', text))
    [command] = re.findall(rf"rtctl (subscribe {server} .*)", text)
    result = daemon.rtctl(*command.split(), "--count", 1)
    assert result.returncode == 0 and '"update"' in result.stdout, result.stderr
