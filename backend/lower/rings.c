/* The two ends of a `fetch`. Each stage of a ring has two mbarriers:
 *
 *     producer:  wait(empty[s]); copy into stage s, completing on full[s]
 *     consumer:  wait(full[s]); ...uses...; each warp arrives on empty[s]
 *
 * Each end counts its own stage and phase. The producer starts on the opposite phase, which a fresh
 * barrier passes at once. */
#include "backend/lower/lower.h"

typedef enum { FULL, EMPTY } RingBarrier;

static Operand barrier_of(Lowering *l, const Ring *ring, RingBarrier which, Operand stage)
{
    ring = ring->leader ? ring->leader : ring;
    return ptx_address(l->p, ptx_mad(l->p, stage, imm(MBARRIER_BYTES), l->shared),
                       ring->barriers->offset + (int)which * ring->stages * MBARRIER_BYTES);
}

/* The lanes of each warp that arrive to free a stage. Both blocks of a pair write a multicast
 * stage, so a warp tells both, or its own twice. After cp.async every lane speaks for itself, which
 * costs little beside the copies and lets compute-sanitizer follow the order. */
static int arriving_lanes(const Ring *ring)
{
    return !ring->map.rank ? WARP_SIZE : ring->is_freed_twice ? 2 : 1;
}

static Operand map_address(Lowering *l, const Ring *ring)
{
    Recipe recipe = {.kind = RECIPE_TENSOR_MAP, .index = ring->op->access.param, .map = ring->map};
    Operand address = PURE_PTX(l->p, B64, "mov.b64", named(parameter_name(l, recipe)));
    return PURE_PTX(l->p, B64, "cvta.param.u64", address);
}

void open_rings(Lowering *l)
{
    Ptx *p = l->p;
    const Plan *plan = l->plan;
    Branch first = ptx_if(p, ptx_equal(p, l->role.thread, imm(0)));
    for (int i = 0; i < plan->rings.count; i++) {
        const Ring *ring = plan->rings.items[i];
        if (ring->map.rank)
            PTX(p, "prefetch.tensormap", ptx_address(p, map_address(l, ring), 0));
        for (int stage = 0; stage < ring->stages && !ring->leader; stage++) {
            PTX(p, "mbarrier.init.shared::cta.b64", barrier_of(l, ring, FULL, imm(stage)),
                imm(ring->map.rank ? 1 : plan->producer_warps * WARP_SIZE));
            PTX(p, "mbarrier.init.shared::cta.b64", barrier_of(l, ring, EMPTY, imm(stage)),
                imm((int64_t)plan->warps * arriving_lanes(ring)));
        }
    }
    ptx_do(p, "fence.mbarrier_init.release.cluster");
    ptx_end_if(p, &first);
    if (plan->paired)
        cluster_barrier(l);
    else
        PTX(p, "bar.sync", imm(0), imm((int64_t)(plan->warps + plan->producer_warps) * WARP_SIZE));
}

void start_rings(Lowering *l)
{
    for (int i = 0; i < l->plan->rings.count; i++) {
        const Ring *ring = l->plan->rings.items[i];
        RingState *state = ring->leader ? state_of(l, ring->leader) : NEW(l->c, RingState);
        lowered_of(l, ring->op->results[0])->ring = state;
        if (ring->leader)
            continue;
        state->next = ring->stages > 1 ? ptx_variable(l->p, imm(0)) : imm(0);
        state->phase = ptx_variable(l->p, imm(l->producing));
    }
}

/* Sets the tile's stage, and the phase to wait for. */
static void take_stage(Lowering *l, const Ring *ring)
{
    Ptx *p = l->p;
    RingState *state = state_of(l, ring);
    state->stage = is_imm(state->next) ? state->next : ptx_variable(p, state->next);
    Operand phase = state->parity = ptx_variable(p, state->phase);
    Operand next = ptx_add(p, state->stage, imm(1));
    Operand wraps = ptx_equal(p, next, imm(ring->stages));
    ptx_move(p, state->next, ptx_select(p, wraps, imm(0), next));
    ptx_move(p, state->phase, ptx_select(p, wraps, ptx_xor(p, phase, imm(1)), phase));
}

/* TMA's coordinates have 32 bits. The array is small, so any start beyond that is as good as
 * another. */
static Operand box_start(Lowering *l, const Value *start)
{
    Range range = place(l->plan, start)->range;
    Operand x = scalar(l, start);
    if (range.max > I32_EXTENT_LIMIT + I32_EXTENT_LIMIT / 2)
        x = ptx_min(l->p, x, imm(I32_EXTENT_LIMIT));
    if (range.min < -I32_EXTENT_LIMIT)
        x = ptx_max(l->p, x, imm(-I32_EXTENT_LIMIT));
    return ptx_resize(l->p, x, B32);
}

static void copy_box(Lowering *l, const Ring *ring, const Slot *corner, Operand full, int half)
{
    Ptx *p = l->p;
    const Op *op = ring->op;
    Operand box[1 + MAX_MAP_RANK] = {map_address(l, ring)};
    for (int i = 0; i < ring->map.rank; i++) {
        int axis = ring->map.axes[i], along = op->access.tile_axis[axis];
        box[1 + i] = ptx_add(l->p, box_start(l, AXIS_ARG(op, axis, AXIS_START)),
                             imm(along < 0 ? 0 : corner->at[along].offset));
    }
    Operand source = ptx_list(l->p, box, 1 + ring->map.rank);
    source.kind = OPERAND_BOX;
    Operand mine = truth(true), blocks = {0};
    if (ring->is_multicast) {
        mine = ptx_or(p, ptx_not(p, pair_shares(l)), ptx_equal(p, pair_rank(l), imm(half)));
        blocks = PURE_PTX(p, B16, "cvt.u16.u32",
                          ptx_select(p, pair_shares(l), imm(3), ptx_add(p, pair_rank(l), imm(1))));
    }
    const char *mnemonic =
        format_string(l->c, "cp.async.bulk.tensor.%dd.%s.global.mbarrier::complete_tx::bytes",
                      ring->map.rank, l->plan->target->bulk_space);
    ptx_append(p, mine, mnemonic, ring->is_multicast ? ".multicast::cluster" : "",
               OPERANDS(shared_address(l, op->results[0], corner, false), source, full, blocks));
}

/* Boxes that hang over an edge of the array still count all their bytes. */
static void copy_boxes(Lowering *l, const Ring *ring, Operand full)
{
    const Access *access = &ring->op->access;
    int boxes = shape_size(access->shape);
    if (!ring->leader)
        PTX(l->p, "mbarrier.arrive.expect_tx.shared::cta.b64", named("_"), full,
            imm(ring->expected_bytes));
    for (int i = 0; i < ring->map.rank; i++)
        boxes /= ring->map.box[i];
    for (int box = 0; box < boxes; box++) {
        Slot corner = first_slot;
        for (int i = 0, rest = box; i < ring->map.rank; i++) {
            int along = access->tile_axis[ring->map.axes[i]];
            int count = along < 0 ? 1 : access->shape.dims[along] / ring->map.box[i];
            if (count > 1)
                corner.at[along].offset = rest % count * ring->map.box[i];
            rest /= count;
        }
        copy_box(l, ring, &corner, full, box % 2);
    }
}

static void copy_vectors(Lowering *l, const Ring *ring, Operand full)
{
    const Op *op = ring->op;
    const Value *tile = op->results[0];
    int axis = access_contiguous_axis(l->plan, op), width = access_width(l->plan, op);
    Chunk whole = chunk_of(l, layout_along(l->plan, tile, axis, l->role.warps), tile->type.shape);
    Operand first = is_first_copy(l, whole.layout);
    for (Walk w = walk_axes(l, &whole, ALL_AXES, NULL); walk_next(l, &w);)
        for (int reg = 0; reg < w.chunk.count; reg++) {
            Slot slot = chunk_slot(l, &w.chunk, reg);
            if (slot.at[axis].offset % width == 0)
                copy_async(l, ptx_and(l->p, first, slot_live(l, &slot, whole.shape.rank)),
                           shared_address(l, tile, &slot, true), access_address(l, op, &slot),
                           width * elem_size(tile->type.elem), access_active(l, op, &slot));
        }
    PTX(l->p, "cp.async.mbarrier.arrive.noinc.shared::cta.b64", full);
}

void await_full(Lowering *l, const Ring *ring)
{
    const RingState *state = state_of(l, ring);
    await_mbarrier(l, barrier_of(l, ring, FULL, state->stage), state->parity);
    if (!ring->map.rank && place(l->plan, ring->op->results[0])->buffer->asynchronous)
        ptx_do(l->p, "fence.proxy.async.shared::cta");
}

void lower_fetch(Lowering *l, const Op *op)
{
    const Ring *ring = place(l->plan, op->results[0])->ring;
    if (!ring->leader)
        take_stage(l, ring);
    Operand stage = state_of(l, ring)->stage;
    if (!l->producing) {
        if (ring->pace != PACE_LATE && !ring->leader)
            await_full(l, ring);
        return;
    }
    Branch copies =
        ptx_if(l->p, ring->map.rank ? ptx_equal(l->p, l->role.thread, imm(0)) : truth(true));
    if (!ring->leader)
        await_mbarrier(l, barrier_of(l, ring, EMPTY, stage), state_of(l, ring)->parity);
    (ring->map.rank ? copy_boxes : copy_vectors)(l, ring, barrier_of(l, ring, FULL, stage));
    ptx_end_if(l->p, &copies);
    /* Lanes that ran on ahead of the first would leave the warp split for good. */
    if (!is_imm(copies.condition))
        PTX(l->p, "bar.warp.sync", imm(ALL_LANES));
}

static void free_stage(Lowering *l, const Ring *ring, Operand stage, Operand guard)
{
    Ptx *p = l->p;
    Operand empty = barrier_of(l, ring, EMPTY, stage), lane = l->role.lane;
    if (ring->is_freed_twice)
        empty = in_block(l, empty,
                         ptx_select(p, pair_shares(l), ptx_rem(p, lane, imm(2)), pair_rank(l)));
    PTX_IF(p, ptx_and(p, ptx_less(p, lane, imm(arriving_lanes(ring))), guard),
           ring->is_freed_twice ? "mbarrier.arrive.shared::cluster.b64"
                                : "mbarrier.arrive.shared::cta.b64",
           named("_"), empty);
}

Operand lagging_stage(Lowering *l, const Ring *ring)
{
    return ptx_variable(l->p, state_of(l, ring)->lagging);
}

Operand has_lagging(Lowering *l, const Ring *ring)
{
    return ptx_less_equal(l->p, imm(0), lagging_stage(l, ring));
}

/* The wait for a wgmma is the whole warp's, so its first lane can speak for it. */
void free_lagging(Lowering *l, const Ring *ring)
{
    free_stage(l, ring, lagging_stage(l, ring), has_lagging(l, ring));
}

void release_rings(Lowering *l, const Op *op)
{
    bool gathered = false;
    for (int i = 0; i < l->plan->rings.count && !l->producing; i++) {
        const Ring *ring = l->plan->rings.items[i];
        const RingState *state = state_of(l, ring);
        if (ring->last_use != op || ring->leader)
            continue;
        /* TMA writes through another proxy, and could otherwise overtake reads still in flight. */
        if (ring->map.rank && state->read_by_threads) {
            ptx_do(l->p, "fence.proxy.async.shared::cta");
            PTX(l->p, "bar.warp.sync", imm(ALL_LANES));
            gathered = true;
        }
        if (ring->pace != PACE_AWAITED) {
            if (ring->pace == PACE_IN_FLIGHT)
                free_lagging(l, ring);
            ptx_move(l->p, state->lagging, state->stage);
            continue;
        }
        if (!gathered)
            PTX(l->p, "bar.warp.sync", imm(ALL_LANES));
        gathered = true;
        free_stage(l, ring, state->stage, truth(true));
    }
}
