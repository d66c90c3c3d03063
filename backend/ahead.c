/* What to assume when the arguments are not known: rows that are aligned, rows that are only
 * contiguous, and nothing. Each asks no more of an array than the kernel's accesses can use. */
#include "backend/plan/plan.h"

#include <string.h>

enum { MAX_INDEX_OPS = 256 };

typedef struct {
    bool along_rows[MAX_PARAMS]; /* some tile lies along the array's last axis */
    bool has_products;
} Uses;

/* Whether an index may count along a row, as one made of `arange` does. A loop may carry one. */
static bool may_count(const Value *index, int *budget)
{
    const Op *op = index ? index->op : NULL;
    if (!index || !index->type.shape.rank || --*budget < 0 || (op && op_is(op, READS)))
        return false;
    for (int i = 0; op && i < op->arg_count; i++)
        if (may_count(op->args[i], budget))
            return true;
    return !op || op->code == OP_IOTA || op->block_count;
}

static void find_uses(const Block *block, Uses *uses)
{
    EACH_OP(op, block) {
        const Access *access = &op->access;
        if (op_is(op, READS | WRITES) && access->rank) {
            int along = access->tile_axis[access->rank - 1];
            uses->along_rows[access->param] |=
                along >= 0
                    ? access->shape.dims[along] > 1
                    : may_count(AXIS_ARG(op, access->rank - 1, AXIS_INDEX), &(int){MAX_INDEX_OPS});
        }
        uses->has_products |= op->code == OP_MMA;
        for (int i = 0; i < op->block_count; i++)
            find_uses(op->blocks[i], uses);
    }
}

static bool same_extents(const Param *a, const Param *b)
{
    for (int axis = 0; axis < a->rank && a->rank == b->rank; axis++)
        if (a->extents[axis].term != b->extents[axis].term)
            return false;
    return a->rank == b->rank;
}

static void assume_contiguous(const Signature *signature, const Uses *uses, Facts *facts)
{
    for (int i = 0; i < signature->param_count; i++) {
        const Param *param = &signature->params[i];
        if (!uses->along_rows[i])
            continue;
        facts->arrays[i].unit_axis = param->rank;
        for (int j = i - 1; j >= 0; j--)
            if (uses->along_rows[j] && same_extents(param, &signature->params[j]))
                facts->arrays[i].like = j + 1;
    }
}

static void assume_aligned(const Signature *signature, const Uses *uses, Facts *facts)
{
    for (int i = 0; i < signature->symbol_count; i++)
        facts->symbols[i].fits_i32 = true;
    for (int i = 0; i < signature->param_count; i++) {
        const Param *param = &signature->params[i];
        ArrayFacts *array = &facts->arrays[i];
        if (!uses->along_rows[i])
            continue;
        int multiple = __builtin_ctz(VECTOR_BYTES / elem_size(param->elem));
        *array = (ArrayFacts){.align_log2 = MAX_ALIGN_LOG2,
                              .unit_axis = param->rank,
                              .fits_i32 = true,
                              .nonzero = uses->has_products};
        memset(array->stride_log2, multiple, param->rank - 1);
        int symbol = param->extents[param->rank - 1].symbol;
        if (symbol >= 0)
            facts->symbols[symbol].multiple_log2 =
                MAX(facts->symbols[symbol].multiple_log2, multiple);
    }
}

/* An in-place call passes one array for another of the same type and shape. A barrier is all that
 * this costs a plain kernel, but a pipeline needs its operands to itself. */
static void assume_apart(const Signature *signature, const Uses *uses, Facts *facts)
{
    for (int i = 0; i < signature->param_count; i++) {
        const Param *param = &signature->params[i];
        bool may_be_shared = false;
        for (int j = 0; j < signature->param_count && !uses->has_products; j++) {
            const Param *other = &signature->params[j];
            may_be_shared |= j != i && other->kind != PARAM_SCALAR && other->elem == param->elem &&
                             (param->kind != PARAM_IN || other->kind != PARAM_IN) &&
                             same_extents(param, other);
        }
        facts->arrays[i].noalias = param->kind != PARAM_SCALAR && !param->absent && !may_be_shared;
    }
}

int facts_ahead_of_time(Context *c, const Function *f, Facts facts[MAX_AHEAD_ENTRIES])
{
    Uses *uses = NEW(c, Uses);
    find_uses(f->body, uses);
    memset(facts, 0, MAX_AHEAD_ENTRIES * sizeof *facts);
    assume_aligned(f->signature, uses, &facts[0]);
    assume_apart(f->signature, uses, &facts[0]);
    assume_contiguous(f->signature, uses, &facts[1]);
    if (memcmp(&facts[1], &facts[2], sizeof *facts) == 0)
        return memcmp(&facts[0], &facts[1], sizeof *facts) == 0 ? 1 : 2;
    assume_apart(f->signature, uses, &facts[1]);
    return 3;
}
