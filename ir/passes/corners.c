/* In a loop over tiles, a mask of positions is all true in most iterations: only the last tile is
 * ragged, and only a few lie on a diagonal. Beside a product, where there are many elements a
 * thread, one test of a corner saves two instructions for each of them:
 *
 *     where(j + arange(128) < n, scores, -inf)
 *
 * becomes
 *
 *     if j + 127 < n { yield scores } else { yield where(j + arange(128) < n, scores, -inf) }
 */
#include "ir/passes/pass.h"

enum { LEAST_ELEMENTS = 64 * 64, MAX_TESTED = 16 };

/* Its value at the corner of the tile where it is least. */
static Affine least_corner(const Affine *a, Shape shape)
{
    Affine corner = affine_base(*a);
    for (int axis = 0; axis < shape.rank; axis++)
        if (a->steps[axis] < 0)
            corner = affine_add(corner, shape.dims[axis] - 1, (Affine){.constant = a->steps[axis]});
    return corner;
}

static bool changes_in(const Block *body, const Affine *a)
{
    for (int i = 0; i < a->count; i++)
        if (block_encloses(body, a->summands[i].atom->block))
            return true;
    return false;
}

typedef struct {
    Indices *x;
    Builder *b;
    bool changes; /* from one iteration to the next */
    int budget;
} Tester;

static Value *test_corners(Tester *t, Value *mask, bool negated)
{
    Conditions tests = {0};
    Affine corners[MAX_CONDITIONS];
    Builder *b = t->b;
    if (!add_mask_conditions(t->x, &tests, mask, negated))
        return NULL;
    for (int i = 0; i < tests.count; i++) {
        corners[i] = least_corner(tests.items[i], mask->type.shape);
        if (corners[i].unknown || !affine_fits(t->x, &corners[i], (Shape){0}, ELEM_I64))
            return NULL;
    }
    Value *all = ir_const(b, ELEM_BOOL, true);
    for (int i = 0; i < tests.count; i++) {
        t->changes |= changes_in(b->block, &corners[i]);
        all =
            ir_binary(b, OP_AND, all, ir_binary(b, OP_LE, ir_i64(b, 0), ir_affine(b, &corners[i])));
    }
    return all;
}

/* A scalar that holds only if the mask, or its negation, is true everywhere; NULL if there is none.
 * A mask may be switched on by a scalar, as in `not causal or i >= j`. */
static Value *test_mask(Tester *t, Value *mask, bool negated)
{
    const Op *op = mask->op;
    if (!mask->type.shape.rank)
        return negated ? ir_unary(t->b, OP_NOT, mask) : mask;
    Value *all = test_corners(t, mask, negated);
    if (all || !op || --t->budget < 0)
        return all;
    if (op->code == OP_NOT || op->code == OP_BROADCAST || op->code == OP_RESHAPE ||
        op->code == OP_PERMUTE)
        return test_mask(t, op->args[0], negated != (op->code == OP_NOT));
    if (op->code != OP_AND && op->code != OP_OR && op->code != OP_SELECT)
        return NULL;
    Value *one = test_mask(t, op->args[op->arg_count - 2], negated);
    Value *other = one ? test_mask(t, op->args[op->arg_count - 1], negated) : NULL;
    if (!other || op->code != OP_SELECT)
        return other ? ir_binary(t->b, (op->code == OP_AND) != negated ? OP_AND : OP_OR, one, other)
                     : NULL;
    const Op *flag = defined_by(op->args[0], OP_BROADCAST);
    return flag && !flag->args[0]->type.shape.rank
               ? ir_ternary(t->b, OP_SELECT, flag->args[0], one, other)
               : NULL;
}

/* The work on the mask goes into the branch too, unless something else needs it. */
static void take_along(Builder *inside, const Value *value, const int *uses, int count)
{
    Op *op = value->op;
    if (!op || value->id >= count || uses[value->id] != 1 || !value->type.shape.rank ||
        op->parent != inside->block->owner->parent ||
        !(op_is(op, ELEMENTWISE) || is_rearrangement(op)))
        return;
    for (int i = 0; i < op->arg_count; i++)
        take_along(inside, op->args[i], uses, count);
    ir_move(inside, op);
}

typedef struct {
    Indices *x;
    const int *uses;
    int count;
} Pass;

static Value *branch_round_mask(Builder *b, Op *op, void *data)
{
    const Pass *pass = data;
    const Op *loop = op->parent->owner;
    if (op->code != OP_SELECT || !loop || (loop->code != OP_FOR && loop->code != OP_WHILE) ||
        !elem_is_wide_float(op->results[0]->type.elem) ||
        shape_size(op->results[0]->type.shape) < LEAST_ELEMENTS)
        return NULL;
    bool negated = ir_constant(op->args[1], &(Bits){0});
    if (negated == ir_constant(op->args[2], &(Bits){0}) || !block_contains(op->parent, OP_MMA))
        return NULL;
    Tester tester = {pass->x, b, .budget = MAX_TESTED};
    Value *all = test_mask(&tester, op->args[0], negated);
    if (!all || !tester.changes)
        return NULL;
    Op *branch = ir_op(b, OP_IF, &all, 1, &op->results[0]->type, 1);
    Builder inside = {.f = b->f, .block = ir_add_block(b->f, branch, NULL, 0), .loc = b->loc};
    ir_yield(&inside, &op->args[1 + negated], 1);
    inside.block = ir_add_block(b->f, branch, NULL, 0);
    take_along(&inside, op->args[0], pass->uses, pass->count);
    Value *masked = ir_ternary(&inside, OP_SELECT, op->args[0], op->args[1], op->args[2]);
    ir_yield(&inside, &masked, 1);
    return branch->results[0];
}

bool branch_round_masks(Function *f, Indices *x)
{
    return block_contains(f->body, OP_MMA) &&
           ir_rewrite(f, branch_round_mask, &(Pass){x, ir_count_uses(f), f->value_count});
}
