/* Views. Subscripts only move a start and set an extent; a memory op reads them off as an Access.
 *
 * A tile that covers a window cannot leave it, so a window narrows the bounds only when it is
 * subscripted again by something that may reach outside: `x[i +: 64]` tests against the array
 * alone, and `x[lo:hi][j +: 64]` against max(0, lo) and min(n, hi). */
#include "frontend/elaborate/elaborator.h"

#include <string.h>

static View *new_view(Elaborator *e, int rank)
{
    e->operations += (1 + rank) / 2;
    spend(e, NULL, 1);
    return allocate(e->c, 1, sizeof(View) + (size_t)rank * sizeof(ViewAxis));
}

View *copy_view(Elaborator *e, const View *view)
{
    return memcpy(new_view(e, view->rank), view,
                  sizeof(View) + (size_t)view->rank * sizeof(ViewAxis));
}

View *whole_array(Elaborator *e, int param, const Item *extents, int rank)
{
    View *view = new_view(e, rank);
    *view = (View){.param = param, .rank = rank, .gather_axis = -1, .params = 1ULL << param};
    Value *zero = rank ? ir_i64(&e->b, 0) : NULL;
    for (int i = 0; i < rank; i++) {
        Value *extent = to_position(e, &extents[i]);
        view->axes[i] = (ViewAxis){.parts = {zero, extent, zero, extent, NULL, extent}};
        if (!static_integer(&extents[i], &view->axes[i].size))
            view->axes[i].size = RUN_TIME;
    }
    return view;
}

static bool at_least(const Value *value, int64_t least)
{
    Bits bits;
    return ir_constant(value, &bits) && (int64_t)bits >= least;
}

void clip_axis(Elaborator *e, ViewAxis *axis)
{
    const int64_t far = INT64_MIN / 2;
    Builder *b = &e->b;
    Value **parts = axis->parts;
    if (!axis->windowed)
        return;
    /* From the start, no more than `high` elements matter; that keeps the end from wrapping. */
    Value *start = parts[VIEW_START], *length = parts[VIEW_EXTENT];
    if (axis->size == RUN_TIME || axis->size > -(far + 1)) {
        length = ir_binary(b, OP_MIN, length, ir_binary(b, OP_SUB, parts[VIEW_HIGH], start));
        /* A later subscript could wrap a start this far out back into the array. */
        if (!at_least(start, far))
            length = ir_ternary(b, OP_SELECT, ir_binary(b, OP_LT, start, ir_i64(b, far)),
                                ir_i64(b, 0), length);
    }
    parts[VIEW_HIGH] = ir_binary(b, OP_MIN, parts[VIEW_HIGH], ir_binary(b, OP_ADD, start, length));
    parts[VIEW_LOW] = ir_binary(b, OP_MAX, parts[VIEW_LOW], start);
    axis->windowed = false;
}

/* Moves to `offset` (0 if not given), for `size` elements. */
static void advance(Elaborator *e, ViewAxis *axis, const Item *offset, int64_t size)
{
    int64_t first = 0;
    bool moves = offset->kind != ITEM_NOTHING;
    bool inside = (!moves || static_integer(offset, &first)) && size != RUN_TIME && first >= 0 &&
                  axis->size != RUN_TIME && size <= axis->size - first;
    if (!inside)
        clip_axis(e, axis);
    if (moves)
        axis->parts[VIEW_START] =
            ir_binary(&e->b, OP_ADD, axis->parts[VIEW_START], to_position(e, offset));
}

static int64_t expect_length(Elaborator *e, const Item *length)
{
    int64_t size = expect_integer(e, length);
    if (size <= 0)
        reject(e, length->at, "a window's extent must be positive, but this is %s",
               exact_text(e, &(Item){.kind = ITEM_INTEGER, .integer = size}));
    return size;
}

static void take_window(Elaborator *e, ViewAxis *axis, const Item *start, const Item *length)
{
    int64_t size = expect_length(e, length);
    advance(e, axis, start, size);
    axis->parts[VIEW_EXTENT] = ir_i64(&e->b, size);
    axis->size = size;
    axis->windowed = true;
}

/* max(high - low, 0), with no wrapping. */
static Value *distance(Elaborator *e, Value *low, Value *high)
{
    Builder *b = &e->b;
    Value *difference = ir_binary(b, OP_SUB, ir_binary(b, OP_MAX, high, low), low);
    if (at_least(low, 0))
        return difference;
    Value *wrapped = ir_binary(b, OP_LT, difference, ir_i64(b, 0));
    return ir_ternary(b, OP_SELECT, wrapped, ir_i64(b, INT64_MAX), difference);
}

static void take_slice(Elaborator *e, ViewAxis *axis, const Item *parts)
{
    const Item *low = &parts[0], *high = &parts[1];
    bool has_low = low->kind != ITEM_NOTHING, has_high = high->kind != ITEM_NOTHING;
    if (!has_low && !has_high)
        return;
    int64_t first = 0, end = axis->size, size = RUN_TIME;
    if ((!has_low || static_integer(low, &first)) &&
        (has_high ? static_integer(high, &end) : end != RUN_TIME))
        size = (int64_t)MIN(MAX((Exact)end - first, 0), INT64_MAX);
    Value *extent = size != RUN_TIME ? ir_i64(&e->b, size) : NULL;
    if (!extent) {
        Value *to = has_high ? to_position(e, high) : axis->parts[VIEW_EXTENT];
        Value *from = has_low ? to_position(e, low) : ir_i64(&e->b, 0);
        extent = distance(e, from, to);
        remember_slice(e, extent, from, to, 1);
    }
    advance(e, axis, low, size);
    axis->parts[VIEW_EXTENT] = extent;
    axis->size = size;
    axis->windowed = true;
}

static void take_index(Elaborator *e, View *view, int position, const Item *index)
{
    ViewAxis *axis = &view->axes[position];
    int64_t constant;
    if (index->kind == ITEM_NONE)
        reject(e, index->at, "`none` adds an axis to a tile, not to a view; load first");
    if (!is_number(index) || !elem_is_integer(type_of(e, index).elem))
        reject_kind(e, index, "an integer scalar or an integer tile as a subscript");
    if (static_integer(index, &constant) && constant < 0)
        reject(e, index->at,
               "a negative subscript is out of bounds, and does not count from the end; the last "
               "element of n is `n - 1`");
    axis->dropped = true;
    if (type_of(e, index).shape.rank == 0) {
        advance(e, axis, index, 1);
        return;
    }
    clip_axis(e, axis);
    axis->parts[VIEW_INDEX] = to_elem(e, index, ELEM_I64);
    Value so_far = {.type = {ELEM_I64, view->gathered}};
    view->gathered = common_shape(e, index->at, (Item[]){tile_item(&so_far), *index}, 2);
    if (view->gather_axis < 0)
        view->gather_axis = position;
}

static bool has_step(const Item *parts)
{
    int64_t step;
    return parts[2].kind != ITEM_NOTHING && !(static_integer(&parts[2], &step) && step == 1);
}

/* Only a static step can make a slice run backwards; any other below 1 leaves it empty. */
static const View *take_steps(Elaborator *e, const Node *index, const View *view, int axis,
                              const Item *extent, const Item *parts)
{
    Builder *b = &e->b;
    Value *step = to_position(e, &parts[2]), *zero = ir_i64(b, 0);
    if (index->kind == NODE_WINDOW)
        return step_view(e, index, view, axis, to_position(e, &parts[0]), step,
                         integer_item(expect_length(e, &parts[1])));
    int64_t known = 1;
    bool is_known = static_integer(&parts[2], &known);
    if (known == 0)
        reject(e, parts[2].at, "a slice's step cannot be 0");
    Value *size = to_position(e, extent), *ends[] = {zero, size};
    if (known < 0) {
        ends[0] = ir_with(b, OP_SUB, size, 1);
        ends[1] = ir_i64(b, -1);
    }
    for (int i = 0; i < 2; i++)
        ends[i] = parts[i].kind == ITEM_NOTHING ? ends[i] : to_position(e, &parts[i]);
    Value *stride =
        known < 0 ? ir_i64(b, -MAX(known, -INT64_MAX)) : ir_binary(b, OP_MAX, step, zero);
    Value *count = ir_binary(b, OP_CEILDIV, distance(e, ends[known < 0], ends[known > 0]), stride);
    if (is_known && known != INT64_MIN)
        remember_slice(e, count, ends[known < 0], ends[known > 0], MAX(known, -known));
    return step_view(e, index, view, axis, ends[0], step, settle(tile_item(count)));
}

const View *subscript_view(Elaborator *e, const Node *node, const View *outer, const Item *parts)
{
    if (outer->kind == VIEW_CHOSEN) {
        const View *then = subscript_view(e, node, outer->bases[0], parts);
        return choose_view(e, node, outer->condition, then,
                           subscript_view(e, node, outer->bases[1], parts));
    }
    if (outer->kind == VIEW_LIST)
        outer = open_list(e, node->items, outer, parts);
    if (outer->gather_axis >= 0)
        reject(e, node, "a view made with an index tile cannot be subscripted again");
    Item extents[2 * MAX_RANK];
    int rank = view_extents(outer, extents), axis = 0;
    EACH_NODE(index, node->items) {
        const Item *own = &parts[(ptrdiff_t)axis * SUBSCRIPT_PARTS];
        if (axis < rank && has_step(own))
            outer = take_steps(e, index, outer, axis, &extents[axis], own);
        axis++;
    }
    View *view = copy_view(e, outer);
    int position = 0;
    EACH_NODE(index, node->items) {
        while (position < view->rank && view->axes[position].dropped)
            position++;
        if (position == view->rank && parts->kind != ITEM_NONE)
            reject(e, index, "too many subscripts: %d for a view of rank %d",
                   count_nodes(node->items), rank);
        if (index->kind != NODE_WINDOW && index->kind != NODE_SLICE)
            take_index(e, view, position, parts);
        else if (index->kind == NODE_WINDOW && !has_step(parts))
            take_window(e, &view->axes[position], &parts[0], &parts[1]);
        else if (!has_step(parts))
            take_slice(e, &view->axes[position], parts);
        position++;
        parts += SUBSCRIPT_PARTS;
    }
    return view;
}

int view_extents(const View *view, Item extents[2 * MAX_RANK])
{
    int rank = 0;
    for (int i = 0; i < view->rank; i++) {
        const ViewAxis *axis = &view->axes[i];
        for (int j = 0; i == view->gather_axis && j < view->gathered.rank; j++)
            extents[rank++] = integer_item(view->gathered.dims[j]);
        if (!axis->dropped)
            extents[rank++] = axis->size == RUN_TIME ? tile_item(axis->parts[VIEW_EXTENT])
                                                     : integer_item(axis->size);
    }
    return rank;
}

Shape view_shape(Elaborator *e, const Item *view)
{
    if (view->kind != ITEM_VIEW || view->view->kind == VIEW_LIST)
        reject_kind(e, view, "an array or a view of one, such as `x[i +: 64]`");
    Item extents[2 * MAX_RANK];
    int64_t sizes[2 * MAX_RANK];
    int rank = view_extents(view->view, extents);
    for (int i = 0; i < rank; i++) {
        if (static_length(e, &extents[i], &sizes[i]))
            continue;
        blame_parameter(e, view->at, &extents[i]);
        reject(e, view->at,
               "axis %d of this view has a run-time extent, but a tile needs static ones; take "
               "a window such as `:N` or `start +: N`, with N known at compile time",
               i);
    }
    return make_shape(e, view->at, sizes, rank);
}
