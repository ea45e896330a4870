"""A real server, driven as the Jupyter extension of VS Code drives it.

The requests follow microsoft/vscode-jupyter: `jupyterKernelSessionFactory.ts` for the session, `kernel.ts` for the
start-up code, `cellExecution.ts` for a cell, and `executeSilently` in `helpers.ts` for its own questions.
"""

import uuid
from contextlib import contextmanager
from urllib.parse import quote

import pytest
from support.lab import LOAD

pytestmark = pytest.mark.slow  # a real server starts each kernel from nothing

VARIABLES_PANEL = "_VSCODE_rwho_ls = %who_ls\nprint([repr(globals()[n]) for n in _VSCODE_rwho_ls])\ndel _VSCODE_rwho_ls"


def sent(server):
    return server.lab.counts()[f"sent {server.folder}"]


class Editor:
    """One notebook's tab. `path` is on the editor's machine, which need not be the server's."""

    def __init__(self, kernel, path, uri):
        self._kernel, self._uri = kernel, uri or path
        kernel.stops_on_error = False
        self.ask(f"__vsc_ipynb_file__ = {path!r}\n%config Completer.use_jedi = False")

    def ask(self, code):
        self._kernel.history = False
        assert not self._kernel.execute(code).error
        self._kernel.history = True

    def run(self, code, index):
        shown = self._kernel.execute(code, f"vscode-notebook-cell:{quote(self._uri)}#W{index}sZmlsZQ%3D%3D")
        self.ask(VARIABLES_PANEL)
        return shown

    def run_all(self, cells):
        return [self.run(cell, index) for index, cell in enumerate(cells)][-1]


@contextmanager
def editor(server, path, uri=None):
    stem = path.replace("\\", "/").rpartition("/")[2].removesuffix(".ipynb")
    with server.open(f"{stem}-jvsc-{uuid.uuid4()}{uuid.uuid4()}.ipynb", f"{stem}-{uuid.uuid4()}.ipynb") as kernel:
        yield Editor(kernel, path, uri)


def run_all(server, path, cells, uri=None):
    with editor(server, path, uri) as tab:
        return tab.run_all(cells)


@pytest.mark.parametrize(
    ("path", "uri"), [("/Users/me/my work/a.ipynb", None), ("c:\\Users\\me\\a.ipynb", "/c:/Users/me/a.ipynb")]
)
def test_it_resumes_on_a_remote_server(server, cells, path, uri):
    assert "recorded" in run_all(server, path, cells, uri).said
    assert "replayed" in run_all(server, path, cells, uri).said
    assert sent(server) == 1


def test_it_resumes_on_a_local_server_after_a_rename_and_shares_the_run_with_jupyterlab(server, cells):
    folder = server.lab.work / server.folder
    server.save("a.ipynb", cells)
    assert "recorded" in run_all(server, str(folder / "a.ipynb"), cells).said
    server.rename("a.ipynb", "b.ipynb")
    assert "replayed" in run_all(server, str(folder / "b.ipynb"), cells).said
    with server.open("b.ipynb") as kernel:
        assert "replayed" in kernel.run_all(cells)[-1].said
    assert sent(server) == 1


def test_the_variables_panel_is_no_cell_in_auto_mode(server):
    step = f"# durable: step\r\nwitness.ran('sent {server.folder}')\r\nrows.append(len(rows))"
    for _ in range(2):
        shown = run_all(server, "/Users/me/a.ipynb", [LOAD, "%durable auto", "rows = [7]", step, "print(rows)"])
        assert shown.stdout == "[7, 1]\n"
    assert sent(server) == 1


def test_a_session_name_is_enough_to_resume(server, cells):
    for verb in ("recorded", "replayed"):
        with server.open(f"{uuid.uuid4()}.ipynb", f"a-{uuid.uuid4()}.ipynb") as kernel:
            assert verb in kernel.run_all(cells)[-1].said


@pytest.mark.parametrize(("answer", "writes"), [("adopt", 1), ("new", 2)])
def test_a_remote_server_asks_whether_a_notebook_was_renamed_or_copied(server, cells, answer, writes):
    run_all(server, "/Users/me/a.ipynb", cells)
    with editor(server, "/Users/me/b.ipynb") as tab:
        error = tab.run_all(cells).error
        assert "NBD-0018" in error
        assert not tab.run(next(part for part in error.split("`") if part.startswith(f"%durable {answer}")), 9).error
        assert not tab.run(cells[-1], 2).error
    assert "replayed" in run_all(server, "/Users/me/b.ipynb", cells).said
    assert sent(server) == writes
