"""Memory beyond the data, over many steps, and with 8 GB under a cap. Linux only."""

from dataclasses import replace

from benchmarks import notebooks
from benchmarks.groups.values import Auto
from benchmarks.measure import measure
from benchmarks.report import TARGETS, limit, megabytes, ratio, seconds, table, verdict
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
    yield table("Peak memory over many steps", TARGETS, [*_over_many_steps(options)])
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


def _over_many_steps(options):
    """The kernel's whole peak, and how much of its growth is left after a last step that is only `del data`."""
    count, length = options.size(25_000_000), options.size(200_000)
    sums = [f"data = np.ones({count})", *(f"data = data + {n}" for n in range(15)), "end = float(data[-1])"]
    rows = f"data = [{{'id': n, 'name': f'user{{n}}', 'score': n * 0.5}} for n in range({length})]"
    appends = [rows, *(f"data.append({{'id': {-n}}})" for n in range(50)), "end = data[-51:]"]
    for name, cells, target in [
        (f"15 steps of `data = data + n` on {megabytes(count * 8)}", sums, 1.6),
        (f"50 steps that each append to {length:,} dicts", appends, 2.5),
    ]:
        if not options.wants(name):
            continue
        probe = "memory('VmHWM:'), memory('VmRSS:') - before"
        work = Work(name, [*map(Step, [*cells, "del data"])], "end", notebooks.NUMPY + _GAUGE, f"({probe})")
        plain, *modes = measure(work, [Plain(), Durable(), Auto()], options, 1)
        for mode, ours in zip(["`%%step`", "Auto mode"], modes, strict=True):
            for what, each in [("recording", ours.first[0]), ("resuming", ours.resumed[0])]:
                yield ratio(name, f"{mode}, {what}", each.probe[0], plain.first[0].probe[0], "plain", target, megabytes)
                name = ""
        left = max(each.probe[1] for ours in modes for each in (*ours.first, *ours.resumed))
        yield limit("", "Left after `del`, at most", left, 32 * MB, megabytes)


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
