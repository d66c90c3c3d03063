/* Packs consecutive blocks of the grid into one. Every value that differs between them gains a
 * leading axis, so that with four blocks
 *
 *     load(x[bid(0), :128])    becomes    load(x[4 * bid(0) + arange(4), :128])
 *
 * in which specialize() finds a window again. The blocks run in step, which is one of the orders
 * that they could have run in anyway. Both sides of a branch that they disagree on are run, each
 * with its effects masked. So is a block that has left a loop before the others, and one past the
 * grid's end. */
#include "ir/passes/pass.h"

typedef struct {
    int axis;
    bool *varies; /* by id: it may differ between the packed blocks */
    bool changed, has_ragged_loop;
    const char *obstacle;
} Variation;

static bool any_varies(const Variation *v, Value *const *values, int count)
{
    for (int i = 0; i < count; i++)
        if (values[i] && v->varies[values[i]->id])
            return true;
    return false;
}

static void mark(Variation *v, const Value *value, bool varies)
{
    if (!varies || v->varies[value->id])
        return;
    v->changed = v->varies[value->id] = true;
    if (value->type.shape.rank == MAX_RANK)
        v->obstacle = "a tile has no room for another axis";
}

static void visit_block(Variation *v, const Block *block, bool combining);

/* Whether how often the loop runs may differ between the blocks. */
static bool is_ragged_loop(const Variation *v, const Op *op)
{
    bool is_for = op->code == OP_FOR;
    return any_varies(v, op->args, is_for ? 3 : 1) ||
           any_varies(v, op->blocks[0]->last->args, !is_for);
}

static void visit_loop(Variation *v, const Op *op)
{
    const Block *body = op->blocks[0];
    bool is_for = op->code == OP_FOR;
    int controls = is_for ? 3 : 1;
    bool is_ragged = is_ragged_loop(v, op);
    v->has_ragged_loop |= is_ragged;
    if (is_for)
        mark(v, body->params[0], is_ragged);
    for (int i = 0; i < op->result_count; i++) {
        bool varies = is_ragged || v->varies[op->args[controls + i]->id] ||
                      v->varies[body->last->args[!is_for + i]->id];
        mark(v, body->params[is_for + i], varies);
        mark(v, op->results[i], varies);
    }
    Bits step;
    if (is_ragged && is_for && (!ir_constant(op->args[2], &step) || (int64_t)step <= 0))
        v->obstacle =
            "how often a loop runs depends on the block, and its step is not a positive constant";
}

static const char *obstacle_in(const Op *op)
{
    if (op->code == OP_MMA)
        return "the kernel has a matrix product";
    if (op->code == OP_MERGE)
        return "the kernel has a loop that may be split";
    if (op->code == OP_PRINT)
        return "the kernel prints";
    if (op->code == OP_STORE && !op->access.rank)
        return "the kernel stores to an array of rank 0";
    Shape shape = op_is(op, WRITES)       ? op->access.shape
                  : op->code == OP_ASSERT ? op->args[0]->type.shape
                                          : (Shape){0};
    return shape.rank == MAX_RANK ? "a tile has no room for another axis" : NULL;
}

static void visit_block(Variation *v, const Block *block, bool combining)
{
    EACH_OP(op, block) {
        bool varies = any_varies(v, op->args, op->arg_count) || op->code == OP_ATOMIC ||
                      (op->code == OP_BID && op->axis == v->axis);
        v->obstacle = combining && varies ? "a reduction's function depends on the block"
                      : v->obstacle       ? v->obstacle
                                          : obstacle_in(op);
        for (int i = 0; i < op->block_count; i++)
            visit_block(v, op->blocks[i],
                        combining || op->code == OP_REDUCE || op->code == OP_SCAN);
        if (op->code == OP_FOR || op->code == OP_WHILE) {
            visit_loop(v, op);
            continue;
        }
        for (int i = 0; i < op->result_count; i++)
            mark(v, op->results[i],
                 varies || (op->code == OP_IF && (v->varies[op->blocks[0]->last->args[i]->id] ||
                                                  v->varies[op->blocks[1]->last->args[i]->id])));
    }
}

static Variation find_variation(Context *c, const Function *f, int axis)
{
    Variation v = {.axis = axis, .varies = NEW_ARRAY(c, bool, f->value_count), .changed = true};
    while (v.changed && !v.obstacle) {
        v.changed = false;
        visit_block(&v, f->body, false);
    }
    return v;
}

const char *obstacle_to_packing(Context *c, const Function *f, int axis)
{
    for (int i = 0; i < f->signature->param_count; i++)
        if (f->signature->params[i].list && !f->signature->params[i].absent)
            return "it has a list, whose members are not a stride apart";
    return find_variation(c, f, axis).obstacle;
}

bool has_ragged_loop(Context *c, const Function *f, int axis)
{
    Variation v = find_variation(c, f, axis);
    return v.has_ragged_loop && !v.obstacle;
}

typedef struct {
    Variation variation;
    int count;
    Builder b;
    Value **copies; /* by id; with the leading axis just if the value varies */
    Value *blocks;  /* the `bid` of each */
    Value *active;  /* those that are in the grid, and take the branches round the cursor */
} Packer;

static bool varies(const Packer *p, const Value *value)
{
    return value && p->variation.varies[value->id];
}

static Shape packed_shape(const Packer *p, Shape shape)
{
    return shape_with_axis(shape, 0, p->count);
}

/* Lays a tile of rank 1 along one axis of a shape. */
static Value *spread_along(Builder *b, Value *line, Shape shape, int axis)
{
    Shape thin = shape;
    for (int a = 0; a < shape.rank; a++)
        thin.dims[a] = a == axis ? shape.dims[a] : 1;
    return ir_broadcast(b, ir_reshape(b, line, thin), shape);
}

/* The value's copy with a leading axis, whether it varies or not. */
static Value *widened(Packer *p, const Value *value)
{
    return ir_broadcast(&p->b, p->copies[value->id], packed_shape(p, value->type.shape));
}

/* Each block's own value of a scalar, throughout its part of a packed tile. */
static Value *filled(Packer *p, const Value *scalar, Shape shape)
{
    return spread_along(&p->b, widened(p, scalar), shape, 0);
}

/* The value's copy, in the form that is wanted for `model`'s. */
static Value *copy_like(Packer *p, const Value *value, const Value *model)
{
    return varies(p, model) ? widened(p, value) : p->copies[value->id];
}

static Type copy_type(const Packer *p, const Value *value)
{
    Type type = value->type;
    return varies(p, value) ? (Type){type.elem, packed_shape(p, type.shape)} : type;
}

/* An op with another's attributes and the copies of its results. Its blocks are left to do. */
static Op *copy_op(Packer *p, const Op *op, OpCode code, Value *const *args)
{
    Op *copy = ir_op(&p->b, code, args, op->arg_count, NULL, 0);
    memcpy((char *)copy + offsetof(Op, bits), (const char *)op + offsetof(Op, bits),
           ATTRIBUTES_SIZE);
    for (int i = 0; i < op->result_count; i++)
        p->copies[op->results[i]->id] = ir_add_result(p->b.f, copy, copy_type(p, op->results[i]));
    return copy;
}

static Value *both(Packer *p, Value *mask, Value *other)
{
    return mask ? ir_binary(&p->b, OP_AND, mask, other) : other;
}

/* A start that varies becomes an index, as does any if `gathers`. Bounds that vary become a mask.
 */
static void pack_subscript(Packer *p, const Op *op, int axis, bool gathers, Op *packed)
{
    Builder *b = &p->b;
    Shape shape = packed->access.shape;
    const Value *start = AXIS_ARG(op, axis, AXIS_START), *index = AXIS_ARG(op, axis, AXIS_INDEX);
    const Value *low = AXIS_ARG(op, axis, AXIS_LOW), *high = AXIS_ARG(op, axis, AXIS_HIGH);
    int along = op->access.tile_axis[axis] < 0 ? -1 : op->access.tile_axis[axis] + 1;
    for (int which = AXIS_START; which <= AXIS_EXTENT; which++)
        AXIS_ARG(packed, axis, which) = p->copies[AXIS_ARG(op, axis, which)->id];
    AXIS_ARG(packed, axis, AXIS_INDEX) = index ? widened(p, index) : NULL;
    packed->access.tile_axis[axis] = (int8_t)along;

    Value *position = filled(p, start, shape), **mask = &packed->args[ARG_MASK];
    if (index || along >= 0)
        position = ir_binary(b, OP_ADD, position,
                             index ? widened(p, index) : ir_positions(b, shape, along));
    if (varies(p, start) || gathers) {
        AXIS_ARG(packed, axis, AXIS_START) = ir_i64(b, 0);
        AXIS_ARG(packed, axis, AXIS_INDEX) = position;
        packed->access.tile_axis[axis] = -1;
    }
    if (varies(p, low)) {
        AXIS_ARG(packed, axis, AXIS_LOW) = ir_i64(b, 0);
        *mask = both(p, *mask, ir_binary(b, OP_LE, filled(p, low, shape), position));
    }
    if (varies(p, high)) {
        AXIS_ARG(packed, axis, AXIS_HIGH) = AXIS_ARG(packed, axis, AXIS_EXTENT);
        *mask = both(p, *mask, ir_binary(b, OP_LT, position, filled(p, high, shape)));
    }
}

/* Only an index may repeat a position. So an access that is at the same place in every block gets
 * one, on the axis that this returns; else it returns -1. */
static int axis_to_gather(const Packer *p, const Op *op)
{
    int chosen = 0;
    for (int axis = op->access.rank - 1; axis >= 0; axis--) {
        if (varies(p, AXIS_ARG(op, axis, AXIS_START)) || AXIS_ARG(op, axis, AXIS_INDEX))
            return -1;
        chosen = op->access.tile_axis[axis] < 0 ? axis : chosen;
    }
    return chosen;
}

static void pack_access(Packer *p, const Op *op)
{
    Value *args[ARG_FIRST_AXIS + MAX_RANK * ARGS_PER_AXIS] = {0};
    Op draft = {.args = args,
                .access = {.param = op->access.param,
                           .rank = op->access.rank,
                           .shape = packed_shape(p, op->access.shape),
                           .atomic = op->access.atomic,
                           .ordered = op->access.ordered}};
    for (int i = 0; i < ARG_FIRST_AXIS; i++)
        if (op->args[i])
            args[i] = i == ARG_VALUE && op->code == OP_LOAD ? p->copies[op->args[i]->id]
                                                            : widened(p, op->args[i]);
    for (int axis = 0, gathered = axis_to_gather(p, op); axis < op->access.rank; axis++)
        pack_subscript(p, op, axis, axis == gathered, &draft);

    Value *mask = args[ARG_MASK];
    args[ARG_MASK] = op->code == OP_INSIDE
                         ? NULL
                         : both(p, mask, spread_along(&p->b, p->active, draft.access.shape, 0));
    Op *copy = copy_op(p, op, op->code, args);
    memcpy(&copy->access, &draft.access, sizeof draft.access);
    if (op->code == OP_INSIDE)
        p->copies[op->results[0]->id] = both(p, mask, copy->results[0]);
}

static void pack_ops(Packer *p, const Block *block);

/* Fills a new block of `owner`, whose results are those of `op`. */
static void pack_block(Packer *p, const Op *op, const Block *block, Op *owner)
{
    Builder outside = p->b;
    p->b.block = ir_add_block(p->b.f, owner, NULL, 0);
    for (int i = 0; i < block->param_count; i++)
        p->copies[block->params[i]->id] =
            ir_add_param(p->b.f, p->b.block, copy_type(p, block->params[i]));
    pack_ops(p, block);
    const Op *yield = block->last;
    Value **values = NEW_ARRAY(p->b.f->c, Value *, yield->arg_count);
    for (int i = 0, skipped = yield->arg_count - op->result_count; i < yield->arg_count; i++)
        values[i] = copy_like(p, yield->args[i], i < skipped ? NULL : op->results[i - skipped]);
    ir_yield(&p->b, values, yield->arg_count);
    p->b = outside;
}

/* A loop or a branch on which all the blocks agree. */
static void pack_control(Packer *p, const Op *op)
{
    Value **args = NEW_ARRAY(p->b.f->c, Value *, op->arg_count);
    int controls = op->code == OP_FOR ? 3 : 1;
    for (int i = 0; i < op->arg_count; i++)
        args[i] = copy_like(p, op->args[i], i < controls ? NULL : op->results[i - controls]);
    Op *copy = copy_op(p, op, op->code, args);
    for (int i = 0; i < op->block_count; i++)
        pack_block(p, op, op->blocks[i], copy);
}

static Value *any_block(Packer *p, Value *condition)
{
    return ir_reshape(&p->b, ir_combine(&p->b, OP_REDUCE, OP_OR, condition, 0), (Shape){0});
}

/* Each block's `chosen` where its condition holds, and else its `other`. */
static Value *choose_by_block(Packer *p, Value *condition, Value *chosen, Value *other)
{
    Value *test = spread_along(&p->b, condition, chosen->type.shape, 0);
    return ir_ternary(&p->b, OP_SELECT, test, chosen, other);
}

/* One iteration of a ragged loop, for the blocks that are `running`. Each of `carried` is a
 * parameter of the packed loop, and becomes its next value. */
static void pack_iteration(Packer *p, const Op *op, Value *running, Value **carried)
{
    const Block *body = op->blocks[0];
    Value *outside = p->active;
    for (int i = 0; i < op->result_count; i++)
        p->copies[body->params[(op->code == OP_FOR) + i]->id] = carried[i];
    p->active = running;
    pack_ops(p, body);
    p->active = outside;
    for (int i = 0; i < op->result_count; i++)
        carried[i] = choose_by_block(
            p, running, widened(p, body->last->args[(op->code == OP_WHILE) + i]), carried[i]);
}

/* Opens a loop that carries the op's values after `controls`, and returns its block's parameters
 * for them. The block has one more in front, of the last control's type. */
static Value **open_ragged_loop(Packer *p, const Op *op, Value **controls, int count)
{
    Function *f = p->b.f;
    Value **carried = NEW_ARRAY(f->c, Value *, op->result_count + 2) + 2;
    for (int i = 0; i < op->result_count; i++)
        carried[i] = widened(p, op->args[op->arg_count - op->result_count + i]);
    Op *loop =
        ir_op(&p->b, op->code, controls, count, &controls[count - 1]->type, op->code == OP_WHILE);
    p->b.block = ir_add_block(f, loop, &controls[count - 1]->type, 1);
    for (int i = 0; i < op->result_count; i++) {
        ir_add_arg(f, loop, carried[i]);
        p->copies[op->results[i]->id] = ir_add_result(f, loop, carried[i]->type);
        carried[i] = ir_add_param(f, p->b.block, carried[i]->type);
    }
    return carried;
}

/* The packed loop runs as often as the longest of them. Counts of iterations are unsigned, as a
 * range may be longer than any i64. */
static void pack_ragged_for(Packer *p, const Op *op)
{
    Builder *b = &p->b, outside = *b;
    Value *start = widened(p, op->args[0]), *stop = widened(p, op->args[1]);
    Bits step = op->args[2]->op->bits;
    Value *length = ir_convert(b, ir_binary(b, OP_SUB, stop, start), ELEM_U64);
    Value *trips = ir_with(b, OP_MIN, ir_with(b, OP_CEILDIV, length, step), INT64_MAX);
    trips = choose_by_block(p, both(p, p->active, ir_binary(b, OP_LT, start, stop)),
                            ir_convert(b, trips, ELEM_I64), ir_splat(b, start->type, 0));
    Value *most = ir_reshape(b, ir_combine(b, OP_REDUCE, OP_MAX, trips, 0), (Shape){0});
    Value **carried = open_ragged_loop(p, op, (Value *[]){ir_i64(b, 0), most, ir_i64(b, 1)}, 3);
    Value *trip = ir_broadcast(b, b->block->params[0], start->type.shape);
    p->copies[op->blocks[0]->params[0]->id] =
        ir_binary(b, OP_ADD, start, ir_with(b, OP_MUL, trip, step));
    pack_iteration(p, op, ir_binary(b, OP_LT, trip, trips), carried);
    ir_yield(b, carried, op->result_count);
    *b = outside;
}

/* The packed loop also carries which of them are still running. */
static void pack_ragged_while(Packer *p, const Op *op)
{
    Builder *b = &p->b, outside = *b;
    Value *running = both(p, p->active, widened(p, op->args[0]));
    Value **carried = open_ragged_loop(p, op, (Value *[]){any_block(p, running), running}, 2);
    running = b->block->params[0];
    pack_iteration(p, op, running, carried);
    carried[-1] = both(p, running, widened(p, op->blocks[0]->last->args[0]));
    carried[-2] = any_block(p, carried[-1]);
    ir_yield(b, carried - 2, op->result_count + 2);
    *b = outside;
}

/* One side of a branch on which the blocks disagree. If it has a loop, which might never end where
 * the condition is false, it runs only when some block takes it. Returns what it yields. */
static Value **pack_side(Packer *p, const Op *op, const Block *side)
{
    Builder *b = &p->b;
    Value **values = NEW_ARRAY(b->f->c, Value *, op->result_count);
    if (!block_contains(side, OP_FOR) && !block_contains(side, OP_WHILE)) {
        pack_ops(p, side);
        for (int i = 0; i < op->result_count; i++)
            values[i] = widened(p, side->last->args[i]);
        return values;
    }
    Value *taken = any_block(p, p->active);
    for (int i = 0; i < op->result_count; i++)
        values[i] = ir_splat(b, copy_type(p, op->results[i]), 0);
    Op *guard = copy_op(p, op, OP_IF, &taken);
    pack_block(p, op, side, guard);
    ir_yield(&(Builder){.f = b->f, .block = ir_add_block(b->f, guard, NULL, 0)}, values,
             op->result_count);
    return guard->results;
}

static void pack_branch(Packer *p, const Op *op)
{
    Builder *b = &p->b;
    Value *outside = p->active, *condition = widened(p, op->args[0]);
    p->active = both(p, outside, condition);
    Value **then = pack_side(p, op, op->blocks[0]);
    p->active = both(p, outside, ir_unary(b, OP_NOT, condition));
    Value **otherwise = pack_side(p, op, op->blocks[1]);
    p->active = outside;
    for (int i = 0; i < op->result_count; i++)
        p->copies[op->results[i]->id] = choose_by_block(p, condition, then[i], otherwise[i]);
}

static void pack_assert(Packer *p, const Op *op)
{
    Value *holds = widened(p, op->args[0]), *idle = ir_unary(&p->b, OP_NOT, p->active);
    holds = ir_binary(&p->b, OP_OR, holds, spread_along(&p->b, idle, holds->type.shape, 0));
    copy_op(p, op, OP_ASSERT, &holds);
}

/* Arithmetic, reductions and rearrangements treat the new axis as one more that they leave be. */
static void pack_pure(Packer *p, const Op *op)
{
    if (op->code == OP_BROADCAST && !op->args[0]->type.shape.rank) {
        p->copies[op->results[0]->id] = filled(p, op->args[0], copy_type(p, op->results[0]).shape);
        return;
    }
    Value **args = NEW_ARRAY(p->b.f->c, Value *, op->arg_count);
    for (int i = 0; i < op->arg_count; i++)
        args[i] = widened(p, op->args[i]);
    Op *copy = copy_op(p, op, op->code, args);
    int rank = op->results[0]->type.shape.rank;
    if (op->code == OP_PERMUTE) {
        for (int axis = 0; axis <= rank; axis++)
            copy->order[axis] = axis ? op->order[axis - 1] + 1 : 0;
    } else if (op->code == OP_SLICE) {
        for (int axis = 0; axis <= rank; axis++) {
            copy->first[axis] = axis ? op->first[axis - 1] : 0;
            copy->step[axis] = axis ? op->step[axis - 1] : 1;
        }
    } else if (!op_is(op, ELEMENTWISE) && op->code != OP_BROADCAST && op->code != OP_RESHAPE) {
        copy->axis++;
    }
    if (op->block_count)
        ir_clone_block(p->b.f, op->blocks[0], ir_add_block(p->b.f, copy, NULL, 0), p->copies);
}

static void pack_op(Packer *p, const Op *op)
{
    bool differs = op_is(op, EFFECTS) || (op->result_count && varies(p, op->results[0]));
    p->b.loc = op->loc;
    if (op->code == OP_IF && varies(p, op->args[0]))
        pack_branch(p, op);
    else if ((op->code == OP_FOR || op->code == OP_WHILE) && is_ragged_loop(&p->variation, op))
        (op->code == OP_FOR ? pack_ragged_for : pack_ragged_while)(p, op);
    else if (op->code == OP_IF || op->code == OP_FOR || op->code == OP_WHILE)
        pack_control(p, op);
    else if (!differs)
        ir_clone_op(&p->b, op, p->copies);
    else if (op->code == OP_BID)
        p->copies[op->results[0]->id] = p->blocks;
    else if (op->code == OP_ASSERT)
        pack_assert(p, op);
    else
        (op_is(op, ACCESSES) ? pack_access : pack_pure)(p, op);
}

static void pack_ops(Packer *p, const Block *block)
{
    for (const Op *op = block->first; op != block->last; op = op->next)
        pack_op(p, op);
}

/* Copies a scalar that the host works out too, ahead of its place. */
static Value *copy_early(Packer *p, const Value *value)
{
    if (!p->copies[value->id]) {
        for (int i = 0; i < value->op->arg_count; i++)
            copy_early(p, value->op->args[i]);
        ir_clone_op(&p->b, value->op, p->copies);
    }
    return p->copies[value->id];
}

Function *pack_blocks(Context *c, const Function *f, int axis, int count)
{
    Function *packed = ir_function(c, f->signature, f->loc);
    Packer p = {.variation = find_variation(c, f, axis),
                .count = count,
                .b = {.f = packed, .block = packed->body, .loc = f->loc},
                .copies = NEW_ARRAY(c, Value *, f->value_count)};
    CHECK(c, !p.variation.obstacle);
    packed->is_rounded = f->is_rounded;
    Builder *b = &p.b;
    for (int a = 0; a < COUNT_OF(f->grid); a++)
        packed->grid[a] = copy_early(&p, f->grid[a]);
    Value *extent = packed->grid[axis], *size = ir_i64(b, count);
    packed->grid[axis] = ir_binary(b, OP_CEILDIV, extent, size);

    Shape line = packed_shape(&p, (Shape){0});
    Value *first = ir_binary(b, OP_MUL, ir_leaf(b, OP_BID, ELEM_I64, axis), size);
    p.blocks = ir_binary(b, OP_ADD, ir_broadcast(b, first, line), ir_iota(b, count));
    p.active = ir_binary(b, OP_LT, p.blocks, ir_broadcast(b, extent, line));
    pack_ops(&p, f->body);
    ir_yield(b, NULL, 0);
    ir_verify(packed, "packing blocks");
    return packed;
}
