"""The package under a real systemd, as an operator uses it."""

import contextlib
import http.client
import itertools
import json
import re
import ssl
import threading

import pytest
from aiohttp import web
from container import output
from harness import App, server_table, stream_table, wait_until

# The first test may have to build the container's root.
pytestmark = pytest.mark.timeout(900)

CONFIGURATION = "/etc/rtproxy/rtproxy.toml"
CONTAINER_SOCKET = "/run/rtproxy/rtproxy.sock"


def configure(machine, feed, top="", **options):
    """The documented way: the secret goes in the credentials folder, then a reload."""
    machine.ok("umask 077; echo s3cret > /etc/rtproxy/credentials/prices-password")
    login = {"user": "alice", "passwordFile": "prices-password", "sessionRecoveryTimeout": 60}
    table = server_table(
        "prices", protocol="lightstreamer", address=f"https://feed.test:{feed.port}", **login | options
    )
    machine.path(CONFIGURATION).write_text(f"{top}\n{table}")
    machine.ok("rtproxyd --check; systemctl reload rtproxyd")


def add_to_unit(machine, line):
    folder = "/run/systemd/system/rtproxyd.service.d"
    machine.ok(f"mkdir {folder}; printf '[Service]\\n{line}' > {folder}/test.conf; systemctl daemon-reload")


def show(machine, name):
    return machine.ok(f"systemctl show rtproxyd --value -p {name}")


def repack(machine, package, tree, suffix, change=""):
    """Makes /root/other.deb, with that suffix on its version, after a shell command has changed its files."""
    output("dpkg-deb", "--raw-extract", package, tree)
    output("sh", "-ec", f"cd '{tree}'; sed -i '/^Version: /s/$/{suffix}/' DEBIAN/control; {change}")
    output("dpkg-deb", "-Znone", "--build", tree, machine.path("/root/other.deb"))


def test_installing_starts_a_sandboxed_service_that_needs_no_swift(machine):
    assert "swift" not in machine.ok("ldd /usr/bin/rtproxyd /usr/bin/rtctl").lower()
    assert machine.ok("systemctl is-active rtproxyd; systemctl is-enabled rtproxyd").split() == ["active", "enabled"]
    assert machine.ok("stat -c %a:%G /run/rtproxy.sock") == "660:rtproxy"
    assert machine.ok("rtctl --version").split()[-1] == machine.ok("rtproxyd --version").split()[-1]
    status = machine.ok(f"cat /proc/{show(machine, 'MainPID')}/status")
    assert re.search(r"^Uid:\s+[1-9]", status, re.M)
    assert re.search(r"^CapBnd:\s+0+$", status, re.M)
    assert re.search(r"^Seccomp:\s+2$", status, re.M)
    machine.ok("systemd-analyze verify --man=no --recursive-errors=no rtproxyd.service rtproxyd.socket")
    machine.ok("systemd-analyze verify --man=no --recursive-errors=no rtproxyd-containers.socket")
    machine.ok("cd /usr/share/rtproxy; test -s alerts.yml; test -s dashboard.json")
    print(machine.ok("systemd-analyze security --threshold=15 rtproxyd.service").splitlines()[-1])


def test_the_package_asks_for_a_libcurl_that_is_new_enough(package):
    [version] = re.findall(r"libcurl4 \(>= ([^)]+)\)", output("dpkg-deb", "--field", package, "Depends"))
    output("dpkg", "--compare-versions", version, "ge", "7.87")


def test_the_python_client_works_as_installed_and_from_its_wheel(machine, feed):
    configure(machine, feed)
    feed.publish("item1", bid="3.06")
    script = 'import rtproxy; print(rtproxy.Client().get("prices", ["item1"], ["bid"])[0].fields["bid"])'
    machine.path("/srv/get.py").write_text(script)
    assert machine.ok("python3 /srv/get.py", "trader") == "3.06"
    assert machine.ok("PYTHONPATH=$(echo /usr/share/rtproxy/*.whl) python3 -S /srv/get.py", "trader") == "3.06"
    machine.path("/srv/bot.py").write_text(
        "import queue, lightstreamer.client as sdk\n"
        "updates, listener = queue.Queue(), sdk.SubscriptionListener()\n"
        "listener.onItemUpdate = updates.put\n"
        "prices, client = sdk.Subscription('MERGE', ['item1'], ['bid']), sdk.LightstreamerClient('http://x', 'A')\n"
        "prices.addListener(listener); client.subscribe(prices); client.connect()\n"
        "print(updates.get().getValue('bid')); client.disconnect()"
    )
    assert machine.ok("rtproxy-run --server prices /srv/bot.py", "trader") == "3.06"


def test_the_doctors_advice_mends_a_wrong_password(machine, feed):
    feed.configure(passwords={"alice": "changed"})
    configure(machine, feed, 'adminGroup = "dashboards"')
    finding = wait_until(lambda: re.search('.*"check":"login".*', machine.run("rtctl doctor").stdout), "the refusal")
    machine.ok("echo changed > /etc/rtproxy/credentials/prices-password")
    assert "Not applied: /etc/rtproxy/credentials was not read" in machine.ok("rtctl reload --text", "viewer")
    for command in re.findall("'sudo (.*?)'", json.loads(finding[0])["advice"]):
        assert "Not applied" not in machine.ok(f"{command} --text")
    machine.ok("rtctl wait prices; rtctl doctor")


def test_a_reload_says_that_a_command_needs_a_restart_to_see_a_new_secret(machine, feed):
    path = "/etc/rtproxy/credentials/login"
    machine.ok(f"""echo '{{"password":"wrong"}}' > {path}; systemctl restart rtproxyd""")
    configure(machine, feed, credentialsCommand=["sh", "-c", "cat $CREDENTIALS_DIRECTORY/rtproxy_login"])
    machine.ok(f"sed -i s/wrong/s3cret/ {path}")
    [command] = re.findall('"login".*`sudo (.*)`', machine.ok("rtctl reload --text"))
    machine.ok(f"{command}; rtctl connect prices; rtctl wait prices")
    assert "Not applied" not in machine.ok("rtctl reload --text")


def test_members_get_what_their_rules_allow_and_outsiders_nothing(machine, feed):
    rules = [{"group": "dashboards", "grant": ["subscribe"]}, {"user": "trader", "grant": ["subscribe", "send"]}]
    configure(machine, feed, allow=rules)
    feed.publish("item1", bid="3.06")
    for user in ("trader", "viewer"):
        assert '"bid":"3.06"' in machine.ok("rtctl subscribe prices item1 --fields bid --count 1 --json", user)
    machine.ok("rtctl send prices BUY", "trader")
    assert machine.run("rtctl send prices SELL", "viewer").returncode == 1
    assert machine.run("rtctl reload", "trader").returncode == 1
    assert machine.run("rtctl status", "outsider").returncode == 3
    assert machine.run("cat /etc/rtproxy/credentials/prices-password", "trader").returncode != 0
    assert feed.messages() == ["BUY"]

    journal = wait_until(lambda: machine.ok("journalctl -q -u rtproxyd -o json RTPROXY_SERVER=prices"))
    assert json.loads(journal.splitlines()[0])["RTPROXY_CATEGORY"]
    assert "s3cret" not in machine.ok("journalctl -u rtproxyd")


def test_a_reload_rotates_the_token_and_certificate_of_the_credentials_folder(machine, feed, inside, authority):
    def install(token):
        certificate, folder = authority.issue_cert("127.0.0.1"), machine.path("/etc/rtproxy/credentials")
        certificate.cert_chain_pems[0].write_to_path(folder / "cert.pem")
        certificate.private_key_pem.write_to_path(folder / "key.pem")
        (folder / "dashboard-token").write_text(token + "\n")
        return ssl.PEM_cert_to_DER_cert((folder / "cert.pem").read_text())

    def ask(token):
        context = ssl.create_default_context()
        authority.configure_trust(context)
        connection = http.client.HTTPSConnection("127.0.0.1", 7433, context=context, timeout=40)
        with contextlib.closing(connection):
            connection.request("GET", "/v1/events?server=prices&items=a&fields=n", headers={"Authorization": token})
            return connection.sock.getpeercert(True), connection.getresponse().status

    first = install("a" * 32)
    door = '[http]\nlisten = ":7433"\ncertFile = "cert.pem"\nkeyFile = "key.pem"\n'
    rules = [{"token": "dashboard", "grant": ["subscribe"]}]
    configure(machine, feed, door + '[tokens.dashboard]\ntokenFile = "dashboard-token"', allow=rules)
    assert inside.call(ask, "Bearer " + "a" * 32) == (first, 200)
    second = install("b" * 32)
    for command in ("systemctl reload rtproxyd", "systemctl restart rtproxyd"):
        machine.ok(command)
        assert [inside.call(ask, "Bearer " + letter * 32) for letter in "ab"] == [(second, 401), (second, 200)]
    machine.ok("rm /etc/rtproxy/credentials/dashboard-token")
    assert "tokenFile" in machine.run("rtctl reload").stderr


def test_the_journal_works_in_the_sandbox_and_outlasts_a_restart(machine, feed):
    feed.publish("item1", bid="3.06")
    configure(machine, feed, stream_table("quotes", server="prices", items=["item1"], fields=["bid"]))
    wait_until(lambda: '"bid":"3.06"' in machine.run("rtctl export quotes").stdout, "the first update")
    machine.ok("systemctl restart rtproxyd")
    feed.publish("item1", bid="3.07")
    wait_until(lambda: '"bid":"3.07"' in machine.run("rtctl export quotes").stdout, "the second update")
    assert '"bid":"3.06"' in machine.ok("rtctl export quotes", "trader")
    assert machine.ok("stat -c %a:%U /var/lib/rtproxy /var/lib/rtproxy/journal.db").split() == [
        "700:rtproxyd",
        "600:rtproxyd",
    ]


def test_the_credentials_command_example_runs_in_the_sandbox(machine, feed, inside, tls, app):
    session = {"currentAccountId": "ABC", "lightstreamerEndpoint": f"https://feed.test:{feed.port}"}

    async def log_in(request):
        assert (await request.json())["password"] == "s3cret"
        return web.json_response(session, headers={"CST": "c", "X-SECURITY-TOKEN": "x"})

    broker = inside.call(lambda: web.ServerRunner(web.Server(log_in)))
    inside.call(broker.setup)
    inside.call(lambda: web.TCPSite(broker, "127.0.0.1", 8443, ssl_context=tls).start())
    feed.configure(passwords={"ABC": "CST-c|XST-x"})
    account = json.dumps({"identifier": "alice", "password": "s3cret", "apiKey": "k"})
    machine.ok(
        f"""cd /usr/share/doc/rtproxy/examples
        install -m 755 ig-login.py /etc/rtproxy/
        echo '{account}' > /etc/rtproxy/credentials/ig-account.json
        sed 's|https://demo-api.ig.com|https://feed.test:8443|' ig.toml >> {CONFIGURATION}
        systemctl restart rtproxyd"""
    )
    try:
        app.subscribe("ig", items=["ACCOUNT:ABC"], fields=["PNL"])
    finally:
        machine.ok("rm /etc/rtproxy/ig-login.py /etc/rtproxy/credentials/ig-account.json")
        inside.call(broker.cleanup)


def test_reloads_restarts_and_upgrades_under_a_live_feed_lose_nothing(machine, feed, app, package, tmp_path):
    repack(machine, package, tmp_path / "tree", "+next")
    configure(machine, feed)
    sub = app.subscribe("prices", items=["trades"], fields=["n"], mode="DISTINCT")
    numbers, done = itertools.count(), threading.Event()

    def publish():
        while not done.wait(0.005):
            feed.publish("trades", n=str(next(numbers)))

    publisher = threading.Thread(target=publish)
    publisher.start()
    pids = []
    try:
        for command in ("systemctl reload rtproxyd", "systemctl restart rtproxyd", "dpkg -i /root/other.deb"):
            machine.ok(command)
            pids.append(show(machine, "MainPID"))
            app.barrier()
    finally:
        done.set()
        publisher.join()
    total = next(numbers)
    assert [event["fields"]["n"] for event in app.events(total, "update", sub=sub)] == list(map(str, range(total)))
    assert not app.drain("update") + app.seen("gap")
    assert len(set(pids)) == 3
    assert len(feed.session_ids()) == 1

    machine.ok("systemctl stop rtproxyd")
    app.read_to_end()
    wait_until(lambda: not feed.sessions(), "the end of the session")
    machine.ok("rtctl status", "trader")


def test_a_container_that_mounts_the_folder_outlasts_restarts_stops_and_upgrades(machine):
    mounts = "-p TemporaryFileSystem=/run -p BindReadOnlyPaths=/run/rtproxy:/mnt"
    machine.ok(f"systemd-run --collect --unit guest --service-type exec {mounts} sleep infinity")
    guest = machine.ok("systemctl show guest --value -p MainPID")

    def status(socket="/mnt/rtproxy.sock", group="rtproxy"):
        user = f"setpriv --reuid 12345 --regid 12345 --groups {group}"
        return machine.run(f"nsenter -m -t {guest} {user} rtctl --socket {socket} status").returncode

    try:
        assert (status(), status(group="dashboards"), status("/run/rtproxy.sock")) == (0, 3, 3)
        with App(machine.path(CONTAINER_SOCKET)) as app:
            app.barrier()
            for command in ("systemctl restart rtproxyd", "dpkg -i /root/rtproxy.deb"):
                machine.ok(command)
                app.barrier()
                assert status() == 0, command
        for command in ("systemctl stop rtproxyd", "systemctl restart rtproxyd.socket"):
            machine.ok(command)
            wait_until(lambda: status() == 0, f"an answer after {command}")
        for unit in ("rtproxyd.socket", "rtproxyd.service"):
            machine.ok("systemctl stop rtproxyd.socket")
            wait_until(lambda: not machine.path(CONTAINER_SOCKET).exists(), "the end of the socket")
            machine.ok(f"systemctl start {unit}")
            wait_until(lambda: status() == 0, f"an answer after the start of {unit}")
        with App(machine.path("/run/rtproxy.sock")) as app:
            app.barrier()
            machine.ok("systemctl mask --now rtproxyd-containers.socket; systemctl restart rtproxyd")
            app.barrier()
            assert status() == 3
    finally:
        machine.ok("systemctl stop guest; systemctl unmask rtproxyd-containers.socket")


@pytest.mark.parametrize("is_running", [True, False], ids=["running", "only-its-socket"])
def test_an_upgrade_from_a_package_with_one_socket_adds_the_other(machine, package, tmp_path, is_running):
    older = """cd "$(dirname "$(find . -name rtproxyd.socket)")"; rm rtproxyd-containers.socket
        sed -i 's/rtproxyd-containers.socket//' rtproxyd.*"""
    repack(machine, package, tmp_path / "tree", "~older", older)
    machine.ok("dpkg --purge rtproxy; dpkg -i /root/other.deb; test ! -e /run/rtproxy")
    with App(machine.path("/run/rtproxy.sock")) as app:
        app.barrier()
        if not is_running:
            machine.ok("systemctl disable --now rtproxyd; systemctl enable rtproxyd.socket")
        machine.ok("dpkg -i /root/rtproxy.deb")
        machine.ok(f"rtctl --socket {CONTAINER_SOCKET} status", "trader")
        if is_running:
            app.barrier()


def test_a_running_service_outlasts_a_bad_file(machine, feed, app, package):
    configure(machine, feed)
    sub = app.subscribe("prices", items=["item1"], fields=["bid"])
    machine.path(CONFIGURATION).write_text("\nnonsense = 1\n")
    machine.path("/root/same.deb").write_bytes(package.read_bytes())
    machine.ok("rm /etc/rtproxy/credentials/prices-password")
    assert machine.run("systemctl reload rtproxyd").returncode != 0
    for command in ("systemctl restart rtproxyd", "dpkg -i /root/same.deb"):
        old = show(machine, "MainPID")
        machine.ok(command)
        assert show(machine, "MainPID") != old
        feed.publish("item1", bid=command)
        app.event("update", sub=sub, fields={"bid": command})
    assert len(feed.session_ids()) == 1

    machine.ok(f"kill -KILL {show(machine, 'MainPID')}")
    app.read_to_end()
    with App(machine.path("/run/rtproxy.sock")) as newcomer:
        newcomer.subscribe("prices", items=["item1"], fields=["bid"])
    for command in ("systemctl status rtproxyd", "rtctl status", "rtctl doctor", "journalctl -u rtproxyd"):
        assert re.search("last good configuration.*rtproxy.toml:2: unknown key", machine.run(command).stdout)
    seen_by_apps = machine.ok("rtctl status", "trader")
    assert "last good configuration" in seen_by_apps and "nonsense" not in seen_by_apps
    machine.path(CONFIGURATION).write_text("")
    assert "last good" not in machine.ok("systemctl reload rtproxyd; rtctl status")


def test_a_bad_file_fails_a_first_start_and_does_not_start_in_a_loop(machine):
    machine.ok("systemctl stop rtproxyd")
    machine.path(CONFIGURATION).write_text("\nnonsense = 1\n")
    assert machine.run("systemctl start rtproxyd").returncode != 0
    assert machine.run("rtctl status").returncode != 0
    wait_until(lambda: show(machine, "ActiveState") == "failed", "the failure")
    assert (show(machine, "ExecMainStatus"), show(machine, "NRestarts")) == ("78", "0")
    assert "rtproxy.toml:2: unknown key" in machine.run("systemctl status rtproxyd").stdout
    machine.path(CONFIGURATION).write_text("")
    machine.ok("rtctl status")


def test_the_watchdog_replaces_a_frozen_daemon_and_its_session(machine, feed, app):
    add_to_unit(machine, "WatchdogSec=5")
    configure(machine, feed)
    app.subscribe("prices", items=["item1"], fields=["bid"])
    machine.ok(f"kill -STOP {show(machine, 'MainPID')}")
    with App(machine.path("/run/rtproxy.sock")) as newcomer:
        app.read_to_end()
        newcomer.subscribe("prices", items=["item1"], fields=["bid"])
    assert "Watchdog timeout" in machine.ok("journalctl -u rtproxyd")
    wait_until(lambda: len(feed.sessions()) == 1, "the end of the old session")
    assert len(feed.session_ids()) == 2


def test_a_new_address_brings_a_retry_at_once(machine, feed, app):
    feed.configure(down=True)
    configure(machine, feed, retryDelay="1h", firstRetryMaxDelay="1h", forcedTransport="WS-STREAMING")
    app.ok("watch")
    app.event("state", lambda event: event.get("retryIn"))
    feed.configure(down=False)
    output("nsenter", "-t", machine.init_pid, "-n", "ip", "address", "add", "192.0.2.1/32", "dev", "lo")
    app.event("state", state="connected")


def test_purging_leaves_nothing(machine, feed, app):
    configure(machine, feed)
    machine.ok("python3 -c 'import rtproxy'; dpkg --purge rtproxy")
    app.read_to_end()
    assert (
        machine.ok("find /etc /usr /run/rtproxy* /var/lib/systemd -name '*rtproxy*' -o -name '*rtctl*' || true") == ""
    )
