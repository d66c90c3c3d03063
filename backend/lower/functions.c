/* The functions of f32 that are no one instruction. The hardware has approximate exp2, log2,
 * sine, cosine and reciprocal; the rest is built on those, to the language's bounds. A polynomial
 * that is not a plain series is a minimax fit, and its comment gives the interval and the error.
 * The inverse trigonometric functions and the remainder serve f64 too. */
#include "backend/lower/functions.h"

#include <math.h>

#define TWO_PI (2 * PI)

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

/* A constant as wide as `x`. */
static Operand like(Operand x, double value)
{
    return x.type == B64 ? f64(value) : real(value);
}

Operand polynomial(Ptx *p, Operand x, const double *coefficients, int count)
{
    Operand sum = like(x, coefficients[count - 1]);
    for (int i = count - 2; i >= 0; i--)
        sum = F(FMA, sum, x, like(x, coefficients[i]));
    return sum;
}

/* Near 0 the hardware's error is absolute, so a series takes over: x * `series`. */
static Operand near_zero(Ptx *p, Operand x, double limit, Operand series, Operand elsewhere)
{
    return ptx_select(p, F(LT, F(ABS, x), real(limit)), F(MUL, x, series), elsewhere);
}

static Operand exp_of(Ptx *p, const Operand *x)
{
    return F(EXP2, F(MUL, *x, real(LOG2_E)));
}

static Operand expm1_of(Ptx *p, const Operand *x)
{
    return near_zero(p, *x, 0.25, POLYNOMIAL(*x, 1, 1. / 2, 1. / 6, 1. / 24, 1. / 120, 1. / 720),
                     F(SUB, F(EXP, *x), real(1)));
}

/* (e^|x| + sign e^-|x|) / 2. The halving comes first, since e^|x| overflows before the sum does. */
static Operand hyperbolic(Ptx *p, Operand x, double sign)
{
    Operand half = F(EXP2, F(FMA, F(ABS, x), real(LOG2_E), real(-1)));
    return F(FMA, reciprocal(p, half), real(sign / 4), half);
}

static Operand sinh_of(Ptx *p, const Operand *x)
{
    return near_zero(p, *x, 0.5, POLYNOMIAL(F(MUL, *x, *x), 1, 1. / 6, 1. / 120, 1. / 5040),
                     F(COPYSIGN, hyperbolic(p, *x, -1), *x));
}

static Operand cosh_of(Ptx *p, const Operand *x)
{
    return hyperbolic(p, *x, 1);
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
    Operand far = F(COPYSIGN, F(SUB, real(1), F(EXP2, F(MUL, size, rate))), *x);
    return near_zero(p, *x, 0.0625, POLYNOMIAL(F(MUL, *x, *x), 1.12837917, -0.376126389), far);
}

/* With w = -log2(1 - x^2), erfinv(x) / x is P(sqrt(w + 4) - 3.5) to within 1.5e-6 for every f32
 * below
 * 1. The last coefficient is positive, so 1 itself gives infinity. */
static Operand erfinv_of(Ptx *p, const Operand *x)
{
    Operand sum = F(SUB, real(4), F(LOG2, F(FMA, F(NEG, *x), *x, real(1))));
    Operand t = F(SUB, F(SQRT, sum), real(3.5));
    return F(MUL, *x,
             POLYNOMIAL(t, 2.22966433, 0.987532496, -0.0203978438, -0.0191803277, 0.0211279225,
                        -0.00897779688, -0.0012075532, 0.00280279666, -0.000457029586,
                        -0.000367660454, 7.83244395e-05, 1.62465421e-05));
}

/* For z from 1/2 up, given (z - 1)(z - 2), which holds both zeros. Up to 4, the other factor is
 * P(log2 z) to within 1.7e-7. Stirling's series takes the rest. */
static Operand positive_lgamma(Ptx *p, Operand z, Operand zeros)
{
    Operand log2 = F(LOG2, z), inverse = reciprocal(p, z);
    Operand factor = POLYNOMIAL(log2, 0.577215672, -0.16999577, 0.0157630928, -0.000193829692,
                                -7.67801794e-06, 5.1107404e-06, -2.18792024e-06);
    Operand series = F(FMA, POLYNOMIAL(F(MUL, inverse, inverse), 1. / 12, -1. / 360), inverse,
                       real((log(TWO_PI) - 1) / 2));
    Operand far = F(FMA, F(SUB, z, real(0.5)), F(FMA, log2, real(LN_2), real(-1)), series);
    return ptx_select(p, F(LT, z, real(4)), F(FMA, zeros, factor, real(0)), far);
}

/* Near 0, gamma(x) is gamma(x + 1) / x. Further down, 1 / |gamma(x)| is gamma(-x) |x sin(pi x) /
 * pi|, where sin(pi f) / (pi f) is P(f^2) to within 6.1e-9 on 0..1/2. Each f32 below -2^23 is a
 * pole. */
static Operand lgamma_of(Ptx *p, const Operand *args)
{
    Operand x = F(MAX, *args, real(-0x1p23)), size = F(ABS, x);
    Operand small = F(LT, size, real(0.5)), reflected = F(LE, x, real(-0.5));
    Operand below = ptx_select(p, small, x, F(SUB, size, real(1)));
    Operand result =
        positive_lgamma(p, F(ADD, below, real(1)), F(MUL, below, F(SUB, below, real(1))));
    Operand f = F(ABS, F(SUB, x, F(ROUND, x)));
    Operand sine =
        F(MUL, f, POLYNOMIAL(F(MUL, f, f), 1, -1.64493334, 0.811716378, -0.19044736, 0.0247249883));
    Operand divisor =
        ptx_select(p, reflected, F(MUL, size, sine), ptx_select(p, small, size, real(1)));
    return F(FMA, F(LOG2, divisor), real(-LN_2), ptx_select(p, reflected, F(NEG, result), result));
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

/* Next to a pole every bit of the reduced angle counts, so pi / 2 comes in three parts. Adding
 * 1.5 * 2^23 rounds the count of right angles, and leaves its parity in the last bit. tan(r) / r is
 * P(r^2) to within 5.4e-7 on 0..0.83. */
static Operand tan_of(Ptx *p, const Operand *x)
{
    static const double right_angle[] = {0x1.921fb4p0, 0x1.4442dp-24, 0x1.84698ap-48};
    Operand shifted = F(FMA, *x, real(2 / PI), real(0x1.8p23)), r = *x;
    for (int i = 0; i < COUNT_OF(right_angle); i++)
        r = F(FMA, F(SUB, shifted, real(0x1.8p23)), real(-right_angle[i]), r);
    Operand tangent = F(MUL, r,
                        POLYNOMIAL(F(MUL, r, r), 1, 0.333368748, 0.132623047, 0.0585019104,
                                   0.00969353225, 0.0224286597));
    Operand odd = ptx_unequal(p, ptx_and(p, shifted, imm(1)), imm(0));
    return ptx_select(p, odd, reciprocal(p, F(NEG, tangent)), tangent);
}

/* asin |x| up to 1/2, and past that acos |x|, which is 2 asin sqrt((1 - |x|) / 2). Either way the
 * sine is at most 1/2, where asin(r) / r is P(r^2) to within 8.9e-8. */
static Operand smaller_arc(Ptx *p, Operand x, Operand *is_cosine)
{
    Operand size = F(ABS, x), half_gap = F(FMA, size, like(x, -0.5), like(x, 0.5));
    *is_cosine = F(LT, like(x, 0.5), size);
    Operand square = ptx_select(p, *is_cosine, half_gap, F(MUL, x, x));
    Operand sine = ptx_select(p, *is_cosine, F(SQRT, half_gap), size);
    Operand arc =
        x.type == B64
            ? double_arcsine(p, sine, square)
            : F(MUL, sine,
                POLYNOMIAL(square, 1, 0.166655794, 0.0754053593, 0.0400346145, 0.0499539934));
    return ptx_select(p, *is_cosine, F(ADD, arc, arc), arc);
}

static Operand asin_of(Ptx *p, const Operand *x)
{
    Operand is_cosine, arc = smaller_arc(p, *x, &is_cosine);
    return F(COPYSIGN, ptx_select(p, is_cosine, F(SUB, like(arc, PI / 2), arc), arc), *x);
}

static Operand acos_of(Ptx *p, const Operand *x)
{
    Operand is_cosine, arc = smaller_arc(p, *x, &is_cosine);
    arc = ptx_select(p, is_cosine, arc, F(SUB, like(arc, PI / 2), arc));
    return ptx_select(p, F(LT, *x, like(arc, 0)), F(SUB, like(arc, PI), arc), arc);
}

/* The point is folded into the first eighth of a turn, where atan(t) / t is P(t^2) to
 * within 7.3e-7. Two zeros have the slope 0, and two infinities 1. */
static Operand atan2_of(Ptx *p, const Operand *args)
{
    Operand up = F(ABS, args[0]), across = F(ABS, args[1]), zero = like(up, 0);
    Operand t = ptx_select(p, F(EQ, up, across), ptx_select(p, F(EQ, up, zero), zero, like(up, 1)),
                           F(DIV, F(MIN, up, across), F(MAX, up, across)));
    Operand angle = t.type == B64
                        ? double_arctangent(p, t)
                        : F(MUL, t,
                            POLYNOMIAL(F(MUL, t, t), 1, -0.333284914, 0.198978677, -0.135445476,
                                       0.0848403871, -0.0377960652, 0.00810612459));
    angle = ptx_select(p, F(LT, across, up), F(SUB, like(t, PI / 2), angle), angle);
    angle = ptx_select(p, ptx_less(p, args[1], imm(0)), F(SUB, like(t, PI), angle), angle);
    return F(COPYSIGN, angle, args[0]);
}

/* What a correctly rounded quotient leaves is exact, so each pass takes off a significand's worth
 * of the quotient and loses nothing; most numbers need one. Where the quotient could overflow, the
 * pass divides by a multiple of y: its significand, with an exponent `gap` below the dividend's. */
static Operand fmod_of(Ptx *p, const Operand *args)
{
    Operand y = args[1], size = F(ABS, y), left = ptx_variable(p, args[0]);
    int places = y.type == B64 ? 52 : 23, gap = 2 * places + 4;
    Operand unit = ptx_resize(p, imm64(1L << places), y.type);
    Operand normal = F(MUL, size, like(y, ldexp(2, places)));
    Operand significand = ptx_and(p, normal, ptx_sub(p, unit, imm(1)));
    Branch loop = ptx_repeat(p);
    Operand exponent = ptx_sub(p, ptx_and(p, left, like(y, INFINITY)), ptx_mul(p, unit, imm(gap)));
    Operand divisor = ptx_select(p, F(LT, size, F(MUL, F(ABS, left), like(y, ldexp(1, -2 * gap)))),
                                 ptx_or(p, exponent, significand), size);
    Operand rest = F(FMA, F(NEG, F(ROUND, F(DIV_RN, left, divisor))), divisor, left);
    rest = ptx_select(p, F(LT, F(ABS, left), size), left, rest);
    ptx_move(p, left, rest);
    ptx_while(p, &loop, F(LE, size, F(ABS, rest)));
    Operand signs_differ = ptx_less(p, ptx_xor(p, rest, y), imm(0));
    rest = ptx_select(p, ptx_and(p, signs_differ, F(NE, rest, like(y, 0))), F(ADD, rest, y), rest);
    return F(COPYSIGN, rest, y);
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

Operand signed_power(Ptx *p, Operand x, Operand y, Operand result)
{
    Operand zero = like(x, 0), one = like(x, 1);
    Operand whole = F(EQ, F(ROUND, y), y), half = F(MUL, y, like(y, 0.5));
    Operand odd = ptx_and(p, whole, F(NE, F(ROUND, half), half));
    Operand is_one = ptx_or(p, F(EQ, y, zero),
                            ptx_or(p, F(EQ, x, one), ptx_and(p, whole, F(EQ, F(ABS, x), one))));
    result = ptx_select(p, is_one, one, result);
    result = ptx_select(p, odd, F(COPYSIGN, result, x), result);
    Operand negative = ptx_and(p, F(LT, like(x, -INFINITY), x), F(LT, x, zero));
    return ptx_select(p, ptx_and(p, negative, ptx_not(p, whole)), like(x, NAN), result);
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
    return small_power(p, x, y, signed_power(p, x, y, result));
}

Expansion *const expansions[OP_COUNT] = {
    [OP_EXP] = exp_of,         [OP_LOG] = log_of,       [OP_LOG1P] = log1p_of,
    [OP_SIGMOID] = sigmoid_of, [OP_TANH] = tanh_of,     [OP_ERF] = erf_of,
    [OP_SIN] = sin_of,         [OP_COS] = cos_of,       [OP_POW] = pow_of,
    [OP_EXPM1] = expm1_of,     [OP_SINH] = sinh_of,     [OP_COSH] = cosh_of,
    [OP_TAN] = tan_of,         [OP_ASIN] = asin_of,     [OP_ACOS] = acos_of,
    [OP_ATAN2] = atan2_of,     [OP_ERFINV] = erfinv_of, [OP_LGAMMA] = lgamma_of,
    [OP_FMOD] = fmod_of,
};
