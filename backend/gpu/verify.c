/* Holds the schedule to the rules of the hardware, on every path, in one walk:
 *
 *   - No thread touches an accumulator that is in flight.
 *   - A stage is read only between its wait and its release, and is released once.
 *   - A release is covered: by an mma.wait if wgmma read the stage, and by a proxy fence and a warp
 *     barrier if threads read a stage that TMA fills.
 *   - What threads wrote to shared memory is read after a barrier; by wgmma, after a proxy fence
 * too.
 *   - The shares of a loop hand over in order. A role barrier comes between the last stage and the
 *     writing, a cluster barrier or an ordered atomic between that and the reading, and a cluster
 *     barrier between a read of another block's shared memory and the end.
 *   - An entry that follows another launch waits for it on every path. Until then it only reads,
 * and only arrays that its facts call constant.
 *
 * It shares no reasoning with the passes that it checks, and runs in release builds. */
#include "backend/gpu/gpu.h"

enum { LANDED = -1 };

/* What is outstanding on a stage, an accumulator or a tile in shared memory. */
typedef struct {
    const Value *value;
    bool is_stage;
    int age;        /* the groups issued since the last that uses it; LANDED if that has ended */
    bool unfenced;  /* threads have accessed it since the last proxy fence */
    bool unmet;     /* and since the last barrier, or before that fence */
    bool uncovered; /* cp.async has filled it since the last proxy fence */
} Fact;

typedef LIST(Fact) Outstanding;

typedef struct {
    const Plan *plan;
    const char *pass;
    const Op *op;
    Outstanding facts;
    /* Of the hand-over: the last role barrier since a stage was used; by ExchangePlace, what has
     * published the last write; and a read of another block's that no barrier has followed. */
    const Op *met, *published[IN_COUNTERS + 1], *remote_read;
} Verifier;

static void require(const Verifier *v, bool holds, const char *rule)
{
    if (!holds)
        fail_internal(v->plan->c, "after %s, %s, at\n    %s", v->pass, rule,
                      ir_print_op(v->plan->f, v->op));
}

static Fact *find(const Verifier *v, const Value *value)
{
    for (int i = 0; i < v->facts.count; i++)
        if (v->facts.items[i].value == value)
            return &v->facts.items[i];
    return NULL;
}

static Fact *add(Verifier *v, const Value *value, bool is_stage)
{
    if (!find(v, value))
        PUSH(v->plan->c, v->facts, (Fact){.value = value, .is_stage = is_stage, .age = LANDED});
    return find(v, value);
}

static void forget(Verifier *v, Fact *fact)
{
    *fact = v->facts.items[--v->facts.count];
}

static bool is_settled(const Fact *fact)
{
    return fact->age == LANDED && !fact->unfenced && !fact->unmet;
}

static void forget_settled(Verifier *v)
{
    for (int i = v->facts.count - 1; i >= 0; i--)
        if (!v->facts.items[i].is_stage && is_settled(&v->facts.items[i]))
            forget(v, &v->facts.items[i]);
}

static Fact *held_stage(const Verifier *v, const Value *stage)
{
    Fact *fact = find(v, stage);
    require(v, fact, "a stage is used that is not held");
    return fact;
}

static void check_reads(Verifier *v, const Op *op)
{
    Values read = thread_reads(v->plan, op);
    for (int i = 0; i < read.count; i++) {
        const Value *stage = stage_of(read.items[i]);
        Fact *fact = stage ? held_stage(v, stage) : find(v, tied_root(v->plan, read.items[i]));
        if (stage) {
            fact->unfenced |= place(v->plan, read.items[i])->load->map.rank > 0;
            fact->unmet = place(v->plan, stage)->pipeline->by_tma;
        } else if (fact && !fact->is_stage) {
            require(v, fact->age == LANDED, "an accumulator is read in flight");
            require(v, !fact->unmet, "shared memory is read with no barrier since its writing");
        }
    }
}

static void check_product(Verifier *v, const Op *op)
{
    bool async = op->code == OP_MMA_ASYNC;
    for (int i = 0; i < v->facts.count && async; i++)
        v->facts.items[i].age += v->facts.items[i].age != LANDED;
    for (int which = 0; which < 2; which++) {
        const Value *tile = wgmma_operand(v->plan, op, which), *stage = stage_of(tile);
        Fact *fact = stage ? held_stage(v, stage) : find(v, tile);
        require(v, !fact || !(stage ? fact->uncovered : fact->unfenced || fact->unmet),
                "wgmma reads what threads wrote, with no fence and barrier between");
        if (stage && async)
            fact->age = 0;
    }
    if (async)
        add(v, tied_root(v->plan, op->results[0]), false)->age = 0;
}

static void check_release(Verifier *v, const Op *op)
{
    Fact *fact = held_stage(v, op->args[0]);
    require(v, fact->age == LANDED, "a stage is released while wgmma reads it");
    require(v, !fact->unfenced, "a stage is released to TMA with no proxy fence since it was read");
    require(v, !fact->unmet, "a stage is released before all of the warp has read it");
    forget(v, fact);
}

static void synchronize(Verifier *v, const Op *op)
{
    for (Fact *fact = v->facts.items; fact && fact < v->facts.items + v->facts.count; fact++) {
        if (op->code == OP_MMA_WAIT && fact->age >= op->index)
            fact->age = LANDED;
        if (op->code == OP_PROXY_FENCE)
            fact->unfenced = fact->uncovered = false;
        if (op->code == OP_BARRIER && (fact->is_stage || op->index != BARRIER_WARP))
            fact->unmet = fact->unfenced;
    }
    forget_settled(v);
}

static Outstanding copy_facts(const Verifier *v)
{
    Outstanding copy = {0};
    for (int i = 0; i < v->facts.count; i++)
        PUSH(v->plan->c, copy, v->facts.items[i]);
    return copy;
}

static int count_stages(Outstanding facts)
{
    int count = 0;
    for (int i = 0; i < facts.count; i++)
        count += facts.items[i].is_stage;
    return count;
}

/* Where two paths meet, whatever is outstanding on either is outstanding. */
static void merge(Verifier *v, Outstanding other)
{
    const char *rule = "a stage is released on one path only";
    require(v, count_stages(other) == count_stages(v->facts), rule);
    for (int i = 0; i < other.count; i++) {
        Fact from = other.items[i];
        require(v, !from.is_stage || find(v, from.value), rule);
        Fact *to = add(v, from.value, from.is_stage);
        to->age = to->age == LANDED    ? from.age
                  : from.age == LANDED ? to->age
                                       : MIN(to->age, from.age);
        to->unfenced |= from.unfenced;
        to->unmet |= from.unmet;
        to->uncovered |= from.uncovered;
    }
}

static void check_block(Verifier *v, const Block *block);

/* The stages that a block yields become its owner's results. It may keep no other of its own. */
static void leave_block(Verifier *v, const Block *block)
{
    const Op *owner = block->owner;
    check_block(v, block);
    for (int i = 0; i < owner->result_count; i++) {
        const Value *yielded = block->last->args[i + (owner->code == OP_WHILE)];
        if (!place(v->plan, owner->results[i])->pipeline)
            continue;
        (defined_by(yielded, OP_CONST) ? add(v, yielded, true) : held_stage(v, yielded))->value =
            owner->results[i];
    }
    for (int i = 0; i < v->facts.count; i++) {
        const Fact *fact = &v->facts.items[i];
        require(v, fact->value->block != block,
                fact->is_stage ? "a stage is never released" : "work is left unfinished");
    }
}

/* A loop declares what is in flight at its top. That stands for its results as well. */
static void assume_carried(Verifier *v, const Op *loop, bool as_results)
{
    for (int i = 0; i < loop->result_count; i++) {
        Value *param = loop->blocks[0]->params[i + (loop->code == OP_FOR)];
        const Placement *at = place(v->plan, param);
        if (at->pipeline || at->in_flight)
            add(v, at->pipeline && !as_results ? param : loop->results[i], at->pipeline != NULL)
                ->age = at->in_flight ? 0 : LANDED;
    }
}

static void check_loop(Verifier *v, const Op *loop)
{
    Outstanding before = copy_facts(v);
    assume_carried(v, loop, false);
    leave_block(v, loop->blocks[0]);
    Outstanding end = v->facts;
    v->facts = before;
    assume_carried(v, loop, true);
    for (int i = 0; i < end.count; i++) {
        const Fact *top = find(v, end.items[i].value);
        bool is_outer_stage = end.items[i].is_stage && end.items[i].value->op != loop;
        require(v, is_outer_stage || end.items[i].age == LANDED || (top && top->age != LANDED),
                "a product is in flight at a back edge that does not expect it");
        require(v, end.items[i].value->op != loop || !(end.items[i].unfenced || end.items[i].unmet),
                "a stage is carried before the threads' reads of it are covered");
    }
    merge(v, end);
}

static void check_branches(Verifier *v, const Op *op)
{
    Outstanding before = copy_facts(v);
    leave_block(v, op->blocks[0]);
    Outstanding taken = v->facts;
    v->facts = before;
    leave_block(v, op->blocks[1]);
    merge(v, taken);
}

static bool is_always_before(const Op *earlier, const Op *op)
{
    return earlier && block_encloses(earlier->parent, op->parent);
}

static void check_hand_over(Verifier *v, const Op *op)
{
    const Exchange *array = exchange_of(v->plan, op);
    if (op->code == OP_AWAIT || op->code == OP_RELEASE || is_product(op)) {
        v->met = NULL;
    } else if (op->code == OP_BARRIER && op->index == BARRIER_ROLE) {
        v->met = op;
    } else if (op->code == OP_BARRIER && op->index == BARRIER_CLUSTER) {
        v->published[IN_CLUSTER] = op;
        if (v->remote_read && block_encloses(op->parent, v->remote_read->parent))
            v->remote_read = NULL;
    } else if (op->code == OP_ATOMIC && array && op->access.ordered) {
        require(v, v->met && v->met == op->prev, "a block arrives before all of it has written");
        v->published[IN_WORKSPACE] = op;
    } else if (op->code == OP_STORE && array) {
        require(v, array->place != IN_CLUSTER || is_always_before(v->met, op),
                "a share is written to bytes that other warps may still be using");
        v->published[array->place] = NULL;
    } else if (op->code == OP_LOAD && array) {
        require(v, is_always_before(v->published[array->place], op),
                "a share is read before it is handed over");
        v->remote_read = array->place == IN_CLUSTER ? op : v->remote_read;
    }
}

static void check_op(Verifier *v, const Op *op)
{
    v->op = op;
    check_reads(v, op);
    check_hand_over(v, op);
    if (op->code == OP_IF) {
        check_branches(v, op);
    } else if (is_loop(op)) {
        check_loop(v, op);
    } else if (op->code == OP_ROLES || op->code == OP_TILE_LOOP) {
        leave_block(v, op->blocks[0]);
    } else if (is_product(op)) {
        check_product(v, op);
    } else if (op->code == OP_AWAIT) {
        add(v, op->results[0], true)->uncovered = !place(v->plan, op->results[0])->pipeline->by_tma;
    } else if (op->code == OP_RELEASE) {
        check_release(v, op);
    } else if (fills_shared(op)) {
        Fact *fact = add(v, op->results[0], false);
        fact->unfenced = place(v->plan, op->results[0])->buffer->asynchronous;
        fact->unmet = true;
    } else if (op_is(op, SCHEDULES)) {
        synchronize(v, op);
    }
}

static void check_block(Verifier *v, const Block *block)
{
    EACH_OP(op, block)
        check_op(v, op);
}

/* The threads of a role that have waited for earlier launches. */
typedef enum { WAITED_NONE, WAITED_LATE, WAITED_ALL } Waited;

static bool may_run(const Plan *plan, const Op *op, Waited waited)
{
    const Exchange *exchange = exchange_of(plan, op);
    if (waited == WAITED_ALL || !op_is(op, READS | WRITES | REPORTS) ||
        (exchange && exchange->place == IN_CLUSTER))
        return true;
    if (op->code == OP_ASYNC_COPY && waited == WAITED_LATE &&
        !place(plan, op->args[ARG_VALUE])->load->is_early)
        return true;
    return !op_is(op, WRITES | REPORTS) && !exchange &&
           is_read_only(plan->f->signature, plan->facts, op->access.param) &&
           plan->facts->arrays[op->access.param].is_constant;
}

/* A wait in a branch or a loop does not count after it. The consumer's stands for the block's. */
static Waited check_waits(Verifier *v, const Block *block, Waited waited)
{
    EACH_OP(op, block) {
        v->op = op;
        require(v, may_run(v->plan, op, waited), "an access may overtake an earlier launch");
        if (op->code == OP_LAUNCH_WAIT && waited != WAITED_ALL)
            waited = op->index == WAITERS_ALL ? WAITED_ALL : WAITED_LATE;
        for (int i = op->block_count - 1; i >= 0; i--) {
            Waited inside = check_waits(v, op->blocks[i], waited);
            waited = op->code == OP_ROLES && i == 0 ? inside : waited;
        }
    }
    return waited;
}

void verify_links(const Plan *plan)
{
    Verifier v = {.plan = plan, .pass = "links"};
    if (plan->facts->link & LINK_FOLLOWS)
        require(&v, check_waits(&v, plan->f->body, WAITED_NONE) == WAITED_ALL,
                "a block may end before an earlier launch has");
}

void verify_schedule(const Plan *plan, const char *pass)
{
    Arena mark = plan->c->arena;
    Verifier v = {.plan = plan, .pass = pass};
    check_block(&v, plan->f->body);
    require(&v, v.facts.count == 0, "work is left unfinished");
    require(&v, !v.remote_read, "a block may leave while another reads its shared memory");
    arena_rewind(&plan->c->arena, mark);
}
