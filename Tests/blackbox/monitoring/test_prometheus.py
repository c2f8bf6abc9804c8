"""The shipped alert rules and dashboard, in Debian's Prometheus."""

import json
import re
import subprocess
from pathlib import Path

from harness import server_table, stream_table, wait_until
from harness.ports import free_port
from harness.tables import distinct
from prometheus_server import SHIPPED, program, scraping

RULES = (SHIPPED / "alerts.yml").read_text()


def test_each_rule_passes_its_unit_tests():
    tests = Path(__file__).with_name("alerts.test.yml")
    assert set(re.findall(r"alertname: (\w+)", tests.read_text())) == set(re.findall(r"alert: (\w+)", RULES))
    for arguments in (["check", "rules", SHIPPED / "alerts.yml"], ["test", "rules", tests]):
        subprocess.run([program("promtool"), *arguments], check=True)


def test_a_lost_session_alerts_and_a_server_at_rest_does_not(lightstreamer, start_prices, folder):
    target = f"127.0.0.1:{free_port()}"
    resting = server_table("resting", protocol="lightstreamer", address=lightstreamer.address, connect="on-demand")
    app = start_prices(f'metricsListen = "{target}"\n{resting}').app()
    distinct(app)
    with scraping(target, folder) as prometheus:
        prometheus.wait_for("rtproxy_gaps_total")
        assert prometheus.query('ALERTS{alertname!="RtproxyDown"}') == []
        lightstreamer.lose_sessions()
        app.event("gap", reason="reconnect")
        (alert,) = prometheus.wait_for('ALERTS{alertname="RtproxyFeedLosing",alertstate="firing"}')
        assert (alert["server"], alert["reason"]) == ("prices", "reconnect")

        lightstreamer.configure(down=True)
        lightstreamer.cut()
        prometheus.wait_for('ALERTS{alertname="RtproxyFeedDown",server="prices"}')
        assert prometheus.query('count_over_time(ALERTS{server="resting"}[1h])') == []
        prometheus.wait_for('rtproxy_up{server="resting"} == 0')


def test_every_query_of_the_dashboard_and_every_metric_of_the_rules_has_data(lightstreamer, start_prices, folder):
    target = f"127.0.0.1:{free_port()}"
    stream = stream_table("trades", server="prices", mode="DISTINCT", items=["trades"], fields=["n"])
    app = start_prices(f'metricsListen = "{target}"\nstateDirectory = "state"\n{stream}').app()
    distinct(app)
    app.ok("subscribe", stream="trades", consumer="bot")
    dashboard = (SHIPPED / "dashboard.json").read_text()
    for variable, value in {"$instance": target, "$server": "prices", "$__rate_interval": "1m"}.items():
        dashboard = dashboard.replace(variable, value)
    dashboard = json.loads(dashboard)
    queries = [query["expr"] for panel in dashboard["panels"] for query in panel["targets"]]
    assert len(queries) >= len(dashboard["panels"]) > 0

    with scraping(target, folder) as prometheus:

        def has_timed_an_event():
            lightstreamer.publish("trades", n="1")
            return prometheus.query("increase(rtproxy_delivery_latency_seconds_count[1m]) > 0")

        wait_until(has_timed_an_event)
        # Those of a fleet need etcd, and are tested with it.
        for query in queries + re.findall(r"\brtproxy_(?!fleet_)\w+", RULES):
            prometheus.wait_for(query)
        choices = {}
        for variable in dashboard["templating"]["list"]:
            if variable["type"] == "query":
                series, label = re.fullmatch(r"label_values\((.*), (\w+)\)", variable["query"]).groups()
                choices[variable["name"]] = prometheus.ask(f"label/{label}/values", {"match[]": series})
        assert choices == {"instance": [target], "server": ["prices"]}
