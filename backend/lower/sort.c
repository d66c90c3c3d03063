/* A sort is a bitonic network. Its operand's order means nothing, so whatever the layout, a
 * thread's registers count as neighbours, and then come lanes and warps. The steps at short
 * distances, which are the most, then cost least.
 *
 * A stage merges sorted runs into ones twice as long. Its first step pairs each element with its
 * mirror image in the new run, and its other steps pair at half the distance each. Once the runs
 * are as long as the result, they grow no more: both sides of the first step keep the lower half.
 */
#include "backend/lower/partial.h"

/* A network is written out if it has no more steps than this on all of a thread's registers. */
enum { MAX_UNROLLED_STEPS = 400 };

/* An element of each operand, the two in one word if they fit. Then, or if there is only one, the
 * second word has no kind. */
typedef struct {
    Operand words[2];
} Record;

typedef struct {
    Lowering *l;
    const Op *op;
    Network network;
    bool is_unrolled;
    Operand position;             /* of this thread, among those that share its lines */
    int lane_weight, warp_weight; /* what a step of each digit adds to the thread's number */
    int count, words;
    Record *records; /* line by line; variables, unless the network is unrolled */
} Sorter;

/* What fills dead slots. It ranks last. */
static Operand padding(PtxType type)
{
    return type == B64 ? imm64(-1) : imm(-1);
}

static bool is_padding(Record x)
{
    return is_value(x.words[0], -1) && (!x.words[1].kind || is_value(x.words[1], -1));
}

static bool is_one_register(Record x)
{
    return !x.words[1].kind && x.words[0].type == B32;
}

static Operand is_below(Ptx *p, Operand a, Operand b)
{
    return PURE_PTX(p, PRED, a.type == B64 ? "setp.lt.u64" : "setp.lt.u32", a, b);
}

static Operand precedes(Ptx *p, Record a, Record b)
{
    Operand below = is_below(p, a.words[0], b.words[0]);
    if (!a.words[1].kind)
        return below;
    Operand tied = ptx_equal(p, a.words[0], b.words[0]);
    return ptx_or(p, below, ptx_and(p, tied, is_below(p, a.words[1], b.words[1])));
}

static Record select_record(Ptx *p, Operand condition, Record a, Record b)
{
    for (int i = 0; i < 2 && a.words[i].kind; i++)
        a.words[i] = ptx_select(p, condition, a.words[i], b.words[i]);
    return a;
}

/* The higher of the two where `is_upper` holds, and else the lower. */
static Record keep_one(Ptx *p, Record a, Record b, Operand is_upper)
{
    if (!is_one_register(a))
        return select_record(p, ptx_xor(p, precedes(p, a, b), is_upper), a, b);
    return (Record){{ptx_select(p, is_upper, PURE_PTX(p, B32, "max.u32", a.words[0], b.words[0]),
                                PURE_PTX(p, B32, "min.u32", a.words[0], b.words[0]))}};
}

/* ---- Within a thread ---- */

/* Of wide records, the higher is found by xor: ptxas would compare again for a second select. */
static void order_pair(Ptx *p, Record *low, Record *high)
{
    Record a = *low, b = *high;
    if (is_padding(b))
        return;
    *low = is_padding(a) ? b : keep_one(p, a, b, truth(false));
    if (is_padding(a) || is_one_register(a))
        *high = is_padding(a) ? a : keep_one(p, a, b, truth(true));
    else
        for (int i = 0; i < 2 && a.words[i].kind; i++)
            high->words[i] = ptx_xor(p, ptx_xor(p, a.words[i], b.words[i]), low->words[i]);
}

/* The last steps of a stage, on runs of `run` among `count` records. */
static void merge_registers(Ptx *p, Record *x, int count, int run)
{
    for (int distance = run / 2; distance > 0; distance /= 2)
        for (int i = 0; i < count; i++)
            if (!(i & distance))
                order_pair(p, &x[i], &x[i + distance]);
}

/* Leaves the `kept` lowest of `count` at the start, in order. Both are powers of two. */
static void sort_registers(Ptx *p, Record *x, int count, int kept)
{
    int half = count / 2, run = MIN(half, kept);
    if (!half)
        return;
    sort_registers(p, x, half, kept);
    sort_registers(p, x + half, half, kept);
    for (int i = 0; i < run; i++)
        order_pair(p, &x[i], &x[half + run - 1 - i]);
    merge_registers(p, x, MIN(count, kept), run);
}

static Record record_at(const Sorter *s, const Slot *slot)
{
    Lowering *l = s->l;
    Record x = {0};
    for (int i = 0; i < s->op->arg_count; i++)
        x.words[i] =
            ptx_resize(l->p, emit(l, s->op->args[i], slot), register_type(l, s->op->args[i]));
    if (s->words == s->op->arg_count)
        return x;
    Operand halves[] = {ptx_in_reg(l->p, x.words[1]), ptx_in_reg(l->p, x.words[0])};
    return (Record){{PURE_PTX(l->p, B64, "mov.b64", ptx_list(l->p, halves, 2))}};
}

static void take_operands(Sorter *s)
{
    Lowering *l = s->l;
    const Op *op = s->op;
    const Layout *layout = layout_of(l, op->args[0]);
    Chunk chunk = chunk_of(l, layout, op->args[0]->type.shape);
    const int *order = registers_by_line(l, layout, op->axis);
    int held = layout_span(layout, LEVEL_REG, op->axis), kept = s->network.kept_registers;
    Record *line = NEW_ARRAY(l->c, Record, s->network.registers);
    for (int first = 0; first < s->count; first += kept, order += held) {
        for (int i = 0; i < s->network.registers; i++) {
            Slot slot = chunk_slot(l, &chunk, order[MIN(i, held - 1)]);
            Operand live = i < held ? slot.at[op->axis].live : truth(false);
            line[i] = record_at(s, &slot);
            for (int word = 0; word < s->words; word++) {
                Operand *x = &line[i].words[word];
                *x = ptx_select(l->p, live, *x, padding(x->type));
            }
        }
        sort_registers(l->p, line, s->network.registers, kept);
        memcpy(s->records + first, line, kept * sizeof *line);
    }
}

/* ---- Between threads ---- */

/* The records as they are now, in registers that nothing assigns. */
static Record *read_records(const Sorter *s)
{
    Record *copies = NEW_ARRAY(s->l->c, Record, s->count);
    for (int i = 0; i < s->count; i++)
        for (int word = 0; word < s->words; word++) {
            Operand x = s->records[i].words[word];
            copies[i].words[word] =
                s->is_unrolled ? ptx_in_reg(s->l->p, x) : ptx_variable(s->l->p, x);
        }
    return copies;
}

static void write_records(Sorter *s, Record *records)
{
    for (int i = 0; !s->is_unrolled && i < s->count; i++)
        for (int word = 0; word < s->words; word++)
            ptx_move(s->l->p, s->records[i].words[word], records[i].words[word]);
    s->records = s->is_unrolled ? records : s->records;
}

/* One step: each record meets one of the thread whose position differs by xor with `pattern`. */
typedef struct {
    Operand pattern, is_upper;
    int mirror; /* likewise for the record's number */
} Step;

static void exchange_by_shuffles(Sorter *s, Step step)
{
    Ptx *p = s->l->p;
    Record *own = read_records(s), *kept = NEW_ARRAY(s->l->c, Record, s->count);
    Operand lanes = ptx_mul(p, step.pattern, imm(s->lane_weight));
    for (int i = 0; i < s->count; i++) {
        Record other = own[i ^ step.mirror];
        for (int word = 0; word < s->words; word++)
            other.words[word] = ptx_shuffle(p, "shfl.sync.bfly", other.words[word], lanes);
        kept[i] = keep_one(p, own[i], other, step.is_upper);
    }
    write_records(s, kept);
}

static Operand partner_thread(const Sorter *s, Operand pattern)
{
    Ptx *p = s->l->p;
    Operand lanes = imm(s->network.lanes), warp = ptx_div(p, s->position, lanes);
    Operand warps_on = ptx_sub(p, ptx_xor(p, warp, ptx_div(p, pattern, lanes)), warp);
    Operand in_warp =
        ptx_xor(p, s->l->role.thread, ptx_mul(p, ptx_rem(p, pattern, lanes), imm(s->lane_weight)));
    return ptx_mad(p, warps_on, imm(s->warp_weight), in_warp);
}

/* The scratch has a plane for each word of as many records as it can hold, and each plane a cell
 * for each thread. */
static void exchange_through_scratch(Sorter *s, Step step)
{
    Lowering *l = s->l;
    Ptx *p = l->p;
    const Buffer *scratch = place(l->plan, s->op->results[0])->scratch;
    int words = s->words, cell = s->records[0].words[0].type == B64 ? 8 : 4;
    int plane = l->role.warps * WARP_SIZE * cell;
    int batch = scratch->size / (plane * words);
    Operand mine = ptx_mad(p, l->role.thread, imm(cell), l->shared);
    Operand theirs = ptx_mad(p, partner_thread(s, step.pattern), imm(cell), l->shared);
    Record *own = read_records(s), *kept = NEW_ARRAY(l->c, Record, s->count);
    for (int first = 0; first < s->count; first += batch) {
        int count = MIN(batch, s->count - first);
        role_barrier(l);
        for (int i = 0; i < count * words; i++) {
            Operand x = own[(first + i / words) ^ step.mirror].words[i % words];
            PTX(p, x.type == B64 ? "st.shared.b64" : "st.shared.b32",
                ptx_address(p, mine, scratch->offset + i * plane), x);
        }
        role_barrier(l);
        for (int i = 0; i < count; i++) {
            Record other = own[first + i];
            for (int word = 0; word < words; word++) {
                Operand x = other.words[word] = ptx_reg(p, other.words[word].type);
                PTX(p, x.type == B64 ? "ld.shared.b64" : "ld.shared.b32", x,
                    ptx_address(p, theirs, scratch->offset + (i * words + word) * plane));
            }
            kept[first + i] = keep_one(p, own[first + i], other, step.is_upper);
        }
    }
    write_records(s, kept);
}

/* `top` is the bit of a position that tells which of two partners keeps the higher, or 0. */
static void exchange(Sorter *s, Operand pattern, Operand top, int mirror)
{
    Ptx *p = s->l->p;
    Step step = {pattern, ptx_unequal(p, ptx_and(p, s->position, top), imm(0)), mirror};
    Operand in_warp =
        s->network.warps > 1 ? ptx_less(p, pattern, imm(s->network.lanes)) : truth(true);
    if (is_imm(in_warp)) {
        (in_warp.value ? exchange_by_shuffles : exchange_through_scratch)(s, step);
        return;
    }
    Branch branch = ptx_if(p, in_warp);
    exchange_by_shuffles(s, step);
    ptx_else(p, &branch);
    exchange_through_scratch(s, step);
    ptx_end_if(p, &branch);
}

/* Runs `body` for each power of two below `limit`, which is one, in either direction. */
static void for_powers_below(Sorter *s, Operand limit, bool rising, void (*body)(Sorter *, Operand))
{
    Ptx *p = s->l->p;
    if (s->is_unrolled || is_value(limit, 1)) {
        for (int power = 1; power < limit.value; power *= 2)
            body(s, imm(rising ? power : limit.value / (2L * power)));
        return;
    }
    Operand counter = ptx_variable(p, rising ? imm(1) : ptx_div(p, limit, imm(2)));
    Branch any = ptx_if(p, ptx_less(p, imm(1), ptx_in_reg(p, limit))), loop = ptx_repeat(p);
    ptx_line(p, ".pragma \"nounroll\";");
    Operand power = ptx_variable(p, counter);
    body(s, power);
    Operand next = rising ? ptx_mul(p, power, imm(2)) : ptx_div(p, power, imm(2));
    ptx_move(p, counter, next);
    ptx_while(p, &loop, rising ? ptx_less(p, next, limit) : ptx_unequal(p, next, imm(0)));
    ptx_end_if(p, &any);
}

static void run_step(Sorter *s, Operand distance)
{
    exchange(s, distance, distance, 0);
}

/* Merges the runs of threads that are `distance` apart. */
static void run_stage(Sorter *s, Operand distance)
{
    Ptx *p = s->l->p;
    int most = s->network.kept_threads, kept = s->network.kept_registers;
    Operand run = most > 1 ? ptx_min(p, distance, imm(most)) : imm(1);
    exchange(s, ptx_or(p, distance, ptx_sub(p, run, imm(1))), ptx_and(p, distance, imm(most - 1)),
             kept - 1);
    for_powers_below(s, run, false, run_step);
    Record *records = read_records(s);
    merge_registers(p, records, s->count, kept);
    write_records(s, records);
}

static void find_position(Sorter *s, const Layout *layout)
{
    int threads = 0, weight = 1;
    s->position = thread_index(s->l, layout, 1U << s->op->axis, THREAD_LEVELS, &threads);
    EACH_DIGIT(digit, layout) {
        if (!(THREAD_LEVELS >> digit->level & 1))
            continue;
        if (digit->axis == s->op->axis)
            *(digit->level == LEVEL_LANE ? &s->lane_weight : &s->warp_weight) = weight;
        weight *= digit->size;
    }
}

static void define_result(Sorter *s)
{
    Lowering *l = s->l;
    const Value *result = s->op->results[0];
    const int *order = registers_by_line(l, layout_of(l, result), s->op->axis);
    const Record *records = read_records(s);
    for (int i = 0; i < s->count; i++)
        remember_element(
            l, result, order[i],
            ptx_resize(l->p, records[i].words[s->words - 1], register_type(l, result)));
}

void lower_sort(Lowering *l, const Op *op)
{
    const Layout *layout = layout_of(l, op->args[0]);
    Sorter s = {.l = l, .op = op, .network = network_of(op, layout), .is_unrolled = true};
    s.count = layout_size(layout_of(l, op->results[0]), LEVEL_REG);
    s.records = NEW_ARRAY(l->c, Record, s.count);
    s.words = op->arg_count == 2 && register_type(l, op->args[0]) == B64 ? 2 : 1;
    find_position(&s, layout);
    take_operands(&s);
    NetworkSteps steps = count_steps(s.network);
    if (s.count * (steps.in_threads + steps.in_warps + steps.in_block) > MAX_UNROLLED_STEPS) {
        s.is_unrolled = false;
        s.records = read_records(&s);
    }
    for_powers_below(&s, imm((int64_t)s.network.lanes * s.network.warps), true, run_stage);
    define_result(&s);
}
