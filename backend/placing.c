/* Finds the numbers that place a kernel's tiles, and what it would pay to know of each. In
 *
 *     load(x[row * stride + arange(N) * step], mask = arange(N) < n)
 *
 * vectors need to know `step`, which is most often 1, and a `stride` and an `n` that hold whole
 * ones. And in
 *
 *     store(c[(j + arange(N)) % n], product)
 *
 * nothing wraps if N divides `n`, and then the product's operands are windows, which TMA can copy.
 */
#include "backend/plan/plan.h"

enum { MAX_VISITS = 256 };

typedef struct {
    ArrayUses *uses;
    int multiple_log2; /* of the elements in one of the array's vectors */
    int visits_left;
} Search;

static void raise_to(uint8_t *log2, int least)
{
    *log2 = (uint8_t)MAX(*log2, least);
}

static bool varies_along_rows(const Value *tile)
{
    return tile->type.shape.rank && !is_constant_along(tile, tile->type.shape.rank - 1);
}

static bool passes_on(const Op *op)
{
    return op->code == OP_CONVERT || is_view(op);
}

static bool keeps_multiples(const Op *op)
{
    return op->code == OP_ADD || op->code == OP_SUB || op->code == OP_MIN || op->code == OP_MAX;
}

/* `is_step` if the value multiplies something that counts along the row. */
static void note_placing(Search *s, const Value *value, bool is_step)
{
    if (!value || elem_is_float(value->type.elem) || --s->visits_left < 0)
        return;
    const Op *op = value->op, *loop = value->block->owner;
    Bits factor = 1;
    if (!op) {
        for (int i = 0; loop->code == OP_FOR && value == value->block->params[0] && i < 3; i += 2)
            note_placing(s, loop->args[i], false); /* the start and the step */
    } else if (op->code == OP_SCALAR && value->type.elem != ELEM_BOOL) {
        s->uses->scalars[op->index].value |= is_step;
        raise_to(&s->uses->scalars[op->index].multiple_log2, MIN(s->multiple_log2, MAX_ALIGN_LOG2));
    } else if (op->code == OP_SYMBOL) {
        raise_to(&s->uses->placing_symbols[op->index], s->multiple_log2);
    } else if (op->code == OP_MUL) {
        ir_constant(op->args[1], &factor);
        for (int i = 0; i < 2 && factor % (1U << s->multiple_log2); i++)
            note_placing(s, op->args[i], is_step || varies_along_rows(op->args[!i]));
    } else if (passes_on(op)) {
        note_placing(s, op->args[0], is_step);
    } else if (op_is(op, ELEMENTWISE) && (keeps_multiples(op) || varies_along_rows(value))) {
        for (int i = 0; i < op->arg_count; i++)
            note_placing(s, op->args[i], false);
    }
}

void note_placings(const Op *op, Elem elem, ArrayUses *uses)
{
    Search s = {uses, vector_log2(elem), MAX_VISITS};
    int last = op->access.rank - 1;
    for (int which = 0; which < ARGS_PER_AXIS; which++)
        if (AXIS_ARG(op, last, which) != AXIS_ARG(op, last, AXIS_EXTENT))
            note_placing(&s, AXIS_ARG(op, last, which), false);
    if (op->args[ARG_MASK] && varies_along_rows(op->args[ARG_MASK]))
        note_placing(&s, op->args[ARG_MASK], false);
}

static void note_wrap(Search *s, const Value *tile)
{
    const Op *op = tile && tile->type.shape.rank ? tile->op : NULL;
    if (!op || !(passes_on(op) || op_is(op, ELEMENTWISE)) || --s->visits_left < 0)
        return;
    for (int i = 0; i < op->arg_count; i++) {
        const Value *limit = op->args[i];
        while (limit->op && passes_on(limit->op))
            limit = limit->op->args[0];
        if (defined_by(limit, OP_SYMBOL) && (op->code == OP_MOD || op_is(op, COMPARES)))
            raise_to(&s->uses->wrapping_symbols[limit->op->index],
                     __builtin_ctz(shape_size(tile->type.shape)));
        note_wrap(s, op->args[i]);
    }
}

void note_wraps(const Op *store, ArrayUses *uses)
{
    Search s = {.uses = uses, .visits_left = MAX_VISITS};
    for (int axis = 0; axis < store->access.rank; axis++)
        note_wrap(&s, AXIS_ARG(store, axis, AXIS_INDEX));
}
