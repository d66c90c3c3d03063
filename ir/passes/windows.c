/* Gives every access its plainest form. A gather of consecutive positions is a window, a mask that
 * cuts one short is a bound, and a bound that cuts nothing off is the array's own:
 *
 *     load(x[i + arange(N)], mask = arange(N) < n - i)   becomes   load(x[i +: N])
 *
 * which can be moved, and tested, a vector at a time, or by TMA. An index that wraps or is clamped
 * becomes a window too, if it does so only at elements that are masked or that do not matter. */
#include "ir/passes/pass.h"

typedef struct {
    Indices *x;
    bool has_products, uses_demand;
    bool changed, wants_demand;
} Pass;

/* The access that is being rewritten. */
typedef struct {
    Indices *x;
    Builder *b;
    Op *op;
    Conditions demand; /* the elements where these do not hold may get any value */
    bool overreads;    /* and may be read, if that takes fewer bounds */
    bool changed;
} Rewrite;

static Conditions in_bounds(const Rewrite *r, bool demanded)
{
    Conditions given = demanded ? r->demand : (Conditions){0};
    add_bounds_conditions(r->x, &given, r->op);
    return given;
}

/* The position at which a test on one coordinate turns, or NULL if that could overflow. The test
 * holds from there on if it rises, and before that if it falls. */
static Value *turning_point(const Rewrite *r, const Affine *test, int axis)
{
    Builder *b = r->b;
    int along = r->op->access.tile_axis[axis], extent = r->op->access.shape.dims[along];
    int64_t step = test->steps[along], stride = step < 0 ? -step : step;
    Value *start = AXIS_ARG(r->op, axis, AXIS_START);
    Affine first = form_of(r->x, start)->affine, base = affine_base(*test);
    Affine scaled = step < 0 ? affine_plus(base, 1) : affine_times(base, -1);
    Affine point = affine_add(scaled, 1, first), end = affine_plus(first, extent);
    if (stride == 1 && affine_fits(r->x, &point, (Shape){0}, ELEM_I64))
        return ir_affine(b, &point);
    if (!affine_fits(r->x, &scaled, (Shape){0}, ELEM_I64) ||
        !affine_fits(r->x, &end, (Shape){0}, ELEM_I64))
        return NULL;
    Value *count = ir_binary(b, OP_CEILDIV, ir_affine(b, &scaled), ir_i64(b, stride));
    count = ir_binary(b, OP_MAX, ir_binary(b, OP_MIN, count, ir_i64(b, extent)), ir_i64(b, 0));
    return ir_binary(b, OP_ADD, start, count);
}

/* Makes the bounds skip the elements that fail a test. Tells whether they can. */
static bool narrow_bounds(Rewrite *r, const Affine *test)
{
    Op *op = r->op;
    Conditions given = in_bounds(r, r->overreads);
    if (proves(r->x, *test, op->access.shape, &given))
        return true;
    int along = affine_axis(test), axis = along < 0 ? -1 : access_axis_along(&op->access, along);
    Value *point = axis < 0 || AXIS_ARG(op, axis, AXIS_INDEX) ? NULL : turning_point(r, test, axis);
    if (!point)
        return false;
    bool rises = test->steps[along] > 0;
    Value **bound = &AXIS_ARG(op, axis, rises ? AXIS_LOW : AXIS_HIGH);
    *bound = ir_binary(r->b, rises ? OP_MAX : OP_MIN, *bound, point);
    r->changed = true;
    return true;
}

/* Whether each number in `range` is either in `inside` or congruent to none there, modulo 2^32. */
static bool has_no_alias(Range range, Int128 first_inside, Int128 last_inside)
{
    return range.max - first_inside <= UINT32_MAX && last_inside - range.min <= UINT32_MAX;
}

/* An index that overflows 32 bits lands far outside a small array, and so does the window that
 * starts at its first element, taken as signed. Then the two reach the same elements. */
static bool overflows_harmlessly(const Rewrite *r, int axis, Elem wraps)
{
    const Op *op = r->op;
    Range start = range_of_value(r->x, AXIS_ARG(op, axis, AXIS_START));
    Int128 first = -(Int128)start.max;
    Int128 last = (Int128)range_of_value(r->x, AXIS_ARG(op, axis, AXIS_HIGH)).max - start.min;
    Range window = {INT32_MIN, (int64_t)INT32_MAX + MAX_TILE_ELEMENTS, 0};
    return elem_size(wraps) == 4 && has_no_alias(range_of_type(wraps), first, last) &&
           has_no_alias(window, first, last);
}

/* Without any index, each of a tile's elements must have a position of its own. */
static bool may_lose_index(const Op *op, int axis, int along)
{
    for (int other = 0; other < op->access.rank; other++)
        if (other != axis && AXIS_ARG(op, other, AXIS_INDEX))
            return true;
    for (int other = 0; other < op->access.shape.rank; other++)
        if (other != along && op->access.shape.dims[other] > 1 &&
            access_axis_along(&op->access, other) < 0)
            return false;
    return true;
}

static void absorb_index(Rewrite *r, int axis)
{
    Op *op = r->op;
    Shape shape = op->access.shape;
    Value *index = AXIS_ARG(op, axis, AXIS_INDEX);
    if (!index || op->access.tile_axis[axis] >= 0)
        return;
    Form form = *form_of(r->x, index);
    int along = affine_axis(&form.affine);
    bool is_window =
        along >= 0 && form.affine.steps[along] == 1 && access_axis_along(&op->access, along) < 0;
    if (form.affine.unknown || (affine_varies(&form.affine) && !is_window) ||
        !may_lose_index(op, axis, along))
        return;
    bool overflows =
        elem_size(form.wraps) < 8 && !affine_fits(r->x, &form.affine, shape, form.wraps);
    if (overflows && !overflows_harmlessly(r, axis, form.wraps)) {
        form = exact_form(r->x, index);
        overflows = false;
    }
    Conditions given = r->demand;
    if (form.provisos.count)
        add_mask_conditions(r->x, &given, op->args[ARG_MASK], false);
    if (form.affine.unknown || !proves_all(r->x, &form.provisos, shape, &given))
        return;

    Value *offset = ir_affine(r->b, &form.affine), **start = &AXIS_ARG(op, axis, AXIS_START);
    if (overflows)
        offset = ir_convert(r->b, ir_convert(r->b, offset, ELEM_I32), ELEM_I64);
    *start = ir_binary(r->b, OP_ADD, *start, offset);
    AXIS_ARG(op, axis, AXIS_INDEX) = NULL;
    op->access.tile_axis[axis] = (int8_t)along;
    /* What the index never reached is left unread. */
    for (int i = 0; i < form.provisos.count; i++)
        narrow_bounds(r, form.provisos.items[i]);
    r->changed = true;
}

static bool absorb_term(Rewrite *r, const Conjunct *term)
{
    Conditions given = in_bounds(r, true);
    bool absorbed =
        term->is_affine && proves_all(r->x, &term->provisos, r->op->access.shape, &given);
    for (int i = 0; absorbed && i < term->tests.count; i++)
        absorbed = narrow_bounds(r, term->tests.items[i]);
    return absorbed;
}

static void absorb_mask(Rewrite *r)
{
    Value **mask = &r->op->args[ARG_MASK];
    if (!*mask)
        return;
    Conjunction all;
    split_mask(r->x, *mask, false, &all);
    unsigned absorbed = 0;
    for (int i = 0; i < all.count; i++)
        absorbed |= (unsigned)absorb_term(r, &all.items[i]) << i;
    if (!absorbed)
        return;
    *mask = NULL;
    for (int i = 0; i < all.count; i++) {
        const Conjunct *term = &all.items[i];
        if (absorbed >> i & 1)
            continue;
        Value *tile = term->negated ? ir_unary(r->b, OP_NOT, term->tile) : term->tile;
        tile = ir_follow(r->b, tile, term->path);
        *mask = *mask ? ir_binary(r->b, OP_AND, *mask, tile) : tile;
    }
    r->changed = true;
}

static void widen_bounds(Rewrite *r, int axis)
{
    Op *op = r->op;
    if (!access_is_clipped_along(op, axis))
        return;
    Value **low = &AXIS_ARG(op, axis, AXIS_LOW), **high = &AXIS_ARG(op, axis, AXIS_HIGH);
    Value *extent = AXIS_ARG(op, axis, AXIS_EXTENT);
    Affine first = access_position(r->x, op, axis), last = first;
    Affine end = affine_plus(form_of(r->x, extent)->affine, -1);
    Conditions given = r->overreads ? r->demand : (Conditions){0};
    add_condition(r->b->f->c, &given, first);
    add_condition(r->b->f->c, &given, affine_add(end, -1, last));
    if (first.unknown) {
        first = (Affine){0};
        last = end;
    }
    Bits bits;
    if (!(ir_constant(*low, &bits) && bits == 0) &&
        proves(r->x, affine_add(first, -1, form_of(r->x, *low)->affine), op->access.shape,
               &given)) {
        *low = ir_i64(r->b, 0);
        r->changed = true;
    }
    Affine room = affine_add(affine_plus(form_of(r->x, *high)->affine, -1), -1, last);
    if (*high != extent && proves(r->x, room, op->access.shape, &given)) {
        *high = extent;
        r->changed = true;
    }
}

/* Whether a load or an `inside` has something left that knowing its demand could take away. */
static bool could_use_demand(Pass *pass, const Op *op)
{
    if (op_is(op, WRITES) || !op->access.shape.rank)
        return false;
    for (int axis = 0; axis < op->access.rank; axis++) {
        Value *index = AXIS_ARG(op, axis, AXIS_INDEX);
        if (index && !form_of(pass->x, index)->affine.unknown)
            return true;
    }
    return op->args[ARG_MASK] ||
           (op->code == OP_LOAD && pass->has_products && access_is_clipped(op));
}

static Value *find_window(Builder *b, Op *op, void *data)
{
    Pass *pass = data;
    if (!op_is(op, ACCESSES) || (pass->uses_demand && !could_use_demand(pass, op)))
        return NULL;
    Rewrite r = {.x = pass->x, .b = b, .op = op};
    if (pass->uses_demand) {
        /* Bounds save traffic, but a product's operands gain more from TMA, which takes none. */
        r.demand = *demand_of(pass->x, op->results[0]);
        r.overreads = op->code == OP_LOAD && pass->has_products &&
                      is_read_only(b->f->signature, pass->x->facts, op->access.param);
    }
    for (int axis = 0; axis < op->access.rank; axis++)
        absorb_index(&r, axis);
    absorb_mask(&r);
    for (int axis = 0; axis < op->access.rank; axis++)
        widen_bounds(&r, axis);
    pass->changed |= r.changed;
    pass->wants_demand |= could_use_demand(pass, op);
    return NULL;
}

/* Demand comes from the stores' bounds, so it is asked for in a second walk. */
bool find_windows(Function *f, Indices *x)
{
    Pass pass = {.x = x, .has_products = block_contains(f->body, OP_MMA)};
    ir_rewrite(f, find_window, &pass);
    pass.uses_demand = pass.wants_demand;
    if (pass.uses_demand)
        ir_rewrite(f, find_window, &pass);
    return pass.changed;
}
