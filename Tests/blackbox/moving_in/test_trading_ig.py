"""trading-ig from PyPI, unmodified, against a mock of IG's login and the stand-in."""

import json

from harness import PATIENCE, ROOT, server_table, wait_until
from sdk_driver import HERE, ig_python, runner
from standins.ig import ACCOUNT, MockIG

EPIC = "CS.D.EURUSD.MINI.IP"


def test_three_bots_share_one_session(background, start_lightstreamer, start_daemon, start_program):
    server = start_lightstreamer(passwords={"CFD": "CST-c|XST-xCFD"}, one_item_type=True, max_subscriptions=4)
    server.publish(f"MARKET:{EPIC}", BID="1.1", OFFER="1.2")
    server.publish("ACCOUNT:CFD", AVAILABLE_CASH="1000")
    server.publish("TRADE:CFD", CONFIRMS="earlier")
    server.publish(f"CHART:{EPIC}:TICK", BID="1.15", UTM="1798714000123")
    with MockIG(server.address).running(background) as ig:
        login = [ROOT / "config/examples/ig-login.py", ig.gateway, "ig.json"]
        config = server_table("ig", protocol="lightstreamer", credentialsCommand=login)
        daemon = start_daemon(config, files={"ig.json": json.dumps(ACCOUNT)})
        command = [*runner(daemon.socket_path, "ig", ig_python()), HERE / "ig_bot.py", ig.gateway, EPIC]
        bots = [start_program(*command) for _ in range(3)]
        for bot in bots:
            for source in ("prices", "account", "trades"):
                bot.wait(source)
        server.publish(f"MARKET:{EPIC}", BID="1.15")
        server.publish("TRADE:CFD", CONFIRMS='{"dealId": "D1"}')

        for bot in bots:
            bot.wait("prices", times=2)
            bot.wait("trades", times=2)
            print(file=bot.process.stdin, flush=True)
            bot.wait("ticker", 1.15)
            assert bot.process.wait(PATIENCE) == 0
            assert [fields for _, fields in bot.heard("prices")] == [{"BID": "1.1", "OFFER": "1.2"}, {"BID": "1.15"}]
            assert [fields["CONFIRMS"] for _, fields in bot.heard("trades")] == ["earlier", '{"dealId": "D1"}']
            assert bot.heard("account") == [["ACCOUNT:CFD", {"AVAILABLE_CASH": "1000"}]]
    assert ig.requests == ["POST"] * 4, "each bot logs in for its orders, and the daemon for the stream"
    assert len(server.requests("create_session")) == 1
    assert len(server.requests(op="add")) == 4
    wait_until(lambda: daemon.app().ok("status")["servers"][0]["subscriptions"] == 0, "the bots' leaving")
