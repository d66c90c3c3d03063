"""What the extension needs to know of each framework: how to see an array's memory, which stream
is current, and how to allocate. A framework is looked up, never imported: whoever holds one of its
arrays has imported it already."""

import functools
import importlib
import math
import numbers
import sys
from typing import Any, NamedTuple

from tilec import _packed
from tilec._errors import ArgumentError

# NumPy, ml_dtypes, CuPy and PyTorch agree on these names.
DTYPE_NAMES = {
    "bool": "bool",
    "i8": "int8",
    "u8": "uint8",
    "i16": "int16",
    "u16": "uint16",
    "i32": "int32",
    "u32": "uint32",
    "i64": "int64",
    "u64": "uint64",
    "f32": "float32",
    "f64": "float64",
    "f16": "float16",
    "bf16": "bfloat16",
    "e4m3": "float8_e4m3fn",
    "e5m2": "float8_e5m2",
    "e8m0": "float8_e8m0fnu",
    "i4": "int4",
    "u4": "uint4",
    "e2m1": "float4_e2m1fn",
}
_TYPES = {name: type_ for type_, name in DTYPE_NAMES.items()} | {"float4_e2m1fn_x2": "e2m1"}
_KINDS = {"b": "bool", "i": "int", "u": "uint", "f": "float"}  # of __cuda_array_interface__
_FROM_ML_DTYPES = ("bf16", "e4m3", "e5m2", "e8m0", *_packed.TYPES)
_NOT_PACKED = "its 4-bit elements must lie two to a byte, along an axis of stride 1"

# DLPack's numbers. Those of streams are CUDA's too.
_GPU_DEVICES = (2, 13)
_DEFAULT_STREAM, _PER_THREAD_STREAM = 1, 2


class View(NamedTuple):
    address: int
    type: str
    extents: tuple[int, ...]
    strides: tuple[int, ...]  # in elements
    on_gpu: bool
    stream: int | None  # that has the array's other work; None if we do not know it
    owner: object  # keeps the memory alive


def _is(array: object, framework: str, class_name: str = "ndarray") -> bool:
    return isinstance(array, getattr(sys.modules.get(framework), class_name, ()))


def classify(class_: type) -> tuple[object, bool]:
    """A class's DLPack exchange capsule, if it has one, and whether it is a PyTorch tensor's."""
    is_tensor = issubclass(class_, getattr(sys.modules.get("torch"), "Tensor", ()))
    return getattr(class_, "__dlpack_c_exchange_api__", None), is_tensor


@functools.cache
def _tensor_function(name: str, shielded: bool) -> Any:
    function = getattr(importlib.import_module("tilec._tensors"), name)
    return sys.modules["torch"].compiler.disable(function) if shielded else function


def tensor_function(name: str) -> Any:
    """A function of tilec._tensors. Where a plain call has broken its graph, torch.compile would
    trace that too, and ask its questions of fake tensors."""
    return _tensor_function(name, "torch._dynamo" in sys.modules)


def type_of(dtype: Any) -> str | None:
    """The language's name for any framework's dtype, or for a scalar type such as numpy.float32."""
    name = dtype.__name__ if isinstance(dtype, type) else str(dtype).removeprefix("torch.")
    return _TYPES.get("bool" if name == "bool_" else name)


def _is_on_gpu(array: Any) -> bool:
    if hasattr(array, "__dlpack__"):
        return array.__dlpack_device__()[0] in _GPU_DEVICES
    return hasattr(array, "__cuda_array_interface__")


def stream_handle(kernel: str, stream: Any) -> int:
    """The driver's handle for a stream of any framework; 0 for the default stream."""
    if hasattr(stream, "__cuda_stream__"):
        protocol = stream.__cuda_stream__
        handle = (protocol() if callable(protocol) else protocol)[1]
    else:
        handle = getattr(stream, "cuda_stream", getattr(stream, "ptr", stream))
    is_integer = isinstance(handle, numbers.Integral) and not isinstance(handle, bool)
    # Any but a default stream is an address, which the driver follows.
    if not is_integer or not (0 <= handle <= _PER_THREAD_STREAM or 4096 <= handle < 2**63):
        raise ArgumentError(f"{kernel}: expected a CUDA stream or its handle, not {stream!r}")
    return 0 if handle == _DEFAULT_STREAM else int(handle)


def _unknown_type(name: object) -> BufferError:
    return BufferError(f"its type is {name}; convert it to one of {', '.join(_TYPES)}")


def _element_strides(extents: Any, byte_strides: Any, size: int) -> tuple[int, ...]:
    if any(n > 1 and step % size for n, step in zip(extents, byte_strides, strict=True)):
        raise BufferError("its strides are not whole elements; pass a copy")
    return tuple(step // size for step in byte_strides)


def _dense_strides(extents: tuple[int, ...]) -> tuple[int, ...]:
    return tuple(math.prod(extents[axis + 1 :]) for axis in range(len(extents)))


def _view_numpy(array: Any, written: bool) -> tuple[View, bool]:
    """NumPy's own DLPack export takes neither ml_dtypes nor, before 2.1, a read-only array."""
    if not array.dtype.isnative:
        raise BufferError("its bytes are swapped; use x.astype(x.dtype.newbyteorder('='))")
    if _is(array, "numpy.ma", "MaskedArray") and sys.modules["numpy.ma"].is_masked(array):
        raise BufferError("a kernel cannot see its mask; pass x.filled(value), or x.data")
    type_ = type_of(array.dtype)
    if type_ is None:
        raise _unknown_type(array.dtype)
    address, read_only = array.__array_interface__["data"]
    if type_ in _packed.TYPES:
        copy = _packed.Copy(array, written)
        address, strides = copy.bytes.ctypes.data, _dense_strides(array.shape)
        return View(address, type_, array.shape, strides, False, None, copy), not read_only
    strides = _element_strides(array.shape, array.strides, array.itemsize)
    return View(address, type_, array.shape, strides, False, None, array), not read_only


def _view_interface(kernel: str, array: Any) -> tuple[View, bool]:
    interface = array.__cuda_array_interface__
    if missing := {"shape", "typestr", "data"} - interface.keys():
        raise BufferError(f"its __cuda_array_interface__ has no '{min(missing)}'")
    if interface.get("mask") is not None:
        raise BufferError("a kernel cannot see its mask; pass the data and the mask apart")
    code, extents = interface["typestr"], tuple(map(int, interface["shape"]))
    size = int(code[2:])
    if code[0] == ">" and size > 1:
        raise BufferError("its bytes are swapped; pass a little-endian copy")
    # The interface has no code for bf16 or fp8, which go as opaque bytes.
    name = "bool" if code[1:] == "b1" else f"{_KINDS.get(code[1])}{8 * size}"
    type_ = type_of(getattr(array, "dtype", None)) or _TYPES.get(name)
    if type_ is None:
        raise _unknown_type(getattr(array, "dtype", code))
    if type_ in _packed.TYPES:
        raise BufferError(_NOT_PACKED)
    dense = [size * stride for stride in _dense_strides(extents)]
    strides = _element_strides(extents, interface.get("strides") or dense, size)
    address, read_only = interface["data"]
    stream = interface.get("stream")
    stream = None if stream is None else stream_handle(kernel, stream)
    return View(int(address or 0), type_, extents, strides, True, stream, array), not read_only


def _export(array: Any, stream: int | None) -> object:
    options = {} if stream is None else {"stream": stream or _DEFAULT_STREAM}
    try:
        return array.__dlpack__(max_version=(1, 3), **options)
    except TypeError:  # from before DLPack 1.0
        return array.__dlpack__(**options)


def _view_dlpack(array: Any, launch_stream: int) -> tuple[View, bool]:
    """Exporting an array makes a stream wait for it. One whose stream we know is exported to that,
    and native/streams.c does the rest."""
    from tilec._native import unpack

    stream = None
    named_type = type_of(getattr(array, "dtype", None))
    if _is(array, "torch", "Tensor"):
        cuda, on_gpu = sys.modules["torch"].cuda, array.is_cuda
        with cuda.device(array.device if on_gpu else -1):
            stream = cuda.current_stream().cuda_stream if on_gpu else None
            capsule = _export(array.detach(), stream)
    elif _is(array, "cupy"):
        with array.device:
            on_gpu, stream = True, sys.modules["cupy"].cuda.get_current_stream().ptr
            is_narrow = named_type in _FROM_ML_DTYPES  # which not every CuPy can export
            capsule = _export(array.view(f"u{array.itemsize}") if is_narrow else array, stream)
    else:
        on_gpu = _is_on_gpu(array)
        capsule = _export(array, launch_stream if on_gpu else None)
    address, packed_type, extents, strides, writable = unpack(capsule)
    if _is(array, "cupy"):  # its export divides a negative stride as if it were unsigned
        strides = _element_strides(extents, array.strides, array.itemsize)
    if named_type in _packed.TYPES and packed_type != named_type:
        raise BufferError(_NOT_PACKED)
    type_ = named_type or packed_type
    if type_ is None:
        raise _unknown_type(getattr(array, "dtype", "unknown"))
    return View(address, type_, extents, strides, on_gpu, stream, capsule), writable


def view(kernel: str, name: str, array: Any, written: bool, launch_stream: int) -> View:
    """The memory of an array argument."""
    try:
        if _is(array, "numpy"):
            result, writable = _view_numpy(array, written)
        elif _is(array, "torch.fx", "Proxy"):
            raise BufferError(
                "torch.fx is tracing; call the kernel through `kernel.torch_op(name)`"
            )
        elif _is(array, "jax.core", "Tracer") or _is(array, "jax", "Ref"):
            raise BufferError("JAX is tracing, and can record only a plain call")
        elif hasattr(array, "__dlpack__"):
            result, writable = _view_dlpack(array, launch_stream)
        elif hasattr(array, "__cuda_array_interface__"):
            result, writable = _view_interface(kernel, array)
        else:
            raise BufferError(f"it must be an array, not {type(array).__name__}")
        if written and result.on_gpu and getattr(array, "_npy_value", None) is not None:
            raise BufferError("JAX has a host copy of it, which would go stale; pass a new array")
        if written and not writable:
            raise BufferError("the kernel writes it, but it is read-only")
    except (BufferError, RuntimeError, TypeError, ValueError) as error:
        raise ArgumentError(f"{kernel}: cannot pass '{name}': {error}") from None
    return result


def write_back(views: list[View]) -> None:
    for each in views:
        if isinstance(each.owner, _packed.Copy) and each.owner.is_written:
            each.owner.write_back()


def number(kernel: str, name: str, value: Any) -> int | float:
    """A plain number for a scalar argument, such as a NumPy scalar or a tensor of rank 0."""
    plain = value.item() if getattr(value, "ndim", None) == 0 else value
    if isinstance(plain, numbers.Integral):
        return int(plain)
    if isinstance(plain, numbers.Real):
        return float(plain)
    raise ArgumentError(f"{kernel}: '{name}' must be a number, not {type(value).__name__}")


def _numpy_dtype(type_: str) -> Any:
    if type_ not in _FROM_ML_DTYPES:
        return DTYPE_NAMES[type_]
    import ml_dtypes

    return getattr(ml_dtypes, DTYPE_NAMES[type_])


def torch_storage(type_: str, extents: tuple[Any, ...]) -> tuple[Any, tuple[Any, ...]]:
    """The dtype and the shape of a tensor that holds such an array."""
    torch = sys.modules["torch"]
    if type_ not in _packed.TYPES:
        return getattr(torch, DTYPE_NAMES[type_], torch.uint8), extents
    pairs = getattr(torch, "float4_e2m1fn_x2", torch.uint8) if type_ == "e2m1" else torch.uint8
    return pairs, _packed.extents_in_bytes(extents)


def allocate(kernel: str, name: str, like: Any, shape: tuple[str, tuple[int, ...]]) -> Any:
    """An `out` array of the same kind as `like`, on its device. Only on the CPU is it zeroed."""
    type_, extents = shape
    try:
        if _is(like, "torch", "Tensor"):
            dtype, extents = torch_storage(type_, extents)
            return (like.new_empty if like.is_cuda else like.new_zeros)(extents, dtype=dtype)
        if _is(like, "cupy"):
            if type_ in _packed.TYPES:
                type_, extents = "u8", _packed.extents_in_bytes(extents)
            cupy = sys.modules["cupy"]
            dtype = cupy.dtype(_numpy_dtype(type_))
            with like.device:  # CuPy can view memory as fp8, but not allocate it so
                return cupy.empty(extents, f"u{dtype.itemsize}").view(dtype)
        if like is None or _is(like, "numpy") or not _is_on_gpu(like):
            import numpy

            return numpy.zeros(extents, _numpy_dtype(type_))
        why = "only PyTorch, CuPy and JAX can do that on a GPU"
    except ImportError as error:
        why = f"that needs {error.name}, which is not installed"
    except ValueError as error:
        why = str(error)
    raise ArgumentError(f"{kernel}: cannot allocate '{name}': {why}; pass it as an argument")
