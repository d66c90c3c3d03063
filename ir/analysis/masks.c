/* Masks and bounds as conditions. A mask is split at each `and`, through negations and
 * rearrangements, and a term is affine if it compares two affine integers or is an `inside`. */
#include "ir/analysis/indices.h"

Value *look_through(Context *c, Value *tile, const Path **path)
{
    for (; tile->op && is_rearrangement(tile->op); tile = tile->op->args[0]) {
        Path *step = NEW(c, Path);
        *step = (Path){tile->op, *path};
        *path = step;
    }
    return tile;
}

Value *ir_follow(Builder *b, Value *tile, const Path *path)
{
    for (; path; path = path->outer) {
        const Op *op = path->op;
        Shape shape = op->results[0]->type.shape;
        tile = op->code == OP_BROADCAST ? ir_broadcast(b, tile, shape)
               : op->code == OP_RESHAPE ? ir_reshape(b, tile, shape)
               : op->code == OP_PERMUTE ? ir_permute(b, tile, op->order)
                                        : ir_slice(b, tile, shape, op->first, op->step);
    }
    return tile;
}

Affine access_position(Indices *x, const Op *op, int axis)
{
    if (AXIS_ARG(op, axis, AXIS_INDEX))
        return NOT_AFFINE;
    Affine position = form_of(x, AXIS_ARG(op, axis, AXIS_START))->affine;
    int along = op->access.tile_axis[axis];
    if (along >= 0 && op->access.shape.dims[along] > 1)
        position.steps[along] = 1;
    return position;
}

/* A position that passes INT64_MAX is out of bounds whether or not it is taken to wrap. */
bool add_bounds_conditions(Indices *x, Conditions *conditions, const Op *op)
{
    bool complete = true;
    for (int axis = 0; axis < op->access.rank; axis++) {
        Affine position = access_position(x, op, axis);
        Affine low = form_of(x, AXIS_ARG(op, axis, AXIS_LOW))->affine;
        Affine high = form_of(x, AXIS_ARG(op, axis, AXIS_HIGH))->affine;
        Affine sides[] = {affine_add(position, -1, low),
                          affine_add(affine_plus(high, -1), -1, position)};
        for (int i = 0; i < 2; i++)
            if (sides[i].unknown || affine_least(x, &sides[i], op->access.shape) < 0)
                complete &= add_condition(x->f->c, conditions, sides[i]);
    }
    return complete;
}

Conditions array_is_not_empty(Indices *x, const Op *op)
{
    Conditions conditions = {0};
    for (int axis = 0; axis < op->access.rank; axis++)
        add_condition(x->f->c, &conditions,
                      affine_plus(form_of(x, AXIS_ARG(op, axis, AXIS_EXTENT))->affine, -1));
    return conditions;
}

static bool read_comparison(Indices *x, Conjunct *term, const Op *op)
{
    bool is_equality = op->code == OP_EQ || op->code == OP_NE;
    if (is_equality && (op->code == OP_EQ) == term->negated)
        return false;
    Form less = exact_form(x, op->args[term->negated]);
    Form more = exact_form(x, op->args[!term->negated]);
    bool strict = !is_equality && (op->code == OP_LT) != term->negated;
    Affine room = affine_add(more.affine, -1, less.affine);
    term->provisos = less.provisos;
    return add_conditions(&term->provisos, &more.provisos) &&
           add_condition(x->f->c, &term->tests, affine_plus(room, -strict)) &&
           (!is_equality || add_condition(x->f->c, &term->tests, affine_times(room, -1)));
}

static bool follow_conditions(Context *c, Conditions *conditions, const Path *path)
{
    Conditions inner = *conditions;
    conditions->count = 0;
    for (int i = 0; i < inner.count; i++) {
        Affine condition = *inner.items[i];
        for (const Path *step = path; step; step = step->outer)
            condition = affine_forward(condition, step->op);
        if (!add_condition(c, conditions, condition))
            return false;
    }
    return true;
}

static void read_term(Indices *x, Conjunct *term)
{
    const Op *op = term->tile->op;
    if (op && op_is(op, COMPARES))
        term->is_affine = read_comparison(x, term, op);
    else if (op && op->code == OP_INSIDE && !term->negated)
        term->is_affine = add_bounds_conditions(x, &term->tests, op);
    term->is_affine = term->is_affine && follow_conditions(x->f->c, &term->tests, term->path) &&
                      follow_conditions(x->f->c, &term->provisos, term->path);
}

/* Returns the second term if `term` is a conjunction, which becomes its first; else NULL. A select
 * is one if a side is false: where(a, b, false). */
static Value *split_term(Conjunct *term)
{
    const Op *op = term->tile->op;
    Bits bits;
    if (!op ||
        !(op->code == (term->negated ? OP_OR : OP_AND) ||
          (op->code == OP_SELECT && !term->negated && ir_constant(op->args[2], &bits) && !bits)))
        return NULL;
    term->tile = op->args[0];
    return op->args[1];
}

void split_mask(Indices *x, Value *mask, bool negated, Conjunction *all)
{
    all->count = 1;
    all->items[0] = (Conjunct){.tile = mask, .negated = negated};
    for (Conjunct *term = all->items; term < all->items + all->count;) {
        term->tile = look_through(x->f->c, term->tile, &term->path);
        if (defined_by(term->tile, OP_NOT)) {
            term->tile = term->tile->op->args[0];
            term->negated = !term->negated;
            continue;
        }
        Value *second = all->count < MAX_CONJUNCTS ? split_term(term) : NULL;
        if (second)
            all->items[all->count++] =
                (Conjunct){.tile = second, .path = term->path, .negated = term->negated};
        else
            read_term(x, term++);
    }
}

bool add_mask_conditions(Indices *x, Conditions *conditions, Value *mask, bool negated)
{
    if (!mask)
        return true;
    Conjunction all;
    split_mask(x, mask, negated, &all);
    bool complete = true;
    for (const Conjunct *term = all.items; term < all.items + all.count; term++)
        complete &= term->is_affine &&
                    proves_all(x, &term->provisos, mask->type.shape, conditions) &&
                    add_conditions(conditions, &term->tests);
    return complete;
}
