/* Chooses how each quotient and square root is worked out. The fast way to divide by a broadcast
 * value is to multiply by its reciprocal, but then 41 / 41 is 0.99999994, and t / s is no longer
 * max(t) / s at the maximum. So that is kept for quotients whose last place cannot matter. In
 * f64 every one is correctly rounded. */
#include "ir/passes/pass.h"
#include "ir/passes/sensitivity.h"

#include <float.h>
#include <math.h>

typedef enum {
    APPROXIMATE,
    CORRECTED, /* correctly rounded from 2^-100 up */
    ROUNDED,
} Accuracy;

typedef struct {
    const unsigned *flags; /* NULL if everything is to be rounded correctly */
    bool rounds_terms;     /* some quotient that may cancel another is rounded correctly */
} Choices;

static bool has_exact_reciprocal(const Value *divisor)
{
    Bits bits;
    int exponent;
    return ir_constant(divisor, &bits) && fabsf(frexpf(bits_to_f32(bits), &exponent)) == 0.5F &&
           isfinite(1 / bits_to_f32(bits));
}

static bool may_cancel(unsigned flags)
{
    return flags & (TO_SUM | TO_PEAK) && (flags & TO_EXPONENT || !(flags & FROM_APPROXIMATION));
}

/* Two quotients cancel only if they are rounded alike, even in different kernels. Those of plain
 * data are therefore rounded correctly, unless one meets its own maximum. Those of scores from an
 * mma are too many for that, and all take the reciprocal. */
static Accuracy accuracy_alone(const Op *op, unsigned flags)
{
    Bits bits;
    if (flags & (TO_TEST | TO_ZERO_TEST) ||
        (ir_constant(op->args[1], &bits) && !isnormal(1 / bits_to_f32(bits))))
        return ROUNDED;
    if (flags & TO_THRESHOLD)
        return CORRECTED;
    if (flags & FROM_APPROXIMATION)
        return APPROXIMATE;
    bool meets_another = !(flags & TO_SUM) != !(flags & TO_PEAK) || flags & TO_MEMORY;
    return flags & TO_NARROW || (meets_another && !(flags & FROM_MMA)) ? CORRECTED : APPROXIMATE;
}

static bool rounds_a_term(const unsigned *flags, const Block *block)
{
    EACH_OP(op, block) {
        if ((op->code == OP_DIV || op->code == OP_DIV_RN) && op->args[0]->type.elem == ELEM_F32 &&
            !has_exact_reciprocal(op->args[1])) {
            unsigned own = flags[op->results[0]->id];
            if (may_cancel(own) &&
                (op->code == OP_DIV_RN || accuracy_alone(op, own) != APPROXIMATE))
                return true;
        }
        for (int i = 0; i < op->block_count; i++)
            if (rounds_a_term(flags, op->blocks[i]))
                return true;
    }
    return false;
}

static Accuracy choose_accuracy(const Choices *choices, const Op *op)
{
    if (!choices->flags)
        return ROUNDED;
    unsigned flags = choices->flags[op->results[0]->id];
    Accuracy least = choices->rounds_terms && may_cancel(flags) ? CORRECTED : APPROXIMATE;
    return MAX(least, accuracy_alone(op, flags));
}

static Value *real(Builder *b, const Value *like, float number)
{
    return ir_splat(b, like->type, f32_to_bits(number));
}

/* The signed power of two that takes `y` into [0.5, 1), or as near as a normal number can. */
static Value *normalizer(Builder *b, Value *y)
{
    Value *bits = ir_bitcast(b, y, ELEM_U32);
    Value *sign = ir_binary(b, OP_AND, bits, ir_splat(b, bits->type, 1U << 31));
    Value *exponent = ir_binary(b, OP_AND, bits, ir_splat(b, bits->type, 255U << 23));
    exponent = ir_binary(b, OP_MIN, exponent, ir_splat(b, bits->type, 252U << 23));
    exponent = ir_binary(b, OP_SUB, ir_splat(b, bits->type, 253U << 23), exponent);
    return ir_bitcast(b, ir_binary(b, OP_OR, sign, exponent), ELEM_F32);
}

/* With r the correctly rounded 1 / y and q = x * r, one step q - (q * y - x) * r is correctly
 * rounded if nothing overflows or underflows. Scaling both operands sees to that for any quotient
 * from 2^-100 up, and leaves y positive, which keeps the sign of a zero. Where y is 0, infinite or
 * NaN, the scaling alone gives the answer. A finite q keeps an infinite x from turning to NaN. */
static Value *corrected_quotient(Builder *b, Value *x, Value *y)
{
    Shape shape = x->type.shape;
    Value *one = real(b, y, 1), *scale = normalizer(b, y);
    y = ir_binary(b, OP_MUL, y, scale);
    Value *r = ir_binary(b, OP_DIV_RN, one, y);
    Value *ordinary = ir_binary(b, OP_LT, ir_binary(b, OP_ADD, y, r), real(b, y, INFINITY));
    scale = ir_ternary(b, OP_SELECT, ordinary, scale, ir_binary(b, OP_MUL, scale, r));
    y = ir_ternary(b, OP_SELECT, ordinary, y, one);
    r = ir_ternary(b, OP_SELECT, ordinary, r, one);

    x = ir_binary(b, OP_MUL, x, ir_broadcast(b, scale, shape));
    Value *q = ir_binary(b, OP_MUL, x, ir_broadcast(b, r, shape));
    q = ir_binary(b, OP_MAX, ir_binary(b, OP_MIN, q, real(b, q, FLT_MAX)), real(b, q, -FLT_MAX));
    Value *excess = ir_ternary(b, OP_FMA, q, ir_broadcast(b, y, shape), ir_unary(b, OP_NEG, x));
    return ir_ternary(b, OP_FMA, excess, ir_broadcast(b, ir_unary(b, OP_NEG, r), shape), q);
}

static Value *choose(Builder *b, Op *op, void *data)
{
    const Choices *choices = data;
    if ((op->code != OP_DIV && op->code != OP_SQRT) || op->args[0]->type.elem != ELEM_F32)
        return NULL;
    unsigned flags = choices->flags ? choices->flags[op->results[0]->id] : TO_TEST;
    Value *x = op->args[0];
    /* A scalar root costs little, and may be a scale that has to come out the same everywhere. */
    if (op->code == OP_SQRT)
        return flags & TO_DECISION || x->type.shape.rank == 0 ? ir_unary(b, OP_SQRT_RN, x) : NULL;

    Op *spread = defined_by(op->args[1], OP_BROADCAST);
    Value *y = spread ? spread->args[0] : op->args[1];
    Accuracy accuracy = has_exact_reciprocal(y) ? APPROXIMATE : choose_accuracy(choices, op);
    if (accuracy == CORRECTED && (spread || defined_by(y, OP_CONST)))
        return corrected_quotient(b, x, y);
    if (accuracy != APPROXIMATE)
        return ir_binary(b, OP_DIV_RN, x, op->args[1]);
    if (!spread && y->type.shape.rank && !(flags & TO_EXPONENT))
        return NULL;
    Value *reciprocal = ir_binary(b, OP_DIV, real(b, y, 1), y);
    return ir_binary(b, OP_MUL, x, ir_broadcast(b, reciprocal, x->type.shape));
}

bool choose_quotients(Function *f, const unsigned *sensitivity)
{
    Choices choices = {sensitivity, sensitivity && rounds_a_term(sensitivity, f->body)};
    return ir_rewrite(f, choose, &choices);
}
