"""Make steps of the examples in installed libraries' docstrings, kill, resume, and compare with two plain runs.

It needs Linux and `bwrap`. The exit status is 1 if an example differs, or ran again without having said that it would.
"""

import argparse
import json
import sys
import time
from collections import Counter
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))

from support.docstrings.examples import LIBRARIES
from support.docstrings.sweep import FAULTS, LEFT_OUT, ROOT, Library, Outcome, sample


def parse_arguments():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("libraries", nargs="*", default=list(LIBRARIES), help="any that are installed, or `stdlib`")
    parser.add_argument("--count", type=int, default=2000, help="how many examples to compare, in all")
    parser.add_argument("--seed", type=int, default=0, help="picks the examples, and where each is killed")
    parser.add_argument("--failed", action="store_true", help="only those that failed last time, with their seed")
    parser.add_argument("--failures", type=Path, default=ROOT / "build" / "docstring_failures.json", help="their list")
    parser.add_argument("--verbose", action="store_true", help="show the code of failures, and why others are apart")
    return parser.parse_args()


def show(finding, verbose):
    if finding.outcome in FAULTS or (verbose and finding.outcome is not Outcome.SAME):
        print(f"{finding.outcome}: {finding.name}: {finding.detail}", flush=True)
    if finding.outcome in FAULTS and verbose:
        for number, cell in enumerate(finding.cells):
            print(f"  {number:2}", cell.strip().replace("\n", "\n     "))


def summary(counts):
    return ", ".join(f"{counts[outcome]} {outcome}" for outcome in Outcome if counts[outcome])


def main(options):
    earlier = json.loads(options.failures.read_text()) if options.failed else None
    seed = earlier["seed"] if earlier else options.seed
    libraries = [name for name in options.libraries if not earlier or earlier["names"].get(name)]
    failures, total = {"seed": seed, "names": earlier["names"] if earlier else {}}, Counter()
    options.failures.parent.mkdir(exist_ok=True)
    for position, name in enumerate(libraries):
        began, counts, failed = time.monotonic(), Counter(), []
        compared = total.total() - sum(total[outcome] for outcome in LEFT_OUT)
        with Library(name) as library:
            if earlier:
                findings = (library.check({each: library.examples[each]}, seed)[0] for each in earlier["names"][name])
            else:
                findings = sample(library, seed, (options.count - compared) // (len(libraries) - position))
            for finding in findings:
                show(finding, options.verbose)
                counts[finding.outcome] += 1
                failed += [finding.name] * (finding.outcome in FAULTS)
        failures["names"][name] = failed
        options.failures.write_text(json.dumps(failures, indent=1))
        print(f"{name}, of {len(library.examples)}: {summary(counts)} ({time.monotonic() - began:.0f} s)", flush=True)
        total += counts
    print(f"In all: {summary(total)}")
    return any(total[outcome] for outcome in FAULTS)


if __name__ == "__main__":
    sys.exit(main(parse_arguments()))
