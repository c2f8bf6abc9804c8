"""The text of TLCP: request parameters in, notification lines out."""

import itertools
import json
import os
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from urllib.parse import parse_qsl

Values = Mapping[str, str | None]
VERSIONS = ("2.1.0", "2.2.0", "2.3.0", "2.4.0", "2.5.0")

_ARGUMENT_ESCAPES = {ord(c): f"%{ord(c):02X}" for c in "%,\r\n"}
_VALUE_ESCAPES = {ord(c): f"%{ord(c):02X}" for c in "%|\r\n"}


class Refusal(Exception):
    """A CONERR, REQERR or MSGFAIL, depending on where it is raised."""

    def __init__(self, code: int, text: str) -> None:
        super().__init__(code, text)
        self.code = code
        self.text = text


class InternalError(Exception):
    """`ERROR,68`, which names no request."""


@dataclass
class Request:
    """One parameter line, and how it came. `request["op"]` is short for its LS_op."""

    name: str
    parameters: dict[str, str]
    version: str
    transport: str  # "WS" or "HTTP"
    headers: Mapping[str, str]
    port: int
    client_host: str
    time: float = field(default_factory=time.monotonic)

    def get(self, name: str, default: str = "") -> str:
        return self.parameters.get(_full_name(name), default)

    def __contains__(self, name: str) -> bool:
        return _full_name(name) in self.parameters

    def __getitem__(self, name: str) -> str:
        if name not in self:
            raise Refusal(67, f"Missing {_full_name(name)} parameter")
        return self.get(name)

    def number(self, name: str, default: int | None = None, least: int = 0) -> int:
        if default is not None and name not in self:
            return default
        if not self[name].isdecimal() or int(self[name]) < least:
            raise Refusal(65, f"Invalid {_full_name(name)} value")
        return int(self[name])

    def rate(self, name: str) -> float | None:
        """A decimal above zero; None for no limit."""
        text = self.get(name, "unlimited")
        if text == "unlimited":
            return None
        if not text.replace(".", "", 1).isdecimal() or float(text) <= 0:
            raise Refusal(65, f"Invalid {_full_name(name)} value")
        return float(text)


def _full_name(name: str) -> str:
    return name if name.startswith("PN_") else f"LS_{name}"


def parse_parameter_lines(text: str) -> list[dict[str, str]]:
    lines = [dict(parse_qsl(row, keep_blank_values=True)) for row in text.split("\r\n") if row]
    return lines or [{}]


def line(*arguments: object) -> str:
    return ",".join(str(argument).translate(_ARGUMENT_ESCAPES) for argument in arguments)


def encode_values(old: Sequence[str | None] | None, new: Sequence[str | None], diff_formats: Sequence[str]) -> str:
    """The last argument of U. `diff_formats` has "P", "T" or "" for each field."""
    if old is None:
        return "|".join(map(_literal, new))
    tokens = [_token(*change) for change in zip(old, new, diff_formats, strict=True)]
    packed = []
    for changed, group in itertools.groupby(tokens, bool):
        run = list(group)
        packed += run if changed or len(run) < 4 else [f"^{len(run)}"]
    return "|".join(packed)


def _literal(value: str | None) -> str:
    if not value:
        return "#" if value is None else "$"
    text = value.translate(_VALUE_ESCAPES)
    return f"%{ord(text[0]):02X}{text[1:]}" if text[0] in "#$^" else text


def _token(old: str | None, new: str | None, diff_format: str) -> str:
    if old == new:
        return ""
    if old and new and diff_format == "P":
        return "^P" + _json_patch(json.loads(old), json.loads(new)).translate(_VALUE_ESCAPES)
    if old and new and diff_format == "T" and max(old + new) <= "\uffff":
        return "^T" + _text_diff(old, new).translate(_VALUE_ESCAPES)
    return _literal(new)


def _json_patch(old: object, new: object) -> str:
    if not (isinstance(old, dict) and isinstance(new, dict)):
        return json.dumps([{"op": "replace", "path": "", "value": new}])

    def path(key: str) -> str:
        return "/" + key.replace("~", "~0").replace("/", "~1")

    steps = [{"op": "remove", "path": path(key)} for key in old if key not in new]
    for key, value in new.items():
        if key not in old or old[key] != value:
            steps.append({"op": "replace" if key in old else "add", "path": path(key), "value": value})
    return json.dumps(steps, ensure_ascii=False, separators=(",", ":"))


def _text_diff(old: str, new: str) -> str:
    head = len(os.path.commonprefix([old, new]))
    tail = len(os.path.commonprefix([old[head:][::-1], new[head:][::-1]]))
    added = new[head : len(new) - tail]
    return _count(head) + _count(len(added)) + added + _count(len(old) - head - tail) + _count(tail)


def _count(number: int) -> str:
    digits = chr(ord("a") + number % 26)
    while number := number // 26:
        digits = chr(ord("A") + number % 26) + digits
    return digits
