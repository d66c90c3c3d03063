/* Grades each movement of elements between layouts. One that stays within threads or warps keeps
 * its distributed operand and gets a route. Any other gets an operand in shared memory:
 *
 *     %2 = slice %1                    %2 = to_shared %1
 *                                      %3 = slice %2
 */
#include "backend/layout/index_map.h"
#include "backend/plan/plan.h"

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

/* Returns whether an operand had to go to shared memory. */
static bool route_rearrangement(Plan *plan, Op *op)
{
    Conversion *conversion = &place(plan, op->results[0])->conversion;
    bool spills = false;
    conversion->shuffles = 0;
    if (conversion->grade != GRADE_SHARED)
        conversion->grade = GRADE_NONE;
    for (int i = 0; i < related_operands(op); i++) {
        if (!is_distributed(plan, op->args[i])) {
            conversion->routes[i] = NULL;
        } else if (!convert_in_warps(plan, op, i)) {
            make_layout_free(plan, op, &op->args[i]);
            spills = true;
        }
    }
    return spills;
}

/* A slice of a tile in shared memory needs no layout, nor does a `cat` of two such slices, and so
 * one trip serves them all. So when a route fails, the layouts are chosen again without it. */
void route_rearrangements(Plan *plan)
{
    for (int retries = 0;; retries++) {
        bool spills = false;
        EACH_PLANNED(op, plan)
            if (moves_elements(op))
                spills |= route_rearrangement(plan, op) && op->code != OP_RESHAPE;
        number_ops(plan);
        if (!spills || retries == MAX_RETRIES)
            break;
        classify_values(plan);
        assign_layouts(plan);
    }
    count_uses(plan);
}
