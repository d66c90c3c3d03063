/* Trigonometry in f64. An angle is reduced to a count of right angles and a rest of at most pi / 4,
 * which keeps all its bits however large the angle is, and however near to a zero. */
#include "backend/lower/functions.h"

#include <math.h>

static const double right_angle[] = {0x1.921fb54442d18p0, 0x1.1a62633145c07p-54,
                                     -0x1.f1976b7ed8fbcp-110};

/* The 192 bits of 2 / pi that follow the first `skipped`, counting from 2^63. The words are shifted
 * by powers of two, which needs no table in memory. */
static void window_of_two_over_pi(Ptx *p, Operand skipped, Operand window[3])
{
    static const uint64_t digits[] = {
        0x0000000000000000, 0xa2f9836e4e441529, 0xfc2757d1f534ddc0, 0xdb6295993c439041,
        0xfe5163abdebbc561, 0xb7246e3a424dd2e0, 0x06492eea09d1921c, 0xfe1deb1cb129a73e,
        0xe88235f52ebb4484, 0xe99c7026b45f7e41, 0x3991d639835339f4, 0x9c845f8bbdf9283b,
        0x1ff897ffde05980f, 0xef2f118b5a0a6d1f, 0x6d367ecf27cb09b7, 0x4f463f669e5fea2d,
        0x7527bac7ebe5f17b, 0x3d0739f78a5292ea, 0x6bfb5fb11f8d5d08, 0x56033046fc7b6bab};
    Operand words[COUNT_OF(digits)];
    for (int i = 0; i < COUNT_OF(digits); i++)
        words[i] = imm64((int64_t)digits[i]);
    for (int step = 16; step > 0; step /= 2) {
        Operand moves = ptx_unequal(p, ptx_and(p, skipped, imm(64L * step)), imm(0));
        for (int i = 0; i < MIN(step + 3, COUNT_OF(words) - step); i++)
            words[i] = ptx_select(p, moves, words[i + step], words[i]);
    }
    Operand bits = ptx_and(p, skipped, imm(63)), others = ptx_sub(p, imm(64), bits);
    for (int i = 0; i < 3; i++)
        window[i] = ptx_or(p, PURE_PTX(p, B64, "shl.b64", words[i], bits),
                           PURE_PTX(p, B64, "shr.u64", words[i + 1], others));
}

static Operand to_double(Ptx *p, Operand integer)
{
    return PURE_PTX(p, B64, "cvt.rn.f64.s64", integer);
}

/* Payne and Hanek's reduction, for a finite x from 2^30 up. The bits of 2 / pi before the window
 * add only whole turns, and those after it nothing that matters. The product with the significand
 * is in units of 2^-62 right angles, with a second word for what is less. */
static Pair reduce_large(Ptx *p, Operand x, Operand *count)
{
    enum { SKIPPED_BIAS = 1013 };
    Operand w[3], m = ptx_or(p, ptx_and(p, x, imm64((1L << 52) - 1)), imm64(1L << 52));
    Operand exponent = ptx_resize(p, ptx_div(p, x, imm64(1L << 52)), B32);
    window_of_two_over_pi(p, ptx_sub(p, exponent, imm(SKIPPED_BIAS)), w);
    Operand middle = ptx_mul(p, m, w[1]);
    Operand low = ptx_add(p, middle, PURE_PTX(p, B64, "mul.hi.u64", m, w[2]));
    Operand carry = ptx_select(p, PURE_PTX(p, PRED, "setp.lt.u64", low, middle), imm(1), imm(0));
    Operand high = ptx_mad(p, m, w[0], ptx_add(p, PURE_PTX(p, B64, "mul.hi.u64", m, w[1]), carry));

    /* From here on, both words are signed. */
    high = ptx_add(p, high, PURE_PTX(p, B64, "shr.u64", low, imm(63)));
    Operand whole = ptx_div(p, ptx_add(p, high, imm64(1L << 61)), imm64(1L << 62));
    *count = ptx_resize(p, whole, B32);
    high = ptx_sub(p, high, ptx_mul(p, whole, imm64(1L << 62)));
    Operand head = to_double(p, high);
    Operand lost = to_double(p, ptx_sub(p, high, PURE_PTX(p, B64, "cvt.rzi.s64.f64", head)));
    Pair rest = long_sum(p, head, F(FMA, to_double(p, low), f64(0x1p-64), lost));
    return long_product(p, rest, right_angle[0] * 0x1p-62, right_angle[1] * 0x1p-62);
}

/* Of |x|. Below 2^30, three parts of pi / 2 are enough, and taking off the first is exact. */
static Pair reduce(Ptx *p, Operand x, Operand *count)
{
    Operand size = F(ABS, x), k = nearest_multiple(p, size, 2 / PI, count);
    Operand first = F(FMA, k, f64(-right_angle[0]), size);
    Pair second = long_product(p, (Pair){k, f64(0)}, -right_angle[1], -right_angle[2]);
    Pair rest = long_sum(p, first, second.high);
    rest = (Pair){ptx_variable(p, rest.high), ptx_variable(p, F(ADD, rest.low, second.low))};
    *count = ptx_variable(p, *count);

    Branch large = ptx_if(p, ptx_and(p, F(LE, f64(0x1p30), size), F(LT, size, f64(INFINITY))));
    Operand exact_count;
    Pair exact = reduce_large(p, size, &exact_count);
    ptx_move(p, rest.high, exact.high);
    ptx_move(p, rest.low, exact.low);
    ptx_move(p, *count, exact_count);
    ptx_end_if(p, &large);
    return rest;
}

/* On 0..pi / 4, the fits are within 5.7e-18 and 1.7e-18. */
static Operand sine(Ptx *p, Pair r)
{
    Operand square = F(MUL, r.high, r.high);
    Operand rest =
        POLYNOMIAL(square, -0.16666666666666632, 0.00833333333332242, -0.00019841269829813185,
                   2.755731369386405e-06, -2.505075843020778e-08, 1.5896814421951234e-10);
    return F(ADD, r.high, F(FMA, F(MUL, square, r.high), rest, r.low));
}

static Operand cosine(Ptx *p, Pair r)
{
    Operand square = F(MUL, r.high, r.high);
    Operand rest = POLYNOMIAL(square, -0.5, 0.04166666666666649, -0.0013888888888863899,
                              2.4801587285003203e-05, -2.7557313337514894e-07,
                              2.087560840965977e-09, -1.135450860004215e-11);
    return F(ADD, F(FMA, square, rest, F(MUL, F(NEG, r.high), r.low)), f64(1));
}

static Operand has_bit(Ptx *p, Operand count, int bit)
{
    return ptx_unequal(p, ptx_and(p, count, imm(bit)), imm(0));
}

/* The sine of `count` right angles and the rest. */
static Operand turned_sine(Ptx *p, Operand count, Pair rest)
{
    Operand odd = has_bit(p, count, 1), across = cosine(p, rest);
    Operand size = ptx_select(p, odd, across, sine(p, rest));
    return ptx_select(p, has_bit(p, count, 2), F(NEG, size), size);
}

/* An odd function of x, from its value at |x|. */
static Operand mirrored(Ptx *p, Operand x, Operand value)
{
    return ptx_xor(p, value, ptx_and(p, x, imm64(INT64_MIN)));
}

Operand double_sin(Ptx *p, const Operand *x)
{
    Operand count;
    Pair rest = reduce(p, *x, &count);
    return mirrored(p, *x, turned_sine(p, count, rest));
}

Operand double_cos(Ptx *p, const Operand *x)
{
    Operand count;
    Pair rest = reduce(p, *x, &count);
    return turned_sine(p, ptx_add(p, count, imm(1)), rest);
}

Operand double_tan(Ptx *p, const Operand *x)
{
    Operand count;
    Pair rest = reduce(p, *x, &count);
    Operand up = turned_sine(p, count, rest);
    return mirrored(p, *x, F(DIV, up, turned_sine(p, ptx_add(p, count, imm(1)), rest)));
}

Operand double_sin_pi(Ptx *p, Operand x)
{
    Operand count, k = nearest_multiple(p, x, 2, &count);
    Pair rest = {F(FMA, k, f64(-0.5), x), f64(0)};
    return turned_sine(p, count, long_product(p, rest, 2 * right_angle[0], 2 * right_angle[1]));
}

/* The fit is within 1.7e-17. */
Operand double_arcsine(Ptx *p, Operand sine, Operand square)
{
    return odd_series(p, sine,
                      POLYNOMIAL(square, 0.16666666666665383, 0.07500000000343122,
                                 0.04464285682340993, 0.030381959334230317, 0.022371753456197487,
                                 0.017359772032705077, 0.01388459020241711, 0.012173328208293395,
                                 0.006510663034901362, 0.01957437479007705, -0.016294735591449304,
                                 0.031959374390413436));
}

/* The fit is within 4.9e-18. */
Operand double_arctangent(Ptx *p, Operand slope)
{
    return odd_series(p, slope,
                      POLYNOMIAL(F(MUL, slope, slope), -0.33333333333333093, 0.19999999999955484,
                                 -0.14285714282804796, 0.1111111101371965, -0.09090907120369723,
                                 0.0769228119873032, -0.06666415088181554, 0.05880593059166402,
                                 -0.052538076709946854, 0.047233001772012465, -0.04221734805996749,
                                 0.03669385636967278, -0.029986066772834705, 0.022085732551935806,
                                 -0.013995512920054787, 0.0072637177590654505,
                                 -0.0029195221687523176, 0.0008435467768759976,
                                 -0.00015481024613286001, 1.3490576747917775e-05));
}
