"""Serves a made-up market on loopback until it is stopped."""

import argparse
import asyncio
import contextlib

from standins.lightstreamer.market import Market
from standins.lightstreamer.server import LightstreamerServer


async def serve(port: int) -> None:
    # Like the vendor's public demo, so that several daemons can be tried at once.
    server = LightstreamerServer(one_session_per_user=False)
    market = Market(server)
    print(await server.start(port), flush=True)
    await market.run()


if __name__ == "__main__":
    parser = argparse.ArgumentParser(prog="python -m standins.lightstreamer", description=Market.__doc__)
    parser.add_argument("--port", type=int, default=0, help="by default, any free one")
    with contextlib.suppress(KeyboardInterrupt):
        asyncio.run(serve(parser.parse_args().port))
