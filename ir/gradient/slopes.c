/* The derivatives of elementwise ops. At a kink they are those of PyTorch and JAX: the slope of
 * `abs` is 0 at 0, and operands that tie for a maximum have half of the gradient each. */
#include "ir/gradient/derive.h"

#include <math.h>

#define LN2 0.6931471805599453
#define PI 3.141592653589793
#define ROOT_PI 1.772453850905516

static Value *number(Builder *b, const Value *like, double value)
{
    return ir_splat(b, like->type, elem_from_double(like->type.elem, value));
}

static Value *mul(Builder *b, Value *x, Value *y)
{
    return ir_binary(b, OP_MUL, x, y);
}

static Value *scaled(Builder *b, Value *x, double factor)
{
    return mul(b, x, number(b, x, factor));
}

static Value *plus(Builder *b, Value *x, double term)
{
    return ir_binary(b, OP_ADD, x, number(b, x, term));
}

static Value *one_minus(Builder *b, Value *x)
{
    return ir_binary(b, OP_SUB, number(b, x, 1), x);
}

static Value *inverse(Builder *b, Value *x)
{
    return ir_binary(b, OP_DIV, number(b, x, 1), x);
}

static Value *is_nonzero(Builder *b, Value *x)
{
    return ir_with(b, OP_NE, x, 0);
}

static Value *sign(Builder *b, Value *x)
{
    return zero_unless(b, is_nonzero(b, x), ir_binary(b, OP_COPYSIGN, number(b, x, 1), x));
}

/* Reflected to above 1/2, raised past 8 by the recurrence, and then Stirling's series. */
static Value *digamma(Builder *b, Value *x)
{
    static const double series[] = {1.0 / 12,  -691.0 / 32760, 1.0 / 132, -1.0 / 240,
                                    1.0 / 252, -1.0 / 120,     1.0 / 12};
    enum { STEPS = 8 };
    Value *reflects = ir_binary(b, OP_LT, x, number(b, x, 0.5));
    Value *z = ir_ternary(b, OP_SELECT, reflects, one_minus(b, x), x);
    Value *angle = scaled(b, ir_binary(b, OP_SUB, x, ir_unary(b, OP_ROUND, x)), PI);
    Value *less = zero_unless(b, reflects, scaled(b, inverse(b, ir_unary(b, OP_TAN, angle)), PI));
    for (int i = 0; i < STEPS; i++)
        less = ir_binary(b, OP_ADD, less, inverse(b, plus(b, z, i)));
    z = plus(b, z, STEPS);
    Value *small = inverse(b, z), *tail = number(b, x, 0);
    for (int i = 0; i < COUNT_OF(series); i++)
        tail = mul(b, plus(b, tail, series[i]), mul(b, small, small));
    less = ir_binary(b, OP_ADD, less, ir_binary(b, OP_ADD, scaled(b, small, 0.5), tail));
    return ir_binary(b, OP_SUB, ir_unary(b, OP_LOG, z), less);
}

/* Of y = f(x). */
static Value *unary_slope(Builder *b, OpCode code, Value *x, Value *y)
{
    switch (code) {
    case OP_ABS:
        return sign(b, x);
    case OP_SQRT:
    case OP_SQRT_RN:
        return scaled(b, inverse(b, y), 0.5);
    case OP_RSQRT:
        return mul(b, scaled(b, y, -0.5), mul(b, y, y));
    case OP_EXP:
        return y;
    case OP_EXPM1:
        return ir_unary(b, OP_EXP, x);
    case OP_EXP2:
        return scaled(b, y, LN2);
    case OP_LOG:
        return inverse(b, x);
    case OP_LOG2:
        return inverse(b, scaled(b, x, LN2));
    case OP_LOG1P:
        return inverse(b, plus(b, x, 1));
    case OP_SIN:
        return ir_unary(b, OP_COS, x);
    case OP_COS:
        return ir_unary(b, OP_NEG, ir_unary(b, OP_SIN, x));
    case OP_TAN:
        return plus(b, mul(b, y, y), 1);
    case OP_SINH:
        return ir_unary(b, OP_COSH, x);
    case OP_COSH:
        return ir_unary(b, OP_SINH, x);
    case OP_TANH:
    case OP_TANH_FAST:
        return one_minus(b, mul(b, y, y));
    case OP_SIGMOID:
        return mul(b, y, one_minus(b, y));
    case OP_ASIN:
    case OP_ACOS:
        return scaled(b, ir_unary(b, OP_RSQRT, mul(b, one_minus(b, x), plus(b, x, 1))),
                      code == OP_ASIN ? 1 : -1);
    case OP_ERF:
        return scaled(b, ir_unary(b, OP_EXP, ir_unary(b, OP_NEG, mul(b, x, x))), 2 / ROOT_PI);
    case OP_ERFINV:
        return scaled(b, ir_unary(b, OP_EXP, mul(b, y, y)), ROOT_PI / 2);
    case OP_LGAMMA:
        return digamma(b, x);
    default:
        return NULL;
    }
}

/* Of y = f(x[0], x[1], ...) along x[i]; NULL if there is no rule. */
static Value *slope(Builder *b, OpCode code, int i, Value *const *x, Value *y)
{
    switch (code) {
    case OP_MUL:
    case OP_FMA:
        return x[!i];
    case OP_DIV:
    case OP_DIV_RN:
        return i ? mul(b, y, ir_unary(b, OP_NEG, inverse(b, x[1]))) : inverse(b, x[1]);
    case OP_MAX:
    case OP_MIN:
    case OP_FMAX:
    case OP_FMIN:
        return zero_unless(b, ir_binary(b, OP_EQ, x[i], y),
                           ir_ternary(b, OP_SELECT, ir_binary(b, OP_EQ, x[0], x[1]),
                                      number(b, y, 0.5), number(b, y, 1)));
    case OP_COPYSIGN:
        return i ? number(b, y, 0) : mul(b, sign(b, x[0]), sign(b, y));
    case OP_FMOD:
        return ir_unary(b, OP_ROUND, ir_binary(b, OP_DIV, ir_binary(b, OP_SUB, y, x[0]), x[1]));
    case OP_ATAN2:
        return ir_binary(b, OP_DIV, i ? ir_unary(b, OP_NEG, x[0]) : x[1],
                         ir_binary(b, OP_ADD, mul(b, x[0], x[0]), mul(b, x[1], x[1])));
    case OP_POW:
        return zero_unless(b, is_nonzero(b, x[!i]),
                           i ? mul(b, y, ir_unary(b, OP_LOG, x[0]))
                             : mul(b, x[1], ir_binary(b, OP_POW, x[0], plus(b, x[1], -1))));
    default:
        return unary_slope(b, code, x[0], y);
    }
}

/* Padding has no gradient, and its slope may be infinite. Their product must be 0, as it may yet be
 * summed with others. The test is that 0 times infinity is NaN, since to compare with 0 would have
 * every quotient before it rounded correctly. */
Value *apply_slope(Builder *b, Value *adjoint, Value *slope, bool is_wild)
{
    Value *product = mul(b, adjoint, slope);
    if (!is_wild)
        return product;
    Value *probe = scaled(b, adjoint, INFINITY);
    return ir_ternary(b, OP_SELECT, ir_binary(b, OP_NE, probe, probe), adjoint, product);
}

static bool is_wild(const Reverser *r, const Value *value)
{
    return r->traits[value->id] & (SUNK | WILD);
}

static bool only_passes(const Op *op, int i)
{
    OpCode code = op->code;
    return code == OP_ADD || code == OP_CONVERT || (code == OP_FMA && i == 2) || is_taming(op) ||
           ((code == OP_SUB || code == OP_FMOD) && i == 0);
}

/* What is broadcast comes last in each product, where a sum can take it out. */
static Value *term_of_scaling(Reverser *r, const Op *op, int i, Value *const *x, Value *adjoint)
{
    Builder *b = &r->b;
    Value *scale = tame(b, inverse(b, x[1]));
    if (i == 0)
        return mul(b, adjoint, scale);
    adjoint = apply_slope(b, adjoint, x[0], is_wild(r, op->args[0]));
    return mul(b, mul(b, adjoint, scale), ir_unary(b, OP_NEG, scale));
}

static Value *term_for(Reverser *r, const Op *op, int i, Value *const *x, Value *adjoint)
{
    Builder *b = &r->b;
    if (only_passes(op, i))
        return adjoint;
    if ((op->code == OP_DIV || op->code == OP_DIV_RN) && defined_by(op->args[1], OP_BROADCAST))
        return term_of_scaling(r, op, i, x, adjoint);
    if (op->code == OP_SUB || op->code == OP_NEG)
        return ir_unary(b, OP_NEG, adjoint);
    if (op->code == OP_SELECT)
        return zero_unless(b, i == 1 ? x[0] : ir_unary(b, OP_NOT, x[0]), adjoint);
    Value *factor = slope(b, op->code, i, x, r->copies[op->results[0]->id]);
    if (!factor)
        cannot_derive(b->f->c, op->loc,
                      format_string(b->f->c, "`%s` has no derivative", op_info[op->code].name),
                      "write the function with arithmetic and the math built-ins");
    const Value *source = op->code == OP_MUL || op->code == OP_FMA ? op->args[!i] : op->results[0];
    return apply_slope(b, adjoint, factor, is_wild(r, source));
}

/* A combiner's ops are on scalars, but their copies and adjoints are tiles. */
void reverse_elementwise(Reverser *r, const Op *op, Value *adjoint)
{
    Value *x[3] = {0};
    for (int i = 0; i < op->arg_count; i++)
        x[i] = ir_broadcast(&r->b, r->copies[op->args[i]->id], adjoint->type.shape);
    bool is_square = op->code == OP_MUL && op->args[0] == op->args[1];
    adjoint = is_square ? scaled(&r->b, adjoint, 2) : adjoint;
    for (int i = is_square; i < op->arg_count; i++)
        if (has_adjoint(r, op->args[i]) || op->code == OP_BITCAST)
            add_adjoint(r, op->args[i], term_for(r, op, i, x, adjoint));
}
