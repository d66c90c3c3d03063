/* Chooses which way round to do products that feed each other in a loop. A result can stay in
 * registers only as the next product's left operand, and only if it is not transposed on the way.
 * Doing a product as its transpose (see swap.c) changes both things:
 *
 *     p = f(mma(q, transpose(k)))          p = f(transpose(mma(k, transpose(q))))
 *     dv = mma(transpose(p), do, dv)       dv = mma(transpose(p), do, dv)    # p stays in registers
 *
 * A loop has few products, so every choice is tried, and the fewest trips through shared memory
 * win.
 */
#include "backend/plan/plan.h"

enum { MAX_PRODUCTS = 8 };

/* A set of the loop's products, a bit each. */
typedef unsigned Set;

/* Where a tile's layout comes from: one product's fragments, perhaps transposed. */
typedef struct {
    Set product;
    bool is_transposed;
} Origin;

/* A tile takes a trip if the swapped products among `either` are odd in number, or even if
 * `is_crossed`; and likewise if `user`, where there is one, does not have it on the left. */
typedef struct {
    Set either, user;
    bool is_crossed, is_right;
} Trip;

typedef struct {
    const Plan *plan;
    Origin *origins; /* by id */
    const Op *products[MAX_PRODUCTS];
    int count;
    Set fixed; /* those that stay as they are */
    LIST(Trip) trips;
} Chains;

/* The two should have one layout. An origin with no product stands for memory's order. */
static void relate(Chains *x, Origin a, Origin b)
{
    PUSH(x->plan->c, x->trips,
         (Trip){.either = a.product ^ b.product, .is_crossed = a.is_transposed != b.is_transposed});
}

static Origin add_product(Chains *x, const Op *mma)
{
    Shape shape = mma->results[0]->type.shape;
    Elem elem = mma->args[0]->type.elem;
    if (x->count == MAX_PRODUCTS) {
        x->fixed = ~0U;
        return (Origin){0};
    }
    Origin own = {.product = 1U << x->count};
    x->products[x->count++] = mma;
    if (shape.rank != 2 || elem_size(elem) != 2 || !fits_wgmma(elem, shape.dims[1], shape.dims[0]))
        x->fixed |= own.product;
    for (int which = 0; which < 2; which++) {
        Origin from = x->origins[mma->args[which]->id];
        if (from.product)
            PUSH(x->plan->c, x->trips,
                 (Trip){from.product ^ own.product, own.product, from.is_transposed, which});
    }
    if (x->origins[mma->args[2]->id].product)
        relate(x, x->origins[mma->args[2]->id], own);
    return own;
}

static void join(Chains *x, Origin *into, const Value *value)
{
    Origin from = value ? x->origins[value->id] : (Origin){0};
    if (from.product && into->product)
        relate(x, from, *into);
    else if (from.product)
        *into = from;
}

/* Whether the op takes a tile that the loop carries, other than to accumulate a product in it. */
static bool reads_state(const Op *op)
{
    for (int i = 0; op->code != OP_YIELD && i < op->arg_count - (op->code == OP_MMA); i++)
        if (op->args[i] && !op->args[i]->op && op->args[i]->type.shape.rank > 1 &&
            op->code != OP_ADD)
            return true;
    return false;
}

static void follow_block(Chains *x, const Block *block)
{
    EACH_OP(op, block) {
        Origin origin = {0};
        x->fixed |= is_loop(op) || reads_state(op) ? ~0U : 0;
        for (int i = 0; op->code == OP_IF && i < 2; i++) {
            follow_block(x, op->blocks[i]);
            for (int j = 0; j < op->result_count; j++)
                join(x, &x->origins[op->results[j]->id], op->blocks[i]->last->args[j]);
        }
        if (op->code == OP_IF || op->code == OP_YIELD)
            continue;
        for (int i = 0; op->code != OP_MMA && i < op->arg_count; i++)
            join(x, &origin, op->args[i]);
        if (op->code == OP_MMA)
            origin = add_product(x, op);
        else if (op->code == OP_PERMUTE)
            origin.is_transposed = !origin.is_transposed;
        else if (op_is(op, WRITES) && origin.product)
            relate(x, origin, (Origin){0});
        else if (!op_is(op, ELEMENTWISE)) /* Rows are best reduced where one warp has them. */
            x->fixed |= origin.product;
        for (int i = 0; i < op->result_count; i++)
            x->origins[op->results[i]->id] = origin;
    }
}

/* Of two choices with as many trips, the one that swaps less is cheaper. */
static int cost_of(const Chains *x, Set swapped)
{
    int trips = 0;
    for (int i = 0; i < x->trips.count; i++) {
        const Trip *trip = &x->trips.items[i];
        trips += __builtin_parity(swapped & trip->either) != trip->is_crossed ||
                 ((swapped & trip->user) != 0) != trip->is_right;
    }
    return trips * (MAX_PRODUCTS + 1) + __builtin_popcount(swapped);
}

static void choose_in_loop(Chains x, const Op *loop, bool *swaps)
{
    follow_block(&x, loop->blocks[0]);
    Set best = 0;
    for (Set swapped = 1; swapped < 1U << x.count; swapped++)
        if (!(swapped & x.fixed) && cost_of(&x, swapped) < cost_of(&x, best))
            best = swapped;
    for (int i = 0; i < x.count; i++)
        swaps[x.products[i]->results[0]->id] = best >> i & 1;
}

static void choose_in(const Chains *empty, const Block *block, bool *swaps)
{
    EACH_OP(op, block) {
        if (is_loop(op))
            choose_in_loop(*empty, op, swaps);
        for (int i = 0; i < op->block_count; i++)
            choose_in(empty, op->blocks[i], swaps);
    }
}

const bool *choose_chained_swaps(const Plan *plan)
{
    int values = plan->f->value_count;
    bool *swaps = NEW_ARRAY(plan->c, bool, values);
    choose_in(&(Chains){.plan = plan, .origins = NEW_ARRAY(plan->c, Origin, values)}, plan->f->body,
              swaps);
    return swaps;
}
