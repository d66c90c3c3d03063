/* Branches and loops. Conditions are the same in every thread of a team, so barriers may stand
 * anywhere. A carried value has one set of registers, or one staged buffer, updated in place. */
#include "backend/lower/lower.h"

static bool is_wanted(const Lowering *l, const Op *op, int i)
{
    return !l->producing || place(l->plan, op->results[i])->produced;
}

static bool is_private(const Lowering *l, const Value *value)
{
    return place(l->plan, value)->storage == STORAGE_PRIVATE;
}

static int register_count(const Lowering *l, const Value *value)
{
    return layout_size(layout_of(l, value), LEVEL_REG);
}

/* The variables of each held result. */
static Operand **new_variables(Lowering *l, const Op *op)
{
    Operand **variables = NEW_ARRAY(l->c, Operand *, op->result_count);
    for (int i = 0; i < op->result_count; i++) {
        Value *carried[4];
        int count = carried_values(op, i, carried);
        if (!is_wanted(l, op, i))
            continue;
        claim_buffer(l, place(l->plan, carried[0])->buffer);
        if (is_private(l, carried[0]))
            continue;
        PtxType type = MAX(register_type(l, carried[0]), register_type(l, carried[count - 1]));
        variables[i] = NEW_ARRAY(l->c, Operand, register_count(l, carried[0]));
        for (int reg = 0; reg < register_count(l, carried[0]); reg++)
            variables[i][reg] = ptx_reg(l->p, type);
    }
    return variables;
}

static Operand *next_elements(Lowering *l, const Value *result, const Value *source,
                              const Operand *variables, int first_register)
{
    Chunk chunk = chunk_of(l, layout_of(l, result), result->type.shape);
    Operand *elements = NEW_ARRAY(l->c, Operand, chunk.count);
    for (int reg = 0; reg < chunk.count; reg++) {
        Slot slot = chunk_slot(l, &chunk, reg);
        Operand x = to_bottom(l->p, result->type.elem, emit(l, source, &slot));
        x = ptx_resize(l->p, x, variables[reg].type);
        /* It may be another of the variables, and that may be assigned first. */
        bool at_risk = !is_imm(x) && x.id < first_register && !same_operand(x, variables[reg]);
        elements[reg] = at_risk ? ptx_variable(l->p, x) : x;
    }
    return elements;
}

/* Reads all of `sources` before it writes anything. Registers from `fresh` on are no variables. */
static void assign(Lowering *l, const Op *op, Operand **variables, Value *const *sources, int fresh)
{
    Operand **next = NEW_ARRAY(l->c, Operand *, op->result_count);
    for (int i = 0; i < op->result_count; i++)
        if (variables[i])
            next[i] = next_elements(l, op->results[i], sources[i], variables[i], fresh);
    for (int i = 0; i < op->result_count; i++)
        if (is_wanted(l, op, i) && !variables[i])
            materialize(l, op->results[i], sources[i]);
    for (int i = 0; i < op->result_count; i++)
        for (int reg = 0; variables[i] && reg < register_count(l, op->results[i]); reg++)
            ptx_move(l->p, variables[i][reg], next[i][reg]);
}

static void bind(Lowering *l, const Op *op, Operand **variables, Value *const *values)
{
    for (int i = 0; i < op->result_count; i++)
        for (int reg = 0; variables[i] && reg < register_count(l, values[i]); reg++)
            registers(l, values[i])[reg] = fit(l, values[i], variables[i][reg]);
}

static void merge_hazards(Lowering *l, Hazards other)
{
    l->hazards.read |= other.read;
    l->hazards.written |= other.written;
}

void lower_if(Lowering *l, const Op *op)
{
    await_all(l);
    Operand **variables = new_variables(l, op);
    Hazards before = l->hazards, taken = {0};
    Branch branch = ptx_if(l->p, scalar(l, op->args[0]));
    for (int side = 0; side < 2; side++) {
        const Block *block = op->blocks[side];
        if (side == 1) {
            taken = l->hazards;
            l->hazards = before;
            if (block->first == block->last && !op->result_count)
                break;
            ptx_else(l->p, &branch);
        }
        lower_block(l, block);
        assign(l, op, variables, block->last->args, 0);
        release_rings(l, block->last);
        await_all(l);
    }
    ptx_end_if(l->p, &branch);
    merge_hazards(l, taken);
    bind(l, op, variables, op->results);
}

typedef struct {
    Operand index, stop, step;
    Operand distance, stride; /* unsigned, for a loop whose index could overflow or run backwards */
} Counter;

/* Returns whether there is a first iteration. */
static Operand start_counting(Lowering *l, const Op *op, Counter *counter)
{
    Ptx *p = l->p;
    Range stop = place(l->plan, op->args[1])->range, step = place(l->plan, op->args[2])->range;
    Operand start = scalar(l, op->args[0]);
    *counter = (Counter){.stop = scalar(l, op->args[1]), .step = scalar(l, op->args[2])};
    if (step.min > 0 && stop.max <= INT64_MAX - step.max) {
        bool narrow = start.type == B32 && counter->stop.type == B32 && counter->step.type == B32 &&
                      stop.max + step.max <= INT32_MAX;
        counter->index = ptx_variable(p, ptx_resize(p, start, narrow ? B32 : B64));
        return ptx_less(p, start, counter->stop);
    }
    start = ptx_resize(p, start, B64);
    Operand up = ptx_less(p, imm(0), counter->step), down = ptx_less(p, counter->step, imm(0));
    counter->index = ptx_variable(p, start);
    counter->distance = ptx_variable(
        p, ptx_select(p, up, ptx_sub(p, counter->stop, start), ptx_sub(p, start, counter->stop)));
    counter->stride =
        ptx_resize(p, ptx_select(p, up, counter->step, ptx_sub(p, imm64(0), counter->step)), B64);
    return ptx_or(p, ptx_and(p, up, ptx_less(p, start, counter->stop)),
                  ptx_and(p, down, ptx_less(p, counter->stop, start)));
}

/* Returns whether there is another. */
static Operand count_iteration(Lowering *l, const Counter *counter)
{
    Ptx *p = l->p;
    Operand next = ptx_add(p, counter->index, counter->step), again;
    if (counter->distance.kind) {
        again = PURE_PTX(p, PRED, "setp.gt.u64", counter->distance, counter->stride);
        ptx_move(p, counter->distance, ptx_sub(p, counter->distance, counter->stride));
    } else {
        again = ptx_less(p, next, counter->stop);
    }
    ptx_move(p, counter->index, next);
    return again;
}

void lower_loop(Lowering *l, const Op *op)
{
    Ptx *p = l->p;
    const Block *body = op->blocks[0];
    bool counted = op->code == OP_FOR;
    Operand **variables = new_variables(l, op);
    assign(l, op, variables, op->args + op->arg_count - op->result_count, 0);
    await_all(l);
    note_accesses(l, body);
    Hazards before = l->hazards;

    Counter counter = {0};
    Branch entered = ptx_if(p, counted ? start_counting(l, op, &counter) : scalar(l, op->args[0]));
    start_products(l, body);
    int fresh = p->registers.count;
    Branch loop = ptx_repeat(p);
    if (counted)
        registers(l, body->params[0])[0] = fit(l, body->params[0], counter.index);
    bind(l, op, variables, body->params + counted);
    lower_block(l, body);
    Operand again = counted ? truth(true) : ptx_known(p, scalar(l, body->last->args[0]));
    again = is_imm(again) ? again : ptx_variable(p, again);
    assign(l, op, variables, body->last->args + !counted, fresh);
    release_rings(l, body->last);
    await_all(l);
    ptx_while(p, &loop, counted ? count_iteration(l, &counter) : again);
    drain_products(l, body);
    ptx_end_if(p, &entered);
    merge_hazards(l, before);
    bind(l, op, variables, op->results);
}
