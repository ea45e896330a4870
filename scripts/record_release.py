"""Record the run that later releases must replay: record_release.py tests/released/NAME"""

import json
import sys
import tempfile
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))

from support import released
from support.lab import Lab

target = Path(sys.argv[1]).resolve()
target.mkdir()
with tempfile.TemporaryDirectory() as root:
    shown = released.run(Lab(Path(root).resolve()), target / "mirror")
assert "not yet" in shown[-2].error, shown[-2]
expected = {"python": list(sys.version_info[:2]), "stdout": [cell.stdout for cell in shown]}
(target / "expected.json").write_text(json.dumps(expected, indent=1) + "\n")
