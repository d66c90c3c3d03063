/* An op is written out once for each register of its layout, so a few lines on large tiles can come
 * to code that overflows the instruction caches, and that ptxas needs minutes for: it takes about a
 * second for 4,000 instructions, and far longer if they spill. This estimates the code from the
 * layouts, and asks for other layouts if there is too much: with more warps than a hint allows, and
 * then with loops. Where long functions still come to much, as on accumulators, which no loop can
 * walk, each is written once and called. */
#include "backend/plan/plan.h"
#include "ir/inline_ptx.h"

enum {
    THREAD_REGISTERS = 255,  /* the hardware's limit */
    MAX_HINTED_CODE = 12000, /* instructions a thread */
    MAX_UNROLLED_CODE = 24000,
    LEAST_ROLLED_OP = 32, /* instructions, on average; loops round shorter ones save too little */
    MAX_INLINED_CODE = 6000, /* of the functions that could be called */
    LEAST_CALLED_OP = 20,
};

/* ptxas folds such a power to a few products. */
static bool is_small_exponent(const Value *value)
{
    Bits bits;
    float exponent = ir_constant(value, &bits) ? bits_to_f32(bits) : -1;
    return exponent >= 0 && exponent < 16 && exponent == (float)(int)exponent;
}

/* 0 where it is about the same as for f32. */
static const uint8_t double_instructions[OP_COUNT] = {
    [OP_MAX] = 6,      [OP_MIN] = 6,   [OP_DIV] = 16,       [OP_SQRT] = 16,    [OP_RSQRT] = 32,
    [OP_EXP] = 32,     [OP_EXP2] = 32, [OP_EXPM1] = 40,     [OP_SIGMOID] = 50, [OP_SINH] = 60,
    [OP_COSH] = 50,    [OP_TANH] = 60, [OP_TANH_FAST] = 60, [OP_LOG] = 60,     [OP_LOG2] = 60,
    [OP_LOG1P] = 80,   [OP_POW] = 160, [OP_SIN] = 200,      [OP_COS] = 200,    [OP_TAN] = 220,
    [OP_ASIN] = 50,    [OP_ACOS] = 50, [OP_ATAN2] = 70,     [OP_ERF] = 90,     [OP_ERFINV] = 180,
    [OP_LGAMMA] = 240, [OP_FMOD] = 40,
};

int instructions_for(const Op *op)
{
    if (double_instructions[op->code] && op->args[0]->type.elem == ELEM_F64)
        return double_instructions[op->code];
    switch (op->code) {
    case OP_PTX:
        return op->is_emulated ? 0 : op->ptx->steps.count;
    case OP_SORT:
        return 120;
    case OP_POW:
        return is_small_exponent(op->args[1]) ? 4 : 80;
    case OP_LGAMMA:
        return 44;
    case OP_ATAN2:
    case OP_FMOD:
        return 28;
    case OP_ERFINV:
    case OP_IPOW:
        return 20;
    case OP_FLOORDIV:
    case OP_CEILDIV:
    case OP_MOD:
        return ir_constant(op->args[1], &(Bits){0}) ? 6 : 40;
    case OP_DIV_RN:
    case OP_SQRT_RN:
    case OP_ERF:
    case OP_TAN:
    case OP_ASIN:
    case OP_ACOS:
        return 16;
    case OP_SIN:
    case OP_COS:
    case OP_TANH:
    case OP_LOG1P:
    case OP_EXPM1:
    case OP_SINH:
    case OP_SCAN:
        return 10;
    case OP_LOG:
    case OP_SIGMOID:
    case OP_COSH:
    case OP_MMA:
        return 4;
    default:
        return is_view(op) ? 0 : 1;
    }
}

static int registers_of(const Plan *plan, const Value *value)
{
    return is_distributed(plan, value) ? layout_size(place(plan, value)->layout, LEVEL_REG) : 0;
}

/* How many times the op is written out; 0 if layouts have no bearing on that. */
static int copies_of(const Plan *plan, const Op *op)
{
    const Op *owner = op->parent->owner;
    if (owner && (owner->code == OP_REDUCE || owner->code == OP_SCAN))
        return registers_of(plan, owner->args[0]);
    if (op->code == OP_STORE)
        return registers_of(plan, op->args[ARG_VALUE]);
    if (op->code == OP_REDUCE || op->code == OP_SORT || op->code == OP_HISTOGRAM ||
        op_is(op, REPORTS))
        return op->arg_count ? registers_of(plan, op->args[0]) : 0;
    return op->result_count ? registers_of(plan, op->results[0]) : 0;
}

static bool is_worth_calling(const Op *op)
{
    return op_info[op->code].elems == FLOATS && instructions_for(op) >= LEAST_CALLED_OP;
}

bool is_called(const Plan *plan, const Op *op)
{
    return plan->has_subroutines && is_worth_calling(op);
}

typedef struct {
    int64_t instructions, ops;
    int64_t callable; /* the instructions of long functions */
} CodeSize;

static CodeSize estimate_code(const Plan *plan)
{
    CodeSize code = {0};
    EACH_PLANNED(op, plan) {
        int64_t each = instructions_for(op);
        for (int i = 0; i < op->arg_count; i++)
            each += op->args[i] ? place(plan, op->args[i])->cost / 2 : 0;
        each *= copies_of(plan, op);
        code.instructions += each;
        code.ops += each > 0;
        code.callable += each && is_worth_calling(op) ? each : 0;
    }
    return code;
}

/* The most registers that one product, or the tiles that one loop carries, must take at once. */
static int held_registers(const Plan *plan)
{
    int most = 0;
    EACH_PLANNED(op, plan) {
        int words = 0;
        for (int i = 0; (op->code == OP_MMA || is_loop(op)) && i < op->result_count; i++) {
            const Value *tile = op->results[i];
            if (is_distributed(plan, tile) && !layout_is_rolled(place(plan, tile)->layout))
                words += registers_of(plan, tile) * (stored_size(plan, tile) == 8 ? 2 : 1);
        }
        most = MAX(most, words);
    }
    return most;
}

bool shrink_code(Plan *plan)
{
    CodeSize size = estimate_code(plan);
    int64_t code = size.instructions;
    plan->has_subroutines = size.callable > MAX_INLINED_CODE && is_enabled(plan, OPT_SUBROUTINES);
    if (plan->f->hints.warps && !plan->why_more_warps) {
        int held = held_registers(plan);
        if (held > THREAD_REGISTERS)
            plan->why_more_warps =
                format_string(plan->c, "a thread would hold %d registers of tiles, and has %d",
                              held, THREAD_REGISTERS);
        else if (code > MAX_HINTED_CODE)
            plan->why_more_warps = format_string(
                plan->c, "a thread's code would be about %lld instructions", (long long)code);
        if (plan->why_more_warps)
            return true;
    }
    /* Loops keep their tiles in shared memory, which a config may have none to spare for. */
    if (code <= MAX(MAX_UNROLLED_CODE, size.ops * LEAST_ROLLED_OP) || plan->rolls_for_size ||
        plan->config.minimal_shared)
        return false;
    return plan->rolls_for_size = true;
}
