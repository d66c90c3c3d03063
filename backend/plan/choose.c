/* Chooses the number of warps, and the layout of a group of values from how it meets memory. */
#include "backend/plan/plan.h"
#include "backend/ptx/arith.h"

enum {
    /* A tile that is reduced is held whole, as f32, which leaves too few bytes in flight sooner
     * than HELD_ELEMENTS; sooner still if they are 8-bit. */
    HELD_REDUCED = 8192,
    HELD_REDUCED_BYTES = 4096,
    STAGED_BYTES = 160,  /* of a staged tile, a thread, at most */
    EASY_REGISTERS = 32, /* of one tile, a thread: more begins to cost occupancy */
    MOST_REGISTERS = 128,
    COMPACT_REGISTERS = 4,
    LINE_BYTES = 128, /* of the caches */
    MAX_WARPS = 32,
    SCANNING_WARPS = 8, /* at most, since every thread adds up the totals of all */
};

static int size_of(const Plan *plan, const Op *op)
{
    return elem_size(access_elem(plan, op));
}

static bool lies_along(const Plan *plan, const Op *op, int axis)
{
    for (int a = 0; a < op->access.rank; a++)
        if (!is_constant_along(AXIS_ARG(op, a, AXIS_INDEX), axis))
            return false;
    return access_contiguous_axis(plan, op) == axis;
}

/* Some accesses should not decide how the rest meet memory: one that runs once beside a loop, and a
 * load of lower rank, such as a row of weights, which comes from the cache. */
static bool is_minor(const Wishes *wishes, const Op *op)
{
    return in_loop(op) != in_loop(wishes->chief) ||
           (op->code == OP_LOAD && op->access.rank < wishes->chief->access.rank);
}

/* The access with the widest elements among those that are contiguous, or NULL. */
static const Op *find_anchor(const Plan *plan, const Wishes *wishes)
{
    const Op *anchor = NULL;
    for (int i = 0; i < wishes->accesses.count; i++) {
        const Op *op = wishes->accesses.items[i];
        int axis = access_contiguous_axis(plan, op);
        if (axis >= 0 && lies_along(plan, op, axis) && !is_minor(wishes, op) &&
            (!anchor || size_of(plan, op) > size_of(plan, anchor)))
            anchor = op;
    }
    return anchor;
}

static bool is_wide(const Plan *plan, const Wishes *wishes)
{
    const Op *anchor = find_anchor(plan, wishes);
    int held = HELD_ELEMENTS;
    if (anchor && wishes->reduced && !wishes->carried && !wishes->reshaped && !wishes->scanned &&
        !plan->has_products)
        held = size_of(plan, anchor) == 1 ? HELD_REDUCED_BYTES : HELD_REDUCED;
    return shape_size(wishes->shape) > held && !plan->strategy.unrolled;
}

/* If all the slices start at once, each is done soonest in registers, with nothing recomputed. */
static bool is_hurried(const Plan *plan, const Wishes *wishes)
{
    return plan->few_blocks && plan->facts->grid != GRID_ANY && plan->strategy.cluster > 1 &&
           shape_size(wishes->shape) <= HELD_ELEMENTS * plan->strategy.cluster;
}

/* With no stride known to be 1, nothing is fast, and the code may as well be short. */
static bool is_blind(const Plan *plan)
{
    for (int i = 0; i < plan->f->signature->param_count; i++)
        if (plan->facts->arrays[i].unit_axis)
            return false;
    return !plan->strategy.unrolled;
}

/* A shift can align vectors if it aligns all the accesses that matter. */
static bool is_worth_peeling(const Plan *plan, const Wishes *wishes, const Peel *peel)
{
    for (int i = 0; i < wishes->accesses.count; i++) {
        const Op *op = wishes->accesses.items[i];
        if (!is_minor(wishes, op) && !access_follows(plan, op, peel))
            return false;
    }
    int length = wishes->shape.dims[access_contiguous_axis(plan, peel->anchor)];
    return length % peel->width == 0 && length >= 4 * peel->width;
}

static Spread plain_spread(const Plan *plan, const Wishes *wishes, const Op *anchor)
{
    Spread spread = {
        .shape = wishes->shape,
        .warps = plan->warps,
        .blocks = is_wide(plan, wishes) ? plan->strategy.cluster : 1,
        .axis = anchor ? access_contiguous_axis(plan, anchor) : last_long_axis(wishes->shape),
        .elem_size = anchor ? size_of(plan, anchor) : 4,
        .reduced = wishes->reduced,
        .max_registers = MOST_REGISTERS,
    };
    int widest = !anchor && wishes->accesses.count ? 1 : VECTOR_BYTES / spread.elem_size;
    spread.width = power_dividing(wishes->shape.dims[spread.axis], widest);
    spread.narrowest = spread.elem_size;
    for (int i = 0; i < wishes->accesses.count; i++) {
        const Op *op = wishes->accesses.items[i];
        if (lies_along(plan, op, spread.axis) && !is_minor(wishes, op)) {
            spread.width = MIN(spread.width, access_width(plan, op));
            spread.narrowest = MIN(spread.narrowest, size_of(plan, op));
        }
    }
    /* A scan shuffles once for each run, which costs more than taking a pair in two accesses. */
    if (wishes->scanned && spread.width == 1 && wishes->reduced >> spread.axis & 1)
        spread.width = power_dividing(wishes->shape.dims[spread.axis], 2);

    /* A reduced tile is staged, and a vector a trip lets one branch skip its padding. Any other
     * streams through, and wants several loads in flight. */
    bool is_staged = wishes->reduced && !wishes->scanned && !plan->strategy.reread;
    spread.unrolled = MAX(widest * (is_staged ? 1 : 4), COMPACT_REGISTERS);
    if (is_wide(plan, wishes) && !wishes->carried && !is_hurried(plan, wishes))
        spread.max_registers = spread.unrolled;
    if (is_blind(plan) && !wishes->carried)
        spread.max_registers = spread.unrolled = COMPACT_REGISTERS;
    return spread;
}

/* Whether a minor access takes a vector in pieces, each of which passes over all its sectors. */
static bool is_piecemeal(const Plan *plan, const Wishes *wishes, const Spread *spread)
{
    for (int i = 0; i < wishes->accesses.count; i++) {
        const Op *op = wishes->accesses.items[i];
        if (is_minor(wishes, op) && lies_along(plan, op, spread->axis) &&
            (spread->one_row || access_width(plan, op) < spread->width))
            return true;
    }
    return false;
}

/* Vectors of 8 bytes are as fast as those of 16, and may waste less or leave fewer slots dead. */
static Spread cheaper_width(const Plan *plan, const Wishes *wishes, Spread spread)
{
    Spread half = spread;
    half.width /= 2;
    int slots = 0;
    if (spread.width * spread.elem_size < VECTOR_BYTES)
        return spread;
    if (spread.max_registers > spread.unrolled)
        return spread_cost(&half, &slots) < spread_cost(&spread, &slots) ? half : spread;
    half.max_registers = half.unrolled /= 2;
    return is_piecemeal(plan, wishes, &spread) ? half : spread;
}

static Spread spread_for(const Plan *plan, const Wishes *wishes, bool may_peel)
{
    const Op *anchor = find_anchor(plan, wishes);
    Spread spread = plain_spread(plan, wishes, anchor);
    int enough = is_wide(plan, wishes) ? VECTOR_BYTES : VECTOR_BYTES / 2;
    if (may_peel && anchor && spread.width * spread.elem_size < enough && !wishes->carried &&
        !plan->strategy.no_peeling) {
        int length = wishes->shape.dims[spread.axis];
        Peel peel = {.anchor = anchor, .width = VECTOR_BYTES / spread.elem_size};
        if (peel.width > 8 && length < 16 * peel.width)
            peel.width /= 2;
        spread.one_row = is_worth_peeling(plan, wishes, &peel);
        spread.width = spread.one_row ? peel.width : spread.width;
    }
    return cheaper_width(plan, wishes, spread);
}

/* NULL unless each thread has one row, and few edge slots. */
static const Layout *peeled(Plan *plan, const Spread *spread, const Op *anchor)
{
    Layout *layout = NEW(plan->c, Layout);
    *layout = *spread_vectors(plan->c, spread);
    int threads = 1;
    EACH_DIGIT(digit, layout) {
        if (digit->level <= LEVEL_LOOP && digit->axis != spread->axis)
            return NULL;
        if (digit->level > LEVEL_LOOP && digit->axis == spread->axis)
            threads *= digit->size;
    }
    Peel *peel = NEW(plan->c, Peel);
    *peel = (Peel){anchor, spread->width, spread->width, ceil_div(2 * spread->width, threads)};
    /* Threads that the edge leaves idle can align the vectors further, to sectors or lines. */
    while (2 * peel->span + peel->width <= threads && peel->span * spread->elem_size < LINE_BYTES &&
           8 * peel->span <= spread->shape.dims[spread->axis])
        peel->span *= 2;
    layout->peel = peel;
    layout->peel_axis = spread->axis;
    return peel->edge_slots <= MAX_EDGE_SLOTS ? layout : NULL;
}

const Layout *choose_layout(Plan *plan, const Wishes *wishes)
{
    Spread spread = spread_for(plan, wishes, true);
    const Layout *layout = spread.one_row ? peeled(plan, &spread, find_anchor(plan, wishes)) : NULL;
    if (layout)
        return layout;
    spread = spread.one_row ? spread_for(plan, wishes, false) : spread;
    return spread_vectors(plan->c, &spread);
}

static Spread spread_along(const Plan *plan, const Value *tile, int axis, int warps)
{
    int size = elem_size(tile->type.elem);
    int width = power_dividing(tile->type.shape.dims[axis], VECTOR_BYTES / size);
    if (tile->op && op_is(tile->op, READS) && access_contiguous_axis(plan, tile->op) == axis)
        width = access_width(plan, tile->op);
    return (Spread){
        .shape = tile->type.shape,
        .warps = warps,
        .blocks = 1,
        .axis = axis,
        .width = width,
        .elem_size = size,
        .narrowest = size,
        .max_registers = 16 * width,
        .unrolled = 4 * width,
    };
}

const Layout *layout_along(Plan *plan, const Value *tile, int axis, int warps)
{
    Spread spread = spread_along(plan, tile, axis, warps);
    return spread_vectors(plan->c, &spread);
}

const Layout *layout_across(Plan *plan, const Value *tile, int axis)
{
    Spread spread = spread_along(plan, tile, axis, plan->warps);
    spread.across = true;
    return spread_vectors(plan->c, &spread);
}

/* Fewer warps spend less on reductions, until their registers cost more than that saves. */
static int warps_for_held(Plan *plan, const Wishes *wishes)
{
    int tiles = wishes->accesses.count + wishes->carried + plan->rings.count;
    bool crowded = tiles > 4 || plan->few_blocks;
    bool is_light = wishes->reduced && !wishes->carried && !plan->few_blocks;
    int easy = is_light ? EASY_REGISTERS : EASY_REGISTERS / 2;
    int wanted = ceil_div(shape_size(wishes->shape), WARP_SIZE * easy);
    int most = MIN(2 * wanted, crowded ? 16 : 8), best = 1;
    int64_t least = INT64_MAX;
    for (plan->warps = MIN(ceil_div(wanted, 2), most); plan->warps <= most; plan->warps++) {
        Spread spread = spread_for(plan, wishes, true);
        int slots = 0;
        int64_t cost = spread_cost(&spread, &slots) * plan->warps;
        cost += cost * MAX(slots - easy, 0) / (crowded ? 50 : 200);
        if (cost < least) {
            least = cost;
            best = plan->warps;
        }
    }
    return best;
}

/* The bytes that are loaded for each element, or the anchor's if that is more. */
static int loaded_size(const Plan *plan, const Wishes *wishes)
{
    const Op *anchor = find_anchor(plan, wishes);
    int size = 0;
    for (int i = 0; i < wishes->accesses.count; i++)
        if (wishes->accesses.items[i]->code == OP_LOAD)
            size += size_of(plan, wishes->accesses.items[i]);
    return anchor ? MAX(size, size_of(plan, anchor)) : 4;
}

static int warps_for(Plan *plan, const Wishes *wishes)
{
    if (shape_size(wishes->shape) <= HELD_ELEMENTS && !is_wide(plan, wishes))
        return warps_for_held(plan, wishes);
    if (is_hurried(plan, wishes)) {
        bool is_thin = shape_size(wishes->shape) <= HELD_REDUCED * plan->strategy.cluster;
        return is_thin && plan->facts->grid == GRID_FEW ? 8 : 16;
    }
    if (plan->strategy.unrolled || wishes->carried ||
        (plan->few_blocks && plan->strategy.cluster == 1))
        return plan->rings.count ? MAX_WARPS / 2 : MAX_WARPS;
    int64_t bytes = (int64_t)shape_size(wishes->shape) * loaded_size(plan, wishes);
    int warps = 2, most = wishes->scanned ? SCANNING_WARPS : MAX_WARPS / 2;
    while (warps < most &&
           (int64_t)warps * WARP_SIZE * STAGED_BYTES * plan->strategy.cluster < bytes)
        warps *= 2;
    return warps;
}

void choose_warps(Plan *plan, const Wishes *largest)
{
    int most = plan->rings.count ? MAX_WARPS - WARPGROUP : MAX_WARPS;
    int hinted = plan->strategy.unhinted ? 0 : plan->f->hints.warps;
    int asked = plan->strategy.warps ? plan->strategy.warps : hinted;
    plan->warps = asked                ? MIN(asked, most)
                  : plan->has_products ? MIN(product_warps(plan), most)
                  : largest            ? warps_for(plan, largest)
                                       : 1;
    Layout *everywhere = NEW(plan->c, Layout);
    layout_add(everywhere, LEVEL_LANE, COPY, WARP_SIZE, 0);
    layout_add(everywhere, LEVEL_WARP, COPY, plan->warps, 0);
    plan->everywhere = everywhere;
}
