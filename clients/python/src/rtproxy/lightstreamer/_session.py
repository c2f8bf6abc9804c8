"""One client's connection to the daemon, seen as the vendor's session. Use it under the lock."""

import functools
import os
import sys
import time
import uuid

from .._resume import Backoff
from .._wire import socket_path
from ..errors import Unreachable
from ..events import Object
from . import _events
from ._feed import Feeds
from ._link import Link
from ._messages import Message, Messages
from .errors import code_and_message
from .logs import Log
from .settings import Properties

DISCONNECTED = "DISCONNECTED"
_CONNECTING = "CONNECTING"
_STALLED = "STALLED"
_RECOVERING = "DISCONNECTED:TRYING-RECOVERY"
_WILL_RETRY = "DISCONNECTED:WILL-RETRY"

_log = Log("session")


@functools.cache
def _say_once_who_connects(server: str) -> None:
    _log.warn(
        f"data comes from the server {server!r} of rtproxyd. "
        "Its address, login and connection options apply, and those that this program sets do not."
    )


def _source(server: Object) -> str:
    """The vendor's protocol, also behind a relay. One that has yet to reach its hub gives "rtproxy"."""
    return str(server.get("source") or server["protocol"])


def _of_protocol(servers: list[Object], protocol: str) -> list[Object]:
    return [server for server in servers if _source(server) == protocol]


class Session:
    def __init__(self, server: str | None) -> None:
        self.listeners = _events.Listeners()
        self.properties = Properties(self.listeners)
        self.feeds = Feeds(self.catch_up)
        self.status = DISCONNECTED
        self._named_server = server or os.environ.get("RTPROXY_SERVER") or None
        self._server = ""
        self._messages = Messages()
        self._link: Link | None = None
        self._server_status = DISCONNECTED
        """As `status`, but for stale subscriptions."""
        self._takes_messages = False
        self._backoff = Backoff()
        self._not_before = 0.0
        self._is_attempt_due = False
        self._last_complaint = ""

    def connect(self) -> None:
        if self.status == DISCONNECTED:
            self._set_status(_CONNECTING)
            self._open_soon()

    def disconnect(self) -> None:
        if self.status != DISCONNECTED:
            self._close(DISCONNECTED)

    def send(self, message: Message, waits_for_session: bool) -> None:
        if self.status in (DISCONNECTED, _WILL_RETRY, _RECOVERING) and not waits_for_session:
            message.tell("onAbort", False)
        else:
            self._messages.add(message)
            self._send_messages()

    def catch_up(self) -> None:
        """Does the event thread's reading while a listener holds it up, since that may be waiting for a status."""
        if _events.is_held_up():
            self._open_if_due()
            if self._link:
                self._link.read()

    def _open_soon(self) -> None:
        self._is_attempt_due = True
        if (delay := self._not_before - time.monotonic()) > 0:
            loop = _events.loop()
            loop.call_soon_threadsafe(loop.call_later, delay + 0.001, _events.run, self._open_if_due)
        else:
            self._open_if_due()

    def _open_if_due(self) -> None:
        if not self._is_attempt_due or time.monotonic() < self._not_before:
            return
        self._is_attempt_due = False
        try:
            link = self._link = Link(socket_path(None), self._heard, self._note_stale_feeds, self._daemon_left)
        except Unreachable as error:
            self._try_again(error.message)
            return
        link.request("hello", {"name": os.path.basename(sys.argv[0]).encode(errors="replace").decode() or "python"})
        link.request("status", {"server": self._named_server}, self._choose_server)

    def _choose_server(self, reply: Object) -> None:
        if not reply["ok"]:
            self._refused(reply["error"])
            return
        servers = reply["servers"]
        if not self._named_server:  # A recording stands in for a Lightstreamer server only if it is named.
            servers = _of_protocol(servers, "lightstreamer") or _of_protocol(servers, "rtproxy")
        if len(servers) != 1:
            names = ", ".join(server["name"] for server in servers)
            found = f"the Lightstreamer servers {names}" if names else "no Lightstreamer server that this user may use"
            self._fail({"message": f"rtproxyd has {found}; name one with --server or RTPROXY_SERVER"})
            return
        assert self._link
        self._server = servers[0]["name"]
        _say_once_who_connects(self._server)
        server = {"server": self._server}
        # A ping wakes an on-demand server, and any request that it takes keeps it connected while the link is open.
        if servers[0]["state"] != "connected":
            self._link.request("ping", server)
        self._link.request("options", server, self._options_came)
        self._link.request("watch", server, self._watch_began)

    def _options_came(self, reply: Object) -> None:
        assert self._link
        if reply["ok"]:
            self.properties.hear(reply["options"])
        else:  # A relay shows none.
            self._link.request("ping", {"server": self._server})

    def _watch_began(self, reply: Object) -> None:
        if not reply["ok"]:
            self._refused(reply["error"])

    def _refused(self, error: Object) -> None:
        if error["code"] == "limit":
            self._try_again(error["message"])
        else:
            self._fail(error)

    def _heard(self, line: Object) -> None:
        if line["event"] == "property":
            self.properties.hear({line["name"]: line["value"]})
        elif line["event"] == "state":
            self._server_changed(line["state"], line.get("detail"), line.get("error"), line.get("retryIn"))

    def _server_changed(self, state: str, detail: str | None, error: Object | None, retry_in: float | None) -> None:
        self._takes_messages = state == "connected"
        code = error and error["code"]
        if error and (code == "unknown_server" or state == "failed" and code != "session_limit" and retry_in is None):
            self._fail(error)
        elif state == "connected":
            self._connected(detail if detail and detail.startswith(("CONNECTED:", _STALLED)) else None)
        elif state in ("initialized", "connecting"):
            # A daemon that has been restarted takes up its session again, so the subscriptions stand.
            self._set_status(_STALLED if self.properties.has_session else _CONNECTING)
        elif detail == _RECOVERING:
            self._set_status(_RECOVERING)
        else:
            self._complain(f"the server {self._server!r} is {state}" + (f": {error['message']}" if error else ""))
            self._end_session(_WILL_RETRY)

    def _connected(self, status: str | None) -> None:
        assert self._link
        self._backoff, self._last_complaint = Backoff(), ""
        if not self.properties.has_session:
            self.properties.begin_session(f"rtproxy-{uuid.uuid4().hex}")
        self._set_status(status or "CONNECTED:WS-STREAMING")
        self.feeds.attach(self._link, self._server)
        self._send_messages()

    def _send_messages(self) -> None:
        if self._link and self._takes_messages:
            self._messages.send(self._link, self._server)

    def _note_stale_feeds(self) -> None:
        """Left until a read has been handled, since the daemon tells of a server and its subscriptions one by one."""
        if self._server_status.startswith("CONNECTED:"):
            self._show(_STALLED if self.feeds.stale else self._server_status)

    def _set_status(self, status: str) -> None:
        self._server_status = status
        self._show(status)

    def _show(self, status: str) -> None:
        if status != self.status:
            self.status = status
            self.listeners.tell("onStatusChange", status)

    def _daemon_left(self) -> None:
        self._try_again("rtproxyd has closed the connection")

    def _try_again(self, cause: str) -> None:
        self._complain(cause)
        self._close(_WILL_RETRY)
        self._not_before = time.monotonic() + self._backoff.next()
        self._open_soon()

    def _complain(self, cause: str) -> None:
        if cause != self._last_complaint:
            self._last_complaint = cause
            _log.warn(f"{cause}; waiting for it")

    def _fail(self, error: Object) -> None:
        _log.error(f"disconnected: {error['message']}")
        self._close(DISCONNECTED)
        # Many programs connect again from their listener, and would spin on an answer that takes no time.
        self._not_before = time.monotonic() + self._backoff.next()
        self.listeners.tell("onServerError", *code_and_message(error))

    def _close(self, status: str) -> None:
        if self._link:
            self._link.close()
        self._link, self._is_attempt_due, self._takes_messages = None, False, False
        self.feeds.link = None
        self._messages.abort_unanswered()
        self._end_session(status)

    def _end_session(self, status: str) -> None:
        self._set_status(status)
        self.properties.end_session()
        self.feeds.interrupt()
        self._messages.abort_unsent()
