/* Folds what the ranges decide: a value that can be only one number, comparisons among them, and an
 * op that always gives one of its operands. */
#include "ir/analysis/ranges.h"
#include "ir/passes/pass.h"

typedef struct {
    const Range *by_id;
    int count;
} Ranges;

static Range range_of(const Ranges *ranges, const Value *value)
{
    Bits bits = 0;
    if (value->id < ranges->count)
        return ranges->by_id[value->id];
    ir_constant(value, &bits); /* this pass makes nothing else */
    return (Range){(int64_t)bits, (int64_t)bits, 0};
}

static Value *unchanged_operand(const Ranges *ranges, const Op *op)
{
    Elem elem = op->results[0]->type.elem;
    Range x = range_of(ranges, op->args[0]);
    Range y = range_of(ranges, op->args[op->arg_count - 1]);
    if (!range_is_ordered(elem, x) || !range_is_ordered(elem, y))
        return NULL;
    switch (op->code) {
    case OP_MIN:
    case OP_MAX:
        if (x.max <= y.min || y.max <= x.min)
            return op->args[(x.max <= y.min) == (op->code == OP_MAX)];
        return NULL;
    case OP_MOD:
        return x.min >= 0 && x.max < y.min ? op->args[0] : NULL;
    case OP_ABS:
        return x.min >= 0 ? op->args[0] : NULL;
    default:
        return NULL;
    }
}

static Value *fold(Builder *b, Op *op, void *ranges)
{
    Bits bits;
    if (op->result_count != 1 || op->block_count || op_is(op, WRITES) ||
        ir_constant(op->results[0], &bits))
        return NULL;
    Range range = range_of(ranges, op->results[0]);
    if (range.min == range.max)
        return ir_splat(b, op->results[0]->type, (Bits)range.min);
    return op_is(op, ELEMENTWISE) ? unchanged_operand(ranges, op) : NULL;
}

bool fold_ranges(Function *f, const Facts *facts)
{
    return ir_rewrite(f, fold, &(Ranges){analyze_ranges(f, facts), f->value_count});
}
