"""The ways to take a notebook through a kernel: plain, and with nb_durable."""

import ast
import json
import subprocess
import sys
from datetime import datetime

from benchmarks.kernel import Kernel, Wrong
from benchmarks.work import Pass

LOAD = "%load_ext nb_durable"


class Plain:
    name = "plain kernel"
    python = sys.executable
    load = "pass"
    records = False
    allowance = float("inf")  # it gets no more rounds of a notebook once they have taken this many seconds

    def cell(self, number, step):
        return step.code

    def cells(self, work):
        return [self.cell(number, step) for number, step in enumerate(work.stamped)]

    def prepare(self, work, place):
        work.prepare(place)

    def store(self, place):
        return place.state

    def run(self, work, place):
        cells = self.cells(work)
        place.save([self.load, work.imports, *cells])
        with Kernel(self.python, place.work, place.env) as kernel:
            kernel.execute("pass")  # a kernel's first cell loads more of IPython
            load = kernel.execute(self.load)
            kernel.execute(work.imports)
            done = []
            for cell in cells:
                work.warm()
                done.append(kernel.execute(cell))
            self.settle(kernel, work)
            probe, made_by, value = kernel.evaluate(f"({work.probe}, made_by, {work.check})")
        seconds, printed = [cell.seconds for cell in done], sum(cell.printed for cell in done)
        said = [each for cell in (load, *done) for each in cell.said]
        return Pass(seconds, value, made_by != kernel.pid, load.seconds, printed, probe, said)

    def settle(self, kernel, work):
        """The steps are done, and the kernel will be killed."""

    def vouch(self, work, first, resumed):
        if first.replayed or not resumed.replayed:
            raise Wrong(f"{self.name} did not replay {work.name}")


class Reference(Plain):
    """Not timed: it gives the right value, of a notebook that reads no file."""

    allowance = 0

    def prepare(self, work, place):
        pass


class Loaded(Plain):
    name = "plain cells, extension loaded"
    load = LOAD


class Durable(Loaded):
    name = "nb_durable"
    records = True

    def cell(self, number, step):
        return f"%%step s{number} {step.options}\n{step.code}"

    def expected(self, work):
        return len(work.steps)

    def vouch(self, work, first, resumed):
        super().vouch(work, first, resumed)
        recorded, replayed = len(first.lines("recorded")), len(resumed.lines("replayed"))
        if not recorded == replayed == self.expected(work):
            why = [*first.lines("unrecorded"), *resumed.lines("recorded")][:5]
            raise Wrong(f"{self.name} recorded {recorded} and replayed {replayed} steps of {work.name}: {why}")


class Command(Durable):
    """`nb-durable run`. The last cell fails, which leaves the run to resume; nbclient times the cells."""

    name = "command line"
    allowance = 12

    def run(self, work, place):
        last = f"raise RuntimeError(repr(({work.check}, made_by != os.getpid())))"
        warm = f"__import__('numpy').ones({work.memory}, 'u1').size"
        place.save([work.imports, *(cell for step in self.cells(work) for cell in (warm, step)), warm, last])
        output = place.root / "output.ipynb"
        command = [sys.executable, "-m", "nb_durable", "run", place.notebook, "--output", output]
        ended = subprocess.run(command, env=place.env, capture_output=True, text=True)
        if ended.returncode != 1:
            raise Wrong(f"nb-durable run ended with {ended.returncode}:\n{ended.stderr}")
        cells = json.loads(output.read_bytes())["cells"][-2 * len(work.steps) - 1 :]
        errors = [each["evalue"] for each in cells[-1]["outputs"] if each["output_type"] == "error"]
        if not errors:
            raise Wrong(f"nb-durable run stopped early:\n{ended.stderr}")
        value, replayed = ast.literal_eval(errors[0])
        # From one cell's start to the next one's, so that the command's work between cells counts.
        starts = [datetime.fromisoformat(cell["metadata"]["execution"]["iopub.status.busy"]) for cell in cells]
        seconds = [(after - before).total_seconds() for before, after in zip(starts[::2], starts[1::2], strict=False)]
        said = [each for cell in cells for each in cell["outputs"] if "nb_durable" in each.get("metadata", {})]
        return Pass(seconds, value, replayed, said=said)
