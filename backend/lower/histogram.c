/* A histogram is counted in shared memory, by atomics, and stays there. Its operand's order means
 * nothing, so any layout of one block will do. */
#include "backend/lower/lower.h"

static void clear_buffer(Lowering *l, const Buffer *buffer)
{
    enum { WORD = 4 };
    Ptx *p = l->p;
    Operand counter = ptx_variable(p, ptx_mul(p, l->role.thread, imm(WORD)));
    Branch loop = ptx_repeat(p);
    Operand at = ptx_variable(p, counter);
    PTX_IF(p, ptx_less(p, at, imm(buffer->size)), "st.shared.b32",
           ptx_address(p, ptx_add(p, l->shared, at), buffer->offset), ptx_in_reg(p, imm(0)));
    Operand next = ptx_add(p, at, imm((int64_t)l->role.warps * WARP_SIZE * WORD));
    ptx_move(p, counter, next);
    ptx_while(p, &loop, ptx_less(p, next, imm(buffer->size)));
}

void lower_histogram(Lowering *l, const Op *op)
{
    Ptx *p = l->p;
    const Value *tile = op->args[0], *counts = op->results[0];
    Shape shape = counts->type.shape;
    Operand first = is_first_copy(l, layout_of(l, tile));
    clear_buffer(l, place(l->plan, counts)->buffer);
    role_barrier(l);
    for (Walk w = walk(l, tile); walk_next(l, &w);)
        for (int reg = 0; reg < w.chunk.count; reg++) {
            Slot slot = chunk_slot(l, &w.chunk, reg);
            Operand bin = emit(l, tile, &slot), live = slot_live(l, &slot, shape.rank);
            Operand counted = ptx_and(p, live, ptx_within(p, bin, imm(shape.dims[op->axis])));
            for (int axis = 0; axis < shape.rank; axis++)
                slot.at[axis].live = truth(true);
            slot.at[op->axis] =
                (Coord){ptx_resize(p, bin, B32), 0, 1, truth(true), imm(0), NULL, 0};
            PTX_IF(p, ptx_and(p, first, counted), "red.relaxed.cta.shared.add.u32",
                   shared_address(l, counts, &slot, true), imm(1));
        }
}
