"""The notebooks that several groups use. Each takes the options, for its size."""

from dataclasses import replace
from itertools import pairwise

from benchmarks.work import Step, Work

NUMPY, PANDAS = "import numpy as np", "import numpy as np\nimport pandas as pd"


def tiny(options, count=200):
    count = options.size(count)
    steps = [Step("x0 = 0"), *(Step(f"x{n} = x{n - 1} + {n}") for n in range(1, count))]
    return Work(f"{count:,} tiny steps", steps, f"[{', '.join(f'x{n}' for n in range(count))}]")


def array(options, megabytes=512):
    count = options.size(megabytes * 125_000)
    step = Step(f"data = np.random.default_rng(0).random({count})")
    return Work(f"One {count * 8 / 1e6:,.0f} MB array", [step], "float(data.sum())", NUMPY, memory=count * 18)


def frame(options):
    rows = options.size(2_000_000)
    make = f"pd.DataFrame({{f'c{{n}}': np.random.default_rng(n).random({rows}) for n in range(5)}}, copy=False)"
    steps = [Step(f"data['n{n}'] = data['c0'] * {n + 1} + data['c1']") for n in range(10)]
    names = [*(f"data{n}" for n in range(10)), "data"]
    copies = [
        Step(f"{new} = {old}.assign(n{n}={old}['c0'] * {n + 1} + {old}['c1'])")
        for n, (old, new) in enumerate(pairwise(names))
    ]
    name = f"A frame of {rows:,} rows, then 10 steps that each add a column"
    check = "{name: float(data[name].sum()) for name in data}"
    work = Work(name, [Step(f"data = {make}"), *steps], check, PANDAS, memory=rows * 300)
    return replace(work, without_changes=replace(work, steps=[Step(f"data0 = {make}"), *copies]))


def dicts(options):
    count = options.size(1_000_000)
    steps = [Step(f"data = [{{'id': n, 'name': f'user{{n}}', 'score': n * 0.5}} for n in range({count})]")]
    steps += [Step(f"total{n} = sum(row['id'] % {n + 2} for row in data)") for n in range(10)]
    check = f"[len(data), data[-1], sum(row['score'] for row in data), {', '.join(f'total{n}' for n in range(10))}]"
    return Work(f"{count:,} small dicts, then 10 steps that only read them", steps, check, memory=count * 500)
