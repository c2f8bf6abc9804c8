"""The status page in Chromium, used as a person would."""

import re
import signal

from browser_steps import ALLOW, NEW_TOKEN, TOKEN, ticket
from harness import server_table, wait_until
from harness.tables import numbered
from playwright.sync_api import expect
from standins.ably import AblyStandIn

HOSTILE = "<img/src=x/onerror=alert(1)><script>alert(2)</script>&amp;"
TIME = re.compile(r"\d\d:\d\d:\d\d$")


def sign_in(page, site, *boards):
    page.goto(f"{site.address}#{';'.join(boards)}")
    page.get_by_label("Token").fill(TOKEN)
    page.keyboard.press("Enter")
    expect(page.get_by_role("button", name="Sign out")).to_be_visible()


def board_in(page, name, state="live"):
    board = page.get_by_role("article", name=f"Board of {name}")
    expect(board.get_by_role("status")).to_have_text(state)
    return board


def rows(element):
    """The texts of the cells, less the times."""
    table = element.locator("tbody tr").evaluate_all(
        "(rows) => rows.map((r) => [...r.cells].map((c) => c.textContent))"
    )
    return [[text for text in row if not TIME.search(text)] for row in table]


def wait_for_rows(element, expected):
    try:
        wait_until(lambda: rows(element) == expected)
    finally:
        assert rows(element) == expected


def is_dimmed(element):
    product = "(e) => { let all = 1; for (; e; e = e.parentElement) all *= getComputedStyle(e).opacity; return all }"
    return element.evaluate(product) < 0.6


def test_signing_in_and_out_by_keyboard_keeps_the_token_out_of_every_address(page, site):
    addresses = []
    page.on("request", lambda request: addresses.append(request.url))
    page.on("websocket", lambda socket: addresses.append(socket.url))
    site.server.publish("a", bid="1.5", ask=None)
    site.server.publish("b", bid=None, ask="2")
    page.goto(site.address)
    expect(page.get_by_label("Token")).to_be_focused()
    page.keyboard.type("wrong\n")
    expect(page.get_by_role("alert")).to_contain_text("Not signed in")
    page.keyboard.type(f" {TOKEN} \n")
    expect(page.get_by_role("heading", name="prices")).to_be_visible()

    for keys in ("", "", "", "a, b", "bid ask\n"):  # Past "Sign out", the server and the kind.
        page.keyboard.press("Tab")
        page.keyboard.type(keys)
    wait_for_rows(board_in(page, "a, b"), [["a", "1.5", "–"], ["b", "–", "2"]])
    page.reload()
    expect(board_in(page, "a, b")).to_contain_text("1.5")
    page.get_by_role("button", name="Close").press("Enter")
    expect(page.get_by_role("combobox", name="Server")).to_be_focused()
    wait_until(lambda: not site.subscribers(), "the closed board's subscription to end")

    page.get_by_role("button", name="Sign out").press("Enter")
    wait_until(lambda: len(site.ask("clients")["clients"]) == 1, "the page's connections to end")
    page.reload()
    expect(page.get_by_label("Token")).to_be_focused()
    own = (site.address, site.address.replace("http", "ws"))
    assert all(address.startswith(own) and TOKEN not in address for address in [*addresses, page.url])


def test_a_ticket_signs_in_and_leaves_the_address_and_revoking_signs_out(page, site):
    page.goto(f"{site.address}#ticket={ticket()};server=prices&items=a&fields=n")
    board_in(page, "a")
    assert page.url == f"{site.address}#server=prices&items=a&fields=n"
    site.daemon.reload_with(TOKEN, NEW_TOKEN)
    expect(page.get_by_role("alert")).to_contain_text("Signed out")
    assert page.get_by_role("article").count() == page.evaluate("sessionStorage.length") == 0
    page.keyboard.type(f"{NEW_TOKEN}\n")
    board_in(page, "a")


def test_it_shows_only_what_the_token_allows_with_rates_and_causes(page, start_site):
    hidden = server_table("secret", protocol="lightstreamer", address="http://127.0.0.1:1", connect="on-demand")
    site = start_site(hidden, allow=[{"token": "web", "grant": ["subscribe"], "patterns": ["EUR*"]}])
    sign_in(page, site, "server=prices&mode=RAW&items=EURUSD&fields=n", "server=prices&items=GBPUSD&fields=n")
    board_in(page, "EURUSD")
    expect(board_in(page, "GBPUSD", "failed").locator(".notice").first).to_contain_text("no allow rule")
    card = page.locator(".server")
    expect(card.get_by_role("heading")).to_have_text(["prices"])
    expect(card.locator(".pill")).to_have_text("connected")
    expect(card.locator("[data-part=rate]").first).to_have_text("0")
    site.publish("EURUSD", numbered(0, 500))
    expect(card.locator("svg title").first).to_have_text(re.compile(r"Peak in the last minute: \d\d"))
    expect(card.locator("path.line").first).to_have_attribute("d", re.compile(r"M[-\d. ]+L"))

    site.daemon.reload_with('"EUR*"', '"*USD"')
    page.get_by_role("button", name="Try again").click()
    board_in(page, "GBPUSD")
    site.server.stop()
    expect(card.locator(".notice")).to_contain_text("refused")
    assert is_dimmed(board_in(page, "EURUSD", "stale").locator("tbody tr").first)


def test_boards_of_every_mode_dim_over_a_restart_and_show_the_gap(page, site):
    site.server.publish("price", n="1")
    site.server.publish("trades", n="1")
    site.server.publish_all("book", [{"key": key, "command": "ADD", "n": "1"} for key in "abc"])
    modes = {"price": "MERGE", "trades": "DISTINCT", "book": "COMMAND", "ticks": "RAW"}
    sign_in(page, site, *(f"server=prices&mode={mode}&items={item}&fields=n" for item, mode in modes.items()))
    price, trades, book, ticks = boards = [board_in(page, item) for item in modes]
    wait_for_rows(trades, [["1"]])
    for item in ("price", "trades", "ticks"):
        site.publish(item, numbered(2, 3))
    site.publish("book", [{"key": "a", "command": "DELETE"}, {"key": "b", "command": "UPDATE", "n": "2"}])
    for board, expected in zip(
        boards, ([["price", "2"]], [["2"], ["1"]], [["b", "2"], ["c", "1"]], [["2"]]), strict=True
    ):
        wait_for_rows(board, expected)
        assert not is_dimmed(board.locator("tbody tr").first)

    site.daemon.stop(signal.SIGKILL)
    expect(page.get_by_role("alert")).to_contain_text("does not answer")
    assert is_dimmed(page.locator(".server"))
    assert all(is_dimmed(board_in(page, item, "stale").locator("tbody tr").first) for item in modes)
    site.server.publish("book", key="b", command="DELETE")
    site.server.publish("price", n="3")
    site.daemon.start()
    for item in modes:
        expect(board_in(page, item)).to_contain_text(re.compile(r"A gap at .* events may be missing"))
    site.publish("ticks", numbered(3, 4))
    wait_for_rows(price, [["price", "3"]])
    wait_for_rows(book, [["c", "1"]])
    wait_for_rows(ticks, [["3"], ["Gap: events may be missing (they are no longer kept)"], ["2"]])
    expect(page.get_by_role("alert")).to_have_count(0)
    assert not is_dimmed(price.locator("tbody tr")) and not is_dimmed(page.locator(".server"))


def test_feed_text_stays_text_and_fits_a_phone(page, start_site):
    page.set_viewport_size({"width": 340, "height": 700})
    with AblyStandIn() as ably:
        site = start_site(server_table("chat", protocol="ably", address=ably.address, key=ably.key, allow=ALLOW))
        site.server.publish(HOSTILE, {HOSTILE: HOSTILE, "__proto__": "a\u202eb\x1b", "constructor": "W" * 100_000})
        sign_in(page, site)
        page.get_by_role("combobox", name="Server").select_option("prices")
        page.get_by_label("Items").fill(HOSTILE)
        page.get_by_label("Fields").fill(f"{HOSTILE} __proto__ constructor")
        page.keyboard.press("Enter")
        table = board_in(page, HOSTILE)
        wait_for_rows(table, [[HOSTILE, HOSTILE, r"a\u202eb\u001b", "W" * 500 + "…"]])
        expect(table.locator("th").nth(1)).to_have_text(HOSTILE)

        page.get_by_role("combobox", name="Server").select_option("chat")
        page.get_by_role("textbox", name="Channel").fill("room")
        page.get_by_role("checkbox", name="Members").check()
        page.get_by_role("button", name="Watch").click()
        channel = board_in(page, "room")
        ably.presence("room", HOSTILE)
        for data in (HOSTILE, {"id": 12345678901234567891}, b"\0\xff"):
            ably.publish("room", data, HOSTILE)
        wait_for_rows(channel, [[HOSTILE, text] for text in ("2 bytes: 00 ff", '{"id":12345678901234567891}', HOSTILE)])
        expect(channel.get_by_role("listitem")).to_have_text([HOSTILE])
        assert page.locator("main :is(img, script)").count() == 1  # The logo of the hidden sign-in form.
        assert page.evaluate("document.documentElement.scrollWidth <= innerWidth")


def test_a_fast_feed_leaves_few_rows_and_a_paused_board_holds_still(page, site):
    site.server.publish_all("book", [{"key": str(n), "command": "ADD", "n": "1"} for n in range(300)])
    sign_in(
        page, site, *(f"server=prices&fields=n&{keys}" for keys in ("mode=RAW&items=ticks", "mode=COMMAND&items=book"))
    )
    ticks, book = board_in(page, "ticks"), board_in(page, "book")
    expect(book).to_contain_text("The first 200 of 300 rows")
    assert len(rows(book)) == 200
    site.publish("ticks", numbered(0, 3000))
    latest = [[str(n)] for n in range(2999, 2899, -1)]
    wait_for_rows(ticks, latest)
    expect(ticks).to_contain_text("The latest 100 of 3,000 events")

    ticks.get_by_role("button", name="Pause").click()
    site.publish("ticks", numbered(3000, 3001))
    site.server.lose_sessions()
    expect(ticks).to_contain_text("A gap at")
    assert rows(board_in(page, "ticks", "paused")) == latest
    ticks.get_by_role("button", name="Resume").click()
    assert rows(ticks)[:2] == [["Gap: events may be missing (the server began a new session)"], ["3000"]]


def test_the_journal_shows_streams_and_lag_and_opens_a_board(page, start_site):
    site = start_site(journal=True)
    bot = site.daemon.app()
    sub = bot.ok("subscribe", stream="trades", consumer=HOSTILE)["sub"]
    bot.event("subscription", state="live")
    site.write("trades", numbered(0, 3))
    sign_in(page, site)
    expect(page.get_by_role("region", name="Streams").get_by_role("rowheader")).to_have_count(2)
    consumer = page.get_by_role("region", name="Consumers").get_by_role("row").last
    expect(consumer.locator("[data-part=name]")).to_have_text(HOSTILE)
    expect(consumer.get_by_role("cell").nth(1)).to_have_text("3")
    bot.ok("ack", sub=sub, cursor=bot.event("update")["cursor"])
    bot.close()
    expect(consumer.get_by_role("cell")).to_contain_text(["away", "2"])

    site.write("book", [{"key": "k", "command": "ADD", "n": "7"}])
    page.get_by_role("button", name="Watch book").click()
    wait_for_rows(board_in(page, "book"), [["k", "7"]])
