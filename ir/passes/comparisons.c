/* Compares positions in 32 bits. Where a tile of consecutive positions meets a limit that is the
 * same for many of them, the limit is brought into the tile's own range first:
 *
 *     j + arange(N) < end     becomes     arange(N, i32) < (clamp(end, j - 1, j + N) - j) as i32
 */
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
    return ir_broadcast(b, ir_affine(b, &base), like->type.shape);
}

static Value *compare_from_base(Indices *x, Builder *b, const Op *op, int side)
{
    Shape shape = op->results[0]->type.shape;
    const Op *spread = defined_by(op->args[!side], OP_BROADCAST);
    Form form = exact_form(x, op->args[side]);
    if (!spread || form.affine.unknown || form.provisos.count || !affine_varies(&form.affine))
        return NULL;
    Affine base = affine_base(form.affine), offsets = affine_add(form.affine, -1, base);
    Int128 least = affine_least(x, &offsets, shape) - 1;
    Int128 most = affine_greatest(x, &offsets, shape) + 1;
    if (offsets.unknown || least < INT32_MIN || most > INT32_MAX)
        return NULL;
    Affine low = affine_plus(base, (int64_t)least), high = affine_plus(base, (int64_t)most);
    if (!affine_fits(x, &low, shape, ELEM_I64) || !affine_fits(x, &high, shape, ELEM_I64))
        return NULL;

    Value *limit = spread->args[0], *args[2];
    limit = ir_binary(b, OP_MAX, limit, spread_base(b, low, limit));
    limit = ir_binary(b, OP_MIN, limit, spread_base(b, high, limit));
    limit = ir_binary(b, OP_SUB, limit, spread_base(b, base, limit));
    args[side] = coordinates(b, &offsets, shape);
    args[!side] = ir_broadcast(b, ir_convert(b, limit, ELEM_I32), shape);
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
