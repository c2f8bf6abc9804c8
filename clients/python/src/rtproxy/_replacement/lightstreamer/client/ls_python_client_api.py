"""The vendor defines its classes in a module of this name, and editors import them from there."""

from rtproxy.lightstreamer import *  # noqa: F403
