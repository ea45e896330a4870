"""The least that storing and loading a notebook's `data` could cost, taken in the plain kernel's rounds."""

from benchmarks.kernel import Kernel
from benchmarks.tools import Plain

_TIMED = """
import pickle, time
{before}
began = time.perf_counter()
{code}
took = time.perf_counter() - began
"""
_WRITE = """
with open('floor', 'wb', buffering=0) as file:
    for part in parts:
        file.write(part)
    os.fsync(file.fileno())
"""


class Floor(Plain):
    """A plain kernel that then stores `data`. A new kernel loads it, into memory as fresh as a resumed kernel's."""

    def __init__(self, store, load, *, before_store="", after_store="", before_load=""):
        self._store = _TIMED.format(before=before_store, code=store) + after_store
        self._load = _TIMED.format(before=before_load, code=load)
        self.stores, self.loads, self.size = [], [], 0

    def settle(self, kernel, work):
        work.warm()
        kernel.execute(self._store)
        self.stores.append(kernel.evaluate("took"))

    def run(self, work, place):
        done = super().run(work, place)
        self.size = (place.work / "floor").stat().st_size
        with Kernel(self.python, place.work, place.env) as kernel:
            kernel.execute(work.imports)
            work.warm()
            kernel.execute(self._load)
            self.loads.append(kernel.evaluate("took"))
        return done


def raw(parts):
    return Floor(_WRITE, "loaded = np.fromfile('floor')", before_store=f"parts = {parts}")


def pickled():
    return Floor(
        "pickled = pickle.dumps(data, 5)",
        "loaded = pickle.loads(pickled)",
        after_store="with open('floor', 'wb') as file:\n    file.write(pickled)",
        before_load="with open('floor', 'rb') as file:\n    pickled = file.read()",
    )
