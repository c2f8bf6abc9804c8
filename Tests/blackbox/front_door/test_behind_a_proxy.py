"""The examples of docs/http.md."""

import re
import signal
import subprocess
import time

import jwt
import trustme
from door_setup import write_certificate
from harness import ROOT, wait_until
from harness.ports import free_port
from harness.tables import distinct, numbered, numbers
from web_apps import TOKEN, Door, bearer


def example(language):
    return re.search(f"```{language}\n(.*?)```", (ROOT / "docs/http.md").read_text(), re.S)[1]


def test_the_ticket_example_opens_the_door(door):
    names = {"jwt": jwt, "time": time, "token": TOKEN}
    exec(example("python"), names)
    door.socket({}, f"?ticket={names['ticket']}").barrier()


def test_the_nginx_example_carries_feeds_and_the_page_over_a_restart(lightstreamer, open_door, folder):
    inner = open_door(http='allowedHosts = ["feeds.example.com"]', systemd=True)
    door = Door(free_port(), inner.cleanup, write_certificate(folder, trustme.CA()), prefix="/rtproxy")
    site = example("nginx").replace("/etc/ssl/feeds", str(folder))
    site = site.replace("listen 443", f"listen 127.0.0.1:{door.port}").replace(":7433", f":{inner.port}")
    paths = "".join(f"{kind}_temp_path {folder};" for kind in ("client_body", "proxy", "fastcgi", "uwsgi", "scgi"))
    top = "daemon off; master_process off; pid nginx.pid; events {}"
    (folder / "nginx.conf").write_text(f"{top} http {{ access_log off; {paths}\n{site} }}")
    command = [ROOT / ".build/nginx/usr/sbin/nginx", "-p", folder, "-c", "nginx.conf", "-e", "stderr"]
    nginx = door.cleanup.enter_context(subprocess.Popen(command))
    door.cleanup.callback(nginx.send_signal, signal.SIGKILL)
    wait_until((folder / "nginx.pid").exists, "nginx")

    public = {"Host": "feeds.example.com", "Origin": "https://feeds.example.com"}
    assert "<title>" in door.get("/", public).body
    assert door.get("/", public | {"Origin": "https://evil.test"}).status == 403
    socket = door.socket(bearer() | {"Origin": f"https://localhost:{door.port}"})
    distinct(socket)
    events = door.events(server="prices", mode="DISTINCT", items="trades", fields="n")
    events.event("subscription", state="live")
    for start in (0, 3):
        lightstreamer.publish_all("trades", numbered(start, start + 3))
        for app in (socket, events):
            assert numbers(app.events(3, "update")) == list(range(start, start + 3))
        inner.daemon.restart()
