"""Kill other people's notebooks part-way, resume them, and compare with a plain run: public_notebooks.py NOTEBOOK...

Each is tried with every cell a step, and in auto mode. Cells that fail in a plain kernel are left out, and so is the
comparison of those whose output differs between two plain runs.
"""

import json
import re
import sys
import tempfile
from collections import Counter
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))

from support.lab import LOAD, Lab

SEED = "import random, numpy; random.seed(0); numpy.random.seed(0)"


def cells_of(path):
    sources = ("".join(cell["source"]) for cell in json.loads(path.read_text())["cells"] if cell["cell_type"] == "code")
    quick = (
        re.sub(r"%timeit ", "%timeit -n1 -r1 ", source).replace("default_rng()", "default_rng(0)") for source in sources
    )
    quick = (source.replace("'seaborn-", "'seaborn-v0_8-") for source in quick)  # as the styles are now called
    return [source for source in quick if re.search(r"^\s*[^#\s]", source, re.M)]


def lab_beside(path, folder):
    lab = Lab(Path(tempfile.mkdtemp(dir=folder)))
    for neighbour in path.parent.iterdir():
        if neighbour.suffix != ".ipynb":
            (lab.work / neighbour.name).symlink_to(neighbour.resolve())
    return lab


def plain_run(path, folder, cells):
    with lab_beside(path, folder).kernel() as kernel:
        return [kernel.execute(cell) for cell in [SEED, *cells]][1:]


def resumed_run(path, folder, cells, kill_after, *, auto):
    lab = lab_beside(path, folder)
    head = [LOAD + "\n%durable auto" * auto, SEED]
    notebook = head + [cell if auto else f"%%step\n{cell}" for cell in cells]
    lab.save(notebook)
    for some in (notebook[: len(head) + kill_after], notebook):
        with lab.kernel() as kernel:
            shown = kernel.run_all(some)
    return shown[len(head) :]


def check(path, folder):
    cells = cells_of(path)
    while (first := plain_run(path, folder, cells)) and any(each.error for each in first):
        cells = [cell for cell, shown in zip(cells, first, strict=True) if not shown.error]
    second, kill_after = plain_run(path, folder, cells), len(cells) * 4 // 5
    counts = Counter(settled=kill_after)
    for auto in (False, True):
        resumed = resumed_run(path, folder, cells, kill_after, auto=auto)
        counts["differ"] += len(cells) - len(resumed)
        for index, (cell, one, other, found) in enumerate(zip(cells, first, second, resumed, strict=False)):
            if found.error or one.summary() == other.summary() != found.summary():
                counts["differ"] += 1
                print(f"  differs{' in auto mode' * auto}: {cell[:200]!r}")
                print(f"    {one.summary()[:300]!r}\n    {found.summary()[:300]!r}")
            if not auto and index < kill_after:
                counts["replayed"] += (replayed := "replayed" in found.said.lower())
                if not replayed:
                    print(f"  executed: {cell[:80]!r}: {found.said}")
    print(f"{path.name}: {dict(counts)}", flush=True)
    return counts


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        total = sum((check(Path(name), scratch) for name in sys.argv[1:]), Counter())
    print(f"{total['replayed']} of {total['settled']} settled steps replayed; {total['differ']} cells differ")
    sys.exit(bool(total["differ"]))
