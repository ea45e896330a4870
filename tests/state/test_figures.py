"""What a figure has drawn, and the figures that a library gets from pyplot unannounced."""

import importlib
import sys

import matplotlib.pyplot as plt
import pytest
from support.bare import assert_resumes

LIBRARY = """
import matplotlib.pyplot as plt
def render(): plt.plot([1, 2])
def render_apart(): plt.figure().gca().plot([1, 2])
draw_line = render
"""
SHOW = "import matplotlib.pyplot as plt; print([len(plt.figure(n).gca().lines) for n in plt.get_fignums()])"
OPEN = "import matplotlib.pyplot as plt; plt.figure()"


@pytest.fixture(autouse=True)
def library(tmp_path, monkeypatch):
    (folder := tmp_path / "site-packages").mkdir()
    (folder / "charts.py").write_text(LIBRARY)
    monkeypatch.syspath_prepend(folder)
    plt.switch_backend("agg")
    close()
    yield importlib.import_module("charts")
    close()
    del sys.modules["charts"]


def close():
    plt.close("all")


def resumes(before, call, **expected):
    return assert_resumes(f"import charts; {before}\n---\n#step a\n{call}\n---\n{SHOW}", between=close, **expected)


@pytest.mark.parametrize(("before", "name"), [("pass", "render"), (OPEN, "render_apart"), (OPEN, "draw_line")])
def test_what_a_library_draws_comes_back(before, name):
    resumes(before, f"charts.{name}()")


def test_a_step_runs_again_if_a_library_draws_on_a_figure_that_it_did_not_read():
    assert "open in `matplotlib`" in resumes(OPEN, "charts.render()", reruns=["a"]).obstacle["a"]


def test_a_step_that_opened_a_figure_runs_again_once_there_is_one_to_draw_on():
    resumes("pass", "charts.render()", edit=("pass", OPEN), reruns=["a"])


@pytest.mark.parametrize("made", ["{}\n---\n#step a", "#step a\n{}"], ids=["older", "new"])
def test_a_canvas_comes_back_with_its_pixels(made):
    make = "figure = Figure((1, 1), facecolor='red'); FigureCanvasAgg(figure)"
    imports = "from matplotlib.figure import Figure; from matplotlib.backends.backend_agg import FigureCanvasAgg"
    shown = "print(bytes(figure.canvas.buffer_rgba())[:8])"
    assert_resumes(f"{imports}\n---\n{made.format(make)}\nfigure.canvas.draw()\n---\n{shown}")
