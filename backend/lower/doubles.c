/* The functions of f64, for which the hardware has only arithmetic, division and the square root.
 * Each is within 4 units in the last place. All stand on two reductions, of an exponential and of
 * a logarithm, which hand on what their last rounding would lose. The polynomials are minimax
 * fits, and a comment gives the relative error that one leaves in its function. */
#include "backend/lower/functions.h"

#include <math.h>

/* What LN_2 and LOG2_E lack. */
#define LN_2_LOW 0x1.abc9e3b39803fp-56
#define LOG2_E_LOW 0x1.777d0ffda0d24p-56

Pair long_sum(Ptx *p, Operand a, Operand b)
{
    Operand sum = F(ADD, a, b);
    return (Pair){sum, F(ADD, F(SUB, a, sum), b)};
}

static Pair exact_product(Ptx *p, Operand a, Operand b)
{
    Operand product = F(MUL, a, b);
    return (Pair){product, F(FMA, a, b, F(NEG, product))};
}

static Pair pair_product(Ptx *p, Pair x, Pair y)
{
    Pair product = exact_product(p, x.high, y.high);
    if (!is_value(y.low, 0))
        product.low = F(FMA, x.high, y.low, product.low);
    if (!is_value(x.low, 0))
        product.low = F(FMA, x.low, y.high, product.low);
    return product;
}

Pair long_product(Ptx *p, Pair x, double high, double low)
{
    return pair_product(p, x, (Pair){f64(high), f64(low)});
}

static Pair alone(Operand x)
{
    return (Pair){x, f64(0)};
}

static Operand rounded(Ptx *p, Pair x)
{
    return F(ADD, x.high, x.low);
}

Operand odd_series(Ptx *p, Operand x, Operand rest)
{
    return F(FMA, F(MUL, F(MUL, x, x), rest), x, x);
}

/* Adding 1.5 * 2^52 rounds, and leaves the integer in the low word. */
Operand nearest_multiple(Ptx *p, Operand x, double factor, Operand *count)
{
    Operand shifted = F(FMA, x, f64(factor), f64(0x1.8p52));
    *count = ptx_resize(p, shifted, B32);
    return F(SUB, shifted, f64(0x1.8p52));
}

/* Within -most..most, or NaN. */
static Operand limited(Ptx *p, Operand x, double most)
{
    return ptx_select(p, F(LT, f64(most), F(ABS, x)), F(COPYSIGN, f64(most), x), x);
}

static Operand is_positive_finite(Ptx *p, Operand x)
{
    return ptx_and(p, F(LT, f64(0), x), F(LT, x, f64(INFINITY)));
}

/* ---- Exponentials ---- */

enum { FARTHEST = 1100 }; /* past which every power of 2 or of e has overflowed or vanished */

/* 2^exponent (1 + excess), where the excess is from -0.3 to 0.42. */
typedef struct {
    Operand exponent;
    Pair excess;
} Power;

/* e^r - 1, for r within ln(2) / 2 of 0. The fit is within 4.5e-19. */
static Pair excess_of(Ptx *p, Pair r)
{
    Operand x = rounded(p, r);
    Operand rest = POLYNOMIAL(x, 0.5, 0.16666666666666677, 0.0416666666666667, 0.008333333333321492,
                              0.0013888888888866746, 0.00019841269886516485, 2.4801587360768206e-05,
                              2.7557243783238146e-06, 2.755724256016558e-07, 2.510919598867907e-08,
                              2.0924508891448427e-09);
    return (Pair){r.high, F(FMA, F(MUL, x, x), rest, r.low)};
}

/* For x up to FARTHEST in size. */
static Power exponential(Ptx *p, Pair x)
{
    Power power;
    Operand k = nearest_multiple(p, x.high, LOG2_E, &power.exponent);
    Operand rest = F(FMA, k, f64(-LN_2), x.high);
    power.excess = excess_of(p, (Pair){rest, F(FMA, k, f64(-LN_2_LOW), x.low)});
    return power;
}

/* For an exponent from -1022 to 1023. */
static Operand power_of_two(Ptx *p, Operand exponent)
{
    Operand top = ptx_mul(p, ptx_add(p, exponent, imm(1023)), imm(1 << 20));
    return PURE_PTX(p, B64, "mov.b64", ptx_list(p, OPERANDS(imm(0), top), 2));
}

/* x 2^exponent. Two factors reach the subnormals and infinity. */
static Operand scaled(Ptx *p, Operand x, Operand exponent)
{
    Operand half = PURE_PTX(p, B32, "shr.s32", exponent, imm(1));
    x = F(MUL, x, power_of_two(p, half));
    return F(MUL, x, power_of_two(p, ptx_sub(p, exponent, half)));
}

static Operand value_of(Ptx *p, Power power)
{
    return scaled(p, F(ADD, rounded(p, power.excess), f64(1)), power.exponent);
}

static Operand exp_of(Ptx *p, const Operand *x)
{
    return value_of(p, exponential(p, alone(limited(p, *x, FARTHEST))));
}

static Operand exp2_of(Ptx *p, const Operand *args)
{
    Power power;
    Operand x = limited(p, *args, FARTHEST), k = nearest_multiple(p, x, 1, &power.exponent);
    power.excess = excess_of(p, long_product(p, alone(F(SUB, x, k)), LN_2, LN_2_LOW));
    return value_of(p, power);
}

/* It is worked out halved, since the power of two overflows just before the result does. */
static Operand expm1_of(Ptx *p, const Operand *x)
{
    Power power = exponential(p, alone(F(MAX, limited(p, *x, 710), f64(-100))));
    Operand excess = rounded(p, power.excess);
    Operand half = power_of_two(p, ptx_sub(p, power.exponent, imm(1)));
    Operand far = F(MUL, F(FMA, excess, half, F(SUB, half, f64(0.5))), f64(2));
    return F(COPYSIGN, ptx_select(p, ptx_equal(p, power.exponent, imm(0)), excess, far), *x);
}

/* (e^|x| + sign e^-|x|) / 2 */
static Operand hyperbolic(Ptx *p, Operand x, double sign)
{
    Power power = exponential(p, alone(F(ABS, limited(p, x, FARTHEST))));
    power.exponent = ptx_sub(p, power.exponent, imm(1));
    Operand half = value_of(p, power);
    return F(ADD, half, F(DIV, f64(sign / 4), half));
}

/* On 0..1 the fit is within 1.1e-17. */
static Operand sinh_of(Ptx *p, const Operand *x)
{
    Operand rest = POLYNOMIAL(F(MUL, *x, *x), 0.16666666666666669, 0.008333333333333139,
                              0.00019841269841437697, 2.7557319155333e-06, 2.5052123399047294e-08,
                              1.60572403111938e-10, 7.759312898415627e-13);
    Operand near = odd_series(p, *x, rest), far = F(COPYSIGN, hyperbolic(p, *x, -1), *x);
    return ptx_select(p, F(LT, F(ABS, *x), f64(1)), near, far);
}

static Operand cosh_of(Ptx *p, const Operand *x)
{
    return hyperbolic(p, *x, 1);
}

static Operand tanh_of(Ptx *p, const Operand *x)
{
    Operand excess = F(EXPM1, F(MUL, F(ABS, limited(p, *x, 20)), f64(2)));
    return F(COPYSIGN, F(DIV, excess, F(ADD, excess, f64(2))), *x);
}

static Operand sigmoid_of(Ptx *p, const Operand *x)
{
    Operand small = F(EXP, F(NEG, F(ABS, *x))), total = F(ADD, small, f64(1));
    return F(DIV, ptx_select(p, F(LT, *x, f64(0)), small, f64(1)), total);
}

/* ---- Logarithms ---- */

/* For a positive finite x = m 2^e, with m within a factor of sqrt(2) of 1, gives e and
 * z = 2 (m - 1) / (m + 1). Then log m is z + z^3 / 12 + z^5 / 80 + ... */
static Pair reduce_logarithm(Ptx *p, Operand x, Operand *e)
{
    Operand tiny = F(LT, x, f64(0x1p-1022));
    x = ptx_select(p, tiny, F(MUL, x, f64(0x1p54)), x);
    Operand shifted = ptx_and(p, ptx_sub(p, x, f64(sqrt(0.5))), imm64(-(1L << 52)));
    Operand m = ptx_sub(p, x, shifted), whole = PURE_PTX(p, B64, "cvt.rn.f64.s64", shifted);
    *e = F(FMA, whole, f64(0x1p-52), ptx_select(p, tiny, f64(-54), f64(0)));

    Operand above = F(SUB, m, f64(1)), inverse = F(DIV, f64(1), F(FMA, m, f64(0.5), f64(0.5)));
    Operand z = F(MUL, above, inverse), left = F(SUB, above, z);
    return (Pair){z, F(MUL, F(FMA, F(MUL, above, f64(-0.5)), z, left), inverse)};
}

/* e ln(2) + x. The first part of ln(2) is short enough for an exact product. */
static Pair add_octaves(Ptx *p, Operand e, Pair x)
{
    Pair sum = long_sum(p, F(MUL, e, f64(0x1.62e42fefa38p-1)), x.high);
    return (Pair){sum.high, F(ADD, sum.low, F(FMA, e, f64(0x1.ef35793c7673p-45), x.low))};
}

/* The fit is within 1.9e-18. */
static Pair logarithm(Ptx *p, Operand x)
{
    Operand e;
    Pair z = reduce_logarithm(p, x, &e);
    Operand square = F(MUL, z.high, z.high);
    Operand rest = POLYNOMIAL(square, 0.08333333333333418, 0.012499999999816968,
                              0.0022321428705061666, 0.00043402731568739275, 8.878693786210392e-05,
                              1.8693891420224703e-05, 4.515412360177864e-06);
    return add_octaves(p, e, (Pair){z.high, F(FMA, F(MUL, square, rest), z.high, z.low)});
}

/* To 64 bits, since a power multiplies its error by up to 745. The fit is within 1.1e-20. */
static Pair long_logarithm(Ptx *p, Operand x)
{
    Operand e;
    Pair z = reduce_logarithm(p, x, &e), square = pair_product(p, z, z);
    Operand rest = POLYNOMIAL(square.high, 0.012499999999999994, 0.002232142857144149,
                              0.00043402777768627, 8.877841245238045e-05, 1.877997665456001e-05,
                              4.069921037691201e-06, 8.907182052412265e-07, 2.286718010467573e-07);
    Pair factor = long_sum(p, f64(1. / 12), F(FMA, square.high, rest, f64(0x1p-54 / 12)));
    Pair tail = pair_product(p, pair_product(p, square, z), factor);
    Pair sum = long_sum(p, z.high, tail.high);
    sum.low = F(ADD, sum.low, F(ADD, tail.low, z.low));
    return add_octaves(p, e, sum);
}

/* The logarithm of x in any base, given what it is if x is positive and finite. */
static Operand or_at_edges(Ptx *p, Operand x, Operand ordinary)
{
    Operand edge = ptx_select(p, F(LT, x, f64(0)), f64(NAN), x);
    edge = ptx_select(p, F(EQ, x, f64(0)), f64(-INFINITY), edge);
    return ptx_select(p, is_positive_finite(p, x), ordinary, edge);
}

static Operand log_of(Ptx *p, const Operand *x)
{
    return or_at_edges(p, *x, rounded(p, logarithm(p, *x)));
}

static Operand log2_of(Ptx *p, const Operand *x)
{
    return or_at_edges(p, *x, rounded(p, long_product(p, logarithm(p, *x), LOG2_E, LOG2_E_LOW)));
}

/* What 1 + x loses is put back by the derivative. */
static Operand log1p_of(Ptx *p, const Operand *x)
{
    Pair sum = long_sum(p, f64(1), *x), result = logarithm(p, sum.high);
    result.low = F(ADD, result.low, F(DIV, sum.low, sum.high));
    return or_at_edges(p, sum.high, F(COPYSIGN, rounded(p, result), *x));
}

/* Only the last sum's rounding comes to half a unit, so a result that an f64 holds is exact. */
static Operand pow_of(Ptx *p, const Operand *args)
{
    Operand size = F(ABS, args[0]);
    Pair base = long_logarithm(p, size);
    base = long_sum(p, base.high, base.low);
    base.high = or_at_edges(p, size, base.high);
    Pair product = pair_product(p, base, alone(args[1]));
    product.low = ptx_select(p, F(LT, F(ABS, product.high), f64(FARTHEST)), product.low, f64(0));
    product.high = limited(p, product.high, FARTHEST);
    Power power = exponential(p, product);
    Pair sum = long_sum(p, f64(1), power.excess.high);
    sum.low = F(ADD, sum.low, power.excess.low);
    return signed_power(p, args[0], args[1], scaled(p, rounded(p, sum), power.exponent));
}

/* ---- The error function and the gamma function ---- */

/* Up to 6, where it rounds away, erfc(x) is e^(-x - x P(x)) to within 2.2e-17 of erf(x). */
static Operand erf_of(Ptx *p, const Operand *x)
{
    Operand size = F(ABS, limited(p, *x, 6));
    Operand rate = POLYNOMIAL(
        size, 0.12837916709551256, 0.6366197723675823, 0.10277260330186629, -0.01912844700688445,
        -0.00020919467259696988, 0.0016962062202540299, -0.0005901247382622678,
        2.5875796531908647e-05, 6.449890620567382e-05, -2.9737278539438866e-05,
        3.4262392734379173e-06, 2.814084062070805e-06, -1.7233091613161624e-06,
        3.239912566197615e-07, 1.437441527910362e-07, -1.44457545271545e-07, 6.657342730535663e-08,
        -2.1152277316654213e-08, 5.025128914356082e-09, -9.094708646431993e-10,
        1.2438806439495743e-10, -1.248869940658617e-11, 8.695826617879404e-13,
        -3.752878655423779e-14, 7.560096944060875e-16);
    Power power = exponential(p, alone(F(NEG, F(FMA, size, rate, size))));
    Operand scale = power_of_two(p, power.exponent);
    return F(COPYSIGN, F(FMA, rounded(p, power.excess), scale, F(SUB, scale, f64(1))), *x);
}

/* With w = -log(1 - x^2), erfinv(x) / x is P(w) to within 1.2e-17 up to w = 4. From there it is
 * sqrt(w) + Q(sqrt(w) - 4) to within 6.9e-17. Q's last coefficient is positive, so 1 gives
 * infinity. */
static Operand erfinv_of(Ptx *p, const Operand *x)
{
    Operand w = F(NEG, F(LOG, F(FMA, F(NEG, *x), *x, f64(1)))), root = F(SQRT, w);
    Operand near =
        POLYNOMIAL(w, 0.886226925452758, 0.23201366653465388, 0.01154934203829765,
                   -0.0023351016420225267, -0.00012804329103268866, 4.6611425214476705e-05,
                   2.020036013953591e-06, -1.0126569877625448e-06, -3.7132547552694785e-08,
                   2.260037586421942e-08, 9.292981706307158e-10, -6.463613847080189e-10,
                   4.97904187378784e-11, -1.5330916410120008e-11, 9.18685267330047e-12,
                   -2.3974473680240306e-12, 3.473137334464697e-13, -3.004974524161721e-14,
                   1.475693644322273e-15, -3.2006834289626876e-17);
    Operand far = POLYNOMIAL(
        F(SUB, root, f64(4)), -0.16021620258844663, 0.009493253245423414, 0.0012598472671239511,
        -0.000868991805138861, 0.0003209550433950766, -0.00011786479092266513,
        5.5674956344045794e-05, -3.2549183517805386e-05, 1.867205847441845e-05,
        -8.879620463601261e-06, 3.014934473778228e-06, -4.1578261121238756e-07,
        -2.750015558708288e-07, 2.390680888417506e-07, -9.338583156254891e-08,
        1.499625015475172e-08, 5.280740311648891e-09, -4.696667397615215e-09,
        1.6619054896740202e-09, -1.461796718961586e-10, -1.6449623473660957e-10,
        5.656762165911049e-11, 1.0928621387698109e-11, -1.1071248119786749e-12,
        -5.647668563069111e-12, 6.524472274164128e-13, 1.105674968177631e-12,
        -2.4261249183358306e-13, -8.832415678353272e-14, 2.6361831291055292e-14,
        2.4864974168118543e-15, -9.901174389352721e-16, 1.5485522931074926e-17);
    far = F(ADD, far, root);
    return F(MUL, *x, ptx_select(p, F(LT, w, f64(4)), near, far));
}

/* For z from 1/2 up, given z - 1. Up to 4, lgamma(z) / (z - 1)(z - 2) is P(log(z) - 1/2) to within
 * 2.6e-17. Stirling's series takes the rest, refitted to within 1.5e-17. */
static Operand positive_lgamma(Ptx *p, Operand z, Operand below)
{
    Pair log = logarithm(p, z);
    Operand factor = POLYNOMIAL(
        F(ADD, F(SUB, log.high, f64(0.5)), log.low), 0.4627176836707899, -0.2128906421633114,
        0.0319079682011512, -0.000613780950601805, -2.9704769397822975e-05, -3.634778890650716e-05,
        -1.8497511476700944e-05, 6.34866570055482e-06, 9.195923005084076e-07,
        -6.166100418317275e-07, 1.1326420963760892e-08, 4.863317922031811e-08,
        -8.268275989931834e-09, -3.1732015734790488e-09, 1.2397641284248881e-09,
        1.5380715923438587e-10, -1.4105536782885782e-10, -7.776828381435777e-12,
        1.173257476130602e-11, 1.6630964142312824e-12);
    Operand near = F(MUL, F(FMA, below, below, F(NEG, below)), factor);
    Operand inverse = F(DIV, f64(1), z);
    Operand series =
        POLYNOMIAL(F(MUL, inverse, inverse), 0.0833333333333312, -0.0027777777760811715,
                   0.0007936503973096833, -0.0005951961549157991, 0.0008393574820426702,
                   -0.0018375124569990251, 0.004780215342653487, -0.00877313737787512);
    series = F(FMA, series, inverse, f64(0.4189385332046727)); /* (log(2 pi) - 1) / 2 */
    Operand slope = F(ADD, F(SUB, log.high, f64(1)), log.low);
    Operand far = F(FMA, F(SUB, z, f64(0.5)), slope, series);
    return ptx_select(p, F(LT, z, f64(4)), near, far);
}

/* Near 0, gamma(x) is gamma(x + 1) / x. Further down, 1 / |gamma(x)| is gamma(-x) |x sin(pi x) /
 * pi|. Each f64 below -2^52 is a pole. */
static Operand lgamma_of(Ptx *p, const Operand *args)
{
    Operand x = F(MAX, *args, f64(-0x1p52)), size = F(ABS, x);
    Operand small = F(LT, size, f64(0.5)), reflected = F(LE, x, f64(-0.5));
    Operand z = ptx_select(p, small, F(ADD, x, f64(1)), size);
    Operand result = positive_lgamma(p, z, ptx_select(p, small, x, F(SUB, size, f64(1))));
    Operand sine = F(MUL, double_sin_pi(p, F(ABS, F(SUB, x, F(ROUND, x)))), f64(1 / PI));
    Operand divisor = ptx_select(p, small, size, f64(1));
    divisor = F(LOG, ptx_select(p, reflected, F(MUL, size, sine), divisor));
    return F(SUB, ptx_select(p, reflected, F(NEG, result), result), divisor);
}

/* ---- The rest ---- */

static Operand rsqrt_of(Ptx *p, const Operand *x)
{
    return F(DIV, f64(1), F(SQRT, *x));
}

/* The instructions ignore a NaN. */
static Operand or_nan(Ptx *p, const Operand *args, Operand extreme)
{
    return ptx_select(p, PURE_PTX(p, PRED, "setp.nan.f64", args[0], args[1]), f64(NAN), extreme);
}

static Operand max_of(Ptx *p, const Operand *args)
{
    return or_nan(p, args, F(FMAX, args[0], args[1]));
}

static Operand min_of(Ptx *p, const Operand *args)
{
    return or_nan(p, args, F(FMIN, args[0], args[1]));
}

Expansion *const double_expansions[OP_COUNT] = {
    [OP_EXP] = exp_of,         [OP_EXP2] = exp2_of,   [OP_EXPM1] = expm1_of,
    [OP_SINH] = sinh_of,       [OP_COSH] = cosh_of,   [OP_TANH] = tanh_of,
    [OP_TANH_FAST] = tanh_of,  [OP_LOG] = log_of,     [OP_LOG2] = log2_of,
    [OP_SIGMOID] = sigmoid_of, [OP_LOG1P] = log1p_of, [OP_POW] = pow_of,
    [OP_ERFINV] = erfinv_of,   [OP_ERF] = erf_of,     [OP_LGAMMA] = lgamma_of,
    [OP_RSQRT] = rsqrt_of,     [OP_MAX] = max_of,     [OP_MIN] = min_of,
    [OP_SIN] = double_sin,     [OP_COS] = double_cos, [OP_TAN] = double_tan,
};
