#!/usr/bin/env python3
"""Logs in to IG and prints the streaming address and tokens, as rtproxyd's credentialsCommand.

See ig.toml for how to set it up.
"""

import argparse
import http.client
import json
import os
import sys
import urllib.error
import urllib.request
from pathlib import Path
from typing import Any

REQUIRED_KEYS = ("identifier", "password", "apiKey")
# Two requests must fit in credentialsTimeout.
TIMEOUT_SECONDS = 12
# IG's tokens last six hours. A refused one runs this script again in any case.
LIFETIME_SECONDS = 5 * 3600
# Parts of the codes of errors that say nothing against the login. IG gives its rate limits the status 403.
PASSING_ERRORS = ("error.public-api.exceeded-", "system.error", "timeout", "token-invalid", "token-missing")


class Failure(Exception):
    """rtproxyd shows the text, and tries again soon."""

    status = 1


class Refusal(Failure):
    """On this status rtproxyd spaces out its attempts, so that a wrong password locks no account."""

    status = os.EX_NOPERM


class NoRedirects(urllib.request.HTTPRedirectHandler):
    """A redirect would carry the API key to another host."""

    def redirect_request(self, *_: object, **__: object) -> None:
        return None


def find_file(name: str) -> Path:
    """Looks where rtproxyd looks for a secret. systemd's copies of the credentials folder have a prefix."""
    loaded, here = os.environ.get("CREDENTIALS_DIRECTORY"), Path(__file__).parent
    candidates = [Path(loaded, name), Path(loaded, f"rtproxy_{name}")] if loaded else []
    for path in [*candidates, here / "credentials" / name, Path(name)]:
        if os.path.exists(path):
            return path
    raise Failure(f"cannot find {name}; put it in /etc/rtproxy/credentials and restart rtproxyd")


def read_account(path: Path) -> dict[str, str]:
    try:
        given = json.loads(path.read_bytes())
        account = {key: given[key].strip() for key in REQUIRED_KEYS}
        return account | {"password": given["password"], "accountId": (given.get("accountId") or "").strip()}
    except OSError as error:
        raise Failure(f"cannot read {path}: {error.strerror}") from None
    except (ValueError, LookupError, TypeError, AttributeError):
        keys = ", ".join(REQUIRED_KEYS)
        raise Failure(f"{path} must be a JSON object with the strings {keys} and, if wanted, accountId") from None


def ask(gateway: str, method: str, body: dict[str, object], headers: dict[str, str]) -> tuple[Any, dict[str, str]]:
    """One request to /session. Returns the answer and the tokens that came with it."""
    json_type = "application/json; charset=UTF-8"
    request = urllib.request.Request(
        f"{gateway.rstrip('/')}/session",
        data=json.dumps(body).encode(),
        headers={"Content-Type": json_type, "Accept": json_type, **headers},
        method=method,
    )
    try:
        with urllib.request.build_opener(NoRedirects).open(request, timeout=TIMEOUT_SECONDS) as response:
            tokens = {name: response.headers[name] for name in ("CST", "X-SECURITY-TOKEN") if response.headers[name]}
            return json.load(response), tokens
    except urllib.error.HTTPError as error:
        raise classify(error) from None
    except (OSError, http.client.HTTPException) as error:
        raise Failure(f"cannot reach IG: {getattr(error, 'reason', type(error).__name__)}") from None


def classify(error: urllib.error.HTTPError) -> Failure:
    try:
        code = str(json.load(error)["errorCode"])
    except (ValueError, LookupError, TypeError, OSError, http.client.HTTPException):
        # Without a code the answer is from something on the way, such as a maintenance page.
        return (Refusal if error.code == 401 else Failure)(f"IG answered with HTTP {error.code}")
    if error.code >= 500 or error.code in (408, 429) or any(part in code for part in PASSING_ERRORS):
        return Failure(f"IG takes no login for now (HTTP {error.code}): {code}")
    return Refusal(f"IG refused the login (HTTP {error.code}): {code}")


def log_in(gateway: str, account: dict[str, str]) -> dict[str, object]:
    key = {"X-IG-API-KEY": account["apiKey"]}
    try:
        login: dict[str, object] = {"identifier": account["identifier"], "password": account["password"]}
        session, tokens = ask(gateway, "POST", login, key | {"Version": "2"})
        chosen = account["accountId"] or session["currentAccountId"]
        if chosen != session["currentAccountId"]:
            known = [entry["accountId"] for entry in session.get("accounts", [])]
            if known and chosen not in known:
                raise Refusal(f"this login has no account {chosen}; set accountId to one of: {', '.join(known)}")
            # X-SECURITY-TOKEN stands for the current account, and changes with it.
            switch: dict[str, object] = {"accountId": chosen, "defaultAccount": False}
            tokens |= ask(gateway, "PUT", switch, key | tokens | {"Version": "1"})[1]
        return {
            "address": session["lightstreamerEndpoint"],
            "user": chosen,
            "password": f"CST-{tokens['CST']}|XST-{tokens['X-SECURITY-TOKEN']}",
            "expiresIn": LIFETIME_SECONDS,
        }
    except (ValueError, LookupError, TypeError):
        raise Failure("the gateway did not answer as IG's login does; check its address and apiKey") from None


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("gateway", help="such as https://demo-api.ig.com/gateway/deal")
    parser.add_argument("account_file", help="a path, or the name of a file in rtproxy's credentials folder")
    arguments = parser.parse_args()
    try:
        print(json.dumps(log_in(arguments.gateway, read_account(find_file(arguments.account_file)))))
    except Failure as failure:
        print(json.dumps({"error": str(failure)}))
        sys.exit(failure.status)
