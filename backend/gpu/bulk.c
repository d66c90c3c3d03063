/* Chooses the atomic adds that TMA does. A warp puts a patch of its fragments in the epilogue
 * buffer, and one lane has TMA add that to the array as a box. It then goes on with its work, and
 * waits only before it writes the buffer again. No other warp is involved.
 *
 * Nothing tells when the sums arrive, so the add must be blind. */
#include "backend/gpu/gpu.h"
#include "backend/split/split.h"

enum {
    PATCH_ROWS = 16,
    MOST_PATCHES = 2, /* that a warp's buffer holds */
};

/* Whether each warp has whole patches of its own, whose rows lie as the array's do. */
static bool is_in_patches(const Plan *plan, const Op *op)
{
    const Layout *layout = place(plan, op->results[0])->layout;
    Shape shape = op->access.shape;
    int pieces = fragment_pieces(layout, shape.rank);
    return pieces && pieces % 2 == 0 && layout_lane_axis(layout) == shape.rank - 1 &&
           access_contiguous_axis(plan, op) == shape.rank - 1 && layout_is_plain(layout) &&
           !layout_has_copies(layout) && layout_slots(layout) == shape_size(shape);
}

/* Returns why not, or NULL. */
static const char *try_bulk_add(Plan *plan, Op *op)
{
    Shape patch = op->access.shape;
    int size = elem_size(access_elem(plan, op)), last = patch.rank - 1;
    for (int axis = 0; axis < patch.rank; axis++)
        patch.dims[axis] = axis == last       ? patch_length(plan, op)
                           : axis == last - 1 ? PATCH_ROWS
                                              : 1;
    int row_bytes = patch.dims[last] * size, phases = row_bytes / VECTOR_BYTES;
    Tiling tiling = {last, PATCH_ROWS, row_bytes, BANK_BYTES / row_bytes, phases};

    TensorMap *map = NEW(plan->c, TensorMap);
    const char *why = plan_tensor_map(plan, op, patch, tiling, map);
    if (why)
        return why;
    if (access_width(plan, op) * size < VECTOR_BYTES)
        return "TMA needs the ends of the rows on multiples of 16 bytes";
    if (!is_blind_add(plan, op, ir_count_uses(plan->f)))
        return "the kernel might see its sums before TMA has made them";
    map->type = MAP_FLOATS;
    place(plan, op->results[0])->bulk = map;
    int bytes = shape_size(op->access.shape) * size / plan->warps;
    use_epilogue_buffer(plan, op,
                        bytes > EPILOGUE_BYTES && in_loop(op) ? MOST_PATCHES * EPILOGUE_BYTES
                                                              : EPILOGUE_BYTES);
    plan->epilogue->align = SWIZZLE_PERIOD;
    plan->has_bulk_adds = true;
    return NULL;
}

void choose_bulk_adds(Plan *plan)
{
    if (!plan->has_products || plan->config.minimal_shared || !is_enabled(plan, OPT_BULK_ADDS))
        return;
    int spare_maps = 2 * (MAX_ASYNC_LOADS - plan->loads.count); /* A load may need two. */
    EACH_PLANNED(op, plan) {
        if (!spare_maps || op->code != OP_ATOMIC || exchange_of(plan, op) ||
            !access_takes_vectors(plan, op) || !is_in_patches(plan, op))
            continue;
        const char *why = try_bulk_add(plan, op);
        spare_maps -= !why;
        if (why)
            place(plan, op->results[0])->note = format_string(plan->c, "no bulk add: %s", why);
    }
}
