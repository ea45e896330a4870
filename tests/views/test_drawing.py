"""Each view of a plan: what it says, and that the user's words stay words."""

import subprocess
import sys

import pytest
from bs4 import BeautifulSoup
from markdown_it import MarkdownIt

from nb_durable.joining.listing import RunSummary
from nb_durable.plan.model import Plan, Row, WriteRow
from nb_durable.plan.views import wording
from nb_durable.plan.views.graph import as_svg
from nb_durable.plan.views.html import as_html, runs_as_html
from nb_durable.plan.views.live import LivePlan
from nb_durable.plan.views.markdown import as_markdown
from nb_durable.plan.views.mermaid import as_mermaid
from nb_durable.plan.views.text import as_text, runs_as_text
from nb_durable.runs.records import Status
from nb_durable.validity.verdict import Action

MARKUP = '"]<img src=x>|[a](b) @team $x$ \x1b[2J\n# next'


def row(number, mark=Action.REPLAY, name=None, **facts):
    return Row(number, name or f"s{number}", name or f"s{number}", Status.COMPLETED, mark, "why", **facts)


def plan(*rows, notebook="/home/me/study.ipynb", notes=()):
    spend, budget = {"cost": 3.5}, {"cost": 20, "tokens": 2e6}
    return Plan("0123456789", 2, notebook, Status.STOPPED, 0, None, 5e6, spend, budget, list(rows), list(notes))


def soup(html):
    return BeautifulSoup(html, "html.parser")


def test_the_text_stands_by_itself():
    running = row(2, Action.RUN, "train", left=90, progress=(7312, 50000), unsandboxed=True)
    assert as_text(plan(row(1, name="load", seconds=600), running)).splitlines() == [
        "Run 01234567, attempt 2, study.ipynb (stopped)",
        "Replay saves 10 min · 1 step to go, about 1 min · 5.0 MB on disk · cost 3.5 of 20 · tokens 0 of 2,000,000",
        "  1 ✓ load    10 min  why",
        "  2 ▶ train   ~1 min  why · 7,312 of 50,000 · unsandboxed",
    ]


@pytest.mark.parametrize(
    ("rows", "words"),
    [
        ([row(1, seconds=60), row(2, seconds=120, doubt="so")], "Replay saves 1 min, and up to 2 min more"),
        ([row(1, seconds=60, doubt="so")], "Replay saves up to 1 min"),
        ([row(1, seconds=60, reached=True, replayed=True), row(2, seconds=9, reached=True)], "Replay saved 1 min ·"),
        ([row(1, Action.RUN, left=60), row(2, Action.WARN)], "Nothing to replay · 2 steps to go, at least 1 min"),
    ],
)
def test_the_heading_promises_only_what_is_known(rows, words):
    assert wording.facts(plan(*rows)).startswith(words)


def test_names_and_errors_stay_text_in_every_view():
    odd = row(2, Action.WARN, MARKUP, needs=[1], error=MARKUP, inputs=[MARKUP], marks=[MARKUP], spend={MARKUP: 1})
    odd.reason, odd.writes = f"`{MARKUP}`", [WriteRow(MARKUP, 0, False)]
    hostile = plan(row(1), odd, notebook=MARKUP, notes=[MARKUP])
    runs = [RunSummary("0123456789", Status.FAILED, MARKUP, 0, 1, 1, None)]
    markdown = MarkdownIt("commonmark").enable("table").render(as_markdown(hostile))
    live = LivePlan(print)
    live.show(hostile)
    live.say(MARKUP, MARKUP)
    widgets = "".join(getattr(widget, "value", "") for widget in live._widgets)
    live.close()
    for html in (as_html(hostile), widgets, runs_as_html(runs), markdown):
        assert not soup(html).select("img, a, h1") and "<img src=x>" in soup(html).text
    assert "@team" not in soup(markdown).text and len(soup(markdown).select("td")) == 10
    for text in (as_text(hostile, detail=True), runs_as_text(runs)):
        assert "\x1b" not in text and "\n#" not in text
    _, _, node, edge = as_mermaid(hostile).splitlines()
    assert node.count('"') == 2 and "<" not in node and edge.split() == ["s1", "-->", "s2"]


def test_a_long_plan_folds_around_what_matters_and_drops_no_step():
    rows = [row(n, Action.WARN if n == 1234 else Action.RUN if n % 2 else Action.REPLAY) for n in range(1, 2001)]
    page = soup(as_html(plan(*rows)))
    assert len(page.select("*")) < 400
    assert page.select_one('[title="may repeat writes"]').parent.b.text == "s1234"
    assert all(f"s{number}" in page.text for number in (1, 999, 2000))


def test_the_picture_leaves_out_arrows_that_others_imply():
    assert as_svg([row(1), row(2)]) == ""
    picture = soup(as_svg([row(1), row(2, needs=[1]), row(3, needs=[1, 2]), row(4), row(5, needs=[3, 4])]))
    assert len(picture.select("path")) == 4
    assert len({(box["x"], box["y"]) for box in picture.select("rect")}) == 5


def test_the_command_lines_views_import_no_ipython():
    code = (
        "import sys, nb_durable.plan.views.text, nb_durable.plan.views.markdown, nb_durable.plan.views.mermaid,"
        "nb_durable.kernel.autoload; sys.exit(bool({'IPython', 'ipywidgets'} & set(sys.modules)))"
    )
    subprocess.run([sys.executable, "-c", code], check=True)
