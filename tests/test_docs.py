"""The examples in the docs, and the example notebooks, really run; the docs keep up with the product."""

import filecmp
import json
import re
from pathlib import Path

import pytest
from huggingface_hub import hf_hub_download
from huggingface_hub.errors import LocalEntryNotFoundError
from support.lab import LOAD, Lab, cell_id

import nb_durable
from nb_durable.errors import Problem
from nb_durable.kernel.commands.actions import COMMANDS
from nb_durable.kernel.notebook import header
from nb_durable.kernel.notebook.sources import Sources, code_cells, source_of
from nb_durable.runs.records import Record

ROOT = Path(__file__).parents[1]
PAGES = [*sorted(ROOT.glob("*.md")), *sorted(ROOT.glob("docs/*.md"))]
FINE_TUNING, WEIGHTS = ROOT / "notebooks/fine_tuning.ipynb", "tuned/model.safetensors"
EXAMPLE = re.compile(r"^(<!-- sketch -->\n+)?```python\n(.*?)^```", re.M | re.S)


def run_twice(lab, cells):
    """Returns what the second kernel said of its steps."""
    lab.save(cells)
    for _ in range(2):
        with lab.kernel() as kernel:
            shown = kernel.run_all(cells)
        assert not shown[-1].error, f"{cells[len(shown) - 1]}\n{shown[-1].traceback}"
    is_auto = "%durable auto" in cells[0]  # then its last cell is a slow one
    steps = [cell for source, cell in zip(cells, shown, strict=True) if header.options_of(source)]
    return [cell.said for cell in steps + shown[-1:] * is_auto]


@pytest.mark.parametrize("page", [page for page in PAGES if EXAMPLE.search(page.read_text())], ids=lambda p: p.name)
def test_the_examples_run(page, lab):
    examples = EXAMPLE.findall(page.read_text())
    for _, source in examples:
        header.options_of(source)
        assert Sources().cell(source).code, source
    if cells := [source for sketch, source in examples if not sketch]:
        run_twice(lab, [LOAD, *cells])


def cells_of(notebook):
    return [source_of(cell) for cell in code_cells(json.loads(notebook.read_bytes()))]


@pytest.mark.slow
@pytest.mark.parametrize("notebook", sorted({*ROOT.glob("notebooks/*.ipynb")} - {FINE_TUNING}), ids=lambda p: p.name)
def test_the_notebooks_run_and_then_replay(notebook, lab):
    lab.notebook = lab.work / notebook.name
    lines = run_twice(lab, cells_of(notebook))
    assert lines
    assert all("replayed from" in line or "skipped" in line for line in lines), lines


@pytest.mark.slow
def test_the_example_compares_three_variants_and_replays_the_first(lab):
    lab.notebook, cells = lab.work / "variants.ipynb", cells_of(ROOT / "notebooks/variants.ipynb")
    lab.save(cells)
    with lab.kernel() as kernel:
        for strength in (0.1, 1, 10, 0.1):
            *_, train, history, best = kernel.run_all([cell.replace("C = 0.1", f"C = {strength}") for cell in cells])
    assert "replayed" in train.said and "3 kept executions" in history.said and "→ accuracy" in history.said
    assert "SVC(" in best.stdout and not best.stdout.startswith("0.1")


@pytest.fixture
def fine_tuning():
    """Its cells, once it is known that the model can be had."""
    cells = cells_of(FINE_TUNING)
    try:
        hf_hub_download(re.search(r'^name = "(.*)"', cells[1], re.M)[1], "model.safetensors")
    except LocalEntryNotFoundError:
        pytest.skip("needs the Hugging Face Hub")
    return cells


@pytest.mark.slow
@pytest.mark.timeout(600)
def test_fine_tuning_resumes_to_the_same_result_and_follows_the_learning_rate(fine_tuning, lab):
    def run_all(kernel, cells):
        shown = kernel.run_all(cells)
        assert not shown[-1].error, shown[-1].traceback
        return shown[-4:]

    cells, plain = fine_tuning, Lab(lab.root / "plain")
    with plain.kernel(NB_DURABLE_JOURNAL="off", OMP_NUM_THREADS=1) as kernel:
        expected = [cell.stdout for cell in run_all(kernel, cells)]

    lab.save(cells)
    with lab.kernel(OMP_NUM_THREADS=1) as kernel:
        kernel.run_all(cells[:-3])
        assert "epoch 3" in kernel.collect(kernel.send(cells[-3], cell_id(cells, len(cells) - 3)), "epoch 3").stdout

    with lab.kernel(OMP_NUM_THREADS=1) as kernel:
        tokenise, train, *_ = resumed = run_all(kernel, cells)
    assert "replayed from" in tokenise.said
    assert "the loop went on after" in train.said
    assert [cell.stdout for cell in resumed] == expected
    assert filecmp.cmp(lab.work / WEIGHTS, plain.work / WEIGHTS, shallow=False)

    with lab.kernel(OMP_NUM_THREADS=1) as kernel:
        assert [cell.said for cell in run_all(kernel, cells) if "replayed from" not in cell.said] == []
        lab.save(cells := [cell.replace("learning_rate = 2e-4", "learning_rate = 2e-5") for cell in cells])
        tokenise, train, _, evaluate = run_all(kernel, cells)
    assert "replayed from" in tokenise.said
    assert "`learning_rate` changed" in train.said
    assert f"{WEIGHTS} changed" in evaluate.said
    assert evaluate.stdout != expected[-1]


def anchors_in(page):
    """As GitHub makes them from headings."""
    headings = re.findall(r"^#+ (.*)", re.sub(r"(?ms)^```.*?^```", "", page.read_text()), re.M)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def leads_somewhere(page, link):
    path, _, anchor = link.partition("#")
    target = page.parent / path if path else page
    return target.exists() and (not anchor or anchor in anchors_in(target))


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    links = re.findall(r"\]\((?!https?:)([^)]+)", page.read_text())
    assert [link for link in links if not leads_somewhere(page, link)] == []


def test_the_reference_names_every_function_command_and_option():
    reference = (ROOT / "docs/reference.md").read_text()
    names = [*nb_durable.__all__, *COMMANDS, *re.findall(r"--[a-z-]+", header.parser().format_usage())]
    assert [name for name in names if not re.search(rf"`(durable\.)?{name}\b", reference)] == []


def test_the_reference_lists_every_error_under_its_title():
    reference = (ROOT / "docs/reference.md").read_text()
    assert [problem.code for problem in Problem if f"| {problem.code} | {problem.title} |" not in reference] == []


def test_the_format_names_every_type_of_record():
    page = (ROOT / "docs/format.md").read_text()
    assert [name for name in Record.types if f"`{name}`" not in page] == []


def test_the_readme_lists_every_page():
    readme = (ROOT / "README.md").read_text()
    assert [page.name for page in ROOT.glob("docs/*.md") if f"docs/{page.name}" not in readme] == []
