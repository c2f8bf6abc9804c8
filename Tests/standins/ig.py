"""A mock of the broker IG's REST login."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator

from aiohttp import web

from standins.background import Background

ACCOUNT = {"identifier": "trader", "password": " SECRET ", "apiKey": "KEY123"}


class MockIG:
    """POST and PUT /session. `failure` is a status and an error code, or None for a page."""

    def __init__(self, stream: str) -> None:
        self.stream = stream
        self.gateway = ""
        self.failure: tuple[int, str | None] | None = None
        self.requests: list[str] = []

    @contextlib.contextmanager
    def running(self, background: Background) -> Iterator[MockIG]:
        runner = background.call(lambda: web.ServerRunner(web.Server(self._serve)))
        background.call(runner.setup)
        background.call(lambda: web.TCPSite(runner, "127.0.0.1", 0).start())
        self.gateway = f"http://127.0.0.1:{runner.addresses[0][1]}/gateway/deal"
        try:
            yield self
        finally:
            background.call(runner.cleanup)

    async def _serve(self, request: web.BaseRequest) -> web.Response:
        body, headers = await request.json(), request.headers
        self.requests.append(request.method)
        if self.failure:
            status, code = self.failure
            return web.json_response({"errorCode": code}, status=status) if code else web.Response(status=status)
        if (request.method, headers["Version"]) == ("PUT", "1"):
            assert (headers["CST"], headers["X-SECURITY-TOKEN"], headers["X-IG-API-KEY"]) == ("c", "xCFD", "KEY123")
            assert body == {"accountId": "BET", "defaultAccount": False}
            return web.json_response({"dealingEnabled": True}, headers={"X-SECURITY-TOKEN": "xBET"})
        assert (request.method, request.path, headers["Version"]) == ("POST", "/gateway/deal/session", "2")
        assert body | {"apiKey": headers["X-IG-API-KEY"]} == ACCOUNT
        accounts = [{"accountId": "CFD"}, {"accountId": "BET"}]
        session = {"currentAccountId": "CFD", "accounts": accounts, "lightstreamerEndpoint": self.stream}
        return web.json_response(session, headers={"CST": "c", "X-SECURITY-TOKEN": "xCFD"})
