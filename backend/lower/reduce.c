/* A reduction folds its axis's digits, the cheapest level first: registers and loops in the thread,
 * lanes by shuffles, warps through shared memory, and a cluster's blocks through each other's.
 * Every thread ends with the same bits, so the result is its operand's layout less that axis. */
#include "backend/lower/partial.h"

typedef struct {
    const Op *op;
    const Layout *layout;
    int *order;
    int lines;         /* results a thread */
    Partial *partials; /* one a line */
} Reduction;

/* Whether a conversion's operand can still be had where its result is used. */
static bool is_at_hand(const Plan *plan, const Op *conversion)
{
    Storage storage = place(plan, conversion->results[0])->storage;
    return storage == STORAGE_REMAT ||
           (storage == STORAGE_REGISTERS && is_distributed(plan, conversion->args[0]) &&
            !plan->has_products);
}

/* Widening keeps order, so the extreme of a vector of narrow floats can be found two at a time
 * before it. */
static bool fold_packed(Lowering *l, const Op *op, const Chunk *chunk, int reg, int count,
                        Partial *result)
{
    const Op *widening = defined_by(op->args[0], OP_CONVERT);
    if (op->block_count || (op->combine != OP_MAX && op->combine != OP_MIN) || !widening ||
        !is_at_hand(l->plan, widening) || chunk->edge || count < 4 ||
        count != power_dividing(chunk->shape.dims[op->axis], layout_run(chunk->layout, op->axis)))
        return false;
    Elem from = widening->args[0]->type.elem, half = from == ELEM_BF16 ? ELEM_BF16 : ELEM_F16;
    if (!elem_is_float(from) || elem_size(from) > 2 || op->args[0]->type.elem != ELEM_F32)
        return false;

    Operand x[VECTOR_BYTES];
    Slot slot = chunk_slot(l, chunk, reg);
    emit_run(l, widening->args[0], slot, op->axis, count, x);
    if (is_imm(x[0]))
        return false;
    for (int i = 0; i < count && from != half; i++)
        x[i] = lower_convert(l->p, from, half, ptx_in_reg(l->p, x[i]));
    for (int i = 0; i < count; i += 2)
        x[i / 2] = ptx_in_reg(l->p, pack_word(l->p, 2, x + i, 2));
    for (int words = count / 2; words > 1; words /= 2)
        for (int i = 0; i < words; i += 2)
            x[i / 2] =
                ptx_compute(l->p, B32, 1, op->combine == OP_MAX ? "max.NaN" : "min.NaN",
                            half == ELEM_F16 ? ".f16x2" : ".bf16x2", OPERANDS(x[i], x[i + 1]));
    x[1] = x[0];
    x[1].part = 1;
    *result = no_partial(l, op);
    result->present = slot.at[op->axis].live;
    result->values[0] =
        lower_combine(l->p, op->combine, ELEM_F32, lower_convert(l->p, half, ELEM_F32, x[0]),
                      lower_convert(l->p, half, ELEM_F32, x[1]));
    return true;
}

/* Pairwise, and cut so that the elements of a vector, live or dead together, meet first. */
static Partial fold_slots(Lowering *l, const Op *op, const Chunk *chunk, const int *regs, int count)
{
    if (count == 1) {
        Slot slot = chunk_slot(l, chunk, regs[0]);
        if (is_value(slot.at[op->axis].live, false))
            return no_partial(l, op);
        Partial x = partial_at(l, op, &slot);
        x.present = ptx_and(l->p, x.present, slot.at[op->axis].live);
        return x;
    }
    Partial packed;
    if (fold_packed(l, op, chunk, regs[0], count, &packed))
        return packed;
    int half = 1 << (31 - __builtin_clz(count - 1));
    Partial earlier = fold_slots(l, op, chunk, regs, half);
    return join_partials(l, op, earlier, fold_slots(l, op, chunk, regs + half, count - half));
}

static void fold_thread(Lowering *l, Reduction *r, const Chunk *outer)
{
    static const int edge_order[MAX_EDGE_SLOTS] = {0, 1, 2, 3};
    const Op *op = r->op;
    bool loops = layout_span(r->layout, LEVEL_LOOP, op->axis) > 1;
    for (int line = 0; line < r->lines; line++)
        r->partials[line] = loops ? partial_variable(l, op, no_partial(l, op)) : no_partial(l, op);
    for (Walk w = walk_axes(l, outer, 1U << op->axis, op->args[0]); walk_next(l, &w);)
        for (int line = 0, length = w.chunk.count / r->lines; line < r->lines; line++) {
            const int *regs = w.chunk.edge ? edge_order : r->order + (ptrdiff_t)line * length;
            Partial x =
                join_partials(l, op, r->partials[line], fold_slots(l, op, &w.chunk, regs, length));
            if (loops)
                move_partial(l, op, r->partials[line], x);
            else
                r->partials[line] = x;
        }
    for (int line = 0; line < r->lines; line++) {
        Partial *x = &r->partials[line];
        *x = loops ? partial_variable(l, op, *x) : or_identity(l, op, *x);
    }
}

static void fold_lanes(Lowering *l, Reduction *r, int mask)
{
    const Op *op = r->op;
    for (int line = 0; line < r->lines; line++) {
        Partial mine = r->partials[line];
        Partial other = shuffle_partial(l, op, "shfl.sync.bfly", mine, imm(mask));
        /* A user's function may commute only up to rounding, so both lanes call it alike. */
        Operand first = op->block_count
                            ? ptx_equal(l->p, ptx_and(l->p, l->role.lane, imm(mask)), imm(0))
                            : truth(true);
        r->partials[line] = join_partials(l, op, select_partial(l, op, first, mine, other),
                                          select_partial(l, op, first, other, mine));
    }
}

static Partial fold_partials(Lowering *l, const Op *op, const Partial *partials, int count)
{
    if (count == 1)
        return partials[0];
    Partial earlier = fold_partials(l, op, partials, count / 2);
    return join_partials(l, op, earlier,
                         fold_partials(l, op, partials + count / 2, count - count / 2));
}

/* The first of a line's `parts` cells, one for each warp or block that has a part of it. */
static Cell line_cell(Lowering *l, const Reduction *r, Cell buffer, int line, int parts)
{
    int threads = 0;
    Operand index = thread_index(l, r->layout, ~(1U << r->op->axis), THREAD_LEVELS, &threads);
    return (Cell){buffer.base, ptx_mul(l->p, index, imm(parts)),
                  buffer.offset + line * threads * parts * cell_size(r->op),
                  r->lines * threads * parts};
}

static void gather(Lowering *l, Reduction *r, Cell buffer, int parts)
{
    for (int line = 0; line < r->lines; line++) {
        Cell cell = line_cell(l, r, buffer, line, parts);
        r->partials[line] =
            fold_partials(l, r->op, read_partials(l, r->op, cell, parts, r->partials[line]), parts);
    }
}

static void fold_warps(Lowering *l, Reduction *r, const Buffer *scratch, bool repeats)
{
    Ptx *p = l->p;
    int warps = 0, lanes = 0;
    Operand warp = thread_index(l, r->layout, 1U << r->op->axis, 1 << LEVEL_WARP, &warps);
    Operand lane = thread_index(l, r->layout, 1U << r->op->axis, 1 << LEVEL_LANE, &lanes);
    Operand writes = ptx_and(p, is_first_copy(l, r->layout), ptx_equal(p, lane, imm(0)));
    Cell buffer = {.base = l->shared, .offset = scratch->offset};
    if (scratch->contended || repeats)
        role_barrier(l);
    for (int line = 0; line < r->lines; line++) {
        Cell cell = line_cell(l, r, buffer, line, warps);
        cell.index = ptx_add(p, cell.index, warp);
        write_partial(l, r->op, writes, cell, r->partials[line]);
    }
    role_barrier(l);
    gather(l, r, buffer, warps);
}

/* Of the threads that share a line, the j-th sends to block j. Returns the bytes that each gets. */
static int send_parts(Lowering *l, const Reduction *r, Cell buffer, Operand barrier, int blocks)
{
    Ptx *p = l->p;
    const Op *op = r->op;
    int senders = 0, cells = 0;
    Operand sender = thread_index(l, r->layout, 1U << op->axis, THREAD_LEVELS, &senders);
    Operand *planes = NEW_ARRAY(l->c, Operand, op->arg_count + 1);
    for (int first = 0; first < blocks; first += senders) {
        Operand to = ptx_add(p, sender, imm(first));
        Branch sends =
            ptx_if(p, ptx_and(p, is_first_copy(l, r->layout), ptx_less(p, to, imm(blocks))));
        for (int line = 0; line < r->lines; line++) {
            Cell cell = line_cell(l, r, buffer, line, blocks);
            cell.index = ptx_add(p, cell.index, l->rank);
            int count = partial_planes(l, op, r->partials[line], planes);
            cells += first ? 0 : count * cell.count / r->lines;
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

/* A cluster_buffer is two mbarriers and two sets of cells, used in turn. A block cannot be two uses
 * ahead of another, since it needs that one's part of the use between. */
static void fold_blocks(Lowering *l, Reduction *r, const Buffer *cluster_buffer)
{
    Ptx *p = l->p;
    int blocks = l->plan->config.cluster;
    Operand counter = *lowered_of(l, r->op->results[0])->uses, use = ptx_variable(p, counter);
    Operand side = ptx_rem(p, use, imm(2));
    Operand barrier =
        ptx_address(p, ptx_mad(p, side, imm(MBARRIER_BYTES), l->shared), cluster_buffer->offset);
    Cell buffer = {.base =
                       ptx_mad(p, side, imm(cluster_buffer->size / 2 - MBARRIER_BYTES), l->shared),
                   .offset = cluster_buffer->offset + 2 * MBARRIER_BYTES};
    if (layout_span(r->layout, LEVEL_WARP, r->op->axis) == 1)
        role_barrier(l);
    int bytes = send_parts(l, r, buffer, barrier, blocks);
    PTX_IF(p, ptx_equal(p, l->role.thread, imm(0)), "mbarrier.arrive.expect_tx.shared::cta.b64",
           named("_"), barrier, imm(bytes));
    await_mbarrier(l, barrier, ptx_rem(p, ptx_div(p, use, imm(2)), imm(2)));
    ptx_move(p, counter, ptx_add(p, use, imm(1)));
    gather(l, r, buffer, blocks);
}

void lower_cluster_init(Lowering *l, const Op *init)
{
    (void)init;
    Ptx *p = l->p;
    EACH_PLANNED(op, l->plan) {
        const Buffer *cluster_buffer =
            op->code == OP_REDUCE ? place(l->plan, op->results[0])->cluster_buffer : NULL;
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

static void define_results(Lowering *l, const Reduction *r, const Chunk *chunk)
{
    Operand *elements = NEW_ARRAY(l->c, Operand, r->lines);
    for (int i = 0; i < r->op->result_count; i++) {
        for (int line = 0; line < r->lines; line++)
            elements[line] = r->partials[line].values[i];
        define(l, r->op->results[i], chunk, elements);
    }
}

/* Folds the lines of one iteration of the other axes' loops. */
static void reduce_chunk(Lowering *l, const Op *op, const Chunk *chunk)
{
    const Placement *result = place(l->plan, op->results[0]);
    Reduction r = {.op = op, .layout = chunk->layout};
    r.order = registers_by_line(l, r.layout, op->axis);
    r.lines = layout_size(result->layout, LEVEL_REG);
    r.partials = NEW_ARRAY(l->c, Partial, r.lines);
    fold_thread(l, &r, chunk);
    int mask = 1;
    EACH_DIGIT(digit, r.layout)
        for (int size = 1; digit->level == LEVEL_LANE && size < digit->size; size *= 2, mask *= 2)
            if (digit->axis == op->axis)
                fold_lanes(l, &r, mask);
    if (result->scratch)
        fold_warps(l, &r, result->scratch, layout_is_rolled(result->layout));
    if (result->cluster_buffer)
        fold_blocks(l, &r, result->cluster_buffer);
    define_results(l, &r, chunk);
}

void lower_reduce(Lowering *l, const Op *op)
{
    if (runs_at_uses(l->plan, op))
        return;
    Chunk whole = chunk_of(l, layout_of(l, op->args[0]), op->args[0]->type.shape);
    for (Walk w = walk_axes(l, &whole, ~(1U << op->axis), NULL); walk_next(l, &w);)
        reduce_chunk(l, op, &w.chunk);
}

Operand reduced_element(Lowering *l, const Op *op, const Slot *slot)
{
    const Value *value = op->results[0];
    Chunk chunk = chunk_of(l, layout_of(l, op->args[0]), op->args[0]->type.shape);
    for (int axis = 0; axis < chunk.shape.rank; axis++)
        if (value->type.shape.dims[axis] > 1) {
            chunk.origin.at[axis].base = slot->at[axis].base;
            chunk.origin.at[axis].iteration = slot->at[axis].iteration;
        }
    reduce_chunk(l, op, &chunk);
    return registers(l, value)[register_of(layout_of(l, value), slot, chunk.shape.rank)];
}
