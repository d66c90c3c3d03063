/* A tile of positions is a base, which may be wide, plus small offsets. These rules do the wide
 * work once, on the base, and leave each element 32 bits of it or none:
 *
 *     j + arange(N) < end    becomes   arange(N, i32) < (clamp(end, j - 1, j + N) - j) as i32
 *     (j + arange(N)) % n    becomes   (j % n + arange(N)) % n
 *
 * The second remainder goes too if j and n are multiples of N. */
#include "ir/passes/pass.h"

static bool is_wide(const Indices *x, const Value *value)
{
    Range range = range_of_value(x, value);
    return range.min < INT32_MIN || range.max > INT32_MAX;
}

/* The part of an expression that varies, in i32. */
static Value *coordinates(Builder *b, const Affine *a, Shape shape)
{
    Value *sum = ir_splat(b, (Type){ELEM_I32, shape}, 0);
    for (int axis = 0; axis < shape.rank; axis++) {
        Shape line = {.rank = shape.rank};
        for (int other = 0; other < shape.rank; other++)
            line.dims[other] = other == axis ? shape.dims[axis] : 1;
        if (!a->steps[axis])
            continue;
        Value *ramp = ir_convert(b, ir_iota(b, shape.dims[axis]), ELEM_I32);
        ramp = ir_binary(b, OP_MUL, ramp, ir_splat(b, ramp->type, (Bits)a->steps[axis]));
        sum = ir_binary(b, OP_ADD, sum, ir_broadcast(b, ir_reshape(b, ramp, line), shape));
    }
    return sum;
}

static Value *spread_base(Builder *b, Affine base, const Value *like)
{
    return ir_broadcast(b, ir_convert(b, ir_affine(b, &base), like->type.elem), like->type.shape);
}

typedef struct {
    Affine base, offsets;
    int64_t least, most; /* of the offsets */
} Positions;

static bool find_positions(Indices *x, Value *tile, Positions *found)
{
    Shape shape = tile->type.shape;
    Form form = exact_form(x, tile);
    if (form.affine.unknown || form.provisos.count || !affine_varies(&form.affine))
        return false;
    Affine base = affine_base(form.affine), offsets = affine_add(form.affine, -1, base);
    if (!affine_fits(x, &offsets, shape, ELEM_I32))
        return false;
    *found = (Positions){base, offsets, (int64_t)affine_least(x, &offsets, shape),
                         (int64_t)affine_greatest(x, &offsets, shape)};
    return found->least > INT32_MIN && found->most < INT32_MAX;
}

static Value *clamp_tile(Builder *b, Value *tile, Affine low, Affine high)
{
    tile = ir_binary(b, OP_MAX, tile, spread_base(b, low, tile));
    return ir_binary(b, OP_MIN, tile, spread_base(b, high, tile));
}

static Value *compare_from_base(Indices *x, Builder *b, const Op *op, int side)
{
    Shape shape = op->results[0]->type.shape;
    const Op *spread = defined_by(op->args[!side], OP_BROADCAST);
    Positions p;
    if (!spread || !find_positions(x, op->args[side], &p))
        return NULL;
    Affine low = affine_plus(p.base, p.least - 1), high = affine_plus(p.base, p.most + 1);
    if (!affine_fits(x, &low, shape, ELEM_I64) || !affine_fits(x, &high, shape, ELEM_I64))
        return NULL;

    Value *limit = clamp_tile(b, spread->args[0], low, high), *args[2];
    limit = ir_convert(b, ir_binary(b, OP_SUB, limit, spread_base(b, p.base, limit)), ELEM_I32);
    /* This changes no value, but shows the range analysis how small they are. */
    limit =
        clamp_tile(b, limit, (Affine){.constant = p.least - 1}, (Affine){.constant = p.most + 1});
    args[side] = coordinates(b, &p.offsets, shape);
    args[!side] = ir_broadcast(b, limit, shape);
    return ir_binary(b, op->code, args[0], args[1]);
}

static Value *narrow_comparison(Builder *b, Op *op, void *data)
{
    Indices *x = data;
    if (!op_is(op, COMPARES) || op->args[0]->type.elem != ELEM_I64 ||
        !op->args[0]->type.shape.rank || !(is_wide(x, op->args[0]) || is_wide(x, op->args[1])))
        return NULL;
    Value *narrow = compare_from_base(x, b, op, 0);
    return narrow ? narrow : compare_from_base(x, b, op, 1);
}

bool narrow_comparisons(Function *f, Indices *x)
{
    return ir_rewrite(f, narrow_comparison, x);
}

static Value *reduce_remainder(Builder *b, Op *op, void *data)
{
    Indices *x = data;
    const Op *spread = op->code == OP_MOD ? defined_by(op->args[1], OP_BROADCAST) : NULL;
    Positions p;
    if (!spread || spread->args[0]->type.shape.rank || !find_positions(x, op->args[0], &p))
        return NULL;
    Type type = op->results[0]->type;
    Range divisor = range_of_value(x, op->args[1]);
    bool is_aligned = divisor.min > 0 && p.least == 0 &&
                      p.most >> MIN(divisor.zeros, affine_zeros(x, &p.base)) == 0;
    bool narrows = is_wide(x, op->args[0]) && divisor.min >= 0 &&
                   divisor.max + (Int128)p.most <= INT32_MAX && type.elem == ELEM_I64;
    if (!is_aligned && !narrows)
        return NULL;
    Value *base = ir_binary(b, OP_MOD, spread_base(b, p.base, spread->args[0]), spread->args[0]);
    Value *offsets = ir_convert(b, coordinates(b, &p.offsets, type.shape), type.elem);
    Value *sum = ir_binary(b, OP_ADD, ir_broadcast(b, base, type.shape), offsets);
    return is_aligned ? sum : ir_binary(b, OP_MOD, sum, op->args[1]);
}

bool reduce_remainders(Function *f, Indices *x)
{
    return ir_rewrite(f, reduce_remainder, x);
}
