"""Whose run a kernel joins, as notebooks are renamed and duplicated on a real server."""

import pytest

pytestmark = pytest.mark.slow  # a real server starts each kernel from nothing


def sent(server):
    return server.lab.counts()[f"sent {server.folder}"]


def run_all(server, path, cells):
    with server.open(path) as kernel:
        shown = kernel.run_all(cells)
    assert not shown[-1].error
    return shown[-1].said


def test_a_duplicate_does_not_take_the_run_of_its_renamed_original(server, cells):
    server.save("a.ipynb", cells)
    run_all(server, "a.ipynb", cells)
    copy = server.duplicate("a.ipynb")
    server.save("a.ipynb", cells)
    server.rename("a.ipynb", "b.ipynb")
    assert "recorded" in run_all(server, copy, cells)
    assert "replayed" in run_all(server, "b.ipynb", cells)
    assert sent(server) == 2  # once for each notebook


def test_a_new_untitled_notebook_leaves_the_renamed_ones_run_alone(server, cells):
    run_all(server, untitled := server.new_untitled(), cells)  # never saved
    server.rename(untitled, "report.ipynb")
    assert server.new_untitled() == untitled
    assert "recorded" in run_all(server, untitled, cells)
    assert "replayed" in run_all(server, "report.ipynb", cells)
    assert sent(server) == 2


@pytest.mark.parametrize("saved", [True, False])
def test_a_kernel_knows_a_notebook_that_was_renamed_before_the_extension_loaded(server, cells, saved):
    with server.open(untitled := server.new_untitled()) as kernel:
        server.rename(untitled, "report.ipynb")
        if saved:
            server.save("report.ipynb", cells)
        server.new_untitled()
        kernel.run_all(cells)
    assert "replayed" in run_all(server, "report.ipynb", cells)
    assert sent(server) == 1


def test_a_live_kernel_sees_the_edits_of_a_renamed_notebook(server, cells):
    server.save("a.ipynb", cells)
    with server.open("a.ipynb") as kernel:
        kernel.run_all(cells)
        server.rename("a.ipynb", "b.ipynb")
        server.save("b.ipynb", [*cells, "%%step added\nx = 1"])
        plan = kernel.execute("%durable plan", "the-plan").said
    assert "added" in plan and "b.ipynb" in plan


@pytest.mark.parametrize("live", [True, False])
def test_a_notebook_keeps_its_run_and_its_inputs_when_its_folder_is_renamed(server, cells, live):
    cells = [*cells, "%%step read\ntext = open('data.txt').read()\nprint(text)"]
    server.make_folder("old")
    server.save("old/a.ipynb", cells)
    (folder := server.lab.work / server.folder).joinpath("old/data.txt").write_text("one")
    with server.open("old/a.ipynb") as kernel:
        kernel.run_all(cells)
        server.rename("old", "new")
        if live:
            assert all("replayed" in cell.said for cell in kernel.run_all(cells)[2:])
    assert "replayed" in run_all(server, "new/a.ipynb", cells)
    (folder / "new/data.txt").write_text("two")
    assert "data.txt changed" in run_all(server, "new/a.ipynb", cells)
    assert sent(server) == 1


def test_a_kernel_knows_a_folder_that_was_renamed_before_the_extension_loaded(server, cells):
    server.make_folder("old")
    server.save("old/a.ipynb", cells)
    run_all(server, "old/a.ipynb", cells)
    with server.open("old/a.ipynb") as kernel:
        server.rename("old", "new")
        assert "replayed" in kernel.run_all(cells)[-1].said


def test_a_notebook_that_is_moved_while_it_is_open_keeps_its_run(server, cells):
    server.make_folder("done")
    server.save("a.ipynb", cells)
    with server.open("a.ipynb") as kernel:
        kernel.run_all(cells)
        server.rename("a.ipynb", "done/a.ipynb")
        assert "replayed" in kernel.run_all(cells)[-1].said
    assert "replayed" in run_all(server, "done/a.ipynb", cells)
    assert sent(server) == 1
