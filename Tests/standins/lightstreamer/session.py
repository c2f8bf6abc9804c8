"""A session, which outlives its connections, and the bind that carries it at the moment."""

import asyncio
import itertools
import secrets
import time
from collections import deque

from standins.lightstreamer.messages import Messages
from standins.lightstreamer.outlet import Outlet
from standins.lightstreamer.settings import Settings
from standins.lightstreamer.subscription import Subscription
from standins.lightstreamer.wire import Refusal, Request, line

RECOVERABLE_LINES = 50_000
LINES_PER_MESSAGE = 200
PADDING = ["NOOP,sending placeholder data"] * 64
FIRST_SYNC_SECONDS = 5
MAX_PAUSE_MS = 15_000
HEARTBEAT_GRACE_SECONDS = 10


class Bind:
    """The terms of one create_session or bind_session, within the real server's caps."""

    def __init__(self, request: Request, outlet: Outlet, settings: Settings) -> None:
        self.outlet = outlet
        self.polling = request.get("polling") == "true"
        self.pause_ms = min(request.number("polling_millis"), MAX_PAUSE_MS) if self.polling else 0
        if self.polling:
            self.quiet_ms = min(request.number("idle_millis", 0), 30_000)
        else:
            wanted = request.number("keepalive_millis", 0) or settings.keepalive_ms
            self.quiet_ms = min(max(wanted, settings.min_keepalive_ms), 30_000)
        self.is_http_stream = outlet.kind == "HTTP" and not self.polling
        self.bytes_left = max(request.number("content_length", 4_000_000), 9400)
        self.inactivity_ms = request.number("inactivity_millis", 0)
        self.sends_sync = not self.polling and request.get("send_sync") != "false"
        self.began = self.last_sync = time.monotonic()
        self.sync_seconds = FIRST_SYNC_SECONDS  # each pause is a second longer than the last
        self.head: list[str] = []

    @property
    def transport(self) -> str:
        return f"{self.outlet.kind}-{'POLLING' if self.polling else 'STREAMING'}"


class Session:
    def __init__(self, request: Request, settings: Settings, processed_messages: list[Request]) -> None:
        self.id = f"S{secrets.token_hex(8)}M2efT{secrets.randbelow(10**7):07}"
        self.settings = settings
        self.version = request.version
        self.diff_formats = request.get("supported_diffs", "P,T").split(",") if self.version >= "2.4.0" else []
        self.bandwidth = request.rate("requested_max_bandwidth")
        self.subscriptions: dict[int, Subscription] = {}
        self.messages = Messages(self, processed_messages)
        self.bind: Bind | None = None
        self.transport = ""
        self.closed = False
        self.last_request = time.monotonic()
        self._reports_bandwidth = request.get("reduce_head") != "true"
        self._sent: deque[str] = deque(maxlen=RECOVERABLE_LINES)
        self._sent_count = 0
        self._most_sent = 0  # a client may have lines that a recovery has yet to repeat
        self._unsent: deque[str] = deque()
        self._loop = asyncio.get_running_loop()
        self._timer: asyncio.TimerHandle | None = None
        self._flush_is_due = False
        self._waiting_rebind: Request | None = None

    def emit(self, text: str) -> None:
        """Queues a line that counts for recovery."""
        self._unsent.append(text)
        if not self._flush_is_due:
            self._flush_is_due = True
            self._loop.call_soon(self._flush)

    def tell(self, *lines: str) -> None:
        """Sends lines that do not count, after what is queued. With no bind they are lost."""
        self._flush(ends_poll=False)
        if self.bind:
            self._write(self.bind, list(lines))

    def attach(self, request: Request, outlet: Outlet) -> None:
        if outlet.closing:
            self.close()
            outlet.finish()
            return
        bind = Bind(request, outlet, self.settings)
        creating = request.name == "create_session"
        progress = self._rewind(request.number("recovery_from")) if "recovery_from" in request else []
        if self.bind:
            self._detach(line("END", 40, "Session rebound on another connection"))
        reduced = request.get("reduce_head") == "true"
        if creating or not reduced:
            limit, link = self.settings.request_limit, self.settings.control_link
            bind.head.append(line("CONOK", self.id, limit, bind.quiet_ms, link))
        if creating and not reduced:
            bind.head += ["SERVNAME,Lightstreamer HTTP Server", "CLIENTIP,127.0.0.1"]
        if bind.is_http_stream:
            bind.head += PADDING
        if not (creating and bind.polling):
            bind.head += self.bandwidth_lines()
        bind.head += progress
        self.bind, self.transport, outlet.session_id = bind, bind.transport, self.id
        self.last_request = time.monotonic()
        self._wake_in(bind.quiet_ms / 1000)
        if rebind := self._waiting_rebind:
            self._waiting_rebind = None
            self.force_rebind(rebind)
            return
        if not bind.polling:
            self._write(bind, [])
        for subscription in self.subscriptions.values():
            subscription.release_held_updates()
        self._flush()

    def bandwidth_lines(self) -> list[str]:
        granted = min(filter(None, (self.bandwidth, self.settings.max_bandwidth)), default="unlimited")
        return [line("CONS", granted)] if self._reports_bandwidth else []

    def loop(self) -> None:
        if self.bind:
            self._detach(line("LOOP", self.bind.pause_ms))

    def force_rebind(self, request: Request) -> None:
        """With no bind to end, it ends the next one."""
        if not (bind := self.bind):
            self._waiting_rebind = request
            return
        bind.pause_ms = min(request.number("polling_millis", bind.pause_ms), MAX_PAUSE_MS)
        self.loop()
        if request.get("close_socket") == "true":
            bind.outlet.finish()
        else:
            bind.outlet.begin_closing()

    def connection_lost(self, outlet: Outlet) -> None:
        if self.bind and self.bind.outlet is outlet:
            self._detach()
            self._wake_in(self.settings.orphan_seconds if self.settings.recovery_bytes else 0)

    def close(self, *last_lines: str) -> None:
        self._flush(ends_poll=False)
        self.closed = True
        if self.bind:
            self._detach(*last_lines)
        for subscription in self.subscriptions.values():
            subscription.stop()
        self.subscriptions.clear()

    def _rewind(self, count: int) -> list[str]:
        sizes = itertools.accumulate(map(_size, reversed(self._sent)))
        kept = sum(1 for _ in itertools.takewhile(lambda size: size <= self.settings.recovery_bytes, sizes))
        oldest = self._sent_count - kept
        self._most_sent = max(self._most_sent, self._sent_count)
        if self.settings.refuse_recovery or not self.settings.recovery_bytes or not oldest <= count <= self._most_sent:
            raise Refusal(4, "Recovery not possible")
        count = min(max(oldest, count - self.settings.recovery_overlap), self._sent_count)
        while self._sent_count > count:
            self._unsent.appendleft(self._sent.pop())
            self._sent_count -= 1
        return [line("PROG", count)]

    def _flush(self, ends_poll: bool = True) -> None:
        self._flush_is_due = False
        if not (bind := self.bind) or not self._unsent:
            return
        while self._unsent and self.bind:
            lines = [self._unsent.popleft() for _ in range(min(len(self._unsent), LINES_PER_MESSAGE))]
            self._sent.extend(lines)
            self._sent_count += len(lines)
            self._write(bind, lines)
            if bind.is_http_stream and bind.bytes_left <= 0:
                self.loop()
        if bind.polling and ends_poll:
            self.loop()

    def _write(self, bind: Bind, lines: list[str]) -> None:
        now = time.monotonic()
        if bind.sends_sync and now - bind.last_sync >= bind.sync_seconds:
            bind.last_sync = now
            bind.sync_seconds += 1
            bind.head.append(line("SYNC", int(now - bind.began)))
        lines, bind.head = bind.head + lines, []
        bind.bytes_left -= sum(map(_size, lines))
        bind.outlet.send(*lines)
        self._wake_in(0 if bind.polling else bind.quiet_ms / 1000)

    def _detach(self, *last_lines: str) -> None:
        assert self.bind
        bind, self.bind = self.bind, None
        bind.outlet.send(*bind.head, *last_lines)
        if bind.outlet.kind == "HTTP":
            bind.outlet.finish()
        self._wake_in(self.settings.unbound_seconds + bind.pause_ms / 1000)

    def _wake_in(self, seconds: float) -> None:
        if self._timer:
            self._timer.cancel()
        self._timer = self._loop.call_later(seconds, self._quiet_time_passed)

    def _quiet_time_passed(self) -> None:
        if not self.bind:
            self.close()
            return
        promised = self.bind.inactivity_ms / 1000
        overdue = promised and time.monotonic() - self.last_request > promised + HEARTBEAT_GRACE_SECONDS
        if self.bind.polling or overdue:
            self.loop()
        else:
            self.tell("PROBE")


def _size(text: str) -> int:
    return len(text.encode(errors="replace")) + 2
