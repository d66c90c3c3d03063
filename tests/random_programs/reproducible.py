"""Runs a program whose sums round in several ways that --reproducible says cannot matter."""

import random
import re
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from harness import LAYOUTS, TileError, assert_same_bits, blank, place
from harness.devices import Device

from .batches import batched
from .check import DoesNotFit, changed, flattened
from .generate import generate
from .program import Array

# On the simulator, a grid of 2 to 6 blocks is full, few and sparse on these.
SM_COUNTS = [1, 6, 132]
PROBES = 3  # rows: two orders of summing one often happen to agree


@dataclass
class Call:
    """`run` takes a kernel, and returns the arrays that every call must agree on."""

    description: str
    run: Callable
    sms: int
    how: str  # as at the end of a device's name


def batch_call(program, rng, is_plain):
    """One row, among others or alone."""
    most = 140 if program.width <= 512 else 7 if program.width <= 8192 else 2
    count = 2 * program.height if is_plain else rng.choice([1, 1, rng.randint(1, most)])
    position, seed, offset = rng.randrange(count), rng.getrandbits(16), rng.randint(1, 15)
    ways = ["dense"] * 3 if is_plain else rng.choices([*LAYOUTS, "offset", "padded"], k=3)
    if rng.random() < 0.6:
        ways[2] = ways[0]
    is_wide = "y: out f32" in program.source
    in_place = not is_plain and not is_wide and rng.random() < 0.2

    def run(kernel):
        return [array for probe in range(PROBES) for array in run_one(kernel, probe)]

    def run_one(kernel, probe):
        rows = program.rows(count, seed)
        rows[position] = program.rows(1, (1 << 16) + probe)
        x, weights = place(rows, ways[0], offset), place(program.weights, ways[1])
        fresh = rows.astype(np.float32) if is_wide else rows
        y = x if in_place else place(fresh, ways[2], offset)
        y, z = kernel(x, weights, y, blank(count, "f32"))
        return y[position], z[position : position + 1]

    return f"row {position} of {count}, {'/'.join(ways)}{', in place' * in_place}", run


def relaid_call(program, rng, is_plain):
    """The same data, which lies in another way."""
    params, ways = [], {}
    for param in program.params:
        if isinstance(param, Array) and param.layout != "repeated" and 0 not in param.shape:
            way = "dense" if is_plain else rng.choice([*LAYOUTS, "dense", "offset", "pitched"])
            param, ways[param.name] = changed(param, layout=way), way
        params.append(param)

    def run(kernel):
        results = kernel(*changed(program, params=params).arguments())
        return flattened(results)

    return str(ways), run


def trial(seed, family):
    """A program's source, and calls of it. The first is dense and aligned, in a full grid."""
    rng = random.Random(seed)
    if family == "batches":
        program, call = batched(seed), batch_call
        source = program.source
    else:
        program, call = generate(seed, family, is_inexact=True), relaid_call
        source = program.source()
    calls = [Call(*call(program, rng, True), sms=1, how="")]
    for how in "", ":linked", ":ptx", ":ptx":
        calls.append(Call(*call(program, rng, False), rng.choice(SM_COUNTS), how))
    return source, calls


def results(source, call, device_name, scratch, reproducible):
    name = device_name.removesuffix(":ptx").removesuffix(":linked") + call.how
    device = Device(name, scratch, sms=call.sms)
    try:
        return call.run(device.kernel(source, reproducible=reproducible))
    finally:
        device.close()


def disagreement(source, calls, device_name, scratch, reproducible=True):
    """How one call's results differ from the first's, or None."""
    expected = None
    for call in calls:
        how = f"{call.description}, on {call.sms} SMs{call.how.replace(':', ', ')}"
        try:
            actual = results(source, call, device_name, scratch, reproducible)
            expected = expected or actual
            for got, wanted in zip(actual, expected):
                assert_same_bits(got, wanted)
        except TileError as error:
            if "atomics add floats" in str(error):
                return None
            if re.search("does not fit|has no entry", str(error)):
                raise DoesNotFit(f"{how}: {error}") from None
            return f"{how}: {error}"
        except AssertionError as error:
            return f"MISMATCH with {how}: {error}"
    return None
