/* The blocks of a cluster send each other their parts of a reduction or a scan.
 *
 * The op's cluster_buffer is two mbarriers and two sets of cells, used in turn. A block cannot be
 * two uses ahead of another, since it needs that one's part of the use between. */
#include "backend/lower/partial.h"

/* Of the threads that share a line, the j-th sends to block j. Returns the bytes that each gets. */
static int send_parts(Lowering *l, const Op *op, const Partial *own, int lines, Cell buffer,
                      Operand barrier)
{
    Ptx *p = l->p;
    const Layout *layout = layout_of(l, op->args[0]);
    int blocks = l->plan->config.cluster, senders = 0, cells = 0;
    Operand sender = thread_index(l, layout, 1U << op->axis, THREAD_LEVELS, &senders);
    Operand *planes = NEW_ARRAY(l->c, Operand, op->arg_count + 1);
    for (int first = 0; first < blocks; first += senders) {
        Operand to = ptx_add(p, sender, imm(first));
        Branch sends =
            ptx_if(p, ptx_and(p, is_first_copy(l, layout), ptx_less(p, to, imm(blocks))));
        for (int line = 0; line < lines; line++) {
            Cell cell = line_cell(l, op, buffer, line, lines, blocks);
            cell.index = ptx_add(p, cell.index, l->rank);
            int count = partial_planes(l, op, own[line], planes);
            cells += first ? 0 : count * cell.count / lines;
            for (int i = 0; i < count; i++)
                ptx_append(p, truth(true),
                           "st.async.weak.shared::cluster.mbarrier::complete_tx::bytes",
                           vector_suffix(cell_size(op), 1),
                           OPERANDS(in_block(l, cell_address(l, op, cell, i), to), planes[i],
                                    in_block(l, barrier, to)));
        }
        ptx_end_if(p, &sends);
    }
    return cells * cell_size(op);
}

Partial **swap_with_blocks(Lowering *l, const Op *op, const Partial *own, int count)
{
    Ptx *p = l->p;
    const Buffer *cluster_buffer = place(l->plan, op->results[0])->cluster_buffer;
    int blocks = l->plan->config.cluster;
    Operand counter = *lowered_of(l, op->results[0])->uses, use = ptx_variable(p, counter);
    Operand side = ptx_rem(p, use, imm(2));
    Operand barrier =
        ptx_address(p, ptx_mad(p, side, imm(MBARRIER_BYTES), l->shared), cluster_buffer->offset);
    Cell buffer = {.base =
                       ptx_mad(p, side, imm(cluster_buffer->size / 2 - MBARRIER_BYTES), l->shared),
                   .offset = cluster_buffer->offset + 2 * MBARRIER_BYTES};
    if (layout_span(layout_of(l, op->args[0]), LEVEL_WARP, op->axis) == 1)
        role_barrier(l);
    int bytes = send_parts(l, op, own, count, buffer, barrier);
    PTX_IF(p, ptx_equal(p, l->role.thread, imm(0)), "mbarrier.arrive.expect_tx.shared::cta.b64",
           named("_"), barrier, imm(bytes));
    await_mbarrier(l, barrier, ptx_rem(p, ptx_div(p, use, imm(2)), imm(2)));
    ptx_move(p, counter, ptx_add(p, use, imm(1)));
    Partial **parts = NEW_ARRAY(l->c, Partial *, count);
    for (int i = 0; i < count; i++)
        parts[i] = read_partials(l, op, line_cell(l, op, buffer, i, count, blocks), blocks, own[i]);
    return parts;
}

void lower_cluster_init(Lowering *l, const Op *init)
{
    (void)init;
    Ptx *p = l->p;
    EACH_PLANNED(op, l->plan) {
        const Buffer *cluster_buffer = cluster_buffer_of(l->plan, op);
        if (!cluster_buffer)
            continue;
        Operand *uses = lowered_of(l, op->results[0])->uses = NEW(l->c, Operand);
        *uses = ptx_variable(p, imm(0));
        for (int side = 0; side < 2; side++)
            PTX_IF(p, ptx_equal(p, l->role.thread, imm(0)), "mbarrier.init.shared::cta.b64",
                   ptx_address(p, l->shared, cluster_buffer->offset + side * MBARRIER_BYTES),
                   imm(1));
    }
    ptx_do(p, "fence.mbarrier_init.release.cluster");
    ptx_do(p, "barrier.cluster.arrive.relaxed");
}
