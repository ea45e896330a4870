import time
from dataclasses import dataclass, field

import pytest

from nb_durable.analysis.cells import Options
from nb_durable.runs.model import Step, StepResult
from nb_durable.runs.recording import Recording
from nb_durable.runs.records import Status
from nb_durable.validity.check import Present
from nb_durable.validity.verdict import Judge


@dataclass
class World:
    """Stands for the versions of files, and says what else is the case."""

    facts: Recording = field(default_factory=Recording)
    different: tuple = ()
    missing: str | None = None
    used: bool = True
    age: float = 90.0
    workspace = "/work"

    def changed(self, inputs, seq):
        return list(self.different)

    def is_as_left(self, result, path, version):
        return path != self.missing


def settled(outcome=Status.COMPLETED, owes=False, **facts):
    step = Step("a", "a", "", **facts)
    step.results.append(StepResult(2, step, "code", outcome, "blob", 0, 10, 1, 1, owes=owes))
    return step


GENERATOR, ELSEWHERE = Recording(live={"g": "a generator"}), Recording(machine="there")
PUSHED = {"marks": ["ran `git push`"], "marked_in": 1}


@pytest.mark.parametrize(
    ("step", "options", "world", "line"),
    [
        (settled(), {}, World(), "✓ settled"),
        (settled(owes=True), {}, World(), "↻ only its deferred"),
        (Step("a", "a", ""), {}, World(), "▶ not run yet"),
        (settled(), {"ttl": 60}, World(), "▶ its record is too old"),
        (settled(), {"ttl": 600}, World(age=-50.0), "▶ its record is dated in the future"),
        (settled(Status.STOPPED), {}, World(), "▶ it was interrupted"),
        (settled(), {"ttl": 600}, World(), "✓"),
        (settled(), {"watch": ("*.csv",)}, World(), "▶ *.csv is newly watched"),
        (settled(), {}, World(different=["var:x", "file:/work/a.csv"]), "▶ `x` and a.csv changed"),
        (
            settled(),
            {},
            World(Recording(wrote={"/work/out.csv": "1"}), missing="/work/out.csv"),
            "▶ out.csv is not as the run left it",
        ),
        (
            settled(keep={"code": "code"}),
            {},
            World(different=["var:x"]),
            "✓ kept, although `x` changed",
        ),
        (settled(owes=True, keep={"code": "code"}), {}, World(different=["var:x"]), "↻ kept, although"),
        (settled(Status.FAILED), {}, World(), "▶ it failed"),
        (settled(Status.FAILED), {"allow_fail": True}, World(), "✓"),
        (settled(), {}, World(GENERATOR), "▶ `g` is a generator"),
        (settled(), {}, World(GENERATOR, used=False), "✓"),
        (settled(), {"drop": ("g",)}, World(GENERATOR), "✓"),
        (settled(), {}, World(Recording(dropped=["g"])), "▶ `g` was not recorded"),
        (settled(), {}, World(Recording(installs=True)), "▶ install commands"),
        (settled(), {}, World(ELSEWHERE), "▶ it ran commands on another machine"),
        (settled(), {"read_only": True}, World(ELSEWHERE), "✓"),
        (settled(**PUSHED), {}, World(), "✓"),
        (settled(**PUSHED), {}, World(different=["var:x"]), "⚠ `x` changed, and it ran `git push`"),
        (settled(**PUSHED, allowed=True), {}, World(different=["var:x"]), "▶"),
        (settled(**PUSHED), {"read_only": True}, World(different=["var:x"]), "▶"),
        (settled(marks=["x"], marked_in=2), {}, World(different=["var:x"]), "▶"),
    ],
)
def test_each_verdict_has_its_reason(step, options, world, line):
    for result in step.results:
        result.finished = time.time() - world.age
    present, needed = Present(world, "code", options.get("ttl")), lambda names: names[0] if world.used else None
    verdict = Judge(step, Options(**options), present, 2, lambda blob: world.facts, needed).decide()
    assert f"{verdict.action.value} {verdict.explain(step)}".startswith(line)
