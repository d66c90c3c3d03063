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
    Slot slot = chunk_slot_at(l, chunk, corner);
    for (int i = 0; i < 2; i++) {
        int axis = i ? m.along : m.across, half = i ? 4 * m.run : 8;
        bool has_lines = i == m.transposed;
        Operand base =
            ptx_add(p, thread_position(l, chunk->layout, axis, 1 << LEVEL_WARP),
                    ptx_mad(p, lane_bit(l, 3 + i), imm(half), has_lines ? line : imm(0)));
        slot.at[axis] = coord_at(l, base, corner[axis], has_lines ? 1 : half, 0, INT32_MAX);
    }
    return slot;
}

static bool is_corner(const Value *tile, Matrices m, const int offsets[MAX_RANK])
{
    return offsets[m.across] % 16 == 0 && offsets[m.along] * elem_size(tile->type.elem) % 32 == 0;
}

/* Of the first element in a thread's word of a matrix. */
static void word_offsets(const Value *tile, Matrices m, const int corner[MAX_RANK], int word,
                         int offsets[MAX_RANK])
{
    memcpy(offsets, corner, MAX_RANK * sizeof *offsets);
    offsets[m.across] += word % 2 * 8;
    offsets[m.along] += word / 2 * VECTOR_BYTES / elem_size(tile->type.elem);
}

const char *load_mnemonic(bool transposed)
{
    return transposed ? "ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16"
                      : "ldmatrix.sync.aligned.m8n8.x4.shared.b16";
}

/* A word's elements are in runs, which lie as far apart as the four lanes reach. */
static void define_word(Lowering *l, const Value *tile, Matrices m, const int first[MAX_RANK],
                        Operand word)
{
    int size = elem_size(tile->type.elem), offsets[MAX_RANK];
    memcpy(offsets, first, sizeof offsets);
    for (int part = 0; part < 4 / size; part++) {
        offsets[m.along] = first[m.along] + part % m.run + part / m.run * 4 * m.run;
        remember_element(l, tile, layout_register(layout_of(l, tile), offsets),
                         vector_element(l->p, tile->type.elem, size, word, part));
    }
}

/* For bytes that lie across, the four matrices are 32 lines of 16. A lane gets two lines of each,
 * and they are its own run of two, or half of its run of four. The last two lanes take their halves
 * in the other order, so that a matrix's lines are in different banks. */
static Slot byte_line_slot(Lowering *l, const Chunk *chunk, Matrices m, const int corner[MAX_RANK])
{
    Ptx *p = l->p;
    Operand line = l->role.lane;
    if (m.run == 4) {
        Operand half = ptx_xor(p, lane_bit(l, 3), lane_bit(l, 2));
        line = ptx_mad(p, ptx_and(p, line, imm(6)), imm(2), ptx_and(p, line, imm(0x11)));
        line = ptx_mad(p, half, imm(2), line);
    }
    Slot slot = chunk_slot_at(l, chunk, corner);
    for (int i = 0; i < 2; i++) {
        int axis = i ? m.along : m.across;
        Operand base = thread_position(l, chunk->layout, axis, 1 << LEVEL_WARP);
        slot.at[axis] = coord_at(l, i ? ptx_add(p, base, line) : base, corner[axis],
                                 i ? 1 : VECTOR_BYTES, 0, INT32_MAX);
    }
    return slot;
}

/* Row g of the lanes has been given bytes 2g and 2g + 1 of its lines, and wants bytes g and g + 8.
 * It sorts them into two words, and trades those for the two that it wants. */
static void trade_bytes(Lowering *l, Matrices m, const Operand given[2], Operand words[2])
{
    enum { EVEN_BYTES = 0x6420, TO_ODD = 0x1111, TO_OTHER_ORDER = 0x4444 };
    Ptx *p = l->p;
    Operand order = ptx_mad(p, lane_bit(l, 4), imm(TO_ODD), imm(EVEN_BYTES)), got[2];
    order = ptx_xor(p, order, ptx_mul(p, lane_bit(l, 1), imm(m.run == 4 ? TO_OTHER_ORDER : 0)));
    Operand source =
        ptx_mad(p, ptx_div(p, l->role.lane, imm(8)), imm(4), ptx_rem(p, l->role.lane, imm(4)));
    source = ptx_mad(p, lane_bit(l, 2), imm(16), source);
    for (int i = 0; i < 2; i++) {
        Operand sent = PURE_PTX(p, B32, "prmt.b32", given[0], given[1],
                                ptx_xor(p, order, imm(i ? TO_ODD : 0)));
        got[i] = ptx_shuffle(p, "shfl.sync.idx", sent, ptx_xor(p, source, imm(i ? 16 : 0)));
    }
    for (int i = 0; i < 2; i++)
        words[i] = ptx_select(p, ptx_unequal(p, lane_bit(l, 2), imm(0)), got[!i], got[i]);
}

void load_matrices(Lowering *l, const Op *op)
{
    const Value *tile = op->results[0];
    Matrices m = place(l->plan, tile)->matrices;
    Chunk chunk = chunk_of(l, layout_of(l, tile), tile->type.shape);
    bool trades = m.transposed && elem_size(tile->type.elem) == 1;
    for (int reg = 0, corner[MAX_RANK], offsets[MAX_RANK]; reg < chunk.count; reg++) {
        layout_offsets(chunk.layout, reg, corner);
        if (!is_corner(tile, m, corner))
            continue;
        Operand given = ptx_regs(l->p, B32, 4), words[4];
        Slot line = (trades ? byte_line_slot : line_slot)(l, &chunk, m, corner);
        PTX(l->p, load_mnemonic(m.transposed), given, operand_address(l, op->args[0], line, true));
        memcpy(words, given.items, sizeof words);
        for (int word = 0; trades && word < 4; word += 2)
            trade_bytes(l, m, given.items + word, words + word);
        for (int word = 0; word < 4; word++) {
            word_offsets(tile, m, corner, word, offsets);
            define_word(l, tile, m, offsets, words[word]);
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
        if (!is_corner(tile, m, corner))
            continue;
        Operand words[4], elements[4];
        for (int word = 0; word < 4; word++) {
            word_offsets(tile, m, corner, word, offsets);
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
