"""The benchmark gives no figure for a client that does not do the work."""

import pytest
from bench.clients import CLIENTS
from bench.rig import RigError


@pytest.mark.parametrize(
    ("script", "complaint"),
    [("echo 10.00", "did not end on update"), ('for count; do :; done; echo "$count.125"', "printed 1 lines")],
)
def test_a_client_that_skips_updates_is_refused(folder, script, complaint):
    (folder / "rtctl").write_text(f"#!/bin/sh\n{script}\n")
    (folder / "rtctl").chmod(0o755)
    with pytest.raises(RigError, match=complaint):
        CLIENTS["client-csv"][1](folder)
