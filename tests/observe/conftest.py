import hashlib
import sys
from pathlib import Path

import pytest

from nb_durable.observe import Observer, holds, variables


def digest(data):
    return hashlib.sha256(data).hexdigest()[:16]


class Notebook:
    """Executes code as the user's, with or without a watch."""

    digest = staticmethod(digest)

    def __init__(self, root):
        self.root, self.names, self.marks = root, {"__name__": "__main__"}, []
        self.observer = Observer(self.names, ignore=[root.parent / "state"])

    def write(self, files):
        for name, text in files.items():
            Path(name).parent.mkdir(parents=True, exist_ok=True)
            Path(name).write_text(text)

    def plain(self, code):
        exec(code, self.names)

    def step(self, code, **options):
        watch = self.names["watch"] = self.observer.watch(**{"digest": digest, "on_mark": self.marks.append} | options)
        try:
            self.plain(code)
        finally:
            seen = watch.stop()
        return seen

    def short(self, keys):
        return {key.replace(f"{self.root}/", "").replace(str(self.root), ".") for key in keys}

    def changed(self, seen, later=()):
        return self.short(key for key, token in seen.inputs.items() if not holds(key, token, digest, later))


@pytest.fixture
def notebook(tmp_path, monkeypatch):
    vars(variables.history).update(vars(variables.EnvironmentHistory()))  # as in a new process
    root = tmp_path.resolve() / "work"
    root.mkdir()
    monkeypatch.chdir(root)
    monkeypatch.syspath_prepend(root)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    notebook = Notebook(root)
    yield notebook
    notebook.observer.close()
    for name, module in list(sys.modules.items()):
        if str(vars(module).get("__path__") or vars(module).get("__file__")).count(str(root)):
            del sys.modules[name]
