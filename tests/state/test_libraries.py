"""What a step leaves in a library's keeping is restored, or the step runs again and says why."""

import json
import logging

import pytest
from support.bare import Session, assert_resumes

IMPORTS = "import atexit, sys\nclass A: pass"


def reason(plain, step):
    with Session() as session:
        session.run([IMPORTS, plain, f"#step a\n{step}"])
    return session.obstacle["a"] or ""


@pytest.mark.parametrize(
    "step", ["if not A: sys.modules[str(A)] = sys", "if not A:\n    @atexit.register\n    def f(): pass"]
)
def test_a_step_that_leaves_what_cannot_be_followed_is_not_replayed(step):
    assert "a replay cannot repeat" in reason("", step)


@pytest.mark.parametrize(
    "step",
    [
        "import argparse; parser = argparse.ArgumentParser(); parser.register('type', 'a', A)",
        "import argparse; argparse.ArgumentParser.register(argparse.ArgumentParser(), 'type', 'a', A)",
        "import abc\nclass B(abc.ABC): pass\nB.register(A)",
        "def register(x): pass\nregister(A)",
        "import pickle; pickle.dumps(1)",
        "def f(): return sys.modules['sys'].maxsize\nf()",
    ],
)
def test_a_call_on_what_is_saved_is_no_registration(step):
    assert not reason("", step)


@pytest.mark.parametrize(
    "patch", ["import json as j; j.extra = 1", "import json.decoder; setattr(json, 'extra', 1)", "json.extra = 1"]
)
def test_a_patch_through_the_import_of_a_function_is_restored(patch):
    cells = f"import json\ndef patch(): {patch}\n---\n#step a\npatch()\n---\nprint(json.extra)"
    assert_resumes(cells, between=lambda: vars(json).pop("extra"))
    del json.extra


def test_a_table_that_a_function_fills_is_restored(monkeypatch):
    def forget():
        monkeypatch.setattr("html.entities.name2codepoint", {})

    forget()
    plain = "import html.entities\ndef fill(): html.entities.name2codepoint[str(1)] = 1"
    assert_resumes(f"{plain}\n---\n#step a\nfill()\n---\nprint(html.entities.name2codepoint)", between=forget)


@pytest.mark.parametrize("first", ["", "#step made\n"])
@pytest.mark.parametrize(
    ("handler", "lines"),
    [
        ("kept = io.StringIO(); handler = logging.StreamHandler(kept)", "kept.getvalue()"),
        (
            "kept = []\nclass Keep(logging.Handler):\n    def emit(self, r): kept.append(r.msg)\nhandler = Keep()",
            "kept",
        ),
    ],
)
def test_a_handler_in_memory_has_the_lines_of_the_step(first, handler, lines, request):
    made = f"{first}import io, logging\n{handler}\nlogging.getLogger('kept').addHandler(handler)"
    made += "\n---\nlog = logging.getLogger('kept')"
    cells = f"{made}\n---\n#step a\nlog.warning('one')\n---\nlog.warning('two'); print({lines})"

    def forget():
        logging.getLogger("kept").handlers.clear()

    request.addfinalizer(forget)
    assert_resumes(cells, between=forget)


def test_calling_a_dispatcher_is_no_change():
    made = "import functools; f = functools.singledispatch(lambda x: 0)"
    assert_resumes(f"{made}\n---\npass\n---\n#step a\nn = f(1)\n---\nprint(n, f(2))", edit=("pass", "f(0.5)"))


def test_a_dispatcher_forgets_its_choices_when_a_step_registers_another():
    made = "import functools; f = functools.singledispatch(lambda x: 0); f.register(int, lambda x: 1); f(1)"
    assert_resumes(f"{made}\n---\n#step a\nf.register(int, lambda x: 2)\n---\nprint(f(1))")


def test_a_step_runs_again_if_native_code_keeps_its_object():
    finder = "import codecs\nclass Finder:\n    def __call__(self, name): pass\nfinder = Finder()"
    assert "`codecs.register`, which keeps its argument" in reason(finder, "codecs.register(finder)")


@pytest.mark.parametrize("call", ["heapq.heapify(items)", "heapq.heappush(items, [1])", "operator.index(True)"])
def test_native_code_that_only_works_on_an_object_keeps_nothing(call):
    assert not reason("import heapq, operator; items = []", call)


def test_a_method_that_exec_adds_to_a_class_is_restored():
    step = "def f(self): return 7\nexec('json.JSONDecoder.extra = f', globals())"
    cells = f"import json\n---\n#step a\n{step}\n---\nprint(json.JSONDecoder().extra(), json.JSONDecoder.extra is f)"
    assert_resumes(cells, between=lambda: delattr(json.JSONDecoder, "extra"))
    del json.JSONDecoder.extra
