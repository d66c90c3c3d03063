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

static void consume(Plan *plan, Op *op)
{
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
        consume(plan, load->tile->op);
    }
    remove_dead_code(f);
}
