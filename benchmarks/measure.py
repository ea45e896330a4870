"""Takes a notebook through several tools in turn, checks every pass, and keeps the figures."""

import sys
import time
from dataclasses import dataclass, field
from statistics import median

from benchmarks.kernel import Wrong
from benchmarks.work import new_place, size_of


@dataclass(frozen=True)
class Options:
    scale: float = 1.0
    rounds: int | None = None
    only: str = ""
    peers: bool = True

    def size(self, full):
        return max(1, round(full * self.scale))

    def repeat(self, usual):
        return self.rounds or usual

    def wants(self, name):
        return self.only.lower() in name.lower()


@dataclass
class Trials:
    """One tool's passes through one notebook, an entry a round."""

    first: list = field(default_factory=list)
    resumed: list = field(default_factory=list)
    disk: list = field(default_factory=list)
    spent: float = 0.0

    def run(self, figure=lambda each: each.seconds):
        return median(map(figure, self.first))

    def resume(self, figure=lambda each: each.seconds):
        return median(map(figure, self.resumed))


def interleaved(entries, rounds):
    """Each entry once a round, and each round led by another one."""
    for number in range(rounds):
        lead = number % len(entries)
        yield from [*entries[lead:], *entries[:lead]]


def measure(work, tools, options, rounds, *, resume=True):
    """Trials in the order of the tools. The first tool is a plain one, and gives the value that all must give."""
    trials = {tool: Trials() for tool in tools}
    for tool in interleaved(tools, options.repeat(rounds)):
        began, found = time.perf_counter(), trials[tool]
        if found.spent > tool.allowance and not options.rounds:
            continue
        with new_place() as place:
            tool.prepare(work, place)
            passes = [tool.run(work, place)]
            found.first.append(passes[0])
            if tool.records and resume:
                found.disk.append(size_of(tool.store(place)))
                passes.append(tool.run(work, place))
                found.resumed.append(passes[1])
                tool.vouch(work, *passes)
        right = trials[tools[0]].first[0]
        for each in passes:
            if each.value != right.value:
                raise Wrong(f"{tool.name} gave {each.value!r} for {work.name}, not {right.value!r}")
        figures = " / ".join(f"{each.seconds:.3f}" for each in passes)
        found.spent += time.perf_counter() - began
        print(f"{work.name}, {tool.name}: {figures} s", file=sys.stderr)
    return list(trials.values())
