/* A scan keeps its operands in order, so it takes its axis's digits by rising stride. Going up,
 * each digit scans the totals of the segments below it and hands its own totals on. Coming down,
 * each adds what lies before it at its level to what the digits above say lies before that. Dead
 * slots come last, so they do no harm.
 *
 * A scan that the plan rematerialises has no loop of its own: it takes an iteration when its sink
 * does.
 */
#include "backend/lower/partial.h"

struct Scan {
    const Op *op;
    const Layout *layout;
    const Digit *digits[MAX_DIGITS]; /* of the axis, by stride, less its loop */
    int count;
    const int *order; /* of the registers, by line */
    Partial *carries; /* one a line: all that came in earlier iterations; NULL with no loop */
    bool scratch_used;
};

/* Each of these sets, for every one of `count` segments, what is before it along the digit; and
 * replaces `totals` by those of the longer segments. */

static void scan_registers(Lowering *l, const Op *op, int size, Partial *totals, int count,
                           Partial *before)
{
    for (int group = 0; group < count / size; group++) {
        Partial sum = no_partial(l, op);
        for (int i = group * size; i < (group + 1) * size; i++) {
            before[i] = sum;
            sum = join_partials(l, op, sum, totals[i]);
        }
        totals[group] = sum;
    }
}

static Partial from_below(Lowering *l, const Op *op, Partial x, Operand position, int distance,
                          int weight)
{
    Partial below = shuffle_partial(l, op, "shfl.sync.up", x, imm((int64_t)distance * weight));
    below.present = ptx_and(l->p, below.present, ptx_less_equal(l->p, imm(distance), position));
    return below;
}

static void scan_lanes(Lowering *l, Scan *s, const Digit *digit, Partial *totals, int count,
                       Partial *before)
{
    int weight = 1;
    for (const Digit *earlier = s->layout->digits; earlier < digit; earlier++)
        weight *= earlier->level == LEVEL_LANE ? earlier->size : 1;
    Operand position = digit_value(l, s->layout, digit);
    Operand last = ptx_or(l->p, l->role.lane, imm((int64_t)(digit->size - 1) * weight));
    for (int i = 0; i < count; i++) {
        Partial sum = totals[i];
        for (int distance = 1; distance < digit->size; distance *= 2)
            sum =
                join_partials(l, s->op, from_below(l, s->op, sum, position, distance, weight), sum);
        before[i] = from_below(l, s->op, sum, position, 1, weight);
        totals[i] = shuffle_partial(l, s->op, "shfl.sync.idx", sum, last);
    }
}

/* For one segment, of which every thread has the totals of all the warps or blocks. */
static void scan_parts(Lowering *l, const Scan *s, const Digit *digit, const Partial *parts,
                       Partial *total, Partial *before)
{
    Ptx *p = l->p;
    Operand position = digit_value(l, s->layout, digit);
    *before = *total = parts[0];
    for (int i = 1; i < digit->size; i++) {
        *before = select_partial(l, s->op, ptx_less_equal(p, imm(i), position), *total, *before);
        *total = join_partials(l, s->op, *total, parts[i]);
    }
    before->present = ptx_and(p, before->present, ptx_less(p, imm(0), position));
}

static void scan_warps(Lowering *l, Scan *s, const Digit *digit, Partial *totals, int count,
                       Partial *before)
{
    Ptx *p = l->p;
    const Op *op = s->op;
    const Buffer *scratch = place(l->plan, op->results[0])->scratch;
    Operand position = digit_value(l, s->layout, digit), index = imm(0), lower = imm(0);
    int cells = digit->size;
    EACH_DIGIT(other, s->layout) {
        if (other == digit || other->axis == COPY || !(THREAD_LEVELS >> other->level & 1))
            continue;
        Operand value = digit_value(l, s->layout, other);
        if (other->axis == op->axis && other->stride < digit->stride) {
            lower = ptx_or(p, lower, value);
        } else {
            index = ptx_mad(p, value, imm(cells), index);
            cells *= other->size;
        }
    }

    if (scratch->contended || s->scratch_used)
        role_barrier(l);
    s->scratch_used = true;
    Operand writes = ptx_and(p, is_first_copy(l, s->layout), ptx_equal(p, lower, imm(0)));
    Cell cell = {l->shared, ptx_add(p, index, position), scratch->offset, cells * count};
    for (int i = 0; i < count; i++, cell.offset += cells * cell_size(op))
        write_partial(l, op, writes, cell, totals[i]);
    role_barrier(l);
    cell = (Cell){l->shared, index, scratch->offset, cells * count};
    for (int i = 0; i < count; i++, cell.offset += cells * cell_size(op))
        scan_parts(l, s, digit, read_partials(l, op, cell, digit->size, totals[i]), &totals[i],
                   &before[i]);
}

static void scan_blocks(Lowering *l, Scan *s, const Digit *digit, Partial *totals, int count,
                        Partial *before)
{
    Partial **parts = swap_with_blocks(l, s->op, totals, count);
    for (int i = 0; i < count; i++)
        scan_parts(l, s, digit, parts[i], &totals[i], &before[i]);
}

/* For each of `count` segments that end below digit `at`, all that comes before it in its line. */
static Partial *prefixes(Lowering *l, Scan *s, int at, Partial *totals, int count)
{
    const Op *op = s->op;
    Partial *before = NEW_ARRAY(l->c, Partial, count);
    if (at == s->count) {
        for (int line = 0; line < count; line++) {
            before[line] =
                s->carries ? partial_variable(l, op, s->carries[line]) : no_partial(l, op);
            if (s->carries)
                move_partial(l, op, s->carries[line],
                             join_partials(l, op, before[line], totals[line]));
        }
        return before;
    }
    const Digit *digit = s->digits[at];
    int merged = digit->level == LEVEL_REG ? digit->size : 1;
    if (digit->level == LEVEL_REG)
        scan_registers(l, op, merged, totals, count, before);
    else
        (digit->level == LEVEL_LANE   ? scan_lanes
         : digit->level == LEVEL_WARP ? scan_warps
                                      : scan_blocks)(l, s, digit, totals, count, before);
    const Partial *above = prefixes(l, s, at + 1, totals, count / merged);
    for (int i = 0; i < count; i++) {
        Partial outer = is_imm(above[i / merged].present) ? above[i / merged]
                                                          : or_identity(l, op, above[i / merged]);
        before[i] = join_partials(l, op, outer, before[i]);
    }
    return before;
}

/* A run of neighbours in one thread is joined twice: for its total, and then from its prefix on. */
static void scan_chunk(Lowering *l, Scan *s, const Chunk *chunk)
{
    const Op *op = s->op;
    int run = s->count && s->digits[0]->level == LEVEL_REG ? s->digits[0]->size : 1;
    Partial *elements = NEW_ARRAY(l->c, Partial, chunk->count),
            *totals = NEW_ARRAY(l->c, Partial, chunk->count / run);
    for (int i = 0; i < chunk->count; i++) {
        Slot slot = chunk_slot(l, chunk, s->order[i]);
        elements[i] = partial_at(l, op, &slot);
        totals[i / run] =
            i % run ? join_partials(l, op, totals[i / run], elements[i]) : elements[i];
    }
    const Partial *before = prefixes(l, s, run > 1, totals, chunk->count / run);
    for (int i = 0; i < chunk->count; i++)
        elements[i] =
            join_partials(l, op, i % run ? elements[i - 1] : before[i / run], elements[i]);
    Operand *values = NEW_ARRAY(l->c, Operand, chunk->count);
    for (int result = 0; result < op->result_count; result++) {
        for (int i = 0; i < chunk->count; i++)
            values[s->order[i]] = elements[i].values[result];
        define(l, op->results[result], chunk, values);
    }
}

static Scan *new_scan(Lowering *l, const Op *op)
{
    Scan *s = NEW(l->c, Scan);
    s->op = op;
    s->layout = layout_of(l, op->args[0]);
    s->order = registers_by_line(l, s->layout, op->axis);
    s->scratch_used = layout_is_rolled(s->layout);
    for (int stride = 1, known = -1; known < s->count;) {
        known = s->count;
        EACH_DIGIT(digit, s->layout)
            if (digit->axis == op->axis && digit->stride == stride && digit->level != LEVEL_LOOP) {
                s->digits[s->count++] = digit;
                stride *= digit->size;
            }
    }
    return s;
}

static void start_lines(Lowering *l, Scan *s)
{
    if (layout_span(s->layout, LEVEL_LOOP, s->op->axis) == 1)
        return;
    int lines = layout_size(s->layout, LEVEL_REG) / layout_span(s->layout, LEVEL_REG, s->op->axis);
    s->carries = NEW_ARRAY(l->c, Partial, lines);
    for (int line = 0; line < lines; line++)
        s->carries[line] = partial_variable(l, s->op, no_partial(l, s->op));
}

void lower_scan(Lowering *l, const Op *op)
{
    Scan *s = lowered_of(l, op->results[0])->scan = new_scan(l, op);
    if (place(l->plan, op->results[0])->storage == STORAGE_REMAT) {
        start_lines(l, s);
        return;
    }
    Chunk whole = chunk_of(l, s->layout, op->args[0]->type.shape);
    for (Walk outer = walk_axes(l, &whole, ~(1U << op->axis), NULL); walk_next(l, &outer);) {
        start_lines(l, s);
        for (Walk w = walk_axes(l, &outer.chunk, 1U << op->axis, NULL); walk_next(l, &w);)
            scan_chunk(l, s, &w.chunk);
    }
}

Operand scan_element(Lowering *l, const Op *op, const Slot *slot)
{
    const Value *value = op->results[0];
    Scan *s = lowered_of(l, value)->scan;
    Chunk chunk = chunk_of(l, s->layout, value->type.shape);
    chunk.origin.at[op->axis].base = slot->at[op->axis].base;
    chunk.origin.at[op->axis].iteration = slot->at[op->axis].iteration;
    scan_chunk(l, s, &chunk);
    return registers(l, value)[register_of(s->layout, slot, value->type.shape.rank)];
}
