"""Memory beyond the data, and 8 GB under a cap. Linux only."""

from dataclasses import replace

from benchmarks import notebooks
from benchmarks.measure import measure
from benchmarks.report import TARGETS, limit, megabytes, seconds, table, verdict
from benchmarks.tools import Durable, Plain
from benchmarks.work import MB, Step, Work

_HEADROOM = 256 * MB  # the limit counts threads' stacks and arenas, used or not
_GAUGE = """
def memory(field):
    with open('/proc/self/status') as status:
        return int(status.read().split(field)[1].split()[0]) * 1024
before = memory('VmRSS:')
"""
_CAP = """
import psutil, resource
cap = psutil.Process().memory_info().data + {}
resource.setrlimit(resource.RLIMIT_DATA, (cap, cap))
"""


def run(options):
    rows = []
    for work in _works(options):
        if options.wants(work.name):
            gauged = replace(work, setup=work.setup + _GAUGE, probe="memory('VmHWM:') - before", memory=0)
            plain, ours = measure(gauged, [Plain(), Durable()], options, 1)
            data = plain.run(_growth)
            rows.append(limit(work.name, "Recording", max(0, ours.run(_growth) - data), 64 * MB, megabytes))
            rows.append(limit("", "Restoring", max(0, ours.resume(_growth) - data), 64 * MB, megabytes))
    yield table("Peak memory beyond the plain kernel's", TARGETS, rows)
    yield table("Under a memory cap", ["Work", "Plain", "First run", "Resume", "Progress", "Verdict"], _capped(options))


def _growth(each):
    return each.probe


def _works(options):
    """Made with no large temporary, which would hide what recording needs."""
    count = options.size(64_000_000)

    def one(name, code, check, setup=notebooks.NUMPY):
        return Work(name, [Step(f"data = {code}"), Step("length = len(data)")], f"[length, float({check})]", setup)

    def numbers(shape, seed=0):
        return f"np.random.default_rng({seed}).random({shape})"

    columns = f"{{f'c{{n}}': {numbers(count // 8, 'n')} for n in range(8)}}"
    return [
        notebooks.array(options),
        notebooks.frame(options),
        one("A transposed array", f"{numbers((count // 64, 64))}.T", "data.sum()"),
        one("Every second item of an array", f"{numbers(count)}[::2]", "data.sum()"),
        one("A datetime64 array", f"np.arange({count}).view('M8[s]')", "data.view('i8').sum()"),
        one("A polars frame", f"pl.DataFrame({columns})", "data['c7'][-1]", f"{notebooks.NUMPY}, polars as pl"),
    ]


def _capped(options):
    count = options.size(8000) * MB // 8
    work = notebooks.array(options, 8000)
    work = replace(work, name=f"{work.name}, with {megabytes(_HEADROOM)} to spare", memory=0)
    if not options.wants(work.name):
        return []
    work = replace(work, setup=work.setup + _CAP.format(count * 8 + _HEADROOM))
    plain, ours = measure(work, [Plain(), Durable()], options, 1)
    waits = [(ours.first[0], ours.run() - plain.run()), (ours.resumed[0], ours.resume())]
    shown = all(each.lines("progress") for each, wait in waits if wait > 2)
    figures = map(seconds, [plain.run(), ours.run(), ours.resume()])
    return [[work.name, *figures, "shown" if ours.first[0].lines("progress") else "none", verdict(shown)]]
