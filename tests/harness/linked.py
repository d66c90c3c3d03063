"""A launch as the middle of a sequence, between neighbours that punish an access out of its time.

The launches before it fill its outputs and some of its inputs, which until then hold junk.
Those after it spoil the filled inputs again. The other buffers are constant, so it may load them
early. Which are which follows from the data, so that a test always gets the same.
"""

import zlib

import numpy as np

from .kernel import Kernel, describe_all

NEIGHBOUR = """
kernel exclusive_or(x: u8[n], y: u8[n], z: out u8[n]) grid(cdiv(n, 8192)) {
    let i = bid(0) * 8192;
    store(z[i +: 8192], load(x[i +: 8192]) ^ load(y[i +: 8192]));
}"""
JUNK = np.uint8(0x55)


def unspoil(buffer):
    buffer.bytes ^= JUNK


class LinkedKernel(Kernel):
    def starter(self, args, copies, outputs, memory):
        library, neighbour = self.library, self.device.kernel(NEIGHBOUR).handle
        sequence = library.sequence_new()
        memory.callback(library.sequence_free, sequence)

        def add(buffer, *addresses):
            call = describe_all([buffer.bytes] * 3)
            for arg, address in zip(call, addresses):
                arg.value.data = address
            library.sequence_add(sequence, neighbour, call, 3)

        filled = {}
        for buffer, copy in copies.items():
            if buffer in outputs or zlib.crc32(buffer.bytes[:256]) % 2:
                filled[buffer] = junk = memory.upload(np.full_like(buffer.bytes, JUNK))
                spoilt = buffer.bytes ^ JUNK
                library.copy_to_device(copy, spoilt.ctypes.data, spoilt.size)
                add(buffer, memory.upload(spoilt), junk, copy)
        library.sequence_add(sequence, self.handle, args, len(args))
        for buffer, junk in filled.items():
            if buffer not in outputs:
                add(buffer, copies[buffer], junk, copies[buffer])
                memory.callback(unspoil, buffer)
        return lambda: library.sequence_launch(sequence, None)
