/* Which elements an access touches over a whole launch. A position is read as a number in a mixed
 * radix, whose *digits* are the tile's coordinates, the counters of loops and the block's place:
 *
 *     x[bid(0) * 4 * n + j +: 256]      coordinate: 256 of stride 1
 *     for j in range(0, 4 * n, 256)     j: cdiv(4 * n, 256) of stride 256     bid(0): stride 4 * n
 *
 * No element is touched twice if every one of those is a digit, and each stride clears all that the
 * smaller digits span. None is missed if it only just does. The order of strides that are not
 * constants is a guess, but a wrong one only makes the test fail. */
#include "ir/gradient/derive.h"

#include <math.h>

enum { MAX_DIGITS = 12, MAX_STEPS = 64, MEMBER = MAX_RANK };

/* It counts from 0. A quotient and a remainder of a digit are digits too. */
typedef struct {
    Value *variable; /* or NULL for the tile's coordinate along `axis`, or for which access it is */
    int axis;
    Value *stride, *count; /* terms; the count is NULL if it is none */
} Digit;

/* offset + the sum of stride * digit */
typedef struct {
    bool is_unknown;
    bool is_opaque; /* a scalar of which nothing is known is added too */
    Value *offset;
    Value *limit; /* or NULL. Of those positions, any from here up may be left out */
    int count;
    Digit digits[MAX_DIGITS];
} Position;

typedef struct {
    Survey *s;
    Builder *b;
    int steps_left;
    Value *once, *covers;
    bool overlaps;
    /* The digits that have passed the test. */
    unsigned axes;
    LIST(Value *) variables;
} Tracer;

static const Position unknown = {.is_unknown = true};

static void require(Tracer *t, Value **claim, Value *condition)
{
    *claim = conjoin(t->b, *claim, condition ? condition : ir_const(t->b, ELEM_BOOL, false));
}

static bool match(const Value *a, const Value *b, int *budget)
{
    if (a == b || !a || !b || !a->op || !b->op || a->op->code != b->op->code)
        return a == b;
    if (a->op->code == OP_CONST)
        return a->op->bits == b->op->bits;
    bool same = op_is(a->op, ELEMENTWISE) && a->type.elem == b->type.elem && --*budget > 0;
    for (int i = 0; same && i < a->op->arg_count; i++)
        same = match(a->op->args[i], b->op->args[i], budget);
    return same;
}

/* The terms that are made here have not been merged. */
static bool are_same(const Value *a, const Value *b)
{
    return match(a, b, &(int){MAX_STEPS});
}

/* ---- Reading a position ---- */

static Position digit(Tracer *t, Value *variable, int axis, Value *count)
{
    return (Position){.offset = ir_i64(t->b, 0),
                      .count = !is_known(count, 1),
                      .digits = {{variable, axis, ir_i64(t->b, 1), count}}};
}

static Position scale(Tracer *t, Position p, Value *factor)
{
    if (p.is_unknown)
        return p;
    p.offset = ir_binary(t->b, OP_MUL, p.offset, factor);
    p.limit = p.limit ? ir_binary(t->b, OP_MUL, p.limit, factor) : NULL;
    for (int i = 0; i < p.count; i++)
        p.digits[i].stride = ir_binary(t->b, OP_MUL, p.digits[i].stride, factor);
    return p;
}

static Position sum(Tracer *t, Position p, Position q)
{
    if (p.is_unknown || q.is_unknown || (p.limit && q.limit) || p.count + q.count >= MAX_DIGITS)
        return unknown;
    if (p.limit || q.limit)
        p.limit =
            ir_binary(t->b, OP_ADD, p.limit ? p.limit : q.limit, p.limit ? q.offset : p.offset);
    p.offset = ir_binary(t->b, OP_ADD, p.offset, q.offset);
    p.is_opaque |= q.is_opaque;
    for (const Digit *new = q.digits; new < q.digits + q.count; new ++) {
        Digit *old = p.digits;
        while (old < p.digits + p.count &&
               (old->variable != new->variable || old->axis != new->axis))
            old++;
        if (old < p.digits + p.count)
            old->stride = ir_binary(t->b, OP_ADD, old->stride, new->stride);
        else
            p.digits[p.count++] = *new;
    }
    return p;
}

static bool is_fixed(const Position *p)
{
    return !p->is_unknown && !p->is_opaque && !p->count;
}

static Position read_value(Tracer *t, Value *value);

/* A loop that strides over the grid starts at a digit, and those that start later may end sooner.
 */
static Position read_counter(Tracer *t, const Op *loop)
{
    Position start = read_value(t, loop->args[0]);
    Value *stop = loop->args[1], *step = loop->args[2], *count = NULL;
    if (start.is_unknown || !is_term(t->s, step))
        return unknown;
    bool is_staggered = !is_fixed(&start);
    for (int i = 0; i < start.count; i++)
        stop = is_proved(t->s, ir_i64(t->b, 0), 0, start.digits[i].stride) ? stop : NULL;
    if (is_staggered && (start.is_opaque || !is_proved(t->s, ir_i64(t->b, 0), 0, step)))
        stop = NULL;
    if (stop && is_term(t->s, stop))
        count = count_trips(t->b, start.offset, stop, step);
    Position p = sum(t, start, scale(t, digit(t, loop->blocks[0]->params[0], 0, count), step));
    if (is_staggered && count) {
        p.is_unknown |= p.limit != NULL;
        p.limit = stop;
    }
    return p;
}

Value *cofactor(const Value *product, const Value *factor)
{
    if (defined_by(product, OP_MAX) && is_known(product->op->args[1], 0))
        product = product->op->args[0];
    for (int side = 0; defined_by(product, OP_MUL) && side < 2; side++)
        if (are_same(product->op->args[side], factor))
            return product->op->args[!side];
    return NULL;
}

static Position read_division(Tracer *t, Value *value)
{
    const Op *op = value->op;
    Position whole = read_value(t, op->args[0]);
    const Digit *d = whole.digits;
    if (whole.is_unknown || whole.is_opaque || whole.count != 1 || d->variable != op->args[0] ||
        !d->count || !is_known(d->stride, 1) || !is_known(whole.offset, 0) ||
        !is_term(t->s, op->args[1]))
        return unknown;
    Value *divisor = ir_convert(t->b, op->args[1], ELEM_I64), *rest = cofactor(d->count, divisor);
    require(t, &t->once, at_most(t->s, ir_i64(t->b, !rest), divisor));
    if (!rest) {
        rest = ir_binary(t->b, OP_CEILDIV, d->count, divisor);
        require(t, &t->covers, ir_with(t->b, OP_EQ, ir_binary(t->b, OP_MOD, d->count, divisor), 0));
    }
    Position p = digit(t, value, 0, op->code == OP_MOD ? divisor : rest);
    p.count = 1; /* Even if it is always 0, it is the other's partner. */
    return p;
}

static Position read_rearrangement(Tracer *t, const Op *op)
{
    Position p = read_value(t, op->args[0]);
    for (Digit *d = p.digits; d < p.digits + p.count; d++) {
        Affine coordinate = {0};
        if (d->variable)
            continue;
        coordinate.steps[d->axis] = 1;
        coordinate = affine_forward(coordinate, op);
        d->axis = affine_axis(&coordinate);
        if (coordinate.unknown || d->axis < 0 || coordinate.steps[d->axis] != 1 ||
            coordinate.constant)
            return unknown;
    }
    return p;
}

static Position read_op(Tracer *t, Value *value)
{
    const Op *op = value->op;
    if (is_rearrangement(op))
        return read_rearrangement(t, op);
    switch (op->code) {
    case OP_BID:
        return digit(t, value, 0, t->s->f->grid[op->axis]);
    case OP_IOTA:
        return digit(t, NULL, 0, NULL);
    case OP_CONVERT:
        return read_value(t, op->args[0]);
    case OP_ADD:
    case OP_SUB:
        return sum(t, read_value(t, op->args[0]),
                   scale(t, read_value(t, op->args[1]), ir_i64(t->b, op->code == OP_ADD ? 1 : -1)));
    case OP_MUL: {
        Position p = read_value(t, op->args[0]), q = read_value(t, op->args[1]);
        return is_fixed(&q)   ? scale(t, p, q.offset)
               : is_fixed(&p) ? scale(t, q, p.offset)
                              : unknown;
    }
    case OP_SELECT:
        return range_of_value(&t->s->indices, op->args[0]).min ? read_value(t, op->args[1])
                                                               : unknown;
    case OP_FLOORDIV:
    case OP_MOD:
        return read_division(t, value);
    default:
        return unknown;
    }
}

/* A range that may wrap is its type's whole range. */
static bool may_wrap(Tracer *t, const Value *value)
{
    Range range = range_of_value(&t->s->indices, value), all = range_of_type(value->type.elem);
    return value->type.elem != ELEM_I64 && range.min == all.min && range.max == all.max;
}

static Position read_value(Tracer *t, Value *value)
{
    if (is_term(t->s, value))
        return (Position){.offset = ir_convert(t->b, value, ELEM_I64)};
    Position p = unknown;
    const Block *block = value->block;
    if (elem_is_integer(value->type.elem) && !may_wrap(t, value) && --t->steps_left > 0) {
        if (value->op)
            p = read_op(t, value);
        else if (block->owner->code == OP_FOR && value == block->params[0])
            p = read_counter(t, block->owner);
    }
    bool is_opaque = p.is_unknown && !value->type.shape.rank;
    return is_opaque ? (Position){.is_opaque = true, .offset = ir_i64(t->b, 0)} : p;
}

static Position read_axis(Tracer *t, const Op *access, int axis)
{
    int along = access->access.tile_axis[axis];
    Value *index = AXIS_ARG(access, axis, AXIS_INDEX);
    t->steps_left = MAX_STEPS;
    Position p = read_value(t, AXIS_ARG(access, axis, AXIS_START));
    if (index || (along >= 0 && access->access.shape.dims[along] > 1))
        p = sum(t, p, index ? read_value(t, index) : digit(t, NULL, along, NULL));
    for (Digit *d = p.digits; d < p.digits + p.count; d++)
        d->count = d->variable ? d->count : count_along(t->s, access, d->axis);
    return p;
}

/* ---- The test ---- */

/* Rises with the number of factors that are not constants, and then with the others' product. */
static double guess_size(const Value *stride, int depth)
{
    Bits bits;
    if (ir_constant(stride, &bits))
        return fabs((double)(int64_t)bits);
    if (!depth || !defined_by(stride, OP_MUL))
        return 0x1p32;
    return guess_size(stride->op->args[0], depth - 1) * guess_size(stride->op->args[1], depth - 1);
}

/* Puts the smallest stride first, and turns round the digits that plainly count down. */
static void sort_digits(Tracer *t, Position *p)
{
    for (int i = 0; i < p->count; i++) {
        Digit d = p->digits[i];
        if (d.count && is_proved(t->s, d.stride, 0, ir_i64(t->b, 0))) {
            Value *reach = ir_binary(t->b, OP_MUL, d.stride, ir_with(t->b, OP_SUB, d.count, 1));
            p->offset = ir_binary(t->b, OP_ADD, p->offset, reach);
            d.stride = ir_unary(t->b, OP_NEG, d.stride);
            require(t, &t->covers, ir_const(t->b, ELEM_BOOL, !p->limit));
        }
        int at = i;
        for (; at > 0 &&
               guess_size(p->digits[at - 1].stride, MAX_RANK) > guess_size(d.stride, MAX_RANK);
             at--)
            p->digits[at] = p->digits[at - 1];
        p->digits[at] = d;
    }
}

/* Beside an opaque scalar, a variable tells nothing; but the coordinates still differ. */
static void test_axis(Tracer *t, Position p, Value *extent)
{
    Value *one = ir_i64(t->b, 1), *span = one;
    sort_digits(t, &p);
    for (const Digit *d = p.digits; d < p.digits + p.count; d++) {
        if (p.is_opaque && d->variable)
            continue;
        Value *clears = span ? at_most(t->s, span, d->stride) : NULL;
        t->overlaps |= is_known(clears, false);
        require(t, &t->once, clears);
        require(t, &t->covers, span && d->count ? at_most(t->s, d->stride, span) : NULL);
        require(t, &t->covers, d->count ? at_most(t->s, one, d->count) : NULL);
        span = d->count ? ir_binary(t->b, OP_MUL, d->stride, d->count) : NULL;
        if (d->variable)
            PUSH(t->b->f->c, t->variables, d->variable);
        else if (t->axes >> d->axis & 1)
            require(t, &t->covers, NULL);
        t->axes |= d->variable ? 0 : 1U << d->axis;
    }
    if (p.is_unknown || p.is_opaque || !span) {
        require(t, &t->covers, NULL);
        return;
    }
    require(t, &t->covers, at_most(t->s, p.offset, ir_i64(t->b, 0)));
    require(t, &t->covers, at_most(t->s, extent, ir_binary(t->b, OP_ADD, p.offset, span)));
    if (p.limit)
        require(t, &t->covers, at_most(t->s, extent, p.limit));
}

/* Puts what was divided in place of a quotient and its remainder. */
static bool join_partners(Tracer *t)
{
    Value **all = t->variables.items;
    for (int i = 0; i < t->variables.count; i++)
        for (int j = 0; defined_by(all[i], OP_FLOORDIV) && j < t->variables.count; j++)
            if (defined_by(all[j], OP_MOD) && all[i]->op->args[0] == all[j]->op->args[0] &&
                all[i]->op->args[1] == all[j]->op->args[1]) {
                all[i] = all[i]->op->args[0];
                all[j] = all[--t->variables.count];
                return true;
            }
    return false;
}

static void take_variable(Tracer *t, int axis, const Op *loop)
{
    for (int i = 0; i < t->variables.count; i++) {
        const Value *variable = t->variables.items[i];
        if (loop ? variable == loop->blocks[0]->params[0]
                 : defined_by(variable, OP_BID) && variable->op->axis == axis) {
            t->variables.items[i] = t->variables.items[--t->variables.count];
            return;
        }
    }
    require(t, &t->once, NULL);
}

/* Each axis of the grid, and each loop round `block`, must have been a digit; to cover, just once.
 */
static void test_variables(Tracer *t, const Block *block)
{
    while (join_partners(t)) {
    }
    for (int axis = 0; axis < COUNT_OF(t->s->f->grid); axis++)
        if (!is_known(t->s->f->grid[axis], 1))
            take_variable(t, axis, NULL);
    for (const Op *owner = block->owner; owner; owner = owner->parent->owner)
        if (owner->code == OP_FOR)
            take_variable(t, 0, owner);
        else
            require(t, owner->code == OP_IF ? &t->covers : &t->once, NULL);
    if (t->variables.count)
        require(t, &t->covers, NULL);
}

static Tracer new_tracer(Survey *s)
{
    Value *truth = ir_const(&s->top, ELEM_BOOL, true);
    return (Tracer){s, &s->top, .once = truth, .covers = truth};
}

bool is_regular(Survey *s, const Op *access)
{
    Tracer t = new_tracer(s);
    for (int axis = 0; axis < access->access.rank; axis++) {
        Position p = read_axis(&t, access, axis);
        if (p.is_unknown || p.is_opaque)
            return false;
    }
    return true;
}

/* ---- Several accesses ---- */

/* But for their offsets, and for which of their tiles' axes the coordinates are along. */
static bool have_same_digits(const Position *p, const Position *q)
{
    bool same = !p->is_unknown && !q->is_unknown && !p->is_opaque && !q->is_opaque &&
                p->count == q->count && are_same(p->limit, q->limit);
    for (int i = 0; same && i < p->count; i++)
        same = p->digits[i].variable == q->digits[i].variable &&
               are_same(p->digits[i].stride, q->digits[i].stride) &&
               are_same(p->digits[i].count, q->digits[i].count);
    return same;
}

bool are_congruent(Survey *s, Op *const *accesses, int count)
{
    Tracer t = new_tracer(s);
    const Op *first = accesses[0];
    int differing = 0;
    for (int axis = 0; axis < first->access.rank; axis++) {
        Position p = read_axis(&t, first, axis);
        bool differs = false;
        for (int i = 1; i < count; i++) {
            Position q = read_axis(&t, accesses[i], axis);
            if (accesses[i]->parent != first->parent || !have_same_digits(&p, &q) ||
                !shape_equal(accesses[i]->access.shape, first->access.shape))
                return false;
            for (int j = 0; j < p.count; j++)
                if (p.digits[j].axis != q.digits[j].axis)
                    return false;
            differs |= !are_same(p.offset, q.offset);
        }
        differing += differs;
    }
    return differing == 1;
}

/* Accesses at even distances are one more digit. */
static Position add_members(Tracer *t, Position p, Op *const *accesses, int count, int axis)
{
    Value *before = p.offset, *step = NULL;
    for (int i = 1; i < count; i++) {
        Value *offset = read_axis(t, accesses[i], axis).offset;
        Value *distance = ir_binary(t->b, OP_SUB, offset, before);
        step = step ? step : distance;
        require(t, &t->once,
                conjoin(t->b, at_most(t->s, step, distance), at_most(t->s, distance, step)));
        before = offset;
    }
    return sum(t, scale(t, digit(t, NULL, MEMBER, ir_i64(t->b, count)), step), p);
}

Footprint footprint_of(Survey *s, Op *const *congruent, int count)
{
    Tracer t = new_tracer(s);
    const Op *first = congruent[0];
    for (int axis = 0; axis < first->access.rank; axis++) {
        Position p = read_axis(&t, first, axis);
        bool differs = false;
        for (int i = 1; i < count; i++)
            differs |= !are_same(p.offset, read_axis(&t, congruent[i], axis).offset);
        test_axis(&t, differs ? add_members(&t, p, congruent, count, axis) : p,
                  AXIS_ARG(first, axis, AXIS_EXTENT));
    }
    for (int axis = 0; axis < first->access.shape.rank; axis++)
        if (first->access.shape.dims[axis] > 1 && !(t.axes >> axis & 1))
            require(&t, &t.once, NULL);
    if (count > 1 && !(t.axes >> MEMBER & 1))
        require(&t, &t.once, NULL);
    test_variables(&t, first->parent);
    return (Footprint){t.once, t.covers, t.overlaps};
}

Value *keep_apart(Survey *s, Op *const *accesses, int count)
{
    Tracer t = new_tracer(s);
    const Op *first = accesses[0];
    const Block *shared = first->parent;
    for (int i = 1; i < count; i++)
        while (!block_encloses(shared, accesses[i]->parent))
            shared = shared->owner->parent;
    for (int i = 0; i < count; i++)
        for (const Block *at = accesses[i]->parent; at != shared; at = at->owner->parent)
            if (at->owner->code == OP_FOR && at->owner->is_parallel)
                require(&t, &t.once, NULL);
    for (int axis = 0; axis < first->access.rank; axis++) {
        Position p = read_axis(&t, first, axis);
        bool agree = true;
        for (int i = 1; i < count && agree; i++) {
            Position q = read_axis(&t, accesses[i], axis);
            agree = have_same_digits(&p, &q) && are_same(p.offset, q.offset);
        }
        if (agree)
            test_axis(&t, p, AXIS_ARG(first, axis, AXIS_EXTENT));
    }
    test_variables(&t, shared);
    return t.once;
}
