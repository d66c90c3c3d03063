/* Decides where the operands of matrix products lie. They are in shared memory, unless they are in
 * the registers that the instruction wants, as one product's result is for the next. */
#include "backend/plan/plan.h"

enum {
    MAX_SEARCH = 16,     /* ops, for the tile that an operand comes from */
    LEFT_REGISTERS = 32, /* a thread, at most, for an A that could as well be in shared memory */
};

Value *operand_root(Value *operand, int *axis)
{
    for (const Op *op; (op = operand->op) && is_view(op); operand = op->args[0]) {
        int map[MAX_RANK];
        if (*axis != COPY && op->code == OP_PERMUTE)
            *axis = op->order[*axis];
        else if (*axis != COPY && op->code == OP_RESHAPE)
            *axis =
                match_axes(operand->type.shape, op->args[0]->type.shape, map) ? map[*axis] : COPY;
        else if (*axis != COPY && is_constant_along(operand, *axis))
            *axis = COPY;
    }
    return operand;
}

/* The layout in which an operand can stay in registers, as no two warps want the same part of it;
 * or NULL. */
static const Layout *held_layout(const Plan *plan, const Op *mma, int which)
{
    const Product *product = place(plan, mma->results[0])->product;
    Shape shape = mma->args[which]->type.shape;
    int run = 4 / elem_size(mma->args[which]->type.elem);
    if (product->kind == PRODUCT_FMA || !is_enabled(plan, OPT_HELD_OPERANDS))
        return NULL;
    if (which == 0 && product->grid.columns == 1)
        return layout_drop_units(
            plan->c, spread_fragments(plan->c, shape, run, product->grid, plan->warps), shape);
    if (which == 1 && run == 2 && product->kind == PRODUCT_WARP &&
        product->grid.columns == plan->warps && shape.rank == 2 &&
        shape.dims[1] % (8 * plan->warps) == 0)
        return spread_right_fragments(plan->c, shape, plan->warps);
    return NULL;
}

/* Tensor cores read rows along K; 16-bit operands also along the other axis. */
static bool reads_along(const Value *operand, int k_axis, int axis)
{
    Shape shape = operand->type.shape;
    return axis == k_axis || operand->type.elem == ELEM_F32 ||
           (axis >= shape.rank - 2 && elem_size(operand->type.elem) == 2 &&
            shape.dims[axis] % 16 == 0);
}

/* Whether `tile` is worked out from one in shared memory whose rows lie along `axis`. */
static bool comes_along(const Plan *plan, Value *tile, int axis, int *budget)
{
    tile = operand_root(tile, &axis);
    if (axis == COPY || !tile->op || --*budget < 0)
        return false;
    if (place(plan, tile)->storage == STORAGE_SHARED)
        return place(plan, tile)->buffer->tiling.inner == axis;
    for (int i = 0; op_is(tile->op, ELEMENTWISE) && i < tile->op->arg_count; i++)
        if (comes_along(plan, tile->op->args[i], axis, budget))
            return true;
    return false;
}

/* For an operand that goes from one buffer to another; NULL if it comes from none. */
static const Layout *passing_layout(Plan *plan, Value *operand, int which)
{
    int rank = operand->type.shape.rank, k_axis = rank - 1 - which, outer = rank - 2 + which;
    if (comes_along(plan, operand, k_axis, &(int){MAX_SEARCH}))
        return layout_along(plan, operand, k_axis, plan->warps);
    if (!comes_along(plan, operand, outer, &(int){MAX_SEARCH}))
        return NULL;
    return reads_along(operand, k_axis, outer) ? layout_along(plan, operand, outer, plan->warps)
                                               : layout_across(plan, operand, k_axis);
}

/* Weights that are widened, say, need not go back to shared memory. An operand that a loop does not
 * change does, as it would hold its registers throughout. */
const Layout *operand_layout(Plan *plan, const Op *mma, int which)
{
    Value *operand = mma->args[which];
    const Layout *held = operand->block == mma->parent ? held_layout(plan, mma, which) : NULL;
    if (held && (which == 1 || layout_words(held, operand->type.elem) <= LEFT_REGISTERS))
        return held;
    return passing_layout(plan, operand, which);
}

/* The buffer under the operand's views, if the product can read it as it lies. */
static Buffer *readable_buffer(const Plan *plan, Value *operand, int k_axis)
{
    int rank = operand->type.shape.rank, axes[2] = {rank - 2, rank - 1};
    operand_root(operand, &axes[0]);
    const Placement *root = place(plan, operand_root(operand, &axes[1]));
    if (root->storage != STORAGE_SHARED || !is_layout_free(plan, operand))
        return NULL;
    for (int i = 0; i < 2; i++)
        if (axes[i] == root->buffer->tiling.inner && reads_along(operand, k_axis, rank - 2 + i) &&
            (axes[1 - i] != COPY || operand->type.shape.dims[rank - 1 - i] == 1))
            return root->buffer;
    return NULL;
}

static void share_operand(Plan *plan, Op *mma, int which)
{
    Value *operand = mma->args[which];
    const Product *product = place(plan, mma->results[0])->product;
    int k_axis = operand->type.shape.rank - 1 - which;
    if (product->kind == PRODUCT_FMA && !is_distributed(plan, operand))
        return;
    const Layout *held = is_distributed(plan, operand) ? held_layout(plan, mma, which) : NULL;
    if (held && layout_equal(held, place(plan, operand)->layout))
        return;
    Placement *from = place(plan, operand);
    if (is_distributed(plan, operand) && from->shared &&
        readable_buffer(plan, from->shared, k_axis))
        operand = mma->args[which] = from->shared;
    Buffer *buffer = readable_buffer(plan, operand, k_axis);
    if (!buffer) {
        if (!is_distributed(plan, operand)) {
            const Layout *passing = passing_layout(plan, operand, which);
            passing = passing ? passing : layout_along(plan, operand, k_axis, plan->warps);
            operand = insert_conversion(plan, mma, operand, passing);
        }
        int lanes = layout_lane_axis(place(plan, operand)->layout);
        bool as_it_lies = lanes != COPY && reads_along(operand, k_axis, lanes);
        from->shared = mma->args[which] =
            insert_to_shared(plan, operand, as_it_lies ? lanes : k_axis);
        buffer = place(plan, mma->args[which])->buffer;
        if (in_loop(mma->args[which]->op))
            place(plan, mma->args[which])->note =
                "a product cannot read this operand from the registers in which it is made";
    }
    buffer->is_operand = true;
    buffer->asynchronous |= product->kind == PRODUCT_WARPGROUP;
}

void place_operands(Plan *plan)
{
    if (!plan->has_products)
        return;
    EACH_PLANNED(op, plan)
        for (int which = 0; op->code == OP_MMA && which < 2; which++)
            share_operand(plan, op, which);
    number_ops(plan);
}
