"""What --check finds missing on the machine, and what a reload says it could not apply."""

import signal

import pytest
from harness import run, server_table, wait_until
from harness.vendors import table_for

ADDRESS = "http://127.0.0.1:1"


@pytest.fixture
def check(folder):
    def check(text):
        (folder / "c.toml").write_text(text)
        return run("rtproxyd", "--check", "--config", folder / "c.toml")

    return check


def test_users_and_groups_that_do_not_exist_are_pointed_out(check):
    names = [{"user": "root"}, {"group": "root"}, {"user": 54321}, {"group": "54321"}]
    rules = [name | {"grant": "subscribe"} for name in [*names, {"user": "tradr"}, {"group": "dashbords"}]]
    result = check('\nadminGroup = "admns"\n' + table_for("lightstreamer", ADDRESS, allow=rules))
    admins, user, group = result.stdout.splitlines()[1:]
    assert result.returncode == 0
    assert 'c.toml:2: "adminGroup": there is no group "admns"' in admins
    assert 'no user "tradr"' in user and 'no group "dashbords"' in group


@pytest.mark.parametrize("key", ["credentialsCommand", "tokenCommand"])
@pytest.mark.parametrize(
    ("program", "cause"),
    [
        ("/bin/sh", None),
        ("sh", None),
        ("/absent/login", "no such file"),
        ("absent-login", "not in $PATH"),
        ("{folder}/c.toml", "not executable"),
        ("{folder}", "it is a folder"),
        ("/dev/null", "not an ordinary file"),
        ("sh --password SECRET", "a string of its own"),
    ],
)
def test_a_program_that_cannot_be_run_is_pointed_out(check, folder, key, program, cause):
    result = check(table_for("databridges", ADDRESS, appSecret=None, **{key: [program.format(folder=folder)]}))
    assert result.returncode == 0 and "SECRET" not in result.stdout
    assert [key in line and cause in line for line in result.stdout.splitlines()[1:]] == ([True] if cause else [])


@pytest.mark.parametrize(
    ("head", "cause"),
    [
        ("#!/bin/sh\n", None),
        ("#! /bin/sh -e\n", None),
        ("#!/bin/sh\r\n", "CRLF"),
        ("#!/usr/bin/env sh\r\n", "CRLF"),
        ("\ufeff#!/bin/sh\n", "byte order mark"),
        ("#!/absent/python -u\n", '"/absent/python" does not exist'),
    ],
)
def test_a_script_whose_first_line_cannot_work_is_pointed_out(check, folder, head, cause):
    script = folder / "login"
    script.write_bytes(head.encode() + b"echo {}\n")
    script.chmod(0o755)
    result = check(table_for("lightstreamer", ADDRESS, credentialsCommand=[str(script)]))
    assert result.returncode == 0
    assert [bool(cause) and cause in line for line in result.stdout.splitlines()[1:]] == ([True] if cause else [])


@pytest.mark.parametrize("key", ['logLevel = "debug"', 'clientBuffer = "1MiB"', 'stateDirectory = "/tmp"'])
@pytest.mark.parametrize(
    "table",
    [
        "",
        '[streams.s]\nserver = "feed"\nitems = ["a"]\nfields = ["b"]\n',
        f'[tokens.t]\ntoken = "{"t" * 32}"\n',
        '[http]\nlisten = ":7433"\n',
    ],
    ids=["server", "stream", "token", "http"],
)
def test_a_key_for_the_whole_daemon_below_a_table_is_sent_to_the_top(check, table, key):
    text = table_for("lightstreamer", ADDRESS) + table + key
    result = check(text)
    assert result.returncode == 78
    assert f"c.toml:{len(text.splitlines())}: " in result.stderr and "move it to the top" in result.stderr


@pytest.mark.parametrize("table", ["", '[http]\nlisten = ":7433"\n'], ids=["server", "http"])
@pytest.mark.parametrize(
    ("typed", "meant"), [("loglevel", "logLevel"), ("LogLevel", "logLevel"), ("clientbufer", "clientBuffer")]
)
def test_a_misspelt_key_for_the_whole_daemon_is_named_and_sent_to_the_top(check, table, typed, meant):
    message = check(table_for("lightstreamer", ADDRESS) + f"{table}{typed} = 1").stderr
    assert f'unknown key "{typed}"; did you mean "{meant}"? It is for the whole daemon; move it to the top' in message


@pytest.mark.parametrize("typed", ["lingr", "token", "stream", "somethingElse"])
def test_other_unknown_keys_stay_in_their_table(check, typed):
    message = check(table_for("lightstreamer", ADDRESS) + f"{typed} = 1").stderr
    assert f'unknown key "{typed}"' in message and "whole daemon" not in message


def test_a_secret_of_several_lines_is_named_by_its_path(check, folder):
    (folder / "password").write_text("one\ntwo\n")
    assert (
        f"{folder}/password has several lines" in check(table_for("ably", ADDRESS, key=None, keyFile="password")).stderr
    )


@pytest.fixture
def start_packaged(start_daemon, folder):
    """A daemon that has, as under systemd, only a copy of its secrets."""

    def start(copies, **options):
        (folder / "copy").mkdir()
        for name, text in copies.items():
            (folder / "copy" / name).write_text(text + "\n")
        table = server_table("prices", protocol="lightstreamer", address=ADDRESS, connect="on-demand", **options)
        return start_daemon(table, env={"CREDENTIALS_DIRECTORY": str(folder / "copy")})

    return start


def test_a_reload_without_the_credentials_folder_says_so(start_packaged):
    daemon = start_packaged({"rtproxy_password": "old"}, user="alice", passwordFile="password")
    advice, admin = "run `sudo systemctl reload rtproxyd`", daemon.app()
    assert advice not in daemon.log + daemon.rtctl("status").stdout
    daemon.process.send_signal(signal.SIGHUP)
    wait_until(lambda: advice in daemon.log, "the warning")
    for command in ("reload", "status", "doctor"):
        assert advice in daemon.rtctl(command, "--text").stdout, command
    assert "notApplied" not in admin.ok("reload", credentials={"password": "new"})
    assert advice not in daemon.rtctl("status").stdout
    assert advice in admin.ok("reload")["notApplied"][0]


def test_a_check_with_credentials_does_not_keep_them(start_packaged):
    admin = start_packaged({"rtproxy_password": "old"}, user="alice", passwordFile="password").app()
    assert "no file" in admin.error("reload", check=True, credentials={})["message"]
    admin.ok("reload")


def test_a_reload_names_the_files_that_a_command_does_not_see_yet(start_packaged):
    files = {"kept": "1", "changed": "2", "removed": "3"}
    admin = start_packaged({f"rtproxy_{name}": text for name, text in files.items()}, credentialsCommand=["true"]).app()
    assert "notApplied" not in admin.ok("reload", credentials=files)
    [sentence] = admin.ok("reload", credentials={"kept": "1", "changed": "SECRET", "added": "4"})["notApplied"]
    assert '"added", "changed", "removed" in' in sentence and "systemctl restart" in sentence
    assert "SECRET" not in sentence


def test_a_reload_names_a_credential_of_the_unit(start_packaged):
    admin = start_packaged({"password": "old"}, user="alice", passwordFile="password").app()
    [sentence] = admin.ok("reload", credentials={})["notApplied"]
    assert '"password" only at a start' in sentence


def test_a_reload_names_the_keys_that_it_cannot_change(systemd, folder):
    manager = systemd(f'stateDirectory = "{folder}/first"')
    manager.start()
    manager.config_path.write_text(f'stateDirectory = "{folder}/second"\nsocketMode = "0600"')
    directory, mode = manager.app().ok("reload")["notApplied"]
    assert "stateDirectory" in directory and "SocketMode=" in mode
