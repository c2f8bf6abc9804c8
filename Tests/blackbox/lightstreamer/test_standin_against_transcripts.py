"""Asked what the real server was asked, the stand-in answers what the real server answered."""

import asyncio
import re
from collections import Counter, defaultdict

import aiohttp
import pytest
from harness import PATIENCE
from harness.transcripts import read_transcript

SESSION_ID = re.compile(r"S[0-9a-f]{16}M2efT\d{7}")

LAB = {
    "version": "2.3.0",
    "adapter_set": "LAB",
    "passwords": {"": "", "alice": "s3cret &=+%"},
    "user_errors": {"banned": (-7, "Account closed, call 100% support")},
    "data_adapters": {"DEFAULT"},
    "item_modes": {"tick1_e": "MERGE"},
    "item_errors": {"m_denied": (-3, "Not entitled, sorry")},
    "groups": {"pair": ["tick2_a", "tick2_b"]},
    "schemas": {"short": ["name", "n"]},
    "mpn_enabled": False,
    "one_session_per_user": False,
}


def is_answer(text):
    """Whether the line depends on the requests alone, not on the feed, the clock or a race."""
    return not text.startswith(("U,", "PROBE", "SYNC", "REQOK"))


class Client:
    """Repeats a transcript's requests, each once the answers before it have come."""

    def __init__(self, http, address):
        self.http = http
        self.address = address
        self.sockets = {}
        self.heard = defaultdict(Counter)
        self.session_ids = []

    async def replay(self, entries):
        recorded_ids = list(dict.fromkeys(SESSION_ID.findall(" ".join(e.text for e in entries))))
        expected = defaultdict(Counter)
        paths, protocols = {}, {}
        for index, entry in enumerate(entries):
            if entry.mark == ">H" and entry.text.startswith("POST"):
                paths[entry.connection] = entry.text.split()[1]
            elif entry.mark == ">H" and entry.text.startswith("Sec-WebSocket-Protocol"):
                protocols[entry.connection] = entry.text.partition(": ")[2].split(", ")
            elif entry.mark in ("<", "<+") and is_answer(entry.text):
                expected[entry.connection][SESSION_ID.sub("ID", entry.text)] += 1
            elif entry.mark == ">":
                await self.catch_up(expected)
                lines = [entry.text]
                while entries[index + len(lines)].mark == ">+":
                    lines.append(entries[index + len(lines)].text)
                path, body = (
                    SESSION_ID.sub(lambda match: self.session_ids[recorded_ids.index(match[0])], text)
                    for text in (paths.get(entry.connection, ""), "\r\n".join(lines))
                )
                await self.send(entry.connection, path, protocols.get(entry.connection), body)
        await self.catch_up(expected)
        return expected

    async def send(self, connection, path, protocols, body):
        if path:
            async with self.http.post(self.address + path, data=body) as response:
                self.hear(connection, await response.text())
            return
        if connection not in self.sockets:
            self.sockets[connection] = await self.http.ws_connect(f"{self.address}/lightstreamer", protocols=protocols)
        await self.sockets[connection].send_str(body)

    async def catch_up(self, expected):
        for connection, socket in self.sockets.items():
            while missing := expected[connection] - self.heard[connection]:
                unexpected = self.heard[connection] - expected[connection]
                assert not unexpected, f"expected {list(missing)}"
                self.hear(connection, await socket.receive_str(timeout=PATIENCE))

    def hear(self, connection, text):
        self.session_ids += [found for found in SESSION_ID.findall(text) if found not in self.session_ids]
        self.heard[connection].update(filter(is_answer, SESSION_ID.sub("ID", text).splitlines()))


@pytest.mark.parametrize("name", ["raw-errors", "raw-messages", "raw-versions", "raw-late-joiner"])
def test_same_answers(start_lightstreamer, name):
    server = start_lightstreamer(**LAB)

    async def compare():
        async with aiohttp.ClientSession() as http:
            client = Client(http, server.address)
            expected = await client.replay(read_transcript(name))
            assert {c: lines for c, lines in client.heard.items() if lines} == {
                c: lines for c, lines in expected.items() if lines
            }

    asyncio.run(compare())
