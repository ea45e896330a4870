"""Run the random notebooks of the test suite for longer: random_notebooks.py [--slow] [COUNT [FIRST_SEED]].

With --slow, they are the ones with slow statements and loops, and the faults come inside those.
"""

import sys
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))

from support import random_notebooks, slow_notebooks


def main(count=10_000, first=0, *, slow):
    if slow:
        slow_notebooks.warm_up()
    check, tally, failed = (slow_notebooks if slow else random_notebooks).check, 0, 0
    for seed in range(first, first + count):
        try:
            tally += check(seed)
        except AssertionError as error:
            failed += 1
            print(error, end="\n\n", flush=True)
    print(f"{count} notebooks, {failed} failed; {tally} {'ran to their end' if slow else 'steps replayed'}")
    return bool(failed)


if __name__ == "__main__":
    numbers = [int(each) for each in sys.argv[1:] if each != "--slow"]
    sys.exit(main(*numbers, slow="--slow" in sys.argv))
