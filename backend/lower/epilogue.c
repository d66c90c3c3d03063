/* Stores a 16-bit accumulator. In its fragments a row is 4 bytes a lane, which wastes half of every
 * sector. So each warp turns a patch of them round in a buffer of its own, and stores it 16 bytes a
 * lane. No other warp is involved, so there is no barrier. If the product's operands were swapped,
 * the fragments' rows are the tile's columns, and stmatrix transposes them. */
#include "backend/lower/lower.h"

#include <string.h>

enum { SIDE = 16, VECTOR = 8 }; /* in elements: of what one stmatrix stores, and of 16 bytes */

typedef struct {
    int down, along; /* the tile's axes along which the fragments' rows and columns are counted */
    int length;      /* of a patch along the second; it has SIDE along the first */
    bool is_turned;
    int rows, vectors; /* of a patch, as the array has it */
} Patch;

/* The swizzle keeps any 8 rows in different banks. */
static Operand buffer_address(Lowering *l, const Patch *patch, Operand row, Operand vector)
{
    Ptx *p = l->p;
    Operand phase = ptx_rem(p, ptx_div(p, row, imm(8 / patch->vectors)), imm(patch->vectors));
    Operand buffer = ptx_mad(p, l->role.warp, imm(EPILOGUE_BYTES), l->shared);
    Operand address = ptx_mad(p, ptx_xor(p, vector, phase), imm(VECTOR_BYTES),
                              ptx_mad(p, row, imm(patch->vectors * VECTOR_BYTES), buffer));
    return ptx_address(p, address, l->plan->epilogue->offset);
}

static void fill_buffer(Lowering *l, const Value *tile, const Patch *patch,
                        const int corner[MAX_RANK])
{
    Ptx *p = l->p;
    Operand lane = l->role.lane, half = ptx_div(p, lane, imm(SIDE));
    int offsets[MAX_RANK];
    memcpy(offsets, corner, sizeof offsets);
    for (int at = 0; at < patch->length; at += SIDE, offsets[patch->along] += SIDE) {
        Operand words = fragment_words(l, tile, offsets, patch->along);
        if (patch->is_turned) {
            Operand row = ptx_mad(p, half, imm(8), ptx_rem(p, lane, imm(8)));
            Operand vector = ptx_rem(p, ptx_div(p, lane, imm(8)), imm(2));
            Operand first = buffer_address(l, patch, row, vector);
            PTX(p, "stmatrix.sync.aligned.m8n8.x4.trans.shared.b16",
                ptx_address(p, address_base(first), first.offset + at * 2 * VECTOR_BYTES), words);
        } else {
            Operand vector = ptx_add(p, half, imm(at / VECTOR));
            PTX(p, "stmatrix.sync.aligned.m8n8.x4.shared.b16",
                buffer_address(l, patch, ptx_rem(p, lane, imm(SIDE)), vector), words);
        }
    }
}

/* Where a warp's part of an axis starts, at most. */
static int warp_reach(const Chunk *chunk, const Patch *patch, int axis)
{
    return chunk->reach[axis] - (axis == patch->along ? 6 : 7);
}

static void empty_buffer(Lowering *l, const Op *op, const Chunk *chunk, const Patch *patch,
                         const int corner[MAX_RANK])
{
    Ptx *p = l->p;
    int n = chunk->shape.rank - 1, m = n - 1, together = WARP_SIZE / patch->vectors;
    Operand row = ptx_div(p, l->role.lane, imm(patch->vectors)),
            vector = ptx_rem(p, l->role.lane, imm(patch->vectors));
    Operand top = ptx_add(p, thread_position(l, chunk->layout, m, 1 << LEVEL_WARP), row);
    Operand left =
        ptx_mad(p, vector, imm(VECTOR), thread_position(l, chunk->layout, n, 1 << LEVEL_WARP));
    Slot slot = chunk_slot_at(l, chunk, corner);
    slot.at[n] =
        coord_at(l, left, corner[n], VECTOR,
                 warp_reach(chunk, patch, n) + (patch->vectors - 1) * VECTOR, chunk->shape.dims[n]);
    for (int down = 0; down < patch->rows; down += together) {
        slot.at[m] = coord_at(l, top, corner[m] + down, 1,
                              warp_reach(chunk, patch, m) + together - 1, chunk->shape.dims[m]);
        Operand words = ptx_regs(p, B32, 4);
        PTX(p, "ld.shared.v4.b32", words,
            buffer_address(l, patch, ptx_add(p, row, imm(down)), vector));
        PTX_IF(p, ptx_and(p, is_owner(l, chunk->layout), access_active(l, op, &slot)),
               "st.global.v4.b32", access_address(l, op, &slot), words);
    }
}

static Patch patch_of(const Chunk *chunk)
{
    int n = chunk->shape.rank - 1, along = layout_lane_axis(chunk->layout);
    int length = VECTOR * power_dividing(fragment_pieces(chunk->layout, chunk->shape.rank), 8);
    return along == n ? (Patch){n - 1, n, length, false, SIDE, length / VECTOR}
                      : (Patch){n, n - 1, length, true, length, SIDE / VECTOR};
}

void store_fragments(Lowering *l, const Op *op)
{
    const Value *tile = op->args[ARG_VALUE];
    Chunk chunk = chunk_of(l, layout_of(l, tile), tile->type.shape);
    Patch patch = patch_of(&chunk);
    for (int reg = 0, corner[MAX_RANK]; reg < chunk.count; reg++) {
        layout_offsets(chunk.layout, reg, corner);
        if (corner[patch.along] % patch.length || corner[patch.down] % SIDE)
            continue;
        fill_buffer(l, tile, &patch, corner);
        PTX(l->p, "bar.warp.sync", imm(ALL_LANES));
        empty_buffer(l, op, &chunk, &patch, corner);
        PTX(l->p, "bar.warp.sync", imm(ALL_LANES));
    }
}
