"""`%load_ext nb_durable` with nothing to resume."""

from benchmarks import notebooks
from benchmarks.measure import measure
from benchmarks.report import TARGETS, limit, table
from benchmarks.tools import Loaded, Plain


def run(options):
    _, loaded = measure(notebooks.tiny(options, 1), [Plain(), Loaded()], options, 5)
    took = loaded.run(lambda each: each.load)
    yield table("Loading the extension", TARGETS, [limit("`%load_ext nb_durable`", "Nothing to resume", took, 0.15)])
