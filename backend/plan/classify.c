/* Decides which tiles need no layout, and gives a distributed operand to each op that walks over a
 * tile. It runs again when more tiles have gone to shared memory. */
#include "backend/plan/scales.h"

/* A formula is worked out afresh for each use, as a tree. Past this many ops it is distributed. */
enum { MAX_FORMULA_COST = 48 };

void make_layout_free(Plan *plan, Op *op, Value **tile)
{
    if (!is_distributed(plan, *tile))
        return;
    if (!plan->config.shares_briefly) {
        *tile = shared_copy(plan, *tile);
        return;
    }
    Builder before = ir_builder_before(plan->f, op);
    *tile = insert_to_shared(plan, *tile, -1);
    ir_move(&before, (*tile)->op);
}

static void make_distributed(Plan *plan, Op *op, Value **tile)
{
    if (is_layout_free(plan, *tile))
        *tile = insert_conversion(plan, op, *tile, NULL);
}

static bool is_reshaped(const Op *op)
{
    for (const Op *user = op->next; user; user = user->next)
        if (user->code == OP_RESHAPE && user->args[0] == op->results[0] && !is_view(user))
            return true;
    return false;
}

static void prepare_operands(Plan *plan, Op *op)
{
    switch (op->code) {
    case OP_TO_SHARED:
        /* One with no buffer yet is a table, which is there so that its formula is done once. */
        if (!place(plan, op->results[0])->buffer) {
            place_in_shared(plan, op->results[0], -1);
            make_distributed(plan, op, &op->args[0]);
        } else if (is_layout_free(plan, op->args[0])) {
            place(plan, op->results[0])->replacement = op->args[0];
            ir_remove(op);
        }
        break;
    case OP_UNPACK:
    case OP_BROADCAST:
        /* In a layout, each register knows which piece or group it has. A formula must divide. */
        if (plan->has_products && reads_shared(plan, op) && !is_uniform(op->args[0]) &&
            is_reshaped(op))
            make_distributed(plan, op, &op->args[0]);
        break;
    case OP_STORE:
        make_distributed(plan, op, &op->args[ARG_VALUE]);
        break;
    case OP_MMA:
        for (int i = 3; has_group_scales(op) && i < op->arg_count; i++)
            make_layout_free(plan, op, &op->args[i]);
        break;
    case OP_HISTOGRAM:
        place_in_shared(plan, op->results[0], op->axis);
        make_distributed(plan, op, &op->args[0]);
        break;
    case OP_TAKE_TO_SHARED:
    case OP_SORT:
    case OP_REDUCE:
    case OP_SCAN:
    case OP_ASSERT:
    case OP_PRINT:
        if (op->arg_count)
            make_distributed(plan, op, &op->args[0]);
        break;
    default:
        break;
    }
}

static void classify_result(Plan *plan, const Op *op)
{
    if (op->result_count != 1 || is_uniform(op->results[0]) || !is_pointwise(op) ||
        op->code == OP_CONVERT_LAYOUT)
        return;
    int cost = 1;
    for (int i = 0; i < op->arg_count; i++) {
        if (is_distributed(plan, op->args[i]))
            return;
        cost += op->args[i] ? place(plan, op->args[i])->cost : 0;
    }
    bool reads_data = reads_shared(plan, op);
    /* Arithmetic on data is done once, by one thread; only the way to the data is free. */
    if (cost > MAX_FORMULA_COST ||
        (reads_data && (op_is(op, ELEMENTWISE) || plan->config.shares_briefly)))
        return;
    Placement *result = place(plan, op->results[0]);
    result->storage = STORAGE_FORMULA;
    result->cost = cost;
    result->reads_shared = reads_data;
}

void classify_values(Plan *plan)
{
    EACH_PLANNED(op, plan) {
        replace_operands(plan, op);
        prepare_operands(plan, op);
        classify_result(plan, op);
    }
    number_ops(plan);
    count_uses(plan);
}
