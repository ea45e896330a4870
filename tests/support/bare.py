"""Notebooks run against the state layer alone, in this process: no kernel, no engine, and a dict for a disk."""

import ast
import contextlib
import io
import linecache
import sys
import textwrap
import types
from collections import defaultdict

import xxhash

from nb_durable.analysis import analyse, swallowing
from nb_durable.state import Scope, Unrestorable


class Blobs(dict):
    def put(self, parts):
        data = b"".join(parts)
        self[ref := xxhash.xxh3_128_hexdigest(data)] = data
        return ref

    def open(self, ref):
        return io.BytesIO(self[ref])

    def read_into(self, ref, out, *, held=False):
        out[:] = self[ref]

    def check(self, ref, held=None):
        assert len(self[ref]) == len(held)


class Disk:
    def __init__(self):
        self.blobs, self.records = Blobs(), defaultdict(list)


def code_of(source):
    return analyse(source, lambda text: text)


class Session:
    """Stands for one kernel. A cell that starts with `#step NAME` is a step."""

    def __init__(self, disk=None):
        self.disk, self.module = disk or Disk(), types.ModuleType("__main__")
        self.names = vars(self.module)
        self.executed, self.why, self.live, self.obstacle = [], {}, {}, {}

    def __enter__(self):
        self._main, sys.modules["__main__"] = sys.modules["__main__"], self.module
        self._modules = set(sys.modules)
        self.scope = Scope(self.names, hidden=lambda name: name.startswith("__"))
        return self

    def __exit__(self, *error):
        self.scope.close()
        sys.modules["__main__"] = self._main

    def plain(self, source):
        code = code_of(source)
        self.scope.executing(code)
        self._execute(source)
        self.scope.executed(code)

    def _execute(self, source):
        file = f"<cell {xxhash.xxh3_64_hexdigest(source.encode())}>"
        linecache.cache[file] = (len(source), None, source.splitlines(keepends=True), file)
        with self.scope.setup.watching(ast.parse(source).body) as statements:
            exec(compile(ast.Module(swallowing.counted(statements), []), file, "exec"), self.names)

    def step(self, name, source, **options):
        try:
            return self._step(name, source, **options)
        finally:
            self.scope.close_readings()

    def _step(self, name, source, **options):
        code = code_of(source)
        reading = self.scope.read(code)
        for inputs, saved in reversed(self.disk.records[name, code.digest]):
            changed = [key for key, token in inputs.items() if reading.token(key) != token]
            self.why[name] = changed or saved.live or saved.obstacle
            if not self.why[name]:
                try:
                    return reading.restore(saved.manifest, self.disk.blobs)
                except Unrestorable as error:
                    self.why[name] = str(error)
        self.executed.append(name)
        reading.begin()
        self._execute(source)
        changes = reading.changes(**options)
        self.changed = changes.names
        self.saved = saved = changes.save(self.disk.blobs)
        self.live[name], self.obstacle[name] = saved.live, saved.obstacle
        self.disk.records[name, code.digest].append((changes.inputs, saved))
        return None

    def run(self, cells, *, steps=True):
        """Returns what the plain cells print."""
        shown = io.StringIO()
        for cell in cells:
            is_step = cell.startswith("#step")
            with contextlib.redirect_stdout(io.StringIO() if is_step else shown):
                self.step(cell.split()[1], cell) if is_step and steps else self.plain(cell)
        return shown.getvalue()


def cells_of(text):
    return [cell.strip() for cell in textwrap.dedent(text).split("\n---\n")]


def assert_resumes(text, *, edit=None, reruns=(), between=lambda: None):
    """Run all but the last cell, then all of them twice afresh: the same is shown, and only `reruns` execute again."""
    disk, edited = Disk(), text.replace(*edit) if edit else text
    assert not edit or edited != text
    with Session(disk) as first:
        first.run(cells_of(text)[:-1])
    between()
    with Session() as plain:
        expected = plain.run(cells_of(edited), steps=False)
    assert expected
    for wanted in (list(reruns), None):
        between()
        with Session(disk) as again:
            assert again.run(cells_of(edited)) == expected
            if wanted is None:
                wanted = [name for name in again.executed if again.live[name] or again.obstacle[name]]
            assert again.executed == wanted, again.why
    return first
