/* Grades each movement of elements between layouts. One that stays within threads or warps keeps
 * its distributed operand and gets a route. Any other gets an operand in shared memory:
 *
 *     %2 = slice %1                    %2 = to_shared %1
 *                                      %3 = slice %2
 */
#include "backend/layout/index_map.h"
#include "backend/plan/plan.h"
#include "backend/ptx/arith.h"

/* Layouts are chosen at most so many more times. */
enum { MAX_RETRIES = 2 };

/* Whether `op` is in a loop that `tile` is made outside of. */
static bool repeats_on(const Op *op, const Value *tile)
{
    for (const Block *block = op->parent; block != tile->block; block = block->owner->parent)
        if (is_loop(block->owner))
            return true;
    return false;
}

static const Route *route_of(Plan *plan, const Op *op, int operand)
{
    const Value *tile = op->args[operand], *result = op->results[0];
    Move move = {
        .from = place(plan, tile)->layout,
        .to = place(plan, result)->layout,
        .from_shape = tile->type.shape,
        .to_shape = result->type.shape,
        .elem_size = tile->type.elem == ELEM_BOOL ? 4 : stored_size(plan, tile),
        .indexed_axis = op->code == OP_TAKE && !is_static_tile(op->args[1]) ? op->axis : COPY,
    };
    const Route *known = place(plan, result)->conversion.routes[operand];
    if (known && layout_equal(known->move.from, move.from) && layout_equal(known->move.to, move.to))
        return known;
    static const Route switched_off = {.grade = GRADE_SHARED, .why = "routes are switched off"};
    if (!is_enabled(plan, OPT_ROUTES))
        return &switched_off;
    const int *map = route_obstacle(&move) ? NULL : index_map(plan->c, op, operand);
    return find_route(plan->c, &move, map, repeats_on(op, tile));
}

bool convert_in_warps(Plan *plan, const Op *op, int operand)
{
    Conversion *conversion = &place(plan, op->results[0])->conversion;
    const Route *route = route_of(plan, op, operand);
    bool stays = route->grade != GRADE_SHARED;
    conversion->routes[operand] = stays ? route : NULL;
    conversion->shuffles += stays ? route->shuffles : 0;
    if (route->grade > conversion->grade) {
        conversion->grade = route->grade;
        conversion->why = route->why;
    }
    return stays;
}

/* Counts in `misses`, for each tile, the ops that have no route from it. */
static void find_routes(Plan *plan, const Op *op, int *misses)
{
    Conversion *conversion = &place(plan, op->results[0])->conversion;
    conversion->shuffles = 0;
    if (conversion->grade != GRADE_SHARED)
        conversion->grade = GRADE_NONE;
    for (int i = 0; i < related_operands(op); i++) {
        if (!is_distributed(plan, op->args[i]))
            conversion->routes[i] = NULL;
        else if (!convert_in_warps(plan, op, i))
            misses[op->args[i]->id]++;
    }
}

/* One row of a tile need not take the whole tile to shared memory. This cuts out, in registers, the
 * least part of the operand that has the slice in it, if that is much less than the whole. */
static void trim_operand(Plan *plan, Op *slice)
{
    Value *tile = slice->args[0];
    const Layout *layout = place(plan, tile)->layout;
    Type type = tile->type;
    int first[MAX_RANK] = {0};
    for (int axis = 0; axis < type.shape.rank; axis++) {
        int period = layout_period(layout, axis), start = slice->first[axis];
        int end = start + (slice->results[0]->type.shape.dims[axis] - 1) * slice->step[axis];
        first[axis] = round_down(MIN(start, end), period);
        type.shape.dims[axis] =
            MIN(round_up(MAX(start, end) + 1, period), type.shape.dims[axis]) - first[axis];
    }
    if (!layout_is_plain(layout) || 2 * shape_size(type.shape) > shape_size(tile->type.shape))
        return;

    Builder b = ir_builder_before(plan->f, tile->op ? tile->op->next : tile->block->first);
    b.loc = slice->loc;
    Op *trim = ir_op(&b, OP_SLICE, &tile, 1, &type, 1);
    for (int axis = 0; axis < type.shape.rank; axis++) {
        trim->first[axis] = first[axis];
        trim->step[axis] = 1;
    }
    Placement *part = new_place(plan, trim->results[0]);
    part->range = place(plan, tile)->range;
    part->layout = layout_forward(plan->c, trim, layout);
    if (!part->layout || is_uniform(trim->results[0]) || !convert_in_warps(plan, trim, 0)) {
        ir_remove(trim);
        return;
    }
    slice->args[0] = trim->results[0];
    for (int axis = 0; axis < type.shape.rank; axis++)
        slice->first[axis] -= first[axis];
}

/* Likewise at a run-time position: only the threads that hold it write, and the `take` becomes a
 * view of what they wrote. Tells whether the op is such a one. */
static bool take_to_shared(Plan *plan, Op *take)
{
    const Op *spread = take->code == OP_TAKE ? defined_by(take->args[1], OP_BROADCAST) : NULL;
    Value *result = take->results[0],
          *index = spread ? spread->args[0] : take->args[take->arg_count - 1];
    if (take->code != OP_TAKE || !is_uniform(index) || result->type.shape.dims[take->axis] > 1 ||
        place(plan, take->args[0])->shared || repeats_on(take, take->args[0]))
        return false;
    Builder b = ir_builder_before(plan->f, take);
    b.loc = take->loc;
    Op *op = ir_op(&b, OP_TAKE_TO_SHARED, (Value *[]){take->args[0], index}, 2, &result->type, 1);
    op->axis = take->axis;
    new_place(plan, op->results[0])->range = place(plan, result)->range;
    place_in_shared(plan, op->results[0], -1);
    take->code = OP_RESHAPE;
    take->args[0] = op->results[0];
    take->arg_count = 1;
    return true;
}

/* Returns whether an operand had no route. */
static bool share_unrouted(Plan *plan, Op *op, const int *misses)
{
    bool shares = false;
    for (int i = 0; i < related_operands(op); i++) {
        const Value *tile = op->args[i];
        if (!is_distributed(plan, tile) || place(plan, op->results[0])->conversion.routes[i])
            continue;
        if (op->code == OP_SLICE && misses[tile->id] == 1 && !place(plan, tile)->shared)
            trim_operand(plan, op);
        if (!take_to_shared(plan, op))
            make_layout_free(plan, op, &op->args[i]);
        shares = true;
    }
    return shares;
}

/* A slice of a tile in shared memory needs no layout, nor does a `cat` of two such slices, and so
 * one trip serves them all. So when a route fails, the layouts are chosen again without it. */
void route_rearrangements(Plan *plan)
{
    for (int retries = 0;; retries++) {
        int *misses = NEW_ARRAY(plan->c, int, plan->f->value_count);
        bool frees_layouts = false;
        EACH_PLANNED(op, plan)
            if (moves_elements(op))
                find_routes(plan, op, misses);
        EACH_PLANNED(op, plan)
            if (moves_elements(op))
                frees_layouts |=
                    share_unrouted(plan, op, misses) && (op->code != OP_RESHAPE || is_view(op));
        number_ops(plan);
        if (!frees_layouts || retries == MAX_RETRIES)
            break;
        classify_values(plan);
        assign_layouts(plan);
    }
    count_uses(plan);
}
