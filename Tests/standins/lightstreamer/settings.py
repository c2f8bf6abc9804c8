"""How the stand-in behaves, and the faults that stay on until a test switches them off."""

from collections.abc import Callable
from dataclasses import dataclass, field

from standins.lightstreamer.wire import Refusal, Values


def answer_message(text: str) -> str | None:
    """The response to a message, or None to withhold its outcome."""
    if text.startswith("deny"):
        raise Refusal(-5, "No, not 100% |ok|")
    if text.startswith("fail"):
        raise Refusal(34, "Message processing error")
    if text.startswith("hang"):
        return None
    return text.removeprefix("echo ") if text.startswith("echo ") else ""


@dataclass(slots=True)
class Settings:
    """The defaults are as harsh as Lightstreamer Server 7.2 with a strict broker's adapter.

    Any item or field exists unless its name starts with "bad". A MERGE item has no snapshot if its name starts
    with "mute", or if the selector rejects it.
    """

    seed: int = 0  # decides which requests overtake others
    concurrent_requests: bool = True

    # Sessions
    version: str = "2.5.0"  # the newest that it speaks
    adapter_set: str | None = None  # None takes any
    passwords: dict[str, str] | None = None  # by user; None lets anyone in
    user_errors: dict[str, tuple[int, str]] = field(default_factory=dict)
    request_limit: int = 50_000
    keepalive_ms: int = 5000  # for clients that ask for none
    min_keepalive_ms: int = 1000
    unbound_seconds: float = 10  # how long a session waits for the bind after LOOP
    orphan_seconds: float = 13  # and how long after its connection broke
    recovery_bytes: int = 1600  # with 0, a session also ends with its connection
    one_session_per_user: bool = True  # no name counts as one user
    destroy_notice_seconds: float = 0.05  # a destroyed session still counts for this long
    max_bandwidth: float | None = None
    control_link: str = "*"
    path_prefix: str = ""  # it is served under this path too, as behind a balancer
    set_cookie: str | None = None

    # Subscriptions
    data_adapters: set[str] | None = None  # None takes any
    groups: dict[str, list[str]] = field(default_factory=dict)
    schemas: dict[str, list[str]] = field(default_factory=dict)
    selectors: dict[str, Callable[[Values], bool]] = field(default_factory=dict)
    item_errors: dict[str, tuple[int, str]] = field(default_factory=dict)
    item_modes: dict[str, str] = field(default_factory=dict)  # items that allow one mode only
    frequency_limits: dict[str, float] = field(default_factory=dict)  # these bar "unfiltered"
    diff_formats: dict[str, str] = field(default_factory=dict)  # "P" or "T", by field
    distinct_snapshot_length: int = 10
    add_seconds: float = 0.01
    slow_items: dict[str, float] = field(default_factory=dict)  # the seconds that their `add` takes
    max_subscriptions: int | None = None
    max_items: int | None = None  # over all of a session's subscriptions
    one_item_type: bool = False  # as at IG, a group's names must agree up to their first colon
    mpn_enabled: bool = True
    on_message: Callable[[str], str | None] = answer_message

    # Faults of the network
    down: bool = False  # every new request has its connection cut
    http_reply: tuple[int, str] | None = None  # a balancer or a captive portal answers instead
    ignore_new_requests: bool = False  # HTTP requests and upgrades get no answer
    lose_next_greeting: bool = False  # a session is created, and its connection breaks before CONOK
    refuse_websocket: bool = False
    buffer_http_streams: bool = False  # a proxy holds each response until it is complete
    http_chunk_bytes: int | None = None

    # Faults and liberties of the server
    refuse_sessions: tuple[int, str] | None = None
    refuse_recovery: bool = False
    recovery_overlap: int = 0  # PROG is this far below the client's count
    send_snapshots: bool = True  # off, the test supplies them
    late_acks: bool = False  # REQOK follows the request's effects
    omit_last_crlf: bool = False
