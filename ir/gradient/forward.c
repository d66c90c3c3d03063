/* Makes a kernel ready to be differentiated. Afterwards it reads only arrays that it does not
 * write, writes only those whose gradients are given, and has no reports, `merge` or inline PTX. A
 * product along an axis has a block, as a user's reduction has, and no such block has a branch. */
#include "ir/gradient/derive.h"

#include "ir/passes.h"

static const Op *common_loop(const Op *a, const Op *b)
{
    for (const Op *owner = a->parent->owner; owner; owner = owner->parent->owner)
        if (owner->code != OP_IF && block_encloses(owner->blocks[0], b->parent))
            return owner;
    return NULL;
}

static bool have_one_place(const Op *a, const Op *b)
{
    for (int axis = 0; axis < a->access.rank; axis++)
        if (AXIS_ARG(a, axis, AXIS_START) != AXIS_ARG(b, axis, AXIS_START) ||
            AXIS_ARG(a, axis, AXIS_INDEX) != AXIS_ARG(b, axis, AXIS_INDEX))
            return false;
    return shape_equal(a->access.shape, b->access.shape);
}

/* A loop may load a place and then store it, since each iteration's store must have its own. */
static bool may_see(const Op *load, const Op *write)
{
    return op_is(write, WRITES) && write->access.param == load->access.param &&
           (write->position < load->position ||
            (common_loop(load, write) &&
             (write->code != OP_STORE || !have_one_place(load, write))));
}

static void check_reads(Function *f)
{
    OpList accesses = list_ops(f, READS | WRITES);
    const int *uses = ir_count_uses(f);
    for (int i = 0; i < accesses.count; i++) {
        const Op *op = accesses.items[i];
        const Param *array = &f->signature->params[op->access.param];
        if (op->code == OP_ATOMIC && uses[op->results[0]->id])
            cannot_derive(f->c, op->loc, "the result of an atomic is used, and cannot be had again",
                          "store it in a kernel of its own, and take it as an input");
        if (op->code != OP_LOAD || array->kind == PARAM_IN)
            continue;
        bool is_written = array->kind == PARAM_OUT;
        for (int j = 0; j < accesses.count && !is_written; j++)
            is_written = may_see(op, accesses.items[j]);
        if (is_written)
            cannot_derive(
                f->c, op->loc,
                format_string(f->c, "`%s` is read where it may have been written", array->name),
                "keep the value in a `let` or a `var`, or work it out again");
    }
}

/* For an array that the gradient does not have. */
static Value *test_bounds(Builder *b, const Op *op)
{
    Value *all = ir_splat(b, op->results[0]->type, true);
    for (int axis = 0; axis < op->access.rank; axis++)
        all = conjoin(
            b, all,
            lies_between(b, op, axis, AXIS_ARG(op, axis, AXIS_LOW), AXIS_ARG(op, axis, AXIS_HIGH)));
    return all;
}

static Value *renumber_access(Builder *b, Op *op, const GradientParams *params)
{
    int input = params->inputs[op->access.param], seed = params->seeds[op->access.param];
    int param = op_is(op, WRITES) || input == NO_PARAM ? seed : input;
    if (param != NO_PARAM && !b->f->signature->params[param].absent)
        op->access.param = param;
    else if (op->code == OP_INSIDE)
        return test_bounds(b, op);
    else
        ir_remove(op);
    return NULL;
}

static void spell_out_product(Builder *b, Op *op)
{
    Builder inside = open_block(b, op);
    Type scalar = {.elem = op->args[0]->type.elem};
    Value *earlier = ir_add_param(b->f, inside.block, scalar);
    Value *product = ir_binary(&inside, OP_MUL, earlier, ir_add_param(b->f, inside.block, scalar));
    ir_yield(&inside, &product, 1);
}

static bool is_in_combiner(const Op *op)
{
    const Op *owner = op->parent->owner;
    return owner && (owner->code == OP_REDUCE || owner->code == OP_SCAN);
}

/* The sides' ops are offered next, and then the selects. */
static void run_both_sides(Builder *b, Op *op)
{
    Builder after = ir_builder_before(b->f, op->next);
    for (int side = 0; side < 2; side++)
        while (op->blocks[side]->first != op->blocks[side]->last)
            ir_move(&after, op->blocks[side]->first);
    for (int i = 0; i < op->result_count; i++) {
        Value *args[] = {op->args[0], op->blocks[0]->last->args[i], op->blocks[1]->last->args[i]};
        ir_replace(b, op->results[i],
                   ir_op(&after, OP_SELECT, args, 3, &args[1]->type, 1)->results[0]);
    }
    ir_remove(op);
}

static Value *prepare_op(Builder *b, Op *op, void *data)
{
    const GradientParams *params = data;
    if (op_is(op, ACCESSES))
        return renumber_access(b, op, params);
    if (op->code == OP_PTX)
        return op->args[op->arg_count - 1];
    if (op->code == OP_SCALAR)
        op->index = params->inputs[op->index];
    if (op->code == OP_FOR)
        op->has_merge = false;
    for (int i = 0; op->code == OP_MERGE && i < op->result_count; i++)
        ir_replace(b, op->results[i], op->args[i]);
    if (op->code == OP_MERGE || op_is(op, REPORTS))
        ir_remove(op);
    if ((op->code == OP_REDUCE || op->code == OP_SCAN) && !op->block_count && op->combine == OP_MUL)
        spell_out_product(b, op);
    if (op->code == OP_IF && is_in_combiner(op))
        run_both_sides(b, op);
    return NULL;
}

/* ---- The grid ---- */

typedef struct {
    const Value *bid, *divisor;
    Value *quotient, *remainder, *whole;
} Unfolding;

static bool divides_bid(const Op *op)
{
    return (op->code == OP_FLOORDIV || op->code == OP_MOD) && defined_by(op->args[0], OP_BID);
}

static Value *unfold_op(Builder *b, Op *op, void *data)
{
    const Unfolding *u = data;
    if (op->code == OP_BID && op->results[0] != u->quotient && op->axis == u->quotient->op->axis)
        return ir_i64(b, 0);
    if (op->result_count && op->results[0] == u->bid)
        return u->whole;
    if ((op->code != OP_FLOORDIV && op->code != OP_MOD) || op->args[0] != u->whole ||
        op->args[1] != u->divisor)
        return NULL;
    return op->code == OP_MOD ? u->remainder : u->quotient;
}

/* A grid of a * b blocks that takes `bid // b` and `bid % b` gets an axis for each, since an array
 * may depend on just one of them. The quotient's is `spare`, which had one block. */
static void unfold_grid(Function *f, int spare)
{
    Survey s = survey_function(f);
    OpList ops = list_ops(f, ELEMENTWISE);
    for (int i = 0; i < ops.count; i++) {
        const Op *op = ops.items[i];
        int axis = divides_bid(op) && is_term(&s, op->args[1]) ? op->args[0]->op->axis : -1;
        Value *rest = axis < 0 ? NULL : cofactor(f->grid[axis], op->args[1]);
        if (!rest || !is_proved(&s, ir_i64(&s.top, 0), 0, op->args[1]))
            continue;
        Unfolding u = {op->args[0], op->args[1], ir_leaf(&s.top, OP_BID, ELEM_I64, spare),
                       .remainder = ir_leaf(&s.top, OP_BID, ELEM_I64, axis)};
        u.whole = ir_binary(&s.top, OP_ADD, ir_binary(&s.top, OP_MUL, u.quotient, op->args[1]),
                            u.remainder);
        f->grid[axis] = op->args[1];
        f->grid[spare] = rest;
        ir_rewrite(f, unfold_op, &u);
        return;
    }
}

/* That a block's own row is in bounds follows from the grid, which is about to become a loop. So
 * such an axis is taken out of each test now. */
static void settle_bounds(Function *f)
{
    Survey s = survey_function(f);
    OpList ops = list_ops(f, ACCESSES);
    for (int i = 0; i < ops.count; i++) {
        Op *op = ops.items[i];
        for (int axis = 0; op->code == OP_INSIDE && axis < op->access.rank; axis++) {
            Value **parts = &AXIS_ARG(op, axis, 0);
            if (op->access.tile_axis[axis] >= 0 || parts[AXIS_INDEX] ||
                !is_proved(&s, parts[AXIS_LOW], 0, parts[AXIS_START]) ||
                !is_proved(&s, parts[AXIS_START], 1, parts[AXIS_HIGH]))
                continue;
            parts[AXIS_START] = parts[AXIS_LOW] = ir_i64(&s.top, 0);
            parts[AXIS_HIGH] = parts[AXIS_EXTENT] = ir_i64(&s.top, 1);
        }
    }
}

void prepare_forward(Function *f, const Signature *signature, const GradientParams *params)
{
    for (int i = 0; i < f->signature->param_count; i++)
        if (f->signature->params[i].list)
            cannot_derive(
                f->c, f->loc,
                format_string(f->c, "`%s` is a list of arrays", f->signature->params[i].name),
                "take one array, and launch the gradient for each member");
    expand_scales(f, NULL);
    tidy(f);
    check_reads(f);
    f->signature = signature;
    ir_rewrite(f, prepare_op, (void *)params);
    tidy(f);
    for (int axis = 0; axis < COUNT_OF(f->grid); axis++)
        if (is_known(f->grid[axis], 1))
            unfold_grid(f, axis);
    settle_bounds(f);
    ir_verify(f, "preparing for a gradient");
}
