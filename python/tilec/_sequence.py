"""Calls that are recorded once, and replayed as one."""

from typing import Any, NoReturn

from tilec import _arrays, _native
from tilec._errors import ArgumentError
from tilec._kernel import Explanation, Kernel, Param


def _is_tensor(value: object) -> bool:
    return _arrays.classify(type(value))[1]


def _stream_of(array: Any) -> int | None:
    """The stream that has the array's other work; None if that is unknown."""
    if not _is_tensor(array):
        return _arrays.view("sequence", "array", array, False, 0).stream
    return _arrays.tensor_function("current_stream")(array)


class Sequence:
    """`add` records a call of a kernel. Calling the sequence then makes all its calls, in order.

    On a GPU a replay is one graph, in which a kernel may start while the one before still runs.
    The sequence keeps its arrays alive. To give a replay new inputs, write them into those arrays.
    """

    def __init__(self) -> None:
        self._native = _native.Sequence()
        self._calls: list[tuple[Kernel, list[Any]]] = []
        self._on_gpu: bool | None = None
        self._is_prepared = False
        self._samples: dict[object, Any] = {}  # one of each kind of array that may have a stream
        self._written: dict[int, Any] = {}  # PyTorch's tensors, by address

    def add(self, kernel: Kernel, /, *args: Any, **kwargs: Any) -> Any:
        """Records `kernel(*args, **kwargs)`, and returns the `out` arrays that replays fill."""
        if not isinstance(kernel, Kernel):
            raise ArgumentError(f"a sequence records kernels, not {type(kernel).__name__}")
        if self._is_prepared:
            raise ArgumentError(f"{kernel.name}: the sequence is prepared, and takes no more calls")
        results, kernel, values, self._on_gpu = self._native.bind(
            kernel, args, kwargs, self._on_gpu
        )
        kept = [self._keep(kernel, param, value) for param, value in zip(kernel.params, values)]
        self._calls.append((kernel, kept))
        return results

    def prepare(self, *, stream: Any = None) -> None:
        """Compiles all the calls, on several threads, as the first replay would. Nothing runs."""
        if self._on_gpu:
            self._native.prepare(self._stream(stream)[0])
        self._is_prepared = True

    def __call__(self, *, stream: Any = None) -> None:
        """Queues a replay on `stream`, or else on the arrays' current one."""
        if self._on_gpu:
            handle, is_ordered = self._stream(stream)
            if self._written:
                _arrays.tensor_function("admit_replay")()
            self._native.launch(handle, None if stream is None else self, not is_ordered)
            self._is_prepared = True
            if self._written:
                _arrays.tensor_function("mark_all_written")(self._written.values())
        elif stream is not None and self._calls:
            raise ArgumentError("a stream is given, but the sequence's arrays are on the CPU")
        else:
            self._is_prepared = True
            for kernel, values in self._calls:
                kernel(*values)

    def synchronize(self, *, stream: Any = None) -> None:
        """Waits for the stream that a replay would use, and raises any failed `assert`."""
        if self._on_gpu:
            self._native.synchronize(self._stream(stream)[0])

    def explain(self, index: int) -> Explanation:
        """Prepares the sequence, and gives the plan and the PTX of one of its calls."""
        kernel, values = self._calls[index]
        if not self._is_prepared:
            self.prepare()
        if not self._on_gpu:
            return kernel.explain(*values)
        return Explanation(*self._native.explain(index % len(self)))

    def __len__(self) -> int:
        return len(self._calls)

    def __reduce__(self) -> NoReturn:
        raise ArgumentError("a sequence holds addresses, so it cannot be pickled or copied")

    def _keep(self, kernel: Kernel, param: Param, value: Any) -> Any:
        if value is None:
            return None
        if param.kind == "scalar":
            return _arrays.number(kernel.name, param.name, value)
        if isinstance(value, tuple):  # a list of arrays
            return [self._keep(kernel, param, member) for member in value]
        if _is_tensor(value):
            value = value.detach()  # which keeps the memory if the tensor is pointed elsewhere
            if param.kind != "in" and not value.is_inference():
                self._written[value.data_ptr()] = value
        if self._on_gpu:
            self._samples.setdefault((type(value), _stream_of(value)), value)
        return value

    def _stream(self, given: Any) -> tuple[int, bool]:
        """The handle, and whether later work on every array is known to follow it."""
        if given is not None:
            return _arrays.stream_handle("sequence", given), True
        streams = {_stream_of(array) for array in self._samples.values()}
        known = [stream for stream in streams if stream is not None]
        if len(known) > 1:
            raise ArgumentError(
                "the sequence's arrays are on several streams; give the replay one with `stream=`"
            )
        return known[0] if known else 0, None not in streams
