"""Fuzz the journal's parsers: python scripts/journal_fuzz.py [--minutes 10] [--seed N]"""

import argparse
import sys
import time
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parent.parent / "tests"))

from support.fuzzing import fuzz

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--minutes", type=float, default=10)
parser.add_argument("--seed", type=int, default=1)
options = parser.parse_args()

deadline = time.monotonic() + 60 * options.minutes
outcomes = fuzz(options.seed, lambda _: time.monotonic() < deadline)
for outcome, count in [*sorted(outcomes.items()), ("in all", outcomes.total())]:
    print(f"{outcome:20}{count:10,}")
