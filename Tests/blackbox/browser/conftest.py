import functools
import threading
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import pytest
from browser_steps import ALLOW, Site, door_tables
from harness import PATIENCE, ROOT
from harness.browser import chromium
from harness.ports import free_port
from harness.streams import STREAMS
from playwright.sync_api import expect

expect.set_options(timeout=PATIENCE * 1000)


# Playwright keeps an asyncio loop running on this thread, which must be gone before other folders' tests start theirs.
@pytest.fixture(scope="module")
def browser():
    with chromium() as running:
        yield running


@pytest.fixture
def page(browser):
    """A tab of its own. An uncaught error or a breach of the Content-Security-Policy in it fails the test."""
    with browser.new_context() as context:
        context.set_default_timeout(PATIENCE * 1000)
        tab, faults = context.new_page(), []
        tab.on("pageerror", lambda error: faults.append(error.stack or error.message))
        tab.add_init_script(
            "addEventListener('securitypolicyviolation', (e) => reportError(Error(e.violatedDirective)))"
        )
        yield tab
        tab.evaluate("0")  # Takes in what has been reported.
    assert faults == []


@pytest.fixture
def port():
    return free_port()


@pytest.fixture
def lightstreamer(start_lightstreamer):
    """These tests restart the daemon at once, when the server may still count its last session."""
    return start_lightstreamer(one_session_per_user=False)


@pytest.fixture
def start_site(start_prices, lightstreamer, port, folder):
    """`start_site(tables, journal=…, origins=…, allow=…)`; with `journal` it has the streams "trades" and "book"."""

    def start(tables="", *, journal=False, origins=(), allow=ALLOW):
        top = f'stateDirectory = "{folder}"\n{STREAMS}' if journal else ""
        site = Site(start_prices(top + door_tables(port, origins) + tables, allow=allow), port, lightstreamer)
        if journal:
            site.wait_for_streams()
        return site

    return start


@pytest.fixture
def site(start_site):
    return start_site()


@pytest.fixture
def other_origin():
    """The address of a plain web server for the repository's files."""
    with ThreadingHTTPServer(("127.0.0.1", 0), functools.partial(SimpleHTTPRequestHandler, directory=ROOT)) as server:
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}"
        server.shutdown()
