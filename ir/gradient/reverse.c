/* Runs a block forwards, and then takes its ops from the last to the first, passing each result's
 * *adjoint*, the gradient along it, on to the operands. Nothing is kept from inside a branch or a
 * loop: the reversed one works it out again, and dead-code removal drops what it has no use for.
 *
 * So there is no tape. If a loop only adds to its variables, their adjoints are the same in every
 * iteration, and the reversed loop may as well run forwards. Any other runs backwards, and replays
 * its variables from checkpoints. */
#include "ir/gradient/derive.h"

enum { MAX_VALUES = 1 << 21 };

/* The iterations from one checkpoint to the next, on each level. Replaying n iterations backwards
 * takes about n * (7 + n / 128) of them, and a copy of the variables for each level. */
static const int checkpoint_strides[] = {64, 8};

/* A value from outside a region, whose adjoint has terms from inside. */
typedef struct {
    const Value *value;
    Value *adjoint; /* while the region is open, the one outside; afterwards, those terms' sum */
    Region *claim;
} Outsider;

/* One side of a branch, or the body of a loop. */
struct Region {
    const Block *block;
    Op *loop; /* the reversed one, which carries the outsiders' adjoints; or NULL */
    Region *outer;
    Builder outside;
    LIST(Outsider) outsiders;
};

bool has_adjoint(const Reverser *r, const Value *value)
{
    return r->traits[value->id] & ACTIVE && elem_is_float(value->type.elem);
}

static void admit(Reverser *r, const Value *value)
{
    Region *region = r->region;
    PUSH(r->b.f->c, region->outsiders,
         (Outsider){value, r->adjoints[value->id], r->claims[value->id]});
    r->claims[value->id] = region;
    r->adjoints[value->id] = NULL;
    if (region->loop) {
        Builder before = ir_builder_before(r->b.f, region->loop);
        r->adjoints[value->id] = carry(r->b.f, region->loop, zeros_like(&before, value));
    }
}

void add_adjoint(Reverser *r, const Value *value, Value *term)
{
    if (!term || !has_adjoint(r, value))
        return;
    if (r->region && r->claims[value->id] != r->region &&
        !block_encloses(r->region->block, value->block))
        admit(r, value);
    Value **sum = &r->adjoints[value->id];
    term = ir_convert(&r->b, term, elem_info[value->type.elem].wide);
    *sum = *sum ? ir_binary(&r->b, OP_ADD, *sum, term) : term;
}

static void enter_region(Reverser *r, Region *region, const Block *block, Builder inside)
{
    Op *owner = inside.block->owner;
    *region = (Region){block, owner->code == OP_FOR ? owner : NULL, r->region, .outside = r->b};
    r->region = region;
    r->b = inside;
}

static void leave_region(Reverser *r)
{
    Region *region = r->region;
    for (Outsider *at = region->outsiders.items;
         at < region->outsiders.items + region->outsiders.count; at++) {
        Value *outside = at->adjoint;
        at->adjoint = r->adjoints[at->value->id];
        r->adjoints[at->value->id] = outside;
        r->claims[at->value->id] = at->claim;
    }
    r->b = region->outside;
    r->region = region->outer;
}

/* All but the yield. Stores are copied too, and are removed in the end. */
static void copy_ops(Builder *b, const Block *block, Value **copies)
{
    for (const Op *op = block->first; op != block->last; op = op->next) {
        ir_clone_op(b, op, copies);
        if (b->f->value_count > MAX_VALUES)
            cannot_derive(b->f->c, op->loc, "it would take too many operations",
                          "nest and unroll fewer loops and branches");
    }
}

static void reverse_ops(Reverser *r, const Block *block);

/* ---- Branches ---- */

static Value *adjoint_within(const Region *region, const Value *value)
{
    for (int i = 0; i < region->outsiders.count; i++)
        if (region->outsiders.items[i].value == value)
            return region->outsiders.items[i].adjoint;
    return NULL;
}

static void reverse_branch(Reverser *r, const Op *op)
{
    Op *branch = ir_op(&r->b, OP_IF, &r->copies[op->args[0]->id], 1, NULL, 0);
    Region sides[2];
    for (int side = 0; side < 2; side++) {
        const Block *block = op->blocks[side];
        enter_region(r, &sides[side], block, open_branch(&r->b, branch));
        copy_ops(&r->b, block, r->copies);
        for (int i = 0; i < op->result_count; i++)
            add_adjoint(r, block->last->args[i], r->adjoints[op->results[i]->id]);
        reverse_ops(r, block);
        leave_region(r);
    }
    for (int side = 0; side < 2; side++)
        for (int i = 0; i < sides[side].outsiders.count; i++) {
            Outsider own = sides[side].outsiders.items[i];
            Value *other = adjoint_within(&sides[!side], own.value);
            if (side && other)
                continue;
            if (other != own.adjoint) {
                Builder before = ir_builder_before(r->b.f, branch);
                ir_add_arg(r->b.f, branch->blocks[side]->last, own.adjoint);
                ir_add_arg(r->b.f, branch->blocks[!side]->last,
                           other ? other : zeros_like(&before, own.value));
                other = ir_add_result(r->b.f, branch, own.adjoint->type);
            }
            add_adjoint(r, own.value, other);
        }
}

/* ---- Loops ---- */

/* A `for`, or a `while` whose iterations have been counted. */
typedef struct {
    const Op *op;
    int count; /* of its variables */
    Value *start, *stop, *step;
    Value **initial; /* the copies */
    Value *const *params, *const *yields;
} Loop;

static Value *count_iterations(Function *f, Op *copy)
{
    Builder before = ir_builder_before(f, copy), end = ir_builder_before(f, copy->blocks[0]->last);
    Value *count = carry(f, copy, ir_i64(&before, 0));
    ir_add_arg(f, end.before, ir_with(&end, OP_ADD, count, 1));
    return copy->results[copy->result_count - 1];
}

static Loop describe_loop(Reverser *r, const Op *op)
{
    const Block *body = op->blocks[0];
    bool is_for = op->code == OP_FOR;
    Op *copy = ir_clone_op(&r->b, op, r->copies);
    Loop loop = {op, op->result_count, .params = body->params + is_for,
                 .yields = body->last->args + !is_for};
    loop.start = is_for ? copy->args[0] : ir_i64(&r->b, 0);
    loop.stop = is_for ? copy->args[1] : count_iterations(r->b.f, copy);
    loop.step = is_for ? copy->args[2] : ir_i64(&r->b, 1);
    loop.initial = copy->args + (is_for ? 3 : 1);
    return loop;
}

static Value *counter_at(Builder *b, const Loop *loop, Value *trip)
{
    return ir_binary(b, OP_ADD, loop->start, ir_binary(b, OP_MUL, trip, loop->step));
}

/* Fills a new `for` with an iteration of the loop, and has it yield the variables. */
static void copy_iteration(Reverser *r, Builder *in, const Loop *loop, Value *counter,
                           Value *const *initial)
{
    if (loop->op->code == OP_FOR)
        r->copies[loop->op->blocks[0]->params[0]->id] = counter;
    for (int i = 0; i < loop->count; i++)
        r->copies[loop->params[i]->id] = carry(in->f, in->block->owner, initial[i]);
    copy_ops(in, loop->op->blocks[0], r->copies);
    ir_yield(in, NULL, 0);
    for (int i = 0; i < loop->count; i++)
        ir_add_arg(in->f, in->block->last, r->copies[loop->yields[i]->id]);
}

/* The variables before trip `to`, from those before trip `from`. */
static Value **replay(Reverser *r, Builder *b, const Loop *loop, Value *const *state, Value *from,
                      Value *to)
{
    Builder in = open_loop(b, from, to, ir_i64(b, 1));
    copy_iteration(r, &in, loop, counter_at(&in, loop, in.block->params[0]), state);
    return in.block->owner->results;
}

/* The variables before `trip`, in a loop that counts it down. Each checkpoint is carried, and is
 * made anew from the one above it when `trip` falls below it. Adds what it carries to `yields`. */
static Value **recall(Reverser *r, Builder *b, const Loop *loop, Value *trip, Op *yield)
{
    Value **state = loop->initial, *from = ir_i64(b, 0);
    Value *is_first = ir_with(b, OP_EQ, b->block->params[0], 0);
    for (int level = 0; level < COUNT_OF(checkpoint_strides); level++) {
        int stride = checkpoint_strides[level];
        Value *past = ir_with(b, OP_MOD, trip, stride), *to = ir_binary(b, OP_SUB, trip, past);
        Value *is_stale = ir_binary(b, OP_OR, is_first, ir_with(b, OP_EQ, past, stride - 1));
        Op *branch = ir_op(b, OP_IF, &is_stale, 1, NULL, 0);
        Builder renew = open_block(b, branch), keep = open_branch(b, branch);
        ir_yield(&renew, replay(r, &renew, loop, state, from, to), loop->count);
        for (int i = 0; i < loop->count; i++) {
            ir_add_arg(b->f, keep.block->last, carry(b->f, b->block->owner, loop->initial[i]));
            ir_add_arg(b->f, yield, ir_add_result(b->f, branch, state[i]->type));
        }
        state = branch->results;
        from = to;
    }
    return replay(r, b, loop, state, from, trip);
}

/* Replaces a reversed loop that runs forwards. The new one does not carry the variables, but has
 * the other results first and in the same order. */
static Op *turn_backwards(Reverser *r, const Loop *loop, Op *forwards)
{
    Builder *b = &r->b;
    const Block *body = forwards->blocks[0];
    Value **copies = NEW_ARRAY(b->f->c, Value *, b->f->value_count);
    Value *trips = count_trips(b, loop->start, loop->stop, loop->step);
    Value *last = ir_with(b, OP_SUB, trips, 1);
    Builder in = open_loop(b, ir_i64(b, 0), trips, ir_i64(b, 1));
    Op *backwards = in.block->owner;
    ir_yield(&in, body->last->args + loop->count, forwards->result_count - loop->count);
    Op *yield = in.before = in.block->last;
    for (int i = loop->count; i < forwards->result_count; i++)
        copies[body->params[1 + i]->id] = carry(b->f, backwards, forwards->args[3 + i]);

    Value *trip = ir_binary(&in, OP_SUB, last, in.block->params[0]);
    Value **state = recall(r, &in, loop, trip, yield);
    copies[body->params[0]->id] = counter_at(&in, loop, trip);
    for (int i = 0; i < loop->count; i++)
        copies[body->params[1 + i]->id] = state[i];
    copy_ops(&in, body, copies);
    for (int i = 0; i < forwards->result_count - loop->count; i++)
        yield->args[i] = copies[yield->args[i]->id] ? copies[yield->args[i]->id] : yield->args[i];
    ir_remove(forwards);
    return backwards;
}

/* The reversed loop carries the variables, then their adjoints, and then those of its outsiders. */
static void reverse_loop(Reverser *r, const Op *op)
{
    Function *f = r->b.f;
    Loop loop = describe_loop(r, op);
    Value **seeds = NEW_ARRAY(f->c, Value *, loop.count);
    Value **carried = NEW_ARRAY(f->c, Value *, loop.count);
    for (int i = 0; i < loop.count; i++) {
        seeds[i] = r->adjoints[op->results[i]->id];
        if (!seeds[i] && has_adjoint(r, op->results[i]))
            seeds[i] = zeros_like(&r->b, op->results[i]);
    }
    Builder in = open_loop(&r->b, loop.start, loop.stop, loop.step);
    Op *reversed = in.block->owner;
    copy_iteration(r, &in, &loop, in.block->params[0], loop.initial);
    Op *yield = in.before = in.block->last;
    for (int i = 0; i < loop.count; i++)
        carried[i] = seeds[i] ? carry(f, reversed, seeds[i]) : NULL;

    Region region;
    bool only_adds = true;
    enter_region(r, &region, op->blocks[0], in);
    for (int i = 0; i < loop.count; i++)
        add_adjoint(r, loop.yields[i], carried[i]);
    reverse_ops(r, op->blocks[0]);
    for (int i = 0; i < loop.count; i++) {
        Value *next = r->adjoints[loop.params[i]->id];
        only_adds &= next == carried[i];
        if (carried[i])
            ir_add_arg(f, yield, next ? next : zeros_like(&r->b, carried[i]));
    }
    leave_region(r);
    for (int i = 0; i < region.outsiders.count; i++)
        ir_add_arg(f, yield, region.outsiders.items[i].adjoint);

    Value **result =
        only_adds ? reversed->results + loop.count : turn_backwards(r, &loop, reversed)->results;
    for (int i = 0; i < loop.count; i++) {
        Value *whole = seeds[i] ? *result++ : NULL;
        add_adjoint(r, op->args[op->arg_count - loop.count + i], only_adds ? seeds[i] : whole);
    }
    for (int i = 0; i < region.outsiders.count; i++)
        add_adjoint(r, region.outsiders.items[i].value, result[i]);
}

/* ---- Memory ---- */

static Op *access_like(Reverser *r, OpCode code, const Op *op, int param, Value *value)
{
    Type type = {r->b.f->signature->params[param].elem, op->access.shape};
    Op *copy = ir_copy_access(&r->b, code, op, type);
    for (int i = 0; i < op->arg_count; i++)
        copy->args[i] = op->args[i] ? r->copies[op->args[i]->id] : NULL;
    copy->args[ARG_VALUE] = value;
    copy->access.param = param;
    copy->access.ordered = false;
    return copy;
}

static void reverse_write(Reverser *r, const Op *op)
{
    const Value *value = op->args[ARG_VALUE];
    if (!has_adjoint(r, value))
        return;
    Op *load = access_like(r, OP_LOAD, op, op->access.param, ir_const(&r->b, value->type.elem, 0));
    add_adjoint(r, value, load->results[0]);
}

static void reverse_scalar(Reverser *r, const Op *op, Value *adjoint)
{
    Value *args[ARG_FIRST_AXIS] = {[ARG_VALUE] = adjoint};
    ir_op(&r->b, OP_ATOMIC, args, ARG_FIRST_AXIS, &adjoint->type, 1)->access.param =
        r->wanted->of[op->index];
}

static bool leads_anywhere(const Reverser *r, const Op *op)
{
    for (int i = 0; i < op->result_count; i++)
        if (r->adjoints[op->results[i]->id])
            return true;
    for (int i = 0; i < op->block_count; i++)
        if (block_contains(op->blocks[i], OP_STORE) || block_contains(op->blocks[i], OP_ATOMIC))
            return true;
    return op_is(op, WRITES);
}

static void reverse_ops(Reverser *r, const Block *block)
{
    for (const Op *op = block->last->prev; op; op = op->prev) {
        if (!leads_anywhere(r, op))
            continue;
        Value *adjoint = op->result_count ? r->adjoints[op->results[0]->id] : NULL;
        r->b.loc = op->loc;
        if (op_is(op, WRITES))
            reverse_write(r, op);
        else if (op->code == OP_LOAD)
            access_like(r, OP_ATOMIC, op, r->wanted->of[op->access.param], adjoint);
        else if (op->code == OP_SCALAR)
            reverse_scalar(r, op, adjoint);
        else if (op->code == OP_IF)
            reverse_branch(r, op);
        else if (op->code == OP_FOR || op->code == OP_WHILE)
            reverse_loop(r, op);
        else if (op->block_count)
            reverse_combiner(r, op);
        else
            (op_is(op, ELEMENTWISE) ? reverse_elementwise : reverse_tile_op)(r, op, adjoint);
    }
}

static bool is_wanted(const Wanted *wanted, int param)
{
    return memchr(wanted->of, param, sizeof wanted->of);
}

Function *differentiate(const Function *forward, const Wanted *wanted)
{
    Context *c = forward->c;
    Function *f = ir_function(c, forward->signature, forward->loc);
    Reverser r = {{f, f->body, .loc = f->loc},
                  wanted,
                  find_traits(forward, wanted),
                  .copies = NEW_ARRAY(c, Value *, forward->value_count),
                  .adjoints = NEW_ARRAY(c, Value *, forward->value_count),
                  .claims = NEW_ARRAY(c, Region *, forward->value_count)};
    copy_ops(&r.b, forward->body, r.copies);
    for (int axis = 0; axis < COUNT_OF(f->grid); axis++)
        f->grid[axis] = r.copies[forward->grid[axis]->id];
    reverse_ops(&r, forward->body);
    ir_yield(&r.b, NULL, 0);

    OpList writes = list_ops(f, WRITES);
    for (int i = 0; i < writes.count; i++)
        if (!is_wanted(wanted, writes.items[i]->access.param))
            ir_remove(writes.items[i]);
    ir_verify(f, "differentiating");
    tidy(f);
    return f;
}
