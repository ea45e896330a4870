"""The user's own code, in steps and in plain cells."""

from benchmarks.measure import measure
from benchmarks.report import seconds, table, verdict
from benchmarks.tools import Durable, Loaded, Plain
from benchmarks.work import Step, Work

_SETUP = """
import copy, pathlib, time
def tree(count):
    return [{'id': n, 'tags': [n, str(n)]} for n in range(count)]
"""


def _bodies(options):
    size = options.size
    files = f"for n in range({size(5000)}):\n    with open(f'{{}}/{{{{n}}}}.txt', '{{}}') as file:\n        {{}}"
    return {
        "A hot loop": f"total = 0\nfor n in range({size(3_000_000)}):\n    total += n * n % 7",
        "deepcopy": f"for n in range(40):\n    copied = len(copy.deepcopy(tree({size(1500)})))",
        "Heavy printing": f"for n in range({size(100_000)}):\n    print('line', n)",
        "Reading many small files": files.format("in", "r", "text = file.read()"),
        "Writing many small files": files.format("out", "w", "file.write(str(n))"),
        "Imports": "import pandas, scipy.stats" if options.scale >= 1 else "import email.mime.text",
    }


def run(options):
    def prepare(place):
        for folder in ("in", "out"):
            (place.work / folder).mkdir()
        for number in range(options.size(5000)):
            (place.work / "in" / f"{number}.txt").write_text(str(number))

    bodies = {name: body for name, body in _bodies(options).items() if options.wants(name)}
    timed = "began = time.perf_counter()\n{}\ntook{} = time.perf_counter() - began"
    steps = [Step("pass"), *(Step(timed.format(body, number)) for number, body in enumerate(bodies.values()))]
    probe = f"[{', '.join(f'took{number}' for number in range(len(bodies)))}]"
    check = "[globals().get(name) for name in ('total', 'copied', 'text')] + [len(os.listdir('out'))]"
    work = Work("The user's own code", steps, check, _SETUP, probe, prepare)
    plain, loaded, stepped = measure(work, [Plain(), Loaded(), Durable()], options, 5, resume=False)
    rows = []
    for number, name in enumerate(bodies):
        own = [trials.run(lambda each, at=number: each.probe[at]) for trials in (plain, loaded, stepped)]
        whole = [trials.run(lambda each, at=number + 1: each.steps[at]) for trials in (plain, stepped)]
        shares = [figure / own[0] - 1 for figure in own[1:]]
        after = (whole[1] - own[2]) - (whole[0] - own[0])
        changes = [f"{share:+.1%}" for share in shares]
        rows.append([name, seconds(own[0]), *changes, "+3%", verdict(max(shares) <= 0.03), seconds(after)])
    header = ["Code", "Plain kernel", "In a plain cell", "In a step", "Target", "Verdict", "Recording the step"]
    yield table("The user's own code", header, rows)
