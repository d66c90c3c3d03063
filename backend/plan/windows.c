/* A product reads an operand in shared memory where it lies, through any *windows* on the way:
 * views, slices of consecutive elements, and a reshape that merges all the axes but the last.
 *
 *     values = keys[:, :512]               values = reshape(pages, [64, 128])
 */
#include "backend/plan/plan.h"

enum { SWIZZLED_ROWS = 8 };

static bool lies_in_buffer(const Value *tile)
{
    return defined_by(tile, OP_STAGE_TILE) || (tile->op && fills_shared(tile->op));
}

int last_row_axis(Shape shape)
{
    shape.rank--;
    return last_long_axis(shape);
}

bool is_window(const Op *op)
{
    if (op->code != OP_RESHAPE && op->code != OP_SLICE)
        return is_view(op);
    Shape from = op->args[0]->type.shape, to = op->results[0]->type.shape;
    if (op->code == OP_RESHAPE)
        return is_view(op) || (lies_in_buffer(op->args[0]) && from.rank > 2 && to.rank == 2 &&
                               to.dims[1] == from.dims[from.rank - 1]);
    for (int axis = 0; axis < to.rank; axis++)
        if (op->step[axis] != 1)
            return false;
    return lies_in_buffer(operand_root(op->args[0], &(int){COPY}));
}

/* The axis of a window's operand that lies along one of its result; or COPY. */
static int axis_under(const Op *window, int axis)
{
    Shape from = window->args[0]->type.shape;
    int map[MAX_RANK];
    if (axis == COPY || window->code == OP_SLICE)
        return axis;
    if (window->code == OP_PERMUTE)
        return window->order[axis];
    if (window->code == OP_BROADCAST)
        return is_constant_along(window->results[0], axis) ? COPY : axis;
    if (match_axes(window->results[0]->type.shape, from, map))
        return map[axis];
    return axis ? from.rank - 1 : last_row_axis(from);
}

Value *operand_root(Value *operand, int *axis)
{
    for (const Op *op; (op = operand->op) && is_window(op); operand = op->args[0])
        *axis = axis_under(op, *axis);
    return operand;
}

/* Where the tile starts along one of its axes in the tile under its windows. */
static int window_start(const Value *tile, int axis)
{
    int start = 0;
    for (const Op *op; axis != COPY && is_window(op = tile->op); tile = op->args[0]) {
        start += op->code == OP_SLICE ? op->first[axis] : 0;
        axis = axis_under(op, axis);
    }
    return start;
}

/* A descriptor takes rows that follow each other from a multiple of eight, and starts on a panel
 * unless it stays within one. */
static bool suits_descriptor(const Plan *plan, Value *tile, int along, int across)
{
    int inner = along, outer = across;
    operand_root(tile, &outer);
    const Value *root = operand_root(tile, &inner);
    Shape shape = root->type.shape;
    int size = elem_size(root->type.elem), panel = place(plan, root)->buffer->tiling.panel_bytes;
    int start = window_start(tile, along) * size % panel;
    int length = tile->type.shape.dims[along] * size;
    bool is_merged = false;
    for (const Value *at = tile; at != root; at = at->op->args[0])
        is_merged |= at->op->code == OP_RESHAPE && !is_view(at->op);
    for (int axis = outer + 1; axis < shape.rank; axis++)
        if (axis != inner && shape.dims[axis] > 1)
            return false;
    return is_enabled(plan, OPT_OPERAND_WINDOWS) && outer != COPY &&
           panel % (2 * VECTOR_BYTES) == 0 && start % (2 * VECTOR_BYTES) == 0 &&
           (!start || start + length <= panel) && window_start(tile, across) % SWIZZLED_ROWS == 0 &&
           (is_merged ? inner == shape.rank - 1 : shape.dims[outer] % SWIZZLED_ROWS == 0);
}

int shared_row_axis(const Plan *plan, Value *tile)
{
    Shape shape = tile->type.shape;
    int axes[2] = {shape.rank - 2, shape.rank - 1};
    if (shape.rank < 2 || !is_layout_free(plan, tile))
        return COPY;
    operand_root(tile, &axes[0]);
    const Value *root = operand_root(tile, &axes[1]);
    if (place(plan, root)->storage != STORAGE_SHARED)
        return COPY;
    bool is_whole = true;
    for (const Value *at = tile; at != root; at = at->op->args[0])
        is_whole &= is_view(at->op);
    for (int i = 0; i < 2; i++) {
        int along = shape.rank - 2 + i, across = shape.rank - 1 - i;
        if (axes[i] == place(plan, root)->buffer->tiling.inner &&
            (axes[1 - i] != COPY || shape.dims[across] == 1) &&
            (is_whole || suits_descriptor(plan, tile, along, across)))
            return along;
    }
    return COPY;
}
