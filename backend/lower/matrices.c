/* Moves a tile in fragments to or from shared memory, 16 lines by 32 bytes at a time. One
 * `ldmatrix` or `stmatrix` takes four matrices of 8 lines by 16 bytes, and lane i gives the address
 * of line i % 8 of matrix i / 8. */
#include "backend/lower/multiply.h"

#include <string.h>

/* Where this lane's line starts, for the four matrices at a corner. */
static Slot line_slot(Lowering *l, const Chunk *chunk, Matrices m, const int corner[MAX_RANK])
{
    Ptx *p = l->p;
    Operand line = ptx_rem(p, l->role.lane, imm(8));
    Operand halves[2] = {ptx_rem(p, ptx_div(p, l->role.lane, imm(8)), imm(2)),
                         ptx_div(p, l->role.lane, imm(16))};
    Slot slot = chunk_slot_at(l, chunk, corner);
    for (int i = 0; i < 2; i++) {
        int axis = i ? m.along : m.across, half = i ? 4 * m.run : 8;
        bool has_lines = i == m.transposed;
        Operand base = ptx_add(p, thread_position(l, chunk->layout, axis, 1 << LEVEL_WARP),
                               ptx_mad(p, halves[i], imm(half), has_lines ? line : imm(0)));
        slot.at[axis] = coord_at(l, base, corner[axis], has_lines ? 1 : half, 0, INT32_MAX);
    }
    return slot;
}

static bool is_corner(Matrices m, const int offsets[MAX_RANK])
{
    return offsets[m.across] % 16 == 0 && offsets[m.along] % (8 * m.run) == 0;
}

/* Of the first element in a thread's word of a matrix. */
static void word_offsets(Matrices m, const int corner[MAX_RANK], int word, int offsets[MAX_RANK])
{
    memcpy(offsets, corner, MAX_RANK * sizeof *offsets);
    offsets[m.across] += word % 2 * 8;
    offsets[m.along] += word / 2 * 4 * m.run;
}

const char *load_mnemonic(bool transposed)
{
    return transposed ? "ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16"
                      : "ldmatrix.sync.aligned.m8n8.x4.shared.b16";
}

void load_matrices(Lowering *l, const Op *op)
{
    const Value *tile = op->results[0];
    Matrices m = place(l->plan, tile)->matrices;
    Chunk chunk = chunk_of(l, layout_of(l, tile), tile->type.shape);
    for (int reg = 0, corner[MAX_RANK], offsets[MAX_RANK]; reg < chunk.count; reg++) {
        layout_offsets(chunk.layout, reg, corner);
        if (!is_corner(m, corner))
            continue;
        Operand words = ptx_regs(l->p, B32, 4);
        PTX(l->p, load_mnemonic(m.transposed), words,
            operand_address(l, op->args[0], line_slot(l, &chunk, m, corner), true));
        for (int word = 0; word < 4; word++) {
            word_offsets(m, corner, word, offsets);
            for (int part = 0; part < m.run; part++, offsets[m.along]++)
                remember_element(
                    l, tile, layout_register(chunk.layout, offsets),
                    vector_element(l->p, tile->type.elem, 4 / m.run, words.items[word], part));
        }
    }
}

void store_matrices(Lowering *l, const Op *op)
{
    const Value *tile = op->args[0], *shared = op->results[0];
    Matrices m = place(l->plan, shared)->matrices;
    Chunk chunk = chunk_of(l, layout_of(l, tile), tile->type.shape);
    for (int reg = 0, corner[MAX_RANK], offsets[MAX_RANK]; reg < chunk.count; reg++) {
        layout_offsets(chunk.layout, reg, corner);
        if (!is_corner(m, corner))
            continue;
        Operand words[4], elements[4];
        for (int word = 0; word < 4; word++) {
            word_offsets(m, corner, word, offsets);
            emit_run(l, tile, chunk_slot_at(l, &chunk, offsets), m.along, m.run, elements);
            words[word] = ptx_in_reg(l->p, pack_word(l->p, 4 / m.run, elements, m.run));
        }
        Slot line = line_slot(l, &chunk, m, corner);
        PTX_IF(l->p, is_first_copy(l, chunk.layout),
               m.transposed ? "stmatrix.sync.aligned.m8n8.x4.trans.shared.b16"
                            : "stmatrix.sync.aligned.m8n8.x4.shared.b16",
               shared_address(l, shared, &line, true), ptx_list(l->p, words, 4));
    }
}
