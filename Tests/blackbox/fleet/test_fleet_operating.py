"""What an operator sees of a fleet: rtctl and the metrics."""

import json
import re

from fleet_steps import findings, move, revision
from harness import ROOT, wait_until
from harness.fleet import NAME, leader_among
from harness.metrics import metric
from harness.vendors import SERVER


def test_a_healthy_fleet_in_fleet_status_and_doctor(broker, start_fleet):
    fleet = start_fleet(3)
    leader, follower = fleet.form(*[broker.table(shared=True)] * 2)
    report = json.loads(follower.rtctl("fleet", "--json").stdout)
    assert (report["name"], report["member"], report["quorum"]) == (NAME, follower.name, True)
    lines = follower.rtctl("fleet", "--text").stdout.splitlines()
    assert max(map(len, lines)) <= 80
    rows = [line.split() for line in lines]
    assert [SERVER, "follower", leader.name, str(revision(leader))] in rows
    version = leader.ask("hello")["version"]
    assert all([member.name, version, SERVER] in rows for member in (leader, follower))
    assert rows[-3:] == [[url, "ok"] for url in fleet.etcd.urls]

    assert f"{SERVER}: follower of {leader.name}\n" in follower.rtctl("status", "--text").stdout
    assert f"{SERVER}: leader" in leader.rtctl("status", "--text").stdout
    assert re.search(r"^role +follower$", follower.rtctl("status", SERVER, "--text").stdout, re.MULTILINE)
    assert findings(leader) == findings(follower) == {}


def test_the_tables_of_a_fleet_fit_80_columns_whatever_the_names(broker, fleet):
    servers = [f"prices-{number}-" + "long" * 25 for number in range(2)]
    config = "".join(broker.table(name=name, shared=True, connect="on-demand") for name in servers)
    host = ".".join(["long" * 10] * 3) + ".localhost"
    member = fleet.plan(config)
    text = member.config_path.read_text()
    member.config_path.write_text(text.replace(member.fleet_table, member.fleet_table.replace("127.0.0.1", host)))
    member.start()
    wait_until(lambda: all(server["leader"] for server in member.ask("fleet")["servers"]), "the lead")
    tables = member.rtctl("fleet", "--text").stdout.split("\n\n")[1:4]
    assert [table.split()[0] for table in tables] == ["SERVER", "MEMBER", "ETCD"]
    for table in tables:
        assert "…" in table and max(map(len, table.splitlines())) <= 80, table


def test_fleet_move(broker, trio):
    first, second, third = trio
    moved = first.rtctl("fleet", "move", SERVER, second.name.removeprefix("http://"), "--text")
    assert (moved.returncode, moved.stdout) == (0, f"{second.name} leads {SERVER}\n")
    assert second.status()["role"] == "leader"
    assert json.loads(first.rtctl("fleet", "move", SERVER, third.name, "--json").stdout)["leader"] == third.name
    for server, member, cause in ((SERVER, "nobody", "nobody"), (SERVER, "127.0.0.1", "127.0.0.1"), ("x", first, "x")):
        refused = first.rtctl("fleet", "move", server, member)
        assert refused.returncode == 1 and cause in refused.stderr
    assert leader_among(trio) is third


def test_a_daemon_without_a_fleet_says_so(prices):
    result = prices.rtctl("fleet")
    assert result.returncode == 1 and "[fleet]" in result.stderr
    assert "fleet" not in prices.rtctl("doctor").stdout


def test_doctor_notes_a_lone_member_and_a_lone_node_and_finds_no_leader_and_no_quorum(broker, fleet):
    (member,) = fleet.form(broker.table(shared=True))
    assert findings(member).keys() == {("fleet", "note"), ("etcd", "note")}
    member.ask("disconnect", server=SERVER)
    wait_until(lambda: member.status()["leader"] is None, "the end of its lead")
    assert ("leader", "problem") in findings(member)
    assert "with no leader" in member.rtctl("status", "--text").stdout

    fleet.etcd.close()
    wait_until(lambda: not member.ask("fleet")["quorum"], "the end of the quorum", longest_pause=0.2)
    found = findings(member)
    assert "etcd" in found["quorum", "problem"] and fleet.etcd.urls[0] in found["etcd", "problem"]
    shown = member.rtctl("fleet", "--text").stdout
    assert found["quorum", "problem"] in shown and "failing" in shown


def test_doctor_finds_a_node_of_etcd_that_fails_although_another_answers(broker, start_fleet):
    fleet = start_fleet(3)
    (member,) = fleet.form(broker.table(shared=True))
    fleet.etcd.nodes[2].kill()
    wait_until(lambda: fleet.etcd.urls[2] in findings(member).get(("etcd", "problem"), ""), longest_pause=0.5)
    fleet.etcd.nodes[2].start()
    wait_until(lambda: ("etcd", "problem") not in findings(member), longest_pause=0.5)


def test_doctor_names_the_settings_that_differ_and_not_their_values(broker, fleet):
    tables = [broker.table(shared=True, password=f"SECRET-{n}", keepaliveInterval=f"{n}s") for n in (5, 6)]
    members = fleet.form(*tables)
    for member, other in (members, reversed(members)):
        message = findings(member)["settings", "problem"]
        assert other.name in message and "keepaliveInterval" in message and "password" in message
        assert "SECRET" not in message and "address" not in message


def test_doctor_finds_two_daemons_with_one_advertise_and_they_have_one_session(broker, fleet):
    (first,) = fleet.form(broker.table(shared=True))
    twin = fleet.add(broker.table(shared=True), advertise=first.name)
    warned = wait_until(lambda: [member for member in (first, twin) if member.ask("fleet")["warning"]], "a warning")
    assert "advertise" in findings(warned[0])["fleet", "problem"]
    assert [member.status()["role"] for member in (first, twin)] == ["leader", "follower"]
    assert len(broker.server.requests("create_session")) == 1


def test_the_metrics_follow_a_move_and_the_alerts_and_docs_name_real_ones(broker, fleet):
    members = fleet.form(*[broker.table(shared=True)] * 2)
    apps = [member.app() for member in members]

    def of_each(name):
        return [metric(app, f"fleet_{name}") for app in apps]

    assert (of_each("quorum"), of_each("members"), of_each("leader")) == ([1, 1], [2, 2], [1, 0])
    changes = of_each("leader_changes_total")
    move(by=members[0], to=members[1])
    leader_among(members)
    assert (of_each("leader"), of_each("has_leader")) == ([0, 1], [1, 1])
    assert of_each("leader_changes_total") == [count + 1 for count in changes]

    exported = set(re.findall(r"^rtproxy_(fleet_\w+)", apps[0].ok("metrics")["text"], re.MULTILINE))
    assert set(re.findall(r"rtproxy_(fleet_\w+)", (ROOT / "config/monitoring/alerts.yml").read_text())) < exported
    assert set(re.findall(r"`(fleet_\w+)`", (ROOT / "docs/operations.md").read_text())) == exported
