"""The system's Chromium, headless. Playwright only drives it, and downloads no browser of its own."""

import contextlib
import shutil
from collections.abc import Iterator

from playwright.sync_api import Browser, sync_playwright

from harness.programs import clean_environment


@contextlib.contextmanager
def chromium() -> Iterator[Browser]:
    program = shutil.which("chromium")
    assert program, "chromium is missing: `make test-packages` installs it"
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program, env=dict(clean_environment()))
