"""Mistakes in `[fleet]`, and forms of it that people type."""

import re

import pytest
from harness import run, server_table
from harness.fleet import TOKEN, leader_among
from harness.toml import toml_table
from harness.vendors import SERVER

GOOD = {"name": "prod", "etcd": ["http://127.0.0.1:2379"], "advertise": "http://127.0.0.1:7433", "token": TOKEN}
DOOR = '[http]\nlisten = "127.0.0.1:7433"\n'
SHARED = server_table("ig", protocol="lightstreamer", address="http://127.0.0.1:1", shared=True)


def check(folder, text):
    (folder / "rtproxy.toml").write_text(text)
    return run("rtproxyd", "--check", "--config", folder / "rtproxy.toml")


def changed(**options):
    return DOOR + toml_table("fleet", GOOD | options) + SHARED


def test_the_file_that_the_mistakes_start_from_is_good(folder):
    assert check(folder, changed()).returncode == 0


MISTAKES = {
    "no name": (changed(name=None), '"name"'),
    "a slash in the name": (changed(name="a/b"), '"name"'),
    "no etcd": (changed(etcd=None), '"etcd"'),
    "no node": (changed(etcd=[]), '"etcd"'),
    "no scheme": (changed(etcd=["127.0.0.1:2379"]), '"etcd"'),
    "a login in an address": (changed(etcd=["http://user:hunter2@127.0.0.1:2379"]), '"etcd"'),
    "no advertise": (changed(advertise=None), '"advertise"'),
    "advertise without a scheme": (changed(advertise="127.0.0.1:7433"), '"advertise"'),
    "no token": (changed(token=None), "token"),
    "two tokens": (changed(tokenFile="rtproxy.toml"), "tokenFile"),
    "an absent token file": (changed(token=None, tokenFile="absent"), "tokenFile"),
    "an absent authority": (changed(caFile="absent.pem"), "caFile"),
    "a user without a password": (changed(user="rtproxy"), "password"),
    "a password without a user": (changed(password="hunter2"), "user"),
    "a certificate without a key": (changed(certFile="rtproxy.toml"), "keyFile"),
    "a misspelt key": (changed(advertize="x"), 'did you mean "advertise"'),
    "no door": (changed().replace(DOOR, ""), "[http]"),
    "shared without a fleet": (DOOR + SHARED, "[fleet]"),
    "shared is no boolean": (changed().replace("shared = true", "shared = 3"), '"shared"'),
}


@pytest.mark.parametrize("mistake", MISTAKES)
def test_a_mistake_is_named_with_its_line(folder, mistake):
    text, cause = MISTAKES[mistake]
    result = check(folder, text)
    assert result.returncode == 78
    assert re.search(r"rtproxy\.toml:\d+: ", result.stderr) and cause in result.stderr
    assert "hunter2" not in result.stderr and TOKEN not in result.stderr


def test_a_refused_reload_leaves_the_member_as_it_was(broker, fleet):
    (member,) = fleet.form(broker.table(shared=True))
    member.config_path.write_text(member.config_path.read_text().replace(member.fleet_table, ""))
    assert "[fleet]" in member.app().error("reload")["message"]
    assert leader_among([member]) is member and fleet.leaders() == [member]


def test_addresses_and_a_token_file_as_people_save_them(broker, fleet, folder):
    (leader,) = fleet.form(broker.table(shared=True))
    (folder / "token").write_bytes(f"\ufeff{TOKEN}\r\n".encode())
    etcd = [f" {url.upper()}/" for url in fleet.etcd.urls]
    member = fleet.plan(broker.table(shared=True), etcd=etcd, token=None, tokenFile=folder / "token")
    text = member.config_path.read_text().replace(member.name, member.name.upper() + "/")
    member.config_path.write_bytes(text.replace("\n", "\r\n").encode())
    member.start()
    assert leader_among([leader, member]) is leader
    assert leader.ask("fleet-move", server=SERVER, member=member.name.upper() + "/")["leader"] == member.name
