"""Run the random notebooks of the test suite for longer: random_notebooks.py [COUNT [FIRST_SEED]]."""

import sys
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))

from support.random_notebooks import check


def main(count=10_000, first=0):
    replayed = failed = 0
    for seed in range(first, first + count):
        try:
            replayed += check(seed)
        except AssertionError as error:
            failed += 1
            print(error, end="\n\n", flush=True)
    print(f"{count} notebooks, {failed} failed; {replayed} steps replayed")
    return bool(failed)


if __name__ == "__main__":
    sys.exit(main(*map(int, sys.argv[1:])))
