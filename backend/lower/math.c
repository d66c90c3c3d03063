/* f32 arithmetic on one element. The hardware has approximate exp2, log2, sine, cosine and
 * reciprocal; the rest is built on those, to the language's bounds. Every add and multiply names
 * its rounding, which keeps ptxas from fusing them. */
#include "backend/lower/lower.h"

#include <math.h>
#include <string.h>

#define LOG2_E 1.4426950408889634
#define LN_2 0.6931471805599453
#define TWO_PI 6.283185307179586

static const char *const instructions[OP_COUNT] = {
    [OP_ADD] = "add.rn.f32",
    [OP_SUB] = "sub.rn.f32",
    [OP_MUL] = "mul.rn.f32",
    [OP_FMA] = "fma.rn.f32",
    [OP_MAX] = "max.NaN.f32",
    [OP_MIN] = "min.NaN.f32",
    [OP_NEG] = "neg.f32",
    [OP_ABS] = "abs.f32",
    [OP_EQ] = "setp.eq.f32",
    [OP_NE] = "setp.neu.f32",
    [OP_LT] = "setp.lt.f32",
    [OP_LE] = "setp.le.f32",
    [OP_DIV] = "div.full.f32",
    [OP_DIV_RN] = "div.rn.f32",
    [OP_SQRT] = "sqrt.approx.f32",
    [OP_SQRT_RN] = "sqrt.rn.f32",
    [OP_RSQRT] = "rsqrt.approx.f32",
    [OP_FLOOR] = "cvt.rmi.f32.f32",
    [OP_CEIL] = "cvt.rpi.f32.f32",
    [OP_ROUND] = "cvt.rni.f32.f32",
    [OP_EXP2] = "ex2.approx.ftz.f32",
    [OP_LOG2] = "lg2.approx.f32",
    [OP_TANH_FAST] = "tanh.approx.f32",
};

#define F(code, ...) lower_math(p, OP_##code, OPERANDS(__VA_ARGS__))

static Operand real(double value)
{
    return imm((int64_t)f32_to_bits((float)value));
}

/* What `value` loses as an f32. */
static double residue(double value)
{
    return value - (float)value;
}

static Operand reciprocal(Ptx *p, Operand x)
{
    return PURE_PTX(p, B32, "rcp.approx.ftz.f32", x);
}

static Operand with_sign_of(Ptx *p, Operand sign, Operand size)
{
    return PURE_PTX(p, B32, "copysign.f32", sign, size);
}

/* The coefficients rise from the constant one. */
static Operand polynomial(Ptx *p, Operand x, const double *coefficients, int count)
{
    Operand sum = real(coefficients[count - 1]);
    for (int i = count - 2; i >= 0; i--)
        sum = F(FMA, sum, x, real(coefficients[i]));
    return sum;
}

#define POLYNOMIAL(x, ...) \
    polynomial(p, x, (const double[]){__VA_ARGS__}, COUNT_OF(((const double[]){__VA_ARGS__})))

/* Near 0 the hardware's error is absolute, so a series takes over: x * `series`. */
static Operand near_zero(Ptx *p, Operand x, double limit, Operand series, Operand elsewhere)
{
    return ptx_select(p, F(LT, F(ABS, x), real(limit)), F(MUL, x, series), elsewhere);
}

static Operand exp_of(Ptx *p, const Operand *x)
{
    return F(EXP2, F(MUL, *x, real(LOG2_E)));
}

static Operand log_of(Ptx *p, const Operand *x)
{
    return F(MUL, F(LOG2, *x), real(LN_2));
}

static Operand log1p_of(Ptx *p, const Operand *x)
{
    return near_zero(p, *x, 0.0625, POLYNOMIAL(*x, 1, -1. / 2, 1. / 3, -1. / 4, 1. / 5),
                     F(LOG, F(ADD, *x, real(1))));
}

static Operand sigmoid_of(Ptx *p, const Operand *x)
{
    return reciprocal(p, F(ADD, F(EXP2, F(MUL, *x, real(-LOG2_E))), real(1)));
}

static Operand tanh_of(Ptx *p, const Operand *x)
{
    Operand inverse = reciprocal(p, F(ADD, F(EXP2, F(MUL, *x, real(2 * LOG2_E))), real(1)));
    return near_zero(p, *x, 0.125, POLYNOMIAL(F(MUL, *x, *x), 1, -1. / 3, 2. / 15),
                     F(FMA, inverse, real(-2), real(1)));
}

/* erfc(x) is 2^(-x P(x)) to within 2.4e-7 on 0..4, by a minimax fit; beyond 4 it rounds away. */
static Operand erf_of(Ptx *p, const Operand *x)
{
    Operand size = F(MIN, F(ABS, *x), real(4));
    Operand rate = POLYNOMIAL(size, -1.62792504, -0.918165386, -0.149699718, 0.0308965668,
                              -0.00366449007, 0.000142084216);
    Operand far = with_sign_of(p, *x, F(SUB, real(1), F(EXP2, F(MUL, size, rate))));
    return near_zero(p, *x, 0.0625, POLYNOMIAL(F(MUL, *x, *x), 1.12837917, -0.376126389), far);
}

/* Into -pi..pi, with 2 pi in two parts, so that large angles keep their fraction. */
static Operand reduce_angle(Ptx *p, Operand x)
{
    Operand turns = F(ROUND, F(MUL, x, real(1 / TWO_PI)));
    return F(FMA, turns, real(-residue(TWO_PI)), F(FMA, turns, real(-TWO_PI), x));
}

static Operand sin_of(Ptx *p, const Operand *x)
{
    return near_zero(p, *x, 0.0625, POLYNOMIAL(F(MUL, *x, *x), 1, -1. / 6),
                     PURE_PTX(p, B32, "sin.approx.f32", reduce_angle(p, *x)));
}

static Operand cos_of(Ptx *p, const Operand *x)
{
    return PURE_PTX(p, B32, "cos.approx.f32", reduce_angle(p, *x));
}

/* log2 of a positive finite number, as the sum of two f32: a power multiplies its error by up to
 * 128. With x = m 2^e and s = (m - 1) / (m + 1), it is e + 2 atanh(s) / ln 2. */
static void long_log2(Ptx *p, Operand x, Operand *high, Operand *low)
{
    Operand tiny = F(LT, x, real(0x1p-126));
    x = ptx_select(p, tiny, F(MUL, x, real(0x1p24)), x);
    Operand shifted = ptx_and(p, ptx_sub(p, x, real(sqrt(0.5))), imm(0xff800000));
    Operand m = ptx_sub(p, x, shifted);
    Operand e = F(FMA, PURE_PTX(p, B32, "cvt.rn.f32.s32", shifted), real(0x1p-23),
                  ptx_select(p, tiny, real(-24), real(0)));

    Operand above = F(SUB, m, real(1)), inverse = reciprocal(p, F(ADD, m, real(1)));
    Operand s = F(MUL, above, inverse), square = F(MUL, s, s);
    Operand s_low = F(MUL, F(FMA, F(NEG, s), above, F(FMA, s, real(-2), above)), inverse);
    Operand tail = F(MUL, square, POLYNOMIAL(square, 1. / 3, 1. / 5, 1. / 7, 1. / 9));
    Operand rest =
        F(FMA, F(FMA, tail, s, s_low), real(2 * LOG2_E), F(MUL, s, real(residue(2 * LOG2_E))));
    Operand first = F(FMA, s, real(2 * LOG2_E), e);
    rest = F(ADD, F(FMA, s, real(2 * LOG2_E), F(SUB, e, first)), rest);
    *high = F(ADD, first, rest);
    *low = F(ADD, F(SUB, first, *high), rest);
}

/* x^y by squaring if y is one of 0 to 15, which is exact if an f32 holds the result. It holds no
 * higher power of anything but a power of two, since 3^16 has 26 bits. */
static Operand small_power(Ptx *p, Operand x, Operand y, Operand elsewhere)
{
    Operand bits = ptx_and(p, PURE_PTX(p, B32, "cvt.rzi.s32.f32", y), imm(15)), result = real(1);
    for (int bit = 1; bit <= 8; bit *= 2) {
        Operand is_set = ptx_unequal(p, ptx_and(p, bits, imm(bit)), imm(0));
        result = ptx_select(p, is_set, F(MUL, result, x), result);
        x = F(MUL, x, x);
    }
    return ptx_select(p, F(EQ, PURE_PTX(p, B32, "cvt.rn.f32.s32", bits), y), result, elsewhere);
}

static Operand pow_of(Ptx *p, const Operand *args)
{
    Operand x = args[0], y = args[1], size = F(ABS, x), infinity = real(INFINITY), high, low;
    long_log2(p, size, &high, &low);
    Operand ordinary = ptx_and(p, F(LT, real(0), size), F(LT, size, infinity));
    high = ptx_select(p, ordinary, high, F(LOG2, size));
    Operand power = F(MUL, y, high), error = F(FMA, y, low, F(FMA, y, high, F(NEG, power)));
    Operand correction =
        ptx_select(p, F(LT, F(ABS, power), real(256)), F(FMA, error, real(LN_2), real(1)), real(1));
    /* Two factors reach the subnormals. One has a whole exponent, so powers of two are exact. */
    Operand part = F(MAX, F(MIN, F(ROUND, F(MUL, power, real(0.5))), real(126)), real(-126));
    Operand result = F(MUL, F(MUL, F(EXP2, F(SUB, power, part)), correction), F(EXP2, part));

    Operand whole = F(EQ, F(ROUND, y), y), half = F(MUL, y, real(0.5));
    Operand odd = ptx_and(p, whole, F(NE, F(ROUND, half), half));
    Operand is_one = ptx_or(p, F(EQ, y, real(0)),
                            ptx_or(p, F(EQ, x, real(1)), ptx_and(p, whole, F(EQ, size, real(1)))));
    result = ptx_select(p, is_one, real(1), result);
    result = ptx_select(p, odd, with_sign_of(p, x, result), result);
    Operand complex = ptx_and(p, ptx_and(p, ordinary, F(LT, x, real(0))), ptx_not(p, whole));
    return small_power(p, x, y, ptx_select(p, complex, real(NAN), result));
}

static Operand (*const expansions[OP_COUNT])(Ptx *, const Operand *) = {
    [OP_EXP] = exp_of,         [OP_LOG] = log_of,   [OP_LOG1P] = log1p_of,
    [OP_SIGMOID] = sigmoid_of, [OP_TANH] = tanh_of, [OP_ERF] = erf_of,
    [OP_SIN] = sin_of,         [OP_COS] = cos_of,   [OP_POW] = pow_of,
};

Operand lower_math(Ptx *p, OpCode code, const Operand *args)
{
    if (expansions[code])
        return expansions[code](p, args);
    CHECK(p->c, instructions[code]);
    Operand operands[4] = {0};
    for (int i = 0; i < op_info[code].arity; i++)
        operands[i] = args[i];
    return ptx_compute(p, op_info[code].flags & COMPARES ? PRED : B32, 1, instructions[code], "",
                       operands);
}

/* Whether a float is made from a parameter, or from what memory or a loop gave. One that is made
 * from an integer may not be: ptxas knows a counter's values once it has unrolled the loop. */
static bool is_unforeseeable(const Ptx *p, Operand x, int *budget)
{
    if (x.kind != OPERAND_REG)
        return x.kind == OPERAND_SYMBOL;
    const Instruction *made = p->registers.items[x.id].definition;
    if (!made)
        return true;
    if (--*budget < 0 || strcmp(made->mnemonic, "cvt.rn.f32") == 0 ||
        strcmp(made->mnemonic, "cvt.rz.f32") == 0)
        return false;
    if (strcmp(made->mnemonic, "selp") == 0)
        return is_unforeseeable(p, made->operands[1], budget) &&
               is_unforeseeable(p, made->operands[2], budget);
    for (int i = 1; i < made->count; i++)
        if (is_unforeseeable(p, made->operands[i], budget))
            return true;
    return false;
}

/* ptxas folds an approximate instruction more exactly than the hardware runs it, and which operands
 * it finds constant differs between entries. A launch has one dimension, so the factor is 1. */
Operand hide_constant(Ptx *p, OpCode code, Operand x)
{
    enum { MAX_SEARCH = 64 };
    bool is_approximate = expansions[code] || code == OP_DIV ||
                          (instructions[code] && strstr(instructions[code], ".approx"));
    if (!is_approximate || is_unforeseeable(p, x, &(int){MAX_SEARCH}))
        return x;
    return ptx_mul(p, x, PURE_PTX(p, B32, "mov.u32", named("%nctaid.y")));
}
