/* Folds what the ranges decide, or what can be proved: a value that can be only one number,
 * comparisons among them, and an op that always gives one of its operands. */
#include "ir/passes/pass.h"

/* y - x, where both are affine at every element; else unknown. */
static Affine difference(Indices *x, const Op *op)
{
    Form left = exact_form(x, op->args[0]), right = exact_form(x, op->args[1]);
    return left.provisos.count || right.provisos.count ? NOT_AFFINE
                                                       : affine_add(right.affine, -1, left.affine);
}

/* Whether one operand is always at least `margin` above the other. */
static bool exceeds(Indices *x, const Op *op, int side, int margin)
{
    Elem elem = op->args[0]->type.elem;
    Range more = range_of_value(x, op->args[side]), less = range_of_value(x, op->args[!side]);
    if (!range_is_ordered(elem, more) || !range_is_ordered(elem, less))
        return false;
    return (Int128)more.min - less.max >= margin ||
           proves(x, affine_plus(affine_times(difference(x, op), side ? 1 : -1), -margin),
                  op->args[0]->type.shape, NULL);
}

static Value *fold_integers(Indices *x, Builder *b, const Op *op)
{
    Type type = op->results[0]->type;
    Range first = range_of_value(x, op->args[0]);
    bool strict = op->code == OP_LT;
    switch (op->code) {
    case OP_MIN:
    case OP_MAX:
        for (int side = 1; side >= 0; side--)
            if (exceeds(x, op, side, 0))
                return op->args[side == (op->code == OP_MAX)];
        return NULL;
    case OP_LT:
    case OP_LE:
        return exceeds(x, op, 1, strict)    ? ir_splat(b, type, true)
               : exceeds(x, op, 0, !strict) ? ir_splat(b, type, false)
                                            : NULL;
    case OP_MOD:
        return first.min >= 0 && exceeds(x, op, 1, 1) ? op->args[0] : NULL;
    case OP_ABS:
        return first.min >= 0 ? op->args[0] : NULL;
    default:
        return NULL;
    }
}

static Value *fold(Builder *b, Op *op, void *data)
{
    Indices *x = data;
    Bits bits;
    if (op->result_count != 1 || op->block_count || op_is(op, WRITES) ||
        ir_constant(op->results[0], &bits))
        return NULL;
    Range range = range_of_value(x, op->results[0]);
    if (range.min == range.max)
        return ir_splat(b, op->results[0]->type, (Bits)range.min);
    return op_is(op, ELEMENTWISE) && elem_is_integer(op->args[0]->type.elem)
               ? fold_integers(x, b, op)
               : NULL;
}

bool fold_ranges(Function *f, Indices *x)
{
    return ir_rewrite(f, fold, x);
}
