from rtproxy.lightstreamer import *  # noqa: F403
