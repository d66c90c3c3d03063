/* What the expansions of functions share. They are written with F(ADD, x, y) and the like, which
 * work in f32 or in f64 as their first operand's width says. */
#ifndef BACKEND_FUNCTIONS_H
#define BACKEND_FUNCTIONS_H

#include "backend/lower/lower.h"

#define LOG2_E 1.4426950408889634
#define LN_2 0.6931471805599453
#define PI 3.141592653589793

#define F(code, ...) lower_math(p, OP_##code, OPERANDS(__VA_ARGS__))

static inline Operand f64(double value)
{
    return imm64((int64_t)f64_to_bits(value));
}

/* functions.c. The coefficients rise from the constant one. */
Operand polynomial(Ptx *p, Operand x, const double *coefficients, int count);
#define POLYNOMIAL(x, ...) \
    polynomial(p, x, (const double[]){__VA_ARGS__}, COUNT_OF(((const double[]){__VA_ARGS__})))
/* x^y, given |x|^y wherever that is not 1 for a reason of its own. */
Operand signed_power(Ptx *p, Operand x, Operand y, Operand result);

/* doubles.c. A number that one f64 cannot hold is the sum of two, of which `low` is the less. */
typedef struct {
    Operand high, low;
} Pair;

/* Exact, if `a` is a multiple of the last place of `b`, as it is if it is the larger. */
Pair long_sum(Ptx *p, Operand a, Operand b);
/* x times a constant that is given in two parts. */
Pair long_product(Ptx *p, Pair x, double high, double low);
/* x + x^3 P(x^2), given P's value. The last rounding is then the only one that counts in full. */
Operand odd_series(Ptx *p, Operand x, Operand rest);
/* Rounds x * factor, which is below 2^31, and leaves that integer in `count`. */
Operand nearest_multiple(Ptx *p, Operand x, double factor, Operand *count);

/* double_angles.c */
Expansion double_sin, double_cos, double_tan;
/* sin(pi x), for x from 0 to 1/2. */
Operand double_sin_pi(Ptx *p, Operand x);
/* For a sine of up to 1/2, whose square is given too, and a slope of up to 1. */
Operand double_arcsine(Ptx *p, Operand sine, Operand square);
Operand double_arctangent(Ptx *p, Operand slope);

#endif
