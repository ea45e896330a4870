"""Recorded calls, declared writes and checkpoints."""

from benchmarks import inside
from benchmarks.report import LINEAR, TARGETS, ratio, table, verdict


def run(options):
    groups = {"calls": _calls, "writes": _writes, "checkpoints": _checkpoints}
    rows = [row for name, rows_of in groups.items() if options.wants(name) for row in rows_of(options)]
    yield table("Inside a step", TARGETS, rows)


def _calls(options):
    few, many = inside.calls(options.size(100_000)), inside.calls(options.size(1_000_000))
    rate = many["recorded a second"]
    resumes = [each["calls"] / each["replayed a second"] for each in (many, few)]
    yield [f"{many['calls']:,} calls", "Recorded a second", f"{rate:,.0f}", "", "20,000", verdict(rate >= 20_000)]
    yield ratio("", "Resume", *resumes, "a tenth of it", LINEAR)


def _writes(options):
    found = inside.writes(options.size(1000))
    write, records = found["ms a write"] / 1000, found["ms for two records"] / 1000
    yield ratio("A declared write", "Each", write, records, "two synced records", 1)


def _checkpoints(options):
    found = inside.checkpoints(options.size(100), 20 * options.scale)
    name = f"A loop that changes {found['MB of state']} MB ten times a second"
    yield [name, "Checkpoints", f"{found['per cent']:.1f}%", "", "5%", verdict(found["per cent"] <= 5)]
