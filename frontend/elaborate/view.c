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

static Item view_item(const View *view)
{
    return (Item){.kind = ITEM_VIEW, .view = view};
}

Item whole_array(Elaborator *e, int param, const Item *extents, int rank)
{
    View *view = new_view(e, rank);
    *view = (View){.param = param, .rank = rank, .gather_axis = -1};
    Value *zero = rank ? ir_i64(&e->b, 0) : NULL;
    for (int i = 0; i < rank; i++) {
        Value *extent = to_position(e, &extents[i]);
        view->axes[i] = (ViewAxis){.parts = {zero, extent, zero, extent}, .whole = extent};
        if (!static_integer(&extents[i], &view->axes[i].size))
            view->axes[i].size = RUN_TIME;
    }
    return view_item(view);
}

static bool at_least(const Value *value, int64_t least)
{
    Bits bits;
    return ir_constant(value, &bits) && (int64_t)bits >= least;
}

/* Makes the bounds say what the window does. */
static void clip(Elaborator *e, ViewAxis *axis)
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
        clip(e, axis);
    if (moves)
        axis->parts[VIEW_START] =
            ir_binary(&e->b, OP_ADD, axis->parts[VIEW_START], to_position(e, offset));
}

static void take_window(Elaborator *e, ViewAxis *axis, const Item *start, const Item *length)
{
    int64_t size = expect_integer(e, length);
    if (size <= 0)
        reject(e, length->at, "a window's extent must be positive, but this is %s",
               exact_text(e, &(Item){.kind = ITEM_INTEGER, .integer = size}));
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
    if (parts[2].kind != ITEM_NOTHING)
        reject(e, parts[2].at,
               "a window takes no step; gather with `x[start + arange(N) * step]`, or load a "
               "tile and slice that");
    bool has_low = low->kind != ITEM_NOTHING, has_high = high->kind != ITEM_NOTHING;
    if (!has_low && !has_high)
        return;
    int64_t first = 0, end = axis->size, size = RUN_TIME;
    if ((!has_low || static_integer(low, &first)) &&
        (has_high ? static_integer(high, &end) : end != RUN_TIME))
        size = (int64_t)MIN(MAX((Exact)end - first, 0), INT64_MAX);
    Value *extent = size != RUN_TIME
                        ? ir_i64(&e->b, size)
                        : distance(e, has_low ? to_position(e, low) : ir_i64(&e->b, 0),
                                   has_high ? to_position(e, high) : axis->parts[VIEW_EXTENT]);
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
    clip(e, axis);
    axis->parts[VIEW_INDEX] = to_elem(e, index, ELEM_I64);
    Value so_far = {.type = {ELEM_I64, view->gathered}};
    view->gathered = common_shape(e, index->at, (Item[]){tile_item(&so_far), *index}, 2);
    if (view->gather_axis < 0)
        view->gather_axis = position;
}

Item subscript_view(Elaborator *e, const Node *node, const View *outer, const Item *parts)
{
    if (outer->gather_axis >= 0)
        reject(e, node, "a view made with an index tile cannot be subscripted again");
    View *view = copy_view(e, outer);
    int position = 0;
    EACH_NODE(index, node->items) {
        while (position < view->rank && view->axes[position].dropped)
            position++;
        if (position == view->rank && parts->kind != ITEM_NONE)
            reject(e, index, "too many subscripts: %d for a view of rank %d",
                   count_nodes(node->items), view_extents(outer, (Item[2 * MAX_RANK]){{0}}));
        if (index->kind == NODE_WINDOW)
            take_window(e, &view->axes[position], &parts[0], &parts[1]);
        else if (index->kind == NODE_SLICE)
            take_slice(e, &view->axes[position], parts);
        else
            take_index(e, view, position, parts);
        position++;
        parts += SUBSCRIPT_PARTS;
    }
    return view_item(view);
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
    if (view->kind != ITEM_VIEW)
        reject_kind(e, view, "an array or a view of one, such as `x[i +: 64]`");
    Item extents[2 * MAX_RANK];
    int64_t sizes[2 * MAX_RANK];
    int rank = view_extents(view->view, extents);
    for (int i = 0; i < rank; i++)
        if (!static_integer(&extents[i], &sizes[i]))
            reject(e, view->at,
                   "axis %d of this view has a run-time extent, but a tile needs static ones; take "
                   "a window such as `:N` or `start +: N`, with N known at compile time",
                   i);
    return make_shape(e, view->at, sizes, rank);
}

/* Spreads an index tile over the whole tile, whose axes from `first` on are the gathered ones. */
static Value *spread_index(Elaborator *e, Value *index, Shape gathered, int first, Shape whole)
{
    Shape own = index->type.shape, placed = {.rank = whole.rank};
    first += gathered.rank - own.rank;
    for (int i = 0; i < whole.rank; i++)
        placed.dims[i] = i >= first && i < first + own.rank ? own.dims[i - first] : 1;
    return ir_broadcast(&e->b, ir_reshape(&e->b, index, placed), whole);
}

Op *access_view(Elaborator *e, OpCode code, const Item *item, Elem result, Value *const *first_args)
{
    const View *view = item->view;
    Type type = {result, view_shape(e, item)};
    Value *args[ARG_FIRST_AXIS + MAX_RANK * ARGS_PER_AXIS];
    memcpy(args, first_args, ARG_FIRST_AXIS * sizeof *args);
    int8_t tile_axes[MAX_RANK];
    int next = 0, first_gathered = 0;
    for (int i = 0; i < view->rank; i++) {
        const ViewAxis *axis = &view->axes[i];
        if (i == view->gather_axis) {
            first_gathered = next;
            next += view->gathered.rank;
        }
        tile_axes[i] = (int8_t)(axis->dropped ? -1 : next++);
        Value **to = &args[ARG_FIRST_AXIS + i * ARGS_PER_AXIS], *index = axis->parts[VIEW_INDEX];
        to[AXIS_START] = axis->parts[VIEW_START];
        to[AXIS_LOW] = axis->parts[VIEW_LOW];
        to[AXIS_HIGH] = axis->parts[VIEW_HIGH];
        to[AXIS_EXTENT] = axis->whole;
        to[AXIS_INDEX] =
            index ? spread_index(e, index, view->gathered, first_gathered, type.shape) : NULL;
    }
    Op *op = ir_op(&e->b, code, args, ARG_FIRST_AXIS + view->rank * ARGS_PER_AXIS, &type,
                   result != ELEM_COUNT);
    e->operations += 1 + view->rank / 4;
    op->access.param = view->param;
    op->access.rank = view->rank;
    op->access.shape = type.shape;
    memcpy(op->access.tile_axis, tile_axes, (size_t)view->rank);
    return op;
}
