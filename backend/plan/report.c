/* What -v says of an entry: what was chosen, and why a faster way was not. */
#include "backend/plan/plan.h"
#include "backend/ptx/arith.h"

static int vector_bytes(const Plan *plan, const Op *op, const Layout *layout)
{
    int axis = access_contiguous_axis(plan, op), size = elem_size(access_elem(plan, op));
    if (axis < 0)
        return size;
    if (layout->peel && layout->peel_axis == axis)
        return size * (access_follows(plan, op, layout->peel) ? layout->peel->width : 1);
    if (op->code == OP_STORE && uses_epilogue_buffer(plan, op))
        return VECTOR_BYTES;
    return size * MIN(access_width(plan, op), layout_run(layout, axis));
}

static void report_fetch(const Plan *plan, const Op *op, Text *out)
{
    const Ring *ring = place(plan, op->results[0])->ring;
    if (ring->map.rank)
        text_put(out, ring->is_multicast ? "TMA, multicast" : "TMA");
    else
        text_printf(out, "cp.async of %d bytes",
                    access_width(plan, op) * elem_size(access_elem(plan, op)));
    text_printf(out, ", %d stage%s", ring->stages, ring->stages > 1 ? "s" : "");
}

static void report_access(const Plan *plan, const Op *op, Text *out)
{
    const Placement *tile = place(plan, access_tile(op));
    int bytes = vector_bytes(plan, op, tile->layout);
    text_printf(out, "%d-byte accesses", bytes);
    if (tile->layout->peel && access_follows(plan, op, tile->layout->peel))
        text_put(out, ", ends peeled");
    if (op->code == OP_LOAD && tile->storage == STORAGE_PRIVATE)
        text_put(out, is_copied(plan, op) ? ", staged by cp.async" : ", staged");
    if (is_uniform(access_tile(op)))
        return;
    text_printf(out, ", layout %s", layout_string(plan->c, tile->layout));
    if (access_contiguous_axis(plan, op) < 0)
        text_put(out, " (no axis of the tile is known to have stride 1)");
    else if (!access_takes_vectors(plan, op))
        text_put(
            out,
            " (atomics take vectors only for a relaxed float add with no result or uneven mask)");
    else if (bytes < VECTOR_BYTES &&
             bytes == access_width(plan, op) * elem_size(access_elem(plan, op)))
        text_put(out, " (no more alignment of address, strides, start and extent is proved)");
}

static void report_product(const Plan *plan, const Op *op, Text *out)
{
    static const char *const instructions[] = {"fma", "mma.sync", "wgmma"};
    const Product *product = place(plan, op->results[0])->product;
    text_printf(out, "%s, %d x %d warps", instructions[product->kind], product->grid.rows,
                product->grid.columns);
    if (is_distributed(plan, op->args[0]))
        text_put(out, ", A in registers");
    if (is_distributed(plan, op->args[1]))
        text_put(out, ", B in registers");
    if (product->kind == PRODUCT_WARPGROUP && is_promoted(op))
        text_put(out, ", promoted to f32");
    if (product->pace != PACE_AWAITED)
        text_put(out, product->pace == PACE_LATE ? ", issued one iteration late"
                                                 : ", one group in flight");
}

static void report_op(const Plan *plan, const Op *op, Text *out)
{
    bool accesses = op_is(op, READS | WRITES);
    const Value *tile = accesses ? access_tile(op) : op->results[0];
    text_printf(out, "line %d: %s ", op->loc.source ? loc_line(op->loc) : 0,
                op_info[op->code == OP_ASYNC_LOAD ? OP_LOAD : op->code].name);
    if (accesses)
        text_printf(out, "%s ", plan->f->signature->params[op->access.param].name);
    text_printf(out, "%s: ", type_string(plan->c, tile->type));
    if (op->code == OP_TO_SHARED)
        text_printf(out, "%d bytes of shared memory", place(plan, tile)->buffer->size);
    else
        (op->code == OP_ASYNC_LOAD ? report_fetch
         : accesses                ? report_access
                                   : report_product)(plan, op, out);
    if (op->code != OP_STORE && place(plan, tile)->note)
        text_printf(out, " (%s)", place(plan, tile)->note);
    text_put(out, "\n");
}

const char *report_plan(const Plan *plan)
{
    Text out = {.c = plan->c};
    text_printf(&out, "%d threads", (plan->warps + plan->producer_warps) * WARP_SIZE);
    if (plan->producer_warps)
        text_printf(&out, " (%d of them a producer)", plan->producer_warps * WARP_SIZE);
    text_printf(&out, ", cluster of %d, %d bytes of shared memory%s\n", cluster_size(plan),
                plan->shared_bytes, plan->resident ? ", persistent" : "");
    EACH_PLANNED(op, plan)
        if ((op_is(op, READS | WRITES) || op->code == OP_MMA || op->code == OP_TO_SHARED) &&
            !is_dead(plan, op))
            report_op(plan, op, &out);
    return out.data;
}
