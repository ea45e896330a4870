"""Hooks on the commonest native readers and writers. No library needs an entry: `native/` sees them all on Linux.

A hook also works on macOS and Windows, knows its thread, and comes before the act, in time to refuse or copy a file.
"""

from __future__ import annotations

import os
import re
import sys
from collections.abc import Callable
from contextlib import suppress
from fnmatch import fnmatch
from functools import partial
from types import ModuleType

from nb_durable.observe.events import Access, EventHub, local_path
from nb_durable.observe.hooking import ALWAYS, Args, HookPatcher, Kwargs, argument, from_callers_frame
from nb_durable.observe.places import within

# module: functions whose first argument (after self; or the one numbered) is a path, a folder, a pattern or a list.
# A static method has no self, so its first is -1.
_READERS = {
    "pyarrow": "input_stream",
    "pyarrow.parquet": "read_table read_metadata read_schema ParquetFile.__init__ ParquetDataset.__init__",
    "pyarrow.csv": "read_csv open_csv",
    "pyarrow.json": "read_json open_json",
    "pyarrow.feather": "read_table read_feather",
    "pyarrow.orc": "ORCFile.__init__",
    "pyarrow.ipc": "open_file open_stream",
    "pyarrow.dataset": "dataset",
    "polars": "read_csv read_parquet read_ipc read_ipc_stream read_json read_ndjson read_avro read_excel read_ods "
    "read_delta read_lines read_parquet_schema read_parquet_metadata read_ipc_schema",
    "scipy.io": "mmread",
    "safetensors.torch": "load_file",
    "safetensors.numpy": "load_file",
    "tokenizers": "Tokenizer.from_file:-1 Tokenizer.train",
}
_WRITERS = {
    "pyarrow": "output_stream",
    "pyarrow.parquet": "ParquetWriter.__init__ write_to_dataset:1",
    "pyarrow.csv": "write_csv:1",
    "pyarrow.feather": "write_feather:1",
    "pyarrow.orc": "ORCWriter.__init__",
    "pyarrow.ipc": "new_file new_stream",
    "pyarrow.dataset": "write_dataset:1",
    "polars": "DataFrame.write_csv DataFrame.write_parquet DataFrame.write_ipc DataFrame.write_ipc_stream "
    "DataFrame.write_json DataFrame.write_ndjson DataFrame.write_avro LazyFrame.sink_csv LazyFrame.sink_parquet "
    "LazyFrame.sink_ipc LazyFrame.sink_ndjson",
    "pandas.io.parquet": "to_parquet:1",
    "torch": "save:1",
    "scipy.io": "mmwrite",
    "safetensors": "serialize_file:1",
    "tokenizers": "Tokenizer.save",
}
# The path is followed by a mode, as for `open`. For these "a" opens a container for update.
_OPENERS = {
    "numpy.lib._datasource": "open",  # binds the real `open` when numpy is imported
    "pyarrow": "memory_map",
    "h5py": "File.__init__",
}
_PATH_NAMES = (
    *("source", "path", "file", "filename", "fname", "name", "f", "fp", "where", "sink", "dest", "input_file"),
    *("output_file", "base_dir", "root_path", "path_or_paths", "path_or_buffer", "filename_or_obj", "paths", "files"),
)
_SCANS = ("scan_csv", "scan_parquet", "scan_ipc", "scan_ndjson", "scan_delta", "scan_lines")
_COLLECTS = "collect collect_async collect_batches collect_schema profile sink_csv sink_parquet sink_ipc sink_ndjson"
_SCANNED = re.compile(r"SCAN \[(.*?)(, \.\.\. \d+ other sources)?\]$", re.MULTILINE)


def install(patcher: HookPatcher, events: EventHub) -> None:
    def reading(index: int, args: Args, kwargs: Kwargs) -> None:
        events.native_read(_path_argument(args, kwargs, index))

    def writing(index: int, args: Args, kwargs: Kwargs) -> None:
        events.native_write(_path_argument(args, kwargs, index))

    def opening(index: int, args: Args, kwargs: Kwargs) -> None:
        if path := local_path(_path_argument(args, kwargs, index)):
            access = Access.of_mode(argument(args, kwargs, index + 1, "mode"))
            events.file(path, Access.UPDATE if access is Access.APPEND else access)

    def wrap_all(hook: Callable[..., None], names: str, module: ModuleType) -> None:
        for entry in names.split():
            name, _, index = entry.partition(":")
            patcher.wrap(module, name, partial(hook, int(index or 0) + ("." in name)), through=from_callers_frame)

    with patcher.everywhere():
        for table, hook in ((_READERS, reading), (_WRITERS, writing), (_OPENERS, opening)):
            for module, names in table.items():
                patcher.on_import(module, partial(wrap_all, hook, names))
    patcher.on_import("safetensors", partial(_install_safe_open, patcher, events))
    patcher.on_import("tokenizers", partial(_install_vocabularies, patcher, events))
    patcher.on_import("polars", partial(_install_lazy_polars, patcher, events))


def _path_argument(args: Args, kwargs: Kwargs, index: int) -> object:
    value = argument(args, kwargs, index, *_PATH_NAMES)
    if type(value).__name__ == "OSFile":  # pyarrow's cannot be wrapped, and does not keep its name
        with suppress(OSError, ValueError):
            return os.readlink(f"/proc/self/fd/{value.fileno()}")
    return value


def _install_safe_open(patcher: HookPatcher, events: EventHub, module: ModuleType) -> None:
    """Its tensors may be taken in a later cell, and it does not say which file it has open."""
    paths: dict[int, str | None] = {}  # by id: one that comes to lie at the same address replaces the entry

    def opening(args: Args, kwargs: Kwargs) -> None:
        paths[id(args[0])] = local_path(_path_argument(args, kwargs, 1))
        taking(args, kwargs)

    def taking(args: Args, kwargs: Kwargs) -> None:
        if path := paths.get(id(args[0])):
            events.read(path)

    patcher.wrap(module, "safe_open.__init__", opening, when=ALWAYS)
    for name in ("get_tensor", "get_tensors", "get_slice", "keys", "offset_keys", "metadata"):
        patcher.wrap(module, f"safe_open.{name}", taking)


def _install_vocabularies(patcher: HookPatcher, events: EventHub, module: ModuleType) -> None:
    """A model of the tokenizers library takes its vocabulary and merges as data or as the names of files."""

    def reading(args: Args, kwargs: Kwargs) -> None:
        events.native_read([each for each in (*args, *kwargs.values()) if type(each) is str and os.path.isfile(each)])

    def saved(paths: list[str]) -> None:
        for path in paths:
            events.native_write(path)

    for model in ("BPE", "WordPiece", "WordLevel"):
        for method in ("__init__", "from_file", "read_file"):
            patcher.wrap(module.models, f"{model}.{method}", reading)
    patcher.wrap(module.models, "Model.save", lambda args, kwargs: saved)


def _install_lazy_polars(patcher: HookPatcher, events: EventHub, module: ModuleType) -> None:
    """A scan reads nothing until it is collected, which may be in a later cell."""
    scans: set[tuple[str, ...]] = set()

    def scanning(args: Args, kwargs: Kwargs) -> None:
        source = argument(args, kwargs, 0, "source")
        if paths := tuple(filter(None, map(local_path, source if isinstance(source, list) else [source]))):
            scans.add(paths)
        events.native_read(source)

    def collecting(args: Args, kwargs: Kwargs) -> None:
        caller = sys._getframe(2)
        if caller.f_globals.get("__name__", "").startswith(("polars.dataframe", "polars.series")):
            return  # an eager operation
        for frame in args[0] if args and isinstance(args[0], list | tuple) else args[:1]:
            try:
                plan = frame.explain(optimized=False)
            except Exception:  # collecting will say what is wrong
                continue
            for names, more in _SCANNED.findall(plan):
                events.native_read(names.split(", "))
                # The plan names only the first of many files.
                if more and (first := local_path(names)):
                    events.native_read([scan for scan in scans if _begins_with(scan, first)] or os.path.dirname(first))

    for name in _SCANS:
        patcher.wrap(module, name, scanning, when=ALWAYS, through=from_callers_frame)
    for name in (*(f"LazyFrame.{name}" for name in _COLLECTS.split()), "collect_all"):
        patcher.wrap(module, name, collecting, through=from_callers_frame)


def _begins_with(scan: tuple[str, ...], first: str) -> bool:
    return within(first, scan[0]) or fnmatch(first, scan[0].replace("**/", "*"))
