/* Brings the adds to each element together, and then makes them stores where that is right. */
#include "ir/gradient/derive.h"

enum {
    MAX_ACCUMULATED = 8192, /* elements that a loop carries in order to put off their sum */
    MAX_COMPARED = 64,      /* earlier adds, when one looks for another to join */
};

/* Whether the mask leaves out nothing that is in the array. */
static bool only_repeats_bounds(Indices *x, const Op *add)
{
    Conditions bounds = {0};
    for (int axis = 0; axis < add->access.rank; axis++) {
        Value *index = AXIS_ARG(add, axis, AXIS_INDEX);
        if (!index || form_of(x, index)->provisos.count || form_of(x, index)->wraps != ELEM_I64)
            continue;
        Affine place = affine_add(form_of(x, index)->affine, 1,
                                  form_of(x, AXIS_ARG(add, axis, AXIS_START))->affine);
        Affine last = affine_plus(form_of(x, AXIS_ARG(add, axis, AXIS_EXTENT))->affine, -1);
        add_condition(x->f->c, &bounds, place);
        add_condition(x->f->c, &bounds, affine_add(last, -1, place));
    }
    Conditions tests = bounds;
    return add_mask_conditions(x, &tests, add->args[ARG_MASK], false) &&
           proves_all(x, &tests, add->access.shape, &bounds);
}

/* Has an add give 0 to the elements that it would skip, so that they are written too. Only the
 * limits that count_along() finds are kept, as the elements past those may be another block's. */
static void unmask(Survey *s, Op *add)
{
    Builder b = ir_builder_before(s->f, add);
    Shape shape = add->access.shape;
    Value *live = only_repeats_bounds(&s->indices, add) ? NULL : add->args[ARG_MASK], *mask = NULL;
    for (int axis = 0; axis < shape.rank; axis++) {
        Value *count = count_along(s, add, axis);
        if (!is_known(count, shape.dims[axis]))
            mask = conjoin(&b, mask,
                           ir_binary(&b, OP_LT, ir_positions(&b, shape, axis),
                                     ir_broadcast(&b, count, shape)));
    }
    for (int axis = 0; axis < add->access.rank; axis++) {
        Value **low = &AXIS_ARG(add, axis, AXIS_LOW), **high = &AXIS_ARG(add, axis, AXIS_HIGH);
        if (access_is_clipped_along(add, axis))
            live = conjoin(&b, live, lies_between(&b, add, axis, *low, *high));
        *low = ir_i64(&s->top, 0);
        *high = AXIS_ARG(add, axis, AXIS_EXTENT);
    }
    add->args[ARG_VALUE] = zero_unless(&b, live, add->args[ARG_VALUE]);
    add->args[ARG_MASK] = mask;
}

/* A reshaped view skips a window by moving it out of the array, where a mask would do as well. */
static void unguard(Function *f, Op *add)
{
    Builder b = ir_builder_before(f, add);
    for (int axis = 0; axis < add->access.rank; axis++) {
        const Op *guard = defined_by(AXIS_ARG(add, axis, AXIS_START), OP_SELECT);
        if (!guard || !is_known(guard->args[2], (Bits)-MAX_TILE_ELEMENTS) ||
            AXIS_ARG(add, axis, AXIS_INDEX))
            continue;
        AXIS_ARG(add, axis, AXIS_START) = guard->args[1];
        add->args[ARG_MASK] =
            conjoin(&b, add->args[ARG_MASK], ir_broadcast(&b, guard->args[0], add->access.shape));
    }
}

void unmask_adds(Function *f)
{
    Survey s = survey_function(f);
    OpList adds = list_ops(f, WRITES);
    for (int i = 0; i < adds.count; i++) {
        unguard(f, adds.items[i]);
        if (is_regular(&s, adds.items[i]))
            unmask(&s, adds.items[i]);
    }
}

/* ---- Joining ---- */

static bool have_same_operands(const Op *a, const Op *b)
{
    for (int i = 0; i < a->arg_count; i++)
        if (i != ARG_VALUE && a->args[i] != b->args[i])
            return false;
    return shape_equal(a->access.shape, b->access.shape) &&
           !memcmp(a->access.tile_axis, b->access.tile_axis, (size_t)a->access.rank);
}

/* Whether `point` adds to one element, which is in the window if it is in the array. */
static bool lies_within(Survey *s, const Op *point, const Op *window)
{
    if (shape_size(point->access.shape) > 1 || access_is_gather(point) ||
        access_is_clipped(point) || access_is_gather(window) || access_is_clipped(window) ||
        window->args[ARG_MASK])
        return false;
    for (int axis = 0; axis < point->access.rank; axis++) {
        int along = window->access.tile_axis[axis];
        Value *start = AXIS_ARG(window, axis, AXIS_START);
        Value *length = ir_i64(&s->top, along < 0 ? 1 : window->access.shape.dims[along]);
        if (start != AXIS_ARG(point, axis, AXIS_START) &&
            !(along >= 0 && is_known(start, 0) &&
              is_proved(s, AXIS_ARG(window, axis, AXIS_EXTENT), 0, length)))
            return false;
    }
    return true;
}

/* The point's value at its place in the window, and 0 elsewhere. The clamp lets the comparison be
 * made in 32 bits. */
static Value *spread_point(Builder *b, const Op *point, const Op *window)
{
    Shape shape = window->access.shape;
    Value *hits = NULL, *value = zero_unless(b, point->args[ARG_MASK], point->args[ARG_VALUE]);
    for (int axis = 0; axis < point->access.rank; axis++) {
        int along = window->access.tile_axis[axis];
        if (along < 0)
            continue;
        Value *place = ir_binary(b, OP_SUB, AXIS_ARG(point, axis, AXIS_START),
                                 AXIS_ARG(window, axis, AXIS_START));
        place = ir_with(b, OP_MIN, ir_with(b, OP_MAX, place, (Bits)-1), shape.dims[along]);
        hits = conjoin(
            b, hits,
            ir_binary(b, OP_EQ, ir_positions(b, shape, along), ir_broadcast(b, place, shape)));
    }
    return zero_unless(b, hits, ir_broadcast(b, ir_reshape(b, value, (Shape){0}), shape));
}

/* One of the two goes, and the other takes the place of the later. Returns that, or NULL. */
static Op *join(Survey *s, Op *earlier, Op *later)
{
    if (earlier->parent != later->parent || earlier->access.param != later->access.param)
        return NULL;
    bool is_same = have_same_operands(earlier, later);
    Op *kept = is_same || lies_within(s, earlier, later) ? later : earlier;
    Op *gone = kept == later ? earlier : later;
    if (kept == earlier && !lies_within(s, later, earlier))
        return NULL;
    Builder b = ir_builder_before(s->f, later);
    Value *term = is_same ? gone->args[ARG_VALUE] : spread_point(&b, gone, kept);
    kept->args[ARG_VALUE] = ir_binary(&b, OP_ADD, kept->args[ARG_VALUE], term);
    ir_move(&b, kept);
    ir_remove(gone);
    return kept;
}

static void join_adds(Function *f)
{
    Survey s = survey_function(f);
    OpList adds = list_ops(f, WRITES);
    for (int i = 0; i < adds.count; i++)
        for (int j = i - 1; j >= MAX(i - MAX_COMPARED, 0); j--) {
            Op *kept = adds.items[j] ? join(&s, adds.items[j], adds.items[i]) : NULL;
            adds.items[i] = kept ? kept : adds.items[i];
            adds.items[j] = kept ? NULL : adds.items[j];
        }
}

/* ---- Sinking ---- */

/* The sum of the value over the executions of its block, as a result of the block's owner. What is
 * linear can wait until afterwards, so a reduction is made once and not in each iteration. */
static Value *sum_over_block(Builder *after, Block *block, Value *value, int depth)
{
    Function *f = after->f;
    Op *owner = block->owner, *op = depth && value->block == block ? value->op : NULL;
    if (op && (op->code == OP_RESHAPE || op->code == OP_PERMUTE ||
               (op->code == OP_REDUCE && !op->block_count && op->combine == OP_ADD &&
                shape_size(op->args[0]->type.shape) <= MAX_ACCUMULATED))) {
        Value *sum = sum_over_block(after, block, op->args[0], depth - 1);
        Op *copy = ir_op(after, op->code, &sum, 1, &value->type, 1);
        memcpy(&copy->bits, &op->bits, ATTRIBUTES_SIZE);
        return copy->results[0];
    }
    Builder outside = ir_builder_before(f, owner), end = ir_builder_before(f, block->last);
    Value *zeros = zeros_like(&outside, value);
    if (owner->code == OP_FOR) {
        ir_add_arg(f, block->last, ir_binary(&end, OP_ADD, carry(f, owner, zeros), value));
        return owner->results[owner->result_count - 1];
    }
    for (int side = 0; side < 2; side++)
        ir_add_arg(f, owner->blocks[side]->last, owner->blocks[side] == block ? value : zeros);
    return ir_add_result(f, owner, value->type);
}

/* Tells whether all the operands but the value, or else just those of its place, could be had. */
static bool copy_operands(Function *f, const Op *add, Value **args, bool only_place)
{
    for (int i = 0; i < add->arg_count; i++) {
        int which = (i - ARG_FIRST_AXIS) % ARGS_PER_AXIS;
        bool places = i >= ARG_FIRST_AXIS && (which == AXIS_START || which == AXIS_INDEX);
        if (!add->args[i] || i == ARG_VALUE || (only_place && !places))
            continue;
        args[i] = make_before(f, add->parent->owner, add->args[i]);
        if (!args[i])
            return false;
    }
    return true;
}

static bool sink(Survey *s, Op *add)
{
    Function *f = s->f;
    Value *args[ARG_FIRST_AXIS + MAX_RANK * ARGS_PER_AXIS] = {0};
    if (!add->parent->owner || !copy_operands(f, add, args, true))
        return false;
    if (!copy_operands(f, add, args, false)) {
        unmask(s, add);
        args[ARG_MASK] = NULL;
        CHECK(f->c, copy_operands(f, add, args, false));
    }
    Builder after = ir_builder_before(f, add->parent->owner->next);
    after.loc = add->loc;
    args[ARG_VALUE] = sum_over_block(&after, add->parent, add->args[ARG_VALUE], 2 * MAX_RANK);
    memcpy((void *)add->args, (void *)args, add->arg_count * sizeof *args);
    ir_move(&after, add);
    return true;
}

void gather_adds(Function *f)
{
    for (bool changed = true; changed;) {
        join_adds(f);
        Survey s = survey_function(f);
        OpList adds = list_ops(f, WRITES);
        changed = false;
        for (int i = 0; i < adds.count; i++)
            changed |= sink(&s, adds.items[i]);
        tidy(f);
    }
    ir_verify(f, "gathering adds");
}

/* ---- Placing ---- */

static void write_like(Builder *b, const Op *add, OpCode code, Value *value)
{
    Elem elem = b->f->signature->params[add->access.param].elem;
    if (code == OP_ATOMIC && elem_size(elem) < 2)
        cannot_derive(b->f->c, add->loc,
                      format_string(b->f->c,
                                    "blocks may read the same elements, and %s has no atomics",
                                    elem_info[elem].name),
                      "pass an f32 array for its gradient");
    value = ir_convert(b, value, elem);
    Op *op = ir_op(b, code, add->args, add->arg_count, &value->type, code == OP_ATOMIC);
    op->access = add->access;
    op->args[ARG_VALUE] = value;
}

/* `is_own` says that no other block touches these elements, and that none of them repeats. */
static void accumulate(Builder *b, const Op *add, bool is_own)
{
    Value *value = add->args[ARG_VALUE];
    if (is_own) {
        Type type = {b->f->signature->params[add->access.param].elem, add->access.shape};
        Value *pad = ir_const(b, type.elem, 0);
        Op *load = ir_copy_access(b, OP_LOAD, add, type);
        load->args[ARG_VALUE] = pad;
        value = ir_binary(b, OP_ADD, value, ir_convert(b, load->results[0], value->type.elem));
    }
    write_like(b, add, is_own ? OP_STORE : OP_ATOMIC, value);
}

/* The branch goes if its condition is a constant. */
static void place(Function *f, Op *add, Value *stores, bool is_own)
{
    Builder b = ir_builder_before(f, add), sides[2] = {b, b};
    bool is_settled = is_known(stores, true) || is_known(stores, false);
    Op *branch = is_settled ? NULL : ir_op(&b, OP_IF, &stores, 1, NULL, 0);
    for (int side = 0; branch && side < 2; side++)
        sides[side] = open_branch(&b, branch);
    if (!is_known(stores, false))
        write_like(&sides[0], add, OP_STORE, add->args[ARG_VALUE]);
    if (!is_known(stores, true))
        accumulate(&sides[1], add, is_own && !access_is_gather(add));
    ir_remove(add);
}

/* The first adds may be stores, if they touch no element twice. The others then add to what those
 * have left, which they must not do before the stores are made, as another block's might be. */
static Value *place_array(Survey *s, Op *const *adds, int count)
{
    Builder *top = &s->top;
    Value *never = ir_const(top, ELEM_BOOL, false);
    if (!count)
        return never;
    int first = 1;
    while (first < MIN(count, MAX_COMPARED) && are_congruent(s, adds, first + 1))
        first++;
    Footprint footprint = footprint_of(s, adds, first);
    if (is_known(footprint.once, false) && first > 1) {
        first = 1;
        footprint = footprint_of(s, adds, first);
    }
    Value *apart = keep_apart(s, adds, count);
    Value *stores = conjoin(top, footprint.once, first < count ? apart : NULL);
    for (int i = 0; i < count; i++)
        place(s->f, adds[i], i < first ? stores : never, is_known(apart, true));
    return conjoin(top, stores, footprint.covers);
}

/* Those with fewer elements than the largest go to the ends of their blocks, so that it comes
 * first. */
static void put_largest_first(Function *f)
{
    OpList adds = list_ops(f, WRITES);
    int largest[MAX_PARAMS] = {0};
    for (int i = 0; i < adds.count; i++) {
        const Access *access = &adds.items[i]->access;
        largest[access->param] = MAX(largest[access->param], shape_size(access->shape));
    }
    for (int i = 0; i < adds.count; i++) {
        Op *add = adds.items[i];
        Builder end = ir_builder_before(f, add->parent->last);
        if (shape_size(add->access.shape) < largest[add->access.param])
            ir_move(&end, add);
    }
}

void place_adds(Function *f, const Signature *signature, const Wanted *wanted, Value **covered)
{
    put_largest_first(f);
    Survey s = survey_function(f);
    OpList all = list_ops(f, WRITES);
    f->signature = signature;

    /* What has been proved holds only of a grid that is not empty. */
    Value *runs = NULL;
    for (int axis = 0; axis < COUNT_OF(f->grid); axis++)
        runs = conjoin(&s.top, runs, ir_binary(&s.top, OP_LT, ir_i64(&s.top, 0), f->grid[axis]));
    for (int i = 0; i < MAX_PARAMS; i++) {
        OpList adds = {0};
        if (wanted->of[i] == NO_PARAM)
            continue;
        for (int j = 0; j < all.count; j++)
            if (all.items[j]->access.param == wanted->of[i])
                PUSH(f->c, adds, all.items[j]);
        covered[wanted->of[i]] = conjoin(&s.top, runs, place_array(&s, adds.items, adds.count));
    }
}
