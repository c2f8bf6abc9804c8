"""What rtctl does without a daemon."""

import re
import shlex
import subprocess
from pathlib import Path

import pytest
from harness import ROOT, binary, clean_environment, run


@pytest.fixture
def rtctl(folder, monkeypatch):
    monkeypatch.chdir(folder)
    return lambda *arguments: run("rtctl", *arguments, env={"RTPROXY_SOCKET": str(folder / "absent")})


@pytest.fixture
def commands(rtctl):
    names = re.findall(r"^  ([a-z][a-z-]+)  +[A-Z]", rtctl("help").stdout, re.MULTILINE)
    assert len(names) > 25
    return names


@pytest.mark.parametrize(
    ("arguments", "hint"),
    [
        ("", "name a command"),
        ("stauts", "Did you mean 'status'?"),
        ("subscribe p a --feilds x", "Did you mean '--fields'?"),
        ("subscribe p a b", "--fields"),
        ("subscribe p a --fields ,", "at least one name"),
        ("subscribe p a --fields x --mode marge", "MERGE"),
        ("subscribe p a --count 0", "above zero"),
        ("subscribe p a --count 99999999999999999999", "above zero"),
        ("subscribe p a --timeout soon", "500ms"),
        ("subscribe p a --count", "needs a value"),
        ("subscribe p a --csv --json", "choose one"),
        ("subscribe p a --table", "needs a terminal"),
        ("status --fields x", "does not take --fields"),
        ("status --json=yes", "takes no value"),
        ("send p", "DATA. See"),
        ("serve p", "too few arguments. Usage: rtctl serve SERVER FUNCTION -- COMMAND... See"),
        ("send p c BUY 10", "too many"),
        ("send p -5", "Put -- before"),
        ("send p { --json-data", "not valid JSON"),
        ("send p - --window 0", "above zero"),
        ("send p - --window many", "above zero"),
        ("send p x --window 2", "standard input"),
        ("subscribe", "--stream NAME"),
        ("subscribe p a --consumer bot", "needs --stream"),
        ("subscribe --stream s --mode RAW", "not for a stream"),
        ("export s --from 90", "such as 2h"),
        ("export s --from 2027-02-30", "such as 2h"),
        ("export s --from 1h --until 2h", "later than"),
        ("export s --until start", "--until needs"),
        ("export s --csv --recording", "choose one"),
        ("streams purge", "too few"),
        ("streams prune s", "streams purge STREAM"),
        ("consumers reset s bot", "--from"),
        ("consumers remove s bot --from now", "consumers reset"),
        ("log-level verbose", "debug"),
        ("completions csh", "bash, zsh and fish"),
    ],
)
def test_bad_usage_exits_2_with_a_hint(rtctl, arguments, hint):
    result = rtctl(*arguments.split())
    assert (result.returncode, result.stdout) == (2, "")
    assert hint in result.stderr


def test_every_example_in_help_gets_as_far_as_the_daemon(rtctl, commands):
    for name in set(commands) - {"help", "completions", "man", "token"}:
        examples = rtctl(name, "--help").stdout.partition("\nExample")[2]
        found = re.findall(rf"rtctl ({name}\b[^&\n]*)", examples)
        assert found, name
        for example in found:
            arguments = [word for word in shlex.split(example) if word != "--table"]
            result = rtctl(*arguments, *(["--timeout", "10ms"] if name == "wait" else []))
            assert result.returncode == (1 if name == "doctor" else 3), (example, result.stderr)
            assert "systemctl start rtproxyd" in result.stderr + result.stdout


def test_the_manual_pages_are_clean_and_the_docs_name_every_command(rtctl, commands, folder):
    assert rtctl("man", folder).returncode == 0
    for page, expected in [("rtproxyd.8", ["--check"]), ("rtctl.1", [f"rtctl {name}" for name in commands])]:
        groff = subprocess.run(
            ["groff", "-man", "-ww", "-Tascii", "-P-cbu", folder / page], capture_output=True, text=True
        )
        assert groff.stderr == ""
        assert [text for text in expected if text not in groff.stdout] == []
    docs = (ROOT / "docs/rtctl.md").read_text()
    assert [name for name in commands if f"`{name}" not in docs] == []


def test_version(rtctl):
    assert re.fullmatch(r"rtctl \d+\.\d+\.\d+\n", rtctl("--version").stdout)


def environment(daemon, folder):
    path = f"{Path(binary('rtctl')).parent}:{clean_environment()['PATH']}"
    return clean_environment({"PATH": path, "HOME": str(folder), "RTPROXY_SOCKET": str(daemon.socket_path)})


COMPLETIONS = [
    ("rtctl doc", "doctor"),
    ("rtctl token tic", "ticket"),
    ("rtctl get prices a --fie", "--fields"),
    ("rtctl --json get pr", "prices"),
]


@pytest.mark.parametrize("shell", ["bash", "fish"])
def test_completions(prices, folder, shell):
    for typed, expected in COMPLETIONS:
        script = {
            "bash": f"source <(rtctl completions bash); COMP_WORDS=({typed}); COMP_CWORD={typed.count(' ')}; _rtctl; "
            'echo "${COMPREPLY[@]}"',
            "fish": f"rtctl completions fish | source; complete -C '{typed}' | cut -f1",
        }[shell]
        result = subprocess.run([shell, "-c", script], capture_output=True, text=True, env=environment(prices, folder))
        assert result.stdout.split() == [expected], result.stderr


def test_completions_in_zsh(prices, folder, terminal):
    setup = "PS1='ready> '; autoload -U compinit; compinit -u -D; source <(rtctl completions zsh)"
    (folder / ".zshrc").write_text(setup)
    env = environment(prices, folder)
    variables = [f"{name}={env[name]}" for name in ("PATH", "HOME", "RTPROXY_SOCKET")]
    terminal.tmux("new-session", "-d", "env", *variables, "zsh", "-d")
    terminal.wait_for("ready>")
    for typed, expected in COMPLETIONS:
        terminal.tmux("send-keys", "C-u", typed, "Tab")
        terminal.wait_for(f"{typed.rpartition(' ')[0]} {expected}")


def test_the_help_of_serve_puts_its_options_before_the_command(rtctl):
    assert rtctl("help", "serve").stdout.startswith("Usage: rtctl serve SERVER FUNCTION [OPTION...] -- COMMAND...\n")


@pytest.mark.parametrize("command", ["serve", "get", "send", "call", "presence", "mpn", "wait"])
def test_a_timeout_that_is_no_time_to_run_for_is_not_described_as_one(rtctl, command):
    assert "--timeout" in rtctl("help", command).stdout
    assert "stop after this long" not in rtctl("help", command).stdout
    completions = rtctl("completions", "fish").stdout.splitlines()
    [completion] = [line for line in completions if f"from {command}' -l timeout" in line]
    assert "stop after this long" not in completion
