"""Runs a Python program that was written for Lightstreamer's SDK, with its data coming through rtproxyd."""

import argparse
import builtins
import io
import os
import pkgutil
import re
import runpy
import sys
import types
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
    arguments, unknown = parser.parse_known_args()
    if unknown:
        parser.error(f"there is no option {unknown[0]}; give Python's own as in: python -u -m rtproxy.run bot.py")
    if arguments.command[:1] == ["--"]:
        del arguments.command[0]
    if not arguments.command:
        parser.error("name the program to run, as in: rtproxy-run --server ig bot.py")
    if arguments.server == "" or arguments.socket == "":
        parser.error("--server and --socket must not be empty")
    if arguments.is_module or os.path.isdir(program := arguments.command[0]):
        return arguments
    if re.fullmatch(r"python[\d.]*", os.path.basename(program)):
        parser.error("leave out the Python, as in: rtproxy-run bot.py; or choose it with: python -m rtproxy.run bot.py")
    if not os.path.exists(program):
        parser.error(f"there is no file {program!r}; give the Python file itself, as in: rtproxy-run bot.py")
    return arguments


def _run_as_main(program: str, is_module: bool) -> None:
    """`run_path` and `run_module` take `__main__` back at the last line, while threads and `atexit` still need it."""
    module = sys.modules["__main__"] = types.ModuleType("__main__")
    vars(module)["__builtins__"] = builtins
    path = os.path.abspath(program)
    if is_module:
        runpy._run_module_as_main(program)  # type: ignore[attr-defined]  # It is what `python -m` calls.
    elif pkgutil.get_importer(path):  # A folder or a zip file.
        sys.path.insert(0, path)
        runpy._run_module_as_main("__main__", alter_argv=False)  # type: ignore[attr-defined]
    else:
        module.__file__ = path
        content = Path(path).read_bytes()
        exec(pkgutil.read_code(io.BytesIO(content)) or compile(content, path, "exec"), vars(module))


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
    _run_as_main(program, arguments.is_module)


if __name__ == "__main__":
    main()
