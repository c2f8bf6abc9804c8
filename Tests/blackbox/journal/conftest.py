import pytest


@pytest.fixture
def lightstreamer(start_lightstreamer):
    """These tests restart the daemon at once, when the server may still count its last session."""
    return start_lightstreamer(one_session_per_user=False)
