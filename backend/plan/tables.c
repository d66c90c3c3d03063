/* A byte has only 256 values. So a function of a wide row of bytes, and of values that are the same
 * all along it, is worked out once for each of those, and then looked up:
 *
 *     store(y, (exp(x - m) * r) as e4m3)    becomes    store(y, take(table, bitcast(x, u8)))
 *
 * The table is made by the same ops, so every bit stays as it was. Only results of one byte are
 * looked up: a larger table has more words to a bank, and the lookups would wait for each other. */
#include "backend/plan/plan.h"

#include "ir/passes.h"

#include <string.h>

enum { BYTE_VALUES = 256, MAX_CHAIN_OPS = 64 };

/* The elementwise ops that lead from one load to a stored tile. */
typedef struct {
    int axis;
    const Op *load, *inside; /* the second may be NULL */
    int ops, instructions;
} Chain;

static bool follow_chain(Chain *chain, const Value *tile)
{
    const Op *op = tile->op;
    if (is_constant_along(tile, chain->axis))
        return true;
    if (!op || ++chain->ops > MAX_CHAIN_OPS)
        return false;
    if (op->code == OP_LOAD || op->code == OP_INSIDE) {
        const Op **known = op->code == OP_LOAD ? &chain->load : &chain->inside;
        *known = *known ? *known : op;
        return *known == op;
    }
    chain->instructions += instructions_for(op);
    for (int i = 0; op_is(op, ELEMENTWISE) && i < op->arg_count; i++)
        if (!follow_chain(chain, op->args[i]))
            return false;
    return is_evaluable(op);
}

/* Whether the load gives its padding wherever `inside` is false. */
static bool pads_outside(const Op *load, const Op *inside)
{
    return load->args[ARG_VALUE] && load->arg_count == inside->arg_count &&
           memcmp(load->access.tile_axis, inside->access.tile_axis, load->access.rank) == 0 &&
           memcmp(load->args + ARG_FIRST_AXIS, inside->args + ARG_FIRST_AXIS,
                  (load->arg_count - ARG_FIRST_AXIS) * sizeof(Value *)) == 0;
}

static bool is_byte(const Value *tile)
{
    return elem_bits(tile->type.elem) == 8 && tile->type.elem != ELEM_BOOL;
}

/* What the tile would be if the load gave `bytes`, whose shape it then has. */
static Value *replay(Builder *b, const Chain *chain, Value *tile, Value *bytes, bool is_inside)
{
    const Op *op = tile->op;
    if (op == chain->load)
        return bytes;
    if (op == chain->inside)
        return ir_splat(b, (Type){ELEM_BOOL, bytes->type.shape}, is_inside);
    if (is_constant_along(tile, chain->axis))
        return ir_broadcast(b, op->args[0], bytes->type.shape);
    Value *args[3] = {0};
    for (int i = 0; i < op->arg_count; i++)
        args[i] = replay(b, chain, op->args[i], bytes, is_inside);
    return ir_elementwise(b, op->code, tile->type.elem, args);
}

static Value *look_up(Builder *b, const Chain *chain, Value *tile)
{
    Value *loaded = chain->load->results[0];
    Shape shape = tile->type.shape;
    shape.dims[chain->axis] = BYTE_VALUES;
    Value *all = ir_convert(b, ir_positions(b, shape, chain->axis), ELEM_U8);
    Value *table = replay(b, chain, tile, ir_bitcast(b, all, loaded->type.elem), true);
    table = ir_op(b, OP_TO_SHARED, &table, 1, &table->type, 1)->results[0];
    Value *index = ir_convert(b, ir_bitcast(b, loaded, ELEM_U8), ELEM_I64);
    Value *found = ir_take(b, table, index, chain->axis);
    if (!chain->inside)
        return found;
    shape.dims[chain->axis] = 1;
    Value *padding = ir_broadcast(b, chain->load->args[ARG_VALUE], shape);
    padding = ir_broadcast(b, replay(b, chain, tile, padding, false), tile->type.shape);
    return ir_ternary(b, OP_SELECT, chain->inside->results[0], found, padding);
}

static bool tabulate_block(const Plan *plan, const Block *block)
{
    bool changed = false;
    EACH_OP(op, block) {
        for (int i = 0; i < op->block_count; i++)
            changed |= tabulate_block(plan, op->blocks[i]);
        Value *tile = op->code == OP_STORE ? op->args[ARG_VALUE] : NULL;
        if (!tile || !is_byte(tile) || !tile->type.shape.rank)
            continue;
        Chain chain = {.axis = last_long_axis(tile->type.shape)};
        if (tile->type.shape.dims[chain.axis] < tuning(plan)->tabulated_elements ||
            !follow_chain(&chain, tile) || !chain.load || !is_byte(chain.load->results[0]) ||
            chain.instructions < tuning(plan)->tabulated_instructions ||
            (chain.inside && !pads_outside(chain.load, chain.inside)))
            continue;
        Builder b = ir_builder_before(plan->f, op);
        b.loc = op->loc;
        op->args[ARG_VALUE] = look_up(&b, &chain, tile);
        changed = true;
    }
    return changed;
}

void tabulate_bytes(Plan *plan)
{
    plan->has_tables = is_enabled(plan, OPT_TABLES) && !plan->packing.is_thin &&
                       tabulate_block(plan, plan->f->body);
    if (!plan->has_tables)
        return;
    remove_dead_code(plan->f);
    ir_verify(plan->f, "tabulating bytes");
}
