/* Integer and predicate arithmetic on PTX operands, folded where the operands allow.
 * Integers are signed, and the narrower of two is sign-extended. */
#ifndef BACKEND_ARITH_H
#define BACKEND_ARITH_H

#include "backend/ptx/ptx.h"

static inline int ceil_div(int a, int b)
{
    return (a + b - 1) / b;
}

static inline int round_up(int a, int b)
{
    return ceil_div(a, b) * b;
}

static inline int round_down(int a, int b)
{
    return a / b * b;
}

static inline bool is_power_of_two(int64_t a)
{
    return a > 0 && (a & (a - 1)) == 0;
}

/* The least that is at least `a`. */
static inline int next_power_of_two(int a)
{
    return a > 1 ? 2 << (31 - __builtin_clz(a - 1)) : 1;
}

/* The largest power of two that divides `a`, up to `most`, which is one. */
static inline int power_dividing(int a, int most)
{
    return (a | most) & -(a | most);
}

Operand ptx_resize(Ptx *p, Operand x, PtxType type);
Operand ptx_add(Ptx *p, Operand a, Operand b);
Operand ptx_sub(Ptx *p, Operand a, Operand b);
Operand ptx_mul(Ptx *p, Operand a, Operand b);
/* a * b + c, in the width of c. */
Operand ptx_mad(Ptx *p, Operand a, Operand b, Operand c);
Operand ptx_min(Ptx *p, Operand a, Operand b);
Operand ptx_max(Ptx *p, Operand a, Operand b);
/* Unsigned, for b > 0. */
Operand ptx_div(Ptx *p, Operand a, Operand b);
Operand ptx_rem(Ptx *p, Operand a, Operand b);

/* On integers or predicates. */
Operand ptx_and(Ptx *p, Operand a, Operand b);
Operand ptx_or(Ptx *p, Operand a, Operand b);
Operand ptx_xor(Ptx *p, Operand a, Operand b);
Operand ptx_not(Ptx *p, Operand a);
/* The bits of `a` where `mask` has a 1, and those of `b` elsewhere. */
Operand merge_bits(Ptx *p, Operand mask, Operand a, Operand b);
Operand ptx_select(Ptx *p, Operand condition, Operand a, Operand b);

Operand ptx_less(Ptx *p, Operand a, Operand b);
Operand ptx_less_equal(Ptx *p, Operand a, Operand b);
Operand ptx_equal(Ptx *p, Operand a, Operand b);
Operand ptx_unequal(Ptx *p, Operand a, Operand b);
/* 0 <= a < b, for b >= 0. */
Operand ptx_within(Ptx *p, Operand a, Operand b);

/* `mode` is "shfl.sync.bfly", ".up" or ".idx"; `x` has any type but B16. */
Operand ptx_shuffle(Ptx *p, const char *mode, Operand x, Operand lane);

#endif
