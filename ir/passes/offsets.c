/* Gathers at the start of a load whatever moves it off a vector's boundary, with the constant last:
 *
 *     x[2 * (j + arange(N)) - 1]    has the start -1, and the index 2 * (j + arange(N))
 *
 * What is left of the index then has aligned runs, and loads that differ only in the constant, as
 * the taps of a stencil do, are seen to read the same vectors. Along the array's other axes every
 * scalar goes to the start, so that taps and iterations share the offsets of their rows. */
#include "ir/passes/pass.h"

#include <stdlib.h>

enum { MAX_VISITS = 32, MAX_FACTOR = 1 << 8, MAX_CONSTANT = 1 << 12 };

/* What has been taken out of a position. */
typedef struct {
    Indices *x;
    Builder *b;
    Affine offset;
    int visits_left;
    int least_zeros; /* a scalar with fewer is taken, and not only a constant */
} Offsets;

static bool is_small(const Offsets *o, const Value *value, int64_t most)
{
    Range range = range_of_value(o->x, value);
    return range.min == range.max && range.min >= -most && range.min <= most;
}

/* The value, made of other operands. */
static Value *rebuilt(const Offsets *o, Value *value, Value *first, Value *second)
{
    const Op *op = value->op;
    if (first == op->args[0] && (!second || second == op->args[1]))
        return value;
    return ir_elementwise(o->b, op->code, value->type.elem, (Value *[]){first, second});
}

/* Returns the rest of `value`, which counts `factor` times in the position. Sums and multiples are
 * exact modulo the type's width, and so is this. */
static Value *take_offset(Offsets *o, Value *value, int64_t factor)
{
    const Op *op = value->op;
    Range range = range_of_value(o->x, value);
    if (is_small(o, value, MAX_CONSTANT)) {
        o->offset = affine_plus(o->offset, factor * range.min);
        return ir_splat(o->b, value->type, 0);
    }
    if (op && --o->visits_left > 0) {
        const Path *path = NULL;
        Value *inner = look_through(o->b->f->c, value, &path);
        if (path) {
            Value *rest = take_offset(o, inner, factor);
            return rest == inner ? value : ir_follow(o->b, rest, path);
        }
        if (op->code == OP_ADD || op->code == OP_SUB) {
            Value *left = take_offset(o, op->args[0], factor);
            Value *right = take_offset(o, op->args[1], op->code == OP_ADD ? factor : -factor);
            return rebuilt(o, value, left, right);
        }
        if (op->code == OP_MUL && is_small(o, op->args[1], MAX_FACTOR) && labs(factor) == 1) {
            factor *= range_of_value(o->x, op->args[1]).min;
            return rebuilt(o, value, take_offset(o, op->args[0], factor), op->args[1]);
        }
        if (op->code == OP_CONVERT && op->args[0]->type.elem == ELEM_I64 &&
            value->type.elem == ELEM_I32)
            return rebuilt(o, value, take_offset(o, op->args[0], factor), NULL);
    }
    if (value->type.shape.rank || range.zeros >= o->least_zeros)
        return value;
    o->offset = affine_add(o->offset, factor, affine_atom(value));
    return ir_i64(o->b, 0);
}

/* A position that is wholly in 32 bits may give up its constant too. That changes it only where it
 * overflows, and there it is far outside a small array either way. */
static Value *take_from_position(Offsets *o, Value *position, bool may_overflow)
{
    const Path *path = NULL;
    const Op *widening = defined_by(look_through(o->b->f->c, position, &path), OP_CONVERT);
    if (!may_overflow || !widening || widening->args[0]->type.elem != ELEM_I32)
        return take_offset(o, position, 1);
    o->least_zeros = 0;
    return ir_follow(o->b, ir_convert(o->b, take_offset(o, widening->args[0], 1), ELEM_I64), path);
}

typedef struct {
    Indices *x;
    bool changed;
} Pass;

static Value *add_offset(Builder *b, Value *start, Affine offset)
{
    Value *constant = ir_i64(b, offset.constant);
    offset.constant = 0;
    return ir_binary(b, OP_ADD, ir_binary(b, OP_ADD, start, ir_affine(b, &offset)), constant);
}

static bool align_runs(Offsets o, Op *op, int axis)
{
    bool is_small_array = o.x->facts->arrays[op->access.param].fits_i32;
    Value **start = &AXIS_ARG(op, axis, AXIS_START), **index = &AXIS_ARG(op, axis, AXIS_INDEX);
    Value *old_index = *index;
    int run = measure_access(o.x, op), longest = 1 << MAX_ALIGN_LOG2;
    if (*index ? run == longest : !run || range_of_value(o.x, *start).zeros >= MAX_ALIGN_LOG2)
        return false;

    o.least_zeros = MAX_ALIGN_LOG2;
    if (*index)
        *index = take_from_position(&o, *index, is_small_array && is_small(&o, *start, 0));
    o.least_zeros = 0;
    Value *rest = take_from_position(&o, *start, is_small_array && !*index);
    if (o.offset.unknown || (*index && measure_access(o.x, op) <= run))
        *index = old_index;
    else
        *start = add_offset(o.b, rest, o.offset);
    return true;
}

static bool share_rows(Offsets o, Op *op, int axis)
{
    Value **start = &AXIS_ARG(op, axis, AXIS_START), **index = &AXIS_ARG(op, axis, AXIS_INDEX);
    o.least_zeros = INT8_MAX;
    Value *rest = *index ? take_offset(&o, *index, 1) : NULL;
    if (rest == *index)
        return false;
    if (!o.offset.unknown) {
        *index = rest;
        *start = add_offset(o.b, *start, o.offset);
    }
    return true;
}

static Value *gather_offset(Builder *b, Op *op, void *data)
{
    Pass *pass = data;
    for (int axis = 0; op->code == OP_LOAD && axis < op->access.rank; axis++) {
        Offsets o = {.x = pass->x, .b = b, .visits_left = MAX_VISITS};
        bool is_unit = axis == pass->x->facts->arrays[op->access.param].unit_axis - 1;
        pass->changed |= (is_unit ? align_runs : share_rows)(o, op, axis);
    }
    return NULL;
}

bool gather_offsets(Function *f, Indices *x)
{
    Pass pass = {x, false};
    ir_rewrite(f, gather_offset, &pass);
    return pass.changed;
}
