"""A real kernel, driven a cell at a time and timed from the client's side."""

import ast
import queue
import subprocess
import time
from dataclasses import dataclass, field

from jupyter_client.kernelspec import KernelSpec
from jupyter_client.manager import KernelManager


class Wrong(Exception):
    """What was timed is not what should have happened, so its figure is worthless."""


@dataclass
class Cell:
    seconds: float = 0.0
    said: list = field(default_factory=list)  # nb_durable's own displays
    printed: int = 0  # characters


class Kernel:
    """Leaving its `with` block sends SIGKILL."""

    def __init__(self, python, folder, env):
        self._manager = KernelManager(transport="ipc", ip=str(folder.parent / "socket"))
        self._manager._kernel_spec = KernelSpec(argv=[str(python), "-m", "ipykernel_launcher", "-f={connection_file}"])
        self._manager.start_kernel(cwd=folder, env=env, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
        self.pid = self._manager.provisioner.pid
        self._client = self._manager.client()
        self._client.start_channels(hb=False)

    def __enter__(self):
        self._client.wait_for_ready(timeout=120)
        return self

    def __exit__(self, *error):
        self._manager.provisioner.process.kill()
        self._manager.provisioner.process.wait()
        self._manager.shutdown_kernel(now=True)
        self._client.stop_channels()

    def execute(self, source):
        cell, began = Cell(), time.perf_counter()
        request = self._client.execute(source)
        while (message := self._next(self._client.get_iopub_msg, request))["content"].get("execution_state") != "idle":
            kind, content = message["msg_type"], message["content"]
            if "nb_durable" in content.get("metadata", {}):
                cell.said.append(content)
            elif kind == "stream":
                cell.printed += len(content["text"])
        reply = self._next(self._client.get_shell_msg, request)["content"]
        cell.seconds = time.perf_counter() - began
        if reply["status"] != "ok":
            raise Wrong(f"{reply.get('ename')}: {reply.get('evalue')}, from\n{source}")
        return cell

    def evaluate(self, expression):
        """The expression's value, which must be a literal. No tool takes this for a cell."""
        request = self._client.execute("", silent=True, user_expressions={"value": f"repr({expression})"})
        answer = self._next(self._client.get_shell_msg, request)["content"]["user_expressions"]["value"]
        if answer["status"] != "ok":
            raise Wrong(f"{answer['ename']}: {answer['evalue']}, from\n{expression}")
        return ast.literal_eval(ast.literal_eval(answer["data"]["text/plain"]))

    def _next(self, receive, request):
        while True:
            try:
                message = receive(timeout=0.5)
            except queue.Empty:
                if not self._manager.is_alive():
                    raise Wrong("the kernel died") from None
                continue
            if message["parent_header"].get("msg_id") == request:
                return message
