"""The examples in the docs, and the example notebooks, really run; the docs keep up with the product."""

import json
import re
from pathlib import Path

import pytest
from support.lab import LOAD

import nb_durable
from nb_durable.errors import Problem
from nb_durable.kernel import header
from nb_durable.kernel.commands import COMMANDS
from nb_durable.kernel.sources import Sources, code_cells, source_of

ROOT = Path(__file__).parents[1]
PAGES = [*sorted(ROOT.glob("*.md")), *sorted(ROOT.glob("docs/*.md"))]
EXAMPLE = re.compile(r"^(<!-- sketch -->\n+)?```python\n(.*?)^```", re.M | re.S)


def run_twice(lab, cells):
    """Returns what the second kernel said of its steps."""
    lab.save(cells)
    for _ in range(2):
        with lab.kernel() as kernel:
            shown = kernel.run_all(cells)
        assert not shown[-1].error, f"{cells[len(shown) - 1]}\n{shown[-1].traceback}"
    return [cell.said for source, cell in zip(cells, shown, strict=True) if header.options_of(source)]


@pytest.mark.parametrize("page", [page for page in PAGES if EXAMPLE.search(page.read_text())], ids=lambda p: p.name)
def test_the_examples_run(page, lab):
    examples = EXAMPLE.findall(page.read_text())
    for _, source in examples:
        header.options_of(source)
        assert Sources().cell(source).code, source
    if cells := [source for sketch, source in examples if not sketch]:
        run_twice(lab, [LOAD, *cells])


@pytest.mark.parametrize("notebook", sorted(ROOT.glob("notebooks/*.ipynb")), ids=lambda path: path.name)
def test_the_notebooks_run_and_then_replay(notebook, lab):
    lines = run_twice(lab, [source_of(cell) for cell in code_cells(json.loads(notebook.read_bytes()))])
    assert lines
    assert all("replayed from" in line or "skipped" in line for line in lines), lines


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    targets = re.findall(r"\]\((?!https?:|#)([^)#]+)", page.read_text())
    assert [target for target in targets if not (page.parent / target).exists()] == []


def test_the_reference_names_everything():
    reference, errors = (ROOT / "docs/reference.md").read_text(), (ROOT / "docs/errors.md").read_text()
    names = [*nb_durable.__all__, *COMMANDS, *re.findall(r"--[a-z-]+", header.parser().format_usage())]
    assert [name for name in names if not re.search(rf"`(durable\.)?{name}\b", reference)] == []
    assert [problem.code for problem in Problem if problem.code not in errors] == []
    readme = (ROOT / "README.md").read_text()
    assert [page.name for page in ROOT.glob("docs/*.md") if f"docs/{page.name}" not in readme] == []
