"""Opens the demo's status page in Chromium, and saves it as page.png."""

import contextlib
import io
import tempfile
from pathlib import Path

from demo.__main__ import STREAM, start_servers
from demo.page import StatusPage
from harness import Daemon, Line
from harness.browser import chromium
from PIL import Image

MILLISECONDS_TO_FILL_CHARTS = 62_000
APPS: list[Line] = [
    *[{"server": "prices", "items": ["item1", "item2", "item3"], "fields": ["bid", "ask"]}] * 12,
    *[{"server": "chat", "channel": "prices"}] * 3,
    *[{"server": "jobs", "channel": "builds"}] * 2,
    {"stream": "trades", "consumer": "bot"},
]


def start(folder: Path, cleanup: contextlib.ExitStack) -> StatusPage:
    status_page = StatusPage()
    configuration = status_page.configuration + start_servers(cleanup) + STREAM
    daemon = Daemon(folder, configuration, env={"STATE_DIRECTORY": str(folder)})
    daemon.start()
    cleanup.callback(daemon.finish)
    daemon.wait_for_state("prices")
    for subject in APPS:
        daemon.app().ok("subscribe", **subject)
    return status_page


def capture(status_page: StatusPage) -> Image.Image:
    with chromium() as browser:
        page = browser.new_page(viewport={"width": 1240, "height": 800}, color_scheme="dark")
        page.goto(status_page.address_with_boards)
        page.get_by_label("Token").fill(status_page.token)
        page.keyboard.press("Enter")
        page.wait_for_timeout(MILLISECONDS_TO_FILL_CHARTS)
        return Image.open(io.BytesIO(page.screenshot(full_page=True)))


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch, contextlib.ExitStack() as stack:
        picture = capture(start(Path(scratch), stack))
    picture.convert("RGB").quantize(256, Image.Quantize.MAXCOVERAGE).save(
        Path(__file__).with_name("page.png"), optimize=True
    )
