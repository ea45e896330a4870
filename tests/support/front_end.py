"""Notebooks and kernels on a real Jupyter server, reached through its contents and sessions API."""

import json
import uuid

import psutil
from jupyter_client import BlockingKernelClient
from support.lab import Kernel, cell_id


class Session(Kernel):
    """Leaving its `with` block sends SIGKILL to the kernel, and deletes the session."""

    def __init__(self, server, path, name):
        self.headless, self.history, self.manager, self._server = False, True, self, server
        self._model = server.ask("POST", "sessions", path=path, name=name, type="notebook", kernel={"name": "python3"})
        file = server.lab.root / "run" / f"kernel-{self._model['kernel']['id']}.json"
        self.client = BlockingKernelClient(connection_file=str(file))
        self.client.load_connection_file()
        self.client.start_channels(hb=False)
        self._await_outputs()
        self.pid = int(self.execute("print(__import__('os').getpid())").stdout)

    def is_alive(self):
        return True

    def kill(self):
        psutil.Process(self.pid).kill()
        self.client.stop_channels()
        self._server.ask("DELETE", f"sessions/{self._model['id']}")


class Server:
    """Paths are relative to a folder of its own."""

    def __init__(self, lab, client):
        self.lab, self._client, self.folder = lab, client, uuid.uuid4().hex[:8]
        self.ask("PUT", f"contents/{self.folder}", type="directory")

    def ask(self, method, url, /, **body):
        url = self._client.base_url.join(f"/user/a/api/{url}")
        reply = self._client.request(method, url, content=json.dumps(body) if body else None)
        return reply.raise_for_status().json() if reply.content else reply.raise_for_status()

    def make_folder(self, path):
        self.ask("PUT", f"contents/{self.folder}/{path}", type="directory")

    def save(self, path, cells):
        blank = {"cell_type": "code", "metadata": {}, "outputs": [], "execution_count": None}
        saved = [{**blank, "id": cell_id(cells, index), "source": cell} for index, cell in enumerate(cells)]
        content = {"nbformat": 4, "nbformat_minor": 5, "metadata": {}, "cells": saved}
        self.ask("PUT", f"contents/{self.folder}/{path}", type="notebook", content=content)

    def new_untitled(self):
        return self.ask("POST", f"contents/{self.folder}", type="notebook")["name"]

    def duplicate(self, path):
        return self.ask("POST", f"contents/{self.folder}", copy_from=f"{self.folder}/{path}")["name"]

    def rename(self, path, to):
        self.ask("PATCH", f"contents/{self.folder}/{path}", path=f"{self.folder}/{to}")

    def open(self, path, name=None):
        return Session(self, f"{self.folder}/{path}", name or path.rpartition("/")[2])
