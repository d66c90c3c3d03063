/* A kernel with products has too few warps to hide a load's latency. If the producer does not take
 * a small load in a product's loop, such as a scale or a column of gates, each iteration loads what
 * the next one needs, and the loop carries it:
 *
 *     for i { g = load x[i]; ... }     becomes     for i (g = load x[start]) { ...; yield load
 * x[next] }
 *
 * The last iteration loads its own again, so whatever was proved of the position still holds. */
#include "backend/gpu/gpu.h"

enum { MAX_ELEMENTS = 512, MAX_CHAIN = 48 };

/* Whether the loop's counter, and what it does not change, are all that the op needs. */
static bool follows_counter(const Op *loop, const Op *op, int *budget)
{
    for (int i = 0; i < op->arg_count; i++) {
        const Value *arg = op->args[i];
        if (!arg || arg->block != loop->blocks[0] || arg == loop->blocks[0]->params[0])
            continue;
        if (!arg->op || --*budget < 0 || !(is_pointwise(arg->op) || !arg->op->arg_count) ||
            !follows_counter(loop, arg->op, budget))
            return false;
    }
    return true;
}

/* The op again, with all that the loop works out for it, for the counter that is in `copies`. */
static Op *copy_for(Plan *plan, Builder *b, const Op *op, Value **copies)
{
    for (int i = 0; i < op->arg_count; i++)
        if (op->args[i] && op->args[i]->block == op->parent && !copies[op->args[i]->id])
            copy_for(plan, b, op->args[i]->op, copies);
    Op *copy = ir_clone_op(b, op, copies);
    *new_place(plan, copy->results[0]) = *place(plan, op->results[0]);
    return copy;
}

static Op *load_at(Plan *plan, Builder *b, const Op *load, Value *counter)
{
    Value **copies = NEW_ARRAY(plan->c, Value *, plan->f->value_count);
    copies[load->parent->params[0]->id] = counter;
    return copy_for(plan, b, load, copies);
}

/* The counter's next value, or its own in the last iteration. */
static Value *next_counter(Plan *plan, Builder *b, const Op *loop)
{
    Value *counter = loop->blocks[0]->params[0];
    Range range = place(plan, counter)->range, step = place(plan, loop->args[2])->range;
    Value *next = ir_binary(b, OP_ADD, counter, loop->args[2]);
    Value *chosen =
        ir_ternary(b, OP_SELECT, ir_binary(b, OP_LT, next, loop->args[1]), next, counter);
    new_place(plan, chosen)->range = range;
    place(plan, next)->range = (Range){range.min, range.max + step.max, 0};
    return chosen;
}

static void prefetch(Plan *plan, Op *load)
{
    Function *f = plan->f;
    Block *body = load->parent;
    Op *loop = body->owner;
    Value *tile = load->results[0];

    Builder b = ir_builder_before(f, loop);
    b.loc = load->loc;
    Value *runs = ir_binary(&b, OP_LT, loop->args[0], loop->args[1]);
    runs = ir_broadcast(&b, runs, tile->type.shape);
    Op *first = load_at(plan, &b, load, loop->args[0]);
    b.before = first;
    first->args[ARG_MASK] =
        first->args[ARG_MASK] ? ir_binary(&b, OP_AND, first->args[ARG_MASK], runs) : runs;

    b = ir_builder_before(f, load);
    Op *next = load_at(plan, &b, load, next_counter(plan, &b, loop));
    ir_add_arg(f, loop, first->results[0]);
    ir_add_arg(f, body->last, next->results[0]);
    Value *carried[] = {ir_add_param(f, body, tile->type), ir_add_result(f, loop, tile->type)};
    for (int i = 0; i < COUNT_OF(carried); i++)
        new_place(plan, carried[i])->range = place(plan, tile)->range;
    place(plan, tile)->replacement = carried[0];
    place(plan, next->results[0])->note = place(plan, first->results[0])->note = NULL;
    place(plan, next->results[0])->is_ahead = true;
    ir_remove(load);
}

static bool can_prefetch(const Plan *plan, const Op *load)
{
    const Op *loop = load->parent->owner;
    if (!loop || loop->code != OP_FOR || place(plan, load->results[0])->load ||
        shape_size(load->access.shape) > MAX_ELEMENTS || !access_is_stable(plan, load) ||
        exchange_of(plan, load) || place(plan, load->results[0])->guides_producer)
        return false;
    Range stop = place(plan, loop->args[1])->range, step = place(plan, loop->args[2])->range;
    return step.min > 0 && stop.max <= INT64_MAX - step.max &&
           block_contains(load->parent, OP_MMA) && follows_counter(loop, load, &(int){MAX_CHAIN});
}

void prefetch_loads(Plan *plan)
{
    if (!plan->has_products || !is_enabled(plan, OPT_PREFETCHING))
        return;
    LIST(Op *) loads = {0};
    EACH_PLANNED(op, plan)
        if (op->code == OP_LOAD && can_prefetch(plan, op))
            PUSH(plan->c, loads, op);
    for (int i = 0; i < loads.count; i++)
        prefetch(plan, loads.items[i]);
    EACH_PLANNED(op, plan)
        replace_operands(plan, op);
}
