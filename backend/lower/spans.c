/* The side warp's way through a span: see gpu/spans.c. The buffer has two vectors for each row.
 * They change places in every other four rows, which spreads a column over more banks. */
#include "backend/lower/lower.h"

enum {
    SCALE_BYTES = 4,
    VECTOR_SCALES = VECTOR_BYTES / SCALE_BYTES,
    ROW_BYTES = SPAN_COLUMNS * SCALE_BYTES
};

static Operand column_of(Lowering *l, const AsyncLoad *load)
{
    return scalar(l, AXIS_ARG(load->copy, load->span_axis, AXIS_START));
}

Operand takes_spans(Lowering *l, const AsyncLoad *load)
{
    Ptx *p = l->p;
    const Op *op = load->copy;
    Operand bits = array_word(l, op, RECIPE_POINTER, 0, B64), is_dense = truth(true);
    for (int axis = 0; axis < op->access.rank; axis++)
        if (axis == load->span_axis)
            is_dense = ptx_equal(p, stride_of(l, op, axis), imm(1));
        else
            bits = ptx_or(p, bits, ptx_mad(p, stride_of(l, op, axis), imm(SCALE_BYTES), imm64(0)));
    Operand takes =
        ptx_and(p, is_dense, ptx_equal(p, ptx_and(p, bits, imm(VECTOR_BYTES - 1)), imm(0)));
    ptx_hoist(p, takes);
    return takes;
}

static Operand span_address(Lowering *l, const AsyncLoad *load, Operand row, Operand column,
                            int rows_on)
{
    Ptx *p = l->p;
    Operand place = ptx_xor(p, column, ptx_and(p, row, imm(VECTOR_SCALES)));
    Operand address =
        ptx_mad(p, row, imm(ROW_BYTES), ptx_mad(p, place, imm(SCALE_BYTES), l->shared));
    return ptx_address(p, address, load->span->offset + rows_on * ROW_BYTES);
}

/* What lies past the array's last column becomes zeros. */
static void fetch_span(Lowering *l, const AsyncLoad *load, Operand first)
{
    Ptx *p = l->p;
    const Op *op = load->copy;
    int along = last_long_axis(op->access.shape), rows = op->access.shape.dims[along];
    Operand row = ptx_div(p, l->role.lane, imm(2)),
            within = ptx_mul(p, lane_bit(l, 0), imm(VECTOR_SCALES));
    Operand column = ptx_add(p, ptx_resize(p, first, B64), within);
    Operand left = ptx_sub(p, scalar(l, AXIS_ARG(op, load->span_axis, AXIS_EXTENT)), column);
    Operand is_inside = ptx_and(p, ptx_less_equal(p, imm(0), column), ptx_less(p, imm(0), left));
    Operand bytes =
        ptx_mul(p, ptx_resize(p, ptx_min(p, left, imm(VECTOR_SCALES)), B32), imm(SCALE_BYTES));
    Operand shift = ptx_sub(p, within, ptx_resize(p, ptx_sub(p, column_of(l, load), first), B32));
    for (int done = 0; done < rows; done += WARP_SIZE / 2) {
        Slot slot = first_slot;
        slot.at[along] = coord_at(l, row, done, 1, WARP_SIZE / 2 - 1, rows);
        Operand own = access_address(l, op, &slot);
        Operand reads = ptx_and(p, is_inside, inside_along(l, op, &slot, ~(1U << load->span_axis)));
        PTX(p, "cp.async.cg.shared.global", span_address(l, load, row, within, done),
            ptx_address(p, ptx_mad(p, shift, imm(SCALE_BYTES), address_base(own)), own.offset),
            imm(VECTOR_BYTES), ptx_select(p, reads, bytes, imm(0)));
    }
    ptx_do(p, "cp.async.wait_all");
    PTX(p, "bar.warp.sync", imm(ALL_LANES));
}

Operand start_spans(Lowering *l, const AsyncLoad *load)
{
    enum { NO_SPAN = 1 }; /* none starts there */
    return ptx_variable(l->p,
                        fit(l, AXIS_ARG(load->copy, load->span_axis, AXIS_START), imm(NO_SPAN)));
}

void copy_from_span(Lowering *l, const AsyncLoad *load, Operand held)
{
    Ptx *p = l->p;
    Operand first = ptx_and(p, column_of(l, load), imm(-SPAN_COLUMNS));
    Branch is_new = ptx_if(p, ptx_unequal(p, first, ptx_variable(p, held)));
    fetch_span(l, load, first);
    ptx_end_if(p, &is_new);
    ptx_move(p, held, first);

    const Value *tile = load->copy->args[ARG_VALUE];
    Operand column = ptx_rem(p, ptx_resize(p, column_of(l, load), B32), imm(SPAN_COLUMNS));
    Operand scales = ptx_regs(p, B32, shape_size(tile->type.shape) / WARP_SIZE);
    for (int i = 0; i < scales.count; i++)
        PTX(p, "ld.shared.b32", scales.items[i],
            span_address(l, load, l->role.lane, column, i * WARP_SIZE));
    for (int i = 0; i < scales.count; i++) {
        Slot slot = first_slot;
        slot.at[last_long_axis(tile->type.shape)] =
            coord_at(l, l->role.lane, i * WARP_SIZE, 1, WARP_SIZE - 1, scales.count * WARP_SIZE);
        PTX(p, "st.shared.b32", shared_address(l, tile, &slot, true), scales.items[i]);
    }
}
