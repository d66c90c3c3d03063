/* The threads must wait for a scaled product before they can add it, and the next iteration's would
 * need the same registers. Where there is room for two, the consumer takes its iterations in pairs:
 *
 *     for { p = mma.async; q = mma.async; mma.wait 1; add p; release; mma.wait 0; add q; release }
 *
 * So one product is scaled while the next runs, and the other warpgroup has twice as long for its
 * own adding. The loop as it was follows, for an odd last iteration. The producer knows nothing of
 * this. */
#include "backend/gpu/gpu.h"
#include "backend/plan/scales.h"

enum { LEAST_STAGES = 4 };

/* Whether the op may as well happen before the last iteration's product is added. */
static bool can_go_early(const Plan *plan, const Op *op)
{
    for (int i = 0; i < op->arg_count; i++)
        if (op->args[i] == op->parent->params[1])
            return false;
    const Placement *result = op->result_count ? place(plan, op->results[0]) : NULL;
    return op->code == OP_AWAIT || op->code == OP_STAGE_TILE ||
           (result && !result->buffer && (is_pointwise(op) || op->code == OP_CONST));
}

static bool only_releases(const Op *op)
{
    while (op->code == OP_RELEASE || op->code == OP_PROXY_FENCE ||
           (op->code == OP_BARRIER && op->index == BARRIER_WARP))
        op = op->next;
    return op->code == OP_YIELD;
}

/* Whether the loop does nothing but find the product's operands and scale, and add it. */
static bool has_plain_loop(const Plan *plan, const Op *mma)
{
    const Block *body = mma->parent;
    const Op *loop = body->owner;
    if (!loop || loop->code != OP_FOR || loop->result_count != 1 ||
        mma->args[2] != body->params[1] || scale_of(mma) == body->params[1] ||
        body->last->args[0] != mma->results[0])
        return false;
    for (const Op *op = body->first; op != mma; op = op->next)
        if (!can_go_early(plan, op))
            return false;
    Range step = place(plan, loop->args[2])->range;
    return step.min > 0 && is_narrow(step) && is_narrow(place(plan, loop->args[0])->range) &&
           is_narrow(place(plan, loop->args[1])->range) && only_releases(mma->next);
}

bool can_stagger(const Plan *plan, const Op *mma, int registers)
{
    const Product *product = product_of(plan, mma);
    int slots = layout_size(product->fragments, LEVEL_REG);
    return scale_of(mma) && stage_of(wgmma_operand(plan, mma, 0)) &&
           stage_of(wgmma_operand(plan, mma, 1)) && plan->stages >= LEAST_STAGES &&
           slots == part_registers(plan, mma) && plan->accumulators == slots &&
           3 * slots + tuning(plan)->spare_registers <= registers &&
           layout_equal(place(plan, mma->results[0])->layout, product->fragments) &&
           has_plain_loop(plan, mma) && is_enabled(plan, OPT_STAGGERING);
}

/* Copies the ops from `first` up to `end`. */
static void copy_ops(Plan *plan, Builder *b, const Op *first, const Op *end, Value **copies)
{
    for (const Op *op = first; op != end; op = op->next) {
        const Op *copy = ir_clone_op(b, op, copies);
        if (op->result_count)
            *new_place(plan, copy->results[0]) = *place(plan, op->results[0]);
    }
}

static Value *copy_of(Value **copies, Value *value)
{
    return copies[value->id] ? copies[value->id] : value;
}

static Value *place_like(Plan *plan, Value *value, const Value *model)
{
    *new_place(plan, value) =
        (Placement){.layout = place(plan, model)->layout, .range = range_of_type(value->type.elem)};
    return value;
}

/* Starts the bare product. */
static Value *issue(Plan *plan, Builder *b, const Op *mma, Value **copies)
{
    copy_ops(plan, b, mma->parent->first, mma, copies);
    Type type = {elem_info[mma->args[0]->type.elem].wide, mma->results[0]->type.shape};
    Value *zero = place_scalar(plan, ir_const(b, type.elem, 0), (Range){0, 0, 0});
    Value *args[] = {copy_of(copies, mma->args[0]), copy_of(copies, mma->args[1]),
                     ir_broadcast(b, zero, type.shape)};
    new_place(plan, args[2])->storage = STORAGE_FORMULA;
    Value *part = ir_op(b, OP_MMA_ASYNC, args, COUNT_OF(args), &type, 1)->results[0];
    Product *product = place(plan, place_like(plan, part, mma->results[0]))->product =
        NEW(plan->c, Product);
    *product = *product_of(plan, mma);
    product->promoted = false;
    product->overlap = OVERLAP_STAGGERED;
    return part;
}

static Value *add(Plan *plan, Builder *b, const Op *mma, Value *part, Value *total, Value **copies)
{
    if (part->type.elem != ELEM_F32)
        part = place_like(plan, ir_convert(b, part, ELEM_F32), total);
    Value *args[] = {part, copy_of(copies, scale_of(mma)), total};
    Value *sum = ir_op(b, OP_FMA, args, COUNT_OF(args), &total->type, 1)->results[0];
    copy_ops(plan, b, mma->next, mma->parent->last, copies);
    return place_like(plan, sum, total);
}

static Value *offset(Plan *plan, Builder *b, OpCode code, Value *x, Value *step)
{
    Range ranges[] = {place(plan, x)->range, place(plan, step)->range};
    Value *sum = ir_op(b, code, (Value *[]){x, step}, 2, &x->type, 1)->results[0];
    return place_scalar(plan, sum, range_evaluate(code, ELEM_I64, ELEM_I64, ranges));
}

/* The new loop also carries the counter at which the old one is to go on. */
static void stagger(Plan *plan, const Op *mma)
{
    Function *f = plan->f;
    Op *loop = mma->parent->owner;
    Value *start = loop->args[0], *step = loop->args[2], *counter = mma->parent->params[0];
    Builder b = ir_builder_before(f, loop);
    b.loc = mma->loc;
    Value *stop = offset(plan, &b, OP_SUB, loop->args[1], step),
          *stride = offset(plan, &b, OP_ADD, step, step);
    Type types[] = {start->type, mma->results[0]->type, start->type};
    Op *pairs =
        ir_op(&b, OP_FOR, (Value *[]){start, stop, stride, loop->args[3], start}, 5, types + 1, 2);
    b = (Builder){.f = f, .block = ir_add_block(f, pairs, types, COUNT_OF(types)), .loc = b.loc};

    Value *at = place_scalar(plan, b.block->params[0], place(plan, counter)->range);
    Value *total = place_like(plan, b.block->params[1], mma->results[0]), *parts[2], **copies[2];
    for (int i = 0; i < 2; i++) {
        copies[i] = NEW_ARRAY(plan->c, Value *, f->value_count);
        copies[i][counter->id] = at;
        parts[i] = issue(plan, &b, mma, copies[i]);
        at = offset(plan, &b, OP_ADD, at, step);
    }
    for (int i = 0; i < 2; i++) {
        ir_op(&b, OP_MMA_WAIT, NULL, 0, NULL, 0)->index = 1 - i;
        total = add(plan, &b, mma, parts[i], total, copies[i]);
    }
    ir_yield(&b, (Value *[]){total, at}, 2);

    Range first = place(plan, start)->range;
    Range resumed = {first.min, MAX(first.max, place(plan, at)->range.max), 0};
    place_scalar(plan, b.block->params[2], resumed);
    loop->args[0] = place_scalar(plan, pairs->results[1], resumed);
    loop->args[3] = place_like(plan, pairs->results[0], total);
}

/* The cost model prices the loop as it was. */
void stagger_products(Plan *plan)
{
    EACH_PLANNED(op, plan)
        if (op->code == OP_MMA && !plan->options->is_for_profile &&
            can_stagger(plan, op, plan->registers))
            stagger(plan, op);
}
