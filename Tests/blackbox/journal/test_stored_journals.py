"""Every release must read the journals that earlier ones have stored. Never change or remove one of them."""

import gzip
import json
from pathlib import Path

import pytest
from journal_steps import read

STORED = Path(__file__).with_name("stored")


@pytest.mark.parametrize("journal", sorted(STORED.glob("*.db.gz")), ids=lambda path: path.name)
def test_a_stored_journal_opens_whole(start_daemon, folder, journal):
    expected = json.loads(journal.with_name(journal.name.replace(".db.gz", ".json")).read_text())
    (folder / "journal.db").write_bytes(gzip.decompress(journal.read_bytes()))
    app = start_daemon(f'stateDirectory = "{folder}"').app()

    def holds(found, wanted):
        """A later release may add keys."""
        assert len(found) == len(wanted)
        assert [{key: line.get(key) for key in old} for line, old in zip(found, wanted, strict=True)] == wanted

    assert [stream["name"] for stream in app.ok("streams")["streams"]] == sorted(expected["streams"])
    for name, events in expected["streams"].items():
        holds(read(app, name), events)
    holds(app.ok("consumers")["consumers"], expected["consumers"])
