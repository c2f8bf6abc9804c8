"""Names, parameters, defaults and checks, against both versions of the vendor's SDK. Nothing connects."""

import itertools
import sys

import pytest
from sdk_driver import PROGRAM, ig_python, runner

SURFACE = """
import inspect
def parameters(function):
    return {p.name: p.default is not p.empty for p in inspect.signature(function).parameters.values()}
def members(kind):
    found = {name: getattr(kind, name) for name in dir(kind) if name == "__init__" or not name.startswith("_")}
    return {name: parameters(m) if inspect.isfunction(m) else {} for name, m in found.items()}
# Names that begin with LS are the vendor's internals, which it exports by accident.
surface = {name: members(kind) for name, kind in vars(sdk).items() if inspect.isclass(kind) and name[:2] != "LS"}
"""
NUMBERS = """ContentLength FirstRetryMaxDelay IdleTimeout KeepaliveInterval PollingInterval ReconnectTimeout RetryDelay
    ReverseHeartbeatInterval SessionRecoveryTimeout StalledTimeout""".split()
FLAGS = ["HttpExtraHeadersOnSessionCreationOnly", "ServerInstanceAddressIgnored", "SlowingEnabled"]
CLIENT_SETTINGS = {
    "connectionOptions": {
        **dict.fromkeys(NUMBERS, [7, 7, 0, -1]),
        **dict.fromkeys(FLAGS, [True, False]),
        "ForcedTransport": ["WS", "HTTP-POLLING", "ws", None],
        "HttpExtraHeaders": [{"a": "b"}, None],
        "RequestedMaxBandwidth": ["40", "0.5", "UNLIMITED", "0", "much"],
    },
    "connectionDetails": {
        "ServerAddress": ["https://127.0.0.1:1/path", "127.0.0.1", None],
        "AdapterSet": ["OTHER", None],
        "User": ["alice", None],
    },
}
MODES = ["MERGE", "DISTINCT", "RAW", "COMMAND"]
LISTS = [["a", "b"], ("key", "command"), [], ["a b"], [""], ["12"], None]
SUBSCRIPTION_SETTINGS = {
    **dict.fromkeys(["Items", "Fields", "CommandSecondLevelFields"], LISTS),
    **dict.fromkeys(["ItemGroup", "FieldSchema", "DataAdapter", "Selector"], ["x", "", None]),
    **dict.fromkeys(["CommandSecondLevelFieldSchema", "CommandSecondLevelDataAdapter"], ["x", "", None]),
    "RequestedBufferSize": [5, "6", "Unlimited", 0, "many", None],
    "RequestedSnapshot": ["YES", "no", 3, "4", 0, True, None],
    "RequestedMaxFrequency": [2, 2.0, "0.5", "Unlimited", "unfiltered", 0, "fast", None],
}
OTHER_CALLS = [
    "Subscription('merge', ['a'], ['b'])",
    "Subscription('MERGE', ['a'], None)",
    "Subscription('MERGE', None, ['a'])",
    "Subscription('COMMAND', ['a'], ['key'])",
    "Subscription(mode='RAW', items=['a'], fields=['b']).getMode()",
    "Subscription('MERGE', ['a'], ['b']).getKeyPosition()",
    "Subscription('COMMAND', ['a'], ['key', 'command']).getCommandPosition()",
    "client.subscribe(Subscription('MERGE', None, None))",
    "LightstreamerClient('ftp://127.0.0.1', None)",
    "LightstreamerClient.setTrustManagerFactory(None)",
    "client.connectionDetails.setPassword('secret')",
    "client.connectionOptions.setProxy(Proxy('HTTP', '127.0.0.1', 1))",
    "str(Proxy('SOCKS5', '127.0.0.1', 1, 'alice', 'secret'))",
    "[Proxy('HTTP', 'h', 1) == other for other in (Proxy('HTTP', 'h', 1), Proxy('HTTP', 'h', 2), None)]",
    "Proxy('FTP', 'h', 1)",
    "[getattr(ConsoleLogLevel, name) for name in ('TRACE', 'DEBUG', 'INFO', 'WARN', 'ERROR', 'FATAL')]",
    "[(log := ConsoleLoggerProvider(ConsoleLogLevel.WARN).getLogger('x')).isInfoEnabled(), log.isWarnEnabled()]",
    "LightstreamerClient.addCookies('https://a.test/', SimpleCookie('n=1; Path=/; Secure'))",
    "[list(LightstreamerClient.getCookies(u)) for u in ('https://a.test/x', 'http://a.test/', 'https://b.test', None)]",
]


@pytest.fixture(params=["1.0", "2.x"])
def both(request, start_program, folder):
    python = ig_python() if request.param == "1.0" else sys.executable
    return start_program(python, PROGRAM), start_program(*runner(folder / "none", python=python), PROGRAM)


def test_every_name_and_parameter_is_offered(both):
    for program in both:
        program.run(SURFACE)
    (theirs,), (ours,) = (program.ask("surface") for program in both)
    assert len(theirs) == 13
    # The SDK alone makes these.
    del theirs["ConnectionDetails"]["__init__"], theirs["ConnectionOptions"]["__init__"]
    for kind, members in theirs.items():
        for name, parameters in members.items():
            own = ours[kind][name]
            assert list(own)[: len(parameters)] == list(parameters), (kind, name)
            assert all(own[parameter] for parameter, is_optional in parameters.items() if is_optional), (kind, name)


def setting_and_reading(target, settings):
    for name, values in settings.items():
        getter = f"{target}.{'is' if name in FLAGS else 'get'}{name}()"
        yield getter
        yield from (f"[outcome({target}.set{name}, {value!r}), {getter}]" for value in values)


def test_values_are_checked_and_kept_alike(both):
    calls = list(OTHER_CALLS)
    for part, settings in CLIENT_SETTINGS.items():
        calls += setting_and_reading(f"client.{part}", settings)
    for mode in MODES:
        calls += setting_and_reading(mode, SUBSCRIPTION_SETTINGS)
    answers = []
    for program in both:
        program.make_client()
        program.run("from http.cookies import SimpleCookie")
        program.run("; ".join(f"{mode} = Subscription({mode!r}, None, None)" for mode in MODES))
        (values,) = program.ask(f"[outcome(eval, call, globals()) for call in {calls!r}]")
        program.run("client.addListener(Recorder('end'))")
        program.wait("end", "onListenStart")
        answers.append(list(zip(calls, values, strict=True)))
    assert [(*theirs, ours[1]) for theirs, ours in zip(*answers, strict=True) if theirs != ours] == []
    # Version 1.0 also tells of a value that was set to what it had been.
    theirs, ours = ([name for (name,), _ in itertools.groupby(program.calls["properties"])] for program in both)
    assert ours == theirs != []
