"""Steps beside variables that they leave alone."""

from dataclasses import replace

from benchmarks import notebooks
from benchmarks.measure import measure
from benchmarks.report import TARGETS, ratio, table
from benchmarks.tools import Durable, Reference


class Beside(Durable):
    allowance = 15

    def __init__(self, name, cell):
        self.name, self._cell = f"beside {name}", cell

    def run(self, work, place):
        return super().run(replace(work, setup=f"{work.setup}\n{self._cell}"), place)


def run(options):
    work = replace(notebooks.tiny(options), setup=notebooks.NUMPY)
    names, gigabytes = options.size(10_000), 10 * options.scale
    crowds = [
        Beside(f"{names:,} names", f"globals().update({{f'other{{n}}': [n] for n in range({names})}})"),
        Beside(f"{gigabytes:g} GB", f"other = np.ones({options.size(1_250_000_000)})"),
    ]
    crowds = [crowd for crowd in crowds if options.wants(crowd.name)]
    _, alone, *crowded = measure(work, [Reference(), Durable(), *crowds], options, 3)
    rows = []
    for crowd, trials in zip(crowds, crowded, strict=True):
        rows.append(ratio(f"{work.name} {crowd.name}", "First run", trials.run(), alone.run(), "alone", 1.1))
        rows.append(ratio("", "Resume", trials.resume(), alone.resume(), "alone", 1.1))
    yield table("Variables that a step leaves alone", TARGETS, rows)
