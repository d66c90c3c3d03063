"""Gradients by central differences, which share nothing with those that the compiler derives: the
forward kernel runs on the interpreter in f64, twice for each element."""

import functools

import numpy as np

from . import library as c
from .devices import Device
from .kernel import describe_all
from .numerics import narrow, wide

STEP = 2.0**-20


def is_float(value):
    return isinstance(value, np.ndarray) and value.dtype.kind not in "biu"


def differences(scratch, source, wanted, args, name=None, **statics):
    """Returns a random `d_NAME` for each float output, by name, and the gradients that those give.

    The kernel's static parameter T is its float type. `args` has the inputs by name.
    """
    device = Device("cpu", scratch)
    forward = device.kernel(source, name, T="f64", **statics)
    names = [param.name.decode() for param in forward.params]
    given = {name: wide(value) if is_float(value) else value for name, value in args.items()}
    values = forward.bind((), given)
    written = [
        i for i, p in enumerate(forward.params) if p.kind > c.PARAM_IN and is_float(values[i])
    ]
    before = {i: np.nan_to_num(values[i]) for i in written}
    random = np.random.default_rng(1)
    seeds = {i: wide(narrow(random.standard_normal(values[i].shape), "bf16")) for i in written}

    def outputs(index, at, step):
        moved = [np.array(value) if i == index else value for i, value in enumerate(values)]
        moved[index][at] += step
        moved[index] = moved[index] if is_float(values[index]) else float(moved[index])
        for i in written:
            moved[i][...] = before[i]
        device.library.interpret(forward.handle, describe_all(moved), len(moved), c.Printer(), None)
        return [moved[i].copy() for i in written]

    def slope(index, at):
        pairs = zip(seeds.values(), outputs(index, at, STEP), outputs(index, at, -STEP))
        return sum(np.sum(seed * (up - down)) for seed, up, down in pairs) / (2 * STEP)

    gradients = []
    for index in map(names.index, wanted):
        shape = np.shape(values[index])
        slopes = map(functools.partial(slope, index), np.ndindex(shape))
        gradients.append(np.reshape(list(slopes), shape))
    device.close()
    return {f"d_{names[i]}": seed for i, seed in seeds.items()}, gradients


def check_gradients(devices, source, wanted, args, name=None, type="f32", **statics):
    """Each element must be within a few roundings of the largest, or of 1."""
    __tracebackhide__ = True
    args = {key: narrow(value, type) if is_float(value) else value for key, value in args.items()}
    seeds, expected = differences(devices[0].scratch, source, wanted, args, name, **statics)
    seeds = {key: narrow(seed, type) for key, seed in seeds.items()}
    relative = {"f64": 1e-7, "f32": 3e-5, "f16": 3e-3, "bf16": 2e-2}[type]
    for device in devices:
        results = device.kernel(source, name, grad=wanted, T=type, **statics)(**args, **seeds)
        for key, got, right in zip(wanted, results if len(wanted) > 1 else [results], expected):
            error = relative * max(np.abs(right).max(initial=0), 1)
            np.testing.assert_allclose(wide(got), right, 0, error, False, f"d_{key}", True)
