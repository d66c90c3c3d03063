"""The backward passes of the shipped attention kernels, which are written by hand for speed."""

from typing import Any

from tilec import _frameworks, kernels
from tilec._errors import ArgumentError
from tilec._gradients import Backward
from tilec._kernel import Kernel


def _attention(
    q: Any, k: Any, v: Any, o: Any, lse: Any, d_o: Any, causal: Any, scale: Any
) -> tuple[Any, Any, Any]:
    framework = _frameworks.owner([q])
    d_q, d_k, d_v = map(framework.like, (q, k, v))
    if framework.wants_same_bits():
        given = q, k, v, o, lse, d_o
        d_q = kernels.attention_backward_q(*given, d_q, causal, scale)
        return d_q, *kernels.attention_backward_kv(*given, d_k, d_v, causal, scale)
    rows, sums = kernels.attention_backward_begin(o, lse, d_o)
    sums = framework.writable(sums)
    d_k, d_v = kernels.attention_backward(q, k, v, d_o, rows, sums, d_k, d_v, causal, scale)
    return kernels.attention_backward_end(sums, d_q, scale), d_k, d_v


def _attention_varlen(
    q: Any,
    k: Any,
    v: Any,
    q_starts: Any,
    k_starts: Any,
    o: Any,
    lse: Any,
    d_o: Any,
    causal: Any,
    scale: Any,
) -> tuple[Any, Any, Any]:
    framework = _frameworks.owner([q])
    if framework.wants_same_bits():
        raise ArgumentError("attention_varlen_lse: it has no deterministic backward pass")
    rows, sums = kernels.attention_varlen_backward_begin(o, lse, d_o, q_starts)
    sums = framework.writable(sums)
    d_k, d_v = kernels.attention_varlen_backward(
        q, k, v, d_o, q_starts, k_starts, rows, sums, causal=causal, scale=scale
    )
    return kernels.attention_backward_end(sums, scale=scale), d_k, d_v


_BACKWARDS: dict[str, Backward] = {
    "attention": _attention,
    "attention_varlen_lse": _attention_varlen,
}


def shipped_backward(kernel: Kernel) -> Backward | None:
    """None unless the kernel is one of these, from the very source that is shipped."""
    if kernel.name not in _BACKWARDS:
        return None
    is_shipped = kernel._library.contents()[0] == kernels._files()[kernel.name][1].encode()
    return _BACKWARDS[kernel.name] if is_shipped else None
