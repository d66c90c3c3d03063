/* A `break` at the top of a loop leaves all the rest of the body in a branch, which hinders every
 * later pass. Its test can as well be the loop's own, made at the end of the iteration before:
 *
 *     while (enter) { r = if c(j) { ...; yield true } else { yield false };  yield r and more }
 *
 * becomes
 *
 *     while (enter and c(start)) { ...;  yield more and c(next) }
 */
#include "ir/passes/pass.h"

enum { MAX_TEST = 32 }; /* ops */

typedef struct {
    Op *loop, *branch;
    int idle; /* the side that does nothing */
} Guard;

/* What a value of the body is if the idle side is taken. */
static const Value *when_idle(const Guard *g, const Value *value)
{
    for (int i = 0; i < g->branch->result_count; i++)
        if (g->branch->results[i] == value)
            return g->branch->blocks[g->idle]->last->args[i];
    return value;
}

static bool is_false_when_idle(const Guard *g, const Value *value, int *budget)
{
    const Value *test = g->branch->args[0];
    Bits bits;
    value = when_idle(g, value);
    if (ir_constant(value, &bits))
        return !bits;
    if (defined_by(value, OP_AND) && --*budget > 0)
        return is_false_when_idle(g, value->op->args[0], budget) ||
               is_false_when_idle(g, value->op->args[1], budget);
    return g->idle ? value == test : defined_by(value, OP_NOT) && value->op->args[0] == test;
}

static bool is_short(const Block *body, const Value *value, int *budget)
{
    const Op *op = value && value->block == body ? value->op : NULL;
    if (op && (--*budget < 0 || value->type.shape.rank))
        return false;
    for (int i = 0; op && i < op->arg_count; i++)
        if (!is_short(body, op->args[i], budget))
            return false;
    return true;
}

/* Whether an iteration that takes the idle side is the last, and might as well not have run. */
static bool find_guard(Guard *g, const int *uses)
{
    const Block *body = g->loop->blocks[0];
    EACH_OP(op, body) {
        if (op_is(op, EFFECTS) || (op->block_count && (g->branch || op->code != OP_IF)))
            return false;
        g->branch = op->block_count ? op : g->branch;
    }
    if (!g->branch)
        return false;
    g->idle = g->branch->blocks[1]->first == g->branch->blocks[1]->last;
    for (int i = 0; i < g->loop->result_count; i++)
        if (uses[g->loop->results[i]->id] &&
            when_idle(g, body->last->args[1 + i]) != body->params[i])
            return false;
    return g->branch->blocks[g->idle]->first == g->branch->blocks[g->idle]->last &&
           is_false_when_idle(g, body->last->args[0], &(int){MAX_TEST}) &&
           is_short(body, g->branch->args[0], &(int){MAX_TEST});
}

static Value *copy_value(Builder *b, const Block *body, Value *value, Value **copies)
{
    if (!value || value->block != body)
        return value;
    for (int i = 0; !copies[value->id] && i < value->op->arg_count; i++)
        copy_value(b, body, value->op->args[i], copies);
    if (!copies[value->id])
        ir_clone_op(b, value->op, copies);
    return copies[value->id];
}

/* `op` is the loop or its yield: either has a condition, and then the next values of the carried.
 */
static void test_ahead(Function *f, const Guard *g, Op *op)
{
    const Block *body = g->loop->blocks[0];
    Value **copies = NEW_ARRAY(f->c, Value *, f->value_count);
    Builder b = ir_builder_before(f, op);
    for (int i = 0; i < body->param_count; i++)
        copies[body->params[i]->id] = op->args[1 + i];
    Value *test = copy_value(&b, body, g->branch->args[0], copies);
    op->args[0] = ir_binary(&b, OP_AND, op->args[0], g->idle ? test : ir_unary(&b, OP_NOT, test));
}

static bool hoist_guards_in(Function *f, const Block *block, int **uses)
{
    bool changed = false;
    EACH_OP(op, block) {
        Guard g = {.loop = op};
        if (op->code == OP_WHILE && !*uses)
            *uses = ir_count_uses(f);
        if (op->code == OP_WHILE && find_guard(&g, *uses)) {
            test_ahead(f, &g, op);
            test_ahead(f, &g, op->blocks[0]->last);
            Builder b = ir_builder_before(f, g.branch);
            g.branch->args[0] = ir_const(&b, ELEM_BOOL, g.idle);
            changed = true;
        }
        for (int i = 0; i < op->block_count; i++)
            changed |= hoist_guards_in(f, op->blocks[i], uses);
    }
    return changed;
}

/* Simplifying inlines the branch, after which a second `break` may be at the top. */
bool hoist_guards(Function *f)
{
    enum { MAX_GUARDS = 4 };
    int rounds = 0;
    for (; rounds < MAX_GUARDS && hoist_guards_in(f, f->body, &(int *){NULL}); rounds++)
        simplify(f);
    return rounds > 0;
}
