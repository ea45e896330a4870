"""Which kernel a notebook is executed by."""

from __future__ import annotations

import ast
import json
import os
import sys
from collections.abc import Mapping
from string import Template
from typing import Any

from jupyter_client.kernelspec import NATIVE_KERNEL_NAME, NoSuchKernel
from jupyter_client.manager import KernelManager

from nb_durable import __version__
from nb_durable.batch.files import Notebook
from nb_durable.errors import DurableError, bad_input


def name_in(notebook: Notebook) -> str:
    spec = notebook["metadata"].get("kernelspec")
    return str((isinstance(spec, dict) and spec.get("name")) or NATIVE_KERNEL_NAME)


def manager(name: str) -> KernelManager:
    return checked(KernelManager(kernel_name=name))


def checked(manager: KernelManager) -> KernelManager:
    name = manager.kernel_name
    try:
        spec = manager.kernel_spec
    except NoSuchKernel:
        installed = ", ".join(sorted(manager.kernel_spec_manager.find_kernel_specs()))
        message = f"the kernel {name!r} is not installed. Choose one with `--kernel`: {installed}."
        raise bad_input("kernel", message) from None
    if spec and spec.language and spec.language.lower() != "python":
        raise bad_input("kernel", f"the kernel {name!r} runs {spec.language}. Choose a Python one with `--kernel`.")
    return manager


def order(verb: str, arguments: Mapping[str, Any]) -> dict[str, str]:
    """Calls `kernel.orders`, as a user expression: that leaves no cell, name or history behind."""
    text = json.dumps({"verb": verb, **arguments}, default=str)
    return {"result": f"__import__('importlib').import_module('nb_durable.kernel.orders').obey({text!r})"}


def check_answer(reply: Mapping[str, Any], kernel: str) -> None:
    result = reply.get("user_expressions", {}).get("result", reply)
    if "data" not in result:
        why = f"{result.get('ename')}: {result.get('evalue')}"
        remedy = f"Its Python needs nb-durable {__version__}, as this one has"
        raise bad_input("kernel", f"nb_durable does not start in the kernel {kernel!r} ({why}). {remedy}.")
    if envelope := json.loads(ast.literal_eval(result["data"].get("text/plain", "'null'"))):
        raise DurableError.from_envelope(envelope)


def with_hash_seed(env: Mapping[str, str]) -> dict[str, str]:
    """So that a set of strings has the same order in every attempt. A seed of the user's own stands."""
    return {**env, "PYTHONHASHSEED": env.get("PYTHONHASHSEED") or "1"}


def python_of(manager: KernelManager) -> tuple[list[str], dict[str, str]]:
    """The command that starts the kernel's Python, empty if its spec hides that, and its environment."""
    spec = manager.kernel_spec
    assert spec
    argv = spec.argv[: spec.argv.index("-m")] if "-m" in spec.argv else []
    # jupyter_client reads these names as its own interpreter.
    if argv and argv[0] in ("python", "python3", f"python3.{sys.version_info.minor}"):
        argv[0] = sys.executable
    env = {name: Template(value).safe_substitute(os.environ) for name, value in spec.env.items()}
    return argv, {**os.environ, **env}
