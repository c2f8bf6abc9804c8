"""Keys, signed token requests, tokens and JWTs."""

import base64
import hashlib
import hmac
import json

from .model import Faults, Identity, Json, Refusal, now_ms

KEY = "testapp.testkey:not-a-real-secret"
EVERYTHING = '{"*":["*"]}'


class Authority:
    def __init__(self, key: str, faults: Faults) -> None:
        self.key = key
        self.key_name, _, self.secret = key.partition(":")
        self.faults = faults
        self.key_capability: dict[str, list[str]] = json.loads(EVERYTHING)
        self.tokens: dict[str, Identity] = {}
        self.nonces: set[str] = set()

    def now(self) -> int:
        return now_ms() + self.faults.clock_offset

    def issue(self, client_id: str | None = "*", ttl: int = 3_600_000, capability: str = EVERYTHING) -> Json:
        token = f"{self.key_name.partition('.')[0]}.token-{len(self.tokens) + 1}+/="
        issued = self.now()
        self.tokens[token] = Identity(client_id, json.loads(capability), issued + ttl)
        details = {"token": token, "issued": issued, "expires": issued + ttl, "capability": capability}
        return details | ({"clientId": client_id} if client_id else {})

    def signed_request(self, nonce: str) -> Json:
        """What an application's own auth server would hand out."""
        request: Json = {"keyName": self.key_name, "clientId": "*", "timestamp": self.now(), "nonce": nonce}
        return request | {"mac": self._mac(request)}

    def exchange(self, request: Json) -> Json:
        if self.faults.refuse_tokens:
            raise self.faults.refuse_tokens
        if request.get("keyName") != self.key_name or request.get("mac") != self._mac(request):
            raise Refusal(40101, "the request's mac does not match")
        if abs(request["timestamp"] - self.now()) > 120_000:
            raise Refusal(40104, "timestamp not current")
        if len(request["nonce"]) < 16 or request["nonce"] in self.nonces:
            raise Refusal(40105, "nonce too short or replayed")
        self.nonces.add(request["nonce"])
        capability = request.get("capability") or json.dumps(self.key_capability)
        return self.issue(request.get("clientId"), int(request.get("ttl") or 3_600_000), capability)

    def check_key(self, key: str, secure: bool) -> Identity:
        if not secure:
            raise Refusal(40103, "a key needs TLS")
        if key != self.key:
            raise Refusal(40101, "invalid credentials")
        return Identity("*", self.key_capability)

    def check_token(self, token: str) -> Identity:
        identity = self.tokens.get(token) or self._read_jwt(token)
        if identity.expires is not None and identity.expires <= self.now():
            raise Refusal(40142, "token expired")
        return identity

    def _read_jwt(self, token: str) -> Identity:
        signed, _, signature = token.rpartition(".")
        if base64.urlsafe_b64encode(self._hmac(signed)).decode().rstrip("=") != signature:
            raise Refusal(40143, "token unrecognised")
        claims = json.loads(base64.urlsafe_b64decode(signed.partition(".")[2] + "=="))
        capability = json.loads(claims.get("x-ably-capability", EVERYTHING))
        return Identity(claims.get("x-ably-clientId"), capability, claims["exp"] * 1000)

    def _mac(self, request: Json) -> str:
        names = ("keyName", "ttl", "capability", "clientId", "timestamp", "nonce")
        return base64.b64encode(self._hmac("".join(f"{request.get(name) or ''}\n" for name in names))).decode()

    def _hmac(self, text: str) -> bytes:
        return hmac.digest(self.secret.encode(), text.encode(), hashlib.sha256)
