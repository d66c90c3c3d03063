/* Stores a 16-bit accumulator. In its fragments a row is 4 bytes a lane, which wastes half of every
 * sector. So each warp turns 16 rows at a time round in a buffer of its own, and stores them 16
 * bytes a lane. No other warp is involved, so there is no barrier. */
#include "backend/lower/lower.h"

enum { ROW_BYTES = 128, ROWS = 16 };

static Operand buffer_address(Lowering *l, Operand row, Operand vector)
{
    Ptx *p = l->p;
    Operand swizzled = ptx_xor(p, vector, ptx_rem(p, row, imm(8)));
    Operand buffer = ptx_mad(p, l->role.warp, imm(EPILOGUE_BYTES), l->shared);
    Operand address =
        ptx_mad(p, swizzled, imm(VECTOR_BYTES), ptx_mad(p, row, imm(ROW_BYTES), buffer));
    return ptx_address(p, address, l->plan->epilogue->offset);
}

static void fill_buffer(Lowering *l, const Value *tile, const int corner[MAX_RANK], int columns)
{
    Ptx *p = l->p;
    int n = tile->type.shape.rank - 1, offsets[MAX_RANK];
    Operand row = ptx_rem(p, l->role.lane, imm(ROWS)), half = ptx_div(p, l->role.lane, imm(ROWS));
    for (int column = 0; column < columns; column += 16) {
        for (int axis = 0; axis <= n; axis++)
            offsets[axis] = corner[axis] + (axis == n ? column : 0);
        Operand words = fragment_words(l, tile, offsets);
        PTX(p, "stmatrix.sync.aligned.m8n8.x4.shared.b16",
            buffer_address(l, row, ptx_add(p, half, imm(column / 8))), words);
    }
}

static void empty_buffer(Lowering *l, const Op *op, const Chunk *chunk, const int corner[MAX_RANK],
                         int columns)
{
    Ptx *p = l->p;
    int n = chunk->shape.rank - 1, m = n - 1, vectors = columns / 8;
    Operand row = ptx_div(p, l->role.lane, imm(vectors)),
            vector = ptx_rem(p, l->role.lane, imm(vectors));
    Operand top = ptx_add(p, thread_position(l, chunk->layout, m, 1 << LEVEL_WARP), row);
    Operand left =
        ptx_mad(p, vector, imm(8), thread_position(l, chunk->layout, n, 1 << LEVEL_WARP));
    Slot slot = chunk_slot_at(l, chunk, corner);
    slot.at[n] =
        coord_at(l, left, corner[n], 8, chunk->reach[n] - 6 + columns - 8, chunk->shape.dims[n]);
    for (int down = 0; down < ROWS; down += WARP_SIZE / vectors) {
        slot.at[m] = coord_at(l, top, corner[m] + down, 1,
                              chunk->reach[m] - 7 + WARP_SIZE / vectors - 1, chunk->shape.dims[m]);
        Operand words = ptx_regs(p, B32, 4);
        PTX(p, "ld.shared.v4.b32", words, buffer_address(l, ptx_add(p, row, imm(down)), vector));
        PTX_IF(p, ptx_and(p, is_owner(l, chunk->layout), access_active(l, op, &slot)),
               "st.global.v4.b32", access_address(l, op, &slot), words);
    }
}

void store_fragments(Lowering *l, const Op *op)
{
    const Value *tile = op->args[ARG_VALUE];
    Chunk chunk = chunk_of(l, layout_of(l, tile), tile->type.shape);
    int n = chunk.shape.rank - 1, corner[MAX_RANK];
    int columns = 8 * power_dividing(fragment_pieces(chunk.layout, chunk.shape.rank), 8);
    for (int reg = 0; reg < chunk.count; reg++) {
        layout_offsets(chunk.layout, reg, corner);
        if (corner[n] % columns || corner[n - 1] % ROWS)
            continue;
        fill_buffer(l, tile, corner, columns);
        PTX(l->p, "bar.warp.sync", imm(ALL_LANES));
        empty_buffer(l, op, &chunk, corner, columns);
        PTX(l->p, "bar.warp.sync", imm(ALL_LANES));
    }
}
