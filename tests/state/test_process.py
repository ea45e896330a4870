import decimal
import locale
import logging
import os
import pickle
import random
import subprocess
import sys
import textwrap
import time
import warnings
from importlib.metadata import version

import cloudpickle
import matplotlib as mpl
import numpy as np
import pandas as pd
import polars as pl
import pytest
import seaborn as sns
import sklearn
import torch

from nb_durable.errors import DurableError
from nb_durable.state.process.tracker import Process


@pytest.fixture
def process(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    process = Process(repr)
    start = process.baseline()
    for scramble in random.seed, np.random.seed, torch.seed:
        scramble()
    yield process
    start.undo()
    process.close()


def record(process, body, libraries=()):
    """Execute a body and take it back. Gives its inputs, and its changes as a record would return them."""
    baseline = process.baseline()
    body()
    found = baseline.inputs(libraries), pickle.loads(cloudpickle.dumps(baseline.changes()))
    baseline.undo()
    return found


def holds(process, inputs):
    return all(process.token(key) == token for key, token in inputs.items())


def in_a_fresh_process(source, *arguments):
    start = "import pickle, sys\nfrom nb_durable.state.process.tracker import Process\n"
    done = subprocess.run([sys.executable, "-c", start + textwrap.dedent(source), *arguments], capture_output=True)
    assert done.returncode == 0, done.stderr.decode()
    return done.stdout.decode().strip()


@pytest.mark.parametrize(
    ("change", "look"),
    [
        ("os.makedirs('sub', exist_ok=True); os.chdir('sub')", "os.getcwd()"),
        ("os.environ['NBD_MODE'] = 'é'", "os.environ.get('NBD_MODE')"),
        ("del os.environ['PATH']", "os.environ.get('PATH')"),
        ("sys.path.insert(0, 'a'); sys.path.append('b'); del sys.path[2]", "sys.path[:]"),
        ("warnings.filterwarnings('error', 'odd', FutureWarning)", "warnings.filters[:]"),
        ("sys.setrecursionlimit(4321)", "sys.getrecursionlimit()"),
        ("locale.setlocale(locale.LC_TIME, 'C.UTF-8')", "locale.setlocale(locale.LC_ALL)"),
        ("os.environ['TZ'] = 'XYZ-5'; time.tzset()", "time.localtime(0)"),
        ("logging.getLogger('a.b').setLevel(5)", "logging.getLogger('a.b.c').isEnabledFor(5)"),
        ("logging.getLogger('a').propagate = False", "logging.getLogger('a').propagate"),
        ("logging.disable()", "logging.root.isEnabledFor(50)"),
        ("decimal.setcontext(decimal.Context(prec=3, traps=[]))", "str(decimal.Decimal(1) / 3)"),
        ("np.set_printoptions(formatter={'float': lambda x: 'x'})", "str(np.ones(1))"),
        ("np.seterr(all='raise')", "np.geterr()"),
        ("pd.options.display.float_format = '{:.1f}'.format", "str(pd.Series([0.123]))"),
        ("mpl.style.use('ggplot')", "repr(mpl.rcParams)"),
        ("mpl.rcParams['font.serif'].insert(0, 'X')", "mpl.rcParams['font.serif'][:]"),
        ("sns.set_theme()", "mpl.colors.to_hex('b'), mpl.colors.to_hex('C1')"),
        ("mpl.colormaps.register(mpl.colormaps['jet'], name='mine')", "'mine' in mpl.colormaps"),
        ("sklearn.set_config(transform_output='pandas')", "sklearn.get_config()"),
        ("pl.Config.set_tbl_rows(1); pl.Config.set_float_precision(1)", "str(pl.Series([0.123] * 5))"),
        ("torch.set_default_dtype(torch.float64); torch.set_printoptions(1)", "str(torch.ones(1) / 3)"),
        ("torch.set_grad_enabled(False)", "torch.is_grad_enabled()"),
    ],
)
def test_a_setting_is_undone_and_applied_again(process, change, look):
    names = dict(globals(), decimal=decimal, locale=locale, mpl=mpl, pl=pl, sklearn=sklearn, sns=sns, time=time)
    old, new = eval(look, names), []
    _, changes = record(process, lambda: (exec(change, names), new.append(eval(look, names))))
    assert eval(look, names) == old != new[0]
    undo = process.apply(changes)
    assert eval(look, names) == new[0]
    undo()
    assert eval(look, names) == old


def test_a_step_that_sets_nothing_changes_nothing(process):
    inputs, changes = record(process, lambda: pd.DataFrame({"a": [1]}).describe(), ["pandas", "json"])
    assert changes == {}
    assert set(inputs) == {"python:", "lib:pandas", "setting:cwd", "setting:decimal", "setting:pandas", "setting:numpy"}


def test_only_the_parts_that_a_step_changed_are_applied(process):
    _, changes = record(process, lambda: (pd.set_option("display.max_rows", 3), sys.path.append("late")))
    pd.set_option("display.precision", 2)
    sys.path.append("early")
    process.apply(changes)
    assert (pd.options.display.max_rows, pd.options.display.precision, sys.path[-2:]) == (3, 2, ["early", "late"])


def test_setting_the_value_that_was_there_counts(process):
    def configure(mode, level, action):
        os.environ["NBD_MODE"] = mode
        logging.getLogger("job").setLevel(level)
        warnings.simplefilter(action)

    configure("fast", 10, "ignore")
    _, changes = record(process, lambda: configure("fast", 10, "ignore"))
    configure("slow", 20, "error")
    process.apply(changes)
    assert (os.environ["NBD_MODE"], logging.getLogger("job").level, warnings.filters[0][0]) == ("fast", 10, "ignore")


def test_a_variable_that_is_set_and_put_back_is_no_change(process):
    def briefly():
        with pytest.MonkeyPatch.context() as patch:
            patch.setenv("PATH", "nothing")

    assert record(process, briefly)[1] == {}


def test_drawing_through_another_library_depends_on_the_style(process):
    inputs, _ = record(process, lambda: mpl.figure.Figure())
    assert holds(process, inputs)
    mpl.rcParams["lines.linewidth"] = 9
    assert not holds(process, inputs)


def test_the_working_folder_moves_with_the_workspace(process, tmp_path):
    (tmp_path / "sub").mkdir()
    (tmp_path / "elsewhere/sub").mkdir(parents=True)
    inputs, changes = record(process, lambda: os.chdir("sub"))
    os.chdir("elsewhere")
    assert not holds(process, inputs)
    moved = Process(repr)
    assert holds(moved, inputs)
    moved.apply(changes)
    moved.close()
    assert os.getcwd() == str(tmp_path / "elsewhere/sub")


def test_changes_are_applied_all_or_none(process):
    with pytest.raises(pd.errors.OptionError):
        process.apply({"setting:os.environ": {"NBD_MODE": "x"}, "setting:pandas": {"no.such.option": 1}})
    assert "NBD_MODE" not in os.environ


def test_a_step_that_sets_a_level_which_an_import_gave_still_holds(process):
    (logger := logging.getLogger("set_by_its_import")).level = logging.WARNING
    inputs, _ = record(process, lambda: logger.setLevel(logging.ERROR), ["logging"])
    assert holds(process, inputs)


@pytest.fixture(params=["random", "numpy.random", "torch"])
def stream(request):
    """A stream's key, and its functions to seed, draw, get the state and set it."""
    module = sys.modules[request.param]
    names = {
        "random": ("seed", "random", "getstate", "setstate"),
        "numpy.random": ("seed", "rand", "get_state", "set_state"),
        "torch": ("manual_seed", "rand", "get_rng_state", "set_rng_state"),
    }[request.param]
    seed, draw, get, put = (lambda *args, name=name: getattr(module, name)(*args) for name in names)
    return f"stream:{request.param}", seed, (lambda: draw(1)) if module is torch else draw, get, put


def test_a_seeded_stream_is_an_input_and_goes_on(process, stream):
    _, seed, draw, _, _ = stream
    seed(1)
    expected = [draw(), draw()]
    seed(1)
    inputs, changes = record(process, draw)
    assert holds(process, inputs)
    seed(2)
    assert not holds(process, inputs)
    process.apply(changes)
    assert draw() == expected[1]


def test_a_stream_is_no_input_of_a_step_that_seeds_it_first(process, stream):
    key, seed, draw, _, _ = stream
    seed(1)
    assert key not in record(process, lambda: (seed(1), draw()))[0]
    assert key in record(process, lambda: seed(1))[1]
    assert key in record(process, lambda: (draw(), seed(1)))[0]


def test_an_unseeded_stream_holds_until_the_notebook_seeds_it(process, stream):
    _, seed, draw, _, _ = stream
    inputs, changes = record(process, draw)
    draw()
    assert holds(process, inputs)
    assert changes == {}
    seed(1)
    assert not holds(process, inputs)


def test_seededness_survives_a_replay(process, stream):
    key, seed, _, _, _ = stream
    _, changes = record(process, lambda: seed(1))
    assert process.seeded_streams() == {}
    process.apply(changes)
    assert set(process.seeded_streams()) - {"stream:torch.cuda"} == {key}


def test_a_borrowed_stream_is_as_seeded_as_it_was(process, stream):
    key, seed, draw, get, put = stream

    def borrow():
        state = get()
        seed(5)
        put(state)
        draw()

    borrow()
    assert key not in process.seeded_streams()
    seed(1)
    assert key in record(process, borrow)[0]


@pytest.mark.parametrize(("seed", "draws"), [(0, 0), (2**70, 1), ("text", 5000), (None, 0), (None, 700)])
def test_seeding_before_the_extension_is_loaded_counts(seed, draws):
    random.seed(seed)
    for _ in range(draws):
        random.random()
    process = Process(repr)
    process.close()
    assert ("stream:random" in process.seeded_streams()) == (seed is not None)


def test_a_watched_function_still_pickles_and_is_given_back():
    original = np.random.seed
    process = Process(repr)
    assert pickle.loads(pickle.dumps(np.random.seed)) is np.random.seed
    process.close()
    assert np.random.seed is original


def test_a_library_first_imported_in_the_step(tmp_path):
    in_a_fresh_process(
        """
        baseline = Process(repr).baseline()
        import numpy as np, pandas as pd, matplotlib.pyplot as plt, sklearn, polars, decimal, torch
        assert set(baseline.changes()) <= {"setting:warnings", "setting:logging"}, baseline.changes()
        plt.figure(); np.random.rand(); np.random.seed(3); pd.set_option("display.max_rows", 3)
        used = "numpy pandas matplotlib sklearn polars torch decimal warnings logging sys".split()
        changes = {key: value for key, value in baseline.changes().items() if key != "setting:warnings"}
        open(sys.argv[1], "wb").write(pickle.dumps((baseline.inputs(used), changes)))
        assert all(baseline._process.token(key) == token for key, token in baseline.inputs(used).items()
                   if key not in ("setting:pandas", "stream:numpy.random"))
        """,
        tmp_path / "record",
    )
    shown = in_a_fresh_process(
        """
        process = Process(repr)
        inputs, changes = pickle.load(open(sys.argv[1], "rb"))
        assert {key: process.token(key) for key in inputs} == inputs
        assert "numpy" not in sys.modules
        process.apply(changes)
        import numpy as np, pandas as pd
        print(pd.options.display.max_rows, np.random.rand())
        """,
        tmp_path / "record",
    )
    assert shown == f"3 {np.random.RandomState(3).rand()}"


def test_versions_are_found_without_importing(process, tmp_path, monkeypatch):
    assert process.token("lib:sklearn") == version("scikit-learn")
    assert process.token("lib:nbd_helper") == "not installed"
    (tmp_path / "nbd_helper.py").touch()
    monkeypatch.syspath_prepend(tmp_path)
    assert process.token("lib:nbd_helper") == "nbd_helper.py"


def test_a_tracked_setting_is_an_input_and_is_restored(process):
    options = {"tags": []}
    process.track("options", lambda: options, options.update)
    inputs, changes = record(process, lambda: options["tags"].append("x"))
    assert options == {"tags": []}
    assert holds(process, inputs)
    process.apply(changes)
    assert options == {"tags": ["x"]}
    assert not holds(process, inputs)


def test_track_refuses_a_value_in_place_of_a_function(process):
    with pytest.raises(DurableError, match="two functions"):
        process.track("level", 3, print)


def test_a_library_that_its_adapter_cannot_read_still_imports_and_is_never_taken_as_unchanged(tmp_path):
    (tmp_path / "polars.py").touch()
    source = """
        sys.path.insert(0, sys.argv[1])
        baseline = Process(repr).baseline()
        import polars
        print(baseline.inputs(["polars"])["setting:polars"])
    """
    assert in_a_fresh_process(source, tmp_path) != in_a_fresh_process(source, tmp_path)
