/* Ops on 16-bit floats, which work on the two halves of a word at once. Each element asks for the
 * word that it shares with its neighbour, so both get the same instructions. */
#include "backend/lower/lower.h"

enum { BOTH_HALVES = 0x10001, AND_THEN_XOR = 0x6a };

/* The nibbles of one byte reach the two halves by a product, which spares the unit that shifts. */
static Operand spread_fields(Ptx *p, const Operand fields[2])
{
    Operand low = fields[0], high = fields[1];
    int from = low.part | (4 + high.part) << 8;
    const Instruction *shift = ptx_definition(p, high, "shr.u32");
    low.part = high.part = 0;
    if (shift && same_operand(shift->operands[1], low) && is_value(shift->operands[2], 4) &&
        ptx_most(p, low) <= UINT8_MAX)
        return PURE_PTX(p, B32, "mul.lo.u32", low, imm(0x1001));
    if (same_operand(low, high) && fields[1].part == fields[0].part + 2)
        return ptx_div(p, low, imm(1 << 8 * fields[0].part));
    return PURE_PTX(p, B32, "prmt.b32", low, high, imm(from));
}

static Operand embed(Ptx *p, Elem from, Elem to, const Operand fields[2])
{
    Operand word = ptx_in_reg(p, spread_fields(p, fields));
    int mask = (1 << elem_bits(from)) - 1;
    if (from != ELEM_E2M1)
        return PURE_PTX(p, B32, "lop3.b32", word, imm((int64_t)mask * BOTH_HALVES),
                        imm((int64_t)embedded_zero(from, to) * BOTH_HALVES), imm(AND_THEN_XOR));
    /* The sign goes to the top, and the rest to where the exponent meets the mantissa. */
    int place = to == ELEM_F16 ? 9 : 6;
    word = ptx_and(p, word, imm((int64_t)mask * BOTH_HALVES));
    word = ptx_or(p, ptx_and(p, ptx_mul(p, word, imm(1 << 12)), imm(0x8000LL * BOTH_HALVES)),
                  ptx_and(p, ptx_mul(p, word, imm(1 << place)), imm((7LL << place) * BOTH_HALVES)));
    return word;
}

Operand lower_halves(Lowering *l, const Op *op, const Slot *slot)
{
    const Value *value = op->results[0];
    int axis = paired_axis(l, value, slot), part = axis < 0 ? 0 : slot->at[axis].offset % 2;
    Operand pair[2], words[3], result;
    for (int i = 0; i < op->arg_count; i++) {
        Slot first = *slot;
        first.at[MAX(axis, 0)].offset -= part;
        emit_run(l, op->args[i], first, axis, axis < 0 ? 1 : 2, pair);
        pair[1] = pair[axis >= 0];
        if (op->code == OP_FMA16)
            words[i] = ptx_in_reg(l->p, pack_word(l->p, 2, pair, 2));
    }
    if (op->code == OP_EMBED)
        result = embed(l->p, op->args[0]->type.elem, value->type.elem, pair);
    else
        result =
            PURE_PTX(l->p, B32, value->type.elem == ELEM_F16 ? "fma.rn.f16x2" : "fma.rn.bf16x2",
                     words[0], words[1], words[2]);
    result.part = part;
    return result;
}
