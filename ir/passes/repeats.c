/* Loads once what a gather would load many times over, as where columns share a scale:
 *
 *     load(s[(256 * j + arange(256)) // 128])   becomes   each of load(s[2 * j +: 2]), 128 times
 *
 * A thread then holds two values beside a product's accumulator, and not one for each column. */
#include "ir/passes/pass.h"

/* An index that is `dividend // divisor`, and so is constant in runs along one axis. */
typedef struct {
    Affine dividend;
    int64_t divisor;
    int along, run;
} Quotient;

/* 0 unless the op divides by a constant. */
static int64_t divisor_of(const Indices *x, const Op *op)
{
    if (!op || (op->code != OP_FLOORDIV && op->code != OP_SHR))
        return 0;
    Range by = range_of_value(x, op->args[1]);
    if (by.min != by.max || by.min < 0)
        return 0;
    return op->code == OP_FLOORDIV ? by.min : by.min < 32 ? (int64_t)1 << by.min : 0;
}

/* The dividend may wrap or be clamped, if only at elements that do not matter. */
static bool find_quotient(Builder *b, Indices *x, const Op *load, Value *index, Quotient *q)
{
    const Path *path = NULL;
    Value *tile = look_through(b->f->c, index, &path);
    if (defined_by(tile, OP_CONVERT) && elem_is_integer(tile->op->args[0]->type.elem) &&
        elem_size(tile->op->args[0]->type.elem) < 8)
        tile = look_through(b->f->c, tile->op->args[0], &path);
    q->divisor = divisor_of(x, tile->op);
    if (!q->divisor)
        return false;
    const Conditions *demand = demand_of(x, load->results[0]);
    Form form = exact_form(x, ir_follow(b, tile->op->args[0], path));
    Shape shape = load->access.shape;
    q->along = form.affine.unknown ? -1 : affine_axis(&form.affine);
    if (q->along < 0 || form.affine.steps[q->along] != 1 ||
        !affine_fits(x, &form.affine, shape, ELEM_I64) ||
        !proves_all(x, &form.provisos, shape, demand))
        return false;
    q->dividend = affine_base(form.affine);
    q->run = 1 << __builtin_ctzll((uint64_t)q->divisor | (uint64_t)shape.dims[q->along] |
                                  (uint64_t)1 << affine_zeros(x, &q->dividend));
    return q->run > 1;
}

/* Whether nothing but the index on that axis of the array varies along the tile's axis. */
static bool varies_by_one_index(const Op *load, int axis, int along)
{
    for (int a = 0; a < load->access.rank; a++)
        if (a != axis && !is_constant_along(AXIS_ARG(load, a, AXIS_INDEX), along))
            return false;
    return access_axis_along(&load->access, along) < 0 &&
           is_constant_along(load->args[ARG_MASK], along);
}

static Value *load_runs(Builder *b, const Op *load, int axis, const Quotient *q)
{
    Type type = load->results[0]->type;
    type.shape.dims[q->along] /= q->run;
    Value *steps = ir_with(b, OP_MUL, ir_positions(b, type.shape, q->along), (Bits)q->run);
    Value *firsts =
        ir_binary(b, OP_ADD, ir_broadcast(b, ir_affine(b, &q->dividend), type.shape), steps);
    Value *index = ir_with(b, OP_FLOORDIV, firsts, (Bits)q->divisor);

    Op *shorter = ir_copy_access(b, OP_LOAD, load, type);
    Builder before = ir_builder_before(b->f, shorter);
    for (Value **arg = shorter->args; arg < shorter->args + shorter->arg_count; arg++)
        if (*arg && (*arg)->type.shape.rank)
            *arg = arg == &AXIS_ARG(shorter, axis, AXIS_INDEX)
                       ? index
                       : ir_slice(&before, *arg, type.shape, (int[MAX_RANK]){0},
                                  (int[MAX_RANK]){1, 1, 1, 1, 1, 1});
    return ir_repeat(b, shorter->results[0], q->along, q->run);
}

static Value *shorten(Builder *b, Op *op, void *x)
{
    if (op->code != OP_LOAD || op->access.shape.rank == MAX_RANK)
        return NULL;
    for (int axis = 0; axis < op->access.rank; axis++) {
        Value *index = AXIS_ARG(op, axis, AXIS_INDEX);
        Quotient q;
        if (index && find_quotient(b, x, op, index, &q) && varies_by_one_index(op, axis, q.along))
            return load_runs(b, op, axis, &q);
    }
    return NULL;
}

/* With no product a gather has the layout that suits it, and its repeats meet in the cache. */
bool find_repeats(Function *f, Indices *x)
{
    return block_contains(f->body, OP_MMA) && ir_rewrite(f, shorten, x);
}
