"""The live views and the readable output, in a real terminal."""

import re
import unicodedata

import pytest

DIM = re.compile(r"\x1b\[(\d+;)*2[;m]")
COLOUR = re.compile(r"\x1b\[(\d+;)*3[1-68][;m]")


def columns(text):
    return sum(2 if unicodedata.east_asian_width(character) == "W" else 1 for character in text)


def row(screen, text):
    return next(line for line in screen.splitlines() if text in line)


def test_the_board_updates_in_place_aligns_wide_text_and_follows_resizing(prices, lightstreamer, terminal):
    long_name = "日本語" * 8
    lightstreamer.publish("a", name=long_name, bid="1.25")
    lightstreamer.publish("b", name="\x1b[2Jplain", bid="20.50")
    terminal.run(prices, "subscribe", "prices", "a", "b", "--fields", "name,bid", "--table", env=["LC_ALL=C"])
    screen = terminal.wait_for(long_name, "\\u001b[2Jplain")
    assert columns(row(screen, "1.25").partition(".25")[0]) == columns(row(screen, "20.50").partition(".50")[0])
    assert re.search(r" \d+s$", row(screen, "1.25"))
    lightstreamer.publish("a", bid="1.75")
    assert "1.25" not in terminal.wait_for("1.75")
    terminal.tmux("resize-window", "-x", 40, "-y", 10)
    terminal.wait_for("…", "1.75", "20.50")
    terminal.tmux("resize-window", "-x", 2, "-y", 2)
    terminal.tmux("resize-window", "-x", 100, "-y", 30)
    terminal.wait_for(long_name, "1.75")
    terminal.tmux("send-keys", "C-c")
    assert long_name not in terminal.wait_for("exit=0 echo")


def test_the_board_dims_stale_data_and_keeps_a_gap_in_view(prices, lightstreamer, terminal):
    lightstreamer.publish("a", bid="1.25")
    terminal.run(prices, "subscribe", "prices", "a", "--fields", "bid", "--table")
    assert not DIM.search(row(terminal.wait_for("live", "1.25", styled=True), "1.25"))
    lightstreamer.configure(down=True)
    lightstreamer.lose_sessions()
    assert DIM.search(row(terminal.wait_for("stale", styled=True), "1.25"))
    lightstreamer.configure(down=False)
    terminal.wait_for("live", "1 gap", "reconnect")


def test_the_board_adds_removes_and_scrolls_the_rows_of_a_table(prices, lightstreamer, terminal):
    lightstreamer.publish_all("p", [{"key": f"row{n:02}", "command": "ADD", "qty": "1"} for n in range(40)])
    terminal.run(prices, "subscribe", "prices", "p", "--fields", "key,command,qty", "--mode", "COMMAND", "--table")
    terminal.wait_for("row00", "of 40")
    lightstreamer.publish("p", key="row00", command="DELETE")
    assert "row00" not in terminal.wait_for("of 39")
    terminal.tmux("send-keys", "NPage")
    terminal.wait_for("row39")


def test_top_shows_servers_items_and_apps(prices, lightstreamer, terminal):
    lightstreamer.publish("金", bid="1")
    app = prices.app()
    app.ok("hello", name="my-bot")
    app.subscribe("prices", items=["金"], fields=["bid"])
    terminal.run(prices, "top", "--interval", "500ms")
    terminal.wait_for("connected", "金", "my-bot", "▁")
    lightstreamer.publish("金", bid="2")
    terminal.wait_for("▇")
    terminal.tmux("resize-window", "-x", 30, "-y", 5)
    terminal.wait_for("…")
    terminal.tmux("send-keys", "q")
    terminal.wait_for("exit=0 echo")


def test_a_view_that_loses_the_daemon_puts_the_terminal_back(prices, terminal):
    terminal.run(prices, "top")
    terminal.wait_for("connected")
    prices.stop()
    terminal.wait_for("closed the connection", "exit=3 echo")


@pytest.mark.parametrize("style", [[], ["--json"], ["--csv"]])
def test_control_characters_are_shown_not_obeyed(prices, lightstreamer, terminal, style):
    lightstreamer.publish("a", t="\x1b[2J\x9b\r\u202e")
    terminal.run(prices, "subscribe", "prices", "a", "--fields", "t", "--count", "1", *style)
    assert r"\u001b[2J\u009b\r\u202e" in terminal.wait_for("exit=0").replace("\n", "")


@pytest.mark.parametrize("command", ["status", "top"])
@pytest.mark.parametrize("no_color", ["", "1"])
def test_no_color_is_honoured(prices, terminal, command, no_color):
    terminal.run(prices, command, env=[f"NO_COLOR={no_color}"])
    assert bool(COLOUR.search(terminal.wait_for("connected", styled=True))) == (not no_color)


@pytest.mark.parametrize("mode", ["DISTINCT", "RAW"])
def test_the_board_of_a_stream_lists_its_events_with_the_newest_first(prices, lightstreamer, terminal, mode):
    terminal.run(prices, "subscribe", "prices", "t", "quiet", "--fields", "n", "--mode", mode, "--table")
    terminal.wait_for("live")
    lightstreamer.publish_all("t", [{"n": f"trade{n}"} for n in range(3)])
    assert re.findall(r"trade\d", terminal.wait_for("trade2", "no data")) == ["trade2", "trade1", "trade0"]
    lightstreamer.publish_all("t", [{"n": f"later{n}"} for n in range(1200)])
    terminal.wait_for("later1199", "later1198", "of 1001")
