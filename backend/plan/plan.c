/* Runs the steps of planning, and tries again with another config when the result does not suit
 * the kernel or does not fit the target. An attempt takes some tens of microseconds. */
#include "backend/plan/plan.h"

#include "backend/ptx/arith.h"
#include "ir/passes.h"

/* Three or more blocks on an SM let one load while another computes, so a tile that would take more
 * than SOLO_BYTES of one block is shared out in slices of at most SLICE_BYTES. Their number is a
 * power of two: other clusters leave SMs idle. */
enum { SOLO_BYTES = 64 << 10, SLICE_BYTES = 40 << 10, THIN_BYTES = 8 << 10, PORTABLE_CLUSTER = 8 };

static void (*const steps[])(Plan *) = {
    pad_products,      plan_fetches,    classify_values, assign_layouts,
    reconcile_layouts, place_operands,  choose_storage,  plan_scratch,
    find_lifetimes,    allocate_shared, pace_products,   join_rings,
};

void fail_to_fit(const Plan *plan, const Value *tile, int64_t needed, int64_t available,
                 const char *what)
{
    Context *c = plan->c;
    const Op *op = tile->op ? tile->op : tile->block->owner;
    error_at(c, op->loc.source ? op->loc : plan->f->loc,
             "the tile %s does not fit: with those live beside it, it needs %lld bytes of %s, and "
             "%s has %lld",
             type_string(c, tile->type), (long long)needed, what, plan->target->name,
             (long long)available);
    note_at(c, (Loc){0}, "use smaller tiles, and a loop over the rest");
    unwind(c, FAILURE_FIT);
}

static Plan *attempt(const Plan *base, const Range *ranges, Config config)
{
    Plan *plan = NEW(base->c, Plan);
    *plan = *base;
    plan->config = config;
    plan->f = ir_clone(plan->c, base->f);
    for (int id = 0; id < plan->f->value_count; id++)
        new_place(plan, &(Value){.id = id})->range = ranges[id];
    number_ops(plan);
    for (int i = 0; i < COUNT_OF(steps); i++)
        steps[i](plan);
    if (!plan->bad_peel)
        return plan;
    config.no_peeling = true;
    return attempt(base, ranges, config);
}

static bool works(const Plan *plan)
{
    return !plan->bad_cluster && plan->shared_bytes <= plan->target->shared_per_block;
}

static noreturn void refuse(const Plan *plan)
{
    const Buffer *largest = NULL;
    for (int i = 0; i < plan->buffers.count; i++) {
        const Buffer *buffer = plan->buffers.items[i];
        if (buffer->tile && (!largest || buffer->size > largest->size))
            largest = buffer;
    }
    CHECK(plan->c, largest);
    fail_to_fit(plan, largest->tile, plan->shared_bytes, plan->target->shared_per_block,
                "shared memory");
}

/* The blocks that should share a tile of which one alone would stage so many bytes. */
static int cluster_for(const Plan *base, int bytes)
{
    int most = base->target->max_cluster, cluster = 1;
    if (base->f->hints.cluster)
        return MIN(base->f->hints.cluster, most);
    while (bytes > MAX(SOLO_BYTES, cluster * SLICE_BYTES) &&
           2 * cluster <= MIN(most, PORTABLE_CLUSTER))
        cluster *= 2;
    /* With few blocks, what counts is how soon one of them is done. */
    while (base->few_blocks && base->facts->grid != GRID_ANY &&
           bytes >= MAX(SOLO_BYTES, 2 * cluster * THIN_BYTES) && 2 * cluster <= most)
        cluster *= 2;
    return cluster;
}

/* One block, and no shared memory that the kernel can do without. */
#define LEAN .cluster = 1, .minimal_shared = true, .no_producer = true

static Plan *search(const Plan *base, const Range *ranges)
{
    Plan *solo = attempt(base, ranges, (Config){.cluster = 1});
    int cluster = cluster_for(base, solo->private_bytes);
    if (cluster > 1) {
        Plan *split = attempt(base, ranges, (Config){.cluster = cluster});
        if (works(split) && (base->f->hints.cluster || split->private_bytes < solo->private_bytes))
            return split;
    }
    /* A second stage is worth more than the panels that make stores fast. */
    if (works(solo) && solo->epilogue && solo->stages == 1 && !base->f->hints.stages) {
        Plan *deeper = attempt(base, ranges, (Config){.cluster = 1, .minimal_shared = true});
        if (works(deeper) && deeper->stages > 1)
            return deeper;
    }
    if (works(solo))
        return solo;

    const Config fallbacks[] = {
        {.cluster = 1, .minimal_shared = true},
        {LEAN},
        {.cluster = MIN(base->target->max_cluster, PORTABLE_CLUSTER), .minimal_shared = true},
        {LEAN, .reread = true},
        {LEAN, .unrolled = true},
        {LEAN, .unpadded = true},
        {LEAN, .unrolled = true, .unhinted = true},
        /* More warps hold more in registers; fewer need less scratch to meet in. */
        {LEAN, .unrolled = true, .warps = 32},
        {LEAN, .unrolled = true, .warps = 8},
        {LEAN, .unrolled = true, .warps = 4},
        {LEAN, .unrolled = true, .shares_briefly = true, .warps = 32},
        {LEAN, .unrolled = true, .shares_briefly = true, .warps = 8},
    };
    Plan *least = solo;
    for (int i = 0; i < COUNT_OF(fallbacks); i++) {
        Plan *plan = attempt(base, ranges, fallbacks[i]);
        if (works(plan))
            return plan;
        if (plan->config.cluster == 1 && plan->shared_bytes < least->shared_bytes)
            least = plan;
    }
    refuse(least);
}

static bool heeds_grid(const Block *block)
{
    EACH_OP(op, block) {
        if (op->code == OP_LOAD && (in_loop(op) || shape_size(op->access.shape) > HELD_ELEMENTS))
            return true;
        for (int i = 0; i < op->block_count; i++)
            if (heeds_grid(op->blocks[i]))
                return true;
    }
    return false;
}

static bool has_few_blocks(const Function *f, const Range *ranges)
{
    int64_t blocks = 1;
    for (int axis = 0; axis < 3; axis++)
        blocks *= MAX(MIN(ranges[f->grid[axis]->id].max, MAX_SMS + 1), 0);
    return blocks <= MAX_SMS;
}

Plan *plan_entry(Context *c, const Function *f, const Facts *facts, const Target *target)
{
    Function *special = ir_clone(c, f);
    specialize(special, facts);
    /* A clone of a clone has the same numbering, so one analysis serves every attempt. */
    Plan base = {.c = c, .f = ir_clone(c, special), .facts = facts, .target = target};
    const Range *ranges = analyze_ranges(base.f, facts);
    base.heeds_grid = heeds_grid(base.f->body);
    base.few_blocks =
        base.heeds_grid && (facts->grid != GRID_ANY || has_few_blocks(base.f, ranges));
    Plan *plan = search(&base, ranges);
    ir_verify(plan->f, "planning");
    return plan;
}
