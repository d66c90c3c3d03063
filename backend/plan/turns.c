/* Chooses the accesses in an accumulator's layout that go through the epilogue buffer, in which a
 * warp turns its fragments round so that its lanes lie along the rows: see lower/epilogue.c. */
#include "backend/plan/plan.h"
#include "backend/ptx/arith.h"

enum { MAX_BORROWED_DEPTH = 4 };

/* Whether a lane can work out an element that it does not hold, from formulas and from what the
 * lane that holds its row can tell it. A buffer that only an earlier op reads may be gone. */
static bool can_borrow(const Plan *plan, const Value *value, int depth)
{
    if (!is_distributed(plan, value))
        return !value || !depth || !place(plan, value)->reads_shared;
    if (is_constant_along(value, value->type.shape.rank - 1))
        return true;
    bool can = value->op && op_is(value->op, ELEMENTWISE) && depth < MAX_BORROWED_DEPTH;
    for (int i = 0; can && i < value->op->arg_count; i++)
        can = can_borrow(plan, value->op->args[i], depth + 1);
    return can;
}

static bool can_borrow_operands(const Plan *plan, const Op *op)
{
    for (int i = 0; i < op->arg_count; i++)
        if (i != ARG_VALUE && !can_borrow(plan, op->args[i], 0))
            return false;
    return true;
}

/* In an accumulator's layout a row of 4-byte elements fills its sectors, though not its lines. That
 * shows only if no loop hides the store, and then there is room for the buffer too. */
static bool gains_by_turning(const Plan *plan, const Op *op, int pieces)
{
    Elem elem = access_elem(plan, op);
    bool lies_along = layout_lane_axis(place(plan, access_tile(op))->layout) == op->access.run_axis;
    if (elem_size(elem) == 2)
        return pieces % 2 == 0 && (lies_along || target_has(plan, HAS_STMATRIX));
    return op->code != OP_LOAD && elem != ELEM_BOOL && pieces % 4 == 0 && lies_along &&
           (elem_size(elem) == 1 || (elem_size(elem) == 4 && !plan->loads.count));
}

static bool suits_epilogue_buffer(const Plan *plan, const Op *op)
{
    int rank = op->access.shape.rank;
    int pieces = fragment_pieces(place(plan, access_tile(op))->layout, rank);
    return plan->has_products && is_enabled(plan, OPT_EPILOGUE) && !plan->config.minimal_shared &&
           !exchange_of(plan, op) && access_contiguous_axis(plan, op) == rank - 1 && pieces &&
           gains_by_turning(plan, op, pieces) && can_borrow_operands(plan, op);
}

int patch_length(const Plan *plan, const Op *op)
{
    int pieces = fragment_pieces(place(plan, access_tile(op))->layout, op->access.shape.rank);
    return power_dividing(8 * pieces, BANK_BYTES / elem_size(access_elem(plan, op)));
}

void use_epilogue_buffer(Plan *plan, Op *op, int bytes)
{
    int widest = VECTOR_BYTES / elem_size(access_elem(plan, op));
    op->access.vectors = vectors_for(plan, op, widest, NULL);
    op->access.from_fragments = true;
    if (!plan->epilogue)
        plan->epilogue = new_buffer(plan, NULL, 0, BANK_BYTES);
    plan->epilogue->size = MAX(plan->epilogue->size, plan->warps * bytes);
}

/* A load is not worth the buffer by itself. */
void turn_fragments(Plan *plan, Op *op)
{
    if (!suits_epilogue_buffer(plan, op))
        return;
    int widest = VECTOR_BYTES / elem_size(access_elem(plan, op));
    Vectors vectors = vectors_for(plan, op, widest, NULL);
    bool is_whole = vectors.width == widest && !vectors.run;
    if ((op->code != OP_STORE && !is_whole) || (op->code == OP_LOAD && !plan->epilogue))
        return;
    int row_bytes = patch_length(plan, op) * elem_size(access_elem(plan, op));
    use_epilogue_buffer(plan, op, EPILOGUE_BYTES / BANK_BYTES * row_bytes);
}
