"""`python -m rtproxy.run`, and the import of `rtproxy.lightstreamer` without it."""

import json
import py_compile
import subprocess
import sys

import pytest
from harness import PATIENCE
from sdk_driver import environment

SHOW = """
import json, sys, neighbour
from lightstreamer.client import *
from lightstreamer.client.ls_python_client_api import SubscriptionListener as Same
assert Same is SubscriptionListener and __name__ == "__main__"
print(json.dumps([LightstreamerClient.LIB_NAME, __file__, sys.argv[1:]]))
sys.exit(7)
"""
SAVES_AT_EXIT = """
import atexit, pickle, sys
class Order:
    pass
def save():
    print(type(pickle.loads(pickle.dumps(Order()))).__name__, sys.argv, __builtins__.__name__)
save()
atexit.register(save)
"""
CHILDREN = """
import multiprocessing, subprocess, sys
from lightstreamer.client import LightstreamerClient
def show():
    print(LightstreamerClient.LIB_NAME, flush=True)
if __name__ == "__main__":
    if sys.argv[1:]:
        sys.exit(show())
    child = multiprocessing.get_context("spawn").Process(target=show)
    child.start()
    child.join()
    subprocess.run([sys.executable, __file__, "child"])
"""
ONE_LINE_CHANGED = """
import queue
from rtproxy.lightstreamer import LightstreamerClient, Subscription, SubscriptionListener
updates = queue.Queue()
class Listener(SubscriptionListener):
    def onItemUpdate(self, update):
        updates.put(update)
subscription = Subscription("MERGE", ["item1"], ["bid"])
subscription.addListener(Listener())
for _ in range(2):
    client = LightstreamerClient("http://127.0.0.1:1", "DEMO")
    client.connectionDetails.setPassword("SECRET")
    client.subscribe(subscription)
    client.connect()
    print(updates.get().getValue("bid"))
    client.unsubscribe(subscription)
"""


def python(*arguments, cwd, **variables):
    command = [sys.executable, *map(str, arguments)]
    return subprocess.run(
        command, cwd=cwd, env=environment(variables), capture_output=True, text=True, timeout=PATIENCE
    )


@pytest.mark.parametrize(("program", "where"), [(["my bots/bot.py"], "."), (["-m", "bot"], "my bots")])
def test_a_program_runs_as_python_would_run_it(folder, program, where):
    (folder / "my bots").mkdir()
    (folder / "my bots/bot.py").write_text(SHOW)
    (folder / "my bots/neighbour.py").touch()
    arguments = ["--server", "its own", "-h", "--", "-m", ""]
    ours = python("-m", "rtproxy.run", "--server", "ig", *program, *arguments, cwd=folder / where)
    vendors = python(*program, *arguments, cwd=folder / where)
    assert (ours.returncode, ours.stderr) == (vendors.returncode, vendors.stderr) == (7, "")
    assert json.loads(ours.stdout) == ["rtproxy", str(folder / "my bots/bot.py"), arguments]
    assert json.loads(vendors.stdout) == ["python_client", *json.loads(ours.stdout)[1:]]


def test_threads_of_the_program_outlast_its_last_line(folder):
    (folder / "bot.py").write_text(
        "from threading import *\nword = 'alive'\nThread(target=lambda: main_thread().join() or print(word)).start()"
    )
    assert python("-m", "rtproxy.run", "bot.py", cwd=folder).stdout == "alive\n"


@pytest.mark.parametrize("program", [["bot.py"], ["bot.pyc"], ["-m", "bot"], ["app"], ["-m", "app"]])
def test_a_program_is_the_main_module_until_python_ends(folder, program):
    (folder / "app").mkdir()
    for name in ("bot.py", "app/__main__.py"):
        (folder / name).write_text(SAVES_AT_EXIT, encoding="utf-8-sig", newline="\r\n")
    py_compile.compile(folder / "bot.py", folder / "bot.pyc")
    ours, pythons = python("-m", "rtproxy.run", *program, cwd=folder), python(*program, cwd=folder)
    assert (ours.stdout, ours.stderr) == (pythons.stdout, "") and ours.stdout.count("Order") == 2


def test_children_of_the_program_get_the_replacement_too(folder):
    (folder / "bot.py").write_text(CHILDREN)
    assert python("-m", "rtproxy.run", "bot.py", cwd=folder).stdout.split() == ["rtproxy", "rtproxy"]


@pytest.mark.parametrize(
    ("arguments", "complaint"),
    [
        ([], "name the program"),
        (["bot.py"], "there is no file 'bot.py'"),
        (["-u", "bot.py"], "python -u -m rtproxy.run"),
        (["python", "bot.py"], "leave out the Python"),
        (["/usr/bin/python3", "bot.py"], "leave out the Python"),
        ([sys.executable, "bot.py"], "leave out the Python"),
        (["--server=", "."], "empty"),
    ],
)
def test_mistakes_are_named(folder, arguments, complaint):
    result = python("-m", "rtproxy.run", *arguments, cwd=folder)
    assert result.returncode == 2 and complaint in result.stderr


def test_changing_one_line_is_enough_and_the_log_says_once_whose_login_counts(folder, lightstreamer, prices):
    lightstreamer.publish("item1", bid="3.06")
    result = python("-c", ONE_LINE_CHANGED, cwd=folder, RTPROXY_SOCKET=str(prices.socket_path))
    assert (result.returncode, result.stdout.split()) == (0, ["3.06", "3.06"])
    (notice,) = result.stderr.splitlines()
    assert "'prices'" in notice and "login" in notice and "SECRET" not in notice
    assert len(lightstreamer.session_ids()) == 1
