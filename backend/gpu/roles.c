/* Splits a block's warps into two roles. The producer is a copy of the kernel, with the same loops
 * and branches, cut down to what the asynchronous loads need. It runs ahead until a pipeline is
 * full. So there is no prologue to peel, and nested loops, branches and loops of no iteration need
 * no thought.
 *
 *     t = load x[i]   becomes   consumer: s = pipeline.wait;     t = stage_tile s
 *                               producer: s = pipeline.acquire;  async_copy x[i], into stage_tile s
 */
#include "backend/gpu/gpu.h"

#include "ir/passes.h"

#include <string.h>

enum { LEAST_BRANCHED_ELEMENTS = 64 * 64 };

/* Whether a window is wholly in bounds; NULL if the access is a gather. */
static Value *is_all_inside(Builder *b, const Op *op)
{
    Value *all = ir_const(b, ELEM_BOOL, true);
    for (int axis = 0; axis < op->access.rank; axis++) {
        int along = op->access.tile_axis[axis];
        Value *start = AXIS_ARG(op, axis, AXIS_START), *high = AXIS_ARG(op, axis, AXIS_HIGH);
        if (AXIS_ARG(op, axis, AXIS_INDEX))
            return NULL;
        high = ir_with(b, OP_SUB, high, along < 0 ? 1 : op->access.shape.dims[along]);
        all = ir_binary(b, OP_AND, all, ir_binary(b, OP_LE, AXIS_ARG(op, axis, AXIS_LOW), start));
        all = ir_binary(b, OP_AND, all, ir_binary(b, OP_LE, start, high));
    }
    return all;
}

/* The select, and the test of each element's bounds, go into a branch for tiles on an edge. */
static void pad_edges_only(Plan *plan, Op *select, Op *inside)
{
    Builder b = ir_builder_before(plan->f, select);
    Value *all = is_all_inside(&b, inside), *pad = select->args[2];
    if (!all)
        return;
    Value *tile = insert_conversion(plan, select, select->args[1], NULL);
    select->code = OP_IF;
    select->args[0] = all;
    select->arg_count = 1;
    b = (Builder){.f = plan->f, .block = ir_add_block(plan->f, select, NULL, 0), .loc = b.loc};
    ir_yield(&b, &tile, 1);
    b.block = ir_add_block(plan->f, select, NULL, 0);
    ir_move(&b, inside);
    ir_yield(&b, &(Value *){ir_ternary(&b, OP_SELECT, inside->results[0], tile, pad)}, 1);
    new_place(plan, &(Value){.id = plan->f->value_count - 1});
}

/* Asynchronous copies pad with zero only, so any other padding is selected afterwards. */
static void pad_afterwards(Plan *plan, AsyncLoad *load)
{
    Op *op = load->tile->op;
    Builder b = ir_builder_before(plan->f, op);
    Value *tile = load->tile, *pad = op->args[ARG_VALUE], *mask = op->args[ARG_MASK];
    Op *raw = ir_op(&b, OP_LOAD, op->args, op->arg_count, &tile->type, 1);
    Op *inside =
        ir_op(&b, OP_INSIDE, op->args, op->arg_count, &(Type){ELEM_BOOL, tile->type.shape}, 1);
    raw->access = inside->access = op->access;
    raw->args[ARG_VALUE] = inside->args[ARG_VALUE] = inside->args[ARG_MASK] = NULL;
    op->code = OP_SELECT;
    op->arg_count = 3;
    memset(&op->access, 0, sizeof op->access);
    op->args[0] = mask ? ir_binary(&b, OP_AND, inside->results[0], mask) : inside->results[0];
    op->args[1] = load->tile = raw->results[0];
    op->args[2] = ir_broadcast(&b, pad, tile->type.shape);

    new_place(plan, &(Value){.id = plan->f->value_count - 1});
    Placement *padded = place(plan, tile), *copied = place(plan, load->tile);
    *copied = *padded;
    *padded = (Placement){.range = copied->range};
    copied->buffer->tile = load->tile;
    if (!copied->note)
        copied->note = "padded afterwards, since TMA pads with zero only";
    if (plan->has_products && !mask && shape_size(tile->type.shape) >= LEAST_BRANCHED_ELEMENTS)
        pad_edges_only(plan, op, inside);
}

/* Both roles need the grid, so they part after it. */
static Op *first_after_grid(const Plan *plan)
{
    Block *body = plan->f->body;
    const Op *last = NULL;
    for (int axis = 0; axis < 3; axis++) {
        Op *op = plan->f->grid[axis]->op;
        if (op->code == OP_CONST)
            ir_move(&(Builder){.f = plan->f, .block = body, .before = body->first}, op);
        else if (!last || op->position > last->position)
            last = op;
    }
    Op *first = last ? last->next : body->first;
    while (first->code == OP_CONST)
        first = first->next;
    return first;
}

static void remove_effects(const Block *block)
{
    EACH_OP(op, block) {
        if (op_is(op, EFFECTS))
            ir_remove(op);
        for (int i = 0; i < op->block_count; i++)
            remove_effects(op->blocks[i]);
    }
}

static void produce(Plan *plan, AsyncLoad *load, Op *op)
{
    Value *stage = insert_stage(plan, op, OP_ACQUIRE);
    Builder b = ir_builder_before(plan->f, op);
    Value *tile = ir_op(&b, OP_STAGE_TILE, &stage, 1, &load->tile->type, 1)->results[0];
    *new_place(plan, tile) = *place(plan, load->tile);
    load->copy = op;
    op->code = OP_ASYNC_COPY;
    op->args[ARG_VALUE] = tile;
    op->result_count = 0;
    if (!load->map.rank)
        insert_op(plan, op->next, OP_COMMIT, stage, 0);
}

/* TMA has copied whatever the array holds, even outside a window. */
static void pad_stage(Plan *plan, const Op *op, int axis)
{
    Builder b = ir_builder_before(plan->f, op->next);
    Value *args[] = {op->results[0], AXIS_ARG(op, axis, AXIS_START), AXIS_ARG(op, axis, AXIS_LOW),
                     AXIS_ARG(op, axis, AXIS_HIGH)};
    ir_op(&b, OP_STAGE_PAD, args, COUNT_OF(args), NULL, 0)->axis = op->access.tile_axis[axis];
}

static void consume(Plan *plan, const AsyncLoad *load)
{
    Op *op = load->tile->op;
    for (int axis = 0; load->map.rank && op->args[ARG_VALUE] && axis < op->access.rank; axis++)
        if (access_is_clipped_along(op, axis))
            pad_stage(plan, op, axis);
    op->code = OP_STAGE_TILE;
    op->args[0] = insert_stage(plan, op, OP_AWAIT);
    op->arg_count = 1;
    memset(&op->access, 0, sizeof op->access);
}

void split_roles(Plan *plan)
{
    if (!plan->loads.count)
        return;
    Function *f = plan->f;
    for (int i = 0; i < plan->loads.count; i++) {
        AsyncLoad *load = plan->loads.items[i];
        const Value *pad = load->tile->op->args[ARG_VALUE];
        if (pad && pad->op->bits)
            pad_afterwards(plan, load);
        place(plan, load->tile)->storage = STORAGE_SHARED;
        place(plan, load->tile)->reads_shared = true;
    }
    Op *roles = wrap_ops(plan, first_after_grid(plan), OP_ROLES);
    insert_op(plan, roles, OP_PIPELINE_INIT, NULL, 0);

    int originals = f->value_count;
    Value **copies = NEW_ARRAY(plan->c, Value *, originals);
    ir_clone_block(f, roles->blocks[0], ir_add_block(f, roles, NULL, 0), copies);
    remove_effects(roles->blocks[1]);
    /* The producer holds no tiles: it works out each element where it needs it. */
    for (int id = 0; id < originals; id++)
        if (copies[id])
            *new_place(plan, copies[id]) =
                (Placement){.storage = is_uniform(copies[id]) ? STORAGE_REGISTERS : STORAGE_FORMULA,
                            .range = plan->places.items[id]->range};

    for (int i = 0; i < plan->loads.count; i++) {
        AsyncLoad *load = plan->loads.items[i];
        produce(plan, load, copies[load->tile->id]->op);
        consume(plan, load);
    }
    remove_dead_code(f);
    plan->producer.is_folded = suits_multistage(plan);
}
