"""4-bit layers as GPTQ and AWQ store them, from codes [k, n] and zero points [groups, n]; and as
matmul_w4a16 takes them, from codes [n, k]."""

import numpy as np

AWQ_COLUMNS = [0, 2, 4, 6, 1, 3, 5, 7]


def words(codes, order=range(8)):
    """Each 8 codes of a row in an int32, the first of `order` in the lowest bits."""
    eights = codes.astype(np.uint32).reshape(len(codes), -1, 8) & 15
    return sum(eights[:, :, at] << 4 * i for i, at in enumerate(order)).view(np.int32)


def w4_words(codes):
    order = [8 * j + 2 * t + e for t in range(4) for e in range(2) for j in range(4)]
    return words(codes.reshape(len(codes), -1, 32)[:, :, order].reshape(codes.shape))


def gptq_layer(codes, zero_points, offset=1):
    return {"qweight": words(codes.T).T.copy(), "qzeros": words(zero_points - offset)}


def awq_layer(codes, zero_points):
    return {"qweight": words(codes, AWQ_COLUMNS), "qzeros": words(zero_points, AWQ_COLUMNS)}
