import contextlib

import pytest
from sdk_driver import PROGRAM, Program, runner


@pytest.fixture
def start_program():
    with contextlib.ExitStack() as cleanup:
        yield lambda *command, **options: cleanup.enter_context(contextlib.closing(Program(command, **options)))


@pytest.fixture
def start_bot(start_program):
    """`start_bot(daemon)` runs `sdk_program.py` through it."""
    return lambda daemon, server="prices": start_program(*runner(daemon.socket_path, server), PROGRAM)


@pytest.fixture
def bot(start_bot, prices):
    program = start_bot(prices)
    program.connect()
    return program
