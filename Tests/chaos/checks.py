"""The promises, held against what the vendor and the apps have recorded. Each yields what breaks it."""

import itertools
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

from harness import Line

from chaos.trader import ORPHANED


class Act(NamedTuple):
    """An attempt to open or bind a session, or a send that the vendor has carried out."""

    time: float
    host: str
    is_send: bool


def one_acting_leader(acts: Iterable[Act], leaders: Sequence[str]) -> Iterator[str]:
    """`leaders` are the hosts that etcd has named in that time, in order. The first has the session at its start."""
    term, holder = 0, leaders[0]
    for act in sorted(acts):
        if act.host not in leaders[term:]:
            yield f"two leaders: {act.host} acted after {leaders[term]} had, and etcd named {', '.join(leaders)}"
            return
        term = leaders.index(act.host, term)
        if not act.is_send:
            holder = act.host
        elif act.host != holder:
            yield f"two leaders: a send of {act.host} was carried out after {holder} had asked for the session"
            return


def sends_tell_the_truth(outcomes: Mapping[str, str | None], carried_out: Sequence[str]) -> Iterator[str]:
    """`outcomes` are one app's, in the order in which it sent."""
    own = [text for text in carried_out if text in outcomes]
    times = Counter(own)
    for text, outcome in outcomes.items():
        allowed = {"ok": (1,), "outcome_unknown": (0, 1), ORPHANED: (0, 1), None: ()}.get(outcome, (0,))
        if times[text] not in allowed:
            yield f"the send {text!r} had the outcome {outcome}, and was carried out {times[text]} times"
    places = {text: place for place, text in enumerate(outcomes)}
    for earlier, later in itertools.pairwise(own):
        if places[earlier] > places[later]:
            yield f"the send {earlier!r} overtook {later!r}"


def nothing_lost_unannounced(events: Iterable[Line]) -> Iterator[str]:
    """`events` are those of one subscription, whose updates count up in the field `n`."""
    last, is_told = None, False
    for event in events:
        if event["event"] == "gap":
            is_told = True
        elif event.get("state") == "failed":
            yield f"the subscription failed: {event['error']['message']}"
        elif event["event"] == "update":
            number = int(event["fields"]["n"])
            may_skip = last is None or (is_told and (number > last or (number == last and event["snapshot"])))
            if not may_skip and number - 1 != last:
                yield f"event {number} came after {last}, with {'a' if is_told else 'no'} gap between them"
            last, is_told = number, False
