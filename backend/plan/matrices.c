/* Finds the tiles in fragments that go to or come from shared memory as whole matrices, by
 * `stmatrix` and `ldmatrix`. That takes a quarter of the instructions that words would, and an
 * eighth if the tile lies the other way there. All of a warp must do it at once, so an op that
 * would read such a tile element by element gets a conversion before it. */
#include "backend/plan/plan.h"

enum { MAX_WORDS = 32 }; /* a thread, which it holds all at once */

/* Whether a thread has a multiple of so many elements that are `stride` apart. */
static bool repeats(const Layout *layout, int axis, int stride, int times)
{
    const Digit *digit = layout_digit_at(layout, axis, stride);
    return digit && digit->level == LEVEL_REG && digit->size % times == 0;
}

/* For a tile whose rows in shared memory lie along `inner`. Its run is 0 if they will not do. Only
 * 16-bit cells can be transposed, but bytes can be loaded so in pairs, and then traded. */
static Matrices find_matrices(const Value *tile, const Layout *layout, int inner, bool may_trade)
{
    int size = elem_size(tile->type.elem);
    const Digit *lanes = fragment_lanes(layout);
    if (!lanes || tile->type.elem == ELEM_BOOL || lanes[1].stride != 1 ||
        !layout_is_plain(layout) || layout_slots(layout) != shape_size(tile->type.shape))
        return (Matrices){0};
    Matrices m = {lanes->stride, lanes->axis, lanes[1].axis, inner == lanes[1].axis};
    bool fits = !m.transposed ? m.run * size == 4 && inner == m.along
                : size == 1   ? may_trade && (m.run == 2 || m.run == 4)
                              : size == 2 && m.run == 2;
    return fits && layout_run(layout, m.along) == m.run && repeats(layout, m.across, 8, 2) &&
                   repeats(layout, m.along, 4 * m.run, 8 / (m.run * size))
               ? m
               : (Matrices){0};
}

static void load_by_matrices(Plan *plan, Op *op, Value **tile)
{
    const Layout *layout = place(plan, op->results[0])->layout;
    /* Trading spares shared memory for wgmma. Beside mma.sync, single bytes are a little faster. */
    Matrices m = find_matrices(*tile, layout, shared_row_axis(plan, *tile), plan->has_wgmma);
    if (!m.run || layout_words(layout, (*tile)->type.elem) > MAX_WORDS)
        return;
    if (op->code != OP_CONVERT_LAYOUT)
        *tile = insert_conversion(plan, op, *tile, layout);
    place(plan, op->code == OP_CONVERT_LAYOUT ? op->results[0] : *tile)->matrices = m;
}

void plan_matrices(Plan *plan)
{
    if (!plan->has_products || !is_enabled(plan, OPT_MATRICES))
        return;
    EACH_PLANNED(op, plan) {
        if (op->code == OP_TO_SHARED && target_has(plan, HAS_STMATRIX)) {
            Placement *shared = place(plan, op->results[0]);
            shared->matrices = find_matrices(op->args[0], place(plan, op->args[0])->layout,
                                             shared->buffer->tiling.inner, false);
        } else if (op_is(op, ELEMENTWISE) || op->code == OP_CONVERT_LAYOUT) {
            for (int i = 0; i < op->arg_count && is_distributed(plan, op->results[0]); i++)
                if (is_layout_free(plan, op->args[i]))
                    load_by_matrices(plan, op, &op->args[i]);
        }
    }
}
