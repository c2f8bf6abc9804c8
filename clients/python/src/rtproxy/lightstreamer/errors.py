"""What the API raises, and how the daemon's errors reach listeners."""

from ..events import Object

DAEMON_ERROR = -1
"""The code for a refusal by rtproxyd itself. In the vendor's API, codes below 1 are the operator's own."""


class IllegalArgumentException(Exception):
    """A value that the call does not take."""


class IllegalStateException(Exception):
    """A call that is not possible now."""


def code_and_message(error: Object) -> tuple[int, str]:
    """The server's own, if it was the server that refused."""
    if (upstream := error.get("upstream")) and isinstance(upstream.get("code"), int):
        return upstream["code"], upstream.get("message", "")
    return DAEMON_ERROR, f"rtproxy: {error['message']}"
