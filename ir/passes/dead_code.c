/* Mark and sweep. Writes, reports and the grid are the roots. Each carried value and each result of
 * a branch lives or dies alone, so a variable that only feeds itself round a loop goes too. */
#include "ir/passes/pass.h"

typedef struct {
    bool *live;    /* by id */
    int *position; /* by id: which result, or which carried value */
    Value **pending;
    int pending_count;
    bool changed;
} Liveness;

static bool is_control(const Op *op)
{
    return op->code == OP_IF || op->code == OP_FOR || op->code == OP_WHILE;
}

/* In a control op's lists, the values that match its results come last. */
static Value **tail(Value **list, int count, const Op *op)
{
    return list + count - op->result_count;
}

static void mark(Liveness *l, Value *const *values, int count)
{
    for (int i = 0; i < count; i++) {
        if (values[i] && !l->live[values[i]->id]) {
            l->live[values[i]->id] = true;
            l->pending[l->pending_count++] = values[i];
        }
    }
}

/* What decides whether, and how often, the op's blocks run. */
static void mark_conditions(Liveness *l, const Op *op)
{
    mark(l, op->args, op->code == OP_FOR ? 3 : 1);
    if (op->code == OP_WHILE)
        mark(l, op->blocks[0]->last->args, 1);
}

static bool mark_roots(Liveness *l, const Block *block)
{
    bool has_effect = false;
    for (int i = 0; i < block->param_count; i++)
        l->position[block->params[i]->id] = i - (block->owner->code == OP_FOR);
    EACH_OP(op, block) {
        for (int i = 0; i < op->result_count; i++)
            l->position[op->results[i]->id] = i;
        bool effect_inside = false;
        for (int i = 0; i < op->block_count; i++)
            effect_inside |= mark_roots(l, op->blocks[i]);
        if (effect_inside && is_control(op))
            mark_conditions(l, op);
        if (op_is(op, EFFECTS))
            mark(l, op->args, op->arg_count);
        has_effect |= effect_inside || op_is(op, EFFECTS);
    }
    return has_effect;
}

static void mark_sources(Liveness *l, const Value *value)
{
    const Op *op = value->op ? value->op : value->block->owner;
    int position = l->position[value->id];
    if (!is_control(op)) {
        mark(l, op->args, op->arg_count);
        mark(l, op->results, op->result_count);
        if (op->block_count)
            mark(l, op->blocks[0]->last->args, op->result_count);
        return;
    }
    mark_conditions(l, op);
    if (position < 0)
        return;
    mark(l, op->results + position, 1);
    if (op->code != OP_IF)
        mark(l, tail(op->args, op->arg_count, op) + position, 1);
    for (int i = 0; i < op->block_count; i++) {
        const Op *yield = op->blocks[i]->last;
        mark(l, tail(yield->args, yield->arg_count, op) + position, 1);
    }
}

static void compact(Liveness *l, const Op *op, Value **list, int *count)
{
    int first = *count - op->result_count;
    int kept = first;
    for (int i = 0; i < op->result_count; i++)
        if (l->live[op->results[i]->id])
            list[kept++] = list[first + i];
    l->changed |= kept != *count;
    *count = kept;
}

static void drop_dead_results(Liveness *l, Op *op)
{
    for (int i = 0; i < op->block_count; i++)
        compact(l, op, op->blocks[i]->last->args, &op->blocks[i]->last->arg_count);
    if (op->code != OP_IF) {
        compact(l, op, op->args, &op->arg_count);
        compact(l, op, op->blocks[0]->params, &op->blocks[0]->param_count);
    }
    compact(l, op, op->results, &op->result_count);
}

/* Tells whether the block has an effect. */
static bool sweep(Liveness *l, Block *block)
{
    bool has_effect = false;
    for (Op *op = block->first; op != block->last; op = op->next) {
        bool effect = op_is(op, EFFECTS);
        for (int i = 0; i < op->block_count; i++)
            effect |= sweep(l, op->blocks[i]);
        if (is_control(op))
            drop_dead_results(l, op);
        if (!effect && !(op->result_count && l->live[op->results[0]->id])) {
            ir_remove(op);
            l->changed = true;
        }
        has_effect |= effect;
    }
    return has_effect;
}

bool remove_dead_code(Function *f)
{
    Arena start = f->c->arena;
    Liveness l = {.live = NEW_ARRAY(f->c, bool, f->value_count),
                  .position = NEW_ARRAY(f->c, int, f->value_count),
                  .pending = NEW_ARRAY(f->c, Value *, f->value_count)};
    mark(&l, f->grid, COUNT_OF(f->grid));
    mark_roots(&l, f->body);
    while (l.pending_count)
        mark_sources(&l, l.pending[--l.pending_count]);
    sweep(&l, f->body);
    arena_rewind(&f->c->arena, start);
    return l.changed;
}
