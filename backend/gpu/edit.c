/* Edits of the GPU IR that keep the table of placements true. */
#include "backend/gpu/gpu.h"

Op *insert_op(Plan *plan, Op *before, OpCode code, Value *arg, int index)
{
    Builder b = ir_builder_before(plan->f, before);
    Op *op = ir_op(&b, code, &arg, arg != NULL, NULL, 0);
    op->index = index;
    return op;
}

Value *insert_stage(Plan *plan, Op *before, OpCode code)
{
    Builder b = ir_builder_before(plan->f, before);
    Value *stage = ir_op(&b, code, NULL, 0, &(Type){.elem = ELEM_I32}, 1)->results[0];
    return place_scalar(plan, stage, (Range){0, MAX_STAGES - 1, 0});
}

Value *place_scalar(Plan *plan, Value *value, Range range)
{
    *new_place(plan, value) = (Placement){.layout = plan->everywhere, .range = range};
    return value;
}

Value *place_in(Plan *plan, Value *value, Value *model)
{
    const Placement *from = place(plan, model);
    *new_place(plan, value) = (Placement){.storage = from->storage,
                                          .layout = from->layout,
                                          .range = from->range,
                                          .buffer = from->buffer,
                                          .tied = tied_root(plan, model)};
    return value;
}

Op *wrap_ops(Plan *plan, Op *first, OpCode code)
{
    const Op *end = first->parent->last;
    Op *wrapper = insert_op(plan, first, code, NULL, 0);
    Builder inside = {.f = plan->f, .block = ir_add_block(plan->f, wrapper, NULL, 0)};
    while (wrapper->next != end)
        ir_move(&inside, wrapper->next);
    ir_yield(&inside, NULL, 0);
    return wrapper;
}
