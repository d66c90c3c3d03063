"""What a plain call owes to PyTorch: it takes only tensors whose memory is their value, it is not
lost from a trace, and autograd hears of it. The extension imports this at the first tensor, and
takes short cuts past it: see native/tensors.c."""

import ctypes
import functools
import os
from collections.abc import Iterable
from typing import Any, NamedTuple

import torch
from torch.autograd import forward_ad

from tilec import _native
from tilec._errors import ArgumentError

_C = torch._C
_OPERATOR = "call it through `kernel.torch_op(name)`"
_UNWRAP = {
    "DTensor": "pass x.to_local(), or x.full_tensor()",
    "AsyncCollectiveTensor": "pass x.wait()",
    "FakeTensor": f"to trace the kernel, {_OPERATOR}",
    "FunctionalTensor": f"to trace the kernel, {_OPERATOR}",
}
# A thread has one of these dispatch keys while anything looks at its operators.
_WATCHERS = tuple(map(_C._dispatch_key_parse, ("Tracer", "Python", "PreDispatch")))
_JIT_TRACER = _WATCHERS[0]
_thread_has_key = _C._dispatch_tls_is_dispatch_key_included


def is_watched() -> bool:
    return any(map(_thread_has_key, _WATCHERS))


def _tracer() -> str | None:
    """What is recording this thread's operators, of which a plain call is not one."""
    if not is_watched():
        return None
    # A trace keeps a torch.autograd.Function whole, and runs its Python again. Only there, and in
    # inference mode, is forward differentiation off.
    in_function = not _C._is_fwd_grad_enabled() and not torch.is_inference_mode_enabled()
    if _thread_has_key(_JIT_TRACER) and not in_function:
        return "torch.jit.trace"
    proxy = _C._TorchDispatchModeKey.PROXY
    recorder = _C._get_dispatch_mode(proxy) or torch._ops._get_dispatch_mode_pre_dispatch(proxy)
    if not recorder:
        return None
    # torch.compile traces some code, such as an operator's backward, only when its cache misses.
    # An operator that was registered there would be missing in the next process.
    is_cached = torch._guards.CompileContext.try_get() and not torch.compiler.is_exporting()
    return "torch.compile's cache" if is_cached else "make_fx or torch.export"


def is_traced(tensor: torch.Tensor) -> bool:
    """Whether a plain call on it should become an operator."""
    if tracer := _tracer():
        return tracer.startswith("make_fx")
    return type(tensor).__name__ in ("FakeTensor", "FunctionalTensor")


def _has_memory(tensor: torch.Tensor) -> bool:
    """Whether the storage reaches the last element. FSDP, for one, frees it under a tensor."""
    if tensor.nbytes == 0:
        return True
    try:
        storage = tensor.untyped_storage()
        if storage.data_ptr() == 0:
            return False
    except RuntimeError:  # a wrapper's storage will not say
        return False
    if _thread_has_key(_JIT_TRACER):  # which would record each size that is read, and warn
        return True
    steps = ((n - 1) * stride for n, stride in zip(tensor.shape, tensor.stride()))
    return (tensor.storage_offset() + sum(steps)) * tensor.element_size() < storage.nbytes()


def _is_dispatching(tensor: torch.Tensor) -> bool:
    return _C._dispatch_keys(tensor).has(_C.DispatchKey.Python)


def _objection(tensor: torch.Tensor) -> str | None:
    if tracer := _tracer():
        return f"{tracer} would leave the kernel out of its graph; {_OPERATOR}"
    if _C._functorch.is_functorch_wrapped_tensor(tensor) or torch._is_functional_tensor(tensor):
        return f"it is a wrapper from vmap, grad or another torch.func transform; {_OPERATOR}"
    if tensor.is_nested:
        return "it is a nested tensor; pass x.values(), or x.to_padded_tensor(0)"
    if tensor.layout != torch.strided:
        return f"its layout is {tensor.layout}; pass x.to_dense()"
    if _is_dispatching(tensor):
        kind = type(tensor).__name__
        if kind in _UNWRAP or hasattr(tensor, "__tensor_flatten__") or not _has_memory(tensor):
            remedy = _UNWRAP.get(kind, "pass the plain tensor that it wraps")
            return f"it is a {kind}, which has no memory of its own; {remedy}"
    if tensor.is_meta:
        return f"it is on the meta device, and has no memory; to infer shapes, {_OPERATOR}"
    if not tensor.is_cpu and not tensor.is_cuda:
        return f"it is on {tensor.device}, which is neither the CPU nor a CUDA GPU; move it"
    if tensor.is_quantized:
        return "it is quantized; pass x.dequantize(), or x.int_repr()"
    if tensor.is_neg():
        return "it is negated lazily, so its memory has the other sign; pass x.resolve_neg()"
    if tensor.is_conj():
        return "it is conjugated lazily; pass torch.view_as_real(x.resolve_conj())"
    if tensor._is_zerotensor():
        return "it stands for zeros, and has no memory; pass x.clone()"
    if not _has_memory(tensor):
        return "its storage has been freed or shrunk; pass a tensor that holds its data"
    return None


def admit(kernel: str, name: str, tensor: torch.Tensor) -> None:
    with _C.DisableTorchFunctionSubclass():
        if objection := _objection(tensor):
            raise ArgumentError(f"{kernel}: cannot pass '{name}': {objection}")
        if _may_trust(tensor) and (layout := _layout()):
            _native.trust(tensor, layout)


def current_stream(tensor: torch.Tensor) -> int | None:
    return torch.cuda.current_stream(tensor.device).cuda_stream if tensor.is_cuda else None


def admit_replay() -> None:
    if tracer := _tracer():
        raise ArgumentError(f"{tracer} would leave a sequence's replay out of its graph")


def _may_trust(tensor: torch.Tensor) -> bool:
    """Whether the tensor's dispatch keys say all that matters, and `_layout` can run unobserved.
    They do not tell of freed storage, which only a launch on a GPU finds for itself."""
    observed = is_watched() or _C._are_functorch_transforms_active()
    return tensor.is_cuda and not _is_dispatching(tensor) and not observed


def dropped_gradient(kernel: str, name: str, what: str = "requires a gradient") -> str:
    return (
        f"{kernel}: '{name}' {what}, which a plain call drops; pass x.detach(), or call"
        " `kernel.differentiable()`"
    )


def gradient_warning(kernel: str, name: str, tensor: torch.Tensor) -> str | None:
    if tensor.requires_grad and torch.is_grad_enabled():
        return dropped_gradient(kernel, name)
    if _C._is_fwd_grad_enabled() and forward_ad.unpack_dual(tensor).tangent is not None:
        return dropped_gradient(kernel, name, "has a tangent")
    return None


def mark_written(kernel: str, name: str, tensor: torch.Tensor) -> None:
    if not tensor.is_inference():
        torch.autograd.graph.increment_version(tensor)


def mark_all_written(tensors: Iterable[torch.Tensor]) -> None:
    for tensor in tensors:
        torch.autograd.graph.increment_version(tensor)


class Layout(NamedTuple):
    """Where the extension finds what the functions above ask for. Offsets are in bytes."""

    impl: int  # of the pointer to the TensorImpl, in the Python object
    keys: int  # of the dispatch keys, in the TensorImpl
    autograd: int  # of a pointer that is null unless autograd knows the tensor
    counter: int  # of the pointer to the version counter
    version: int  # in that counter
    thread_has_key: int  # the addresses of three functions of c10
    grad_is_enabled: int
    requires_grad: int
    watchers: tuple[int, ...]
    forward_ad: dict[str, Any]


def _word(address: int) -> int:
    return ctypes.c_uint64.from_address(address).value


def _address_of(symbol: str) -> int:
    library = ctypes.CDLL("libc10.so", os.RTLD_NOLOAD)
    return ctypes.cast(library[symbol], ctypes.c_void_p).value or 0


def _measure_layout() -> Layout:
    """Each field is the one place where sample tensors differ as that field must."""
    plain = torch.empty(1, device="cpu")
    alias, apart = plain.detach(), plain.data  # only the first shares its version counter
    negated, tracked = plain._neg_view(), plain.data.requires_grad_()

    def at(offset: int, tensor: torch.Tensor) -> int:
        return _word(tensor._cdata + offset)

    def holds_keys(offset: int) -> bool:
        return all(at(offset, t) == _C._dispatch_keys(t).raw_repr() for t in (plain, negated))

    (impl,) = (
        o for o in range(0, type(plain).__basicsize__, 8) if _word(id(plain) + o) == plain._cdata
    )
    keys = next(filter(holds_keys, range(0, 26 * 8, 8)))  # PyTorch asserts this limit on the size
    offsets = range(0, keys, 8)
    (autograd,) = (o for o in offsets if at(o, tracked) and not at(o, apart) and not at(o, plain))
    # The word that holds reference counts may look the same, but is no aligned address.
    (counter,) = (
        o
        for o in offsets
        if at(o, plain) == at(o, alias) != at(o, apart)
        and at(o, plain) % 8 == at(o, apart) % 8 == 0
    )
    cells = (ctypes.c_uint32 * 6).from_address(at(counter, plain))
    before = list(cells)
    torch.autograd.graph.increment_version(plain)
    (version,) = (4 * i for i in range(6) if before[i] + 1 == cells[i] == plain._version)
    return Layout(
        impl,
        keys,
        autograd,
        counter,
        version,
        _address_of("_ZN3c104impl28tls_is_dispatch_key_includedENS_11DispatchKeyE"),
        _address_of("_ZN3c108GradMode10is_enabledEv"),
        _address_of("_ZNK3c1010TensorImpl13requires_gradEv"),
        tuple(key.value for key in _WATCHERS),
        vars(forward_ad),
    )


@functools.cache
def _layout() -> Layout | None:
    """None for a PyTorch that is laid out in some other way. Every call then comes here."""
    try:
        with torch.inference_mode(False), _C.DisableTorchFunction():
            return _measure_layout()
    except (AttributeError, OSError, StopIteration, ValueError):
        return None
