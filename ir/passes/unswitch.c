/* A tile that comes out of an `if` is in registers, so a product would have to put it back in
 * shared memory. Where a loop always takes the same side, as with a view that was chosen before it,
 * each side gets a loop of its own:
 *
 *     for { mma(a, if c { load u } else { load v }) }
 *     if c { for { mma(a, load u) } } else { for { mma(a, load v) } } */
#include "ir/passes/pass.h"

static bool yields_its_load(const Block *side)
{
    const Op *last = side->last->arg_count == 1 ? side->last->args[0]->op : NULL;
    if (!last || last->parent != side)
        return false;
    if (last->code == OP_IF)
        return yields_its_load(last->blocks[0]) && yields_its_load(last->blocks[1]);
    return last->code == OP_LOAD && last->access.shape.rank >= 2;
}

/* Leaves the condition before the loop. */
static Value *find_switch(Function *f, Op *loop)
{
    EACH_OP(op, loop->blocks[0])
        if (op->code == OP_IF && yields_its_load(op->blocks[0]) && yields_its_load(op->blocks[1]) &&
            block_contains(loop->blocks[0], OP_MMA) && hoist_invariant(f, loop, op->args[0], NULL))
            return op->args[0];
    return NULL;
}

static Value *unswitch(Builder *b, Op *loop, void *data)
{
    (void)data;
    Function *f = b->f;
    Value *condition = loop->code == OP_FOR && !loop->has_merge && !loop->is_parallel
                           ? find_switch(f, loop)
                           : NULL;
    if (!condition)
        return NULL;
    Op *choice = ir_op(b, OP_IF, &condition, 1, NULL, 0);
    for (int side = 0; side < 2; side++) {
        Builder inside = {.f = f, .block = ir_add_block(f, choice, NULL, 0), .loc = loop->loc};
        Value **copies = NEW_ARRAY(f->c, Value *, f->value_count);
        copies[condition->id] = ir_const(&inside, ELEM_BOOL, side == 0);
        const Op *copy = ir_clone_op(&inside, loop, copies);
        ir_yield(&inside, copy->results, copy->result_count);
    }
    for (int i = 0; i < loop->result_count; i++)
        ir_replace(b, loop->results[i], ir_add_result(f, choice, loop->results[i]->type));
    ir_remove(loop);
    return NULL;
}

bool unswitch_loops(Function *f)
{
    return ir_rewrite(f, unswitch, NULL);
}
