/* Matrix products by warps: `ldmatrix` brings fragments from shared memory, and `mma.sync`
 * multiplies 16 x 8 pieces. Every target has these. */
#include "backend/lower/multiply.h"
#include "backend/lower/narrow.h"

/* Four 8 x 8 matrices of 16-bit cells: 16 of the operand's rows or columns, by one step of K. Lane
 * i gives the address of line i % 8 of matrix i / 8. A's come in the order that its fragment has;
 * B's as two fragments. */
static Operand load_fragments(Lowering *l, const Multiply *x, int which, const int corner[MAX_RANK],
                              int k)
{
    Ptx *p = l->p;
    const Value *operand = x->op->args[which];
    int outer = which == 0 ? x->m : x->n, inner = which == 0 ? x->n : x->m;
    int half_step = product_depth(operand->type.elem) / 2;
    bool along_k = false;
    operand_tiling(l, x, which, &along_k);

    Operand line = ptx_rem(p, l->role.lane, imm(8));
    Operand halves[2] = {ptx_rem(p, ptx_div(p, l->role.lane, imm(8)), imm(2)),
                         ptx_div(p, l->role.lane, imm(16))};
    Operand across = thread_position(l, x->chunk.layout, outer, 1 << LEVEL_WARP);
    across = ptx_add(p, across, ptx_mad(p, halves[which], imm(8), along_k ? line : imm(0)));
    Operand deep = ptx_mad(p, halves[1 - which], imm(half_step), along_k ? imm(0) : line);

    Slot slot = chunk_slot_at(l, &x->chunk, corner);
    int reach = round_down(x->chunk.reach[outer], 8) + (along_k ? 15 : 8);
    slot.at[outer] =
        coord_at(l, across, corner[outer], along_k ? 1 : 8, reach, x->chunk.shape.dims[outer]);
    slot.at[inner] =
        coord_at(l, deep, k, along_k ? half_step : 1, 0, operand->type.shape.dims[inner]);
    Operand regs = ptx_regs(p, B32, 4);
    PTX(p, load_mnemonic(!along_k), regs, operand_address(l, operand, slot, true));
    return regs;
}

/* The two words of a 16 x 8 piece of a B that is in registers. */
static Operand right_fragment(Lowering *l, const Multiply *x, int column, int k)
{
    const Value *right = x->op->args[1];
    Chunk chunk = chunk_of(l, layout_of(l, right), right->type.shape);
    Operand words[2], pair[2];
    for (int i = 0; i < 2; i++) {
        emit_run(l, right, chunk_slot_at(l, &chunk, (int[MAX_RANK]){k + 8 * i, column}), 0, 2,
                 pair);
        words[i] = pack_word(l->p, 2, pair, 2);
    }
    return ptx_list(l->p, words, 2);
}

/* 8-bit floats become two products in f16, each of half their words. Any order of K will do as long
 * as A and B agree. */
static void multiply_widened(Lowering *l, const Multiply *x, Operand acc, Operand a,
                             const Operand *b)
{
    Ptx *p = l->p;
    for (int word = 0; word < 2; word++) {
        Operand left[4], right[2];
        for (int i = 0; i < 4; i++)
            left[i] =
                widen_fp8_pair(p, x->op->args[0]->type.elem, a.items[2 * word + i % 2], i / 2);
        for (int i = 0; i < 2; i++)
            right[i] = widen_fp8_pair(p, x->op->args[1]->type.elem, b[word], i);
        PTX(p, "mma.sync.aligned.m16n8k16.row.col.f32.f16.f16.f32", acc, ptx_list(p, left, 4),
            ptx_list(p, right, 2), acc);
    }
}

static void multiply_piece(Lowering *l, const Multiply *x, const char *mnemonic,
                           const int corner[MAX_RANK], Operand a, const Operand *b)
{
    Ptx *p = l->p;
    Elem elem = x->op->args[0]->type.elem;
    int regs[4];
    Operand piece[4];
    piece_registers(x, corner, regs);
    for (int i = 0; i < 4; i++)
        piece[i] = x->acc[regs[i]];
    Operand acc = ptx_list(p, piece, 4);
    if (x->product->promoted) {
        Operand sums = ptx_regs(p, B32, 4), zero = ptx_in_reg(p, imm(0));
        PTX(p, mnemonic, sums, a, ptx_list(p, b, 2),
            ptx_list(p, OPERANDS(zero, zero, zero, zero), 4));
        for (int i = 0; i < 4; i++)
            PTX(p, "add.rn.f32", piece[i], piece[i], sums.items[i]);
    } else if (elem_is_float(elem) && elem_size(elem) == 1 &&
               !target_has(l->plan, HAS_FP8_PRODUCTS)) {
        multiply_widened(l, x, acc, a, b);
    } else {
        PTX(p, mnemonic, acc, a, ptx_list(p, b, 2), acc);
    }
}

/* One step of K for one batch, whose offsets are in `corner`. */
static void multiply_step(Lowering *l, const Multiply *x, const char *mnemonic,
                          int corner[MAX_RANK], int k)
{
    const Layout *layout = x->chunk.layout;
    int down = layout_span(layout, LEVEL_REG, x->m) / 2,
        across = layout_span(layout, LEVEL_REG, x->n) / 2;
    int row_step = 16 * x->product->grid.rows;
    Operand *a = NEW_ARRAY(l->c, Operand, down), b = {0};
    for (int i = 0; i < down; i++) {
        corner[x->m] = i * row_step;
        corner[x->n] = k;
        a[i] = is_distributed(l->plan, x->op->args[0])
                   ? fragment_words(l, x->op->args[0], corner, x->n)
                   : load_fragments(l, x, 0, corner, k);
    }
    for (int j = 0; j < across; j++) {
        corner[x->n] = 8 * j;
        bool is_held = is_distributed(l->plan, x->op->args[1]);
        if (is_held || j % 2 == 0)
            b = is_held ? right_fragment(l, x, 8 * j, k) : load_fragments(l, x, 1, corner, k);
        for (int i = 0; i < down; i++) {
            corner[x->m] = i * row_step;
            multiply_piece(l, x, mnemonic, corner, a[i], b.items + (j % 2 && !is_held ? 2 : 0));
        }
    }
}

void multiply_by_warps(Lowering *l, Multiply *x)
{
    Type a = x->op->args[0]->type, b = x->op->args[1]->type;
    const char *acc = elem_is_float(a.elem) ? "f32" : "s32";
    int step = product_depth(a.elem);
    const char *mnemonic =
        format_string(l->c, "mma.sync.aligned.m16n8k%d.row.col.%s.%s.%s.%s", step, acc,
                      operand_type(a.elem), operand_type(b.elem), acc);
    for (int reg = 0; reg < x->chunk.count; reg++) {
        int corner[MAX_RANK];
        layout_offsets(x->chunk.layout, reg, corner);
        bool starts_batch = corner[x->m] == 0 && corner[x->n] == 0;
        for (int k = 0; starts_batch && k < a.shape.dims[x->n]; k += step) {
            if (x->product->sync_period && k && k % (x->product->sync_period * step) == 0)
                PTX(l->p, "bar.warp.sync", imm(ALL_LANES));
            multiply_step(l, x, mnemonic, corner, k);
        }
    }
}
