"""The vendor's logging interfaces, and this package's own log."""

import functools
import logging

_PACKAGE_LOG = logging.getLogger("rtproxy.lightstreamer")


class Logger:
    """Takes the lines of one category."""

    def fatal(self, line: str, exception: BaseException | None = None) -> None: ...
    def error(self, line: str, exception: BaseException | None = None) -> None: ...
    def warn(self, line: str, exception: BaseException | None = None) -> None: ...
    def info(self, line: str, exception: BaseException | None = None) -> None: ...
    def debug(self, line: str, exception: BaseException | None = None) -> None: ...
    def trace(self, line: str, exception: BaseException | None = None) -> None: ...
    def isFatalEnabled(self) -> bool | None: ...
    def isErrorEnabled(self) -> bool | None: ...
    def isWarnEnabled(self) -> bool | None: ...
    def isInfoEnabled(self) -> bool | None: ...
    def isDebugEnabled(self) -> bool | None: ...
    def isTraceEnabled(self) -> bool | None: ...


class LoggerProvider:
    """Give one to `LightstreamerClient.setLoggerProvider` to take the log."""

    def getLogger(self, category: str) -> Logger | None: ...


class ConsoleLogLevel:
    TRACE = logging.NOTSET
    DEBUG = logging.DEBUG
    INFO = logging.INFO
    WARN = logging.WARNING
    ERROR = logging.ERROR
    FATAL = logging.CRITICAL


class _ConsoleLogger(Logger):
    def __init__(self, least: int, category: str) -> None:
        self._least, self._category = least, category

    def _takes(self, level: int) -> bool:
        return level >= self._least

    def _write(self, level: int, line: str, exception: BaseException | None = None) -> None:
        if self._takes(level):
            log = logging.getLogger("lightstreamer")
            log.log(max(level, logging.DEBUG), "%s: %s", self._category, line, exc_info=exception)

    fatal = functools.partialmethod(_write, ConsoleLogLevel.FATAL)
    error = functools.partialmethod(_write, ConsoleLogLevel.ERROR)
    warn = functools.partialmethod(_write, ConsoleLogLevel.WARN)
    info = functools.partialmethod(_write, ConsoleLogLevel.INFO)
    debug = functools.partialmethod(_write, ConsoleLogLevel.DEBUG)
    trace = functools.partialmethod(_write, ConsoleLogLevel.TRACE)
    isFatalEnabled = functools.partialmethod(_takes, ConsoleLogLevel.FATAL)
    isErrorEnabled = functools.partialmethod(_takes, ConsoleLogLevel.ERROR)
    isWarnEnabled = functools.partialmethod(_takes, ConsoleLogLevel.WARN)
    isInfoEnabled = functools.partialmethod(_takes, ConsoleLogLevel.INFO)
    isDebugEnabled = functools.partialmethod(_takes, ConsoleLogLevel.DEBUG)
    isTraceEnabled = functools.partialmethod(_takes, ConsoleLogLevel.TRACE)


class ConsoleLoggerProvider(LoggerProvider):
    """Passes lines of `level` and above to the `logging` module's logger "lightstreamer"."""

    def __init__(self, level: int) -> None:
        self._level = level

    def getLogger(self, category: str) -> Logger:
        return _ConsoleLogger(self._level, category)


class Log:
    """Without a provider the lines go to `logging`, which by default shows warnings on standard error."""

    provider: LoggerProvider | None = None
    _METHODS = {logging.INFO: "info", logging.WARNING: "warn", logging.ERROR: "error"}

    def __init__(self, category: str) -> None:
        self._category = f"lightstreamer.{category}"

    def write(self, level: int, line: str, exception: BaseException | None = None) -> None:
        line = f"rtproxy: {line}"
        if Log.provider is None:
            _PACKAGE_LOG.log(level, line, exc_info=exception)
            return
        try:
            getattr(Log.provider.getLogger(self._category), self._METHODS[level])(line, exception)
        except Exception:  # A program's faulty logger must not stop its data.
            _PACKAGE_LOG.exception("%s (and the program's logger has failed)", line)

    info = functools.partialmethod(write, logging.INFO)
    warn = functools.partialmethod(write, logging.WARNING)
    error = functools.partialmethod(write, logging.ERROR)
