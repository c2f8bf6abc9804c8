"""What an app's presence members cost it."""

import os

import pytest
from harness import wait_until
from harness.users import as_nobody

ROOM = dict(server="chat", channel="room")


def test_members_count_toward_the_share_of_their_app_which_can_still_leave(start):
    daemon = start(top='maxMemoryPerConnection = "1MiB"\n')
    greedy, modest = daemon.app(), daemon.app()
    empty = modest.ok("status")["memory"]
    replies = [
        greedy.request("presence", **ROOM, action="enter", member=f"m{n}", extras={"headers": {"n": [0] * 5000}})
        for n in range(6)
    ]
    assert [reply["ok"] or reply["error"]["code"] for reply in replies] == [True] * 3 + ["limit"] * 3
    modest.ok("presence", **ROOM, action="enter", member="bot")
    assert len(modest.ok("presence", **ROOM, action="get")["members"]) == 4
    assert modest.ok("status")["memory"] > empty + 2 * 3 * 5000 * 32
    greedy.ok("presence", **ROOM, action="leave", member="m0")
    greedy.ok("presence", **ROOM, action="enter", member="small")
    greedy.close()
    wait_until(lambda: modest.ok("status")["memory"] < empty + 20_000)


def test_a_long_list_of_members_is_of_one_moment_and_unread_ones_end_at_the_apps_share(start, ably):
    daemon = start(top='maxMemoryPerConnection = "4MiB"\n')
    reader, watcher = daemon.app(), daemon.app()
    watcher.subscribe("chat", channel="room", presence=True)
    names = [f"m{n}" for n in range(150)]
    for name in names:
        ably.presence("room", name, data="x" * 10_000)

    def listed():
        return [member["member"] for member in watcher.ok("presence", **ROOM, action="get")["members"]]

    def held():
        return max(app["memory"] for app in watcher.ok("clients")["clients"])

    wait_until(lambda: listed() == names)
    unread = reader.post("presence", **ROOM, action="get")
    wait_until(lambda: held() > 150 * 10_000)
    ably.presence("room", "late")
    wait_until(lambda: listed() == [*names, "late"])
    assert [member["member"] for member in reader.reply(unread)["members"]] == names

    posted = [reader.post("presence", **ROOM, action="get") for _ in range(12)]
    replies = [reader.reply(number) for number in posted]
    assert {len(reply["members"]) if reply["ok"] else reply["error"]["code"] for reply in replies} - {151} == {"limit"}
    assert len(reader.ok("presence", **ROOM, action="get")["members"]) == 151


@pytest.mark.skipif(os.geteuid() != 0, reason="only root can connect as another user")
def test_each_channel_with_members_counts_toward_a_rules_subscriptions(start, folder):
    daemon = start(allow=[{"user": "nobody", "grant": ["subscribe", "send"], "maxSubscriptions": 2}])
    for path in (folder, daemon.folder):
        path.chmod(0o755)
    with as_nobody():
        first, second = daemon.app(), daemon.app()
    first.subscribe("chat", channel="news")
    for name in "ab":
        first.ok("presence", **ROOM, action="enter", member=name)
    elsewhere = dict(server="chat", channel="hall", action="enter", member="a")
    assert second.error("presence", **elsewhere)["code"] == "limit"
    assert second.error("subscribe", server="chat", channel="hall")["code"] == "limit"
    first.ok("presence", **ROOM, action="leave", member="a")
    assert second.error("presence", **elsewhere)["code"] == "limit"
    first.ok("presence", **ROOM, action="leave", member="b")
    second.ok("presence", **elsewhere)
