"""Carries out requests, whichever transport brought them."""

import asyncio
import random

from standins.lightstreamer import mpn
from standins.lightstreamer.adapter import Adapter
from standins.lightstreamer.feed import Feed
from standins.lightstreamer.outlet import Outlet
from standins.lightstreamer.replies import Replies
from standins.lightstreamer.session import Session
from standins.lightstreamer.settings import Settings
from standins.lightstreamer.subscription import Subscription
from standins.lightstreamer.wire import VERSIONS, InternalError, Refusal, Request, line

SESSION_REQUESTS = ("create_session", "bind_session")
# How long a request waits for one of the server's threads, so that a later one can overtake it.
THREAD_DELAYS = (0, 0, 0, 0.001, 0.003)


class Dispatcher:
    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        self.feed = Feed()
        self.adapter = Adapter(settings, self.feed)
        self.push = mpn.PushModule(self.feed)
        self.sessions: dict[str, Session] = {}
        self.requests: list[Request] = []
        self.processed_messages: list[Request] = []
        # While this is clear, `control` and `msg` requests wait.
        self.accepting = asyncio.Event()
        self.accepting.set()
        self._dice = random.Random(settings.seed)
        self._running: set[asyncio.Task[None]] = set()

    async def handle(self, requests: list[Request], outlet: Outlet) -> None:
        """Starts on one WebSocket message or HTTP request. The work goes on even if the connection breaks."""
        self.requests += requests
        if requests[0].name in SESSION_REQUESTS:
            self._open(requests[0], outlet)
            return
        session_id = outlet.session_id
        await self.accepting.wait()
        replies = Replies(outlet, len(requests), self.settings.late_acks)
        for request in requests:
            task = asyncio.create_task(self._run(request, request.get("session", session_id), replies))
            self._running.add(task)
            task.add_done_callback(self._running.discard)

    def _open(self, request: Request, outlet: Outlet) -> None:
        try:
            if request.version not in VERSIONS or request.version > self.settings.version:
                raise Refusal(65, f"Unsupported protocol version: {request.version}")
            if any(s.bind and s.bind.outlet is outlet and not s.bind.polling for s in self.sessions.values()):
                raise Refusal(69, "A session is already streaming on this socket")
            if request.name == "create_session":
                self._create(request, outlet)
            else:
                self._find(request, request.get("session", outlet.session_id)).attach(request, outlet)
        except Refusal as refusal:
            outlet.send(line("CONERR", refusal.code, refusal.text))
            if outlet.kind == "HTTP":
                outlet.finish()

    def _create(self, request: Request, outlet: Outlet) -> None:
        if "cid" not in request:
            raise Refusal(67, "Missing LS_cid parameter")
        self.adapter.check_login(request)
        if old := self.sessions.get(request.get("old_session")):
            old.close(line("END", 45, "Session replaced"))
        session = Session(request, self.settings, self.processed_messages)
        try:
            self.adapter.admit(session, request.get("user"))
            session.attach(request, outlet)
        except Refusal:
            session.close()
            raise
        self.sessions[session.id] = session
        if self.settings.lose_next_greeting:
            self.settings.lose_next_greeting = False
            outlet.cut()

    def _find(self, request: Request, session_id: str) -> Session:
        session = self.sessions.get(session_id)
        if not session or session.closed:
            raise Refusal(20, "Session not found")
        if session.version != request.version:
            # As recorded: the real server drops the session too.
            session.close()
            raise Refusal(3, "Request protocol different from session protocol")
        session.last_request = request.time
        return session

    async def _run(self, request: Request, session_id: str, replies: Replies) -> None:
        if self.settings.concurrent_requests and (delay := self._dice.choice(THREAD_DELAYS)):
            await asyncio.sleep(delay)
        try:
            replies.add(*await self._answer(request, session_id))
        except Refusal as refusal:
            replies.add(line("REQERR", request["reqId"], refusal.code, refusal.text))
        except InternalError:
            replies.fail(line("ERROR", 68, "Internal error during request processing"))

    async def _answer(self, request: Request, session_id: str) -> list[str]:
        if request.name == "heartbeat":
            if session := self.sessions.get(session_id):
                session.last_request = request.time
            return ["REQOK"] if request.transport == "HTTP" else []
        if request.name not in ("control", "msg") or not request.get("reqId").isalnum():
            return [line("ERROR", 67, "Malformed request")]
        session = self._find(request, session_id)
        if request.name == "msg":
            session.messages.receive(request)
        else:
            await self._control(session, request)
        may_skip = (
            request.name == "msg" or request["op"] == "delete" or request["op"] == "add" and request.version >= "2.3.0"
        )
        skipped = request.transport == "WS" and request.get("ack") == "false" and may_skip
        return [] if skipped else [line("REQOK", request["reqId"])]

    async def _control(self, session: Session, request: Request) -> None:
        match request["op"]:
            case "add":
                await self.adapter.add(session, request)
            case "delete":
                subscription = _subscription(session, request)
                session.subscriptions.pop(subscription.id).stop()
                session.emit(line("UNSUB", subscription.id))
            case "reconf":
                _subscription(session, request).reconfigure(request)
            case "constrain":
                session.bandwidth = request.rate("requested_max_bandwidth")
                session.tell(*session.bandwidth_lines())
            case "force_rebind":
                session.force_rebind(request)
            case "destroy":
                cause = (request.get("cause_code", "31"), request.get("cause_message", "Destroy invoked by client"))
                outlet = session.bind and session.bind.outlet
                session.close(line("END", *cause))
                self.adapter.hear_of_destroy(session)
                if outlet and request.get("close_socket") == "true":
                    outlet.finish()
            case operation if operation in mpn.OPERATIONS:
                self.push.perform(session, request)
            case _:
                raise Refusal(65, "Invalid LS_op value")


def _subscription(session: Session, request: Request) -> Subscription:
    number = request.number("subId")
    if number not in session.subscriptions:
        raise Refusal(19, f"Unexpected {request['op']} request for code {number}")
    return session.subscriptions[number]
