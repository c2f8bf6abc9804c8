"""socketMode and socketGroup, and a socket in a folder that a container has mounted."""

import grp
import os
import shutil
import stat
import subprocess
import tempfile
from pathlib import Path

import pytest
from harness import PATIENCE, App, binary, clean_environment, run, wait_until
from harness.users import NOBODY, as_nobody

needs_root = pytest.mark.skipif(os.geteuid() != 0, reason="only root can act as another user")
GROUP = 4242


def access(path):
    return stat.S_IMODE(path.stat().st_mode), path.stat().st_gid


def check(folder, text):
    (folder / "check.toml").write_text(f"\n{text}\n")
    return run("rtproxyd", "--check", "--config", folder / "check.toml")


@pytest.mark.parametrize(
    ("written", "mode"), [('"0600"', 0o600), ('" 666"', 0o666), ('"0o640"', 0o640), ("0o770", 0o770)]
)
def test_a_mode_as_people_write_it(start_daemon, written, mode):
    daemon = start_daemon(f'socketMode = {written}\nsocketGroup = "{grp.getgrgid(os.getegid()).gr_name}"')
    assert access(daemon.socket_path) == (mode, os.getegid())
    assert ("keeps the socket's group out" in daemon.log) == (mode in (0o600, 0o640))


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("socketMode = 660", 'such as "0660", since a bare number such as 660 is decimal'),
        ("socketMode = 440", "is decimal"),
        ("socketMode = 0660", 'a mode goes in quotes: "0660"'),
        ('socketMode = "0680"', "must be octal digits"),
        ('socketMode = "4660"', "must be octal digits"),
        ('socketMode = "rw-rw----"', "must be octal digits"),
        ('socketGroup = "no-such-people"', '"no-such-people", and there is no such group'),
        ("socketGroup = -1", "there is no such group"),
        ('socketGroup = ["a"]', "must be the name or number of a group"),
    ],
)
def test_a_mistake_is_named_with_its_line(folder, line, cause):
    result = check(folder, line)
    assert result.returncode == 78
    assert ":2: " in result.stderr and cause in result.stderr


@needs_root
def test_a_reload_changes_who_may_connect_and_a_refused_one_does_not(start_daemon, folder):
    daemon = start_daemon(f'socketMode = "0666"\nsocketGroup = {GROUP}')
    for path in (folder, daemon.folder):
        path.chmod(0o755)
    with as_nobody():
        guest = daemon.app()
    daemon.reload_with('"0666"', '"0660"')
    with as_nobody(), pytest.raises(PermissionError):
        daemon.app()
    guest.barrier()

    daemon.config_path.write_text('socketMode = "0666"\nsocketGroup = "no-such-people"')
    assert "no such group" in daemon.app().error("reload")["message"]
    assert access(daemon.socket_path) == (0o660, GROUP)
    daemon.config_path.write_text("")
    daemon.app().ok("reload")
    assert access(daemon.socket_path) == access(start_daemon().socket_path)


@needs_root
def test_an_ordinary_user_can_give_only_a_group_of_their_own(folder):
    os.chown(folder, NOBODY, NOBODY)
    socket, config = folder / "s.sock", folder / "rtproxy.toml"
    command = [shutil.copy(binary("rtproxyd"), folder), "--config", config, "--socket", socket]
    user = {"user": NOBODY, "group": NOBODY, "extra_groups": [GROUP], "env": clean_environment()}
    config.write_text(f"socketGroup = {GROUP + 1}")
    config.chmod(0o644)
    result = subprocess.run(command, **user, capture_output=True, text=True, timeout=PATIENCE)
    assert (result.returncode, socket.exists()) == (1, False)
    assert "of which the daemon is not a member" in result.stderr

    config.write_text(f"socketGroup = {GROUP}")
    with subprocess.Popen(command, **user) as daemon:
        try:
            wait_until(lambda: run("rtctl", "--socket", socket, "status").returncode == 0)
            config.write_text(f'socketGroup = {GROUP + 1}\nsocketMode = "0666"')
            with App(socket) as app:
                assert "not a member" in app.error("reload")["message"]
            assert access(socket) == (0o660, GROUP)
        finally:
            daemon.terminate()


def test_a_restart_applies_them_to_a_socket_that_the_daemon_has_kept(systemd):
    manager = systemd('socketMode = "0666"', socket_unit=False)
    manager.start()
    app = manager.app()
    app.barrier()
    manager.config_path.write_text('socketMode = "0600"')
    manager.restart()
    app.barrier()
    assert access(manager.socket_path)[0] == 0o600


def test_they_leave_a_socket_unit_alone_and_say_so(systemd):
    manager = systemd('socketMode = "0666"')
    before = access(manager.socket_path)
    manager.start()
    assert "do not apply to sockets from systemd" in manager.log_path.read_text()
    manager.config_path.write_text('socketMode = "0600"')
    manager.app().ok("reload")
    assert access(manager.socket_path) == before


@needs_root
def test_a_container_finds_the_socket_again_after_a_restart(start_daemon, folder):
    daemon = start_daemon(f"socketGroup = {GROUP}")
    inside = Path(tempfile.mkdtemp(dir=folder))
    for path in (folder, daemon.folder):
        path.chmod(0o755)
    rtctl = shutil.copy(binary("rtctl"), folder)
    # The container sees the daemon's folder only where it is mounted. It lasts until its input is closed.
    script = 'mount --bind -o ro "$1" "$2"; mount -t tmpfs tmpfs "$1"; echo ready; exec cat'
    command = ["unshare", "--mount", "sh", "-ec", script, "sh", daemon.folder, inside]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as container:
        assert container.stdout.readline() == b"ready\n"

        def status(group):
            enter = ["nsenter", "-m", "-t", str(container.pid), "-S", str(NOBODY), "-G", str(group)]
            command = [*enter, rtctl, "--socket", inside / "s.sock", "status"]
            return subprocess.run(command, env=clean_environment(), timeout=PATIENCE).returncode

        assert (status(GROUP), status(NOBODY)) == (0, 3)
        daemon.stop()
        assert status(GROUP) == 3
        daemon.start()
        assert (status(GROUP), status(NOBODY)) == (0, 3)
