/* Makes a product's result into a left operand of 32 or 8 bits. Four lanes share a row, and each
 * has two columns of every eight; the operand wants one column of every four, or four of every
 * sixteen. Either way a lane has two words that two others want, and wants one from each of two
 * others. It takes two shuffles, if half of the lanes start with their second word. */
#include "backend/lower/lower.h"

#include <string.h>

/* A lane wants the word that its bit `picks` names, from two of the four: those whose bit `picks`
 * is its own other bit. Leaves them in the order of those lanes, but reversed if the word is 1. */
static void trade(Lowering *l, int picks, Operand words[2])
{
    Ptx *p = l->p;
    Operand is_second = ptx_unequal(p, lane_bit(l, !picks), imm(0));
    Operand source = ptx_mad(
        p, lane_bit(l, !picks), imm(1 << picks),
        ptx_mad(p, lane_bit(l, picks), imm(1 << !picks), ptx_and(p, l->role.lane, imm(-4))));
    Operand sent[2];
    for (int i = 0; i < 2; i++)
        sent[i] = ptx_select(p, is_second, words[!i], words[i]);
    for (int i = 0; i < 2; i++)
        words[i] = ptx_shuffle(p, "shfl.sync.idx", sent[i], ptx_xor(p, source, imm(i << !picks)));
}

static Operand element_at(Lowering *l, const Value *tile, const int corner[MAX_RANK], int down,
                          int along)
{
    int n = tile->type.shape.rank - 1, offsets[MAX_RANK];
    memcpy(offsets, corner, sizeof offsets);
    offsets[n - 1] += down;
    offsets[n] += along;
    Chunk chunk = chunk_of(l, layout_of(l, tile), tile->type.shape);
    Slot slot = chunk_slot_at(l, &chunk, offsets);
    return ptx_in_reg(l->p, emit(l, tile, &slot));
}

/* Eight columns of one row. */
static void regroup_words(Lowering *l, const Op *op, int corner[MAX_RANK])
{
    const Value *result = op->results[0];
    Operand words[2], is_reversed = ptx_unequal(l->p, lane_bit(l, 0), imm(0));
    for (int i = 0; i < 2; i++)
        words[i] = element_at(l, op->args[0], corner, 0, i);
    trade(l, 0, words);
    for (int i = 0; i < 2; i++, corner[result->type.shape.rank - 1] += 4)
        remember_element(l, result, layout_register(layout_of(l, result), corner),
                         ptx_select(l->p, is_reversed, words[!i], words[i]));
}

/* Sixteen columns of two rows. A word that is traded has two columns of each. */
static void regroup_bytes(Lowering *l, const Op *op, int corner[MAX_RANK])
{
    Ptx *p = l->p;
    const Value *result = op->results[0];
    Operand words[2], bytes[4], is_reversed = ptx_unequal(p, lane_bit(l, 1), imm(0));
    for (int i = 0; i < 2; i++) {
        for (int part = 0; part < 4; part++)
            bytes[part] = element_at(l, op->args[0], corner, part / 2 * 8, 8 * i + part % 2);
        words[i] = pack_word(p, 1, bytes, 4);
    }
    trade(l, 1, words);
    for (int row = 0; row < 2; row++, corner[result->type.shape.rank - 2] += 8) {
        Operand order =
            ptx_select(p, is_reversed, imm(0x1054 + row * 0x2222), imm(0x5410 + row * 0x2222));
        Operand word = PURE_PTX(p, B32, "prmt.b32", words[0], words[1], order);
        int first = layout_register(layout_of(l, result), corner);
        for (word.part = 0; word.part < 4; word.part++)
            remember_element(l, result, first + word.part, word);
    }
}

void regroup_fragments(Lowering *l, const Op *op)
{
    const Value *result = op->results[0];
    const Layout *layout = layout_of(l, result);
    int n = result->type.shape.rank - 1, corner[MAX_RANK];
    bool is_wide = elem_size(result->type.elem) == 4;
    for (int reg = 0; reg < layout_size(layout, LEVEL_REG); reg++) {
        layout_offsets(layout, reg, corner);
        if (is_wide && corner[n] % 8 == 0)
            regroup_words(l, op, corner);
        else if (!is_wide && corner[n] % 16 == 0 && corner[n - 1] % 16 == 0)
            regroup_bytes(l, op, corner);
    }
}
