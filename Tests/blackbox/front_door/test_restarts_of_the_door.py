"""Restarts and stops, as HTTP clients see them."""

import os
import signal

from harness import stream_table, wait_until
from harness.ports import free_port
from harness.tables import distinct, numbered, numbers, settle
from web_apps import TOKEN, bearer

TRADES = {"server": "prices", "mode": "DISTINCT", "items": "trades", "fields": "n,pad"}


def readers(door):
    socket = door.socket()
    distinct(socket, fields="n pad")
    events = door.events(**TRADES)
    events.event("subscription", state="live")
    return socket, events


def test_plain_clients_carry_on_even_in_the_middle_of_a_frame(lightstreamer, open_door):
    door = open_door(systemd=True)
    apps, local, sent = readers(door), door.daemon.app(), 0
    while sum(client["backlog"] > 0 for client in local.ok("clients")["clients"]) < 2:
        lightstreamer.publish_all("trades", numbered(sent, sent := sent + 100, pad="é" * 500))
        settle(local)
    door.daemon.restart()
    lightstreamer.publish_all("trades", numbered(sent, sent + 10))
    for app in apps:
        assert numbers(app.events(sent + 10, "update")) == list(range(sent + 10))
        assert not app.seen("gap")
    assert apps[0].error("clients")["code"] == "forbidden"


def test_a_message_that_is_on_its_way_is_read_to_its_end(open_door):
    door = open_door(systemd=True)
    app = door.socket()
    app.protocol.send_text(b"".join(b'{"id":%d,"op":"ping"}\n' % n for n in range(1000, 3000)))
    frame = b"".join(app.protocol.data_to_send())
    app.socket.sendall(frame[:100])
    app.reply(1000)
    os.kill(door.daemon.pid, signal.SIGSTOP)
    app.socket.sendall(frame[100:])
    os.kill(door.daemon.pid, signal.SIGUSR2)
    assert door.daemon.stop(signal.SIGCONT) == 0
    door.daemon.start()
    assert app.reply(2999)["ok"]
    assert [line["id"] for line in app.history] == list(range(1000, 3000))


def test_an_open_send_of_a_tls_client_gets_its_outcome_before_the_close(lightstreamer, open_door):
    door = open_door(systemd=True, tls=True)
    app = door.socket()
    local = door.daemon.app()
    config = door.daemon.config_path
    config.write_text(config.read_text().replace(lightstreamer.address, f"http://127.0.0.1:{free_port()}"))
    local.ok("reload")
    wait_until(lambda: local.status("prices")["state"] == "disconnected")
    send = app.post("send", server="prices", data="x", queue=True)
    app.barrier()
    assert door.daemon.stop(signal.SIGUSR2) == 0
    assert app.reply(send)["error"]["code"] == "not_connected"
    app.read_to_end()
    assert app.close_code == 1012


def test_a_stream_reader_carries_on(lightstreamer, open_door, folder):
    stream = stream_table("trades", server="prices", mode="DISTINCT", items=["trades"], fields=["n"])
    door = open_door(f'stateDirectory = "{folder}/state"\n' + stream, systemd=True)
    app = door.events(stream="trades")
    app.event("subscription", state="live")
    settle(door.daemon.app())
    door.daemon.restart()
    lightstreamer.publish_all("trades", numbered(0, 3))
    assert numbers(app.events(3, "update")) == [0, 1, 2]


def test_tls_clients_are_closed_cleanly_and_resume_with_no_gap(lightstreamer, open_door):
    door = open_door(systemd=True, tls=True)
    socket, events = readers(door)
    lightstreamer.publish_all("trades", numbered(0, 3))
    cursor = socket.events(3, "update")[-1]["cursor"]
    assert door.daemon.stop(signal.SIGUSR2) == 0
    for app in (socket, events):
        app.read_to_end()
    assert (socket.close_code, events.is_whole) == (1012, True)
    lightstreamer.publish_all("trades", numbered(3, 6))
    door.daemon.start()
    socket, events = door.socket(), door.events(bearer() | {"Last-Event-ID": events.last_id}, **TRADES)
    distinct(socket, fields="n pad", since=cursor)
    for app in (socket, events):
        assert numbers(app.events(3, "update")) == [3, 4, 5]
        assert not app.seen("gap")


def test_nobody_is_refused_between_two_processes(open_door):
    door = open_door(systemd=True)
    greeter, halfway = door.socket({}), door.socket()
    halfway.socket.sendall(b"\x81")
    wait_until(lambda: not unread(halfway.socket, door.port), "the daemon to read the byte")
    assert door.daemon.stop(signal.SIGUSR2) == 0
    for app in (greeter, halfway):
        app.read_to_end()
        assert app.close_code == 1012
    early = door.connect()
    early.sendall(b"GET /healthz HTTP/1.0\r\n\r\n")
    door.daemon.start()
    assert early.recv(100).startswith(b"HTTP/1.1 200")


def unread(connection, port):
    """The bytes that wait at the daemon's end."""
    ends = f":{port:04X} 0100007F:{connection.getsockname()[1]:04X}"
    with open("/proc/net/tcp") as table:
        return int(next(row for row in table if ends in row).split()[4].partition(":")[2], 16)


def test_a_token_that_was_revoked_meanwhile_is_cut_off(open_door):
    door = open_door(systemd=True)
    apps = readers(door)
    door.daemon.config_path.write_text(door.daemon.config_path.read_text().replace(TOKEN, TOKEN + "2"))
    door.daemon.restart()
    for app in apps:
        assert app.read_to_end()[-1]["error"]["code"] == "unauthorized"


def test_a_stop_closes_cleanly(open_door, tls):
    door = open_door(tls=tls)
    socket, events = readers(door)
    assert door.daemon.stop() == 0
    for app in (socket, events):
        app.read_to_end()
    assert (socket.close_code, events.is_whole) == (1001, True)
