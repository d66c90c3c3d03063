/* Ties accumulators to the registers that they replace. Tensor cores update an accumulator in
 * place, and ptxas serialises wgmma if so much as a move touches one in flight. So the values
 * through which an accumulator passes, round a loop and through its branches and products, form a
 * web that has one set of registers.
 *
 *     for (a) { b = if c { yield mma x, y, a * s } else { yield a };  yield b }
 *
 * That is sound if each value of the web is read only to make the next. */
#include "backend/gpu/gpu.h"
#include "backend/plan/scales.h"

typedef struct {
    Plan *plan;
    Values values;
    int uses;          /* of those values, that pass the accumulator on */
    const Op *product; /* the first */
} Web;

/* Whether two products can update the same registers with no wait between. */
static bool can_follow(const Plan *plan, const Op *first, const Op *second)
{
    const Product *product = product_of(plan, second);
    return product->kind == product_of(plan, first)->kind && !is_added_by_threads(plan, first) &&
           !is_added_by_threads(plan, second) &&
           elem_size(first->args[0]->type.elem) == elem_size(second->args[0]->type.elem) &&
           layout_equal(place(plan, second->results[0])->layout, product->fragments);
}

/* Whether `start` is `value`, or is worked out from it an element at a time for one use. */
static bool is_made_from(const Plan *plan, const Value *start, const Value *value)
{
    const Placement *at = place(plan, start);
    if (start == value || at->uses != 1 || at->storage != STORAGE_REMAT)
        return start == value;
    for (int i = 0; op_is(start->op, ELEMENTWISE) && i < start->op->arg_count; i++)
        if (is_made_from(plan, start->op->args[i], value))
            return true;
    return false;
}

static Value *follow_block(Web *web, const Block *block, Value *value);

static Value *follow_branches(Web *web, const Op *op, Value *value)
{
    const Value *ends[2];
    for (int side = 0; side < 2; side++)
        ends[side] = follow_block(web, op->blocks[side], value);
    if (ends[0] == value && ends[1] == value)
        return value;
    for (int i = 0; i < op->result_count; i++)
        if (op->blocks[0]->last->args[i] == ends[0] && op->blocks[1]->last->args[i] == ends[1]) {
            web->uses += 2;
            PUSH(web->plan->c, web->values, op->results[i]);
            return op->results[i];
        }
    return NULL;
}

/* What holds the accumulator at the block's end, if `value` does at its start; NULL if it is lost.
 */
static Value *follow_block(Web *web, const Block *block, Value *value)
{
    for (const Op *op = block->first; op && value; op = op->next) {
        if (op->code == OP_IF) {
            value = follow_branches(web, op, value);
        } else if (op->code == OP_MMA && is_made_from(web->plan, op->args[2], value)) {
            web->product = web->product ? web->product : op;
            web->uses++;
            value = can_follow(web->plan, web->product, op) ? op->results[0] : NULL;
            PUSH(web->plan->c, web->values, op->results[0]);
        }
    }
    return value;
}

static void tie_web(Plan *plan, const Op *loop, int index)
{
    Value *carried[4];
    carried_values(loop, index, carried);
    Web web = {.plan = plan, .uses = 1};
    PUSH(plan->c, web.values, carried[3]);
    if (follow_block(&web, loop->blocks[0], carried[3]) != carried[1] || !web.product)
        return;
    for (int i = 0; i < web.values.count; i++)
        web.uses -= place(plan, web.values.items[i])->uses;
    for (int i = 0; i < web.values.count && web.uses == 0; i++)
        place(plan, web.values.items[i])->tied = carried[0];
}

/* A product that adds to the result of the one before needs no loop to share its registers. */
static void tie_chain(Plan *plan, const Op *mma)
{
    const Op *first = defined_by(mma->args[2], OP_MMA);
    if (first && first->parent == mma->parent && place(plan, mma->args[2])->uses == 1 &&
        can_follow(plan, first, mma))
        place(plan, mma->results[0])->tied = tied_root(plan, mma->args[2]);
}

void tie_accumulators(Plan *plan)
{
    if (!plan->has_products || !is_enabled(plan, OPT_IN_PLACE))
        return;
    EACH_PLANNED(op, plan) {
        for (int i = 0; is_loop(op) && i < op->result_count; i++)
            if (is_distributed(plan, op->results[i]))
                tie_web(plan, op, i);
        if (op->code == OP_MMA)
            tie_chain(plan, op);
    }
}
