"""Runs a Python program that was written for Lightstreamer's SDK, with its data coming through rtproxyd."""

import argparse
import os
import runpy
import sys
from pathlib import Path

_REPLACEMENT = str(Path(__file__).resolve().with_name("_replacement"))


def _parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        prog="rtproxy-run",
        usage="%(prog)s [--server NAME] [--socket PATH] (PROGRAM | -m MODULE) [ARGUMENT ...]",
        description=__doc__,
        allow_abbrev=False,
    )
    parser.add_argument(
        "--server",
        metavar="NAME",
        help="as in rtproxy.toml; by default $RTPROXY_SERVER, or the only Lightstreamer server there",
    )
    parser.add_argument("--socket", metavar="PATH", help="by default $RTPROXY_SOCKET, or /run/rtproxy.sock")
    parser.add_argument("-m", dest="is_module", action="store_true", help="run a module, as `python -m` does")
    parser.add_argument("command", nargs=argparse.REMAINDER, metavar="PROGRAM", help="all that follows it is its own")
    arguments = parser.parse_args()
    if arguments.command[:1] == ["--"]:
        del arguments.command[0]
    if not arguments.command:
        parser.error("name the program to run, as in: rtproxy-run --server ig bot.py")
    if arguments.server == "" or arguments.socket == "":
        parser.error("--server and --socket must not be empty")
    if not arguments.is_module and not os.path.exists(program := arguments.command[0]):
        parser.error(f"there is no file {program!r}; give the Python file itself, as in: rtproxy-run bot.py")
    return arguments


def main() -> None:
    arguments = _parse_arguments()
    # These go through the environment, so that the program's own Python children open no session either.
    if arguments.server:
        os.environ["RTPROXY_SERVER"] = arguments.server
    if arguments.socket:
        os.environ["RTPROXY_SOCKET"] = os.path.abspath(arguments.socket)
    os.environ["PYTHONPATH"] = os.pathsep.join(filter(None, [_REPLACEMENT, os.environ.get("PYTHONPATH")]))

    sys.argv = arguments.command
    program = sys.argv[0]
    # Python has put the runner's folder first, where it would have put the program's. With -I or -P it adds neither.
    if not (sys.flags.isolated or getattr(sys.flags, "safe_path", False)):
        sys.path[0] = os.getcwd() if arguments.is_module else os.path.dirname(os.path.realpath(program))
    sys.path.insert(1, _REPLACEMENT)
    if arguments.is_module:
        runpy.run_module(program, run_name="__main__", alter_sys=True)
    else:
        runpy.run_path(os.path.abspath(program), run_name="__main__")


if __name__ == "__main__":
    main()
