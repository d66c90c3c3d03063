/* The table of placements, and small questions and edits that all the passes share. */
#include "backend/plan/plan.h"

Placement *new_place(Plan *plan, const Value *value)
{
    while (plan->places.count <= value->id) {
        Placement *place = NEW(plan->c, Placement);
        place->range = (Range){INT64_MIN, INT64_MAX, 0};
        PUSH(plan->c, plan->places, place);
    }
    return place(plan, value);
}

static void number_block(Plan *plan, Block *block)
{
    EACH_OP(op, block) {
        op->position = plan->ops.count;
        PUSH(plan->c, plan->ops, op);
        for (int i = 0; i < op->block_count; i++)
            number_block(plan, op->blocks[i]);
    }
}

/* Starts a new list, so a walk over the old one may go on. */
void number_ops(Plan *plan)
{
    plan->ops.capacity = plan->ops.count + 16;
    plan->ops.items = NEW_ARRAY(plan->c, Op *, plan->ops.capacity);
    plan->ops.count = 0;
    number_block(plan, plan->f->body);
}

void count_uses(Plan *plan)
{
    for (int i = 0; i < plan->places.count; i++)
        plan->places.items[i]->uses = 0;
    for (int axis = 0; axis < 3; axis++)
        place(plan, plan->f->grid[axis])->uses++;
    for (int at = plan->ops.count - 1; at >= 0; at--) {
        const Op *op = plan->ops.items[at];
        for (int i = 0; i < op->arg_count && !is_dead(plan, op); i++)
            if (op->args[i])
                place(plan, op->args[i])->uses++;
    }
}

bool is_dead(const Plan *plan, const Op *op)
{
    return op->result_count == 1 && !op->block_count && !op_is(op, EFFECTS) &&
           !place(plan, op->results[0])->uses;
}

void remove_unused(Plan *plan)
{
    count_uses(plan);
    EACH_PLANNED(op, plan)
        if (is_dead(plan, op)) {
            ir_remove(op);
            plan->f->changes++;
        }
}

int carried_values(const Op *op, int i, Value *values[4])
{
    const Block *body = op->blocks[0];
    values[0] = op->results[i];
    values[1] = body->last->args[i + (op->code == OP_WHILE)];
    if (op->code == OP_IF) {
        values[2] = op->blocks[1]->last->args[i];
        return 3;
    }
    values[2] = op->args[op->arg_count - op->result_count + i];
    values[3] = body->params[i + (op->code == OP_FOR)];
    return 4;
}

static Value *insert_copy(Plan *plan, Op *before, OpCode code, Value *tile)
{
    Builder b = ir_builder_before(plan->f, before);
    b.loc = tile->op ? tile->op->loc : before->loc;
    Value *copy = ir_op(&b, code, &tile, 1, &tile->type, 1)->results[0];
    new_place(plan, copy)->range = place(plan, tile)->range;
    return copy;
}

void replace_operands(const Plan *plan, Op *op)
{
    for (int i = 0; i < op->arg_count; i++)
        if (op->args[i] && place(plan, op->args[i])->replacement)
            op->args[i] = place(plan, op->args[i])->replacement;
}

int last_long_axis(Shape shape)
{
    int axis = MAX(shape.rank - 1, 0);
    while (axis > 0 && shape.dims[axis] == 1)
        axis--;
    return axis;
}

void place_in_shared(Plan *plan, const Value *tile, int inner)
{
    Placement *at = place(plan, tile);
    at->storage = STORAGE_SHARED;
    at->reads_shared = true;
    at->buffer = tile_buffer(plan, tile, inner < 0 ? last_long_axis(tile->type.shape) : inner);
}

/* It goes straight after the tile's definition, and so outside any loop that only uses it. */
Value *insert_to_shared(Plan *plan, Value *tile, int inner)
{
    Op *before = tile->op ? tile->op->next : tile->block->first;
    Value *shared = insert_copy(plan, before, OP_TO_SHARED, tile);
    place_in_shared(plan, shared, inner);
    return shared;
}

Value *shared_copy(Plan *plan, Value *tile)
{
    Placement *from = place(plan, tile);
    if (!from->shared)
        from->shared = insert_to_shared(plan, tile, -1);
    return from->shared;
}

Value *insert_conversion(Plan *plan, Op *before, Value *tile, const Layout *layout)
{
    Value *converted = insert_copy(plan, before, OP_CONVERT_LAYOUT, tile);
    place(plan, converted)->layout = layout;
    return converted;
}

bool is_narrow(Range range)
{
    return range.min >= INT32_MIN && range.max <= INT32_MAX;
}

int stored_size(const Plan *plan, const Value *value)
{
    int size = elem_size(value->type.elem);
    return size == 8 && is_narrow(place(plan, value)->range) ? 4 : size;
}

bool is_loop(const Op *op)
{
    return op->code == OP_FOR || op->code == OP_WHILE;
}

bool in_loop(const Op *op)
{
    while ((op = op->parent->owner))
        if (is_loop(op))
            return true;
    return false;
}

bool reads_shared(const Plan *plan, const Op *op)
{
    for (int i = 0; i < op->arg_count; i++)
        if (op->args[i] && place(plan, op->args[i])->reads_shared)
            return true;
    return false;
}

bool is_pointwise(const Op *op)
{
    switch (op->code) {
    case OP_IOTA:
    case OP_OWN_SYMBOL:
    case OP_OWNER:
    case OP_INSIDE:
    case OP_BROADCAST:
    case OP_RESHAPE:
    case OP_PERMUTE:
    case OP_SLICE:
    case OP_CAT:
    case OP_PACK:
    case OP_UNPACK:
    case OP_TAKE:
    case OP_CONVERT_LAYOUT:
        return true;
    default:
        return op_is(op, ELEMENTWISE);
    }
}

bool is_view(const Op *op)
{
    int map[MAX_RANK];
    return op->code == OP_BROADCAST || op->code == OP_PERMUTE ||
           (op->code == OP_RESHAPE &&
            match_axes(op->args[0]->type.shape, op->results[0]->type.shape, map));
}

bool moves_elements(const Op *op)
{
    return op->code == OP_SLICE || op->code == OP_CAT || op->code == OP_TAKE ||
           (op->code == OP_RESHAPE && !is_view(op));
}

const Op *ancestor_in(const Block *block, const Op *op)
{
    while (op && op->parent != block)
        op = op->parent->owner;
    return op;
}
