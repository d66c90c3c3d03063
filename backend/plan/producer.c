/* Pipelines loads by giving them to a producer: extra warps that run a slice of the kernel, with
 * the same loops and branches, and do nothing but copy tiles into rings of buffers. It runs ahead
 * until a ring is full. So there is no prologue to peel, and nested loops, branches and loops of no
 * iteration need no thought.
 *
 * A load can go if nothing writes its array, and if the producer can work out its position alone.
 */
#include "backend/plan/plan.h"
#include "backend/ptx/arith.h"

enum { MAX_BOX = 256, MAX_CHAIN = 16, MAX_INDEX_COST = 64, MAX_RINGS = 12 };
enum { LEAST_FETCH = 512, LEAST_BROADCAST = 2048 }; /* bytes */

typedef struct {
    Plan *plan;
    LIST(Value *) added; /* to the slice by this attempt */
} Slice;

static void need(Slice *slice, Value *value)
{
    if (value && !place(slice->plan, value)->produced) {
        place(slice->plan, value)->produced = true;
        PUSH(slice->plan->c, slice->added, value);
    }
}

static void need_control(Slice *slice, const Op *op)
{
    for (; op; op = op->parent->owner) {
        for (int i = 0; i < (op->code == OP_FOR ? 3 : 1); i++)
            need(slice, op->args[i]);
        if (op->code == OP_WHILE)
            need(slice, op->blocks[0]->last->args[0]);
    }
}

/* The producer holds no tiles: it works each element out as a formula, which must stay small. */
static bool is_small_formula(const Value *value, int *budget)
{
    if (!value || is_uniform(value))
        return true;
    for (int i = 0; value->op && *budget > 0 && i < value->op->arg_count; i++) {
        *budget -= value->op->args[i] && !is_uniform(value->op->args[i]);
        is_small_formula(value->op->args[i], budget);
    }
    return *budget > 0;
}

static bool need_operands(Slice *slice, const Op *op)
{
    int budget = MAX_INDEX_COST;
    for (int i = 0; i < op->arg_count; i++) {
        need(slice, op->args[i]);
        if (!is_small_formula(op->args[i], &budget))
            return false;
    }
    return true;
}

static bool need_definition(Slice *slice, const Value *value)
{
    const Op *op = value->op ? value->op : value->block->owner;
    if (op->code == OP_IF || is_loop(op)) {
        need_control(slice, op);
        for (int i = 0; i < op->result_count; i++) {
            Value *carried[4];
            int count = carried_values(op, i, carried);
            for (int j = 0; j < count && (value == carried[0] || value == carried[count - 1]); j++)
                need(slice, carried[j]);
        }
        return is_uniform(value);
    }
    bool reads = op->code == OP_LOAD && access_is_stable(slice->plan, op);
    return (reads || is_pointwise(op) || !op->arg_count) && need_operands(slice, op);
}

/* Adds what the load needs to the slice, unless some of that is beyond the producer. */
static bool extend_slice(Plan *plan, const Op *load)
{
    Slice slice = {.plan = plan};
    for (int axis = 0; axis < 3; axis++)
        need(&slice, plan->f->grid[axis]);
    need_control(&slice, load->parent->owner);
    bool possible = need_operands(&slice, load);
    for (int i = 0; possible && i < slice.added.count; i++)
        possible = need_definition(&slice, slice.added.items[i]);
    possible &= !place(plan, load->results[0])->produced;
    for (int i = 0; !possible && i < slice.added.count; i++)
        place(plan, slice.added.items[i])->produced = false;
    return possible;
}

static const char *why_not_mapped(const Plan *plan, const Op *op)
{
    const ArrayFacts *facts = &plan->facts->arrays[op->access.param];
    int unit = access_unit_axis(plan, op);
    int aligned = __builtin_ctz(VECTOR_BYTES / elem_size(access_elem(plan, op)));
    if (op->args[ARG_MASK] || access_is_clipped(op) || op->access.rank > MAX_MAP_RANK)
        return "TMA takes no mask, no window of a window, and no rank over 5";
    if (!facts->fits_i32 || !facts->nonzero)
        return "TMA takes no extent or stride that may be 0, negative or huge";
    for (int a = 0; a < op->access.rank; a++) {
        if (AXIS_ARG(op, a, AXIS_INDEX))
            return "TMA does not gather";
        if (facts->align_log2 < MAX_ALIGN_LOG2 || (a != unit && facts->stride_log2[a] < aligned))
            return "TMA needs the address and the strides in multiples of 16 bytes";
    }
    if (place(plan, AXIS_ARG(op, unit, AXIS_START))->range.zeros < aligned)
        return "TMA needs a start that is proved to be a multiple of 16 bytes";
    return NULL;
}

/* One box is one panel, or a part of one cut across the outermost axis. */
static const char *map_tile(const Plan *plan, const Op *op, Tiling tiling, TensorMap *result)
{
    const Access *access = &op->access;
    TensorMap map = {
        .rank = 1,
        .axes = {access_unit_axis(plan, op)},
        .box = {tiling.panel_bytes / elem_size(access_elem(plan, op))},
        .swizzle = tiling.phases > 1 ? tiling.panel_bytes : 0,
    };
    int outermost = 0;
    for (int along = access->shape.rank - 1; along >= -1; along--)
        for (int a = 0; a < access->rank; a++)
            if (access->tile_axis[a] == along && a != map.axes[0]) {
                map.axes[map.rank] = a;
                map.box[map.rank] = along < 0 ? 1 : access->shape.dims[along];
                outermost = map.box[map.rank] > 1 ? map.rank : outermost;
                map.rank++;
            }
    while (outermost && map.swizzle && map.box[outermost] > MAX_BOX && map.box[outermost] % 16 == 0)
        map.box[outermost] /= 2;
    for (int i = 0; i < map.rank; i++)
        if (map.box[i] > MAX_BOX || tiling.panel_bytes % VECTOR_BYTES ||
            (map.swizzle && tiling.rows % 8))
            return "the tile cannot be cut into TMA's boxes";
    *result = map;
    return NULL;
}

/* Asynchronous copies pad with zero only. So the load becomes a select between a new one, which is
 * returned, and its padding. */
static Op *pad_afterwards(Plan *plan, Op *load)
{
    Builder b = ir_builder_before(plan->f, load);
    Value *tile = load->results[0], *pad = load->args[ARG_VALUE], *mask = load->args[ARG_MASK];
    Op *raw = ir_op(&b, OP_LOAD, load->args, load->arg_count, &tile->type, 1);
    Op *inside =
        ir_op(&b, OP_INSIDE, load->args, load->arg_count, &(Type){ELEM_BOOL, tile->type.shape}, 1);
    raw->access = inside->access = load->access;
    raw->args[ARG_VALUE] = inside->args[ARG_VALUE] = inside->args[ARG_MASK] = NULL;
    load->code = OP_SELECT;
    load->arg_count = 3;
    load->args[0] = mask ? ir_binary(&b, OP_AND, inside->results[0], mask) : inside->results[0];
    load->args[1] = raw->results[0];
    load->args[2] = ir_broadcast(&b, pad, tile->type.shape);
    new_place(plan, &(Value){.id = plan->f->value_count - 1});
    place(plan, raw->results[0])->range = place(plan, tile)->range;
    return raw;
}

static void add_ring(Plan *plan, Op *op, Buffer *buffer, TensorMap map)
{
    const Value *pad = op->args[ARG_VALUE];
    if (pad && pad->op->bits)
        op = pad_afterwards(plan, op);
    op->code = OP_ASYNC_LOAD;
    buffer->tile = op->results[0];
    buffer->align = MAX(buffer->align, BANK_BYTES);
    Placement *fetched = place(plan, op->results[0]);
    fetched->storage = STORAGE_SHARED;
    fetched->reads_shared = true;
    fetched->buffer = buffer;
    fetched->ring = NEW(plan->c, Ring);
    *fetched->ring =
        (Ring){.op = op, .map = map, .stage_bytes = round_up(buffer->size, buffer->align)};
    PUSH(plan->c, plan->rings, fetched->ring);
    plan->copies_vectors |= !map.rank;
}

/* Returns why not, if the load stays as it is. */
static const char *try_fetch(Plan *plan, Op *op)
{
    Value *tile = op->results[0];
    int axis = access_contiguous_axis(plan, op);
    if (!access_is_stable(plan, op))
        return "not pipelined: a store may reach the array";
    if (axis < 0)
        return "not pipelined: no axis of the tile is known to have stride 1";
    if (stored_size(plan, tile) != elem_size(tile->type.elem))
        return "not pipelined: it is kept in fewer bits than the array has";

    TensorMap map = {0};
    Buffer *buffer = tile_buffer(plan, tile, axis);
    const char *why = why_not_mapped(plan, op);
    why = why ? why : map_tile(plan, op, buffer->tiling, &map);
    if (why && (access_width(plan, op) * elem_size(tile->type.elem) < 4 ||
                op->access.mask_run < access_width(plan, op)))
        return format_string(plan->c, "not pipelined: %s, and cp.async needs 4 aligned bytes", why);
    if (!extend_slice(plan, op))
        return "not pipelined: its position depends on work that cannot run ahead";

    Placement *result = place(plan, tile);
    add_ring(plan, op, buffer, map);
    if (!result->ring)
        place(plan, buffer->tile)->note =
            why ? why : "padded afterwards, since TMA pads with zero only";
    return why;
}

static int64_t bytes_of(const Value *tile)
{
    return (int64_t)shape_size(tile->type.shape) * elem_size(tile->type.elem);
}

/* Marks the loads that become `operand`, but for small ones that are broadcast, such as scales. */
static void find_loads(const Value *operand, bool *feeds, int *budget)
{
    const Op *op = operand->op;
    if (!op || (op->code == OP_BROADCAST && bytes_of(op->args[0]) < LEAST_BROADCAST) ||
        --*budget < 0)
        return;
    feeds[op->position] |= op->code == OP_LOAD;
    for (int i = 0; is_pointwise(op) && !op_is(op, ACCESSES) && i < op->arg_count; i++)
        find_loads(op->args[i], feeds, budget);
}

/* Where many blocks share an SM, one loads while another computes, and a ring only costs room. */
static bool is_worth_fetching(const Plan *plan, const Op *op)
{
    if (op->code != OP_LOAD || plan->has_products || !in_loop(op) ||
        (!plan->few_blocks && plan->f->hints.stages < 2))
        return false;
    int64_t bytes = bytes_of(op->results[0]);
    return bytes >= LEAST_FETCH && 2 * bytes < plan->target->shared_per_block;
}

void plan_fetches(Plan *plan)
{
    if (plan->config.no_producer || plan->config.cluster > 1)
        return;
    bool *wanted = NEW_ARRAY(plan->c, bool, plan->ops.count), repeats = false;
    EACH_PLANNED(op, plan) {
        wanted[op->position] = is_worth_fetching(plan, op);
        for (int which = 0; op->code == OP_MMA && which < 2; which++)
            find_loads(op->args[which], wanted, &(int){MAX_CHAIN});
    }
    EACH_PLANNED(op, plan)
        repeats |= wanted[op->position] && in_loop(op);

    plan->streams_operands = repeats && plan->has_products;
    EACH_PLANNED(op, plan)
        if (repeats && wanted[op->position] && !is_uniform(op->results[0]) &&
            plan->rings.count < MAX_RINGS) {
            const char *why = try_fetch(plan, op);
            place(plan, op->results[0])->note = why;
            plan->streams_operands &= in_loop(op);
        }
    number_ops(plan);
}

static bool go_together(const Ring *first, const Ring *second)
{
    if (!first->map.rank || !second->map.rank || first->last_use != second->last_use ||
        first->op->parent != second->op->parent || first->pace != second->pace)
        return false;
    for (const Op *between = first->op; between != second->op; between = between->next)
        if (between->block_count || between->code == OP_MMA)
            return false;
    return true;
}

/* Tiles that are fetched and finished with together, as a product's operands are, need only one
 * pair of barriers. */
void join_rings(Plan *plan)
{
    Ring *leader = NULL;
    for (int i = 0; i < plan->rings.count; i++) {
        Ring *ring = plan->rings.items[i];
        ring->leader = leader && go_together(leader, ring) ? leader : NULL;
        leader = ring->leader ? leader : ring;
        leader->expected_bytes += (int)bytes_of(ring->op->results[0]);
        leader->is_freed_twice |= ring->is_multicast;
    }
}
