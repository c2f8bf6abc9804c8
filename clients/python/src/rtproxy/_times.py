"""The `from` and `until` of a stream of the journal."""

import re
import time
from datetime import datetime, timedelta
from typing import Any

from ._wire import make_request
from .events import Object

When = str | int | datetime | timedelta
"""`"start"`, `"now"`, an age (`"2h"` or a timedelta), or a time: a datetime, Unix milliseconds or ISO 8601 text."""

_AGE = re.compile(r"(\d+\.?\d*|\.\d+) *(ms|s|sec|m|min|h|d)?")
_MILLISECONDS = {"ms": 1, "s": 1e3, "sec": 1e3, "m": 6e4, "min": 6e4, "h": 3.6e6, "d": 8.64e7}
# The daemon takes a smaller number for an age in seconds.
_EARLIEST_TIME = 10**11


def journal_request(stream: str, from_: When, until: When | None, options: dict[str, Any]) -> Object:
    return make_request("subscribe", {"stream": stream, "from": _written(from_), "until": _written(until)} | options)


def pinned(request: Object) -> Object:
    """The request as a later connection must make it, for which `now` or an age would mean another time."""
    now, request = time.time() * 1000, dict(request)
    for key in ("from", "until"):
        text = str(request.get(key)).strip().lower()
        if text == "now":
            request[key] = int(now)
        elif (age := _AGE.fullmatch(text)) and (age[2] or float(age[1]) < _EARLIEST_TIME):
            request[key] = max(_EARLIEST_TIME, int(now - float(age[1]) * _MILLISECONDS[age[2] or "s"]))
    return request


def _written(when: When | None) -> str | int | None:
    if isinstance(when, timedelta):
        return max(_EARLIEST_TIME, int((time.time() - when.total_seconds()) * 1000))
    return max(_EARLIEST_TIME, round(when.timestamp() * 1000)) if isinstance(when, datetime) else when
