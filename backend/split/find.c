/* Finds the loop to split. It must have a `merge`, be parallel, or only add products to what it
 * carries. All that comes before it will run in every share, but for effects, which will run in the
 * first. Its own only effects may be blind adds. */
#include "backend/split/split.h"

enum { MAX_MERGED_BYTES = 1 << 18 };

typedef LIST(const Op *) Ops;

bool may_overlap(const Plan *plan, const Op *a, const Op *b)
{
    const ArrayFacts *arrays = plan->facts->arrays;
    return a->access.param == b->access.param ||
           !(arrays[a->access.param].noalias || arrays[b->access.param].noalias);
}

static bool is_plain_add(const Op *op, const int *uses)
{
    return op->code == OP_ATOMIC && op->access.atomic == ATOMIC_ADD && !op->access.ordered &&
           !uses[op->results[0]->id];
}

static bool observes(const Plan *plan, const Block *block, const Op *add, const int *uses)
{
    EACH_OP(op, block) {
        for (int i = 0; i < op->block_count; i++)
            if (observes(plan, op->blocks[i], add, uses))
                return true;
        if (!op_is(op, READS | WRITES) || exchange_of(plan, op) ||
            (is_plain_add(op, uses) && access_elem(plan, op) == access_elem(plan, add)))
            continue;
        if (may_overlap(plan, op, add) || (op->code == OP_ATOMIC && op->access.ordered))
            return true;
    }
    return false;
}

bool is_blind_add(const Plan *plan, const Op *op, const int *uses)
{
    return is_plain_add(op, uses) && !observes(plan, plan->f->body, op, uses);
}

Op *merge_of(const Op *loop)
{
    for (Op *op = loop->next; op && loop->has_merge; op = op->next)
        for (int i = 0; op->code == OP_MERGE && i < op->arg_count; i++)
            if (op->args[i]->op == loop)
                return op;
    return NULL;
}

/* ---- Sums of products ---- */

/* What a value in the loop is made of. */
typedef struct {
    const Value *sum; /* the carried value that it is, plus terms; else NULL */
    bool has_product;
} Makeup;

/* Whether the result is that operand plus something, or else is one of such operands. */
static bool passes_sum(const Op *op, int operand)
{
    switch (op->code) {
    case OP_ADD:
        return true;
    case OP_SUB:
        return operand == 0;
    case OP_FMA:
    case OP_MMA:
        return operand == 2;
    case OP_SELECT:
        return operand > 0;
    default:
        return false;
    }
}

static bool follow_sums(Makeup *made, const Block *block);

static bool follow_control(Makeup *made, const Op *op)
{
    Value *carried[4];
    for (int i = 0; i < op->arg_count - (is_loop(op) ? op->result_count : 0); i++)
        if (made[op->args[i]->id].sum)
            return false;
    for (int i = 0; is_loop(op) && i < op->result_count; i++) {
        carried_values(op, i, carried);
        made[carried[3]->id] = made[carried[2]->id];
    }
    for (int i = 0; i < op->block_count; i++)
        if (!follow_sums(made, op->blocks[i]))
            return false;
    for (int i = 0; i < op->result_count; i++) {
        carried_values(op, i, carried);
        Makeup one = made[carried[1]->id], other = made[carried[2]->id];
        if (one.sum != other.sum)
            return false;
        made[carried[0]->id] = (Makeup){one.sum, one.has_product || other.has_product};
    }
    return true;
}

static bool follow_sums(Makeup *made, const Block *block)
{
    for (const Op *op = block->first; op != block->last; op = op->next) {
        if (op->code == OP_IF || is_loop(op)) {
            if (!follow_control(made, op))
                return false;
            continue;
        }
        Makeup result = {.has_product = op->code == OP_MMA};
        for (int i = 0; i < op->arg_count; i++) {
            Makeup operand = op->args[i] ? made[op->args[i]->id] : (Makeup){0};
            bool is_other_side = op->code == OP_SELECT && i == 2;
            if (is_other_side ? operand.sum != result.sum
                              : operand.sum && (result.sum || !passes_sum(op, i)))
                return false;
            result.sum = result.sum ? result.sum : operand.sum;
            result.has_product |= operand.has_product;
        }
        for (int i = 0; i < op->result_count; i++)
            made[op->results[i]->id] = result;
    }
    return true;
}

static bool only_adds_products(const Plan *plan, const Op *loop)
{
    const Block *body = loop->blocks[0];
    Makeup *made = NEW_ARRAY(plan->c, Makeup, plan->f->value_count);
    for (int i = 1; i < body->param_count; i++)
        made[body->params[i]->id].sum = body->params[i];
    if (!follow_sums(made, body))
        return false;
    for (int i = 0; i < loop->result_count; i++) {
        Makeup next = made[body->last->args[i]->id];
        if (next.sum != body->params[i + 1] || !next.has_product)
            return false;
    }
    return loop->result_count > 0;
}

/* ---- What else a split asks of the kernel ---- */

/* Lists the accesses and reports up to `end`. */
static void list_effects(Context *c, const Block *block, const Op *end, Ops *ops)
{
    for (const Op *op = block->first; op && op != end; op = op->next) {
        if (op_is(op, READS | WRITES | REPORTS))
            PUSH(c, *ops, op);
        for (int i = 0; i < op->block_count; i++)
            list_effects(c, op->blocks[i], end, ops);
    }
}

static const char *why_not_repeatable(const Plan *plan, const Op *loop, const Op *end,
                                      const int *uses)
{
    Ops ops = {0};
    const Op *writes[MAX_PARAMS] = {0};
    list_effects(plan->c, plan->f->body, end, &ops);
    for (int i = 0; i < ops.count; i++) {
        const Op *op = ops.items[i];
        /* What a loop with a `merge` adds may depend on variables that each share starts afresh. */
        if (is_inside(op, loop) && (op_is(op, WRITES) || op->code == OP_PRINT) &&
            (loop->has_merge || !is_blind_add(plan, op, uses)))
            return "the loop has effects, whose order would change";
        if (op->code == OP_ATOMIC && (op->access.ordered || uses[op->results[0]->id]))
            return "every share would need the outcome of an atomic before the loop";
        if (op_is(op, WRITES))
            writes[op->access.param] = op;
    }
    for (int i = 0; i < ops.count; i++)
        for (int param = 0; ops.items[i]->code == OP_LOAD && param < MAX_PARAMS; param++)
            if (writes[param] && may_overlap(plan, ops.items[i], writes[param]))
                return "every share would read an array that is written before the loop";
    return NULL;
}

static const char *why_not_merged(const Plan *plan, const Op *loop, const Op *merge,
                                  const int *uses)
{
    Value *const *values = merge ? merge->args : loop->results;
    int count = merge ? merge->arg_count : loop->result_count, other_uses = 0, bytes = 0;
    bool is_reordered = !merge && !(loop->is_parallel && count);
    if (is_reordered && !only_adds_products(plan, loop))
        return "the loop does more than add products, and has no `merge`";
    if (is_reordered && plan->options->strict_fp && !plan->f->hints.split)
        return "sums keep their order under --strict-fp";
    if (count > MAX_MERGED || plan->f->signature->param_count + 2 * count + 1 >= MAX_PARAMS)
        return "the loop carries too many values";
    for (int i = 0; i < loop->result_count; i++)
        other_uses += uses[loop->results[i]->id];
    for (int i = 0; i < count; i++) {
        other_uses -= values[i]->op == loop;
        if (values[i]->type.shape.rank == MAX_RANK)
            return "the loop carries a tile of the highest rank";
        bytes += shape_size(values[i]->type.shape) * elem_size(values[i]->type.elem);
    }
    if (bytes > MAX_MERGED_BYTES)
        return "the loop carries too many bytes";
    return merge && other_uses ? "a variable of the loop is read before its `merge`" : NULL;
}

/* More iterations than a range of such a step has could never be run. */
static bool has_plain_step(const Op *loop, const Range *ranges)
{
    enum { MAX_STEP = 1 << 24 };
    Range step = ranges[loop->args[2]->id];
    bool is_bounded = is_narrow(ranges[loop->args[0]->id]) && is_narrow(ranges[loop->args[1]->id]);
    return (step.min > 0 || step.max < 0) &&
           (is_bounded || (step.min >= -MAX_STEP && step.max <= MAX_STEP));
}

static const char *why_not_split(const Plan *plan, const Op *loop, const Range *ranges,
                                 const int *uses)
{
    if (loop->code != OP_FOR || !has_plain_step(loop, ranges))
        return "the loop's iterations cannot be counted beforehand";
    for (const Op *owner = loop->parent->owner; owner; owner = owner->parent->owner)
        if (owner->result_count || owner->next->code != OP_YIELD)
            return "the loop is in a branch, and work follows that";
    const Op *merge = merge_of(loop);
    const char *why = why_not_merged(plan, loop, merge, uses);
    return why || loop->is_parallel
               ? why
               : why_not_repeatable(plan, loop, (merge ? merge : loop)->next, uses);
}

/* ---- The choice ---- */

typedef struct {
    Plan *plan;
    const Range *ranges;
    const int *uses;
    Op *best;
} Search;

static double most_trips(const Op *loop, const Range *ranges)
{
    Range start = ranges[loop->args[0]->id], stop = ranges[loop->args[1]->id];
    Range step = ranges[loop->args[2]->id];
    return step.min > 0 ? ((double)stop.max - (double)start.min) / (double)step.min
                        : ((double)stop.min - (double)start.max) / (double)step.max;
}

/* Of the outermost loops, takes the first of those that may be longest. */
static void search_block(Search *s, const Block *block)
{
    EACH_OP(op, block) {
        for (int i = 0; op->code == OP_IF && i < op->block_count; i++)
            search_block(s, op->blocks[i]);
        if (!is_loop(op))
            continue;
        const char *why = why_not_split(s->plan, op, s->ranges, s->uses);
        if (why)
            s->plan->split.why_not = why;
        else if (!s->best || most_trips(op, s->ranges) > most_trips(s->best, s->ranges))
            s->best = op;
    }
}

Op *find_loop_to_split(Plan *plan, const Range *ranges)
{
    Search s = {plan, ranges, ir_count_uses(plan->f), NULL};
    plan->split.why_not = "the kernel has no loop";
    if (plan->options->reproducible)
        plan->split.why_not = "sums keep their order under --reproducible";
    else if (!is_enabled(plan, OPT_SPLIT_LOOPS))
        plan->split.why_not = "splitting is switched off";
    else
        search_block(&s, plan->f->body);
    if (s.best)
        plan->split.why_not = NULL;
    return s.best;
}
