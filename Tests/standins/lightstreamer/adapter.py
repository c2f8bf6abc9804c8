"""The broker's own code inside the server: whom it lets in, and what each session may hold."""

import asyncio

from standins.lightstreamer.feed import Feed
from standins.lightstreamer.session import Session
from standins.lightstreamer.settings import Settings
from standins.lightstreamer.subscription import Subscription
from standins.lightstreamer.wire import InternalError, Refusal, Request


class Adapter:
    def __init__(self, settings: Settings, feed: Feed) -> None:
        self.peak_subscriptions = 0
        self._settings = settings
        self._feed = feed
        self._users: dict[Session, str] = {}
        self._unheard_destroys: set[Session] = set()
        self._adds_in_hand: set[tuple[Session, int]] = set()

    def check_login(self, request: Request) -> None:
        settings, user = self._settings, request.get("user")
        if settings.refuse_sessions:
            raise Refusal(*settings.refuse_sessions)
        if settings.adapter_set not in (None, request.get("adapter_set", "DEFAULT")):
            raise Refusal(2, "Requested Adapter Set not available")
        if user in settings.user_errors:
            raise Refusal(*settings.user_errors[user])
        if settings.passwords is not None and settings.passwords.get(user) != request.get("password"):
            raise Refusal(1, "User/password check failed")

    def admit(self, session: Session, user: str) -> None:
        self._users = {s: name for s, name in self._users.items() if not s.closed or s in self._unheard_destroys}
        if self._settings.one_session_per_user and user in self._users.values():
            raise Refusal(-9, "One session per user")
        self._users[session] = user

    def hear_of_destroy(self, session: Session) -> None:
        """The client has its END before the user may log in again."""
        self._unheard_destroys.add(session)
        delay = self._settings.destroy_notice_seconds
        asyncio.get_running_loop().call_later(delay, self._unheard_destroys.discard, session)

    async def add(self, session: Session, request: Request) -> None:
        settings, subscription = self._settings, Subscription(session, request)
        key = (session, subscription.id)
        if subscription.id in session.subscriptions:
            return
        if key in self._adds_in_hand:
            raise InternalError
        self._adds_in_hand.add(key)
        await asyncio.sleep(max(settings.slow_items.get(name, settings.add_seconds) for name in subscription.items))
        self._adds_in_hand.remove(key)
        if session.closed:
            raise Refusal(20, "Session not found")
        subscription.check()
        self._check_quotas([*session.subscriptions.values(), subscription])
        session.subscriptions[subscription.id] = subscription
        subscription.start(self._feed)

    def _check_quotas(self, held: list[Subscription]) -> None:
        settings = self._settings
        self.peak_subscriptions = max(self.peak_subscriptions, len(held))
        counts = ((len(held), settings.max_subscriptions), (sum(len(s.items) for s in held), settings.max_items))
        if any(limit is not None and count > limit for count, limit in counts):
            raise Refusal(-1, "Subscription limit exceeded")
