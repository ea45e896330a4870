import json
import shutil
import sys
from pathlib import Path

import pytest
from support import released


@pytest.mark.parametrize("folder", sorted((Path(__file__).parent / "released").iterdir()), ids=lambda path: path.name)
def test_what_a_release_stored_still_replays(folder, lab):
    expected = json.loads((folder / "expected.json").read_text())
    (lab.work / "go").touch()
    # Another version of a library, or of Python, is a changed input; the record must load all the same.
    kept = ["libraries"] if list(sys.version_info[:2]) == expected["python"] else ["values", "libraries", "wrapped", "inside"]
    mirror = shutil.copytree(folder / "mirror", lab.root / "mirror")
    shown = released.run(lab, mirror, "\n".join(f"%durable keep {name}" for name in kept))
    assert [cell.stdout for cell in shown] == expected["stdout"], [cell.said + cell.error for cell in shown]
