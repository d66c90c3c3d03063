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

static bool is_fp8(Elem elem)
{
    return elem_is_float(elem) && elem_size(elem) == 1;
}

static bool takes_scales(const Lowering *l, const Multiply *x)
{
    return has_group_scales(x->op) ||
           (is_fp8(x->op->args[0]->type.elem) && target_has(l->plan, HAS_BLOCK_SCALES));
}

/* How many a row or a column has in one step of K. */
static int scales_in_step(const Multiply *x)
{
    return product_depth(ELEM_U8) * x->op->args[3]->type.shape.dims[x->n] /
           x->op->args[0]->type.shape.dims[x->n];
}

/* The scales of one step, a byte each, for the row or column `below` that of the lane's quad. */
static Operand scale_word(Lowering *l, const Multiply *x, int which, const int corner[MAX_RANK],
                          int k, Operand below)
{
    Ptx *p = l->p;
    int outer = which == 0 ? x->m : x->n, inner = which == 0 ? x->n : x->m;
    int count = scales_in_step(x), reach = round_down(x->chunk.reach[outer], 8) + 15;
    Operand line = ptx_add(p, ptx_div(p, l->role.lane, imm(4)), below), elements[4];
    line = ptx_add(p, thread_position(l, x->chunk.layout, outer, 1 << LEVEL_WARP), line);
    Slot slot = chunk_slot_at(l, &x->chunk, corner);
    slot.at[outer] = coord_at(l, line, corner[outer], 1, reach, x->chunk.shape.dims[outer]);
    slot.at[inner] = first_slot.at[inner];
    slot.at[inner].offset = k / product_depth(ELEM_U8) * count;
    emit_run(l, x->op->args[3 + which], slot, inner, count, elements);
    return ptx_in_reg(p, pack_word(p, 1, elements, count));
}

/* NVFP4's scales have no sign, so each goes to its group's elements. Those in a fragment's first
 * half belong to the first two groups, of which the lane's place in its quad picks one. */
static void move_signs(Lowering *l, const Multiply *x, int which, const int corner[MAX_RANK], int k,
                       Operand *words)
{
    Ptx *p = l->p;
    int lines = which == 0 ? 2 : 1;
    Operand second = ptx_mul(p, lane_bit(l, 1), imm(8));
    for (int i = 0; i < 2 * lines; i++) {
        Operand scales = scale_word(l, x, which, corner, k, imm(i % lines * 8));
        Operand sign =
            PURE_PTX(p, B32, "shr.u32", scales, ptx_add(p, second, imm(i / lines * 16 + 7)));
        words[i] =
            ptx_xor(p, words[i], ptx_mul(p, ptx_and(p, sign, imm(1)), imm((int32_t)0x88888888)));
    }
}

/* With selectors of 0, a quad's first lane gives the scales of its row and its column, and the
 * second those of the row 8 below. A product that has none gets ones. */
static void multiply_scaled(Lowering *l, const Multiply *x, const char *mnemonic,
                            const int corner[MAX_RANK], int k, Operand acc, Operand a,
                            const Operand *b)
{
    enum { E8M0_ONE = 127 };
    Ptx *p = l->p;
    Operand words[2][4] = {{a.items[0], a.items[1], a.items[2], a.items[3]}, {b[0], b[1]}},
            scales[2];
    for (int which = 0; which < 2; which++) {
        Operand below = which == 0 ? ptx_mul(p, lane_bit(l, 0), imm(8)) : imm(0);
        scales[which] = has_group_scales(x->op) ? scale_word(l, x, which, corner, k, below)
                                                : ptx_in_reg(p, imm(E8M0_ONE));
        if (has_group_scales(x->op) && x->op->args[3]->type.elem == ELEM_E4M3) {
            move_signs(l, x, which, corner, k, words[which]);
            scales[which] = ptx_and(p, scales[which], imm(0x7f7f7f7f));
        }
    }
    Operand selectors = named("{0, 0}");
    PTX(p, mnemonic, acc, ptx_list(p, words[0], 4), ptx_list(p, words[1], 2), acc, scales[0],
        selectors, scales[1], selectors);
}

static const char *mnemonic_of(const Lowering *l, const Multiply *x)
{
    Elem a = x->op->args[0]->type.elem, b = x->op->args[1]->type.elem;
    const char *acc = elem_is_float(a) ? "f32" : "s32";
    if (!takes_scales(l, x))
        return format_string(l->c, "mma.sync.aligned.m16n8k%d.row.col.%s.%s.%s.%s",
                             product_depth(a), acc, operand_type(a), operand_type(b), acc);
    if (is_fp8(a))
        return format_string(l->c,
                             "mma.sync.aligned.m16n8k32.row.col.kind::mxf8f6f4.block_scale.scale_"
                             "vec::1X.f32.%s.%s.f32.ue8m0",
                             operand_type(a), operand_type(b));
    return scales_in_step(x) == 2 ? "mma.sync.aligned.m16n8k64.row.col.kind::mxf4.block_scale."
                                    "scale_vec::2X.f32.e2m1.e2m1.f32.ue8m0"
                                  : "mma.sync.aligned.m16n8k64.row.col.kind::mxf4nvf4.block_scale."
                                    "scale_vec::4X.f32.e2m1.e2m1.f32.ue4m3";
}

static void multiply_piece(Lowering *l, const Multiply *x, const char *mnemonic,
                           const int corner[MAX_RANK], int k, Operand a, const Operand *b)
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
    } else if (takes_scales(l, x)) {
        multiply_scaled(l, x, mnemonic, corner, k, acc, a, b);
    } else if (is_fp8(elem) && !target_has(l->plan, HAS_FP8_PRODUCTS)) {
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
            multiply_piece(l, x, mnemonic, corner, k, a[i], b.items + (j % 2 && !is_held ? 2 : 0));
        }
    }
}

void multiply_by_warps(Lowering *l, Multiply *x)
{
    Type a = x->op->args[0]->type;
    int step = product_depth(a.elem);
    const char *mnemonic = mnemonic_of(l, x);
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
