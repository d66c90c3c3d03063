/* What each elementwise op means. The constant folder, the launch's scalar program and the
 * interpreter all come here, so they cannot disagree.
 *
 * Integer arithmetic is done on 64 unsigned bits and then wrapped to the type. A result may take
 * the place of an operand. */
#define _DEFAULT_SOURCE /* NOLINT: for lgamma_r, as lgamma writes a global */
#include "ir/ir.h"

#include <tgmath.h>

static double float_max(double x, double y)
{
    if (x == y)
        return signbit(x) ? y : x;
    return x > y || isnan(x) ? x : y;
}

static double float_min(double x, double y)
{
    if (x == y)
        return signbit(x) ? x : y;
    return x < y || isnan(x) ? x : y;
}

double floored_remainder(double x, double y)
{
    double rest = fmod(x, y);
    return rest == 0 ? copysign(0, y) : (rest < 0) != (y < 0) ? rest + y : rest;
}

/* Newton's method, from a guess that is short of the answer, and so closes in from one side. */
static long double inverse_erf(long double x)
{
    long double size = fabs(x), y = sqrt(-log1p(-x * x) * M_PI_4), step = y;
    while (isfinite(y) && fabs(step) > y * 0x1p-40) {
        step = (size < 0.5 ? size - erf(y) : erfc(y) - (1 - size)) * exp(y * y) / M_2_SQRTPI;
        y += step;
    }
    return copysign(y, x);
}

static bool is_negative(Elem elem, Bits x)
{
    return elem_is_signed(elem) && (int64_t)x < 0;
}

static bool is_less(Elem elem, Bits x, Bits y)
{
    return elem_is_signed(elem) ? (int64_t)x < (int64_t)y : x < y;
}

static Bits magnitude(Elem elem, Bits x)
{
    return is_negative(elem, x) ? 0 - x : x;
}

static Bits divide(Elem elem, Bits x, Bits y, bool round_up)
{
    if (y == 0)
        return 0;
    bool negative = is_negative(elem, x) != is_negative(elem, y);
    Bits quotient = magnitude(elem, x) / magnitude(elem, y);
    if (magnitude(elem, x) % magnitude(elem, y) && negative != round_up)
        quotient++;
    return negative ? 0 - quotient : quotient;
}

static Bits multiply_high(Elem elem, Bits x, Bits y)
{
    if (elem_size(elem) == 4)
        return x * y >> 32;
    Bits low = (x & UINT32_MAX) * (y & UINT32_MAX);
    Bits left = (x >> 32) * (y & UINT32_MAX) + (low >> 32);
    Bits right = (x & UINT32_MAX) * (y >> 32) + (left & UINT32_MAX);
    Bits high = (x >> 32) * (y >> 32) + (left >> 32) + (right >> 32);
    return high - (is_negative(elem, x) ? y : 0) - (is_negative(elem, y) ? x : 0);
}

/* A negative power is truncated, so that only those of 1 and -1 are not 0. */
static Bits power(Elem elem, Bits x, Bits exponent)
{
    Bits result = !is_negative(elem, exponent) || magnitude(elem, x) == 1;
    for (; exponent; exponent >>= 1, x *= x)
        result *= exponent & 1 ? x : 1;
    return result;
}

/* The type's bits, at the top of the word. */
static Bits left_aligned(Elem elem, Bits x)
{
    return x << (64 - 8 * elem_size(elem));
}

static Bits shift_right(Elem elem, Bits x, Bits count)
{
    Bits fill = is_negative(elem, x) ? UINT64_MAX : 0;
    return count < 64 ? ((x ^ fill) >> count) ^ fill : fill;
}

/* The loops bind `x` and `y` to the first and the last operand's element. */
#define EVALUATOR(name)                                                                         \
    static void eval_##name(Elem elem, Elem result_elem, const Bits *const *args, Bits *result, \
                            size_t count)

/* `Longer` has digits to spare, and the functions of <tgmath.h> follow their operands' types. */
#define EACH_REAL(type, longer, decode, arity, bits)                 \
    for (size_t i = 0; i < count; i++) {                             \
        typedef type Real;                                           \
        typedef longer Longer;                                       \
        Real x = decode(args[0][i]), y = decode(args[(arity)-1][i]); \
        (void)x, (void)y, (void)sizeof(Longer);                      \
        result[i] = (bits);                                          \
    }

#define EACH_FLOAT(arity, bits)                                  \
    if (elem == ELEM_F64)                                        \
        EACH_REAL(double, long double, bits_to_f64, arity, bits) \
    else                                                         \
        EACH_REAL(float, double, bits_to_f32, arity, bits)

#define BITS_OF(value) _Generic(x, float : f32_to_bits, double : f64_to_bits)((Real)(value))

#define EACH_INTEGER(arity, bits)        \
    for (size_t i = 0; i < count; i++) { \
        Bits x = args[0][i];             \
        Bits y = args[(arity)-1][i];     \
        (void)x, (void)y;                \
        result[i] = (bits);              \
    }

#define ON_FLOATS(name, arity, value)     \
    EVALUATOR(name)                       \
    {                                     \
        (void)elem, (void)result_elem;    \
        EACH_FLOAT(arity, BITS_OF(value)) \
    }

#define ON_BITS(name, arity, bits)     \
    EVALUATOR(name)                    \
    {                                  \
        (void)elem, (void)result_elem; \
        EACH_INTEGER(arity, bits)      \
    }

#define ON_INTEGERS(name, arity, value) ON_BITS(name, arity, elem_wrap(result_elem, value))

#define ON_NUMBERS(name, arity, float_bits, integer_value)             \
    EVALUATOR(name)                                                    \
    {                                                                  \
        if (elem_is_float(elem)) {                                     \
            EACH_FLOAT(arity, float_bits)                              \
        } else {                                                       \
            EACH_INTEGER(arity, elem_wrap(result_elem, integer_value)) \
        }                                                              \
    }

/* clang-format off */
ON_NUMBERS(add, 2, BITS_OF(x + y),           x + y)
ON_NUMBERS(sub, 2, BITS_OF(x - y),           x - y)
ON_NUMBERS(mul, 2, BITS_OF(x * y),           x * y)
ON_NUMBERS(max, 2, BITS_OF(float_max(x, y)), is_less(elem, x, y) ? y : x)
ON_NUMBERS(min, 2, BITS_OF(float_min(x, y)), is_less(elem, x, y) ? x : y)
ON_NUMBERS(neg, 1, BITS_OF(-x),              0 - x)
ON_NUMBERS(abs, 1, BITS_OF(fabs(x)),        magnitude(elem, x))
ON_NUMBERS(eq,  2, x == y,                       x == y)
ON_NUMBERS(ne,  2, x != y,                       x != y)
ON_NUMBERS(lt,  2, x < y,                        is_less(elem, x, y))
ON_NUMBERS(le,  2, x <= y,                       !is_less(elem, y, x))

ON_INTEGERS(floordiv, 2, divide(elem, x, y, false))
ON_INTEGERS(ceildiv,  2, divide(elem, x, y, true))
ON_INTEGERS(mod,      2, y ? x - divide(elem, x, y, false) * y : 0)
ON_INTEGERS(mulhi,    2, multiply_high(elem, x, y))
ON_INTEGERS(ipow,     2, power(elem, x, y))
ON_INTEGERS(popcount, 1, __builtin_popcountll(left_aligned(elem, x)))
ON_INTEGERS(clz,      1, x ? __builtin_clzll(left_aligned(elem, x)) : 8 * elem_size(elem))
ON_INTEGERS(shl,      2, y < 64 ? x << y : 0)
ON_INTEGERS(shr,      2, shift_right(elem, x, y))
ON_INTEGERS(not,      1, elem == ELEM_BOOL ? !x : ~x)
ON_INTEGERS(bitcast,  1, x)

ON_BITS(and,     2, x & y)
ON_BITS(or,      2, x | y)
ON_BITS(xor,     2, x ^ y)
ON_BITS(select,  3, x ? args[1][i] : y)
ON_BITS(convert, 1, elem_convert(elem, result_elem, x))

ON_FLOATS(fma,     3, fma(x, (Real)elem_to_double(elem, args[1][i]), y))
ON_FLOATS(fmax,    2, isnan(x) ? y : isnan(y) ? x : float_max(x, y))
ON_FLOATS(fmin,    2, isnan(x) ? y : isnan(y) ? x : float_min(x, y))
ON_FLOATS(copysign, 2, copysign(x, y))
ON_FLOATS(div,     2, x / y)
ON_FLOATS(sqrt,    1, sqrt(x))
ON_FLOATS(rsqrt,   1, 1 / sqrt((Longer)x))
ON_FLOATS(floor,   1, floor(x))
ON_FLOATS(ceil,    1, ceil(x))
ON_FLOATS(round,   1, rint(x))
ON_FLOATS(trunc,   1, trunc(x))
ON_FLOATS(fmod,    2, floored_remainder(x, y))
ON_FLOATS(exp,     1, exp(x))
ON_FLOATS(exp2,    1, exp2(x))
ON_FLOATS(log,     1, log(x))
ON_FLOATS(log2,    1, log2(x))
ON_FLOATS(log1p,   1, log1p((Longer)x))
ON_FLOATS(sin,     1, elem == ELEM_F64 ? sin((Longer)x) : sin(x))
ON_FLOATS(cos,     1, elem == ELEM_F64 ? cos((Longer)x) : cos(x))
ON_FLOATS(tanh,    1, tanh((Longer)x))
ON_FLOATS(erf,     1, erf((Longer)x))
ON_FLOATS(sigmoid, 1, 1 / (1 + exp(-(Longer)x)))
ON_FLOATS(expm1,   1, expm1((Longer)x))
ON_FLOATS(sinh,    1, sinh((Longer)x))
ON_FLOATS(cosh,    1, cosh((Longer)x))
ON_FLOATS(tan,     1, tan((Longer)x))
ON_FLOATS(asin,    1, asin((Longer)x))
ON_FLOATS(acos,    1, acos((Longer)x))
ON_FLOATS(atan2,   2, atan2((Longer)x, (Longer)y))
ON_FLOATS(erfinv,  1, inverse_erf(x))
ON_FLOATS(lgamma,  1, _Generic(x, float: lgamma_r, double: lgammal_r)(x, &(int){0}))
ON_FLOATS(pow,     2, pow(x, y))

const OpInfo op_info[OP_COUNT] = {
#define OP(id, ...) [OP_##id] = {__VA_ARGS__},
#include "ir/ops.def"
#undef OP
};
/* clang-format on */

Bits ir_evaluate(OpCode code, Elem operand, Elem result, const Bits *args)
{
    const Bits *columns[3] = {0};
    for (int i = 0; i < op_info[code].arity; i++)
        columns[i] = &args[i];
    Bits bits;
    op_info[code].eval(operand, result, columns, &bits, 1);
    return bits;
}
