"""cash-lib, marimo and joblib, each set to store every step."""

import ast
import json
import subprocess
import textwrap
from dataclasses import replace

from benchmarks.environments import python_of, version_of
from benchmarks.kernel import Wrong
from benchmarks.tools import Plain
from benchmarks.work import Pass


class Peer(Plain):
    records = True
    allowance = 12

    def __init__(self):
        self.python = python_of(self.name)
        self.title = f"{self.name} {version_of(self.name)}"


class Cash(Peer):
    name = "cash-lib"
    load = "import cash\n%cash_on\n%cash_badge off"
    _COUNTS = "get_ipython().magics_manager.registry['CashMagics'].session.stats"

    def run(self, work, place):
        return super().run(replace(work, probe=f"dict({self._COUNTS})"), place)

    def settle(self, kernel, work):
        """It writes in the background. Waiting for that is not counted against it."""
        kernel.execute("%cash_off")
        kernel.execute("for queue in cash.backends._writes.all_pending_writes(): queue.wait_all()")

    def vouch(self, work, first, resumed):
        """It works a statement at a time, and always executes the one that notes the process."""
        if resumed.probe["statements_restored"] < len(work.steps):
            raise Wrong(f"cash-lib did not replay {work.name}: {resumed.probe}")


class Joblib(Peer):
    """Keyed by hand, with no check of a step's inputs."""

    name = "joblib"
    load = """
import joblib
executed = []
@joblib.Memory('../state', verbose=0).cache(ignore=['compute'])
def keep(key, compute):
    executed.append(key)
    return compute()
"""

    def cell(self, number, step):
        assignments = [line.split(" = ") for line in step.code.splitlines()]
        return "\n".join(f"{target} = keep({target!r}, lambda: {value})" for target, value in assignments)

    def run(self, work, place):
        return super().run(replace(work, probe="len(executed)"), place)

    def vouch(self, work, first, resumed):
        if resumed.probe:
            raise Wrong(f"joblib executed {resumed.probe} steps of {work.name} again")


_SCRIPT = """# /// script
# [tool.marimo.runtime]
# cache_cells = {cache}
# ///
import marimo

app = marimo.App()
{cells}

if __name__ == "__main__":
{imports}
    import json, time
    began = time.perf_counter()
    _, made = app.run()
    made = dict(made)
    took = time.perf_counter() - began
    print(json.dumps([took, repr(eval({check!r}, made)), made["made_by"] != os.getpid()]))
"""


class Marimo(Peer):
    """As a script, timed from inside. Its plain run is the same script with caching off."""

    name = "marimo"

    def store(self, place):
        return place.work / "__marimo__"

    def run(self, work, place):
        plain = None if self.store(place).exists() else self._script(work, place, "false").seconds
        return replace(self._script(work, place, "true"), plain=plain)

    def _script(self, work, place, cache):
        work = work.without_changes or work
        sources = [textwrap.indent(source, "    ") for source in (work.imports, *self.cells(work))]
        cells = "".join(f"\n\n@app.cell\ndef _():\n{source}\n    return\n" for source in sources)
        script = place.work / "notebook.py"
        script.write_text(_SCRIPT.format(cache=cache, cells=cells, imports=sources[0], check=work.check))
        work.warm()
        ended = subprocess.run([self.python, script], cwd=place.work, env=place.env, capture_output=True, text=True)
        if ended.returncode:
            raise Wrong(f"marimo failed on {work.name}:\n{ended.stderr}")
        took, value, replayed = json.loads(ended.stdout.splitlines()[-1])
        return Pass([took], ast.literal_eval(value), replayed)
