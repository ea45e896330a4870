"""Objects of libraries that nobody has heard of: what makes one the same in another kernel, and what does not."""

import socketserver
import sys
import threading
import tomllib
from pathlib import Path

import pytest
from support.bare import Disk, Session, assert_resumes, cells_of

CASES = tomllib.loads(Path(__file__).with_name("objects.toml").read_text())


class Echo(socketserver.StreamRequestHandler):
    def handle(self):
        for line in self.rfile:
            self.wfile.write(line)


@pytest.fixture(scope="module")
def port():
    with socketserver.ThreadingTCPServer(("127.0.0.1", 0), Echo) as server:
        server.daemon_threads = True
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server.server_address[1]
        server.shutdown()


@pytest.fixture(autouse=True)
def installed(tmp_path, monkeypatch, port):
    (folder := tmp_path / "site-packages").mkdir()
    (folder / "unheard.py").write_text(f"PORT = {port}\n{CASES['library']}")
    monkeypatch.syspath_prepend(folder)
    monkeypatch.chdir(tmp_path)
    yield
    sys.modules.pop("unheard").close_all()


def notebook(case):
    return "import unheard\n---\n" + case["cells"]


def each(group):
    return pytest.mark.parametrize("case", [pytest.param(case, id=name) for name, case in CASES[group].items()])


@each("same")
def test_a_step_replays_with(case):
    assert_resumes(notebook(case), edit=case.get("edit"), reruns=case.get("reruns", ()))


def twice(case):
    """In two kernels, with the case's edit and a change to one file in between."""
    disk, text = Disk(), notebook(case)
    Path("fixed.txt").write_text("0")
    for source, content in ((text, "1"), (text.replace(*case.get("edit", ("", ""))), "2")):
        Path("rows-1.txt").write_text(content)
        with Session(disk) as session:
            session.run(cells_of(source))
            yield session


@each("other")
def test_a_step_runs_again_with(case):
    assert [session.executed for session in twice(case)] == [["a"], ["a"]]


@each("native")
def test_a_native_object_is_the_same_only_if_all_that_went_into_it_is(case):
    first, second = (session.scope.token_alone("matrix") for session in twice(case))
    assert (first == second) == case.get("same", False)


def test_a_timeout_is_an_input_of_a_step_that_failed():
    disk = Disk()
    for seconds in (1, 2):
        with Session(disk) as session:
            session.plain(f"import unheard; client = unheard.Api(timeout={seconds})")
            session.step("a", "client.ask('x')", completed=False)
        assert session.executed == ["a"]


def test_recorded_calls_know_a_client_whatever_its_patience_and_connections():
    with Session() as session:
        session.plain("from unheard import Api; a, b, c = Api(), Api(timeout=9), Api(model='large'); b.ask('x')")
        first, second, third = (session.scope.fingerprint(session.names[name]) for name in "abc")
    assert first == second != third


def test_a_timeout_that_is_part_of_a_request_is_an_input_of_a_recorded_call():
    with Session() as session:
        session.plain("from unheard import Planner; a, b = Planner(1), Planner(2)")
        assert session.scope.fingerprint(session.names["a"]) != session.scope.fingerprint(session.names["b"])


def test_a_timeout_is_an_input_of_a_recorded_function_that_handles_errors():
    tokens = set()
    for seconds in (1, 2):
        with Session() as session:
            session.plain(f"import unheard; client = unheard.Api(timeout={seconds})")
            session.plain("def ask():\n try: return client.ask('1')\n except OSError: pass")
            tokens.add(session.scope.fingerprint(session.names["ask"]))
    assert len(tokens) == 2
