"""The journal's fault sweeps in full: python scripts/journal_sweeps.py [--seed N] [SWEEP ...]"""

import argparse
import sys
import time
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parent.parent / "tests"))

from support import sweeps
from support.pruning_sweeps import SWEEPS

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("names", nargs="*", metavar="SWEEP", help=", ".join(sweep.__name__ for sweep in SWEEPS))
parser.add_argument("--seed", type=int, default=1)
options = parser.parse_args()

with sweeps.miniature():
    for sweep, (_, one_in) in SWEEPS.items():
        if sweep.__name__ in options.names or not options.names:
            start = time.monotonic()
            count = sweep(options.seed, one_in)
            print(f"{sweep.__name__:32}{count:8,} cases passed in {time.monotonic() - start:.0f} s", flush=True)
