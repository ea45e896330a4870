"""Ten times the size, and the plan of a long notebook."""

import time
from dataclasses import replace

from benchmarks import notebooks
from benchmarks.kernel import Wrong
from benchmarks.measure import measure
from benchmarks.report import LINEAR, TARGETS, limit, ratio, table
from benchmarks.tools import Durable, Reference
from benchmarks.work import Step, Work
from nb_durable.journal import Store
from nb_durable.settings import Settings


def steps(options):
    return notebooks.tiny(options, 2000)


def array(options):
    return notebooks.array(options, 5000)


def output(options):
    lines = options.size(1_000_000)
    step = Step(f"for n in range({lines}):\n    print(f'{{n:9}} ' + 'loss 0.25 ' * 8 + 'converged')")
    return Work(f"{lines / 10_000:g} MB of output", [step], "n")


def folder(options):
    count = options.size(100_000)

    def prepare(place):
        for number in range(count):
            path = place.work / "data" / str(number // 1000) / f"{number}.txt"
            if not number % 1000:
                path.parent.mkdir(parents=True)
            path.write_text(str(number))

    step = Step("seen = True", options="--watch data")
    return Work(f"A watched folder of {count:,} files", [step], "seen", prepare=prepare)


def runs(options):
    count = options.size(1000)

    def prepare(place):
        store, first = Store(Settings(place.state)), {"type": "created", "at": time.time(), "args": {}}
        for number in range(count):
            store.create(place.work, str(place.work / f"other{number}.ipynb"), {}, first).close()

    return Work(f"{count:,} runs in the state dir", [Step("joined = True")], "joined", prepare=prepare)


def run(options):
    rows, plans = [], []
    for notebook in (steps, array, output, folder, runs):
        if not options.wants((work := notebook(options)).name):
            continue
        small = _measured(notebook(replace(options, scale=options.scale / 10)), options, 3)
        large = _measured(work, options, 1)
        rows.append(ratio(work.name, "First run", large.run(_all), small.run(_all), "a tenth of it", LINEAR))
        rows.append(ratio("", "Resume", large.resume(_all), small.resume(_all), "a tenth of it", LINEAR))
        if notebook is steps:
            if not large.resumed[0].lines("plan"):
                raise Wrong("loading the extension showed no plan")
            took = large.resume(lambda each: each.load) - large.run(lambda each: each.load)
            plans.append(limit(work.name, "Added to `%load_ext` by the plan", took, 0.5))
    yield table("Ten times the size", TARGETS, rows)
    yield table("The plan", TARGETS, plans)


def _all(each):
    return each.load + each.seconds


def _measured(work, options, rounds):
    plain, ours = measure(work, [Reference(), Durable()], options, rounds)
    if {each.printed for each in ours.first} != {plain.first[0].printed}:
        raise Wrong(f"{work.name} printed something else in a step")
    return ours
