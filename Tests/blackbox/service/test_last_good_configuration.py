"""A bad file costs a running service nothing, and a doubtful one is pointed out."""

import signal

import pytest
from harness import ROOT, run, server_table, wait_until
from harness.vendors import table_for
from service_checks import assert_flowing, prices_table


def rtctl(manager, *arguments):
    return run("rtctl", "--socket", manager.socket_path, *arguments, "--text")


@pytest.fixture
def manager(systemd, lightstreamer):
    lightstreamer.configure(passwords={"alice": "s3cret", "bob": "other"})
    manager = systemd(prices_table(lightstreamer.address, user="alice", passwordFile="password"))
    manager.config_path.with_name("password").write_text("s3cret")
    manager.start()
    return manager


@pytest.mark.parametrize("damaged", ["rtproxy.toml", "password"])
@pytest.mark.parametrize("content", [None, "not\nright"], ids=["gone", "garbled"])
def test_restarts_with_a_bad_file_keep_the_apps_and_say_so(manager, lightstreamer, damaged, content):
    app = manager.app()
    sub = assert_flowing(app, lightstreamer)
    path = manager.config_path.with_name(damaged)
    good = path.read_text()
    path.write_text(content) if content else path.unlink()
    for _ in range(2):
        manager.restart()
        assert_flowing(app, lightstreamer, sub)
    assert len(lightstreamer.session_ids()) == 1 and not app.seen("gap")
    views = [rtctl(manager, "status").stdout, manager.log_path.read_text(), "\n".join(manager.heard())]
    for view in views:
        assert "last good configuration" in view and "rtproxy.toml" in view and "s3cret" not in view

    path.write_text(good)
    doctor = rtctl(manager, "doctor")
    assert doctor.returncode == 1 and "last good configuration" in doctor.stdout
    app.ok("reload")
    assert app.ok("status")["configuration"] == {"error": None, "warnings": []}
    assert "last good" not in rtctl(manager, "doctor").stdout


def test_after_a_crash_the_last_reload_counts_with_its_secrets(manager, lightstreamer):
    manager.config_path.write_text(prices_table(lightstreamer.address, user="bob", passwordFile="password"))
    manager.config_path.with_name("password").write_text("other")
    lightstreamer.configure(passwords={"bob": "other"})
    manager.app().ok("reload")
    # A crash before the server has named the new session would leave one that no process can end.
    assert_flowing(manager.app(), lightstreamer)
    manager.config_path.with_name("password").unlink()
    for _ in range(2):
        manager.stop(signal.SIGKILL)
        manager.start()
        assert_flowing(manager.app(), lightstreamer)
    assert [name for name, _ in manager.store].count("configuration") == 1


def test_a_stop_forgets_the_configuration(manager):
    manager.config_path.write_text("nonsense = 1")
    assert manager.stop() == 0
    manager.spawn()
    assert manager.wait() == 78


def test_a_lost_recording_costs_only_its_own_server(manager, lightstreamer):
    recording = manager.config_path.with_name("day.jsonl")
    recording.write_bytes((ROOT / "config/examples/sample.jsonl").read_bytes())
    table = server_table("day", protocol="replay", file="day.jsonl")
    manager.config_path.write_text(manager.config_path.read_text() + table)
    app = manager.app()
    app.ok("reload")
    sub = assert_flowing(app, lightstreamer)
    recording.unlink()
    manager.restart()
    assert_flowing(app, lightstreamer, sub)
    assert 'server "day" is left out' in rtctl(manager, "status").stdout


def test_a_failed_reload_shows_until_one_succeeds(start_daemon):
    daemon = start_daemon()
    app = daemon.app()
    daemon.config_path.write_text("nonsense = 1")
    app.error("reload", check=True)
    assert app.ok("status")["configuration"]["error"] is None
    daemon.process.send_signal(signal.SIGHUP)
    error = wait_until(lambda: app.ok("status")["configuration"]["error"], "the refusal")
    assert 'rtproxy.toml:1: unknown key "nonsense"' in error["message"]
    daemon.config_path.write_text("")
    app.ok("reload", check=True)
    assert error["message"] in daemon.rtctl("status", "--text").stdout
    app.ok("reload")
    assert app.ok("status")["configuration"]["error"] is None


# Each duration key, with a value as an SDK would count it and a long one that someone may mean.
DURATIONS = {
    "lightstreamer": {
        "linger": (30000, 3600),
        "credentialsTimeout": (30000, 300),
        "keepaliveInterval": (5000, 120),
        "idleTimeout": (19000, 120),
        "pollingInterval": (500, 900),
        "reverseHeartbeatInterval": (10000, 300),
        "connectTimeout": (4000, 60),
        "currentConnectTimeout": (4000, 60),
        "retryDelay": (4000, 600),
        "firstRetryMaxDelay": (100, 30),
        "stalledTimeout": ("2000", "2000s"),
        "reconnectTimeout": (3000, 60),
        "sessionRecoveryTimeout": (15000, 1800),
    },
    "ably": {
        "linger": (60000, 86400),
        "disconnectedRetryTimeout": (15000, 300),
        "suspendedRetryTimeout": (30000, 1800),
        "channelRetryTimeout": (15000, 300),
        "realtimeRequestTimeout": (10000, 60),
        "httpRequestTimeout": (10000, 60),
        "connectionStateTtl": (120000, 120),
        "ttl": (3600000, 18000),
    },
    "databridges": {
        "linger": (5000, 604800),
        "connectionTimeout": (10000, 60),
        "minUptime": (200, 60),
        "minReconnectionDelay": (1000, 60),
        "maxReconnectionDelay": (120000, 3600),
    },
}


@pytest.mark.parametrize("is_meant", [False, True])
def test_check_points_out_each_duration_that_looks_like_milliseconds(protocol, folder, is_meant):
    values = {key: pair[is_meant] for key, pair in DURATIONS[protocol].items()}
    options = {key: value for key, value in values.items() if key != "ttl"}
    if "ttl" in values:
        options["defaultTokenParams"] = {"ttl": values["ttl"]}
    (folder / "c.toml").write_text(table_for(protocol, "https://feed.invalid", **options))
    result = run("rtproxyd", "--check", "--config", folder / "c.toml")
    assert result.returncode == 0, result.stderr
    warnings = result.stdout.splitlines()[1:]
    assert len(warnings) == (0 if is_meant else len(values)), warnings
    for key, value in {} if is_meant else values.items():
        assert any(f": {key} = {value} " in line and f'"{value}ms"' in line for line in warnings), key


def test_the_log_and_doctor_point_it_out_too(start_prices):
    daemon = start_prices(stalledTimeout=2000)
    lines = daemon.config_path.read_text().splitlines()
    line = next(number for number, text in enumerate(lines, 1) if "stalledTimeout" in text)
    warning = f'rtproxy.toml:{line}: server "prices": stalledTimeout = 2000 counts seconds, so it is about 33 minutes'
    for view in (daemon.log, daemon.rtctl("doctor", "--text").stdout):
        assert view.count(warning) == 1 and '"2000ms"' in view
    daemon.config_path.write_text(daemon.config_path.read_text().replace("= 2000", "= 3000"))
    assert '"3000ms"' in daemon.rtctl("doctor", "--text").stdout
    daemon.app().ok("reload")
    assert '"3000ms"' in daemon.log and '"2000ms"' not in daemon.rtctl("doctor", "--text").stdout
