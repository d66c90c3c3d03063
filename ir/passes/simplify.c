/* Folds what has become foldable since it was built, and what the builder cannot see: branches and
 * loops that constants decide, values that a loop never changes, and constant masks. */
#include "ir/passes/pass.h"

static bool is_constant(const Value *value, Bits expected)
{
    Bits bits;
    return ir_constant(value, &bits) && bits == expected;
}

static Value *fold_move(Builder *b, Op *op)
{
    Value *x = op->args[0];
    Shape shape = op->results[0]->type.shape;
    Op *spread = defined_by(x, OP_BROADCAST);
    if (!defined_by(x, op->code) && !(spread && spread->args[0]->type.shape.rank == 0))
        return NULL;
    switch (op->code) {
    case OP_BROADCAST:
        return ir_broadcast(b, x, shape);
    case OP_RESHAPE:
        return ir_reshape(b, x, shape);
    case OP_PERMUTE:
        return ir_permute(b, x, op->order);
    default:
        return ir_slice(b, x, shape, op->first, op->step);
    }
}

static Value *fold_mask(Builder *b, Op *op, bool *changed)
{
    if (is_constant(op->args[ARG_MASK], true)) {
        op->args[ARG_MASK] = NULL;
        *changed = true;
    }
    if (!is_constant(op->args[ARG_MASK], false))
        return NULL;
    if (op->code == OP_STORE)
        ir_remove(op);
    if (op->code != OP_LOAD)
        return NULL;
    Value *pad = op->args[ARG_VALUE];
    return ir_splat(b, op->results[0]->type, pad ? pad->op->bits : 0);
}

static void fold_if(Builder *b, Op *op, bool *changed)
{
    Bits taken;
    if (ir_constant(op->args[0], &taken)) {
        ir_inline(b, op, op->blocks[!taken]);
        return;
    }
    for (int i = 0; i < op->result_count; i++) {
        Value *yielded = op->blocks[0]->last->args[i];
        if (yielded == op->blocks[1]->last->args[i]) {
            ir_replace(b, op->results[i], yielded);
            *changed = true;
        }
    }
}

static bool never_runs(const Op *loop)
{
    if (loop->code == OP_WHILE)
        return is_constant(loop->args[0], false);
    Bits start;
    Bits stop;
    Bits step;
    if (!ir_constant(loop->args[0], &start) || !ir_constant(loop->args[1], &stop) ||
        !ir_constant(loop->args[2], &step))
        return false;
    return (int64_t)step > 0 ? (int64_t)start >= (int64_t)stop
                             : step == 0 || (int64_t)start <= (int64_t)stop;
}

/* The carried values come last in each of a loop's lists. */
static void fold_loop(Builder *b, Op *op, bool *changed)
{
    const Block *body = op->blocks[0];
    Value **initial = op->args + op->arg_count - op->result_count;
    Value **yielded = body->last->args + body->last->arg_count - op->result_count;
    bool skipped = never_runs(op);
    for (int i = 0; i < op->result_count; i++) {
        Value *param = body->params[body->param_count - op->result_count + i];
        if (skipped || yielded[i] == param || yielded[i] == initial[i]) {
            ir_replace(b, param, initial[i]);
            ir_replace(b, op->results[i], initial[i]);
            *changed = true;
        }
    }
    if (skipped)
        ir_remove(op);
}

static Value *simplify_op(Builder *b, Op *op, void *changed)
{
    if (is_evaluable(op))
        return ir_fold(b, op->code, op->results[0]->type.elem, op->args);
    switch (op->code) {
    case OP_BROADCAST:
    case OP_RESHAPE:
    case OP_PERMUTE:
    case OP_SLICE:
        return fold_move(b, op);
    case OP_LOAD:
    case OP_STORE:
    case OP_ATOMIC:
        return fold_mask(b, op, changed);
    case OP_IF:
        fold_if(b, op, changed);
        return NULL;
    case OP_FOR:
    case OP_WHILE:
        fold_loop(b, op, changed);
        return NULL;
    case OP_ASSERT:
        if (is_constant(op->args[0], true))
            ir_remove(op);
        return NULL;
    default:
        return NULL;
    }
}

bool simplify(Function *f)
{
    bool changed_in_place = false;
    return ir_rewrite(f, simplify_op, &changed_in_place) || changed_in_place;
}
