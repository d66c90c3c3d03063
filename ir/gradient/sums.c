/* A row's gradient is a chain of sums, and a block's threads must meet for each. So each sum is
 * freed from the earlier ones as far as algebra allows, and those that are then ready together are
 * made at once. With scalars r and c that come of other sums,
 *
 *     sum(g * r + where(inside, c, 0) * d)   becomes   sum(g) * r + sum(where(inside, d, 0)) * c
 *
 * which takes LayerNorm from five meetings to two. */
#include "ir/gradient/derive.h"

#include "ir/passes.h"

enum { MAX_DEPTH = 5, MAX_FUSED = 8 };

/* A tile times some that are broadcast. Those are kept apart, as their product may
 * overflow where the tile is 0. */
typedef struct {
    Value *tile, *mask; /* which may be NULL, and outside which the tile is 0 */
    LIST(Value *) factors;
    bool varies; /* some factor is no constant */
} Factored;

/* The tile of that shape that `x` is a broadcast of, or NULL. */
static Value *narrowed(Builder *b, Value *x, Shape shape, int depth)
{
    const Op *op = x->op;
    if (defined_by(x, OP_BROADCAST)) {
        Shape from = op->args[0]->type.shape;
        return !from.rank || shape_equal(from, shape) ? ir_broadcast(b, op->args[0], shape) : NULL;
    }
    Value *args[3] = {0};
    for (int i = 0; op && depth && op_is(op, ELEMENTWISE) && i < op->arg_count; i++) {
        args[i] = narrowed(b, op->args[i], shape, depth - 1);
        if (!args[i])
            return NULL;
    }
    return args[0] ? ir_elementwise(b, op->code, x->type.elem, args) : NULL;
}

/* Adds to `all` the factors of `x` that have that shape, and returns what is left: NULL for ones.
 */
static Value *factor_out(Builder *b, Value *x, Shape shape, int depth, Factored *all)
{
    Value *whole = narrowed(b, x, shape, MAX_DEPTH);
    int before = all->factors.count;
    if (whole) {
        PUSH(b->f->c, all->factors, whole);
        all->varies |= !ir_constant(whole, &(Bits){0});
        return NULL;
    }
    if (depth && defined_by(x, OP_MUL)) {
        Value *left = factor_out(b, x->op->args[0], shape, depth - 1, all);
        Value *right = factor_out(b, x->op->args[1], shape, depth - 1, all);
        if (all->factors.count > before)
            return left && right ? ir_binary(b, OP_MUL, left, right) : left ? left : right;
    } else if (depth && defined_by(x, OP_SELECT) && is_known(x->op->args[2], 0)) {
        Value *kept = factor_out(b, x->op->args[1], shape, depth - 1, all);
        if (all->factors.count > before) {
            all->mask = conjoin(b, all->mask, x->op->args[0]);
            return kept;
        }
    }
    return x;
}

static Factored factored(Builder *b, Value *x, Shape shape)
{
    Factored all = {0};
    all.tile = factor_out(b, x, shape, MAX_DEPTH, &all);
    all.tile = all.tile ? all.tile : ir_splat(b, x->type, ir_identity(OP_MUL, x->type.elem));
    return all;
}

static Value *sum_factored(Builder *b, Factored x, Shape shape)
{
    Value *sum = zero_unless(b, x.mask, x.tile);
    for (int axis = sum->type.shape.rank - 1; axis >= 0; axis--)
        if (!shape.rank || shape.dims[axis] == 1)
            sum = ir_combine(b, OP_REDUCE, OP_ADD, sum, axis);
    sum = ir_reshape(b, sum, shape);
    for (int i = 0; i < x.factors.count; i++)
        sum = ir_binary(b, OP_MUL, sum, x.factors.items[i]);
    return sum;
}

Value *sum_to(Builder *b, Value *x, Shape shape)
{
    if (defined_by(x, OP_NEG))
        return ir_unary(b, OP_NEG, sum_to(b, x->op->args[0], shape));
    if (defined_by(x, OP_ADD)) {
        Factored left = factored(b, x->op->args[0], shape);
        Factored right = factored(b, x->op->args[1], shape);
        if (left.varies && right.varies)
            return ir_binary(b, OP_ADD, sum_factored(b, left, shape),
                             sum_factored(b, right, shape));
    }
    return sum_factored(b, factored(b, x, shape), shape);
}

/* ---- Sums that are made at once ---- */

static bool is_sum(const Op *op)
{
    return op->code == OP_REDUCE && !op->block_count && op->combine == OP_ADD &&
           elem_is_float(op->args[0]->type.elem);
}

/* `sum` is the last op before `other`, and takes over its operand and its result. */
static void absorb(Function *f, Op *sum, Op *other)
{
    ir_add_arg(f, sum, other->args[0]);
    ir_add_result(f, sum, other->results[0]->type);
    sum->results[sum->result_count - 1] = other->results[0];
    other->results[0]->op = sum;
    ir_remove(other);
}

static void spell_out_sums(Function *f, Op *sum)
{
    Builder outside = ir_builder_before(f, sum), in = open_branch(&outside, sum);
    int count = sum->arg_count;
    for (int i = 0; i < 2 * count; i++)
        ir_add_param(f, in.block, (Type){.elem = sum->args[i % count]->type.elem});
    for (int i = 0; i < count; i++)
        ir_add_arg(f, in.before,
                   ir_binary(&in, OP_ADD, in.block->params[i], in.block->params[count + i]));
}

/* A value's round is the most reductions that it waits for, one after another. Ops are put in
 * the order of their rounds, so that the sums of a round meet and become one reduction. */
static void fuse_rounds(Function *f, Block *block)
{
    int *rounds = NEW_ARRAY(f->c, int, f->value_count), last = 0;
    OpList ops = {0};
    for (Op *op = block->first; op != block->last; op = op->next) {
        if (op->block_count && op->code != OP_REDUCE && op->code != OP_SCAN)
            return;
        op->position = 0;
        for (int i = 0; i < op->arg_count; i++)
            op->position = MAX(op->position, op->args[i] ? rounds[op->args[i]->id] : 0);
        for (int i = 0; i < op->result_count; i++)
            rounds[op->results[i]->id] = op->position + (op->code == OP_REDUCE);
        last = MAX(last, op->position);
        PUSH(f->c, ops, op);
    }
    Builder end = ir_builder_before(f, block->last);
    for (int round = 0; last <= MAX_FUSED && round <= last; round++) {
        Op *sum = NULL;
        for (int i = 0; i < ops.count; i++)
            if (ops.items[i]->position == round && ops.items[i]->code != OP_REDUCE)
                ir_move(&end, ops.items[i]);
        for (int i = 0; i < ops.count; i++) {
            Op *op = ops.items[i];
            if (op->position != round || op->code != OP_REDUCE)
                continue;
            if (sum && is_sum(op) && sum->arg_count < MAX_FUSED && op->axis == sum->axis &&
                shape_equal(op->args[0]->type.shape, sum->args[0]->type.shape)) {
                absorb(f, sum, op);
                continue;
            }
            ir_move(&end, op);
            sum = !sum && is_sum(op) ? op : sum;
        }
        if (sum && sum->arg_count > 1)
            spell_out_sums(f, sum);
    }
}

/* ---- Products in sums ----
 *
 * The passes fuse few products, since a kernel may count on equal ones to cancel. Nothing counts on
 * that among adjoints, which are the values that come of the given gradients. */

typedef struct {
    int *uses; /* by id, as is the next */
    bool *is_adjoint;
} Fuser;

static const Op *sole(const Fuser *z, const Op *user, int operand, OpCode code)
{
    const Value *value = user->args[operand];
    return z->uses[value->id] == 1 && value->block == user->parent ? defined_by(value, code) : NULL;
}

static Value *add_product(Builder *b, const Op *product, Value *sum)
{
    return ir_ternary(b, OP_FMA, product->args[0], product->args[1], sum);
}

/* Taken from the last, so that a sum of two products is still whole when it meets a third term. */
static void fuse_adjoint(Function *f, const Fuser *z, Op *op)
{
    Builder b = ir_builder_before(f, op);
    for (int side = 0; side < 2; side++) {
        const Op *inner = sole(z, op, side, OP_ADD), *product = sole(z, op, side, OP_MUL);
        Value *rest = op->args[!side];
        if (inner && sole(z, inner, 0, OP_MUL) && sole(z, inner, 1, OP_MUL)) {
            product = inner->args[0]->op;
            rest = add_product(&b, inner->args[1]->op, rest);
        }
        if (!product)
            continue;
        op->code = OP_FMA;
        op->args[0] = product->args[0];
        op->args[1] = product->args[1];
        ir_add_arg(f, op, rest);
        return;
    }
}

/* One walk finds enough of them. What comes out of a loop or a branch may be a primal value too. */
static void find_adjoints(const Function *f, Fuser *z, const Block *block, OpList *sums)
{
    EACH_OP(op, block) {
        bool is_adjoint =
            op->code == OP_LOAD && f->signature->params[op->access.param].kind == PARAM_INOUT;
        for (int i = 0; i < op->arg_count; i++)
            is_adjoint |= op->args[i] && z->is_adjoint[op->args[i]->id];
        for (int i = 0; i < op->block_count; i++)
            find_adjoints(f, z, op->blocks[i], sums);
        if (op->result_count == 1)
            z->is_adjoint[op->results[0]->id] = is_adjoint;
        if (is_adjoint && op->code == OP_ADD && elem_is_float(op->results[0]->type.elem))
            PUSH(f->c, *sums, op);
    }
}

static void fuse_products(Function *f)
{
    Fuser z = {ir_count_uses(f), NEW_ARRAY(f->c, bool, f->value_count)};
    OpList sums = {0};
    find_adjoints(f, &z, f->body, &sums);
    for (int i = sums.count - 1; i >= 0; i--)
        fuse_adjoint(f, &z, sums.items[i]);
    remove_dead_code(f);
}

/* The given gradients are loaded where the stores were, which is after all the reductions. A block
 * should wait for memory once, so they go before those, and a weight is loaded before the summing
 * loop. */
static void load_early(Function *f, Block *block)
{
    Op *reduction = NULL;
    list_ops(f, 0);
    for (Op *op = block->first, *next; op; op = next) {
        next = op->next;
        reduction = !reduction && op->code == OP_REDUCE ? op : reduction;
        if (op->code == OP_LOAD && !(block->owner && move_before(f, block->owner, op)) && reduction)
            move_before(f, reduction, op);
    }
}

void schedule_sums(Function *f, Block *block)
{
    fuse_products(f);
    load_early(f, block);
    fuse_rounds(f, block);
}
