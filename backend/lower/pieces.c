/* `pack` and `unpack`. A piece of 8 or 16 bits is a part of its word as it stands. A 4-bit piece
 * is the low half of a part, so one shift of a word gives all four of its odd pieces. */
#include "backend/lower/lower.h"

enum { MAX_PIECES = 16, LOW_HALVES = 0x0f0f0f0f };

/* The bits of `x` from `first` on, at the bottom of a word. */
static Operand bits_from(Ptx *p, Operand x, Operand first)
{
    if (is_imm(x) && is_imm(first))
        return imm((int32_t)((uint64_t)x.value >> first.value));
    if (!is_value(first, 0))
        x = PURE_PTX(p, x.type, x.type == B64 ? "shr.u64" : "shr.u32", x, first);
    return ptx_resize(p, x, B32);
}

static Operand unpack(Lowering *l, const Op *op, Slot slot)
{
    Ptx *p = l->p;
    Elem from = op->args[0]->type.elem, to = op->results[0]->type.elem;
    int count = piece_count(op), part_bits = 8 * elem_size(to);
    Coord *at = &slot.at[op->axis];
    Operand piece = imm(at->offset % count);
    if (at->multiple % count && ptx_most(p, at->base) + at->offset % count < count) {
        /* The threads have pieces of the same element. */
        piece = ptx_add(p, at->base, piece);
        *at = (Coord){imm(0), at->offset / count, VECTOR_BYTES, at->live, at->iteration, NULL, 0};
    } else if (at->multiple % count) {
        Operand position = coord_position(l, *at);
        piece = ptx_rem(p, position, imm(count));
        *at = (Coord){ptx_div(p, position, imm(count)), 0, 1, at->live, at->iteration, NULL, 0};
    } else {
        int64_t most = ptx_most(p, at->base);
        at->base = ptx_div(p, at->base, imm(count));
        if (most < INT32_MAX)
            ptx_set_most(p, at->base, (int)most / count);
        at->offset /= count;
        at->multiple /= count;
    }
    Operand x = emit(l, op->args[0], &slot);
    Operand first = ptx_mad(p, piece, imm(elem_bits(to)), imm((int64_t)x.part * elem_bits(from)));
    x.part = 0;
    x = elem_size(from) == 8 ? ptx_resize(p, x, B64) : x;
    int part = is_imm(first) && !is_imm(x) ? (int)first.value % 32 / part_bits : 0;
    x = bits_from(p, x, ptx_sub(p, first, imm((int64_t)part * part_bits)));
    x.part = part;
    return x;
}

/* Neighbours that are in the same part of their words are joined with all the other parts. */
static Operand join_halves(Ptx *p, Operand low, Operand high)
{
    int part = low.part == high.part ? low.part : 0;
    low.part -= part;
    high.part -= part;
    high = ptx_mul(p, to_bottom(p, ELEM_U4, high), imm(16));
    Operand byte = merge_bits(p, imm(LOW_HALVES), to_bottom(p, ELEM_U4, low), high);
    byte.part = part;
    return byte;
}

static Operand pack(Lowering *l, const Op *op, Slot slot)
{
    Ptx *p = l->p;
    Elem from = op->args[0]->type.elem;
    int count = piece_count(op);
    Coord *at = &slot.at[op->axis];
    *at = (Coord){ptx_mul(p, at->base, imm(count)),
                  at->offset * count,
                  MIN(at->multiple * count, VECTOR_BYTES),
                  at->live,
                  at->iteration,
                  NULL,
                  0};
    Operand pieces[MAX_PIECES] = {0};
    for (int i = 0; i < count; i++, at->offset++)
        pieces[i] = emit(l, op->args[0], &slot);
    if (elem_is_packed(from)) {
        for (int i = 0; i < count; i += 2)
            pieces[i / 2] = join_halves(p, pieces[i], pieces[i + 1]);
        count /= 2;
    }
    if (count == 1)
        return pieces[0];
    Operand words = pack_vector(p, elem_size(from), pieces, count);
    return words.kind == OPERAND_LIST ? PURE_PTX(p, B64, "mov.b64", words) : words;
}

Operand lower_repacking(Lowering *l, const Op *op, const Slot *slot)
{
    return (op->code == OP_PACK ? pack : unpack)(l, op, *slot);
}
