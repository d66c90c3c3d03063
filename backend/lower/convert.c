/* `x as T`. Every conversion widens its operand exactly, to f32 or a whole integer register, and
 * rounds once from there. */
#include "backend/lower/lower.h"
#include "backend/lower/narrow.h"

static Operand half_of(Ptx *p, Operand word, int half)
{
    word.part = 0;
    return ptx_compute(p, B16, 2, "mov.b32", "", OPERANDS(word)).items[half];
}

static Operand fp8_to_f16(Ptx *p, Elem from, Operand x)
{
    Operand pair = widen_fp8_pair(p, from, x, x.part / 2);
    pair.part = x.part % 2;
    return pair;
}

static Operand widen_float(Ptx *p, Elem from, Operand x)
{
    if (elem_size(from) == 4)
        return x;
    if (elem_size(from) == 1)
        x = fp8_to_f16(p, from, x);
    if (from != ELEM_BF16)
        return PURE_PTX(p, B32, "cvt.f32.f16", half_of(p, x, x.part));
    return x.part ? ptx_and(p, x, imm(0xffff0000)) : ptx_mul(p, x, imm(0x10000));
}

Operand narrow_floats(Ptx *p, Elem to, const Operand *floats)
{
    if (elem_size(to) == 1)
        return round_to_fp8(p, to, floats);
    return PURE_PTX(p, B32, to == ELEM_F16 ? "cvt.rn.f16x2.f32" : "cvt.rn.bf16x2.f32", floats[1],
                    floats[0]);
}

static Operand from_float(Ptx *p, Elem to, Operand x)
{
    if (to == ELEM_F32)
        return x;
    if (to == ELEM_TF32)
        return round_to_tf32(p, x);
    if (to == ELEM_BOOL)
        return PURE_PTX(p, PRED, "setp.neu.f32", x, imm(0));
    if (elem_is_float(to))
        return narrow_floats(p, to, OPERANDS(x, x, x, x));
    if (to == ELEM_U32)
        return PURE_PTX(p, B32, "cvt.rzi.u32.f32", x);
    if (elem_size(to) == 8) {
        /* At this width the hardware turns NaN into the top bit. */
        Operand whole = PURE_PTX(p, B64, to == ELEM_I64 ? "cvt.rzi.s64.f32" : "cvt.rzi.u64.f32", x);
        return ptx_select(p, PURE_PTX(p, PRED, "setp.eq.f32", x, x), whole, imm64(0));
    }
    Operand whole = PURE_PTX(p, B32, "cvt.rzi.s32.f32", x);
    if (to == ELEM_I32)
        return whole;
    return ptx_min(p, ptx_max(p, whole, imm((int64_t)elem_min(to))), imm((int64_t)elem_max(to)));
}

static Operand widen_integer(Ptx *p, Elem from, Operand x)
{
    int bits = 8 * elem_size(from);
    if (from == ELEM_BOOL)
        return ptx_select(p, x, imm(1), imm(0));
    if (bits >= 32)
        return x;
    return PURE_PTX(p, B32, elem_is_signed(from) ? "bfe.s32" : "bfe.u32", x, imm(x.part * bits),
                    imm(bits));
}

static Operand integer_to_float(Ptx *p, Elem from, Elem to, Operand x)
{
    static const char *const back[2][2] = {{"cvt.rzi.s32.f32", "cvt.rzi.u32.f32"},
                                           {"cvt.rzi.s64.f32", "cvt.rzi.u64.f32"}};
    static const char *const source[2][2] = {{".s32", ".u32"}, {".s64", ".u64"}};
    bool wide = x.type == B64, is_unsigned = from == (wide ? ELEM_U64 : ELEM_U32);
    const char *suffix = source[wide][is_unsigned];
    /* Where f32 is inexact, f16 and fp8 have long overflowed, so only these could round twice. */
    if (elem_size(from) < 4 || (to != ELEM_BF16 && to != ELEM_TF32))
        return from_float(p, to, ptx_compute(p, B32, 1, "cvt.rn.f32", suffix, OPERANDS(x)));
    Operand cut = ptx_compute(p, B32, 1, "cvt.rz.f32", suffix, OPERANDS(x));
    Operand inexact = ptx_unequal(p, PURE_PTX(p, x.type, back[wide][is_unsigned], cut), x);
    return from_float(p, to, ptx_or(p, cut, ptx_select(p, inexact, imm(1), imm(0))));
}

/* The unit that converts integers is slow. A byte in the last place of 2^23 needs none: it is made
 * unsigned first, and the excess is then subtracted. */
static Operand byte_to_float(Ptx *p, Elem from, Operand x)
{
    enum { TWO_TO_23 = 0x4b000000, OTHER_BYTES = 0x7650 };
    int bias = elem_is_signed(from) ? 0x80 : 0, part = x.part;
    x.part = 0;
    x = ptx_xor(p, x, imm(bias * 0x1010101LL));
    x = PURE_PTX(p, B32, "prmt.b32", x, imm(TWO_TO_23), imm(OTHER_BYTES + part));
    return lower_math(p, OP_SUB, OPERANDS(x, imm(TWO_TO_23 + bias)));
}

Operand lower_convert(Ptx *p, Elem from, Elem to, Operand x)
{
    if (elem_is_float(from) && elem_size(from) == 1 && to == ELEM_F16)
        return fp8_to_f16(p, from, x);
    if (elem_is_float(from))
        return from_float(p, to, widen_float(p, from, x));
    if ((from == ELEM_I8 || from == ELEM_U8) && elem_is_float(to))
        return from_float(p, to, byte_to_float(p, from, x));
    x = widen_integer(p, from, x);
    if (to == ELEM_BOOL)
        return ptx_unequal(p, x, imm(0));
    if (elem_is_float(to))
        return integer_to_float(p, from, to, x);
    if (elem_size(to) < 8)
        return ptx_resize(p, x, B32);
    return from == ELEM_U32 ? PURE_PTX(p, B64, "cvt.u64.u32", x) : ptx_resize(p, x, B64);
}
