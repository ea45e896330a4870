"""The part of the client that looks after a kernel: starts it, gives it orders, interrupts it and outlives it."""

from __future__ import annotations

import asyncio
import os
import time
from collections.abc import AsyncIterator, Callable
from contextlib import ExitStack, asynccontextmanager, suppress
from queue import Empty
from typing import Any

import zmq
from jupyter_core.utils import ensure_async
from nbclient import NotebookClient
from nbclient.exceptions import DeadKernelError
from nbclient.util import run_hook
from nbformat import NotebookNode

from nb_durable.batch import kernels
from nb_durable.batch.claim import Claim
from nb_durable.batch.stopper import Stopper
from nb_durable.batch.watcher import Watcher
from nb_durable.errors import bad_input
from nb_durable.host.tether import tether

_TICK = 0.05


class Supervisor(NotebookClient):
    def __init__(self, nb: NotebookNode, km: Any = None, **options: Any) -> None:
        super().__init__(nb, km, **options)
        self.watcher = Watcher(self.log)
        self.claim: Claim | None = None
        self._stopper = Stopper(None)
        self._interruptible = False  # a cell has begun; an interrupt before that would be lost
        self._interrupted = False

    def _check_stop(self) -> None:
        self._stopper.check(self.claim.ref if self.claim else None)

    @asynccontextmanager
    async def _kernel(self, kwargs: dict[str, Any]) -> AsyncIterator[None]:
        """In place of nbclient's own, which answers a signal by shutting the kernel down under the run."""
        cleanup = kwargs.pop("cleanup_kc", self.owns_km)
        self._check_stop()
        self._interrupted = False
        manager = self.km = self.km or self.create_kernel_manager()
        with ExitStack() as stack:
            if not manager.has_kernel:
                try:
                    await self.async_start_new_kernel(
                        **kwargs | {"env": kernels.with_hash_seed(kwargs.get("env", os.environ))}
                    )
                except OSError as error:
                    await ensure_async(manager.cleanup_resources())
                    raise bad_input("kernel", f"the kernel {self.kernel_name!r} does not start: {error}.") from None
            if cleanup:
                stack.enter_context(tether(getattr(manager.provisioner, "pgid", None)))
            stack.callback(asyncio.ensure_future(self._supervise(manager)).cancel)
            try:
                await self._connect(manager)
                yield
            except RuntimeError:
                await run_hook(self.on_notebook_error, notebook=self.nb)
                raise
            finally:
                if cleanup:
                    await self._shut_down(manager)
                await run_hook(self.on_notebook_complete, notebook=self.nb)

    async def _connect(self, manager: Any) -> None:
        if self.kc is None:
            self.kc = manager.client()
            self.kc.context.setsockopt(zmq.RECONNECT_IVL, 10)  # by default, it finds the new kernel up to 0.1 s late
            await ensure_async(self.kc.start_channels())
            self.kc.allow_stdin = False
            await self._await_outputs()
            await run_hook(self.on_notebook_start, notebook=self.nb)
        self.nb.metadata["language_info"] = (await self._reply(self.kc.kernel_info()))["language_info"]

    async def _await_outputs(self) -> None:
        """jupyter_client's own wait ends with a pause, and does not tell a death from other faults."""
        assert self.kc
        deadline = time.monotonic() + self.startup_timeout

        def check_waiting() -> None:
            self._check_stop()
            if time.monotonic() > deadline:
                raise DeadKernelError(f"Kernel was silent for {self.startup_timeout} s")

        while True:
            await self._reply(self.kc.kernel_info(), check_waiting)
            with suppress(Empty):
                await ensure_async(self.kc.iopub_channel.get_msg(timeout=_TICK))
                return
            check_waiting()

    async def _shut_down(self, manager: Any) -> None:
        """As nbclient does, but it notices the kernel's exit sooner."""
        if self.shutdown_kernel == "graceful" and await ensure_async(manager.is_alive()):
            await ensure_async(manager.interrupt_kernel())
            await ensure_async(manager.request_shutdown())
            await ensure_async(manager.finish_shutdown(pollinterval=0.01))
        await self._async_cleanup_kernel()

    async def _supervise(self, manager: Any) -> None:
        stopper = self._stopper
        while True:
            await asyncio.sleep(_TICK)
            self.watcher.tick()
            stopper.poll(self.claim.ref if self.claim else None)
            if not manager.has_kernel:
                continue
            if stopper.grace_is_over:
                await ensure_async(manager.signal_kernel(9))
            elif stopper.reason and self._interruptible and not self._interrupted:
                self._interrupted = True
                await ensure_async(manager.interrupt_kernel())

    async def _async_poll_kernel_alive(self) -> None:
        """nbclient looks once a second."""
        manager: Any = self.km
        while await ensure_async(manager.is_alive()):
            await asyncio.sleep(_TICK)
        await asyncio.sleep(_TICK)  # for its last outputs
        assert self.task_poll_for_reply
        self.task_poll_for_reply.cancel()

    async def _reply(self, request: str, meanwhile: Callable[[], None] = lambda: None) -> dict[str, Any]:
        assert self.kc and self.km
        while True:
            try:
                message = await ensure_async(self.kc.shell_channel.get_msg(timeout=_TICK))
            except Empty:
                meanwhile()
                if not await ensure_async(self.km.is_alive()):
                    raise DeadKernelError("Kernel died") from None
            else:
                if message["parent_header"].get("msg_id") == request:
                    return dict(message["content"])

    async def _order(self, verb: str, **arguments: Any) -> None:
        assert self.kc
        call = kernels.order(verb, arguments)
        # ipykernel aborts the requests that arrive right behind an error.
        while (reply := await self._reply(self.kc.execute("", True, user_expressions=call)))["status"] == "aborted":
            await asyncio.sleep(_TICK)
        kernels.check_answer(reply, self.kernel_name)
