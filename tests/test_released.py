import json
import shutil
import sys
from pathlib import Path

import pytest
from support import released


@pytest.mark.parametrize("folder", sorted((Path(__file__).parent / "released").iterdir()), ids=lambda path: path.name)
def test_what_a_release_stored_still_replays(folder, lab):
    expected = json.loads((folder / "expected.json").read_text())
    version = int(folder.name.removeprefix("format-"))
    mirror = shutil.copytree(folder / "mirror", lab.root / "mirror")
    if list(sys.version_info[:2]) != expected["python"]:
        assert "compiled by Python" in released.replay(lab, mirror, version, keep="values")[1].error
        return
    # Another version of a library is a changed input; the record must load all the same.
    shown = released.replay(lab, mirror, version, keep="libraries")
    assert [cell.stdout for cell in shown] == expected["stdout"], [cell.said + cell.error for cell in shown]
