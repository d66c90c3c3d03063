/* `sort` and `argsort`, as a bitonic network.
 *
 * Each element becomes an unsigned key that orders as it does, and its position breaks ties, which
 * makes the sort stable. A stage merges runs into ones twice as long: its first step pairs each
 * element with its mirror image in the new run, and its other steps pair at half the distance each.
 * Every comparison ascends, so partners past the end act as infinities, and any length works.
 *
 * The stages are a run-time loop, and so are the steps at long distances. Those at short distances
 * are written out, each under a test of the stage: with constant partners, the back end can keep
 * them within a thread or a warp, and the code still grows only with the length's logarithm. */
#include "frontend/builtins/builtins.h"

/* Steps within runs of up to 2^NEAR_STEPS elements are written out. A warp holds about so many. */
enum { NEAR_STEPS = 8 };

/* What is sorted: keys and positions, packed in the key if that has room. */
typedef struct {
    int count;
    Value *parts[2];
} Records;

static Value *ordered_key(Builder *b, Value *x, bool descending)
{
    Elem elem = elem_size(x->type.elem) == 8 ? ELEM_U64 : ELEM_U32;
    Bits sign = (Bits)1 << (8 * elem_size(elem) - 1);
    Value *key;
    if (x->type.elem == ELEM_F32) {
        Value *bits = ir_bitcast(b, x, ELEM_I32);
        Value *flips = ir_with(b, OP_OR, ir_convert(b, ir_with(b, OP_SHR, bits, 31), elem), sign);
        key = ir_binary(b, OP_XOR, ir_convert(b, bits, elem), flips);
        key = ir_ternary(b, OP_SELECT, ir_binary(b, OP_NE, x, x),
                         ir_splat(b, key->type, UINT32_MAX), key);
    } else {
        key = ir_with(b, OP_XOR, ir_convert(b, x, elem), elem_is_signed(x->type.elem) ? sign : 0);
    }
    return descending ? ir_unary(b, OP_NOT, key) : key;
}

/* Compares each record with the one at its position xor `pattern`, whose highest bit is `top`, and
 * keeps the right one. */
static Records exchange(Builder *b, Records own, Value *positions, Value *pattern, Value *top,
                        int axis)
{
    Shape shape = positions->type.shape;
    Value *partner = ir_binary(b, OP_XOR, positions, ir_broadcast(b, pattern, shape));
    Value *is_later = ir_binary(b, OP_AND, positions, ir_broadcast(b, top, shape));
    /* A record with no partner is compared with itself, and stays. */
    if (shape.dims[axis] & (shape.dims[axis] - 1))
        partner = ir_ternary(b, OP_SELECT, ir_with(b, OP_LT, partner, shape.dims[axis]), partner,
                             positions);
    Records other = own;
    for (int i = 0; i < own.count; i++)
        other.parts[i] = ir_take(b, own.parts[i], partner, axis);
    Value *less = ir_binary(b, OP_LT, other.parts[0], own.parts[0]);
    if (own.count == 2) {
        Value *tied = ir_binary(b, OP_EQ, other.parts[0], own.parts[0]);
        Value *earlier = ir_binary(b, OP_LT, other.parts[1], own.parts[1]);
        less = ir_binary(b, OP_OR, less, ir_binary(b, OP_AND, tied, earlier));
    }
    Value *swap = ir_binary(b, OP_XOR, less, ir_with(b, OP_NE, is_later, 0));
    for (int i = 0; i < own.count; i++)
        own.parts[i] = ir_ternary(b, OP_SELECT, swap, other.parts[i], own.parts[i]);
    return own;
}

static Records exchange_if(Builder *b, Value *condition, Records records, Value *positions,
                           int pattern, int axis)
{
    Op *branch = ir_op(b, OP_IF, &condition, 1, NULL, 0);
    b->block = ir_add_block(b->f, branch, NULL, 0);
    Value *top = ir_i64(b, 1 << (31 - __builtin_clz(pattern)));
    Records exchanged = exchange(b, records, positions, ir_i64(b, pattern), top, axis);
    ir_yield(b, exchanged.parts, records.count);
    b->block = ir_add_block(b->f, branch, NULL, 0);
    ir_yield(b, records.parts, records.count);
    b->block = branch->parent;
    for (int i = 0; i < records.count; i++)
        records.parts[i] = ir_add_result(b->f, branch, records.parts[i]->type);
    return records;
}

/* Opens a loop that carries `records`, which become its parameters. Returns its counter. */
static Value *open_loop(Builder *b, Value *start, Value *stop, int step, Records *records)
{
    Op *loop = ir_op(b, OP_FOR, (Value *[]){start, stop, ir_i64(b, step)}, 3, NULL, 0);
    b->block = ir_add_block(b->f, loop, &start->type, 1);
    for (int i = 0; i < records->count; i++) {
        ir_add_arg(b->f, loop, records->parts[i]);
        records->parts[i] = ir_add_param(b->f, b->block, records->parts[i]->type);
    }
    return b->block->params[0];
}

static void close_loop(Builder *b, Records *records)
{
    Op *loop = b->block->owner;
    ir_yield(b, records->parts, records->count);
    b->block = loop->parent;
    for (int i = 0; i < records->count; i++)
        records->parts[i] = ir_add_result(b->f, loop, records->parts[i]->type);
}

static Records run_far_steps(Builder *b, Records records, Value *positions, Value *stage,
                             int stages, int axis)
{
    Value *one = ir_i64(b, 1);
    Value *step = open_loop(b, stage, ir_i64(b, NEAR_STEPS - 1), -1, &records);
    /* The mask changes nothing, but shows that the positions stay small. */
    Value *top = ir_with(b, OP_AND, ir_binary(b, OP_SHL, one, step), (1U << stages) - 1);
    Value *mirror = ir_binary(b, OP_SUB, ir_with(b, OP_MUL, top, 2), one);
    Value *pattern = ir_ternary(b, OP_SELECT, ir_binary(b, OP_EQ, step, stage), mirror, top);
    records =
        exchange(b, records, positions, ir_with(b, OP_AND, pattern, (1U << stages) - 1), top, axis);
    close_loop(b, &records);
    return records;
}

static Records run_network(Builder *b, Records records, Value *positions, int axis)
{
    int stages = 0;
    while (1 << stages < positions->type.shape.dims[axis])
        stages++;
    Value *zero = ir_i64(b, 0), *stage = open_loop(b, zero, ir_i64(b, stages), 1, &records);
    if (stages > NEAR_STEPS)
        records = run_far_steps(b, records, positions, stage, stages, axis);
    for (int step = MIN(stages, NEAR_STEPS) - 1; step > 0; step--) {
        Value *mirrors = ir_with(b, OP_EQ, stage, step);
        records = exchange_if(b, mirrors, records, positions, (2 << step) - 1, axis);
        Value *follows = ir_binary(b, OP_LT, ir_i64(b, step), stage);
        if (step + 1 < stages)
            records = exchange_if(b, follows, records, positions, 1 << step, axis);
    }
    Value *one = ir_i64(b, 1);
    records = exchange(b, records, positions, one, one, axis);
    close_loop(b, &records);
    return records;
}

static Value *sorted_positions(Builder *b, Value *key, Value *positions, int axis)
{
    /* Packed records of a large tile would outgrow shared memory, which the parts pass one by one.
     */
    enum { MOST_PACKED = 8192 };
    if (key->type.elem == ELEM_U64 || shape_size(key->type.shape) > MOST_PACKED) {
        Records apart = {2, {key, ir_convert(b, positions, ELEM_I32)}};
        return ir_convert(b, run_network(b, apart, positions, axis).parts[1], ELEM_I64);
    }
    Value *high = ir_with(b, OP_SHL, ir_convert(b, key, ELEM_U64), 32);
    Records packed = {1, {ir_binary(b, OP_OR, high, ir_convert(b, positions, ELEM_U64))}};
    packed = run_network(b, packed, positions, axis);
    return ir_with(b, OP_AND, ir_convert(b, packed.parts[0], ELEM_I64), MAX_TILE_ELEMENTS - 1);
}

Item builtin_sort(Elaborator *e, const BuiltinCall *call)
{
    Item tile = own_tile(e, &call->args[0]);
    Value *x = to_elem(e, &tile, common_elem(e, &tile, 1, TAKES_NUMBERS, call->name));
    int axis = expect_axis(e, call, &call->args[1], x->type.shape.rank);
    Value *key = ordered_key(&e->b, x, expect_flag(e, &call->args[2]));
    Value *order = sorted_positions(&e->b, key, ir_positions(&e->b, x->type.shape, axis), axis);
    return call->code ? tile_item(order) : take_from_tile(e, &tile, order, axis);
}
