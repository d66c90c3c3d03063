/* Decides how the blocks of a pipelined kernel take their turns.
 *
 * If all do the same work, as many as fit stay resident and share the grid, and the producer runs
 * on into a block's next turn while the last one's result is stored. Neighbours along the grid's
 * first axis can then also form a pair, and each fetch half of a tile that both need. That spares
 * L2, which counts most where rows straddle its lines. */
#include "backend/plan/plan.h"

enum { BY_FIRST_AXIS = 1, BY_OTHER = 2 };

enum {
    /* Blocks that stream all their operands run in bands this high, so that those in flight cover a
     * squarish patch of the result, and find each other's operands in L2. */
    STREAMING_BAND = 16,
    /* If instead the first axis decides how long a block runs, this many of the second go together.
     * Then a kernel that starts its long blocks first ends on short ones only. */
    UNEVEN_BAND = 8,
};

/* For each value, what it may differ by from one block to another. */
static uint8_t *find_variation(const Plan *plan)
{
    uint8_t *varies = NEW_ARRAY(plan->c, uint8_t, plan->f->value_count);
    EACH_PLANNED(op, plan) {
        uint8_t by = op->block_count || op_is(op, READS) ? BY_FIRST_AXIS | BY_OTHER : 0;
        if (op->code == OP_BID)
            by = op->axis == 0 ? BY_FIRST_AXIS : BY_OTHER;
        for (int i = 0; i < op->arg_count; i++)
            by |= op->args[i] ? varies[op->args[i]->id] : 0;
        for (int i = 0; i < op->result_count; i++)
            varies[op->results[i]->id] = by;
        for (int i = op->code == OP_FOR; is_loop(op) && i < op->blocks[0]->param_count; i++)
            varies[op->blocks[0]->params[i]->id] = by;
    }
    return varies;
}

static unsigned variation_of(const uint8_t *varies, const Op *op, int arg_count)
{
    unsigned by = 0;
    for (int i = 0; i < arg_count; i++)
        by |= op->args[i] ? varies[op->args[i]->id] : 0;
    return by;
}

/* What the iterations of the loops may differ by. */
static unsigned variation_of_work(const Plan *plan, const uint8_t *varies)
{
    unsigned by = 0;
    EACH_PLANNED(op, plan)
        if (is_loop(op))
            by |= op->code == OP_FOR ? variation_of(varies, op, 3) : BY_FIRST_AXIS | BY_OTHER;
    return by;
}

/* Makes the number of boxes even, if it can. */
static bool split_boxes(Ring *ring)
{
    int boxes = shape_size(ring->op->access.shape), outermost = 0;
    for (int i = 0; i < ring->map.rank; i++) {
        boxes /= ring->map.box[i];
        outermost = ring->map.box[i] > 1 ? i : outermost;
    }
    if (boxes % 2 && (!outermost || !ring->map.swizzle || ring->map.box[outermost] % 16))
        return false;
    ring->map.box[outermost] /= 1 + boxes % 2;
    return true;
}

static bool is_common(const Ring *ring, const uint8_t *varies)
{
    for (const Op *op = ring->op; op; op = op->parent->owner) {
        int count = op->code == OP_FOR ? 3 : op->arg_count;
        if (variation_of(varies, op, count) & BY_FIRST_AXIS)
            return false;
    }
    return ring->map.rank > 0;
}

void schedule_blocks(Plan *plan)
{
    const uint8_t *varies = find_variation(plan);
    unsigned uneven = variation_of_work(plan, varies);
    if (plan->streams_operands) {
        plan->band = STREAMING_BAND;
    } else if (uneven == BY_FIRST_AXIS) {
        plan->band = UNEVEN_BAND;
        plan->banded_axis = 1;
    }
    plan->resident = plan->streams_operands && !uneven;

    if (!plan->resident || !plan->has_wgmma || plan->blocks_per_sm > 1 || plan->few_blocks ||
        plan->target->max_cluster < 2)
        return;
    for (int i = 0; i < plan->rings.count; i++) {
        Ring *ring = plan->rings.items[i];
        ring->is_multicast = is_common(ring, varies) && split_boxes(ring);
        plan->paired |= ring->is_multicast;
    }
}
