"""The values of an active subscription, and the callbacks that they cause. Use them under the lock."""

from ..events import Object
from ._events import call
from ._feed import Feed, Feeds, Receiver
from ._terms import Terms, as_text
from .update import ItemUpdate, Layout, Values

Place = tuple[str | None, int]
"""An item's name, unless it is in a group, and its position."""

NO_VALUES: Values = {}


class Items(Receiver):
    """In the modes MERGE, DISTINCT and RAW. Items go by the daemon's names, which in a group are their positions."""

    def __init__(self, terms: Terms, feeds: Feeds) -> None:
        self.terms, self.feeds = terms, feeds
        self.feed = Feed(feeds, terms.request(), self)
        self.is_active = True
        self.layout = Layout.of(terms.first_level.fields)
        self.latest: dict[str, Values] = {}
        self._places: dict[str, list[Place]] = {}
        for position, name in enumerate(terms.items or (), 1):
            self._places.setdefault(name, []).append((name, position))

    def close(self) -> None:
        self.is_active = False
        self.feed.close()

    def shaped(self, shape: Object) -> None:
        self.layout = Layout.of(self.terms.first_level.fields, shape["fields"])

    def began(self) -> None:
        self.tell("onSubscription")

    def ended(self) -> None:
        self.latest.clear()
        self.tell("onUnsubscription")

    def failed(self, code: int, message: str) -> None:
        self.is_active = False
        self.tell("onSubscriptionError", code, message)

    def paced(self, frequency: float) -> None:
        self.tell("onRealMaxFrequency", as_text(float(frequency)))

    def updated(self, line: Object) -> None:
        item, values, is_snapshot = line["item"], line["fields"], line["snapshot"]
        before = self.latest.get(item, NO_VALUES)
        self.latest[item] = values
        # The daemon sends an item's state again after a slow spell, for one. To the program that is just an update.
        if is_snapshot and before and self.terms.mode == "MERGE":
            if values == before:
                return
            is_snapshot = False
        self.tell_update(self.layout, item, values, before, is_snapshot)

    def snapshot_ended(self, item: str) -> None:
        self._tell_of(item, "onEndOfSnapshot")

    def cleared(self, item: str) -> None:
        self._tell_of(item, "onClearSnapshot")

    def lost(self, item: str, count: int) -> None:
        self._tell_of(item, "onItemLostUpdates", count)

    def tell(self, method: str, *arguments: object) -> None:
        self.terms.listeners.tell(method, *arguments)

    def tell_update(self, layout: Layout, item: str, values: Values, before: Values, is_snapshot: bool) -> None:
        for place in self._places.get(item) or self._places_of(item):
            update = ItemUpdate(layout, place, values, before, is_snapshot)
            for listener in self.terms.listeners.all:
                call(listener, "onItemUpdate", update)

    def _tell_of(self, item: str, method: str, *arguments: object) -> None:
        for place in self._places_of(item):
            self.tell(method, *place, *arguments)

    def _places_of(self, item: str) -> list[Place]:
        if item not in self._places:
            self._places[item] = [(None, int(item))]
        return self._places[item]
