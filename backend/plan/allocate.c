/* Lays out shared memory. Buffers whose lifetimes do not meet share bytes; the rings then get as
 * many stages as the rest allows, which also settles how many blocks share an SM. */
#include "backend/plan/plan.h"
#include "backend/ptx/arith.h"

enum {
    SMALL_BYTES = 256, /* a few buffers this small are cheaper than the barrier that reuse needs */
    RESERVED_BYTES = 1024, /* of an SM's shared memory, by the system, for each block */
    FEW_BUFFERS = 24,      /* with more, every write to one gets a barrier, unexamined */
    ENOUGH_STAGES = 4,
    /* A block that stages by cp.async asks for this much. More blocks on an SM than it allows would
     * only wait for memory, and lengthen the launch's start and end. */
    LEAST_PRIVATE = 12000,
    MAX_STAGES = 8,
    MAX_BLOCKS = 4,
    QUARTER_REGISTERS = 512, /* a lane */
    ENOUGH_IN_FLIGHT = 96 << 10,
    TOO_MANY_BYTES = 1 << 30,
};

typedef LIST(Buffer *) Buffers;

/* Puts the buffer in the first gap between `live`, which is sorted by offset. */
static void place_buffer(Plan *plan, Buffers *live, Buffer *buffer)
{
    int kept = 0, at = 0;
    for (int i = 0; i < live->count; i++)
        if (live->items[i]->last >= buffer->first)
            live->items[kept++] = live->items[i];
    live->count = kept;

    bool fresh = !plan->config.minimal_shared && buffer->size <= SMALL_BYTES &&
                 plan->buffers.count <= FEW_BUFFERS;
    int offset = round_up(fresh ? plan->shared_bytes : 0, buffer->align);
    for (; at < live->count && offset + buffer->size > live->items[at]->offset; at++)
        offset =
            MAX(offset, round_up(live->items[at]->offset + live->items[at]->size, buffer->align));
    buffer->offset = MIN(offset, TOO_MANY_BYTES);
    plan->shared_bytes = MAX(plan->shared_bytes, buffer->offset + buffer->size);

    PUSH(plan->c, *live, buffer);
    for (int i = live->count - 1; i > at; i--)
        live->items[i] = live->items[i - 1];
    live->items[at] = buffer;
}

static void append_buffer(Plan *plan, Buffer *buffer)
{
    buffer->offset = round_up(MIN(plan->shared_bytes, TOO_MANY_BYTES), buffer->align);
    plan->shared_bytes = buffer->offset + buffer->size;
    PUSH(plan->c, plan->buffers, buffer);
}

/* Each quarter of an SM has its own file. */
int registers_for(const Plan *plan, int blocks)
{
    int warps = ceil_div(blocks * (plan->warps + plan->producer_warps), 4);
    return MIN(round_down(QUARTER_REGISTERS / warps, 8), 248);
}

/* Returns the stages for rings in loops, and sets how many blocks then fit an SM. With several,
 * one's start and end hide behind another's loop. */
static int choose_stages(Plan *plan, int accumulators)
{
    int64_t fixed =
        round_up(plan->shared_bytes + plan->rings.count * 2 * MAX_STAGES * MBARRIER_BYTES, 1024);
    int64_t stage = 0;
    for (int i = 0; i < plan->rings.count; i++) {
        const Ring *ring = plan->rings.items[i];
        *(in_loop(ring->op) ? &stage : &fixed) += round_up(ring->stage_bytes, 1024);
    }
    stage = MAX(stage, 1);
    int hinted = MIN(plan->f->hints.stages, MAX_STAGES);
    int64_t wanted =
        hinted ? hinted : MIN(MAX(ENOUGH_IN_FLIGHT / stage, ENOUGH_STAGES), MAX_STAGES);
    int least = hinted ? hinted : plan->by_rows ? 2 : 3;
    int needed = accumulators + (plan->by_rows || !plan->has_products ? 64 : 40);
    int most = plan->few_blocks ? 1 : plan->streams_operands ? 2 : MAX_BLOCKS;
    for (int blocks = most; blocks > 1; blocks--) {
        int64_t room = (plan->target->shared_per_sm / blocks - RESERVED_BYTES - fixed) / stage;
        if (room >= least && registers_for(plan, blocks) >= needed) {
            plan->blocks_per_sm = blocks;
            return (int)MIN(wanted, room);
        }
    }
    plan->blocks_per_sm = 1;
    return (int)MAX(1, MIN(wanted, (plan->target->shared_per_block - fixed) / stage));
}

/* One more warp costs the registers of four, and only a whole warpgroup can give them back. It
 * keeps what it needs, and the others share the rest. */
static void share_registers(Plan *plan, int accumulators)
{
    plan->registers = registers_for(plan, plan->blocks_per_sm);
    int groups = plan->warps / WARPGROUP;
    if (!plan->has_wgmma || plan->warps % WARPGROUP || groups < 2 || groups > 4 ||
        accumulators <= 64)
        return;
    int pool = plan->registers * (groups + 1);
    plan->producer_warps = WARPGROUP;
    plan->registers = MIN(round_down((pool - (plan->copies_vectors ? 56 : 24)) / groups, 8), 232);
    plan->producer_registers = round_down(pool - groups * plan->registers, 8);
}

/* A thread's registers for the results of products or, with none, for tiles that loops carry. */
static int count_accumulators(const Plan *plan)
{
    int registers = 0;
    EACH_PLANNED(op, plan)
        for (int i = 0; i < op->result_count; i++) {
            const Placement *result = place(plan, op->results[i]);
            if (result->product)
                registers += layout_size(result->product->fragments, LEVEL_REG);
            else if (!plan->has_products && is_loop(op) && is_distributed(plan, op->results[i]))
                registers += layout_size(result->layout, LEVEL_REG);
        }
    return registers;
}

static void allocate_rings(Plan *plan)
{
    int accumulators = count_accumulators(plan);
    plan->producer_warps = plan->copies_vectors ? WARPGROUP : 1;
    plan->stages = choose_stages(plan, accumulators);
    share_registers(plan, accumulators);
    plan->is_cramped = accumulators + 64 > plan->registers;
    schedule_blocks(plan);
    for (int i = 0; i < plan->rings.count; i++) {
        Ring *ring = plan->rings.items[i];
        ring->stages = in_loop(ring->op) ? plan->stages : 1;
        ring->barriers = new_buffer(plan, NULL, 2L * ring->stages * MBARRIER_BYTES, MBARRIER_BYTES);
        append_buffer(plan, ring->barriers);
    }
    for (int i = 0; i < plan->rings.count; i++) {
        const Ring *ring = plan->rings.items[i];
        Buffer *buffer = place(plan, ring->op->results[0])->buffer;
        buffer->size = ring->stages * ring->stage_bytes;
        append_buffer(plan, buffer);
    }
}

static bool is_private(const Plan *plan, const Buffer *buffer)
{
    const Placement *owner = buffer->tile ? place(plan, buffer->tile) : NULL;
    return owner && owner->storage == STORAGE_PRIVATE && owner->buffer == buffer;
}

/* Whether an op of `block`, from `first` up to `end`, has a barrier after reading `buffer`. */
static bool has_barrier(const Plan *plan, const Block *block, const Buffer *buffer, int first,
                        int end)
{
    EACH_OP(op, block) {
        const Placement *result = op->result_count ? place(plan, op->results[0]) : NULL;
        bool waits = op->code == OP_TO_SHARED ||
                     (result && result->scratch && result->storage != STORAGE_REMAT);
        if (waits && op->position >= first && op->position < end && op->position != buffer->first &&
            !is_dead(plan, op))
            return true;
    }
    return false;
}

/* Whether threads may still be using `other` when `buffer` is written. They may be the same. */
static bool contends(const Plan *plan, const Buffer *buffer, const Buffer *other)
{
    const Op *op = plan->ops.items[buffer->first];
    if (buffer->offset >= other->offset + other->size ||
        other->offset >= buffer->offset + buffer->size ||
        (buffer == other && is_private(plan, buffer)))
        return false;
    if (other->first < buffer->first)
        return !has_barrier(plan, op->parent, other, other->last, op->position);
    return (plan->resident || in_loop(op)) &&
           !has_barrier(plan, op->parent, other, 0, op->position) &&
           !has_barrier(plan, op->parent, other, other->last, INT32_MAX);
}

void allocate_shared(Plan *plan)
{
    Buffers live = {0};
    int count = plan->buffers.count;
    for (int i = 0; i < count; i++)
        place_buffer(plan, &live, plan->buffers.items[i]);
    if (plan->rings.count)
        allocate_rings(plan);

    for (int i = 0; i < count; i++) {
        Buffer *buffer = plan->buffers.items[i];
        buffer->contended = count > FEW_BUFFERS;
        for (int j = 0; j < count && !buffer->contended; j++)
            buffer->contended = contends(plan, buffer, plan->buffers.items[j]);
        if (is_private(plan, buffer))
            plan->private_bytes = MIN(plan->private_bytes + buffer->size, TOO_MANY_BYTES);
        if (is_private(plan, buffer) && place(plan, buffer->tile)->guide)
            plan->shared_bytes = MAX(plan->shared_bytes, LEAST_PRIVATE);
    }
}
