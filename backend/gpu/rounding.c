/* TMA can round f32 to tf32 as it copies, and gives the very bits that a conversion would. So a
 * tile that is wanted only as tf32 arrives as that, and a product reads it from its stage. */
#include "backend/gpu/gpu.h"

static bool is_rounding(const Op *op)
{
    return op->code == OP_CONVERT && op->results[0]->type.elem == ELEM_TF32;
}

/* Lists the tile and its windows. Returns whether they are read, and only to be rounded. */
static bool is_only_rounded(const Plan *plan, Value *tile, Values *windows)
{
    bool is_read = false;
    PUSH(plan->c, *windows, tile);
    EACH_PLANNED(op, plan)
        for (int i = 0; i < op->arg_count; i++) {
            if (!op->args[i] || operand_root(op->args[i], &(int){COPY}) != tile)
                continue;
            if (is_window(op))
                PUSH(plan->c, *windows, op->results[0]);
            else if (!is_rounding(op))
                return false;
            is_read = true;
        }
    return is_read;
}

void round_in_copies(Plan *plan)
{
    bool any = false;
    for (int i = 0; i < plan->loads.count && is_enabled(plan, OPT_ROUNDED_COPIES); i++) {
        AsyncLoad *load = plan->loads.items[i];
        Values windows = {0};
        if (!load->map.rank || load->tile->type.elem != ELEM_F32 ||
            !is_only_rounded(plan, load->tile, &windows))
            continue;
        for (int j = 0; j < windows.count; j++)
            windows.items[j]->type.elem = ELEM_TF32;
        load->map.type = MAP_TF32;
        any = true;
    }
    if (!any)
        return;
    EACH_PLANNED(op, plan) {
        replace_operands(plan, op);
        if (is_rounding(op) && op->args[0]->type.elem == ELEM_TF32) {
            place(plan, op->results[0])->replacement = op->args[0];
            ir_remove(op);
            plan->f->changes++;
        }
    }
}
