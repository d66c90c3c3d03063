/* Products whose scales the tensor cores apply themselves: MXFP8, MXFP4 and NVFP4. Each keeps its
 * two scales as operands, with a value for every row or column and for every group of the
 * instruction's own size. Two e2m1 become a u8, whose fragments they share, so all else sees a
 * product of bytes. */
#include "backend/plan/scales.h"

/* The elements along K that share a scale in the instruction; 0 if there is none for these types.
 */
static int native_group(const Op *mma)
{
    Elem a = mma->args[0]->type.elem, b = mma->args[1]->type.elem, scale = mma->args[3]->type.elem;
    bool are_fp4 = a == ELEM_E2M1 && b == ELEM_E2M1;
    bool are_narrow = elem_is_float(a) && elem_size(a) == 1 && elem_size(b) == 1;
    if (scale != mma->args[4]->type.elem)
        return 0;
    return scale == ELEM_E8M0 && are_narrow ? 32 : scale == ELEM_E4M3 && are_fp4 ? 16 : 0;
}

static bool takes_pairs(const Op *mma)
{
    Type left = mma->args[0]->type;
    return left.elem == ELEM_E2M1 && mma->args[1]->type.elem == ELEM_E2M1 &&
           left.shape.dims[left.shape.rank - 1] % (2 * product_depth(ELEM_U8)) == 0;
}

static bool is_native(const Op *mma)
{
    int last = mma->args[0]->type.shape.rank - 1, group = native_group(mma);
    int given = mma->args[0]->type.shape.dims[last] / mma->args[3]->type.shape.dims[last];
    return group && given % group == 0 && (group == product_depth(ELEM_U8) || takes_pairs(mma));
}

/* Under a transpose, so that a load's own bytes are found again. */
static Value *pack_along(Builder *b, Value *tile, int axis)
{
    const Op *turn = defined_by(tile, OP_PERMUTE);
    return turn ? ir_permute(b, pack_along(b, turn->args[0], turn->order[axis]), turn->order)
                : ir_repack(b, tile, ELEM_U8, axis);
}

static Value *fit_to_instruction(Builder *b, Op *op, void *changed)
{
    if (!has_group_scales(op))
        return NULL;
    int group = native_group(op);
    bool packs = takes_pairs(op);
    for (int which = 0; which < 2; which++) {
        Value **operand = &op->args[which];
        Shape shape = (*operand)->type.shape;
        int k = shape.rank - 1 - which;
        shape.dims[k] /= group;
        op->args[3 + which] = repeat_scale(b, op->args[3 + which], shape);
        if (packs)
            *operand = pack_along(b, *operand, k);
        else if ((*operand)->type.elem == ELEM_E2M1)
            *operand = ir_convert(b, *operand, ELEM_E4M3);
    }
    *(bool *)changed = true;
    return NULL;
}

void choose_native_scales(const Plan *plan)
{
    bool allowed = plan->options->native_scales && target_has(plan, HAS_BLOCK_SCALES);
    expand_scales(plan->f, allowed ? is_native : NULL);
}

void fit_native_scales(const Plan *plan)
{
    bool changed = false;
    if (plan->options->native_scales)
        ir_rewrite(plan->f, fit_to_instruction, &changed);
    if (changed)
        optimize(plan->f);
}
