"""PyTorch's tensors. The data is in the storage, which views and parameters share."""

from __future__ import annotations

import array
import ctypes
import sys
from collections.abc import Iterator
from functools import cache
from typing import Any

import torch

from nb_durable.state.describers import objects
from nb_durable.state.values import library
from nb_durable.state.values.leaves import LENDERS, Data, LazyBytes
from nb_durable.state.values.shape import Describer, Description, Shape, atom

_ARRAYS = "nb_durable.state.adapters.arrays._arrays"  # by name, since torch works without NumPy
_ALIGNMENT = 64  # of what torch allocates
_NEED_THE_GRAPH = dict.fromkeys(("backward", "autograd", "grad_fn"), "the use of a tensor's graph")


def bytes_of(storage: Any) -> Any:
    return torch.empty(0, dtype=torch.uint8, device=storage.device).set_(storage)


def _data(storage: Any) -> Data:
    if not storage.nbytes():
        return Data(b"")
    memory: Any = (ctypes.c_ubyte * storage.nbytes()).from_address(storage.data_ptr())
    memory.keep = storage
    return Data(memory, storage.data_ptr())


def make_storage(size: int, device: str, misalignment: int = 0, pinned: bool = False) -> Any:
    if pinned and torch.cuda.is_available():
        return torch.empty(size, dtype=torch.uint8, pin_memory=True).untyped_storage()
    if misalignment:
        return torch.UntypedStorage(misalignment + size)[misalignment:]
    return torch.UntypedStorage(size, device=device)


def make_borrowed(owner: Any) -> Any:
    return torch.from_numpy(library.find(_ARRAYS, "bytes_of")(owner)).untyped_storage()


def make_lent(lender: Any, size: int) -> Any:
    """The first bytes of another storage, or of an `array.array`."""
    whole = _as_storage(lender)
    LENDERS[whole.data_ptr()] = lender
    return whole[:size]


def _as_storage(lender: Any) -> Any:
    return torch.frombuffer(lender, dtype=torch.uint8).untyped_storage() if type(lender) is array.array else lender


def _lender_of(storage: Any) -> Any:
    """Memory that can be resized is a storage's own, and it may lend that, as through DLPack."""
    if storage.device.type != "cpu" or not storage.nbytes():
        return None
    if storage.resizable():
        LENDERS[storage.data_ptr()] = storage
    elif (lender := LENDERS.get(storage.data_ptr())) is not None and len(lender):
        whole = _as_storage(lender)
        return lender if whole.data_ptr() == storage.data_ptr() and whole.nbytes() >= storage.nbytes() else None
    return None


def fill_storage(storage: Any, stored: Any) -> None:
    if storage.device.type == "cpu":
        stored.into(_data(storage))
    elif storage.nbytes():
        stored.send(lambda data: storage.copy_(torch.frombuffer(bytearray(data), dtype=torch.uint8).untyped_storage()))


def _describe_storage(storage: Any) -> Shape:
    size, device = storage.nbytes(), storage.device
    if device.type == "meta":
        return Shape(make_storage, (size, "meta"))
    data = _data(storage) if device.type == "cpu" else LazyBytes(lambda: _data(storage.cpu()).buffer)
    arrays = sys.modules.get(_ARRAYS)
    lender = arrays.OWNERS.get(storage.data_ptr()) if arrays and not storage.resizable() else None
    if lender is not None and lender.nbytes == size:
        return Shape(make_borrowed, (lender,), key=(data,))
    if (lender := _lender_of(storage)) is not None:
        return Shape(make_lent, (lender, size), key=(data,))
    # Weights that are mapped from a file lie anywhere, and the last bits of a product depend on where.
    misalignment = storage.data_ptr() % _ALIGNMENT if device.type == "cpu" and size else 0
    pinned = device.type == "cpu" and torch.cuda.is_initialized() and storage.is_pinned()
    hints = (misalignment, pinned) if misalignment or pinned else ()
    return Shape(make_storage, (size, str(device)), fill_storage, (data,), key=(data,), hints=hints)


def _graph(tensor: Any) -> Iterator[Any]:
    seen, pending = set(), [tensor.grad_fn]
    while pending:
        node = pending.pop()
        if node is not None and node not in seen:
            seen.add(node)
            yield node
            pending += (each for each, _ in node.next_functions)


def _is_spent(node: Any) -> bool:
    """Whether backward has been through this node, and freed what it had saved."""
    try:
        cls: Any = type(node)
        for name in _saved_by(cls):
            getattr(node, name)
    except RuntimeError:
        return True
    return hasattr(node, "stands_in")


@cache
def _saved_by(cls: Any) -> list[str]:
    return [name for name in dir(cls) if name.startswith("_saved_") or name == "saved_tensors"]


@cache
def _stand_in(name: str) -> Any:
    """A restored graph shows its name, and cannot be gone through."""

    def forward(context: Any, anchor: Any, values: Any) -> Any:
        context.stands_in = True
        return values.detach()

    def backward(context: Any, gradient: Any) -> Any:
        raise RuntimeError("Trying to backward through a graph that was freed, or that a replayed step made")

    methods = {"forward": staticmethod(forward), "backward": staticmethod(backward)}
    function: Any = type(name, (torch.autograd.Function,), methods)
    function._backward_cls.__name__ = name
    return function


def _view(storage: Any, dtype: Any, offset: int, size: Any, stride: Any, conjugate: bool, negated: bool = False) -> Any:
    tensor = torch.empty(0, dtype=dtype, device=storage.device).set_(storage, offset, size, stride)
    tensor = tensor._neg_view() if negated else tensor
    return tensor.conj() if conjugate else tensor


def make_tensor(cls: Any) -> Any:
    return torch.empty(0) if cls is torch.Tensor else torch.Tensor._make_subclass(cls, torch.empty(0))


def make_result(name: str, *view: Any) -> Any:
    with torch.enable_grad():
        return _stand_in(name).apply(torch.empty(0, requires_grad=True), _view(*view))


def fill_result(tensor: Any, *leaves: Any) -> None:
    """The leaves of its graph are named only so that a step which calls backward reaches them."""
    if hasattr(tensor.grad_fn, "stands_in"):  # so that it is laid out as it was, for the records that point into it
        tensor.grad_fn.leaves = leaves


def fill_tensor(tensor: Any, requires_grad: bool, grad: Any, attributes: Any, hooks: Any, *view: Any) -> None:
    tensor.grad = None
    tensor.requires_grad_(False)
    tensor.data = _view(*view)
    tensor.requires_grad_(requires_grad)
    tensor.grad = grad
    tensor.__dict__ = {} if attributes is None else attributes
    if hooks is not None or tensor._backward_hooks:
        tensor._backward_hooks = hooks


def make_leaf(detached: Any) -> Any:
    return detached.detach().requires_grad_()


def fill_leaf(tensor: Any, grad: Any) -> None:
    tensor.grad = grad


def _describe_tensor(tensor: Any) -> Description:
    if type(tensor) is torch.Tensor and tensor.is_nested and tensor.requires_grad and tensor.is_leaf:
        return Shape(make_leaf, (tensor.detach(),), fill_leaf, (tensor.grad,))  # unpickled, it would be a result
    if tensor.layout != torch.strided or tensor.is_quantized or tensor.is_nested:
        return objects.by_pickling(tensor)
    storage = tensor.untyped_storage()
    flags = (tensor.is_conj(), True) if tensor.is_neg() else (tensor.is_conj(),)
    view = (storage, tensor.dtype, tensor.storage_offset(), tuple(tensor.shape), tensor.stride(), *flags)
    if tensor.grad_fn is None:
        state = (tensor.requires_grad, tensor.grad, tensor.__dict__ or None, tensor._backward_hooks, *view)
        return Shape(make_tensor, (type(tensor),), fill_tensor, state, holds=True, lasting=True)
    name, graph = type(tensor.grad_fn).__name__, list(_graph(tensor))
    if any(map(_is_spent, graph)):
        return Shape(
            make_result, (name, *view), fill_result, getattr(graph[0], "leaves", ()), key=(name, *view), lasting=True
        )
    leaves = [node.variable for node in graph if hasattr(node, "variable")]
    return Shape(
        make_result, (name, *view), fill_result, leaves, key=(name, *view), lasting=True, lacks=_NEED_THE_GRAPH
    )


def make_typed(storage: Any, dtype: Any) -> Any:
    return torch.storage.TypedStorage(wrap_storage=storage, dtype=dtype, _internal=True)


def _describe_module(module: Any) -> Description:
    if type(module).__module__.startswith(("torch.jit", "torch.fx", "torch.ao")):  # these keep state natively
        return objects.by_pickling(module)
    return objects.as_attributes(module)


def make_optimizer(*args: Any) -> Any:
    optimizer = objects.make_instance(*args)
    optimizer._patch_step_function()  # what the first of its class does to that class
    return optimizer


def _describe_optimizer(optimizer: Any) -> Description:
    # Its own pickling forgets hooks, and the scheduler's watch on step().
    shape = objects.as_attributes(optimizer)
    if "_optimizer_step_pre_hooks" not in vars(optimizer):  # a wrapper, as accelerate's is, that skips `__init__`
        return shape
    return Shape(make_optimizer, shape.args, shape.fill, shape.state, holds=True)


VALUES: dict[str, Describer] = {
    "Tensor": _describe_tensor,
    "UntypedStorage": _describe_storage,
    "TypedStorage": lambda typed: Shape(make_typed, (typed._untyped_storage, typed.dtype), value=True),
    "Module": _describe_module,
    "Optimizer": _describe_optimizer,
    **dict.fromkeys(("dtype", "device", "Size", "layout", "memory_format"), atom),
}
