/* The derivatives of ops that move or combine elements. Most are linear, so that their derivative
 * is their transpose: a sum for a broadcast, padding for a slice, a scan from the other end. */
#include "ir/gradient/derive.h"

enum { MAX_RECURRENT = 3 }; /* floats in a combiner, whose gradient scans n * n + n of them */

static Shape with_extent(Shape shape, int axis, int extent)
{
    shape.dims[axis] = extent;
    return shape;
}

static Value *slice_along(Builder *b, Value *x, int axis, int start, int count, int stride)
{
    int first[MAX_RANK] = {0}, step[MAX_RANK] = {1, 1, 1, 1, 1, 1};
    first[axis] = start;
    step[axis] = stride;
    return ir_slice(b, x, with_extent(x->type.shape, axis, count), first, step);
}

static Value *flip(Builder *b, Value *x, int axis)
{
    int extent = x->type.shape.dims[axis];
    return slice_along(b, x, axis, extent - 1, extent, -1);
}

static Value *pad_along(Builder *b, Value *x, int axis, int before, int after)
{
    Type type = x->type;
    if (before)
        x = ir_cat(b, ir_splat(b, (Type){type.elem, with_extent(type.shape, axis, before)}, 0), x,
                   axis);
    if (after)
        x = ir_cat(b, x, ir_splat(b, (Type){type.elem, with_extent(type.shape, axis, after)}, 0),
                   axis);
    return x;
}

/* Each element moves one place up the axis, and the first stays as well. */
static Value *shift_up(Builder *b, Value *x, int axis)
{
    int extent = x->type.shape.dims[axis];
    return extent == 1 ? x
                       : ir_cat(b, slice_along(b, x, axis, 0, 1, 1),
                                slice_along(b, x, axis, 0, extent - 1, 1), axis);
}

/* Each element is repeated `step` times, and all but the first of those are then cleared. */
static Value *dilate(Builder *b, Value *x, int axis, int step, int extent)
{
    Shape shape = with_extent(x->type.shape, axis, extent);
    Value *positions = ir_positions(b, shape, axis);
    return zero_unless(b, ir_with(b, OP_EQ, ir_with(b, OP_MOD, positions, step), 0),
                       ir_take(b, x, ir_with(b, OP_FLOORDIV, positions, step), axis));
}

static Value *unslice(Builder *b, const Op *op, Value *x)
{
    Shape whole = op->args[0]->type.shape;
    for (int axis = 0; axis < whole.rank; axis++) {
        int count = x->type.shape.dims[axis], step = op->step[axis], first = op->first[axis];
        if (step < 0) {
            x = flip(b, x, axis);
            first += (count - 1) * step;
            step = -step;
        }
        int span = step == 1 ? count : MIN(count * step, whole.dims[axis] - first);
        x = step == 1 ? x : dilate(b, x, axis, step, span);
        x = pad_along(b, x, axis, first, whole.dims[axis] - first - span);
    }
    return x;
}

/* `x` and `index` have one element along the axis. */
static Value *scatter_one(Builder *b, Value *x, Value *index, Shape shape, int axis)
{
    Value *hits = ir_binary(b, OP_EQ, ir_positions(b, shape, axis), ir_broadcast(b, index, shape));
    return zero_unless(b, hits, ir_broadcast(b, x, shape));
}

/* Indices may repeat, so they take turns. */
static Value *untake(Builder *b, Value *x, Value *index, Shape shape, int axis)
{
    int count = x->type.shape.dims[axis];
    if (count == 1)
        return scatter_one(b, x, index, shape, axis);
    Value *zeros = ir_splat(b, (Type){x->type.elem, shape}, 0);
    Builder in = open_loop(b, ir_i64(b, 0), ir_i64(b, count), ir_i64(b, 1));
    Value *sum = carry(b->f, in.block->owner, zeros);
    Value *turn = ir_broadcast(&in, in.block->params[0], with_extent(shape, axis, 1));
    Value *one = ir_take(&in, x, turn, axis), *place = ir_take(&in, index, turn, axis);
    sum = ir_binary(&in, OP_ADD, sum, scatter_one(&in, one, place, shape, axis));
    ir_yield(&in, &sum, 1);
    return in.block->owner->results[0];
}

/* The elements that tie for an extreme share its gradient evenly. */
static Value *unreduce(Reverser *r, const Op *op, Value *adjoint)
{
    Builder *b = &r->b;
    Value *x = r->copies[op->args[0]->id];
    Shape shape = x->type.shape;
    if (op->combine == OP_ADD)
        return ir_broadcast(b, adjoint, shape);
    Value *ties = ir_binary(b, OP_EQ, x, ir_broadcast(b, r->copies[op->results[0]->id], shape));
    Value *count = ir_combine(b, OP_REDUCE, OP_ADD, ir_convert(b, ties, x->type.elem), op->axis);
    return zero_unless(b, ties, ir_broadcast(b, ir_binary(b, OP_DIV, adjoint, count), shape));
}

static Value *transposed(Builder *b, Value *x)
{
    int order[MAX_RANK] = {0, 1, 2, 3, 4, 5}, last = x->type.shape.rank - 1;
    order[last - 1] = last;
    order[last] = last - 1;
    return ir_permute(b, x, order);
}

/* What is not finite in padding would spread to the whole product, though its gradient is 0. */
static Value *operand_of_product(Reverser *r, const Value *operand, Elem elem)
{
    Builder *b = &r->b;
    Value *x = r->copies[operand->id];
    if (r->traits[operand->id] & (SUNK | WILD)) {
        x = ir_convert(b, x, elem_info[elem].wide);
        x = zero_unless(b, ir_with(b, OP_LE, ir_unary(b, OP_ABS, x), elem_max(x->type.elem)), x);
    }
    return transposed(b, ir_convert(b, x, elem));
}

/* The adjoint is rounded to the operands' type, as a framework's would be, but never to 8 bits. */
static void reverse_product(Reverser *r, const Op *op, Value *adjoint)
{
    Builder *b = &r->b;
    Elem elem = elem_size(op->args[0]->type.elem) < 2 ? ELEM_BF16 : op->args[0]->type.elem;
    add_adjoint(r, op->args[2], adjoint);
    for (int i = 0; i < 2; i++) {
        if (!has_adjoint(r, op->args[i]))
            continue;
        Value *args[3] = {[2] = zeros_like(b, op->args[i])};
        args[i] = ir_convert(b, adjoint, elem);
        args[!i] = operand_of_product(r, op->args[!i], elem);
        add_adjoint(r, op->args[i], ir_op(b, OP_MMA, args, 3, &args[2]->type, 1)->results[0]);
    }
}

static Value *transpose_of(Reverser *r, const Op *op, Value *adjoint)
{
    Builder *b = &r->b;
    Shape shape = op->args[0]->type.shape;
    int order[MAX_RANK];
    switch (op->code) {
    case OP_BROADCAST:
        return sum_to(b, adjoint, shape);
    case OP_RESHAPE:
        return ir_reshape(b, adjoint, shape);
    case OP_PERMUTE:
        for (int axis = 0; axis < shape.rank; axis++)
            order[op->order[axis]] = axis;
        return ir_permute(b, adjoint, order);
    case OP_SLICE:
        return unslice(b, op, adjoint);
    case OP_TAKE:
        return untake(b, adjoint, r->copies[op->args[1]->id], shape, op->axis);
    case OP_REDUCE:
        return unreduce(r, op, adjoint);
    case OP_SCAN:
        return flip(b, ir_combine(b, OP_SCAN, OP_ADD, flip(b, adjoint, op->axis), op->axis),
                    op->axis);
    default:
        cannot_derive(b->f->c, op->loc,
                      format_string(b->f->c, "`%s` has no derivative", op_info[op->code].name),
                      "write it with other built-ins");
    }
}

void reverse_tile_op(Reverser *r, const Op *op, Value *adjoint)
{
    if (op->code == OP_MMA) {
        reverse_product(r, op, adjoint);
    } else if (op->code == OP_CAT) {
        for (int i = 0, first = 0; i < 2; i++) {
            int extent = op->args[i]->type.shape.dims[op->axis];
            add_adjoint(r, op->args[i], slice_along(&r->b, adjoint, op->axis, first, extent, 1));
            first += extent;
        }
    } else {
        add_adjoint(r, op->args[0], transpose_of(r, op, adjoint));
    }
}

/* ---- A user's `reduce` or `scan` ----
 *
 * With y[t] = f(y[t - 1], x[t]), the whole gradient of y[t] is g[t] = d_y[t] + J[t + 1] g[t + 1],
 * where J holds the slopes of f along its earlier operands. That is a linear recurrence, and so a
 * scan of affine maps. A reduction is the last element of a scan. */

typedef struct {
    Reverser *r;
    const Op *op;
    Shape shape;
    int count, floats[MAX_RECURRENT]; /* which of its operands have gradients */
} Combiner;

/* Works f out at every position at once. */
static void run_on_tiles(const Combiner *k)
{
    Reverser *r = k->r;
    Builder *b = &r->b;
    const Op *op = k->op;
    const Block *block = op->blocks[0];
    Op *scan = ir_clone_op(b, op, r->copies);
    scan->code = OP_SCAN;
    for (int i = 0; i < op->arg_count; i++) {
        scan->results[i]->type.shape = k->shape;
        r->copies[block->params[i]->id] = shift_up(b, scan->results[i], op->axis);
        r->copies[block->params[op->arg_count + i]->id] = scan->args[i];
    }
    for (const Op *step = block->first; step != block->last; step = step->next) {
        Value *args[3] = {0};
        if (step->block_count)
            cannot_derive(b->f->c, step->loc, "the `fn` of a `reduce` or a `scan` has a loop",
                          "unroll it with `static_range`");
        if (!op_is(step, ELEMENTWISE)) {
            ir_clone_op(b, step, r->copies);
            continue;
        }
        for (int i = 0; i < step->arg_count; i++)
            args[i] = ir_broadcast(b, r->copies[step->args[i]->id], k->shape);
        r->copies[step->results[0]->id] =
            ir_elementwise(b, step->code, step->results[0]->type.elem, args);
    }
}

/* From the adjoints of f's results, of which any may be NULL, to those of one side's operands. */
static void pull_back(const Combiner *k, Value *const *adjoints, bool later, Value **terms)
{
    Reverser *r = k->r;
    const Block *block = k->op->blocks[0];
    for (int i = 0; i < block->param_count; i++)
        r->adjoints[block->params[i]->id] = NULL;
    for (const Op *step = block->first; step != block->last; step = step->next)
        r->adjoints[step->results[0]->id] = NULL;
    for (int i = 0; i < k->count; i++)
        add_adjoint(r, block->last->args[k->floats[i]], adjoints[i]);
    for (const Op *step = block->last->prev; step; step = step->prev)
        if (r->adjoints[step->results[0]->id])
            reverse_elementwise(r, step, r->adjoints[step->results[0]->id]);
    for (int i = 0; i < k->count; i++) {
        Value *term = r->adjoints[block->params[later * k->op->arg_count + k->floats[i]]->id];
        terms[i] = term ? term : zeros_like(&r->b, k->op->args[k->floats[i]]);
    }
}

/* A map is n rows of n + 1: a matrix, and beside it what is added. As with any slope, a factor of 0
 * hides what is not finite. */
static void compose_maps(Builder *b, Op *scan, int n)
{
    int size = n * (n + 1);
    Builder in = open_block(b, scan);
    Value *composed[MAX_RECURRENT * (MAX_RECURRENT + 1)];
    for (int i = 0; i < 2 * size; i++)
        ir_add_param(b->f, in.block, (Type){.elem = scan->args[0]->type.elem});
    Value **earlier = in.block->params, **later = earlier + size;
    for (int at = 0; at < size; at++) {
        int row = at / (n + 1), column = at % (n + 1);
        Value *sum = column == n ? later[at] : NULL;
        for (int i = 0; i < n; i++) {
            Value *term =
                apply_slope(&in, earlier[i * (n + 1) + column], later[row * (n + 1) + i], true);
            sum = sum ? ir_binary(&in, OP_ADD, sum, term) : term;
        }
        composed[at] = sum;
    }
    ir_yield(&in, composed, size);
}

/* Changes `adjoints` from each d_y to its g. The scan runs on flipped tiles, where the matrix that
 * a position wants is the one before it. */
static void solve_recurrence(const Combiner *k, Value **adjoints)
{
    Builder *b = &k->r->b;
    int n = k->count, axis = k->op->axis;
    Value *maps[MAX_RECURRENT * (MAX_RECURRENT + 1)];
    for (int column = 0; column < n; column++) {
        Value *unit[MAX_RECURRENT] = {0}, *slopes[MAX_RECURRENT];
        Type type = adjoints[column]->type;
        unit[column] = ir_splat(b, type, elem_from_double(type.elem, 1));
        pull_back(k, unit, false, slopes);
        for (int row = 0; row < n; row++)
            maps[row * (n + 1) + column] = shift_up(b, flip(b, slopes[row], axis), axis);
        maps[column * (n + 1) + n] = flip(b, adjoints[column], axis);
    }
    Op *scan = ir_op(b, OP_SCAN, maps, n * (n + 1), NULL, 0);
    scan->axis = axis;
    for (int i = 0; i < scan->arg_count; i++)
        ir_add_result(b->f, scan, maps[i]->type);
    compose_maps(b, scan, n);
    for (int i = 0; i < n; i++)
        adjoints[i] = flip(b, scan->results[i * (n + 1) + n], axis);
}

void reverse_combiner(Reverser *r, const Op *op)
{
    Builder *b = &r->b;
    Combiner k = {r, op, .shape = op->args[0]->type.shape};
    Value *adjoints[MAX_RECURRENT], *terms[MAX_RECURRENT];
    for (int i = 0; i < op->result_count; i++) {
        Value *adjoint = r->adjoints[op->results[i]->id];
        if (!has_adjoint(r, op->results[i]))
            continue;
        if (k.count == MAX_RECURRENT)
            cannot_derive(b->f->c, op->loc,
                          "more than 3 of the tiles that are combined have gradients",
                          "combine fewer at once, or write a `for`");
        int missing = op->code == OP_REDUCE ? k.shape.dims[op->axis] - 1 : 0;
        adjoints[k.count] =
            adjoint ? pad_along(b, adjoint, op->axis, missing, 0) : zeros_like(b, op->args[i]);
        k.floats[k.count++] = i;
    }
    run_on_tiles(&k);
    solve_recurrence(&k, adjoints);
    pull_back(&k, adjoints, true, terms);
    Value *is_first = ir_with(b, OP_EQ, ir_positions(b, k.shape, op->axis), 0);
    for (int i = 0; i < k.count; i++)
        add_adjoint(r, op->args[k.floats[i]],
                    ir_ternary(b, OP_SELECT, is_first, adjoints[i], terms[i]));
}
