"""What strangers and crowds can cost."""

import contextlib
import os
import resource
import select
import socket
from pathlib import Path

import pytest
from harness import wait_until
from harness.ports import free_port
from harness.tables import merge
from web_apps import TOKEN, bearer


def is_closed(connection):
    try:
        return connection.recv(1 << 16) == b""
    except ConnectionResetError:
        return True


def descriptors(door):
    return len(os.listdir(f"/proc/{door.daemon.process.pid}/fd"))


@pytest.fixture(autouse=True)
def many_descriptors():
    _, most = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))


def test_a_huge_request_is_refused(open_door, tls):
    door = open_door(tls=tls)
    for request in (f"GET /{'x' * 40_000} HTTP/1.1\r\n\r\n", f"GET / HTTP/1.1\r\nX: {'x' * 40_000}\r\n\r\n", "\0\n\n"):
        # The daemon does not read the rest, so its refusal may be lost in the reset.
        with contextlib.suppress(OSError):
            assert door.ask(request).status in (400, 414, 431)
    assert door.get("/healthz").status == 200


@pytest.mark.parametrize("query", ["&items=a" * 450, "&items=" + "a" * 15_000], ids=["keys", "bytes"])
def test_a_long_address_is_refused_with_the_limits(open_door, tls, query):
    door = open_door(tls=tls)
    response = door.get("/v1/events?server=prices&fields=n" + query, bearer())
    assert (response.status, "200 keys" in response.body) == (414, True)
    door.events(server="prices", fields="n", items=",".join(f"i{n}" for n in range(1800))).event("subscription")


def test_a_trickle_and_a_missing_hello_end_after_ten_seconds(door):
    trickle, silent, app = door.connect(), door.socket({}), door.socket()
    trickle.sendall(b"GET / HTTP/1.1\r\nX: ")
    with contextlib.suppress(OSError):
        while not select.select([trickle], [], [], 0.5)[0]:
            trickle.sendall(b"x")
    assert is_closed(trickle)
    assert "10 s" in silent.read_to_end()[0]["error"]["message"]
    app.barrier()


def test_a_handshake_that_waits_for_its_client_does_not_spin(open_door):
    door = open_door(tls=True)
    stat = Path(f"/proc/{door.daemon.process.pid}/stat")
    with socket.create_connection(("127.0.0.1", door.port)) as stalled:
        stalled.sendall(b"\x16")
        assert door.get("/healthz").status == 200
        wait_until(lambda: all(stat.read_text().split()[2] == "S" for _ in range(1000)), "the daemon to sleep")
        assert not select.select([stalled], [], [], 0)[0], "it slept only once it had dropped the client"


def test_idle_strangers_are_few_and_lock_nobody_out(door):
    before = descriptors(door)
    idle = [door.connect() for _ in range(400)]
    merge(door.socket())
    wait_until(lambda: descriptors(door) <= before + 260)
    assert is_closed(idle[0])
    greeters = [door.socket({}) for _ in range(1030)]
    greeters[-1].ok("hello", token=TOKEN)
    greeters[0].read_to_end()
    wait_until(lambda: descriptors(door) <= before + 260 + 1024)


def test_browsers_have_a_limit_of_their_own(open_door):
    door = open_door("maxConnections = 3", "maxConnections = 5")
    apps = [door.socket() for _ in range(5)]
    assert door.socket().read_to_end()[0]["error"]["code"] == "limit"
    assert door.get("/v1/events?server=prices&items=a&fields=n", bearer()).status == 429
    local = door.daemon.app()
    merge(local)
    apps[0].close()
    wait_until(lambda: local.ok("status")["clients"] == 5)
    merge(door.socket())


def test_a_third_of_the_descriptors_stay_for_local_apps(door):
    resource.prlimit(door.daemon.process.pid, resource.RLIMIT_NOFILE, (100, 100))
    with pytest.raises((AssertionError, OSError)):
        for _ in range(67):
            door.socket()
    for app in [door.daemon.app() for _ in range(15)]:
        app.barrier()


def test_pings_do_not_pile_up_for_a_client_that_does_not_read(door):
    app = door.socket()
    app.barrier()
    before = door.daemon.memory()
    app.socket.sendall((b"\x89\xfd\0\0\0\0" + b"x" * 125) * 300_000)
    assert door.daemon.memory() - before < 10 << 20
    app.barrier()


def test_a_reload_moves_the_door_or_shuts_it(door):
    app, old = door.socket(), door.port
    with socket.create_server(("127.0.0.1", new := free_port())):
        with pytest.raises(AssertionError, match="already in use"):
            door.daemon.reload_with(f':{old}"', f':{new}"')
        assert door.get("/healthz").status == 200
    door.daemon.app().ok("reload")
    with pytest.raises(ConnectionRefusedError):
        door.connect()
    door.port = new
    assert door.get("/healthz").status == 200
    app.barrier()
    door.daemon.reload_with(f'[http]\nlisten = "127.0.0.1:{new}"', "")
    app.read_to_end()
    assert app.close_code == 1001
    with pytest.raises(ConnectionRefusedError):
        door.connect()
