"""The router on loopback, run on a thread of its own so that synchronous tests can steer it."""

import base64
import hmac
import secrets
import ssl

import jwt
from aiohttp import web

from standins.background import Background

from .relay import Relay
from .router import Router
from .transports import Revision3, Revision4

AUTH_PATH = "/client/v1/authenticate"


class StandIn:
    """Use as a context manager. `auth_status` or `token_status` other than 200 makes that request fail with it."""

    def __init__(
        self, port: int = 0, ping_interval: float = 25, ping_timeout: float = 20, tls: ssl.SSLContext | None = None
    ) -> None:
        self.router = Router()
        self.port = port
        self.auth_status = 200
        self.token_status = 200
        self.auth_requests = 0
        self.token_requests: list[dict[str, str]] = []
        self.session_keys: dict[str, bool] = {}
        self.router_port = 0  # Authentication sends clients there.
        self._tls = tls
        self._pings = (ping_interval, ping_timeout)
        self._background = Background()
        self.run = self._background.call

    @property
    def address(self) -> str:
        return f"{'https' if self._tls else 'http'}://127.0.0.1:{self.port}{AUTH_PATH}"

    @property
    def token_url(self) -> str:
        """Plays the application's own token service."""
        return self.address.replace(AUTH_PATH, "/token")

    def __enter__(self) -> "StandIn":
        self.run(self._start)
        return self

    def __exit__(self, *_: object) -> None:
        self.run(self._relay.stop)
        self.run(self._runner.cleanup)
        self._background.close()

    def publish(self, channel: str, event: str, data: str | bytes, seqno: str | None = None) -> None:
        self.run(self.router.publish, channel, event, data, seqno)

    def notify(self, subject: str, text: str = "") -> None:
        self.run(self.router.notify, subject, text)

    def cut(self) -> None:
        self.run(self._relay.cut)

    def silence(self) -> None:
        self.run(self._relay.silence)

    def dismiss(self) -> None:
        """Sends every session Socket.IO's disconnect packet."""
        for revision in self._revisions.values():
            self.run(revision.dismiss)

    async def _start(self) -> None:
        self._revisions: dict[str, Revision3 | Revision4] = {
            "3": Revision3(self.router, self._admit, *self._pings),
            "4": Revision4(self.router, self._admit, *self._pings),
        }
        app = web.Application()
        app.router.add_post(AUTH_PATH, self._authenticate)
        app.router.add_post("/token", self._issue_token)
        app.router.add_get("/socket.io/", self._upgrade)
        self._runner = web.AppRunner(app, access_log=None, shutdown_timeout=0.1)
        await self._runner.setup()
        await web.TCPSite(self._runner, "127.0.0.1", self.port, ssl_context=self._tls).start()
        self.port = self._runner.addresses[0][1]
        self._relay = Relay(self.port)
        self.router_port = await self._relay.start()

    async def _upgrade(self, request: web.Request) -> web.StreamResponse:
        if request.query.get("EIO") not in self._revisions:
            raise web.HTTPBadRequest()
        return await self._revisions[request.query["EIO"]].serve(request)

    def _admit(self, query: dict[str, str]) -> bool | None:
        return self.session_keys.pop(query.get("sessionkey", ""), None)

    async def _authenticate(self, request: web.Request) -> web.Response:
        self.auth_requests += 1
        if self.auth_status != 200:
            return web.Response(status=self.auth_status)
        if request.headers.get("lib-transport") != "sio" or await request.json() != {}:
            raise web.HTTPBadRequest()
        key = request.headers.get("x-api-key", "")
        is_server = key != self.router.app_key
        if is_server and not self._is_signed(key):
            raise web.HTTPUnauthorized()
        session_key = "key+/&=" + secrets.token_hex(8)  # Only a client that percent-encodes it gets in.
        self.session_keys[session_key] = is_server
        return web.json_response(
            {
                "secured": bool(self._tls),
                "wsip": "127.0.0.1",
                "wsport": str(self.router_port),
                "sessionkey": session_key,
            }
        )

    def _is_signed(self, key: str) -> bool:
        try:
            app_key, time, signature = (base64.b64decode(part).decode() for part in key.split(":"))
        except ValueError:
            return False
        expected = hmac.new(self.router.app_secret.encode(), f"{app_key}.{time}".encode(), "sha256").hexdigest()
        return (app_key, signature) == (self.router.app_key, expected)

    async def _issue_token(self, request: web.Request) -> web.Response:
        asked = await request.json()
        self.token_requests.append(asked)
        if self.token_status != 200:
            return web.Response(status=self.token_status)
        claims = {"sid": asked["sessionid"], "cname": asked["name"], "pub": True, "conn_info": {"sysid": "by-url"}}
        token = jwt.encode(claims, self.router.app_secret)
        return web.json_response({"statuscode": 0, "error_message": "", "accesskey": token})
