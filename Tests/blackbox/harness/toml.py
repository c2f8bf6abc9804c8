"""Writes configuration text from Python values."""

import json


def server_table(name: str, **options: object) -> str:
    """A `[servers.NAME]` table. Options that are None are left out."""
    return toml_table(f"servers.{name}", options)


def stream_table(name: str, **options: object) -> str:
    """Likewise a `[streams.NAME]` table."""
    return toml_table(f"streams.{name}", options)


def toml_table(path: str, options: dict[str, object]) -> str:
    lines = [f"{key} = {_value(value)}" for key, value in options.items() if value is not None]
    return "\n".join([f"[{path}]", *lines, ""])


def _value(value: object) -> str:
    if isinstance(value, dict):
        return "{" + ", ".join(f"{_value(k)} = {_value(v)}" for k, v in value.items()) + "}"
    if isinstance(value, list):
        return "[" + ", ".join(map(_value, value)) + "]"
    return json.dumps(value, ensure_ascii=False, default=str)
