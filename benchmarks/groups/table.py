"""Four notebooks against their floors, and side by side with the peers."""

from statistics import median

from benchmarks import floors, notebooks, peers
from benchmarks.measure import Options, measure
from benchmarks.report import TARGETS, limit, megabytes, ratio, seconds, table, verdict
from benchmarks.tools import Durable, Plain
from benchmarks.work import MB

ADDED, RESUME, DISK = "Added to the first run", "Resume", "Disk"


def run(options):
    rivals = [peers.Cash(), peers.Marimo(), peers.Joblib()] if options.peers else []
    columns = "[data[name].to_numpy() for name in data]"
    raw = ("a raw write and fsync", "np.fromfile", "the data")
    cases = [
        (notebooks.tiny, Plain, None, None),
        (notebooks.array, lambda: floors.raw("[data]"), raw, (1.5, 1.2, 1.01)),
        (notebooks.frame, lambda: floors.raw(columns), raw, (4, 3.5, 1.05)),
        (notebooks.dicts, floors.pickled, ("pickle.dumps", "pickle.loads", "the pickle"), (3.5, 1.5, 1)),
    ]
    targets, beside = [], []
    for notebook, make_floor, names, most in cases:
        if not options.wants((work := notebook(options)).name):
            continue
        measure(work, [Plain(), Durable()], Options(), 1)  # warms the caches
        floor = make_floor()
        plain, ours, *theirs = measure(work, [floor, Durable(), *rivals], options, 3)
        added, resume, disk = _figures(ours, plain)
        if names:
            targets += [
                ratio(work.name, ADDED, added, median(floor.stores), names[0], most[0]),
                ratio("", RESUME, resume, median(floor.loads), names[1], most[1]),
                ratio("", DISK, disk, floor.size, names[2], most[2], megabytes),
            ]
        else:
            targets += [
                ratio(work.name, ADDED, added, plain.run(), "the plain run", 0.45),
                ratio("", RESUME, resume, plain.run(), "the plain run", 1.25),
                limit("", DISK, disk, MB, megabytes),
            ]
        if rivals:
            beside += _beside(work, plain, [ours, *theirs], round_trip_is_floor=not names)
    yield table("Against the floors", TARGETS, targets)
    header = ["Work", "Figure", "nb_durable", *(rival.title for rival in rivals), "Lead", "Target", "Verdict"]
    yield table("Beside the peers", header, beside)


def _figures(trials, plain):
    own_plain = [each.plain for each in trials.first if each.plain is not None]
    return trials.run() - (median(own_plain) if own_plain else plain.run()), trials.resume(), median(trials.disk)


def _beside(work, plain, trials, *, round_trip_is_floor):
    """The lead is over the better of cash-lib and marimo. joblib checks no inputs, so it is only shown."""
    added, resume, disk = zip(*(_figures(each, plain) for each in trials), strict=True)

    def lead(figures, *, judged=True):
        ours, best = figures[0], min(figures[1:3])
        shown = f"{best / ours:.1f} ×" if min(ours, best) > 0 else "within noise"
        return [shown, "2 ×", verdict(ours * 2 <= best)] if judged else [shown, "", ""]

    return [
        [f"{work.name} (plain kernel: {seconds(plain.run())})", ADDED, *map(seconds, added), *lead(added)],
        ["", RESUME, *map(seconds, resume), *lead(resume, judged=not round_trip_is_floor)],
        ["", DISK, *map(megabytes, disk), "", "", ""],
    ]
