/* Walks the function, once for each team, and hands every op to the file that lowers it. */
#include "backend/lower/lower.h"

#include <string.h>

const char *parameter_name(Lowering *l, Recipe recipe)
{
    for (int i = 0; i < l->recipes.count; i++)
        if (memcmp(&l->recipes.items[i], &recipe, sizeof recipe) == 0)
            return l->param_names.items[i];
    PUSH(l->c, l->param_names, format_string(l->c, "p%d", l->recipes.count));
    PUSH(l->c, l->recipes, recipe);
    return l->param_names.items[l->recipes.count - 1];
}

Operand parameter(Lowering *l, Recipe recipe, PtxType type)
{
    Operand name = {.kind = OPERAND_SYMBOL, .name = parameter_name(l, recipe)};
    return PURE_PTX(l->p, type, type == B64 ? "ld.param.b64" : "ld.param.b32", name);
}

static void mark_line(Lowering *l, Loc loc)
{
    if (!l->options->lineinfo || !loc.source ||
        (loc.source == l->line.source && loc.begin == l->line.begin))
        return;
    l->line = loc;
    ptx_line(l->p, format_string(l->c, ".loc %d %d %d", loc.source->index + 1, loc_line(loc),
                                 loc_column(loc)));
}

/* Values that are not worked out at their uses are worked out here. */
static void lower_value(Lowering *l, const Op *op)
{
    const Value *value = op->results[0];
    const Placement *at = place(l->plan, value);
    if (op->code == OP_CONST ||
        (at->storage != STORAGE_REGISTERS && at->storage != STORAGE_PRIVATE) ||
        (l->producing && !is_uniform(value)))
        return;
    claim_buffer(l, at->buffer);
    if (op->code == OP_LOAD && is_copied(l->plan, op))
        copy_to_private(l, op);
    else
        materialize(l, value, value);
}

static void (*const lowerings[OP_COUNT])(Lowering *, const Op *) = {
    [OP_STORE] = lower_store,      [OP_ATOMIC] = lower_atomic,
    [OP_ASYNC_LOAD] = lower_fetch, [OP_TO_SHARED] = lower_to_shared,
    [OP_REDUCE] = lower_reduce,    [OP_SCAN] = lower_scan,
    [OP_MMA] = lower_mma,          [OP_IF] = lower_if,
    [OP_FOR] = lower_loop,         [OP_WHILE] = lower_loop,
    [OP_ASSERT] = lower_assert,    [OP_PRINT] = lower_print,
};

static bool producer_runs(const Plan *plan, const Op *op)
{
    for (int i = 0; i < op->result_count; i++)
        if (place(plan, op->results[i])->produced)
            return true;
    for (int i = 0; i < plan->rings.count; i++)
        if (ancestor_in(op->parent, plan->rings.items[i]->op) == op)
            return true;
    return false;
}

static void lower_ops(Lowering *l, const Op *first, const Op *end)
{
    for (const Op *op = first; op != end; op = op->next) {
        if (l->producing ? producer_runs(l->plan, op) : !is_dead(l->plan, op)) {
            mark_line(l, op->loc);
            before_access(l, op);
            (lowerings[op->code] ? lowerings[op->code] : lower_value)(l, op);
            after_access(l, op);
        }
        release_rings(l, op);
    }
}

/* All but the yield, which belongs to the block's owner. */
void lower_block(Lowering *l, const Block *block)
{
    lower_ops(l, block->first, block->last);
}

static Operand special(Lowering *l, const char *name)
{
    return PURE_PTX(l->p, B32, "mov.u32", named(name));
}

static void run_role(Lowering *l)
{
    const Block *body = l->plan->f->body;
    start_rings(l);
    if (!l->plan->resident) {
        lower_block(l, body);
        await_all(l);
        return;
    }
    /* The grid comes first, since a pair may have no work for its second block. */
    const Op *work = body->first;
    for (int axis = 0; axis < 3; axis++) {
        const Op *op = l->plan->f->grid[axis]->op;
        work = op->code != OP_CONST && op->position >= work->position ? op->next : work;
    }
    lower_ops(l, body->first, work);
    Operand first = l->block;
    Branch has_work = ptx_if(l->p, l->plan->paired ? is_in_grid(l, first) : truth(true));
    l->block = ptx_variable(l->p, first);
    note_accesses(l, body);
    Branch turns = ptx_repeat(l->p);
    lower_ops(l, work, body->last);
    await_all(l);
    ptx_while(l->p, &turns, next_block(l, l->block));
    ptx_end_if(l->p, &has_work);
    l->block = first;
}

static void move_registers(Lowering *l)
{
    if (!l->plan->producer_registers)
        return;
    if (l->producing)
        PTX(l->p, "setmaxnreg.dec.sync.aligned.u32", imm(l->plan->producer_registers));
    else
        PTX(l->p, "setmaxnreg.inc.sync.aligned.u32", imm(l->plan->registers));
}

static void run_producer(Lowering *l)
{
    Ptx *p = l->p;
    Role *team = &l->role;
    l->producing = true;
    l->lowered = NEW_ARRAY(l->c, Lowered, l->plan->f->value_count);
    team->warps = l->plan->producer_warps;
    team->warp = ptx_sub(p, team->warp, imm(l->plan->warps));
    team->thread = ptx_sub(p, team->thread, imm(l->plan->warps * WARP_SIZE));
    move_registers(l);
    if (l->plan->copies_vectors) {
        run_role(l);
        ptx_do(p, "cp.async.wait_all");
        return;
    }
    /* One thread drives TMA. It is elected so that ptxas knows that it is alone. */
    Branch first_warp = ptx_if(p, ptx_equal(p, team->warp, imm(0)));
    Operand elected = ptx_reg(p, PRED);
    ptx_append(p, truth(true), "elect.sync", " _|", OPERANDS(elected, imm(ALL_LANES)));
    Branch one = ptx_if(p, elected);
    team->thread = imm(0);
    run_role(l);
    ptx_end_if(p, &one);
    ptx_end_if(p, &first_warp);
}

void lower_function(Lowering *l)
{
    Ptx *p = l->p;
    const Plan *plan = l->plan;
    bool clustered = plan->config.cluster > 1;
    Operand thread = special(l, "%tid.x"), warp = ptx_div(p, thread, imm(WARP_SIZE));
    /* The shuffle tells ptxas that a warp's lanes agree, so it can use uniform registers. */
    if (plan->has_products)
        warp = ptx_shuffle(p, "shfl.sync.idx", warp, imm(0));
    l->role = (Role){plan->warps, plan->rings.count > 0, thread, ptx_rem(p, thread, imm(WARP_SIZE)),
                     warp};
    l->lowered = NEW_ARRAY(l->c, Lowered, plan->f->value_count);
    l->shared = special(l, SHARED_MEMORY);
    l->rank = clustered ? special(l, "%cluster_ctarank") : imm(0);
    /* Not %clusterid, which ptxas works out in f32. */
    l->block = ptx_div(p, special(l, "%ctaid.x"), imm(plan->config.cluster));
    open_cluster_buffers(l);
    if (!plan->rings.count) {
        run_role(l);
        return;
    }

    open_rings(l);
    Branch role = ptx_if(p, ptx_less(p, warp, imm(plan->warps)));
    move_registers(l);
    run_role(l);
    ptx_else(p, &role);
    run_producer(l);
    ptx_end_if(p, &role);
    /* No block may leave while its partner can still arrive on its barriers. */
    if (plan->paired)
        cluster_barrier(l);
}
