"""Record the run that later releases must replay, in a new folder tests/released/format-N."""

import json
import sys
import tempfile
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))

from support import released
from support.lab import Lab

from nb_durable.journal.signed import FORMAT

target = Path(__file__).resolve().parents[1] / "tests" / "released" / f"format-{FORMAT}"
target.mkdir()
with tempfile.TemporaryDirectory() as root:
    shown = released.record(Lab(Path(root).resolve()), target / "mirror", FORMAT)
expected = {"python": list(sys.version_info[:2]), "stdout": [cell.stdout for cell in shown]}
(target / "expected.json").write_text(json.dumps(expected, indent=1) + "\n")
