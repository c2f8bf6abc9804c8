"""`readers.py STYLE COUNT` looks at the field `last` of COUNT updates, and prints the final one."""

import asyncio
import json
import os
import socket
import sys

import rtproxy


def bare(count: int) -> str | None:
    last = None
    with socket.socket(socket.AF_UNIX) as daemon:
        daemon.connect(os.environ["RTPROXY_SOCKET"])
        daemon.sendall(b'{"op":"subscribe","server":"prices","items":["item0"],"fields":["last"]}\n')
        lines = daemon.makefile("rb")
        lines.readline()
        for line in lines:
            last = json.loads(line)["fields"]["last"]
            if (count := count - 1) == 0:
                break
    return last


def blocking(count: int) -> str | None:
    last = None
    for event in rtproxy.Client().subscribe("prices", ["item0"], ["last"]):
        if isinstance(event, rtproxy.Update):
            last = event.fields["last"]
            if (count := count - 1) == 0:
                break
    return last


async def with_asyncio(count: int) -> str | None:
    last = None
    async for event in rtproxy.AsyncClient().subscribe("prices", ["item0"], ["last"]):
        if isinstance(event, rtproxy.Update):
            last = event.fields["last"]
            if (count := count - 1) == 0:
                break
    return last


if __name__ == "__main__":
    style, count = sys.argv[1], int(sys.argv[2])
    print(
        asyncio.run(with_asyncio(count)) if style == "asyncio" else {"bare": bare, "blocking": blocking}[style](count)
    )
