/* Spells out a product that has scales, for the targets that have no instruction for it. For each
 * group g, mma(a, b, acc, s, t) becomes
 *
 *     acc = fma(mma(a[:, g], b[g]), s[:, g] * t[g], acc)
 *
 * which is what plain source says, so the back end makes both fast by the same means. That is slow
 * for short groups, and no tensor core there takes e2m1. So where no bit is lost by it, threads
 * widen such operands and scale them instead, which leaves one product for all the groups. */
#include "ir/passes/pass.h"

enum { BYTE_DEPTH = 32 }; /* tensor cores take no fewer 8-bit elements along K */

static int k_axis(const Value *operand, int which)
{
    return operand->type.shape.rank - 1 - which;
}

Value *repeat_scale(Builder *b, Value *scale, Shape shape)
{
    for (int axis = shape.rank - 2; axis < shape.rank; axis++)
        if (scale->type.shape.dims[axis] > 1)
            scale = ir_repeat(b, scale, axis, shape.dims[axis] / scale->type.shape.dims[axis]);
    return ir_broadcast(b, scale, shape);
}

static Value *spread_scale(Builder *b, Value *scale, Shape shape)
{
    return repeat_scale(b, ir_convert(b, scale, ELEM_F32), shape);
}

Elem multiplied_as(Elem operand, Elem other)
{
    if (!elem_is_packed(operand))
        return operand;
    if (operand != ELEM_E2M1)
        return ELEM_I8;
    return elem_is_float(other) && elem_size(other) > 1 ? other : ELEM_E4M3;
}

static Value *multiply(Builder *b, const Op *like, Value *left, Value *right, Value *acc)
{
    Op *mma = ir_op(b, OP_MMA, (Value *[]){left, right, acc}, 3, &acc->type, 1);
    mma->fast = like->fast;
    return mma->results[0];
}

/* Whether bf16 has the bits for every product of the two. */
static bool scales_exactly(Elem operand, Elem scale)
{
    bool is_short = elem_is_float(operand) && (elem_size(operand) == 1 || operand == ELEM_BF16);
    return scale == ELEM_E8M0 ? is_short : operand == ELEM_E2M1 && elem_size(scale) == 1;
}

static Value *scale_operands(Builder *b, const Op *op)
{
    Value *scaled[2];
    for (int which = 0; which < 2; which++) {
        Value *operand = ir_convert(b, op->args[which], ELEM_F32);
        Value *scale = spread_scale(b, op->args[3 + which], operand->type.shape);
        scaled[which] = ir_convert(b, ir_binary(b, OP_MUL, operand, scale), ELEM_BF16);
    }
    return multiply(b, op, scaled[0], scaled[1], op->args[2]);
}

/* One of so many equal parts along K. */
static Value *group_of(Builder *b, Value *tile, int which, int group, int groups)
{
    Shape shape = tile->type.shape;
    int first[MAX_RANK] = {0}, axis = k_axis(tile, which);
    shape.dims[axis] /= groups;
    first[axis] = group * shape.dims[axis];
    return ir_slice(b, tile, shape, first, (int[MAX_RANK]){1, 1, 1, 1, 1, 1});
}

static int group_depth(const Op *op)
{
    int axis = k_axis(op->args[0], 0);
    return op->args[0]->type.shape.dims[axis] / op->args[3]->type.shape.dims[axis];
}

static Value *scale_groups(Builder *b, const Op *op)
{
    Value *acc = op->args[2], *operands[2];
    Type sums = {elem_info[op->args[0]->type.elem].wide, acc->type.shape};
    int groups = op->args[3]->type.shape.dims[k_axis(acc, 0)];
    bool is_shallow = group_depth(op) % BYTE_DEPTH;
    for (int which = 0; which < 2; which++) {
        Elem elem = multiplied_as(op->args[which]->type.elem, op->args[!which]->type.elem);
        bool widens = is_shallow && elem_is_float(elem) && elem_size(elem) == 1;
        operands[which] = ir_convert(b, op->args[which], widens ? ELEM_F16 : elem);
    }
    for (int group = 0; group < groups; group++) {
        Value *parts[2], *scales[2];
        for (int which = 0; which < 2; which++) {
            parts[which] = group_of(b, operands[which], which, group, groups);
            scales[which] =
                spread_scale(b, group_of(b, op->args[3 + which], which, group, groups), sums.shape);
        }
        Value *sum = multiply(b, op, parts[0], parts[1], ir_splat(b, sums, 0));
        acc = ir_ternary(b, OP_FMA, ir_convert(b, sum, ELEM_F32),
                         ir_binary(b, OP_MUL, scales[0], scales[1]), acc);
    }
    return acc;
}

static Value *expand(Builder *b, Op *op, void *keeps)
{
    if (!has_group_scales(op) || (keeps && (*(ProductTest **)keeps)(op)))
        return NULL;
    bool widens = group_depth(op) <= BYTE_DEPTH, is_exact = true;
    for (int which = 0; which < 2; which++) {
        widens |= op->args[which]->type.elem == ELEM_E2M1;
        is_exact &= scales_exactly(op->args[which]->type.elem, op->args[3 + which]->type.elem);
    }
    return (widens && is_exact ? scale_operands : scale_groups)(b, op);
}

void expand_scales(Function *f, ProductTest *keeps)
{
    if (block_contains(f->body, OP_MMA) && ir_rewrite(f, expand, keeps ? &keeps : NULL))
        optimize(f);
}
