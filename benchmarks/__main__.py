"""Prints the figures as Markdown on stdout, and each pass as it ends on stderr."""

import argparse
import sys
import time
from importlib import import_module

from benchmarks.kernel import Wrong
from benchmarks.measure import Options
from benchmarks.report import machine

NAMES = "table memory bystanders overhead load growth values command inside progress results"
GROUPS = {name: import_module(f"benchmarks.groups.{name}") for name in NAMES.split()}


def parse(arguments):
    listing = "\n".join(f"  {name:12}{group.__doc__}" for name, group in GROUPS.items())
    parser = argparse.ArgumentParser(
        "python -m benchmarks",
        description=__doc__,
        epilog=f"groups:\n{listing}",
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("groups", nargs="*", metavar="GROUP", help="all of them, unless some are named")
    parser.add_argument("--only", default="", metavar="TEXT", help="just the rows whose name has this text")
    parser.add_argument("--rounds", type=int, metavar="N", help="in place of each group's own number")
    parser.add_argument("--scale", type=float, default=1.0, help="multiplies every size; the targets are for 1")
    parser.add_argument("--no-peers", dest="peers", action="store_false", help="install and run no other tool")
    given = vars(parser.parse_args(arguments))
    if unknown := [name for name in given["groups"] if name not in GROUPS]:
        parser.error(f"there is no group {unknown[0]!r}. Use one of {', '.join(GROUPS)}.")
    if not given["scale"] > 0 or (given["rounds"] is not None and given["rounds"] < 1):
        parser.error("--scale and --rounds must be above 0.")
    return given.pop("groups") or list(GROUPS), Options(**given)


def main(arguments=None):
    """A missed target is a figure like any other. A wrong value or a step that did not replay fails the command."""
    names, options = parse(arguments)
    print(machine(), flush=True)
    failed = False
    for name in names:
        began = time.perf_counter()
        try:
            for text in filter(None, GROUPS[name].run(options)):
                print(text, flush=True)
        except Wrong as wrong:
            failed = True
            print(f"**The group {name} failed:** {wrong}\n", flush=True)
        print(f"The group {name} took {time.perf_counter() - began:.0f} s.", file=sys.stderr)
    return int(failed)


if __name__ == "__main__":
    sys.exit(main())
