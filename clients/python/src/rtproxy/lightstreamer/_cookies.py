"""The cookies that a program has added, for it to read again. They are never sent."""

from http.cookies import Morsel, SimpleCookie
from urllib.parse import urlsplit

_jar: dict[tuple[str, str, str], Morsel[str]] = {}


def add(uri: str, cookies: SimpleCookie) -> None:
    for name, cookie in SimpleCookie(cookies).items():
        domain = cookie["domain"].lstrip(".").lower() or urlsplit(uri).hostname or ""
        _jar[domain, cookie["path"] or "/", name] = cookie


def matching(uri: str | None) -> SimpleCookie:
    found, parts = SimpleCookie(), urlsplit(uri or "")
    for (domain, path, name), cookie in list(_jar.items()):
        is_for_host = parts.hostname == domain or cookie["domain"] and (parts.hostname or "").endswith(f".{domain}")
        is_safe = parts.scheme in ("https", "wss") or not cookie["secure"]
        if uri is None or is_for_host and is_safe and (parts.path or "/").startswith(path):
            found[name] = cookie
    return found
