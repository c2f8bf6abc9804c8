"""The command line, the configuration as people save it, and the socket file."""

import re
import signal
import stat

import pytest
from harness import ROOT, run
from service_checks import assert_flowing, prices_table

SERVER = '[servers.a]\nprotocol = "lightstreamer"\naddress = "http://127.0.0.1:1"\n'


def check(folder, content):
    (folder / "c.toml").write_bytes(content if isinstance(content, bytes) else content.encode())
    return run("rtproxyd", "--check", "--config", folder / "c.toml")


def test_version_help_and_bad_usage():
    assert re.fullmatch(r"rtproxyd \d+\.\d+\.\d+\n", run("rtproxyd", "--version").stdout)
    assert "--config FILE" in run("rtproxyd", "--help").stdout
    for arguments in (["--chek"], ["--config"], ["rtproxy.toml"]):
        result = run("rtproxyd", *arguments)
        assert result.returncode == 2
        assert arguments[0] in result.stderr


def test_the_shipped_file_has_no_server_and_its_comments_are_valid(folder):
    shipped = (ROOT / "config" / "rtproxy.toml").read_text()
    assert "0 servers" in check(folder, shipped).stdout
    for name in ("prices-password", "ably-key", "databridges-key", "dashboard-token", "fleet-token"):
        (folder / name).write_text("app.key:secret\n")
    result = check(folder, re.sub(r"(?m)^#(?=\S|  )", "", shipped))
    assert "3 servers" in result.stdout, result.stderr


@pytest.mark.parametrize(
    ("content", "complaint"),
    [
        (SERVER + 'adaptorSet = "x"', r':4: .*unknown key "adaptorSet".*"adapterSet"'),
        (SERVER + "password = hunter2", r":4: not valid TOML.*quotes"),
        (SERVER + 'passwordFile = "hunter2"', r':4: .*"passwordFile".*no file'),
        (SERVER + 'caFile = "absent.pem"', r':4: .*"caFile".*No such file'),
        (SERVER + 'proxy = "ftp://u:hunter2@127.0.0.1"', r':4: .*"proxy" must be'),
        (SERVER.replace("http://", "http://u:hunter2@"), r':3: .*"address"'),
        ('\nmetricsListen = "anywhere"', r':2: "metricsListen" must be'),
        (SERVER.encode("utf-16"), r": .*not UTF-8"),
    ],
    ids=range(8),
)
def test_a_bad_file_gives_file_line_and_cause_but_no_secret(folder, content, complaint):
    result = check(folder, content)
    assert result.returncode == 78
    assert re.match(re.escape(str(folder / "c.toml")) + complaint, result.stderr), result.stderr
    assert "hunter2" not in result.stderr


def test_a_missing_file_is_a_bad_configuration(folder):
    result = run("rtproxyd", "--config", folder / "absent.toml", "--socket", folder / "s")
    assert result.returncode == 78
    assert "absent.toml: cannot read the configuration: No such file" in result.stderr


def test_check_says_which_server_the_session_limit_holds_back(folder):
    result = check(folder, SERVER + SERVER.replace("servers.a", "servers.b"))
    assert result.returncode == 0
    assert re.findall(r'server "(\w)": .*held back', result.stdout) == ["b"]


def test_files_saved_on_windows_work_like_clean_ones(start_lightstreamer, start_daemon):
    server = start_lightstreamer(passwords={"alice": "s3 cret"})
    config = prices_table(f" {server.address.upper()}/ ", user="alice", passwordFile="pw", connect="Always")
    config = "\ufeff" + config.replace("lightstreamer", "LightStreamer").replace("\n", " \r\n\r\n")
    assert_flowing(start_daemon(config, files={"pw": "\ufeffs3 cret\r\n"}).app(), server)


def test_the_socket_is_closed_to_others_and_removed_at_a_stop(start_daemon):
    daemon = start_daemon()
    assert stat.S_IMODE(daemon.socket_path.stat().st_mode) == 0o660
    assert daemon.stop(signal.SIGINT) == 0
    assert not daemon.socket_path.exists()


def test_a_leftover_socket_is_replaced(start_daemon):
    daemon = start_daemon()
    daemon.stop(signal.SIGKILL)
    assert daemon.socket_path.exists()
    daemon.start()
    daemon.app().ok("ping")


def test_a_second_daemon_takes_nothing_over(prices, lightstreamer):
    result = run("rtproxyd", "--config", prices.config_path, "--socket", prices.socket_path)
    assert result.returncode == 1
    assert "already running" in result.stderr
    assert_flowing(prices.app(), lightstreamer)
    assert len(lightstreamer.session_ids()) == 1


@pytest.mark.parametrize(("name", "cause"), [("c.toml", "not a socket"), ("no/s", "No such file"), ("s" * 108, "107")])
def test_an_unusable_socket_path_is_explained(folder, name, cause):
    (folder / "c.toml").write_text("# kept")
    result = run("rtproxyd", "--config", folder / "c.toml", "--socket", folder / name)
    assert result.returncode == 1
    assert cause in result.stderr
    assert (folder / "c.toml").read_text() == "# kept"
