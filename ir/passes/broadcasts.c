/* Broadcasts as late as possible: exp(broadcast(m)) becomes broadcast(exp(m)). Work for a row is
 * then done once a row, and a mask or an index shows along which axes it is constant. */
#include "ir/passes/pass.h"

static Value *unspread(Value *value)
{
    Op *spread = defined_by(value, OP_BROADCAST);
    return spread ? spread->args[0] : value;
}

static Value *sink_below_elementwise(Builder *b, Op *op)
{
    Type type = op->results[0]->type;
    Shape common = {0};
    for (int i = 0; i < op->arg_count; i++) {
        Shape shape = unspread(op->args[i])->type.shape;
        common.rank = MAX(common.rank, shape.rank);
        for (int axis = 0; axis < shape.rank; axis++)
            common.dims[axis] = MAX(common.dims[axis], shape.dims[axis]);
    }
    if (shape_equal(common, type.shape))
        return ir_fold(b, op->code, type.elem, op->args);
    Value *args[3] = {0};
    for (int i = 0; i < op->arg_count; i++)
        args[i] = ir_broadcast(b, unspread(op->args[i]), common);
    return ir_elementwise(b, op->code, type.elem, args);
}

/* `x` broadcast to `from` is reshaped to `to`. That works on `x` itself if no axis of `to` mixes
 * repeated elements with distinct ones. */
static Value *sink_below_reshape(Builder *b, Value *x, Shape from, Shape to)
{
    Shape small = to;
    int next = 0;
    int covered = 1; /* the size of the axes of `from` before `next` */
    int wanted = 1;
    bool repeated = false;
    for (int axis = 0; axis < to.rank; axis++) {
        int before = wanted;
        wanted *= to.dims[axis];
        for (; covered < wanted; covered *= from.dims[next++]) {
            bool repeats = x->type.shape.rank == 0 || x->type.shape.dims[next] == 1;
            if (from.dims[next] == 1)
                continue;
            if (covered != before && repeats != repeated)
                return NULL;
            repeated = repeats;
        }
        small.dims[axis] = repeated ? 1 : to.dims[axis];
    }
    return ir_reshape(b, x, small);
}

static Value *sink_below_slice(Builder *b, Value *x, const Op *op)
{
    Shape small = op->results[0]->type.shape;
    int first[MAX_RANK] = {0};
    for (int axis = 0; axis < small.rank; axis++) {
        if (x->type.shape.dims[axis] == 1)
            small.dims[axis] = 1;
        else
            first[axis] = op->first[axis];
    }
    return ir_slice(b, x, small, first, op->step);
}

static Value *sink_below_move(Builder *b, Op *op)
{
    Value *x = unspread(op->args[0]);
    if (x == op->args[0])
        return NULL;
    if (op->code == OP_BROADCAST || x->type.shape.rank == 0)
        return x;
    if (op->code == OP_RESHAPE)
        return sink_below_reshape(b, x, op->args[0]->type.shape, op->results[0]->type.shape);
    return op->code == OP_PERMUTE ? ir_permute(b, x, op->order) : sink_below_slice(b, x, op);
}

static Value *sink(Builder *b, Op *op, void *data)
{
    (void)data;
    Value *small = NULL;
    if (is_evaluable(op))
        small = sink_below_elementwise(b, op);
    else if (op->code == OP_BROADCAST || op->code == OP_RESHAPE || op->code == OP_PERMUTE ||
             op->code == OP_SLICE)
        small = sink_below_move(b, op);
    return small ? ir_broadcast(b, small, op->results[0]->type.shape) : NULL;
}

bool sink_broadcasts(Function *f)
{
    return ir_rewrite(f, sink, NULL);
}
