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

/* Whether a tile that was wrapped or clamped is therefore never above `most`, which is uniform. */
static bool is_kept_below(Indices *x, Value *tile, const Affine *most, const Conditions *given,
                          int depth)
{
    if (!given)
        tile = look_through(x->f->c, tile, &(const Path *){NULL});
    const Op *op = tile->op;
    Form form = exact_form(x, tile);
    if (!form.affine.unknown && !form.provisos.count)
        return proves(x, affine_add(*most, -1, form.affine), tile->type.shape, given);
    if (!op || !depth || !op_is(op, ELEMENTWISE) ||
        op->args[op->arg_count - 1]->type.elem == ELEM_U64)
        return false;
    Affine divisor = affine_plus(*most, 1);
    Conditions chosen[2] = {0};
    switch (op->code) {
    case OP_CONVERT:
        return tile->type.elem == ELEM_I64 && elem_is_integer(op->args[0]->type.elem) &&
               is_kept_below(x, op->args[0], most, given, depth - 1);
    case OP_MIN:
        return is_kept_below(x, op->args[1], most, given, depth - 1) ||
               is_kept_below(x, op->args[0], most, given, depth - 1);
    case OP_MOD:
        return range_of_value(x, op->args[1]).min > 0 &&
               is_kept_below(x, op->args[1], &divisor, given, depth - 1);
    case OP_SELECT:
        for (int side = 0; side < 2; side++) {
            add_mask_conditions(x, &chosen[side], op->args[0], side);
            if (!is_kept_below(x, op->args[1 + side], most, &chosen[side], depth - 1))
                return false;
        }
        return true;
    default:
        return false;
    }
}

static bool always_holds(Indices *x, const Op *op)
{
    enum { CLAMPS_DEEP = 3 };
    bool strict = op->code == OP_LT;
    if (exceeds(x, op, 1, strict))
        return true;
    Form limit = exact_form(x, op->args[1]);
    Affine most = affine_plus(limit.affine, -strict);
    return form_of(x, op->args[0])->provisos.count && !most.unknown && !limit.provisos.count &&
           !affine_varies(&most) && is_kept_below(x, op->args[0], &most, NULL, CLAMPS_DEEP);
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
        return always_holds(x, op)          ? ir_splat(b, type, true)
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
