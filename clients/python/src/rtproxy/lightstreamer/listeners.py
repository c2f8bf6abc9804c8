"""Base classes for listeners. Override what you need: every callback of a program runs on one thread, in order."""

from .update import ItemUpdate


class _Listener:
    def onListenStart(self) -> None:
        """The first call after `addListener`."""

    def onListenEnd(self) -> None:
        """The last call, after `removeListener`."""


class ClientListener(_Listener):
    def onStatusChange(self, status: str) -> None:
        """Data is current only while the status begins with "CONNECTED:"."""

    def onServerError(self, code: int, message: str) -> None:
        """Says why the status has become "DISCONNECTED". It stays so until the next `connect`."""

    def onPropertyChange(self, property: str) -> None:
        """Names a value of `connectionDetails` or `connectionOptions` that has changed."""


class ClientMessageListener:
    """Each message gets exactly one of these calls."""

    def onProcessed(self, msg: str, response: str = "") -> None:
        """The server has accepted it. An override may leave out `response`, as in version 1.0."""

    def onDeny(self, msg: str, code: int, error: str) -> None:
        """The server's adapter has said no."""

    def onAbort(self, msg: str, sentOnNetwork: bool) -> None:
        """No answer will come. If it was sent, it may have been carried out."""

    def onDiscarded(self, msg: str) -> None:
        """It came too late for its sequence, and was not carried out."""

    def onError(self, msg: str) -> None:
        """The server has failed while it was working on it."""


class SubscriptionListener(_Listener):
    def onSubscription(self) -> None:
        """Data starts, or starts again. Forget what came before."""

    def onSubscriptionError(self, code: int, message: str) -> None:
        """The subscription was refused, and is over."""

    def onUnsubscription(self) -> None:
        """No data comes before the next `onSubscription`."""

    def onItemUpdate(self, update: ItemUpdate) -> None:
        """New values of one item."""

    def onEndOfSnapshot(self, itemName: str | None, itemPos: int) -> None:
        """The snapshot of a DISTINCT or COMMAND item is complete."""

    def onClearSnapshot(self, itemName: str | None, itemPos: int) -> None:
        """Forget the item's rows or past events."""

    def onItemLostUpdates(self, itemName: str | None, itemPos: int, lostUpdates: int) -> None:
        """So many updates are missing here."""

    def onRealMaxFrequency(self, frequency: str | None) -> None:
        """The most updates a second that an item will bring, or "unlimited"."""

    def onCommandSecondLevelSubscriptionError(self, code: int, message: str, key: str) -> None:
        """This row stays without its second-level fields."""

    def onCommandSecondLevelItemLostUpdates(self, lostUpdates: int, key: str) -> None:
        """So many updates of this row's second-level fields are missing here."""
