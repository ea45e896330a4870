"""A disk that knows what has been synced, so that it can fail or lose power at any operation."""

import os
import threading
from pathlib import Path

from nb_durable.journal.disk import Disk, File, Mode


class FileNode:
    def __init__(self, content=b""):
        self.durable, self.pending = content, []

    def content(self, damage):
        content = bytearray(self.durable)
        for offset, data in damage(self.pending):
            content += bytes(max(offset - len(content), 0))
            if data is None:
                del content[offset:]
            else:
                content[offset : offset + len(data)] = data
        return bytes(content)

    def sync(self):
        self.durable, self.pending = self.content(list), []


class FolderNode:
    def __init__(self):
        self.durable, self.pending = {}, []

    def content(self, damage):
        entries = dict(self.durable)
        for change in damage(self.pending):
            entries.update(change)
        return {name: node for name, node in entries.items() if node}

    def sync(self):
        self.durable, self.pending = self.content(list), []


def nothing_lost(pending):
    return pending


def all_lost(pending):
    return []


def torn(rng):
    """Each unsynced change, whatever its order, is kept, lost, cut short, or has a stretch of zeros in it."""

    def damage(pending):
        for change in pending:
            if rng.random() < 0.3:
                continue
            if isinstance(change, tuple) and change[1] and rng.random() < 0.5:
                offset, data = change
                start, stop = sorted(rng.randint(0, len(data)) for _ in "ab")
                change = offset, rng.choice([data[:stop], data[:start] + bytes(stop - start) + data[stop:]])
            yield change

    return damage


class WatchedDisk(Disk):
    """Works on real files under `root`, and calls `before(operation, path)` ahead of each operation."""

    sync_delay = None

    def __init__(self, root, before=lambda operation, path: None):
        self.root, self.before, self.mutex = Path(root), before, threading.RLock()
        self.top = self._adopt(self.root)

    def image(self, target, damage):
        """Write out what a machine would find after a crash at this moment."""
        with self.mutex:
            self._write(self.top, Path(target), damage)

    def open(self, path, mode=Mode.READ):
        with self.mutex:
            self.before("open", path)
            file = WatchedFile(path, mode)
            folder, name = self._parent(path)
            if name not in folder.content(list):
                folder.pending.append({name: FileNode()})
            file.disk, file.node = self, folder.content(list)[name]
            if mode is Mode.CREATE:
                file.node.pending.append((0, None))
            return file

    def make_folder(self, path):
        self._change("make_folder", super().make_folder, path, FolderNode())

    def remove(self, path):
        self._change("remove", super().remove, path, None)

    def remove_folder(self, path):
        self._change("remove_folder", super().remove_folder, path, None)

    def rename(self, source, target):
        with self.mutex:
            self.before("rename", source)
            super().rename(source, target)
            folder, name = self._parent(source)
            assert os.path.dirname(source) == os.path.dirname(target)
            folder.pending.append({name: None, os.path.basename(target): folder.content(list)[name]})

    def sync_folder(self, path):
        with self.mutex:
            self.before("sync_folder", path)
            self._node(path).sync()

    def names(self, folder):
        with self.mutex:
            self.before("names", folder)
            return super().names(folder)

    def status(self, path):
        with self.mutex:
            self.before("status", path)
            return super().status(path)

    def space(self, path):
        with self.mutex:
            self.before("space", path)
            return super().space(path)

    def _change(self, operation, do, path, node):
        with self.mutex:
            self.before(operation, path)
            do(path)
            folder, name = self._parent(path)
            folder.pending.append({name: node})

    def _parent(self, path):
        return self._node(os.path.dirname(path)), os.path.basename(path)

    def _node(self, path):
        node = self.top
        for name in filter(None, path.removeprefix(str(self.root)).split(os.sep)):
            node = node.content(list)[name]
        return node

    def _adopt(self, path):
        if path.is_file():
            return FileNode(path.read_bytes())
        folder = FolderNode()
        folder.durable = {child.name: self._adopt(child) for child in path.iterdir()}
        return folder

    def _write(self, node, path, damage):
        if isinstance(node, FileNode):
            path.write_bytes(node.content(damage))
        else:
            path.mkdir()
            for name, child in node.content(damage).items():
                self._write(child, path / name, damage)


class WatchedFile(File):
    def read_at(self, offset, size):
        with self.disk.mutex:
            self.disk.before("read", self.path)
        return super().read_at(offset, size)

    def read_into(self, offset, out):
        with self.disk.mutex:
            self.disk.before("read", self.path)
        return super().read_into(offset, out)

    def write_at(self, offset, data):
        """In two halves, so that a failure or a kill can fall inside a write."""
        half = len(data) // 2
        for at, piece in ((offset, bytes(data[:half])), (offset + half, bytes(data[half:]))):
            with self.disk.mutex:
                self.disk.before("write", self.path)
                super().write_at(at, piece)
                self.node.pending.append((at, piece))

    def truncate(self, size):
        with self.disk.mutex:
            self.disk.before("truncate", self.path)
            super().truncate(size)
            self.node.pending.append((size, None))

    def sync(self):
        with self.disk.mutex:
            self.disk.before("sync", self.path)
            self.node.sync()


class UnsyncedDisk(Disk):
    """For checks that are not about syncing, and would spend most of their time on it."""

    sync_delay = None

    def open(self, path, mode=Mode.READ):
        return UnsyncedFile(path, mode)

    def sync_folder(self, path):
        pass


class UnsyncedFile(File):
    def sync(self):
        pass


def contents(folder):
    """Every byte under a folder, to show that a refusal changed none."""
    return {path: path.read_bytes() if path.is_file() else None for path in Path(folder).rglob("*")}
