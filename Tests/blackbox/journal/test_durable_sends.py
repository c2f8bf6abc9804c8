"""A durable send goes out once and in order, whatever happens to the daemon, and tells the truth."""

import contextlib
import json
import os
import resource
import signal
import sqlite3
import time

import pytest
from harness import wait_until
from harness.fake_systemd import FakeSystemd
from harness.users import NOBODY, as_nobody
from harness.vendors import SERVER
from standins.ably.model import Action
from standins.databridges.message import Kind


def only(*protocols):
    return pytest.mark.parametrize("protocol", protocols)


class Device:
    """A daemon with a journal, and the stand-in that it can or cannot reach."""

    def __init__(self, upstream, start_daemon, folder):
        self.upstream, self.server, self.protocol = upstream, upstream.server, upstream.protocol
        self.state = folder / "state"
        self._start_daemon = start_daemon
        if self.protocol == "lightstreamer":
            # Without systemd, nobody ends the session that a crash leaves behind.
            self.server.configure(one_session_per_user=False)
        elif self.protocol == "databridges":
            self.server.router.rate_limit = None

    def config(self, top="", **options):
        quick = {"maxSendRate": 1000, "minUptime": 0.01} if self.protocol == "databridges" else {}
        return f'stateDirectory = "{self.state}"\n{top}\n{self.upstream.table(**quick | options)}'

    def start(self, top="", online=True, **options):
        self.set_online(online)
        self.daemon = self._start_daemon(self.config(top, **options))
        if online and "connect" not in options:
            self.daemon.wait_for_state(SERVER)
        return self.daemon.app()

    def restart(self, signal_number=signal.SIGKILL):
        self.daemon.stop(signal_number)
        self.daemon.start()
        return self.daemon.app()

    def set_online(self, online):
        if self.protocol == "lightstreamer":
            self.server.configure(down=not online)
        elif self.protocol == "ably":
            self.server.faults.refuse_sockets = not online
        else:
            self.server.auth_status = 200 if online else 503

    def app_of_nobody(self):
        if os.geteuid() != 0:
            pytest.skip("only root can connect as another user")
        for path in (self.daemon.folder.parent, self.daemon.folder):
            path.chmod(0o755)
        with as_nobody():
            return self.daemon.app()

    def request(self, text, **keys):
        return self.upstream.send_request(text) | {"durable": True, "timeout": "1h"} | keys

    def send(self, app, *texts, **keys):
        posted = [app.post(**self.request(text, **keys)) for text in texts]
        return [app.reply(request)["sendId"] for request in posted]

    def assert_arrived(self, app, expected):
        """A last send shows that nothing else was still to come."""
        assert outcomes(app, self.send(app, "last")) == ["sent"]
        wait_until(lambda: "last" in self.upstream.arrived(), "the last send")
        assert self.upstream.arrived() == [*expected, "last"]

    @contextlib.contextmanager
    def journal_at_rest(self):
        self.daemon.stop()
        with contextlib.closing(sqlite3.connect(self.state / "journal.db")) as database, database:
            yield database
        self.daemon.start()


@pytest.fixture
def device(upstream, start_daemon, folder):
    return Device(upstream, start_daemon, folder)


def outcomes(app, send_ids):
    """Waits for each, and gives "sent" or the code of its error."""
    replies = [app.reply(request) for request in [app.post("send-status", sendId=x, wait=True) for x in send_ids]]
    assert all(reply["ok"] for reply in replies), replies
    return [reply["error"]["code"] if reply["state"] == "failed" else reply["state"] for reply in replies]


def numbers(count):
    return [str(number) for number in range(count)]


def test_the_outcome_is_an_event_and_can_be_looked_up_after_a_restart(device):
    app = device.start()
    assert not (device.state / "journal.db").exists()
    (send_id,) = device.send(app, "é\n1")
    event = app.event("send")
    assert {"server": SERVER, "sendId": send_id, "state": "sent", "error": None}.items() <= event.items()
    assert {"lightstreamer": "outcome", "ably": "messageId", "databridges": "acknowledged"}[device.protocol] in event
    app = device.restart()
    status = app.ok("send-status", sendId=send_id)
    assert all(status[key] == value for key, value in event.items() if key != "event")
    device.assert_arrived(app, ["é\n1"])


def test_sends_outlast_crashes_while_offline_and_go_out_in_order(device):
    app = device.start(online=False)
    send_ids = device.send(app, *numbers(40)[:35])
    app = device.restart()
    send_ids += device.send(app, *numbers(40)[35:])
    app = device.restart()
    assert app.ok("send-status", sendId=send_ids[0])["state"] == "queued"
    assert app.status(SERVER)["durableSends"] == len(set(send_ids)) == 40
    assert f'rtproxy_durable_sends{{server="{SERVER}"}} 40\n' in app.ok("metrics")["text"]
    device.set_online(True)
    assert outcomes(app, send_ids) == ["sent"] * 40
    assert app.status(SERVER)["durableSends"] == 0
    device.assert_arrived(app, numbers(40))


def test_none_goes_out_after_its_timeout_even_if_the_daemon_was_down(device):
    app = device.start(online=False)
    send_ids = device.send(app, "patient") + device.send(app, "brief", timeout=0.5)
    assert app.event("send", sendId=send_ids[1])["error"]["code"] == "timeout"
    send_ids += device.send(app, "overslept", timeout=0.5)
    deadline = time.time() + 0.5
    device.daemon.stop(signal.SIGKILL)
    wait_until(lambda: time.time() > deadline)
    device.set_online(True)
    device.daemon.start()
    app = device.daemon.app()
    assert outcomes(app, send_ids) == ["sent", "timeout", "timeout"]
    device.assert_arrived(app, ["patient"])


@only("lightstreamer")
def test_one_in_flight_at_a_crash_is_unknown_and_those_behind_it_go_out(device):
    app = device.start()
    send_ids = device.send(app, "hang")
    wait_until(device.upstream.arrived)
    send_ids += device.send(app, "next")
    assert [app.ok("send-status", sendId=x)["state"] for x in send_ids] == ["sending", "queued"]
    app = device.restart()
    assert outcomes(app, send_ids) == ["outcome_unknown", "sent"]
    device.assert_arrived(app, ["hang", "next"])


@only("ably")
@pytest.mark.parametrize("fault", ["withhold_acks", "ignore_publishes"])
def test_ably_gets_one_in_flight_at_a_crash_again_and_publishes_it_once(device, fault):
    app = device.start()
    setattr(device.server.faults, fault, True)
    send_ids = device.send(app, "a", "b")
    wait_until(lambda: device.server.frames(Action.MESSAGE))
    setattr(device.server.faults, fault, False)
    app = device.restart()
    assert outcomes(app, send_ids) == ["sent", "sent"]
    device.assert_arrived(app, ["a", "b"])


@only("ably")
def test_ably_gets_no_repeat_once_it_has_forgotten_the_id(device):
    app = device.start()
    device.server.faults.withhold_acks = True
    send_ids = device.send(app, "a")
    wait_until(device.upstream.arrived)
    with device.journal_at_rest() as database:
        database.execute("UPDATE sends SET attempted = attempted - 120000")
        device.server.faults.withhold_acks = False
    assert outcomes(device.daemon.app(), send_ids) == ["outcome_unknown"]
    assert len(device.server.frames(Action.MESSAGE)) == 1


@only("ably")
def test_a_resumed_ably_connection_does_not_resend_one_that_has_expired(device):
    app = device.start()
    device.server.faults.ignore_publishes = True
    assert outcomes(app, device.send(app, "late", timeout=1)) == ["outcome_unknown"]
    device.server.faults.ignore_publishes = False
    device.server.cut()
    device.assert_arrived(app, [])


def test_a_crash_in_a_flood_repeats_nothing_and_hides_no_loss(device):
    app = device.start(online=False, **({"maxSendRate": 100} if device.protocol == "databridges" else {}))
    texts = numbers(600 if device.protocol == "lightstreamer" else 90)
    send_ids = device.send(app, *texts)
    device.set_online(True)
    app.events(10, "send")
    app = device.restart()
    fates = dict(zip(texts, outcomes(app, send_ids), strict=True))
    arrived = device.upstream.arrived()
    assert arrived == sorted(set(arrived), key=int)
    assert all(text in arrived for text in texts if fates[text] == "sent")
    doubts = [fate for fate in fates.values() if fate != "sent"]
    assert set(doubts) <= {"outcome_unknown"} and len(doubts) <= (0 if device.protocol == "ably" else 32)


def test_a_clean_stop_in_a_flood_leaves_nothing_unknown(device):
    app = device.start(online=False, **({"maxSendRate": 100} if device.protocol == "databridges" else {}))
    texts = numbers(600 if device.protocol == "lightstreamer" else 90)
    send_ids = device.send(app, *texts)
    device.set_online(True)
    app.events(10, "send")
    app = device.restart(signal.SIGTERM)
    assert set(outcomes(app, send_ids)) == {"sent"}
    device.assert_arrived(app, texts)


def test_the_sender_hears_every_outcome_across_hand_overs(device, folder):
    device.set_online(False)
    options = {"maxSendRate": 100} if device.protocol == "databridges" else {}
    with contextlib.closing(FakeSystemd(folder, device.config(**options))) as systemd:
        systemd.start()
        app = systemd.app()
        send_ids = device.send(app, *numbers(70))
        waiting = app.post("send-status", sendId=send_ids[0], wait=True)
        app.barrier()
        systemd.restart()
        assert app.reply(waiting)["error"]["code"] == "not_connected"
        device.set_online(True)
        events = app.events(10, "send")
        systemd.restart()
        events += app.events(60, "send")
        assert [(event["sendId"], event["state"]) for event in events] == [(x, "sent") for x in send_ids]
        device.assert_arrived(app, numbers(70))


@only("databridges")
def test_those_that_wait_for_the_rate_when_the_session_ends_are_tried_again(device):
    app = device.start(maxSendRate=50)
    send_ids = device.send(app, *numbers(30))
    app.events(8, "send")
    app.ok("reconnect", server=SERVER)
    # Those that were written, with no ping answered behind them, are in doubt.
    assert set(outcomes(app, send_ids)) <= {"sent", "outcome_unknown"}
    device.assert_arrived(app, numbers(30))


@only("databridges")
@pytest.mark.parametrize("ending", ["crash", "cut", "silence"])
def test_one_that_is_written_and_never_reaches_the_router_is_not_called_sent(device, ending):
    app = device.start()
    device.assert_arrived(app, [])
    device.server.silence()
    if ending == "silence":
        device.daemon.reload_with("connectionTimeout = 30", "connectionTimeout = 0.2")
    send_ids = device.send(app, "lost")
    if ending != "silence":
        # An ordinary send is answered once it is written, and goes out behind the durable one.
        wait_until(lambda: app.status(SERVER)["waitingSends"] == 1, "the write")
        app.ok(**device.upstream.send_request("behind"))
    if ending == "crash":
        app = device.restart()
    elif ending == "cut":
        device.server.cut()
    assert outcomes(app, send_ids) == ["outcome_unknown"]
    assert device.upstream.arrived() == ["last"]


@only("databridges")
def test_one_that_the_router_discards_over_its_rate_is_not_called_sent(device):
    app = device.start()
    device.server.router.rate_limit = 0
    assert outcomes(app, device.send(app, "discarded")) == ["outcome_unknown"]
    assert "maxSendRate" in app.event("send")["error"]["message"]
    device.server.router.rate_limit = None
    device.assert_arrived(app, ["discarded"])


@only("databridges")
def test_many_share_the_ping_that_shows_their_arrival(device):
    app = device.start(online=False, maxSendRate=1_000_000)
    send_ids = device.send(app, *numbers(300))
    device.set_online(True)
    assert set(outcomes(app, send_ids)) == {"sent"}
    assert device.upstream.arrived() == numbers(300)
    assert len(device.server.router.messages(Kind.SYSTEM)) < 100


@only("databridges")
def test_a_token_service_that_is_down_delays_a_send_and_none_overtakes_it(device):
    device.server.token_status = 503
    app = device.start(appSecret=None, tokenUrl=device.server.token_url)
    send_ids = device.send(app, "a", "b") + device.send(app, "c", channel="pvt:orders") + device.send(app, "d")
    wait_until(lambda: len(device.server.token_requests) > 1)
    device.server.token_status = 200
    assert outcomes(app, send_ids) == ["sent"] * 4
    device.assert_arrived(app, list("abcd"))


@only("lightstreamer")
def test_a_refusal_is_the_outcome_and_holds_nothing_up(device):
    app = device.start()
    assert outcomes(app, device.send(app, "deny", "next")) == ["refused", "sent"]
    event = app.event("send", state="failed")
    assert (event["outcome"], event["error"]["upstream"]["code"]) == ("denied", -5)


def test_an_on_demand_server_is_woken_also_after_a_crash_and_sleeps_again(device):
    app = device.start(online=False, connect="on-demand", linger=0)
    send_ids = device.send(app, "a")
    app = device.restart()
    device.set_online(True)
    assert outcomes(app, send_ids) == ["sent"]
    device.daemon.wait_for_state(SERVER, "closed")
    device.assert_arrived(app, ["a"])


@only("ably")
def test_an_app_that_has_finished_writing_still_gets_the_outcome(device):
    app = device.start()
    app.post(**device.request("a"))
    app.finish_writing()
    assert [line.get("state") for line in app.read_to_end()] == [None, "sent"]


@only("ably")
def test_a_reload_that_takes_the_grant_or_the_server_fails_them(device):
    admin = device.start(online=False, allow=[{"user": NOBODY, "grant": ["send"]}])
    app = device.app_of_nobody()
    own, foreign = device.send(app, "a"), device.send(admin, "b")
    device.daemon.reload_with('["send"]', '["subscribe"]')
    assert outcomes(app, own) == outcomes(admin, own) == ["forbidden"]
    assert app.error(**device.request("c"))["code"] == "forbidden"
    assert app.error("send-status", sendId=foreign[0])["code"] == "unknown_send"
    device.daemon.reload_with(SERVER, "renamed")
    assert outcomes(admin, foreign) == ["unknown_server"]
    assert app.error("send-status", sendId=foreign[0])["code"] == "unknown_send"


@only("ably")
def test_a_grant_that_was_taken_while_the_daemon_was_down_counts(device):
    device.start(online=False, allow=[{"user": NOBODY, "grant": ["send"]}])
    send_ids = device.send(device.app_of_nobody(), "a")
    path = device.daemon.config_path
    path.write_text(path.read_text().replace('["send"]', '["subscribe"]'))
    app = device.restart()
    device.set_online(True)
    assert outcomes(app, send_ids) == ["forbidden"]
    device.assert_arrived(app, [])


@only("ably")
def test_a_user_who_fills_the_queue_is_refused_and_leaves_room_for_others(device):
    app = device.start('maxDurableSends = 20\nmaxDurableSendSize = "10KiB"', online=False)
    assert app.error(**device.request("x" * 11_000))["code"] == "too_large"
    send_ids = device.send(app, "x" * 6000)
    assert "maxDurableSendSize" in app.error(**device.request("x" * 6000))["message"]
    send_ids += device.send(app, *numbers(19))
    app = device.restart()
    assert app.error(**device.request("more"))["code"] == "limit"
    device.send(device.app_of_nobody(), "modest")
    device.set_online(True)
    assert set(outcomes(app, send_ids)) == {"sent"}
    device.send(app, "room again")


@only("ably")
def test_bad_requests_name_their_cause_and_store_nothing(device, start_daemon):
    app = device.start()
    for keys, word in [
        ({"timeout": None}, '"timeout" is required'),
        ({"queue": False}, '"queue"'),
        ({"durable": "yes"}, "true or false"),
        ({"data": 5}, "bare number"),
        ({"chanel": "x"}, "unknown key"),
    ]:
        error = app.error(**device.request("a", **keys))
        assert error["code"] == "bad_request" and word in error["message"]
    assert app.error("ping", server=SERVER, durable=True, timeout=1)["code"] == "bad_request"
    assert {app.error("send-status", sendId=x)["code"] for x in ("", "s-1.1", "x.-1")} == {"unknown_send"}
    assert "sendId" not in app.ok(**device.request("a", durable=False))
    assert not (device.state / "journal.db").exists()
    homeless = start_daemon(device.upstream.table()).app()
    assert "stateDirectory" in homeless.error(**device.request("a"))["message"]


@only("lightstreamer")
@pytest.mark.parametrize("room", range(5))
def test_on_a_full_disk_exactly_those_that_were_accepted_go_out(device, room):
    """Each amount of room fails another of the writes that a send needs."""
    app = device.start(online=False)
    accepted = {"first": device.send(app, "first")[0]}
    size = (device.state / "journal.db-wal").stat().st_size + room * 8192
    resource.prlimit(device.daemon.process.pid, resource.RLIMIT_FSIZE, (size, size))
    for text in numbers(1000):
        if not (reply := app.request(**device.request(text)))["ok"]:
            break
        accepted[text] = reply["sendId"]
    assert reply["error"]["code"] == "disk"
    app = device.restart()
    device.set_online(True)
    assert set(outcomes(app, accepted.values())) == {"sent"}
    device.assert_arrived(app, list(accepted))


@only("lightstreamer")
def test_only_administrators_learn_the_path_of_a_journal_that_fails(device):
    (device.state / "journal.db").mkdir(parents=True)
    admin = device.start()
    app = device.app_of_nobody()
    for request in (device.request("a"), {"op": "send-status", "sendId": "s-1.1"}):
        errors = [asker.error(**request) for asker in (admin, app)]
        assert [(x["code"], str(device.state) in x["message"]) for x in errors] == [("disk", True), ("disk", False)]


@only("lightstreamer")
def test_a_reload_that_names_the_folder_sends_what_waits_in_it(device):
    device.send(device.start(online=False), "a")
    path = device.daemon.config_path
    path.write_text(path.read_text().replace("stateDirectory", "#stateDirectory"))
    device.restart()
    device.set_online(True)
    device.daemon.reload_with("#stateDirectory", "stateDirectory")
    assert wait_until(device.upstream.arrived, "the stored send") == ["a"]


@only("lightstreamer")
def test_open_sends_are_written_again_when_the_journal_is_deleted(device):
    app = device.start(online=False)
    send_ids = device.send(app, "a")
    for path in device.state.iterdir():
        path.unlink()
    send_ids.append(wait_until(lambda: app.request(**device.request("b")).get("sendId")))
    app = device.restart()
    device.set_online(True)
    assert outcomes(app, send_ids) == ["sent", "sent"]
    device.assert_arrived(app, ["a", "b"])


@only("lightstreamer")
def test_a_request_that_was_damaged_on_disk_is_not_sent(device):
    app = device.start(online=False)
    send_ids = device.send(app, "BUY 10")
    with device.journal_at_rest() as database:
        database.execute("UPDATE send_requests SET request = ?", [json.dumps({"data": "BUY 90"}).encode()])
        device.set_online(True)
    app = device.daemon.app()
    assert outcomes(app, send_ids) == ["disk"]
    device.assert_arrived(app, [])


@only("lightstreamer")
def test_an_outcome_replaces_the_request_and_goes_after_seven_days_without_freeing_its_id(device):
    app = device.start()
    young, old = device.send(app, "young", "old")
    assert outcomes(app, [young, old]) == ["sent", "sent"]
    with device.journal_at_rest() as database:
        assert database.execute("SELECT * FROM send_requests").fetchall() == []
        for send_id, days in ((young, 6.9), (old, 7.1)):
            database.execute("UPDATE sends SET finished = finished - ? WHERE id = ?", [int(days * 864e5), send_id])
    app = device.daemon.app()
    wait_until(lambda: not app.request("send-status", sendId=old)["ok"], "the old outcome to go")
    app = device.restart()
    assert outcomes(app, [young]) == ["sent"]
    assert device.send(app, "new") != [old]
    assert app.error("send-status", sendId=old)["code"] == "unknown_send"


@only("lightstreamer")
def test_doctor_finds_those_that_wait_for_a_disconnected_server(device):
    app = device.start()
    app.ok("disconnect", server=SERVER)
    device.daemon.wait_for_state(SERVER, "closed")
    device.send(app, "a")
    result = device.daemon.rtctl("doctor", "--text")
    assert result.returncode == 1 and "1 durable send queued" in result.stdout


@only("lightstreamer")
def test_rtctl_prints_the_ids_and_exits_as_the_outcome_says(device):
    device.start(online=False)
    rtctl = device.daemon.rtctl
    assert rtctl("send", SERVER, "a", "--durable").returncode == 2
    printed = rtctl("send", SERVER, "-", "--durable", "--timeout", "1h", "--text", stdin="echo filled\ndeny\n")
    good, bad = printed.stdout.split()
    assert rtctl("send-status", good, "--text").stdout == "queued\n"
    assert "2 durable sends queued" in rtctl("status", "--text").stdout
    device.set_online(True)
    failed = rtctl("send-status", bad, "--wait")
    assert (failed.returncode, json.loads(failed.stdout)["state"]) == (1, "failed") and "refused" in failed.stderr
    sent = rtctl("send-status", good, "--text")
    assert (sent.returncode, sent.stdout) == (0, "sent: filled\n")
