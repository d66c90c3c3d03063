/* Products of f64 on the tensor cores. A register holds one element, so each lane reads its own,
 * from an operand that may lie either way in shared memory.
 *
 * An instruction takes 8 depths, of which a lane has two. It does not matter which, as long as A
 * and B agree. */
#include "backend/lower/multiply.h"

#include <string.h>

enum { PAIR = 2, DEALT = 16 };

/* The depth of a lane's element `i` in the step from `k`. Lane t of four has 2t and 2t + 1 of an A
 * in registers, as of an earlier result. Otherwise each 16 depths are dealt out so that half a warp
 * finds every bank, whether its swizzled rows lie along K or across. */
static Coord depth_of(Lowering *l, const Multiply *x, int k, int i)
{
    Ptx *p = l->p;
    const Value *left = x->op->args[0];
    int depth = left->type.shape.dims[x->n];
    Operand t = ptx_rem(p, l->role.lane, imm(4)), twice = ptx_mul(p, t, imm(PAIR));
    if (depth % DEALT || is_distributed(l->plan, left))
        return coord_at(l, twice, k + i, PAIR, 3 * PAIR, depth);
    Operand ends = ptx_mad(p, lane_bit(l, 1), imm(8), lane_bit(l, 0));
    Operand middle = ptx_xor(p, twice, imm(k % DEALT / 2 + 2L * i));
    return coord_at(l, ptx_add(p, ends, middle), round_down(k, DEALT), 1, DEALT - 1, depth);
}

/* The lane's two elements from `k` on, in the row or the column that `corner` starts. */
static void read_pair(Lowering *l, const Multiply *x, int which, const int corner[MAX_RANK], int k,
                      Operand pair[PAIR])
{
    Ptx *p = l->p;
    const Value *operand = x->op->args[which];
    Slot slot = chunk_slot_at(l, &x->chunk, corner);
    if (which == 1) {
        Operand warp = thread_position(l, x->chunk.layout, x->n, 1 << LEVEL_WARP);
        slot.at[x->n] =
            coord_at(l, ptx_add(p, warp, ptx_div(p, l->role.lane, imm(4))), corner[x->n], 1,
                     x->chunk.reach[x->n] | 7, x->chunk.shape.dims[x->n]);
    }
    int inner = which == 0 ? x->n : x->m, offsets[MAX_RANK];
    memcpy(offsets, corner, sizeof offsets);
    for (int i = 0; i < PAIR; i++) {
        offsets[inner] = k + i;
        if (is_distributed(l->plan, operand))
            slot = slot_in(l, operand, offsets);
        else
            slot.at[inner] = depth_of(l, x, k, i);
        pair[i] = emit(l, operand, &slot);
    }
}

/* `a` has the pairs of the upper 8 rows and of the lower. */
static void multiply_piece(Lowering *l, const Multiply *x, const int corner[MAX_RANK],
                           Operand a[2][PAIR], const Operand b[PAIR])
{
    Ptx *p = l->p;
    int regs[4];
    Operand piece[4];
    piece_registers(x, corner, regs);
    for (int i = 0; i < 4; i++)
        piece[i] = x->acc[regs[i]];
    if (target_has(l->plan, HAS_TALL_F64_MMA)) {
        Operand acc = ptx_list(p, piece, 4);
        PTX(p, "mma.sync.aligned.m16n8k8.row.col.f64.f64.f64.f64", acc,
            ptx_list(p, OPERANDS(a[0][0], a[1][0], a[0][1], a[1][1]), 4), ptx_list(p, b, PAIR),
            acc);
        return;
    }
    for (int k = 0; k < PAIR; k++)
        for (size_t half = 0; half < 2; half++) {
            Operand acc = ptx_list(p, piece + 2 * half, 2);
            PTX(p, "mma.sync.aligned.m8n8k4.row.col.f64.f64.f64.f64", acc,
                ptx_list(p, &a[half][k], 1), ptx_list(p, &b[k], 1), acc);
        }
}

/* Pieces that share a row or a column find the same loads. */
void multiply_doubles(Lowering *l, Multiply *x)
{
    int depth = x->op->args[0]->type.shape.dims[x->n], step = product_depth(ELEM_F64);
    for (int k = 0; k < depth; k += step) {
        if (x->product->sync_period && k)
            PTX(l->p, "bar.warp.sync", imm(ALL_LANES));
        for (int reg = 0; reg < x->chunk.count; reg++) {
            int corner[MAX_RANK];
            layout_offsets(x->chunk.layout, reg, corner);
            if (corner[x->m] % 16 || corner[x->n] % 8)
                continue;
            Operand a[2][PAIR], b[PAIR];
            read_pair(l, x, 1, corner, k, b);
            read_pair(l, x, 0, corner, k, a[0]);
            corner[x->m] += 8;
            read_pair(l, x, 0, corner, k, a[1]);
            corner[x->m] -= 8;
            multiply_piece(l, x, corner, a, b);
        }
    }
}
