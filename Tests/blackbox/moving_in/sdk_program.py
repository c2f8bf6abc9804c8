"""A program on `lightstreamer.client`, whoever supplies that. It runs the code that it reads, and prints callbacks."""

import json
import sys
import threading
from collections.abc import Callable
from typing import Any

import lightstreamer.client as sdk

_printing = threading.Lock()


def say(source: str, *words: object) -> None:
    with _printing:
        print(json.dumps([source, threading.get_ident(), *words]), flush=True)


def outcome(function: Callable[..., object], *arguments: object) -> object:
    """The vendor's exceptions have the documented names at the end of longer ones."""
    try:
        return function(*arguments)
    except Exception as error:
        return f"raises {type(error).__name__.rpartition('_')[2]}"


def describe(update: Any) -> dict[str, object]:
    by_position = update.getFieldsByPosition()
    by_name = outcome(update.getFields)
    fields = [*by_position, *(by_name if isinstance(by_name, dict) else ()), "unknown"]
    return {
        "item": [update.getItemName(), update.getItemPos()],
        "snapshot": update.isSnapshot(),
        "fields": by_name,
        "changed": outcome(update.getChangedFields),
        "fields by position": by_position,
        "changed by position": update.getChangedFieldsByPosition(),
        "each": {field: [outcome(update.getValue, field), outcome(update.isValueChanged, field)] for field in fields},
    }


class Recorder:
    """A listener of every kind."""

    def __init__(self, source: str) -> None:
        self.source = source

    def onItemUpdate(self, update: object) -> None:
        say(self.source, "onItemUpdate", describe(update))

    def onPropertyChange(self, name: str) -> None:
        say("properties", name)

    def __getattr__(self, method: str) -> Callable[..., None]:
        if not method.startswith("on"):
            raise AttributeError(method)
        return lambda *arguments: say(self.source, method, *arguments)


def main() -> None:
    names = {**vars(sdk), "sdk": sdk, "Recorder": Recorder, "say": say, "outcome": outcome}
    for line in sys.stdin:
        how, code = json.loads(line)
        say("results", outcome(eval if how == "eval" else exec, code, names))


if __name__ == "__main__":
    main()
