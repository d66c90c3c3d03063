/* A loop that takes one column of a row-major array of scales at a time touches a sector for each
 * row, and that takes cycles of shared memory from wgmma. So the side warp fetches a *span* of
 * neighbouring columns at once, into a buffer of its own, and hands out one to each stage:
 *
 *     for g { async_copy s[i +: 128, g] }   reads   s[i +: 128, g & -8 +: 8]   every eighth time
 */
#include "backend/gpu/gpu.h"
#include "backend/ptx/arith.h"

enum { MAX_SEARCH = 32, ROWS_AT_ONCE = WARP_SIZE / SPAN_COLUMNS, UNROLLED = 4 };

/* Whether one iteration moves the position by `most` or less. */
static bool creeps(const Plan *plan, const Value *position, const Op *loop, int64_t most)
{
    const Block *body = loop->blocks[0];
    const Op *op = position->op;
    if (!op) {
        Range step = place(plan, loop->args[2])->range;
        return position == body->params[0] && step.min >= -most && step.max <= most;
    }
    if (op->arg_count != 2 || position->block != body)
        return false;
    Range by = place(plan, op->args[1])->range;
    if (op->code == OP_FLOORDIV)
        return most == 1 && by.min > 0 && creeps(plan, op->args[0], loop, by.min);
    for (int i = 0; op->code == OP_ADD && i < 2; i++)
        if (is_steady(op->args[i], body, &(int){MAX_SEARCH}))
            return !defined_by(op->args[!i], OP_ADD) && creeps(plan, op->args[!i], loop, most);
    return false;
}

/* The array's axis along which the loop moves the copy, if it changes nothing else; or -1. */
static int creeping_axis(const Plan *plan, const Op *copy)
{
    const Op *loop = copy->parent->owner;
    int unit = access_unit_axis(plan, copy), axis = unit < 0 ? copy->access.rank - 1 : unit;
    if (loop->code != OP_FOR || copy->access.tile_axis[axis] >= 0)
        return -1;
    for (Value *const *arg = copy->args; arg < copy->args + copy->arg_count; arg++) {
        if (!*arg || arg == &copy->args[ARG_VALUE])
            continue;
        if (arg == &AXIS_ARG(copy, axis, AXIS_START)
                ? !creeps(plan, *arg, loop, 1)
                : (*arg)->type.shape.rank || !is_steady(*arg, copy->parent, &(int){MAX_SEARCH}))
            return -1;
    }
    return axis;
}

static const Layout *span_layout(Context *c, Shape shape, int along)
{
    Layout draft = {0};
    layout_add(&draft, LEVEL_LANE, shape.rank - 1, SPAN_COLUMNS, 1);
    layout_add(&draft, LEVEL_LANE, along, ROWS_AT_ONCE, 1);
    layout_add(&draft, LEVEL_REG, along, UNROLLED, ROWS_AT_ONCE);
    layout_add(&draft, LEVEL_LOOP, along, shape.dims[along] / (UNROLLED * ROWS_AT_ONCE),
               UNROLLED * ROWS_AT_ONCE);
    return layout_finish(c, &draft);
}

static void fetch_spans(Plan *plan, AsyncLoad *load, int axis)
{
    Type type = load->tile->type;
    int along = last_long_axis(type.shape), rows = type.shape.dims[along];
    type.shape = shape_with_axis(type.shape, type.shape.rank, SPAN_COLUMNS);
    Builder b = ir_builder_before(plan->f, load->copy);
    Value *column = AXIS_ARG(load->copy, axis, AXIS_START);
    Value *first = ir_with(&b, OP_AND, column, (Bits)-SPAN_COLUMNS);
    Range range = place(plan, column)->range;
    Op *fetch = ir_copy_access(&b, OP_LOAD, load->copy, type);
    ir_remove(fetch);
    new_place(plan, fetch->results[0]);
    place_scalar(plan, first->op->args[1], (Range){-SPAN_COLUMNS, -SPAN_COLUMNS, 0});
    AXIS_ARG(fetch, axis, AXIS_START) =
        place_scalar(plan, first, (Range){range.min & -SPAN_COLUMNS, range.max, 0});
    fetch->access.tile_axis[axis] = (int8_t)(type.shape.rank - 1);

    /* The pitch puts the elements of one cp.async in different banks. */
    int pitch = (round_up(rows, WARP_SIZE) + ROWS_AT_ONCE) * elem_size(type.elem);
    load->span = NEW(plan->c, Span);
    *load->span = (Span){fetch, axis, pitch,
                         new_buffer(plan, NULL, (int64_t)pitch * SPAN_COLUMNS, VECTOR_BYTES)};
    load->layout = span_layout(plan->c, type.shape, along);
}

void choose_spans(Plan *plan)
{
    for (int i = 0; is_enabled(plan, OPT_SPANS) && i < plan->loads.count; i++) {
        AsyncLoad *load = plan->loads.items[i];
        Shape shape = load->tile->type.shape;
        int rows = shape_size(shape);
        if (!load->is_side || plan->config.minimal_shared ||
            elem_size(load->tile->type.elem) != 4 || rows < tuning(plan)->least_span_rows ||
            rows % (UNROLLED * ROWS_AT_ONCE) || shape.rank == MAX_RANK ||
            shape.dims[last_long_axis(shape)] != rows)
            continue;
        int axis = creeping_axis(plan, load->copy);
        if (axis >= 0)
            fetch_spans(plan, load, axis);
    }
}
