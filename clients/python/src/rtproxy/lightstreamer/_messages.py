"""`sendMessage`: what waits for a connection or an answer, and the outcomes. Use them under the lock."""

import functools
import inspect
from dataclasses import dataclass

from ..events import Object
from ._events import call
from ._link import Link
from .errors import code_and_message
from .logs import Log

UNORDERED = "UNORDERED_MESSAGES"
_log = Log("actions")


@dataclass(eq=False)
class Message:
    text: str
    sequence: str
    delay_ms: float | None
    listener: object

    def request(self) -> Object:
        is_ordered = self.sequence != UNORDERED
        has_delay = is_ordered and self.delay_ms is not None and self.delay_ms >= 0
        return {
            "data": self.text,
            "sequence": self.sequence,
            "delayTimeout": f"{int(self.delay_ms or 0)}ms" if has_delay else None,
            "fireAndForget": not is_ordered and self.listener is None,
            "queue": False,
        }

    def tell(self, method: str, *arguments: object) -> None:
        call(self.listener, method, self.text, *arguments)

    def answered(self, reply: Object) -> None:
        if reply["ok"]:
            self.tell("onProcessed", *([reply.get("response", "")] if _takes_response(self.listener) else []))
            return
        match reply.get("outcome"), reply["error"]:
            case "denied", error:
                self.tell("onDeny", *code_and_message(error))
            case "discarded", _:
                self.tell("onDiscarded")
            case "failed", _:
                self.tell("onError")
            case _, error:
                _log.warn(f"a message was given up: {error['message']}")
                self.tell("onAbort", error["code"] == "outcome_unknown")


def _takes_response(listener: object) -> bool:
    """A listener that was written for version 1.0 does not."""
    try:
        inspect.signature(listener.onProcessed).bind("message", "response")  # type: ignore[attr-defined]
    except (TypeError, AttributeError):
        return False
    except ValueError:  # Some built-in functions have no signature.
        pass
    return True


class Messages:
    def __init__(self) -> None:
        self._unsent: list[Message] = []
        self._unanswered: dict[Message, None] = {}

    def add(self, message: Message) -> None:
        self._unsent.append(message)

    def send(self, link: Link, server: str) -> None:
        unsent, self._unsent = self._unsent, []
        for message in unsent:
            self._unanswered[message] = None
            link.request("send", message.request() | {"server": server}, functools.partial(self._answered, message))

    def _answered(self, message: Message, reply: Object) -> None:
        del self._unanswered[message]
        message.answered(reply)

    def abort_unanswered(self) -> None:
        """Call it when the link has closed."""
        for message in self._unanswered:
            message.tell("onAbort", True)
        self._unanswered.clear()

    def abort_unsent(self) -> None:
        for message in self._unsent:
            message.tell("onAbort", False)
        self._unsent.clear()
