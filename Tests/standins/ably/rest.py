"""The REST API, the connectivity check, and an application's own auth server for `authUrl`."""

import base64
import secrets
from collections.abc import Awaitable, Callable
from urllib.parse import urlencode

from aiohttp import web

from .channels import Channels
from .model import PRESENT, Json, RateWindow, Refusal, position_of


@web.middleware
async def refusals(
    request: web.Request, handler: Callable[[web.Request], Awaitable[web.StreamResponse]]
) -> web.StreamResponse:
    try:
        return await handler(request)
    except Refusal as refusal:
        return web.json_response({"error": refusal.info}, status=refusal.status)


class Rest:
    def __init__(self, channels: Channels) -> None:
        self.channels = channels
        self.authority, self.limits, self.faults = channels.authority, channels.limits, channels.faults
        self._requests, self._token_requests = RateWindow(), RateWindow()

    def routes(self) -> list[web.RouteDef]:
        return [
            web.get("/time", self.time),
            web.get("/up", self.connectivity),
            web.route("*", "/auth/{form}", self.auth_server),
            web.post("/keys/{name}/requestToken", self.request_token),
            web.get("/channels/{name:[^/]+}/messages", self.history),
            web.post("/channels/{name:[^/]+}/messages", self.publish),
            web.get("/channels/{name:[^/]+}/presence", self.presence),
        ]

    async def time(self, request: web.Request) -> web.Response:
        return web.json_response([self.authority.now()])

    async def connectivity(self, request: web.Request) -> web.Response:
        return web.Response(text="<html>Sign in to the wifi</html>" if self.faults.internet_down else "yes\n")

    async def auth_server(self, request: web.Request) -> web.Response:
        if self.faults.refuse_tokens:
            raise self.faults.refuse_tokens
        params = {**request.query, **{name: str(value) for name, value in (await request.post()).items()}}
        if request.match_info["form"] == "request":
            return web.json_response(self.authority.signed_request(secrets.token_hex(8)))
        details = self.authority.issue(params.get("clientId", "*"), int(params.get("ttl", 3_600_000)))
        if request.match_info["form"] == "details":
            return web.json_response(details)
        return web.Response(text=details["token"])

    async def request_token(self, request: web.Request) -> web.Response:
        self._count(self._token_requests)
        return web.json_response(self.authority.exchange(await request.json()))

    async def history(self, request: web.Request) -> web.Response:
        name, query = self._authorise(request, "history"), request.query
        if self.faults.refuse_history:
            raise self.faults.refuse_history
        if "fromSerial" in query and self.faults.refuse_from_serial:
            raise Refusal(90008, "the attach point is too old")
        channel = self.channels.named(name)
        newest = position_of(query["fromSerial"]) if "fromSerial" in query else channel.position
        start, end = int(query.get("start", 0)), int(query.get("end", 2**62))
        entries = [
            (at, message) for at, message in channel.log if at <= newest and start <= message["timestamp"] <= end
        ]
        if query.get("direction") != "forwards":
            entries = [(-at, message) for at, message in reversed(entries)]
        return self._page(request, entries)

    async def publish(self, request: web.Request) -> web.Response:
        name, body = self._authorise(request, "publish"), await request.json()
        messages = body if isinstance(body, list) else [body]
        self.channels.publish(name, messages)
        return web.json_response({"channel": name, "serials": [None] * len(messages)}, status=201)

    async def presence(self, request: web.Request) -> web.Response:
        members = self.channels.named(self._authorise(request, "subscribe")).members.values()
        return self._page(request, [(at, member | {"action": PRESENT}) for at, member in enumerate(members)])

    def _page(self, request: web.Request, entries: list[tuple[int, Json]]) -> web.Response:
        """`entries` have rising keys, so that a page's link stays right while the channel grows."""
        limit = int(request.query.get("limit", 100))
        if not 0 < limit <= 1000:
            raise Refusal(40003, "limit must be between 1 and 1000")
        limit = min(limit, self.limits.page_size)
        rest = [entry for entry in entries if entry[0] > int(request.query.get("after", -(2**62)))]
        response = web.json_response([item for _, item in rest[:limit]])
        here = "./" + request.path.rpartition("/")[2]
        response.headers.add("Link", f'<{here}?{request.rel_url.raw_query_string}>; rel="current"')
        if len(rest) > limit:
            query = urlencode({**request.query, "after": rest[limit - 1][0]})
            response.headers.add("Link", f'<{here}?{query}>; rel="next"')
        return response

    def _count(self, window: RateWindow) -> None:
        if not window.admits(self.limits.max_request_rate):
            raise Refusal(42918, "request rate of the account exceeded")

    def _authorise(self, request: web.Request, operation: str) -> str:
        self._count(self._requests)
        scheme, _, encoded = request.headers.get("Authorization", "").partition(" ")
        secret, name = base64.b64decode(encoded).decode(), request.match_info["name"]
        if scheme == "Basic":
            identity = self.authority.check_key(secret, request.secure)
        else:
            identity = self.authority.check_token(secret)
        if not identity.may(operation, name) or name in self.faults.forbidden_channels:
            raise Refusal(40160, f"no capability for channel {name}")
        return name
