import tempfile
from pathlib import Path

import pytest
from support.lab import Lab


@pytest.fixture
def lab():
    # pytest's own folders are too long for the path of a Unix socket.
    with tempfile.TemporaryDirectory(prefix="lab", ignore_cleanup_errors=True) as root:
        made = Lab(Path(root).resolve())
        yield made
        made.close()
