"""Runs one program on both sides, and shrinks it if they differ."""

import copy
import math
import re
import time

import numpy as np
from harness import TileError, Unsteady, assert_same_bits

from .program import Array

# For each kind of device, a crowded program's blocks, and how often it is launched again.
CROWDS = {"cpu": (1, 0), "sim": (9, 0), "gpu": (700, 50)}


class Rejected(Exception):
    """The interpreter will not run the program."""


class DoesNotFit(Exception):
    """Its tiles are too large for the target, which the language allows."""


def outputs(program, device):
    blocks, repeats = CROWDS[device.kind] if program.is_crowded else (1, 0)
    arguments = program.arguments(copies=math.ceil(blocks / math.prod(program.grid)))
    try:
        results = device.kernel(program.source())(*arguments, repeats=repeats)
    finally:
        device.close()
        device.modules.clear()
    return flattened(results)


def flattened(results):
    """One array for each result, be it a list."""
    results = results if isinstance(results, tuple) else (results,)
    return [np.concatenate(r, axis=None) if isinstance(r, list) else r for r in results]


def difference(program, reference, device):
    """How the device goes wrong, or None."""
    try:
        expected = outputs(program, reference)
    except TileError as error:
        raise Rejected(str(error)) from None
    try:
        actual = outputs(program, device)
    except TileError as error:
        if error.code == "COMPILE" and "bytes" in str(error):
            raise DoesNotFit(str(error)) from None
        return str(error)
    except Unsteady as error:
        return f"UNSTEADY: {error}"
    except AssertionError as error:
        return f"STRAY: {error}"
    written = [param for param in program.params if isinstance(param, Array) and param.kind]
    for param, got, wanted in zip(written, actual, expected):
        wanted = np.broadcast_to(wanted, got.shape)  # to each copy
        if program.loose_zeros:
            with np.errstate(invalid="ignore"):
                got = np.where((got == 0) & (wanted == 0), wanted, got)
        try:
            assert_same_bits(got, wanted)
        except AssertionError as error:
            return f"MISMATCH: in {param.name}, {error}"
    return None


def changed(program, **fields):
    smaller = copy.copy(program)
    vars(smaller).update(fields)
    return smaller


def without_statement(program, first):
    """The statement at that line goes, with its blocks; None if none starts there."""
    depth = 0
    for last in range(first, len(program.lines)):
        line = program.lines[last]
        if line.lstrip().startswith("}") and not depth:
            return None
        depth += line.count("{") - line.count("}")
        if not depth:
            return changed(program, lines=program.lines[:first] + program.lines[last + 1 :])
    return None


def shrink(program, reference, device, seconds):
    """Drops statements, masks, parameters and hints, and tidies layouts, while it fails alike."""
    deadline = time.monotonic() + seconds
    kind = (difference(program, reference, device) or "").split(":")[0]

    def attempt(smaller):
        nonlocal program
        try:
            worth_trying = kind and smaller and time.monotonic() < deadline
            if worth_trying and (difference(smaller, reference, device) or "").startswith(kind):
                program = smaller
        except (Rejected, DoesNotFit):
            pass

    for _ in range(2):
        for at in reversed(range(len(program.lines))):
            plainer = list(program.lines)
            plainer[at] = re.sub(r", mask = \([^;]*\)\);$", ");", plainer[at])
            if plainer != program.lines:
                attempt(changed(program, lines=plainer))
            attempt(without_statement(program, at))
    attempt(changed(program, clauses=program.clauses[:1]))
    for at, param in reversed(list(enumerate(program.params))):
        before, after = program.params[:at], program.params[at + 1 :]
        if not any(other.twin and other.twin.name == param.name for other in after):
            attempt(changed(program, params=before + after))
        if param in program.params and getattr(param, "layout", "dense") != "dense":
            attempt(changed(program, params=[*before, changed(param, layout="dense"), *after]))
    return program
