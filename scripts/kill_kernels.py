"""SIGKILL a recording kernel at random moments, and check that no settled step is lost: kill_kernels.py [KILLS]"""

import sys
import tempfile
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))

from support.kills import kill_repeatedly
from support.lab import Lab

kills = int(sys.argv[1]) if len(sys.argv) > 1 else 500
with tempfile.TemporaryDirectory() as root:
    steps = kill_repeatedly(Lab(Path(root).resolve()), kills, seed=2)
print(f"{kills} kills; {steps} steps were acknowledged, none was lost, and no value was wrong")
