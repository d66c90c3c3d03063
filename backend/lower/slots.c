/* Turns a layout's digits into coordinates: a base that differs from thread to thread, and a
 * constant for each register. Most slots are thus known to be live at compile time. */
#include "backend/lower/lower.h"

#define ZERO_COORD                                                            \
    {                                                                         \
        .base = {.kind = OPERAND_IMM, .type = B32}, .multiple = VECTOR_BYTES, \
        .live = {.kind = OPERAND_IMM, .type = PRED, .value = true},           \
        .iteration = {.kind = OPERAND_IMM, .type = B32},                      \
    }

const Slot first_slot = {
    .at = {ZERO_COORD, ZERO_COORD, ZERO_COORD, ZERO_COORD, ZERO_COORD, ZERO_COORD}};

Operand digit_value(Lowering *l, const Layout *layout, const Digit *digit)
{
    int below = 1;
    for (const Digit *earlier = layout->digits; earlier < digit; earlier++)
        below *= earlier->level == digit->level ? earlier->size : 1;
    Operand index = digit->level == LEVEL_LANE   ? l->role.lane
                    : digit->level == LEVEL_WARP ? l->role.warp
                                                 : l->rank;
    index = ptx_div(l->p, index, imm(below));
    bool is_last = below * digit->size == layout_size(layout, digit->level);
    return is_last ? index : ptx_rem(l->p, index, imm(digit->size));
}

Operand lane_bit(Lowering *l, int bit)
{
    return ptx_rem(l->p, ptx_div(l->p, l->role.lane, imm(1 << bit)), imm(2));
}

Operand thread_position(Lowering *l, const Layout *layout, int axis, unsigned levels)
{
    Operand position = imm(0);
    int most = 0;
    EACH_DIGIT(digit, layout)
        if (digit->axis == axis && levels >> digit->level & 1) {
            position = ptx_mad(l->p, digit_value(l, layout, digit), imm(digit->stride), position);
            most += (digit->size - 1) * digit->stride;
        }
    ptx_set_most(l->p, position, most);
    return position;
}

Operand thread_index(Lowering *l, const Layout *layout, unsigned axes, unsigned levels, int *count)
{
    Operand index = imm(0);
    *count = 1;
    EACH_DIGIT(digit, layout)
        if (digit->axis != COPY && axes >> digit->axis & 1 && levels >> digit->level & 1) {
            index = ptx_mad(l->p, digit_value(l, layout, digit), imm(*count), index);
            *count *= digit->size;
        }
    return index;
}

Operand is_first_copy(Lowering *l, const Layout *layout)
{
    Operand copy = imm(0);
    EACH_DIGIT(digit, layout)
        if (digit->axis == COPY && digit->level != LEVEL_BLOCK)
            copy = ptx_or(l->p, copy, digit_value(l, layout, digit));
    return ptx_equal(l->p, copy, imm(0));
}

Operand is_owner(Lowering *l, const Layout *layout)
{
    Operand first = is_first_copy(l, layout);
    return layout_is_split(layout) ? first : ptx_and(l->p, first, ptx_equal(l->p, l->rank, imm(0)));
}

Coord coord_at(Lowering *l, Operand base, int offset, int multiple, int reach, int extent)
{
    Coord coord = {base, offset, multiple, truth(offset < extent), imm(0), NULL, 0};
    int room = extent - round_down(offset, power_dividing(extent, multiple));
    if (offset < extent && reach >= room)
        coord.live = ptx_less(l->p, base, imm(room));
    return coord;
}

Coord next_coord(Lowering *l, Coord coord, int extent)
{
    coord.offset++;
    if (!coord.peel && coord.offset % power_dividing(extent, coord.multiple) == 0)
        coord.live = ptx_less(l->p, coord.base, imm(extent - coord.offset));
    return coord;
}

Operand coord_position(Lowering *l, Coord coord)
{
    return ptx_add(l->p, coord.base, imm(coord.offset));
}

Chunk chunk_of(Lowering *l, const Layout *layout, Shape shape)
{
    Chunk chunk = {layout, shape, layout_size(layout, LEVEL_REG), false, first_slot, {0}};
    for (int axis = 0; axis < shape.rank; axis++) {
        Coord *origin = &chunk.origin.at[axis];
        origin->base = thread_position(l, layout, axis, THREAD_LEVELS | 1 << LEVEL_BLOCK);
        origin->multiple = shape.dims[axis] > 1 ? layout_run(layout, axis) : 1;
    }
    EACH_DIGIT(digit, layout)
        if (digit->axis != COPY && digit->level != LEVEL_REG)
            chunk.reach[digit->axis] += (digit->size - 1) * digit->stride;
    return chunk;
}

Chunk edge_of(const Chunk *chunk)
{
    Chunk edge = *chunk;
    edge.edge = true;
    edge.count = chunk->layout->peel ? chunk->layout->peel->edge_slots : 0;
    return edge;
}

Chunk iteration_of(const Chunk *chunk, const Digit *loop, int iteration)
{
    Chunk one = *chunk;
    one.origin.at[loop->axis].iteration = imm(iteration);
    one.origin.at[loop->axis].offset += iteration * loop->stride;
    one.reach[loop->axis] -= (loop->size - 1) * loop->stride;
    return one;
}

Slot chunk_slot_at(Lowering *l, const Chunk *chunk, const int offsets[MAX_RANK])
{
    Slot slot = chunk->origin;
    const Layout *layout = chunk->layout;
    for (int axis = 0; axis < chunk->shape.rank; axis++) {
        Coord *coord = &slot.at[axis];
        coord->offset += offsets[axis];
        if (layout->peel && axis == layout->peel_axis)
            *coord = shifted_coord(l, *coord, layout->peel);
        else
            coord->live = coord_at(l, coord->base, coord->offset, coord->multiple,
                                   chunk->reach[axis], chunk->shape.dims[axis])
                              .live;
    }
    return slot;
}

Slot chunk_slot(Lowering *l, const Chunk *chunk, int reg)
{
    int offsets[MAX_RANK];
    layout_offsets(chunk->layout, chunk->edge ? 0 : reg, offsets);
    Slot slot = chunk_slot_at(l, chunk, offsets);
    if (chunk->edge)
        slot.at[chunk->layout->peel_axis] = edge_coord(l, chunk->layout, reg);
    return slot;
}

Operand slot_live(Lowering *l, const Slot *slot, int rank)
{
    Operand live = truth(true);
    for (int axis = 0; axis < rank; axis++)
        live = ptx_and(l->p, live, slot->at[axis].live);
    return live;
}
