"""Other kinds of value, through the magic, auto mode and the command line."""

from dataclasses import replace

from benchmarks.measure import measure
from benchmarks.report import megabytes, seconds, table
from benchmarks.tools import LOAD, Command, Durable, Plain
from benchmarks.work import MB, Step, Work

_IMPORTS = {
    "np": "import numpy as np",
    "pd": "import pandas as pd",
    "pl": "import polars as pl",
    "pa": "import pyarrow as pa",
    "torch": "import torch, torch._dynamo",
    "sparse": "from scipy import sparse",
    "ensemble": "from sklearn import ensemble",
    "plt": "import matplotlib.pyplot as plt",
}
_MODEL = """
torch.manual_seed(0)
net = torch.nn.Sequential(*(torch.nn.Linear({0}, {0}) for _ in range(8)))
optimizer = torch.optim.Adam(net.parameters())
net(torch.ones(1, {0})).sum().backward()
optimizer.step()
@ = net, optimizer
"""
_FIGURE = """
@, axes = plt.subplots(2, 2)
for ax in axes.flat:
    ax.plot(np.random.default_rng(0).random({0}).cumsum())
"""


def _kinds(options):
    """Code that makes `@`, and an expression that reads it."""
    size, random = options.size, "np.random.default_rng(0)"
    columns = f"{{f'c{{n}}': np.random.default_rng(n).random({size(2_000_000)}) for n in range(8)}}"
    words = f"[f'user number {{n}}' for n in range({size(1_000_000)})]"
    codes = f"{random}.integers(0, 100, {size(20_000_000)}, 'i1')"
    rows, cells = size(100_000), size(100_000) * 100
    matrix = f"{random}.random({cells}), np.arange({cells}) % 100, np.arange({rows + 1}) * 100"
    samples = f"{random}.random(({size(5000) + 9}, 4)), {random}.integers(0, 5, {size(5000) + 9})"
    return {
        "polars frame": (f"@ = pl.DataFrame({columns})", "@['c7'].max()"),
        "Arrow table": (f"@ = pa.table({columns})", "@['c7'][-1].as_py()"),
        "String column": (f"@ = pd.DataFrame({{'a': {words}}})", "@['a'].iloc[-1]"),
        "Object column": (f"@ = pd.DataFrame({{'a': {words}}}, dtype=object)", "@['a'].iloc[-1]"),
        "Categorical column": (
            f"@ = pd.DataFrame({{'a': pd.Categorical.from_codes({codes}, [f'k{{n}}' for n in range(100)])}})",
            "@['a'].iloc[-1]",
        ),
        "Datetime column": (
            f"@ = pd.DataFrame({{'a': pd.date_range('2020', periods={size(10_000_000)}, freq='s', tz='UTC')}})",
            "@['a'].iloc[-1]",
        ),
        "torch model and optimizer": (_MODEL.format(size(1024)), "@[1].state[@[0][7].bias]['exp_avg'][0].item()"),
        "Random forest": (
            f"@ = ensemble.RandomForestClassifier(50, max_features=1, random_state=0).fit({samples})",
            "@.estimators_[-1].tree_.threshold.sum()",
        ),
        "Sparse matrix": (f"@ = sparse.csr_array(({matrix}))", "@.data[-1]"),
        "List of strings": (f"@ = {words}", "@[-1]"),
        "Large bytes": (f"@ = {random}.bytes({size(128_000_000)})", "@[-9:]"),
        "Many small arrays": (f"@ = [np.full(16, n) for n in range({size(100_000)})]", "@[-1].sum()"),
        "Figure": (_FIGURE.format(size(20_000)), "@.axes[3].lines[0].get_ydata()[-1]"),
    }


def _makes(step):
    return not step.code.startswith("read")


class Auto(Durable):
    """Auto mode replays only slow cells, so each cell that makes a value sleeps, and the sleep is taken off."""

    name = "auto mode"
    load = f"{LOAD}\n%durable auto"
    pause = 1.0
    allowance = 12

    def cell(self, number, step):
        return f"__import__('time').sleep({self.pause})\n{step.code}" if _makes(step) else step.code

    def run(self, work, place):
        done = super().run(work, place)
        pauses = [self.pause if _makes(step) and not done.replayed else 0 for step in work.steps]
        return replace(done, steps=[took - pause for took, pause in zip(done.steps, pauses, strict=True)])

    def expected(self, work):
        return sum(map(_makes, work.steps))


def run(options):
    kinds = {name: kind for name, kind in _kinds(options).items() if options.wants(name)}
    steps = [Step("first = True")]
    for number, (make, read) in enumerate(kinds.values()):
        name = f"value{number}"
        steps += [Step(make.strip().replace("@", name)), Step(f"read{number} = str({read.replace('@', name)})")]
    code = "\n".join(step.code for step in steps)
    setup = "\n".join(line for name, line in _IMPORTS.items() if f"{name}." in code)
    check = f"[{', '.join(f'str({read})'.replace('@', f'value{n}') for n, (_, read) in enumerate(kinds.values()))}]"
    pickled = ", ".join(f"len(__import__('pickle').dumps(value{number}, 5))" for number in range(len(kinds)))
    work = Work("Other values", steps, check, setup, f"[{pickled}]", memory=options.size(400 * MB))
    tools = [Plain(), Durable(), Auto(), Command()]
    plain, *others = measure(work, tools, options, 3)
    rows = []
    for number, name in enumerate(kinds):

        def pair(each, at=2 * number + 1):
            return sum(each.steps[at : at + 2])

        figures = [f"{seconds(each.run(pair) - plain.run(pair))} / {seconds(each.resume(pair))}" for each in others]
        rows.append([name, megabytes(plain.first[0].probe[number]), seconds(plain.run(pair)), *figures])
    header = ["Value", "Pickled", "Plain kernel", "`%%step`", "Auto mode", "`nb-durable run`"]
    yield table("A step that makes a value and one that reads it: added to the first run / resume", header, rows)
