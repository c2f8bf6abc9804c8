"""/v1/events with a browser's own EventSource, and no library."""

import pytest
from browser_steps import NEW_TOKEN, TOKEN, ticket
from harness import wait_until
from harness.tables import numbered

LISTEN = """(url) => {
  window.events = [];
  window.source = new EventSource(url);
  source.onmessage = ({ data }) => events.push(JSON.parse(data));
}"""


def listen(page, site):
    query = f"server=prices&mode=DISTINCT&items=trades&fields=n,text&ticket={ticket()}"
    page.evaluate(LISTEN, f"{site.address}v1/events?{query}")


def wait_for(page, condition):
    wait_until(lambda: page.evaluate(f"events.some((event) => {condition})"), condition)


@pytest.mark.parametrize("origin", ["own", "allowed"])
def test_it_resumes_by_itself_after_a_cut_and_after_a_crash(page, start_site, other_origin, origin):
    site = start_site(journal=True, origins=[other_origin])
    page.goto(site.address if origin == "own" else f"{other_origin}/examples/")
    listen(page, site)
    wait_for(page, "event.state == 'live'")
    text = "é\n\ndata: {}\r\nid: 1\n\u2028"
    site.write("trades", numbered(0, 2, text=text))
    wait_for(page, "event.fields?.n == 1")
    site.cut_subscribers()
    site.write("trades", numbered(2, 4, text=text))
    wait_for(page, "event.fields?.n == 3")
    assert not page.evaluate("events.some((event) => event.event == 'gap')")
    site.crash_and_start()
    site.write("trades", numbered(4, 6, text=text))
    wait_for(page, "event.fields?.n == 5")
    assert page.evaluate("events.flatMap((event) => event.fields ?? [])") == numbered(0, 6, text=text)


def test_a_foreign_origin_gets_nothing(page, site, other_origin):
    page.goto(f"{other_origin}/examples/")
    listen(page, site)
    wait_until(lambda: page.evaluate("source.readyState == EventSource.CLOSED"), "the refusal")
    assert page.evaluate("events") == [] and not site.server.subscriptions("trades")


def test_it_gives_up_once_its_token_is_revoked(page, site):
    page.goto(site.address)
    listen(page, site)
    wait_for(page, "event.state == 'live'")
    site.daemon.reload_with(TOKEN, NEW_TOKEN)
    wait_until(lambda: page.evaluate("source.readyState == EventSource.CLOSED"), "the refusal")
    assert not site.subscribers()
