/* Barriers and waits. Memory ops take effect in program order within a block, though each is spread
 * over its threads; so an op that may meet one since the last barrier gets a barrier first. */
#include "backend/lower/lower.h"

void await_copies(Lowering *l)
{
    if (l->copying)
        ptx_do(l->p, "cp.async.wait_all");
    l->copying = false;
}

void await_cluster(Lowering *l)
{
    if (l->arriving)
        ptx_do(l->p, "barrier.cluster.wait");
    l->arriving = false;
}

void await_all(Lowering *l)
{
    await_copies(l);
    await_cluster(l);
}

/* Among this block's threads. */
void role_barrier(Lowering *l)
{
    await_copies(l);
    PTX(l->p, "bar.sync", imm(l->role.barrier), imm(l->role.warps * WARP_SIZE));
    if (l->plan->config.cluster == 1)
        l->hazards = (Hazards){0};
}

void cluster_barrier(Lowering *l)
{
    ptx_do(l->p, "barrier.cluster.arrive");
    ptx_do(l->p, "barrier.cluster.wait");
}

/* Among all the threads that run one block of the kernel's grid. */
void block_barrier(Lowering *l)
{
    if (l->plan->config.cluster == 1) {
        role_barrier(l);
        return;
    }
    await_all(l);
    cluster_barrier(l);
    l->hazards = (Hazards){0};
}

Operand in_block(Lowering *l, Operand address, Operand rank)
{
    Operand base = PURE_PTX(l->p, B32, "mapa.shared::cluster.u32", address_base(address), rank);
    return ptx_address(l->p, base, address.offset);
}

void claim_buffer(Lowering *l, const Buffer *buffer)
{
    if (buffer && buffer->contended)
        role_barrier(l);
}

void await_mbarrier(Lowering *l, Operand address, Operand parity)
{
    Branch spin = ptx_repeat(l->p);
    Operand done = ptx_reg(l->p, PRED);
    PTX(l->p, "mbarrier.try_wait.parity.shared::cta.b64", done, address, parity);
    ptx_while(l->p, &spin, ptx_not(l->p, done));
}

/* Arrays that may overlap others all count as the last. */
static uint64_t array_bit(const Lowering *l, const Op *op)
{
    if (!op_is(op, READS | WRITES) || access_is_stable(l->plan, op))
        return 0;
    int param = op->access.param;
    return 1ULL << (l->plan->facts->arrays[param].noalias ? param : MAX_PARAMS - 1);
}

void before_access(Lowering *l, const Op *op)
{
    uint64_t conflicts = l->hazards.written | (op_is(op, WRITES) ? l->hazards.read : 0);
    if (conflicts & array_bit(l, op))
        block_barrier(l);
}

void after_access(Lowering *l, const Op *op)
{
    *(op_is(op, WRITES) ? &l->hazards.written : &l->hazards.read) |= array_bit(l, op);
}

/* A loop's first op comes after its last. */
void note_accesses(Lowering *l, const Block *block)
{
    EACH_OP(op, block) {
        after_access(l, op);
        for (int i = 0; i < op->block_count; i++)
            note_accesses(l, op->blocks[i]);
    }
}
